"""Closes each kind of source, read or unread."""

import asyncio
from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from inspect import isawaitable, iscoroutine
from typing import Any

from .._util.log import log_failure
from .loops import running_loop
from .plan import Planned, plan_of

_CLOSING: set["asyncio.Future[None]"] = set()  # the loop holds tasks only weakly


class CompositeSource:
    """A source that reads others. Closing it unread closes them."""

    name: str
    sources: tuple[Any, ...]


def close(items: object, source: object) -> None:
    """Close the iterator, then its owner: an SDK's stream keeps its connection until its own `close()`."""
    try:
        _close_now(items)
    finally:
        if source is not items:
            _close_now(source)


def _close_now(thing: object) -> None:
    method = getattr(thing, "close", None) or getattr(thing, "aclose", None)
    if method and isawaitable(closing := method()):
        _finish_unattended(closing)


async def aclose(items: object, source: object) -> None:
    """`close`, for a reader on the event loop. `items` is None if the source was never opened."""
    if items is None:
        return await close_unread(source)
    try:
        if closing := _begin_closing(items):
            await closing
    except* GeneratorExit:
        pass  # a TaskGroup wraps it, with whatever else went wrong
    finally:
        # A blocking source is closed by the thread that reads it.
        if source is not items and hasattr(source, "__aiter__") and (closing := _begin_closing(source)):
            await await_shielded(closing)


async def close_unread(source: Any) -> None:
    if isinstance(source, Planned):
        await close_unread(plan_of(source).origin)
    elif isinstance(source, CompositeSource):
        await close_all_unread(source.sources)
    elif isinstance(source, asyncio.Future):
        source.cancel()
        await asyncio.wait([source])
        if not source.cancelled() and source.exception() is None:
            await close_unread(source.result())
    elif closing := _begin_closing(source):
        await await_shielded(closing)
    elif isinstance(source, AbstractAsyncContextManager):
        # An SDK's manager holds its request as a coroutine, which would warn that it was never awaited.
        for request in filter(iscoroutine, getattr(source, "__dict__", {}).values()):
            request.close()


async def close_all_unread(sources: tuple[Any, ...]) -> None:
    async with AsyncExitStack() as closing:
        for source in sources:
            closing.push_async_callback(close_unread, source)


def _begin_closing(thing: object) -> Awaitable[Any] | None:
    method = getattr(thing, "aclose" if hasattr(thing, "__aiter__") and hasattr(thing, "aclose") else "close", None)
    closing = method() if method else None
    return closing if hasattr(closing, "__await__") else None


async def await_shielded(closing: Awaitable[Any]) -> None:
    """Clean-up that no cancel may cut short, though anyio repeats one at every wait. The cancel is raised after it."""
    task, cancel = asyncio.ensure_future(closing), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancel = error
    if cancel is not None:
        log_late_failure(None if task.cancelled() else task.exception())
        raise cancel
    task.result()


def discard(source: object) -> None:
    """Close a source that nobody will read. On a loop, this does not wait."""
    _finish_unattended(close_unread(source))


def _finish_unattended(closing: Awaitable[Any]) -> None:
    async def finish() -> None:
        try:
            await closing
        except (Exception, BaseExceptionGroup) as error:
            log_late_failure(error)

    if loop := running_loop():
        _CLOSING.add(task := loop.create_task(finish()))
        task.add_done_callback(_CLOSING.discard)
    else:
        asyncio.run(finish())


def log_late_failure(error: BaseException | None) -> None:
    """Nobody is left to raise it to, and asyncio would log its text."""
    if error is not None:
        log_failure("source failed to close", error)
