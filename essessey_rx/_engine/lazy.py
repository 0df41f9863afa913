"""Calls, awaits or enters a lazy source until it gives what can be read.

A manager is always left as if all went well: one that saw our errors could swallow them.
"""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, ExitStack
from functools import partial
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any

from .._errors import PipelineError
from .blocking import close_on_threads
from .closing import discard, log_late_failure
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
            source = await Worker().call(lazy.__enter__, last=True, late=partial(_leave_late, lazy))
            managers.push_async_callback(_leave_on_thread, lazy)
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
    return await Worker().call(function, last=True, late=_discard_late)


def _leave(manager: AbstractContextManager[Any]) -> None:
    manager.__exit__(None, None, None)


async def _leave_on_thread(manager: AbstractContextManager[Any]) -> None:
    await close_on_threads((Worker(), partial(_leave, manager)))


def _leave_late(manager: AbstractContextManager[Any], entering: Future[Any]) -> None:
    if entering.exception() is None:
        try:
            _leave(manager)
        except Exception as error:
            log_late_failure(error)


def _discard_late(call: Future[Any]) -> None:
    if call.exception() is None:
        discard(call.result())
