"""Opens, reads and closes a blocking source on a thread, so that the event loop keeps running.

A thread cannot be cancelled. So after a cancel we wait a second for it, and then leave it to clean up by itself. An
error that comes after that is logged.
"""

import asyncio
import socket
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from inspect import isgenerator
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from .closing import close, log_close_error

T = TypeVar("T")
_END = object()
_SECONDS_TO_WAIT_FOR_THREAD = 1.0


class WorkerThread:
    """A dedicated thread that makes calls in order. In the loop's small pool, a few slow streams would starve the rest.

    reactivex's EventLoopScheduler can do this too, but takes nearly half as long again over each item.
    """

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        # A daemon, so that a call that never returns cannot keep the program from exiting.
        threading.Thread(target=copy_context().run, args=[self._work], name="essessey_rx", daemon=True).start()

    def submit(
        self,
        function: Callable[[], T],
        *,
        last: bool = False,
        on_abandoned: Callable[[Future[T]], object] | None = None,
    ) -> "asyncio.Future[T]":
        """Queue a call. The thread exits after the `last` one.

        With `on_abandoned`, the call is made even if the returned future is cancelled, and that gets its outcome.
        """
        outcome: Future[T] = Future()
        if on_abandoned:
            outcome.set_running_or_notify_cancel()
        # Through run_in_executor, so that a loop on virtual time knows to wait.
        executor = cast(Any, SimpleNamespace(submit=lambda _: outcome))
        future = asyncio.get_running_loop().run_in_executor(executor, function)
        if on_abandoned:
            future.add_done_callback(lambda _: outcome.add_done_callback(on_abandoned) if future.cancelled() else None)
        self._calls.put((outcome, function))
        if last:
            self._calls.put(None)
        return future

    def _work(self) -> None:
        for outcome, function in iter(self._calls.get, None):
            if outcome.running() or outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(function())
                except StopIteration:
                    # An asyncio future cannot hold this one, and would never finish.
                    outcome.set_exception(RuntimeError("The function raised StopIteration."))
                except BaseException as error:
                    outcome.set_exception(error)


async def open_on_thread(
    open_source: Callable[[], T], close_on_loop: Callable[[T], Awaitable[None]], close_on_thread: Callable[[T], None]
) -> T:
    """After a cancel, what was opened goes to `close_on_loop` if it comes in time, and else to `close_on_thread`."""

    def on_abandoned(outcome: Future[T]) -> None:
        if outcome.exception() is None:
            close_on_thread(outcome.result())

    opening = WorkerThread().submit(open_source, last=True, on_abandoned=on_abandoned)
    try:
        await asyncio.wait([opening])
    except asyncio.CancelledError:
        try:
            await asyncio.wait([opening], timeout=_SECONDS_TO_WAIT_FOR_THREAD)
        finally:
            if not opening.cancel() and opening.exception() is None:
                await close_on_loop(opening.result())
        raise
    return opening.result()


async def read_on_thread(source: Iterable[Any]) -> AsyncGenerator[Any, None]:
    """Yield the source's items, each read on demand. The caller must prime this generator."""
    worker, iterator, is_blocked = WorkerThread(), None, False

    def next_item() -> Any:
        nonlocal iterator, is_blocked
        is_blocked = True
        try:
            if iterator is None:
                iterator = iter(source)
            return next(iterator, _END)
        finally:
            is_blocked = False

    try:
        yield None
        while (item := await worker.submit(next_item)) is not _END:
            yield item
    finally:
        # A second thread can wake a blocked read by closing the source, unless that is a running generator.
        if is_blocked and not isgenerator(source):
            await close_on_threads(
                (WorkerThread(), lambda: _interrupt(source)), (worker, lambda: close(iterator, iterator))
            )
        else:
            await close_on_threads((worker, lambda: close(iterator, source)))


async def close_on_threads(*calls: tuple[WorkerThread, Callable[[], object]]) -> None:
    """Give each worker its last call, and raise the first error that comes in time."""
    futures = [
        worker.submit(function, last=True, on_abandoned=lambda outcome: log_close_error(outcome.exception()))
        for worker, function in calls
    ]
    try:
        await asyncio.wait(futures, timeout=_SECONDS_TO_WAIT_FOR_THREAD)
    finally:
        errors = [error for future in futures if not future.cancel() and (error := future.exception())]
    if errors:
        raise errors[0]


def _interrupt(source: Any) -> None:
    """Close a source that another thread is reading."""
    # Only a shutdown wakes a socket's reader and tells the server. Under HTTP/2, other streams share the socket.
    with suppress(AttributeError, KeyError, OSError):
        if source.response.http_version != "HTTP/2" and not source.response.is_closed:
            source.response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
    with suppress(ValueError):  # its generator is running, and is closed when that returns
        close(source, source)
