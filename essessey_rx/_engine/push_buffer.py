"""Reads an Observable as a sync or an async iterator, which reactivex cannot do item by item.

An Observable cannot be slowed, so what it pushes waits in a buffer, and the stream fails if that overflows. It may push
from any thread. A pipeline of ours upstream can be slowed: it pulls only when the buffer is empty (see `scheduler`).

Both generators must be primed, which subscribes. Closing them unsubscribes.
"""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from reactivex import Observable
from reactivex.disposable import SingleAssignmentDisposable

from .._util.errors import limit_error
from .loops import call_on
from .scheduler import RunScheduler

OnOverflow = Callable[[Exception], object] | None
_POLL_SECONDS = 0.05


class _Buffer:
    def __init__(
        self,
        limit: int,
        wake: Callable[[], object],
        loop: asyncio.AbstractEventLoop | None = None,
        on_overflow: OnOverflow = None,
    ) -> None:
        self.items: deque[Any] = deque()
        self.ended = False
        self.scheduler = RunScheduler(loop, self.end)
        self._error: Exception | None = None
        self._subscription = SingleAssignmentDisposable()
        self._limit, self._wake, self._on_overflow = limit, wake, on_overflow

    def subscribe(self, source: Observable[Any]) -> None:
        def subscribe() -> None:
            self._subscription.disposable = source.subscribe(self._put, self.end, self.end, scheduler=self.scheduler)

        self.scheduler.run_now(subscribe)

    def _put(self, item: Any) -> None:
        if self.ended:
            return
        if len(self.items) < self._limit:
            self.items.append(item)
            self._wake()
            return
        error = limit_error("The backlog of a pushed source", "max_backlog", self._limit, "from_chunks()")
        # Drop the items, so that the error need not wait behind them. Not clear(): the consumer may be about to pop.
        self.items = deque()
        self.end(error)
        if self._on_overflow:
            self._on_overflow(error)

    def end(self, error: Exception | None = None) -> None:
        if not self.ended:
            self._error, self.ended = error, True
            self._subscription.dispose()
            self._wake()

    def close(self) -> None:
        """The consumer has left. An error's traceback may keep this object, so the unread items are dropped."""
        self.end()
        self.items.clear()

    def check_exhausted(self) -> bool:
        """Whether the source has ended and every item is taken. If it failed, this then raises its error."""
        if not self.ended or self.items:
            return False
        if self._error is not None:
            raise self._error
        return True


def read_observable(source: Observable[Any], limit: int) -> Generator[Any, None, None]:
    arrived = threading.Event()
    buffer = _Buffer(limit, arrived.set)
    pulls = buffer.scheduler.sync_pulls = deque()
    try:
        buffer.subscribe(source)
        yield None
        while not buffer.check_exhausted():
            if items := buffer.items:
                yield items.popleft()
            elif pulls:
                if (pull := pulls.popleft())():
                    pulls.append(pull)
            else:
                arrived.wait(_POLL_SECONDS)  # a timer may add a pull, which sets no event
                arrived.clear()
    finally:
        buffer.close()


async def read_observable_async(
    source: Observable[Any], limit: int, on_overflow: OnOverflow
) -> AsyncGenerator[Any, None]:
    loop = asyncio.get_running_loop()
    arrived, demand = asyncio.Event(), asyncio.Event()

    def wake() -> None:
        if not arrived.is_set():
            call_on(loop, arrived.set)

    async def wait_for_demand() -> None:
        if demand.is_set() and not arrived.is_set():
            # An operator in between has kept the last item. Let its timer fire before it gets another.
            await asyncio.sleep(0)
        while (arrived.is_set() or not demand.is_set()) and not buffer.ended:
            demand.clear()
            await demand.wait()

    buffer = _Buffer(limit, wake, loop, on_overflow)
    buffer.scheduler.wait_for_demand = wait_for_demand
    try:
        buffer.subscribe(source)
        yield None
        while True:
            arrived.clear()
            if items := buffer.items:
                demand.clear()
                yield items.popleft()
            elif buffer.check_exhausted():
                return
            elif not buffer.items:  # another thread may have just pushed one
                demand.set()
                await arrived.wait()
    finally:
        buffer.close()
        demand.set()
        await buffer.scheduler.wait_for_cleanup()
