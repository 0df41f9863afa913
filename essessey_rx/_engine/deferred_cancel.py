"""Lets clean-up finish in the task that is being cancelled.

`asyncio.shield` would move it to another task, where a context manager can neither reset its context variables nor
leave its cancel scopes. So we step the coroutine ourselves, and the task waits on a stand-in for each of its futures.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import closing, suppress
from contextvars import ContextVar
from typing import Any, cast

from .loops import resolve

_GRACE_SECONDS = 1.0
# The clean-ups that the running code is inside. A timeout's timer inherits this from the code that set it.
_INSIDE: ContextVar[tuple[object, ...]] = ContextVar("inside_cleanup", default=())


async def defer_cancel(cleanup: Coroutine[Any, Any, None]) -> None:
    """Await clean-up, which gets a second to finish after a cancel. Its own timeouts reach it at once."""
    task = cast("asyncio.Task[Any]", asyncio.current_task())
    waiter, outside, cancel_requests = _Waiter(), _INSIDE.get(), task.cancelling()
    _INSIDE.set((*outside, waiter))
    try:
        with closing(cleanup), suppress(StopIteration):
            cancel = None
            while True:
                cancel = await waiter.wait(cleanup.throw(cancel) if cancel else cleanup.send(None))
    finally:
        _INSIDE.set(outside)
    if waiter.deferred and task.cancelling() > cancel_requests:  # or else it has been withdrawn
        raise waiter.deferred


class _StandIn(asyncio.Future[None]):
    cancelled_inside: tuple[object, ...] = ()

    def cancel(self, msg: Any = None) -> bool:
        self.cancelled_inside = _INSIDE.get()
        return super().cancel(msg)

    def wake(self, _: object = None) -> None:
        resolve(self)


class _Waiter:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.deferred: asyncio.CancelledError | None = None
        self._deadline = float("inf")

    async def wait(self, future: "asyncio.Future[Any] | None") -> asyncio.CancelledError | None:
        """Do what a task does with what its coroutine yields. Return a cancel if one is to be thrown in."""
        if future is None:  # from sleep(0)
            self._loop.call_soon(resolve, future := self._loop.create_future())
        setattr(future, "_asyncio_future_blocking", False)  # noqa: B010 (asyncio asks this of whoever takes a future)
        while not future.done():
            if (cancel := await self._next_due_cancel(future)) and not future.cancel(*cancel.args[:1]):
                return cancel
        return None

    async def _next_due_cancel(self, future: "asyncio.Future[Any]") -> asyncio.CancelledError | None:
        stand_in = _StandIn()
        future.add_done_callback(stand_in.wake)
        timer = self._loop.call_at(self._deadline, stand_in.wake) if self.deferred else None
        try:
            await stand_in
        except asyncio.CancelledError as cancel:
            if self in stand_in.cancelled_inside:
                return cancel
            self.deferred, self._deadline = cancel, min(self._deadline, self._loop.time() + _GRACE_SECONDS)
            if self._loop.time() < self._deadline:
                return None
        else:
            if future.done():
                return None
        finally:
            future.remove_done_callback(stand_in.wake)
            if timer:
                timer.cancel()
        due, self.deferred = self.deferred, None
        return due
