"""A driver feeds a source's items into a chain. `driver_for` is the one place that chooses which of the four does it.

However the run ends, the driver closes the source and then calls `on_finished`, exactly once.
"""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from inspect import GEN_RUNNING, getgeneratorstate
from typing import Any

from reactivex import Observable, abc
from reactivex.disposable import CompositeDisposable, Disposable, SingleAssignmentDisposable
from reactivex.scheduler import CurrentThreadScheduler
from reactivex.scheduler.eventloop import AsyncIOThreadSafeScheduler

from .closing import discard
from .loops import BACKGROUND_TASKS, Drain, as_failure, call_on, running_loop
from .plan import Plan
from .pulling import AsyncPull, pull_sync
from .scheduler import RunScheduler
from .sources import no_loop_error
from .stage import Chain

_Callback = Callable[[], None]
_Scheduler = abc.SchedulerBase | None
_GRACE_SECONDS = 1.0  # how long a slow sink gets to take the ending of a run that has overflowed or been cancelled


class Driver(ABC):
    loop: asyncio.AbstractEventLoop | None = None  # set if `on_finished` is sure to be called on it
    cancelled_from_outside = False  # its task was cancelled, but not by `stop`
    _on_finished: _Callback | None

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Send no more. It may be called at any moment, from any thread."""

    async def wait_for_upstream(self) -> None:  # noqa: B027
        """Wait for sources that close on tasks of their own."""

    def _finish(self) -> None:
        # The callback's owner holds this driver, and that cycle would keep the whole run until the next collection.
        on_finished, self._on_finished = self._on_finished, None
        if on_finished:
            on_finished()


def driver_for(
    plan: Plan,
    chain: Chain,
    on_finished: _Callback,
    before_pull: Drain | None = None,
    drain: Drain | None = None,
    *,
    subscribed: bool = False,
    scheduler: _Scheduler = None,
) -> Driver:
    """The driver for a sink or, if `subscribed`, for an Rx subscriber, which may bring a `scheduler`.

    `before_pull` is awaited before each item is read, and `drain` once at the end.
    """
    if subscribed and isinstance(plan.source, Observable) and not chain.tail.holder:
        return _PushDriver(plan.source, chain, on_finished, scheduler, subscribed)  # a pipeline upstream will choose

    # A RunScheduler means that a run of ours is downstream, beyond some Rx operators, and it sets the pace.
    downstream = scheduler if subscribed and isinstance(scheduler, RunScheduler) else None
    loop = None if downstream and downstream.sync_pulls is not None else running_loop()
    if downstream and loop:
        before_pull = drain = downstream.wait_for_demand
    if loop and (before_pull or drain or plan.loop_use):
        return _TaskDriver(loop, AsyncPull(plan, chain, before_pull), on_finished, drain, downstream)
    if before_pull or drain or plan.needs_loop:
        if running_loop() is None:
            discard(plan.origin)
        chain.tail.end(error := no_loop_error())
        chain.release()
        raise error
    if isinstance(plan.source, Observable):
        return _PushDriver(plan.source, chain, on_finished, scheduler, subscribed)
    if subscribed:
        return _ScheduledDriver(plan, chain, on_finished, scheduler)
    return _SyncDriver(plan, chain, on_finished)


class _SyncDriver(Driver):
    """Reads the whole source before `start` returns."""

    def __init__(self, plan: Plan, chain: Chain, on_finished: _Callback) -> None:
        self._chain, self._on_finished, self._pulls = chain, on_finished, pull_sync(plan, chain)

    def start(self) -> None:
        leave_context = self._chain.enter_context()
        try:
            for _ in self._pulls:
                pass
        finally:
            leave_context()
            self._finish()

    def stop(self) -> None:
        self._chain.stop()
        # A running generator sees the stop and closes itself. Python 3.12 can crash if we close it.
        if getgeneratorstate(self._pulls) != GEN_RUNNING:
            with suppress(ValueError):  # another thread has just begun a pull
                self._pulls.close()


class _ScheduledDriver(_SyncDriver):
    """Reads each item in a scheduled action of its own, so that what Rx operators schedule runs between items.

    reactivex.from_iterable reads all of them in one, so `flat_map` and `take(1)` would exhaust the source.
    """

    def __init__(self, plan: Plan, chain: Chain, on_finished: _Callback, scheduler: _Scheduler) -> None:
        super().__init__(plan, chain, on_finished)
        self._scheduler = scheduler or CurrentThreadScheduler.singleton()
        self._next: Callable[..., bool] = chain.in_context(next)

    def start(self) -> None:
        self._next(self._pulls, None)
        if isinstance(self._scheduler, RunScheduler) and self._scheduler.sync_pulls is not None:
            self._scheduler.sync_pulls.append(self._pull_one)
        else:
            self._scheduler.schedule(self._pull_and_reschedule)

    def _pull_and_reschedule(self, scheduler: abc.SchedulerBase, _: object = None) -> None:
        if self._pull_one():
            scheduler.schedule(self._pull_and_reschedule)

    def _pull_one(self) -> bool:
        if not (has_more := self._next(self._pulls, False)):
            self._finish()
        return has_more


class _TaskDriver(Driver):
    """Reads the source in one asyncio task, so its context variables and timeouts last from item to item."""

    loop: asyncio.AbstractEventLoop

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        pull: AsyncPull,
        on_finished: _Callback,
        drain: Drain | None,
        downstream: RunScheduler | None,
    ) -> None:
        self.loop, self._pull, self._chain = loop, pull, pull.chain
        self._on_finished, self._drain, self._downstream = on_finished, drain, downstream
        self._stopping = False

    def start(self) -> None:
        # Run to the first `await` now: that subscribes at once, and an early cancel cannot skip the clean-up.
        context = self._chain.new_context()
        coroutine = self._run(context.run(self._pull.start, self._stop_after_grace))
        coroutine.send(None)
        # Not create_task, whose factory may be eager and run it before `_task` is set.
        self._task = asyncio.Task(coroutine, loop=self.loop, name="essessey_rx", context=context)
        BACKGROUND_TASKS.add(self._task)
        if holder := self._chain.tail.holder:
            holder.wake_driver = self._cancel_unless_closing
        if self._downstream:
            self._downstream.watch(self._task, lambda: self._chain.tail.ended)

    def stop(self) -> None:
        call_on(self.loop, self._stop_on_loop)

    def _stop_on_loop(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._chain.stop()
            # From inside the task, a cancel would land on its next `await`, which may be the clean-up.
            if asyncio.current_task() is self._task:
                self.loop.call_soon(self._cancel_unless_closing)
            else:
                self._cancel_unless_closing()

    def _cancel_unless_closing(self) -> None:
        if not self._pull.is_closing:
            self._task.cancel()

    def _stop_after_grace(self, error: Exception | None) -> None:
        """Keep a stuck sink from holding up a run that is over. It may be called from any thread."""

        def stop(*_: object) -> None:
            if not self._task.done():
                self._chain.end(error)
                self._stop_on_loop()

        AsyncIOThreadSafeScheduler(self.loop).schedule_relative(_GRACE_SECONDS, stop)

    async def _run(self, pulls: AsyncGenerator[None, None]) -> None:
        chain = self._chain
        try:
            try:
                await asyncio.sleep(0)  # `start` runs this far, and the task does the rest
                async for _ in pulls:
                    pass
            except asyncio.CancelledError:
                await pulls.aclose()
                if self._stopping or chain.stopped:
                    raise
                self._stop_after_grace(None)  # the chain has an ending, which the sink has yet to take
            if self._drain and not self._stopping:
                await self._drain()
        except asyncio.CancelledError:
            chain.stopped = True  # even if only the last drain was cut short
            self.cancelled_from_outside = not self._stopping
            raise
        except BaseException as error:
            chain.end(as_failure(error))
        finally:
            BACKGROUND_TASKS.discard(self._task)
            self._finish()


class _PushDriver(Driver):
    """Lets an Observable push into the chain from any thread, one call at a time, in the context of the run's start."""

    def __init__(
        self, source: Observable[Any], chain: Chain, on_finished: _Callback, scheduler: _Scheduler, subscribed: bool
    ) -> None:
        self._source, self._chain, self._on_finished = source, chain, on_finished
        self._own_scheduler = None if subscribed else RunScheduler(running_loop(), self._on_end)
        self._scheduler = self._own_scheduler or scheduler
        self._lock, self._context = threading.RLock(), chain.new_context()
        self._subscription = SingleAssignmentDisposable()
        self._cleanup = CompositeDisposable(self._subscription, Disposable(chain.release), Disposable(self._finish))

    def start(self) -> None:
        leave_context = self._chain.enter_context()
        try:
            if self._own_scheduler:
                self._own_scheduler.run_now(self._subscribe)
            else:
                self._subscribe()
        finally:
            leave_context()

    def stop(self) -> None:
        self._chain.stop()
        self._clean_up_if_ended()

    async def wait_for_upstream(self) -> None:
        if self._own_scheduler:
            await self._own_scheduler.wait_for_cleanup()

    def _subscribe(self) -> None:
        self._call_chain(self._chain.start)
        # Even if the start failed: a source upstream is closed only by subscribing and then disposing.
        self._subscription.disposable = self._source.subscribe(
            self._on_next, self._on_end, self._on_end, scheduler=self._scheduler
        )

    def _on_next(self, item: Any) -> None:
        self._call_chain(self._chain.push, item)

    def _on_end(self, error: Exception | None = None) -> None:
        self._call_chain(self._chain.end, error)

    def _call_chain(self, method: Callable[..., object], *args: object) -> None:
        with self._lock:
            try:
                if not self._chain.tail.ended:
                    self._context.copy().run(method, *args)
            except BaseException as error:
                self._chain.end(as_failure(error))
        self._clean_up_if_ended()

    def _clean_up_if_ended(self) -> None:
        # Waiting for the lock could deadlock. If another thread is in the chain, it cleans up as it leaves.
        if self._chain.tail.ended and self._lock.acquire(blocking=False):
            self._lock.release()
            self._cleanup.dispose()
