"""Calls, awaits or enters a lazy source, again and again, until the result can be read.

Each context manager is put on the caller's exit stack. It is always exited with no exception, because one that saw our
errors could swallow them.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, ExitStack
from functools import partial
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any

from .._util.errors import PipelineError
from .blocking import WorkerThread, close_on_threads, open_on_thread
from .closing import close_unread, discard, logging_close_errors
from .plan import LoopUse
from .sources import is_lazy, loop_use_of, no_loop_error, normalize_source


def resolve_sync(source: Any, stack: ExitStack) -> Any:
    while loop_use_of(source) is not LoopUse.ALWAYS:
        if not is_lazy(source):
            return source
        if isinstance(source, AbstractContextManager):
            manager, source = source, source.__enter__()
            stack.callback(_exit, manager)
        else:
            source = source()
        source = normalize_source(source)
    discard(source)
    raise no_loop_error()


async def resolve_async(source: Any, stack: AsyncExitStack) -> Any:
    while is_lazy(source):
        lazy = source
        if isinstance(lazy, AbstractAsyncContextManager):
            source = await lazy.__aenter__()
            stack.push_async_callback(lazy.__aexit__, None, None, None)
        elif isinstance(lazy, AbstractContextManager):
            source = await _enter_on_thread(lazy, stack)
        elif isinstance(lazy, Awaitable):
            if getattr(lazy, "cr_frame", True) is None:
                raise PipelineError(
                    "This coroutine has been awaited already. To run again, pipe a function that makes it."
                )
            source = await lazy
        else:
            source = await call_for_source(lazy)
        source = normalize_source(source)
    return source


async def call_for_source(function: Callable[[], Any]) -> Any:
    if iscoroutinefunction(function) or isasyncgenfunction(function) or isgeneratorfunction(function):
        return function()
    # It may be a sync client's request, which blocks until the response starts.
    return await open_on_thread(function, close_unread, discard)


def _exit(manager: AbstractContextManager[Any]) -> None:
    manager.__exit__(None, None, None)


async def _enter_on_thread(manager: AbstractContextManager[Any], stack: AsyncExitStack) -> Any:
    async def exit_on_new_thread(_: object = None) -> None:
        await close_on_threads((WorkerThread(), partial(_exit, manager)))

    def exit_on_this_thread(_: object) -> None:
        with logging_close_errors():
            _exit(manager)

    source = await open_on_thread(manager.__enter__, exit_on_new_thread, exit_on_this_thread)
    stack.push_async_callback(exit_on_new_thread)
    return source
