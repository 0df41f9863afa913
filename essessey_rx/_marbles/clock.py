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
# Rx keeps time as a datetime, which limits both of these. They are in seconds.
_RESOLUTION = 1e-6
_MAX_TIME = 1e9


class Clock(VirtualTimeScheduler):
    """Rx's virtual scheduler, run one action at a time, so that asyncio's tasks can run in between.

    What is due at one instant runs in the order that it was scheduled.
    """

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

    def when_idle(self, action: Callable[[], object]) -> None:
        """Run `action` at this instant, after all else that is due at it."""
        steps_if_next = self._steps + 1

        def run_or_requeue() -> None:
            if self._steps == steps_if_next:  # nothing else ran first, so nothing else is due
                action()
            else:
                self.when_idle(action)

        self.at(self.seconds, run_or_requeue)

    def step(self) -> bool:
        """Run the next action, if there is one."""
        before = self._steps
        self.start()
        return self._steps > before

    def invoke_action(self, action: typing.ScheduledAction[Any], state: Any = None) -> abc.DisposableBase:
        self._steps += 1
        self.stop()  # so that `start` returns after this one action
        return super().invoke_action(action, state)


class _IdleSelector(DefaultSelector):
    """Advances the clock whenever the event loop would block."""

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self._clock = clock
        self.pending_in_threads: set[asyncio.Future[Any]] = set()

    def select(self, timeout: float | None = None) -> list[tuple[SelectorKey, int]]:
        ready = super().select(0)
        # All timers are on the clock, so the loop passes no timeout exactly when it is idle.
        if ready or timeout is not None:
            return ready
        # Work in a thread takes no virtual time, so the clock stands still for it.
        if not self.pending_in_threads and self._clock.step():
            return []
        return super().select()


class _VirtualTimeLoop(asyncio.SelectorEventLoop):
    def __init__(self, clock: Clock) -> None:
        self.rx_scheduler = clock  # RunScheduler looks for this attribute, and sets its timers there
        self._idle_selector = _IdleSelector(clock)
        self._executor = ThreadPoolExecutor()
        super().__init__(self._idle_selector)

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

        now = self.time()
        # A wait too short to move the clock would let `while loop.time() < deadline` spin for ever.
        due = max(when, now + _RESOLUTION) if when > now else now
        if due < _MAX_TIME:  # a later timer, as of `sleep(inf)`, never fires
            self.rx_scheduler.at(due, lambda: self.call_soon(fire, context=context))
        return timer

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., T], *args: Any
    ) -> "asyncio.Future[T]":
        # Not the default executor, whose shutdown the clock would time out at once.
        future = super().run_in_executor(executor or self._executor, func, *args)
        self._idle_selector.pending_in_threads.add(future)
        future.add_done_callback(self._idle_selector.pending_in_threads.discard)
        return future

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        super().close()


def run_virtually(main: Callable[[Clock], Coroutine[Any, Any, T]], clock: Clock | None = None) -> T:
    """Run `main` to its end on a loop of its own. An error that reaches the loop's exception handler is raised."""
    run = partial(_run, main, clock or Clock())
    if running_loop():  # a thread can run only one loop at a time
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(copy_context().run, run).result()
    return run()


def _run(main: Callable[[Clock], Coroutine[Any, Any, T]], clock: Clock) -> T:
    loop_errors: list[dict[str, Any]] = []
    with asyncio.Runner(loop_factory=lambda: _VirtualTimeLoop(clock)) as runner:
        runner.get_loop().set_exception_handler(lambda _, context: loop_errors.append(context))
        result = runner.run(main(clock))
    if loop_errors:
        first = loop_errors[0]
        raise AssertionError(f"An error reached the event loop: {first['message']}") from first.get("exception")
    return result
