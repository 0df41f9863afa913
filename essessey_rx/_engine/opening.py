"""Turns a source that is not lazy into a sync or an async iterator.

Opening never waits. An Observable is subscribed to at once, so that nothing that it pushes is missed.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from typing import Any

from reactivex import Observable

from .._util.errors import PipelineError
from .blocking import read_on_thread
from .closing import aclose
from .loops import primed
from .push_buffer import OnOverflow, read_observable, read_observable_async
from .sources import inner_stream, is_async


def open_sync(source: Any, max_backlog: int) -> Iterator[Any]:
    _require_unread(source)
    if isinstance(source, Observable):
        iterator = read_observable(source, max_backlog)
        next(iterator)  # primes it, which subscribes
        return iterator
    return iter(source)  # type: ignore[no-any-return]


def open_async(source: Any, max_backlog: int, on_overflow: OnOverflow = None) -> AsyncIterator[Any]:
    _require_unread(source)
    if is_async(source) and (not hasattr(source, "__iter__") or is_async(inner_stream(source))):
        iterator: Any = aiter(source)
        needs_context = iterator is not source and hasattr(iterator, "__aenter__")
        return primed(_read_in_context(iterator)) if needs_context else iterator
    if isinstance(source, Observable):
        return primed(read_observable_async(source, max_backlog, on_overflow))
    return _read_sequence(source) if isinstance(source, (list, tuple)) else primed(read_on_thread(source))


def _require_unread(source: Any) -> None:
    """An exhausted generator gives no items, which would pass for a complete, empty response."""
    if getattr(source, "ag_frame", True) is None or getattr(source, "gi_frame", True) is None:
        raise PipelineError(
            "This generator has been read already. To run again or retry, pipe a function that makes it."
        )


async def _read_sequence(source: Iterable[Any]) -> AsyncGenerator[Any, None]:
    for item in source:
        yield item


async def _read_in_context(streamer: Any) -> AsyncGenerator[Any, None]:
    """An aiostream iterator cleans up only if it was entered."""
    try:
        yield None
        # Not `async with`, whose exit would throw our errors into the source.
        async for item in await streamer.__aenter__():
            yield item
    finally:
        await aclose(streamer, streamer)
