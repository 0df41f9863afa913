"""Ends the answer at a signal. That may come while the source is quiet, so this is an ordinary Rx operator."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

from reactivex import Observable, abc
from reactivex.disposable import CompositeDisposable, Disposable

from .._engine.pipeline import Passing, Pipeline, Step, on_loop
from .._engine.scheduler import RunScheduler
from .._model.chunks import STOPPED_BY_USER, Finish, ToolCallDelta
from .._rules.early_stop import Unfinished
from .._util.errors import PipelineError

_Signal = Observable[Any] | asyncio.Event | Awaitable[Any]


class _Gate:
    def __init__(self, out: abc.ObserverBase[Any], reason: str, has_fired: Callable[[], bool]) -> None:
        self._out, self._reason, self._has_fired = out, reason, has_fired
        self._lock, self._unfinished = threading.RLock(), Unfinished()
        self._is_sending = self._is_over = False
        self._ending: Callable[[], None] | None = None

    def on_next(self, item: Any) -> None:
        with self._lock:
            if self._has_fired():  # the task that waits for it has not had its turn yet
                self.fire()
            if not self._is_over:
                self._is_sending = True
                try:
                    self._unfinished.follow(item)
                    self._out.on_next(item)
                except Exception as error:
                    self.fail(error)
                self._is_sending = False
                self._end_if_due()

    def fire(self, _: object = None) -> None:
        self._end(self._cut)

    def fail(self, error: Exception) -> None:
        self._end(partial(self._out.on_error, error))

    def complete(self) -> None:
        self._end(self._out.on_completed)

    def _cut(self) -> None:
        for item in self._unfinished.cut(self._reason, spare_whole_calls=False):
            self._out.on_next(item)
        self._out.on_completed()

    def _end(self, ending: Callable[[], None]) -> None:
        with self._lock:
            self._ending = self._ending or ending
            self._end_if_due()

    def _end_if_due(self) -> None:
        # A sink may give the signal, and the operators between are then in the middle of an item.
        if self._ending and not (self._is_sending or self._is_over):
            self._is_over = True
            self._ending()


def _listen(signal: _Signal, gate: _Gate, scheduler: abc.SchedulerBase | None) -> abc.DisposableBase:
    if isinstance(signal, Observable):
        return signal.subscribe(gate.fire, gate.fail, scheduler=scheduler)

    def hear(done: "asyncio.Future[Any]") -> None:
        if not done.cancelled():
            error: Any = done.exception()
            gate.fire() if error is None else gate.fail(error)

    waiting = asyncio.ensure_future(signal.wait() if isinstance(signal, asyncio.Event) else signal)
    waiting.add_done_callback(hear)
    if waiting is signal:  # the caller's, which others may be waiting for
        return Disposable(cast(Any, partial(waiting.remove_done_callback, hear)))
    if isinstance(scheduler, RunScheduler):
        scheduler.watch(waiting, lambda: True)
    return Disposable(cast(Any, waiting.cancel))


def _has_fired(signal: _Signal) -> bool:
    if isinstance(signal, asyncio.Future):
        return signal.done() and not signal.cancelled() and signal.exception() is None
    return isinstance(signal, asyncio.Event) and signal.is_set()


def stop_on(signal: _Signal, reason: str = STOPPED_BY_USER) -> Passing[ToolCallDelta | Finish]:
    """End the answer with `reason` when an Observable gives an item, an Event is set or an awaitable is done.

    a    b    -                 c
    -    -    x                        (the signal)
    a    b    ($cancelled |)
    """
    if not isinstance(signal, Observable | asyncio.Event | Awaitable):
        raise PipelineError(
            f"stop_on() takes an Observable, an asyncio.Event or an awaitable, not {type(signal).__name__}. "
            "From another thread, use a reactivex Subject."
        )
    if not reason or not isinstance(reason, str):
        raise PipelineError(f"reason must be a stop reason, such as 'cancelled', not {reason!r}.")

    def wrap(source: Pipeline[Any]) -> Observable[Any]:
        def subscribe(out: abc.ObserverBase[Any], scheduler: abc.SchedulerBase | None = None) -> abc.DisposableBase:
            gate = _Gate(out, reason, partial(_has_fired, signal))
            listening = _listen(signal, gate, scheduler)
            if _has_fired(signal):
                gate.fire()
            # Even if it has fired: being subscribed and let go is what closes the source.
            return CompositeDisposable(
                listening, source.subscribe(gate.on_next, gate.fail, gate.complete, scheduler=scheduler)
            )

        return Observable(subscribe) if isinstance(signal, Observable) else on_loop(Observable(subscribe))

    return Passing(Step("stop_on", wrap=wrap))
