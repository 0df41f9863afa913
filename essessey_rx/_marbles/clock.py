"""Virtual time, with one queue for Rx's timers and asyncio's. The clock moves only when no task can."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context
from functools import partial
from selectors import DefaultSelector, SelectorKey
from typing import Any, TypeVar

from reactivex import abc, typing
from reactivex.scheduler import VirtualTimeScheduler

from .._engine.loops import running_loop

T = TypeVar("T")
_RESOLUTION = 1e-6  # Rx keeps time as a datetime


class Clock(VirtualTimeScheduler):
    """What is due at one instant runs in the order that it was scheduled."""

    def __init__(self) -> None:
        super().__init__(0.0)
        self._steps = 0

    @property
    def seconds(self) -> float:
        return self.to_seconds(self.now)

    def at(self, seconds: float, action: Callable[[], object]) -> abc.DisposableBase:
        def run(*_: object) -> None:
            action()

        return self.schedule_absolute(float(seconds), run)

    def when_quiet(self, action: Callable[[], object]) -> None:
        """Run `action` at this instant, after all else that is due at it."""
        next_step = self._steps + 1
        self.at(self.seconds, lambda: action() if self._steps == next_step else self.when_quiet(action))

    def step(self) -> bool:
        """Run the next action, if there is one."""
        before = self._steps
        self.start()
        return self._steps > before

    def invoke_action(self, action: typing.ScheduledAction[Any], state: Any = None) -> abc.DisposableBase:
        self._steps += 1
        self.stop()
        return super().invoke_action(action, state)


class _Selector(DefaultSelector):
    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self._clock = clock
        self.in_threads: set[asyncio.Future[Any]] = set()

    def select(self, timeout: float | None = None) -> list[tuple[SelectorKey, int]]:
        """The loop has no timers of its own, so it gives no timeout exactly when it is idle."""
        ready = super().select(0)
        if ready or timeout is not None or (not self.in_threads and self._clock.step()):
            return ready
        return super().select()


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, clock: Clock) -> None:
        self.rx_scheduler = clock  # where a run looks for its timers
        self._idle, self._threads = _Selector(clock), ThreadPoolExecutor()
        super().__init__(self._idle)

    def time(self) -> float:
        return self.rx_scheduler.seconds

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        context = copy_context() if context is None else context
        timer = asyncio.TimerHandle(when, callback, args, self, context)

        def fire() -> None:
            if not timer.cancelled():
                callback(*args)

        # A wait too short to move the clock would let `while loop.time() < deadline` spin for ever.
        due = max(when, self.time() + _RESOLUTION * (when > self.time()), self.time())
        if due < 1e9:  # `sleep(inf)` is past what a datetime holds
            self.rx_scheduler.at(due, lambda: self.call_soon(fire, context=context))
        return timer

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., T], *args: Any
    ) -> "asyncio.Future[T]":
        # Not the default executor, whose shutdown the clock would time out at once.
        future = super().run_in_executor(executor or self._threads, func, *args)
        self._idle.in_threads.add(future)
        future.add_done_callback(self._idle.in_threads.discard)
        return future

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        super().close()


def run_virtually(main: Callable[[Clock], Coroutine[Any, Any, T]], clock: Clock | None = None) -> T:
    """Run `main` to its end on a loop of its own. An error that only the loop has heard of is raised."""
    if running_loop():
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(partial(copy_context().run, lambda: _run(main, clock or Clock()))).result()
    return _run(main, clock or Clock())


def _run(main: Callable[[Clock], Coroutine[Any, Any, T]], clock: Clock) -> T:
    unheard: list[dict[str, Any]] = []
    with asyncio.Runner(loop_factory=lambda: _Loop(clock)) as runner:
        runner.get_loop().set_exception_handler(lambda _, report: unheard.append(report))
        result = runner.run(main(clock))
    if unheard:
        report = unheard[0]
        raise AssertionError(f"An error reached the event loop: {report['message']}") from report.get("exception")
    return result
