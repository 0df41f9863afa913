"""Makes an Observable a source that can be pulled. It cannot be slowed, so what it pushes waits here, up to a limit."""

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


class _Inbox:
    def __init__(self, limit: int, wake: Callable[[], object], loop: asyncio.AbstractEventLoop | None) -> None:
        self.items: deque[Any] = deque()
        self.ended = False
        self.error: Exception | None = None
        self.on_overflow: Callable[[Exception], object] | None = None
        self.scheduler = RunScheduler(loop, self.end)
        self.subscription = SingleAssignmentDisposable()
        self._limit, self._wake = limit, wake

    def subscribe(self, source: Observable[Any]) -> None:
        def subscribe() -> None:
            self.subscription.disposable = source.subscribe(self._put, self.end, self.end, scheduler=self.scheduler)

        self.scheduler.begin(subscribe)

    def _put(self, item: Any) -> None:
        if self.ended:
            return
        if len(self.items) < self._limit:
            self.items.append(item)
            self._wake()
            return
        error = limit_error("The backlog of a pushed source", "max_backlog", self._limit, "from_chunks()")
        # Dropped, so that the error does not queue behind them. A new deque, as the reader may be in mid-pop.
        self.items = deque()
        self.end(error)
        if self.on_overflow:
            self.on_overflow(error)

    def end(self, error: Exception | None = None) -> None:
        if not self.ended:
            self.error, self.ended = error, True
            self.subscription.dispose()
            self._wake()

    def is_spent(self) -> bool:
        if not self.ended or self.items:
            return False
        if self.error is not None:
            raise self.error
        return True


def receive(source: Observable[Any], limit: int) -> Generator[Any, None, None]:
    arrived = threading.Event()
    inbox = _Inbox(limit, arrived.set, None)
    pulls = inbox.scheduler.pulls = deque()
    try:
        inbox.subscribe(source)
        yield None
        while not inbox.is_spent():
            if waiting := inbox.items:
                yield waiting.popleft()
            elif pulls:
                if (pull := pulls.popleft())():
                    pulls.append(pull)
            else:
                # A timer may add a pull, which wakes nobody.
                arrived.wait(0.05)
                arrived.clear()
    finally:
        inbox.end()


async def receive_async(
    source: Observable[Any], limit: int, on_overflow: Callable[[Exception], object] | None
) -> AsyncGenerator[Any, None]:
    loop = asyncio.get_running_loop()
    arrived, demand = asyncio.Event(), asyncio.Event()

    def wake() -> None:
        if not arrived.is_set():
            call_on(loop, arrived.set)

    async def wait_for_demand() -> None:
        if demand.is_set() and not arrived.is_set():
            # An operator in between has kept the item. Let its timer fire before we pull more.
            await asyncio.sleep(0)
        while (arrived.is_set() or not demand.is_set()) and not inbox.ended:
            demand.clear()
            await demand.wait()

    inbox = _Inbox(limit, wake, loop)
    inbox.on_overflow, inbox.scheduler.wait_for_demand = on_overflow, wait_for_demand
    try:
        inbox.subscribe(source)
        yield None
        while True:
            arrived.clear()
            if waiting := inbox.items:
                demand.clear()
                yield waiting.popleft()
            elif inbox.is_spent():
                return
            elif not inbox.items:
                demand.set()
                await arrived.wait()
    finally:
        inbox.end()
        demand.set()
        await inbox.scheduler.settle()
