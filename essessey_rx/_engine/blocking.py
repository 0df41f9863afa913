"""Reads a source that may block, on a thread, for a reader on the event loop."""

import asyncio
import socket
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from inspect import isgenerator
from typing import Any, TypeVar

from .closing import close, log_late_failure
from .loops import Worker

T = TypeVar("T")
_END = object()
_SECONDS_TO_WAIT_FOR_THREAD = 1.0


async def read_on_thread(source: Iterable[Any]) -> AsyncGenerator[Any, None]:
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
        if blocked and not isgenerator(source):
            await close_on_threads((Worker(), lambda: _interrupt(source)), (worker, lambda: close(items, items)))
        else:
            await close_on_threads((worker, lambda: close(items, source)))


async def open_on_thread(
    action: Callable[[], T], let_go: Callable[[T], Awaitable[None]], let_go_late: Callable[[T], None]
) -> T:
    """A thread cannot be stopped, so what it opens after a cancel is let go: here if it is soon, and else there."""

    def late(call: Future[T]) -> None:
        if call.exception() is None:
            let_go_late(call.result())

    opening = Worker().call(action, last=True, late=late)
    try:
        await asyncio.wait([opening])
    except asyncio.CancelledError:
        try:
            await asyncio.wait([opening], timeout=_SECONDS_TO_WAIT_FOR_THREAD)
        finally:
            if not opening.cancel() and opening.exception() is None:
                await let_go(opening.result())
        raise
    return opening.result()


async def close_on_threads(*calls: tuple[Worker, Callable[[], object]]) -> None:
    """Wait a while for each worker's last call. A failure that comes later is logged."""
    closing = [
        worker.call(action, last=True, late=lambda call: log_late_failure(call.exception())) for worker, action in calls
    ]
    try:
        await asyncio.wait(closing, timeout=_SECONDS_TO_WAIT_FOR_THREAD)
    finally:
        errors = [error for call in closing if not call.cancel() and (error := call.exception())]
    if errors:
        raise errors[0]


def _interrupt(source: Any) -> None:
    """Close a source that another thread is reading."""
    # Closing a socket neither wakes its reader nor tells the provider. Under HTTP/2 other streams share it.
    with suppress(AttributeError, KeyError, OSError):
        if source.response.http_version != "HTTP/2" and not source.response.is_closed:
            source.response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
    with suppress(ValueError):  # its generator is running, and is closed when that returns
        close(source, source)
