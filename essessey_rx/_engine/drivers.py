"""Chooses how a source feeds its chain: pulled in place, pulled by a task, or pushed."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from contextvars import copy_context
from inspect import GEN_RUNNING, getgeneratorstate
from typing import Any

from reactivex import Observable, abc
from reactivex.disposable import SingleAssignmentDisposable
from reactivex.scheduler import CurrentThreadScheduler

from .closing import discard
from .loops import Drain, as_failure, call_on, running_loop
from .plan import LoopUse, Plan
from .pulling import AsyncPull, pull
from .scheduler import RunScheduler
from .sources import no_loop
from .stage import Chain

Action = Callable[[], None]
Loop = asyncio.AbstractEventLoop
_Scheduler = abc.SchedulerBase | None
_SECONDS_TO_TAKE_ENDING = 1.0  # for a sink, once the run can no longer wait for it
_TASKS: set[asyncio.Task[None]] = set()  # the loop holds tasks only weakly


class Driver(ABC):
    """However the run ends, a driver closes the source and then calls `finished`, once."""

    loop: Loop | None = None  # set if `finished` is sure to be called on it
    cancelled_from_outside = False
    _finished: Action | None

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Send no more. It may be called at any moment, from any thread."""

    async def wait_for_upstream(self) -> None:  # noqa: B027
        """Wait for sources that close on tasks of their own."""

    def _finish(self) -> None:
        # Dropped, since its owner holds us: the cycle would keep the whole run until the next collection.
        finished, self._finished = self._finished, None
        if finished:
            finished()


def driver_for(
    plan: Plan,
    chain: Chain,
    finished: Action,
    keep_up: Drain | None = None,
    drain: Drain | None = None,
    *,
    subscribed: bool = False,
    scheduler: _Scheduler = None,
) -> Driver:
    """The driver for a sink or, if `subscribed`, for an Rx subscriber, which may bring a `scheduler`.

    `keep_up` is awaited before each pull, and `drain` at the end.
    """
    if subscribed and isinstance(plan.source, Observable):
        return Push(plan.source, chain, finished, scheduler, subscribed)  # the pipeline further up will choose

    reader = scheduler if subscribed and isinstance(scheduler, RunScheduler) else None
    loop = None if reader and reader.pulls is not None else running_loop()
    if reader and loop:
        keep_up = drain = reader.wait_for_demand
    if loop and (keep_up or drain or plan.loop_use):
        return Pump(loop, AsyncPull(plan, chain, keep_up), finished, drain, reader)
    if keep_up or drain or plan.loop_use is LoopUse.ALWAYS:
        if running_loop() is None:
            discard(plan.origin)
        raise no_loop()
    if isinstance(plan.source, Observable):
        return Push(plan.source, chain, finished, scheduler, subscribed)
    return InTurns(plan, chain, finished, scheduler) if subscribed else InPlace(plan, chain, finished)


class InPlace(Driver):
    """Reads the whole source before `start` returns."""

    def __init__(self, plan: Plan, chain: Chain, finished: Action) -> None:
        self._chain, self._finished, self._pulls = chain, finished, pull(plan, chain)

    def start(self) -> None:
        try:
            for _ in self._pulls:
                pass
        finally:
            self._finish()

    def stop(self) -> None:
        self._chain.stop()
        # In mid-pull, it sees the stop and closes itself. Python 3.12 can crash if a running generator is closed.
        if getgeneratorstate(self._pulls) != GEN_RUNNING:
            with suppress(ValueError):  # another thread has just begun a pull
                self._pulls.close()


class InTurns(InPlace):
    """Reads one item for each turn of a scheduler, so that what stock operators schedule runs between items."""

    def __init__(self, plan: Plan, chain: Chain, finished: Action, scheduler: _Scheduler) -> None:
        super().__init__(plan, chain, finished)
        self._scheduler = scheduler or CurrentThreadScheduler.singleton()

    def start(self) -> None:
        next(self._pulls, None)
        if isinstance(self._scheduler, RunScheduler) and self._scheduler.pulls is not None:
            self._scheduler.pulls.append(self._pull_one)
        else:
            self._scheduler.schedule(self._take_turn)

    def _take_turn(self, scheduler: abc.SchedulerBase, _: object = None) -> None:
        if self._pull_one():
            scheduler.schedule(self._take_turn)

    def _pull_one(self) -> bool:
        if not (has_more := next(self._pulls, False)):
            self._finish()
        return has_more


class Pump(Driver):
    """A task that takes an item, pushes it through and drains."""

    loop: Loop

    def __init__(
        self, loop: Loop, pull: AsyncPull, finished: Action, drain: Drain | None, reader: RunScheduler | None
    ) -> None:
        self.loop, self._chain, self._finished, self._drain, self._reader = loop, pull.chain, finished, drain, reader
        self._pull, self._stopping = pull, False

    def start(self) -> None:
        # Started here, not in the task: that subscribes at once, and a cancel can no longer skip the clean-up.
        job = self._run(self._pull.start(self._give_up_soon))
        job.send(None)
        # Not create_task, whose factory may start it within this line.
        self._task = asyncio.Task(job, loop=self.loop, name="essessey_rx")
        _TASKS.add(self._task)
        if self._reader:
            self._reader.watch(self._task, lambda: self._chain.tail.ended)

    def stop(self) -> None:
        call_on(self.loop, self._stop)

    def _stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._chain.stop()
            # From inside the task, a cancel would land on its next wait, which may be the clean-up.
            if asyncio.current_task() is self._task:
                self.loop.call_soon(self._interrupt)
            else:
                self._interrupt()

    def _interrupt(self) -> None:
        if not self._pull.is_closing:
            self._task.cancel()

    def _give_up_soon(self, error: Exception | None) -> None:
        def give_up() -> None:
            if not self._task.done():
                self._chain.end(error)
                self._stop()

        self.loop.call_soon_threadsafe(self.loop.call_later, _SECONDS_TO_TAKE_ENDING, give_up)

    async def _run(self, pulling: AsyncGenerator[None, None]) -> None:
        chain = self._chain
        try:
            try:
                await asyncio.sleep(0)
                async for _ in pulling:
                    pass
            except asyncio.CancelledError:
                await pulling.aclose()
                if self._stopping or chain.stopped:
                    raise
                self._give_up_soon(None)
            if self._drain and not self._stopping:
                await self._drain()
        except asyncio.CancelledError:
            chain.stopped = True  # even if only the last drain was cut short
            self.cancelled_from_outside = not self._stopping
            raise
        except BaseException as error:
            chain.end(as_failure(error))
        finally:
            _TASKS.discard(self._task)
            self._finish()


class Push(Driver):
    """Lets an Observable feed the chain, one signal at a time, from any thread."""

    def __init__(
        self, source: Observable[Any], chain: Chain, finished: Action, scheduler: _Scheduler, subscribed: bool
    ) -> None:
        self._source, self._chain, self._finished = source, chain, finished
        self._own = None if subscribed else RunScheduler(running_loop(), self._end)
        self._scheduler = self._own or scheduler
        self._lock, self._context = threading.RLock(), copy_context()
        self._subscription = SingleAssignmentDisposable()
        self._over = False

    def start(self) -> None:
        if self._own:
            self._own.begin(self._subscribe)
        else:
            self._subscribe()

    async def wait_for_upstream(self) -> None:
        if self._own:
            await self._own.settle()

    def _subscribe(self) -> None:
        self._signal(self._chain.start)
        # Even if the start failed: being subscribed and let go is what closes a source further up.
        self._subscription.disposable = self._source.subscribe(
            self._next, self._end, self._end, scheduler=self._scheduler
        )

    def _next(self, item: Any) -> None:
        self._signal(self._chain.push, item)

    def _end(self, error: Exception | None = None) -> None:
        self._signal(self._chain.end, error)

    def stop(self) -> None:
        self._chain.stop()
        self._finish_if_ended()

    def _signal(self, method: Callable[..., object], *args: object) -> None:
        with self._lock:
            try:
                if not self._chain.tail.ended:
                    self._context.copy().run(method, *args)
            except BaseException as error:
                self._chain.end(as_failure(error))
        self._finish_if_ended()

    def _finish_if_ended(self) -> None:
        # Never waits: the lock's holder may be waiting for a lock of our caller's. It comes here as it leaves.
        if self._chain.tail.ended and self._lock.acquire(blocking=False):
            was_over, self._over = self._over, True
            self._lock.release()
            if not was_over:
                self._subscription.dispose()
                self._finish()
