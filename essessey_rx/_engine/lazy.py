"""Calls, awaits or enters a lazy source until it gives what can be read.

A manager is always left as if all went well: one that saw our errors could swallow them.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, ExitStack
from functools import partial
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any

from .._util.errors import PipelineError
from .blocking import close_on_threads, open_on_thread
from .closing import close_unread, discard, log_late_failure
from .loops import Worker
from .plan import LoopUse
from .sources import checked, is_lazy, loop_use_of, no_loop


def resolve_sync(source: Any, managers: ExitStack) -> Any:
    while loop_use_of(source) is not LoopUse.ALWAYS:
        if not is_lazy(source):
            return source
        if isinstance(source, AbstractContextManager):
            manager, source = source, source.__enter__()
            managers.callback(_leave, manager)
        else:
            source = source()
        source = checked(source)
    discard(source)
    raise no_loop()


async def resolve_async(source: Any, managers: AsyncExitStack) -> Any:
    while is_lazy(source):
        lazy = source
        if isinstance(lazy, AbstractAsyncContextManager):
            source = await lazy.__aenter__()
            managers.push_async_callback(lazy.__aexit__, None, None, None)
        elif isinstance(lazy, AbstractContextManager):
            source = await _enter_on_thread(lazy, managers)
        elif isinstance(lazy, Awaitable):
            if getattr(lazy, "cr_frame", True) is None:
                raise PipelineError(
                    "This coroutine has been awaited already. To run again, pipe a function that makes it."
                )
            source = await lazy
        else:
            source = await _call(lazy)
        source = checked(source)
    return source


async def _call(function: Callable[[], Any]) -> Any:
    if iscoroutinefunction(function) or isasyncgenfunction(function) or isgeneratorfunction(function):
        return function()
    # It may be a sync client's request, which blocks until the provider answers.
    return await open_on_thread(function, close_unread, discard)


def _leave(manager: AbstractContextManager[Any]) -> None:
    manager.__exit__(None, None, None)


async def _enter_on_thread(manager: AbstractContextManager[Any], managers: AsyncExitStack) -> Any:
    async def leave(_: object = None) -> None:
        await close_on_threads((Worker(), partial(_leave, manager)))

    def leave_late(_: object) -> None:
        try:
            _leave(manager)
        except Exception as error:
            log_late_failure(error)

    source = await open_on_thread(manager.__enter__, leave, leave_late)
    managers.push_async_callback(leave)
    return source
