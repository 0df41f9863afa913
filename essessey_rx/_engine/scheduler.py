"""The Rx scheduler that a run subscribes with. Its queue and its timers are reactivex's own.

It adds two things. An error in a scheduled action fails the run, which would otherwise wait for ever. And it carries
backpressure, which Rx lacks: operators pass their scheduler upstream, so a pipeline there can ask it when to pull.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from datetime import datetime
from typing import Any

from reactivex import abc, typing
from reactivex.scheduler import CurrentThreadScheduler, TimeoutScheduler
from reactivex.scheduler.eventloop import AsyncIOThreadSafeScheduler
from reactivex.scheduler.periodicscheduler import PeriodicScheduler

from .closing import await_shielded
from .loops import Drain, as_failure


class RunScheduler(PeriodicScheduler):
    def __init__(self, loop: asyncio.AbstractEventLoop | None, on_error: Callable[[Exception], None]) -> None:
        super().__init__()
        real = AsyncIOThreadSafeScheduler(loop) if loop else TimeoutScheduler.singleton()
        self._timers: abc.SchedulerBase = getattr(loop, "rx_scheduler", real)  # a loop on virtual time brings its own
        self._on_error = on_error
        self._trampoline = CurrentThreadScheduler()
        self._tasks: dict[asyncio.Future[Any], Callable[[], bool]] = {}
        # An async consumer sets this, and pipelines upstream await it before each pull.
        self.wait_for_demand: Drain | None = None
        # A sync consumer sets this. Pipelines upstream add a callback that pulls one item, and says if there are more.
        self.sync_pulls: deque[Callable[[], bool]] | None = None

    @property
    def now(self) -> datetime:
        return self._timers.now

    def run_now(self, subscribe: Callable[[], None]) -> None:
        """Subscribe on our own trampoline. Inside an Rx callback, the thread's shared one would defer the work."""
        self._trampoline.schedule(self._catching(lambda *_: subscribe()))

    def watch(self, task: "asyncio.Future[Any]", has_ended: Callable[[], bool]) -> None:
        """Have `wait_for_cleanup` wait for this task, if by then it has only its clean-up left."""
        self._tasks[task] = has_ended
        task.add_done_callback(self._tasks.pop)

    async def wait_for_cleanup(self) -> None:
        """Wait for the pipelines upstream to close their sources. One that `share()` keeps alive is left alone."""
        if closing := [task for task, has_ended in self._tasks.items() if has_ended()]:
            await await_shielded(asyncio.wait(closing))

    def schedule(self, action: typing.ScheduledAction[Any], state: Any = None) -> abc.DisposableBase:
        is_idle = self._trampoline.schedule_required()
        trampoline = CurrentThreadScheduler.singleton() if is_idle else self._trampoline
        return trampoline.schedule(self._catching(action), state)

    def schedule_relative(
        self, duetime: typing.RelativeTime, action: typing.ScheduledAction[Any], state: Any = None
    ) -> abc.DisposableBase:
        return self._timers.schedule_relative(duetime, self._catching(action), state)

    def schedule_absolute(
        self, duetime: typing.AbsoluteTime, action: typing.ScheduledAction[Any], state: Any = None
    ) -> abc.DisposableBase:
        return self.schedule_relative(self.to_datetime(duetime) - self.now, action, state)

    def _catching(self, action: typing.ScheduledAction[Any]) -> typing.ScheduledAction[Any]:
        """Not reactivex's CatchScheduler, which lets a BaseExceptionGroup escape."""

        def run(_: abc.SchedulerBase, state: Any = None) -> abc.DisposableBase | None:
            try:
                return action(self, state)
            except BaseException as error:
                self._on_error(as_failure(error))
                return None

        return run
