"""Opens and closes each kind of source."""

import asyncio
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from contextlib import suppress
from inspect import isawaitable, iscoroutine, isgenerator
from typing import Any

from reactivex import Observable

from .._errors import PipelineError
from .inbox import receive, receive_async
from .loops import Worker, primed

_END = object()
_PATIENCE = 1.0  # seconds to wait for a thread that is blocked in a source


def checked(source: Any) -> Any:
    if isinstance(source, (str, bytes, bytearray, dict)):
        return [source]
    if is_async(source) or isinstance(source, (Observable, Iterable)):
        return source
    if iscoroutine(source):
        source.close()
        raise PipelineError("A coroutine is not a source. Await it, and pipe the stream that it returns.")
    if callable(source):
        raise PipelineError("A function is not a source. Call it, and pipe what it returns.")
    raise PipelineError(
        f"{type(source).__name__} is not a source. Pipe a list, an iterator, an async iterable or an Observable."
    )


def is_async(source: Any) -> bool:
    return hasattr(source, "__aiter__")


def _require_unread(source: Any) -> None:
    """A spent generator is empty, which would pass for a whole answer."""
    if getattr(source, "ag_frame", True) is None or getattr(source, "gi_frame", True) is None:
        raise PipelineError("This generator has been read already. To run again or retry, make a new one each time.")


def open_sync(source: Any, max_backlog: int) -> Iterator[Any]:
    _require_unread(source)
    if isinstance(source, Observable):
        items = receive(source, max_backlog)
        next(items)
        return items
    return iter(source)  # type: ignore[no-any-return]


def open_async(
    source: Any, max_backlog: int, on_overflow: Callable[[Exception], object] | None = None
) -> AsyncIterator[Any]:
    _require_unread(source)
    if is_async(source):
        items: Any = aiter(source)
        # An aiostream iterator cleans up only inside its context.
        return primed(_entered(items)) if items is not source and hasattr(items, "__aenter__") else items
    if isinstance(source, Observable):
        return primed(receive_async(source, max_backlog, on_overflow))
    return _listed(source) if isinstance(source, (list, tuple)) else primed(_threaded(source))


def close(items: object, source: object) -> None:
    """Close the iterator, then its owner: an SDK's stream keeps its connection until its own `close()`."""
    try:
        _close_one(items)
    finally:
        if source is not items:
            _close_one(source)


async def aclose(items: object, source: object) -> None:
    try:
        if (closing := _close_one(items)) and isawaitable(closing):
            await closing
    finally:
        # A blocking source is closed by the thread that reads it.
        if source is not items and (items is None or is_async(source)) and isawaitable(closing := _close_one(source)):
            await _to_its_end(asyncio.ensure_future(closing))


async def _to_its_end(closing: "asyncio.Future[Any]") -> None:
    """A cancel must not leave a connection half closed."""
    try:
        await asyncio.wait([closing])
    finally:
        await closing


def discard(source: object) -> None:
    """Close a source that nobody will read, without waiting."""
    if isawaitable(closing := _close_one(source)):
        asyncio.ensure_future(closing).add_done_callback(asyncio.Future.exception)


def _close_one(thing: object) -> object:
    method = getattr(thing, "aclose" if is_async(thing) and hasattr(thing, "aclose") else "close", None)
    return method() if method else None


async def _listed(source: Iterable[Any]) -> AsyncGenerator[Any, None]:
    for item in source:
        yield item


async def _entered(context: Any) -> AsyncGenerator[Any, None]:
    try:
        yield None
        # Never left by __aexit__, which would throw our errors into the source.
        async for item in await context.__aenter__():
            yield item
    finally:
        await aclose(context, context)


async def _threaded(source: Iterable[Any]) -> AsyncGenerator[Any, None]:
    worker, items, blocked = Worker(), None, False

    def pull() -> Any:
        nonlocal items, blocked
        blocked = True
        try:
            if items is None:
                items = iter(source)
            return next(items, _END)
        finally:
            blocked = False

    try:
        yield None
        while (item := await worker.call(pull)) is not _END:
            yield item
    finally:
        interrupt = blocked and not isgenerator(source)
        closing = [Worker().call(lambda: _interrupt(source), last=True)] if interrupt else []
        closing.append(worker.call(lambda: close(items, items if interrupt else source), last=True))
        for done in (await asyncio.wait(closing, timeout=_PATIENCE))[0]:
            done.result()


def _interrupt(source: Any) -> None:
    """Close a source that another thread is reading."""
    # Closing a socket neither wakes its reader nor tells the provider. Under HTTP/2 other streams share it.
    with suppress(AttributeError, KeyError, OSError):
        if source.response.http_version != "HTTP/2" and not source.response.is_closed:
            source.response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
    with suppress(ValueError):  # its generator is running, and is closed when that returns
        _close_one(source)
