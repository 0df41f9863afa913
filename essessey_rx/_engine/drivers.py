"""Feeds a chain from a source: pulled in place, pulled by a task, or pushed. Each closes it, however it ends."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from reactivex import Observable, abc
from reactivex.disposable import SingleAssignmentDisposable
from reactivex.scheduler import CurrentThreadScheduler

from .._errors import EssesseyError, PipelineError
from .._sinks import Drain
from .loops import call_on, running_loop
from .scheduler import RunScheduler
from .sources import aclose, close, is_async, open_async, open_sync
from .stage import Chain

Action = Callable[[], None]
Loop = asyncio.AbstractEventLoop
_TURN = 1024  # items between yields to the loop, for a source that never waits
_OVERFLOW_GRACE = 1.0  # seconds for a sink to take the error, once the backlog has overflowed
_TASKS: set[asyncio.Task[None]] = set()  # the loop holds tasks only weakly


def pull(source: Any, chain: Chain, max_backlog: int) -> Generator[bool, None, None]:
    """Yields once the chain has started, and again after each item."""
    items, tail, push = None, chain.tail, chain.push
    try:
        chain.start()
        items = open_sync(source, max_backlog)
        yield True
        if not tail.ended:
            for item in items:
                push(item)
                if tail.ended:
                    break
                yield True
        chain.end()
    except Exception as error:
        chain.end(error)
    finally:
        try:
            chain.stop()
        finally:
            try:
                close(items, source)
            except Exception as error:
                chain.end(error)


class Pump:
    """A task that takes an item, pushes it through and drains. It can be stopped at any moment, from any thread."""

    def __init__(
        self, loop: Loop, source: Any, chain: Chain, max_backlog: int, drain: Drain | None, finished: Action
    ) -> None:
        self._loop, self._chain, self._drain = loop, chain, drain
        self._closing = self._stopping = False
        job = self._run(source, max_backlog, finished)
        # Run to its first wait now: that subscribes at once, and a cancel can no longer skip the clean-up.
        job.send(None)
        self.task = asyncio.Task(job, loop=loop)  # not create_task, whose factory may start it before this line ends
        _TASKS.add(self.task)

    def stop(self) -> None:
        call_on(self._loop, self._stop)

    def _stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._chain.stop()
            # From inside the task, a cancel would land on its next wait, which may be the clean-up.
            if asyncio.current_task() is self.task:
                self._loop.call_soon(self._interrupt)
            else:
                self._interrupt()

    def _interrupt(self) -> None:
        if not self._closing:
            self.task.cancel()

    def _overflowed(self, error: Exception) -> None:
        def give_up() -> None:
            if not self.task.done():
                self._chain.end(error)
                self._stop()

        self._loop.call_soon_threadsafe(self._loop.call_later, _OVERFLOW_GRACE, give_up)

    async def _run(self, source: Any, max_backlog: int, finished: Action) -> None:
        chain, items = self._chain, None
        try:
            try:
                try:
                    chain.start()
                    items = open_async(source, max_backlog, self._overflowed)
                finally:
                    await asyncio.sleep(0)
                await self._pull(items)
            except asyncio.CancelledError:
                if self.task.cancelling():
                    raise
                chain.end(EssesseyError("Something that the source was waiting for was cancelled, so it is cut short."))
            except Exception as error:
                chain.end(error)
            finally:
                self._closing = True
                try:
                    await aclose(items, source)
                except Exception as error:
                    chain.end(error)
                self._closing = False
            if self._drain and not self._stopping:
                await self._drain()
        except asyncio.CancelledError:
            chain.stop()
            chain.stopped = True  # even if only the last drain was cut short
            raise
        finally:
            _TASKS.discard(self.task)
            finished()

    async def _pull(self, items: AsyncIterator[Any]) -> None:
        tail, push, drain, count = self._chain.tail, self._chain.push, self._drain, _TURN
        if drain and not tail.ended:
            await drain()
        if tail.ended:
            return
        async for item in items:
            push(item)
            if drain and not tail.ended:
                await drain()
            if tail.ended:
                return
            count -= 1
            if not count:
                count = _TURN
                await asyncio.sleep(0)
        self._chain.end()


class Push:
    """Lets an Observable feed the chain, one signal at a time, from any thread."""

    def __init__(self, chain: Chain, finished: Action) -> None:
        self._chain, self._finished = chain, finished
        self._lock, self._context = threading.RLock(), copy_context()
        self._subscription = SingleAssignmentDisposable()
        self._over = False

    def subscribe(self, source: Observable[Any], scheduler: abc.SchedulerBase | None) -> None:
        self._signal(self._chain.start)
        # Even if the start failed: being subscribed and let go is what closes a source further up.
        self._subscription.disposable = source.subscribe(self._next, self.end, self.end, scheduler=scheduler)

    def _next(self, item: Any) -> None:
        self._signal(self._chain.push, item)

    def end(self, error: Exception | None = None) -> None:
        self._signal(self._chain.end, error)

    def stop(self) -> None:
        self._chain.stop()
        self._settle()

    def _signal(self, method: Callable[..., object], *args: object) -> None:
        with self._lock:
            try:
                if not self._chain.tail.ended:
                    self._context.copy().run(method, *args)
            except Exception as error:
                self._chain.end(error)
        self._settle()

    def _settle(self) -> None:
        # Never waits: the lock's holder may be waiting for a lock of our caller's. It settles as it leaves.
        if self._chain.tail.ended and self._lock.acquire(blocking=False):
            was_over, self._over = self._over, True
            self._lock.release()
            if not was_over:
                self._subscription.dispose()
                self._finished()


def no_loop(source: Any, advice: str) -> PipelineError:
    """The error for async work with no loop to do it on. Closes the source, which nobody else will."""
    if running_loop() is None:
        asyncio.run(aclose(None, source))
    return PipelineError(f"An async source or a sink with drain() needs a running event loop. {advice}")


def subscribe(
    source: Any, chain: Chain, max_backlog: int, scheduler: abc.SchedulerBase | None, finished: Action
) -> Action:
    """Feed the chain for an Rx subscriber. Gives the action that unsubscribes."""
    if isinstance(source, Observable):
        push = Push(chain, finished)
        push.subscribe(source, scheduler)
        return push.stop

    run = scheduler if isinstance(scheduler, RunScheduler) else None
    if is_async(source) or (run and run.room and running_loop()):
        if (loop := running_loop()) is None or (run and run.steps is not None):
            raise no_loop(source, "Subscribe inside a coroutine, or use `async for`.")
        pump = Pump(loop, source, chain, max_backlog, run.room if run else None, finished)
        if run:
            run.tasks[pump.task] = lambda: chain.tail.ended
            pump.task.add_done_callback(run.tasks.pop)
        return pump.stop

    steps = pull(source, chain, max_backlog)
    next(steps, None)

    def step() -> bool:
        if more := next(steps, False):
            return more
        finished()
        return False

    # One item for each turn of the scheduler, so that what stock operators schedule runs between items.
    def take_turn(scheduler: abc.SchedulerBase, _: object = None) -> None:
        if step():
            scheduler.schedule(take_turn)

    def stop() -> None:
        chain.stop()
        with suppress(ValueError):  # in mid-step, it sees the stop and closes itself
            steps.close()

    if run and run.steps is not None:
        run.steps.append(step)
    else:
        (scheduler or CurrentThreadScheduler.singleton()).schedule(take_turn)
    return stop
