"""The scheduler that a run hands to Rx.

Stock operators pass their scheduler upstream, so it is also how backpressure gets past them: a pipeline that is
subscribed with this scheduler asks it when to pull.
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
        self._own = CurrentThreadScheduler()
        # An async reader sets the first, which pipelines await before each pull. A sync one makes their pulls itself.
        self.wait_for_demand: Drain | None = None
        self.pulls: deque[Callable[[], bool]] | None = None
        self._tasks: dict[asyncio.Future[Any], Callable[[], bool]] = {}

    @property
    def now(self) -> datetime:
        return self._timers.now

    def begin(self, subscribe: Callable[[], None]) -> None:
        """Subscribe on a queue of our own. Rx's would put it off, when we are called from an Rx callback."""
        self._own.schedule(self._guarded(lambda *_: subscribe()))

    def watch(self, task: "asyncio.Future[Any]", has_ended: Callable[[], bool]) -> None:
        """`settle` is to wait for this task, if by then it has only its clean-up left."""
        self._tasks[task] = has_ended
        task.add_done_callback(self._tasks.pop)

    async def settle(self) -> None:
        """Wait for the pipelines upstream to close their sources. One that `share()` keeps alive is left alone."""
        if closing := [task for task, has_ended in self._tasks.items() if has_ended()]:
            await await_shielded(asyncio.wait(closing))

    def schedule(self, action: typing.ScheduledAction[Any], state: Any = None) -> abc.DisposableBase:
        queue = CurrentThreadScheduler.singleton() if self._own.schedule_required() else self._own
        return queue.schedule(self._guarded(action), state)

    def schedule_relative(
        self, duetime: typing.RelativeTime, action: typing.ScheduledAction[Any], state: Any = None
    ) -> abc.DisposableBase:
        return self._timers.schedule_relative(duetime, self._guarded(action), state)

    def schedule_absolute(
        self, duetime: typing.AbsoluteTime, action: typing.ScheduledAction[Any], state: Any = None
    ) -> abc.DisposableBase:
        return self.schedule_relative(self.to_datetime(duetime) - self.now, action, state)

    def _guarded(self, action: typing.ScheduledAction[Any]) -> typing.ScheduledAction[Any]:
        def run(_: abc.SchedulerBase, state: Any = None) -> abc.DisposableBase | None:
            try:
                return action(self, state)
            except BaseException as error:
                # Lost in a timer, it would leave the run waiting for ever.
                self._on_error(as_failure(error))
                return None

        return run
