"""Closes each kind of source, whether or not it was read.

The iterator is closed first and then the source that made it, because an SDK's stream keeps its connection until its
own `close()`. An error in closing is raised if a caller is still waiting, and logged if not.
"""

import asyncio
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager
from inspect import isawaitable, iscoroutine
from typing import Any

from .._util.log import log_failure
from .loops import BACKGROUND_TASKS, running_loop
from .plan import CompositeSource, HasPlan, plan_of
from .sources import is_async


def close(iterator: object, source: object) -> None:
    """Close from sync code. A close method that turns out to be async finishes in the background."""
    try:
        _close_one(iterator)
    finally:
        if source is not iterator:
            _close_one(source)


def _close_one(closable: object) -> None:
    method = getattr(closable, "close", None) or getattr(closable, "aclose", None)
    if method and isawaitable(closing := method()):
        _await_in_background(closing)


async def aclose(iterator: object, source: object) -> None:
    """Close from async code. `iterator` is None if the source was never opened."""
    if iterator is None:
        return await close_unread(source)
    try:
        if closing := _start_closing(iterator):
            await closing
    except* GeneratorExit:
        pass  # a TaskGroup in the source wraps it in a group, with any real errors
    finally:
        # A blocking source is closed by the thread that reads it.
        if source is not iterator and is_async(source) and (closing := _start_closing(source)):
            await await_shielded(closing)


async def close_unread(source: Any) -> None:
    """Close a source that was never opened, and the sources inside it."""
    if isinstance(source, HasPlan):
        async with AsyncExitStack() as stack:
            for close_unrun in filter(None, (step.close_unrun for step in plan_of(source).steps)):
                stack.push_async_callback(close_unrun)
            await close_unread(plan_of(source).origin)
    elif isinstance(source, CompositeSource):
        await close_all_unread(source.sources)
    elif isinstance(source, asyncio.Future):
        source.cancel()
        await asyncio.wait([source])
        if not source.cancelled() and source.exception() is None:
            await close_unread(source.result())
    elif closing := _start_closing(source):
        await await_shielded(closing)
    elif isinstance(source, AbstractAsyncContextManager):
        # An SDK's context manager holds its request as a coroutine, which would warn that it was never awaited.
        for request in filter(iscoroutine, getattr(source, "__dict__", {}).values()):
            request.close()


async def close_all_unread(sources: Iterable[Any]) -> None:
    async with AsyncExitStack() as stack:
        for source in sources:
            stack.push_async_callback(close_unread, source)


def _start_closing(closable: object) -> Awaitable[Any] | None:
    """Call its close method, and return what is left to await, if anything."""
    method = getattr(closable, "aclose" if is_async(closable) and hasattr(closable, "aclose") else "close", None)
    closing = method() if method else None
    return closing if hasattr(closing, "__await__") else None


async def await_shielded(cleanup: Awaitable[Any]) -> None:
    """Await clean-up to its end, and only then raise a cancel that came meanwhile.

    asyncio.shield would raise at once, and anyio repeats its cancel at every `await`.
    """
    task, cancel = asyncio.ensure_future(cleanup), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancel = error
    if cancel is not None:
        log_close_error(None if task.cancelled() else task.exception())
        raise cancel
    task.result()


def discard(source: object) -> None:
    """Close a source that nobody will read. On a running loop, this does not wait."""
    _await_in_background(close_unread(source))


def _await_in_background(closing: Awaitable[Any]) -> None:
    async def finish() -> None:
        with logging_close_errors():
            await closing

    if loop := running_loop():
        BACKGROUND_TASKS.add(task := loop.create_task(finish()))
        task.add_done_callback(BACKGROUND_TASKS.discard)
    else:
        asyncio.run(finish())


@contextmanager
def logging_close_errors() -> Iterator[None]:
    try:
        yield
    except (Exception, BaseExceptionGroup) as error:
        log_close_error(error)


def log_close_error(error: BaseException | None) -> None:
    """For an error with no caller left. asyncio would log its text, which may hold secrets."""
    if error is not None:
        log_failure("source failed to close", error)
