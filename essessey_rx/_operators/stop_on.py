"""`stop_on()`: ends the response at a signal. That may come while the source is idle, so this is not a Stage."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

from reactivex import Observable, abc
from reactivex.disposable import CompositeDisposable, Disposable

from .._engine.pipeline import Passing, Pipeline, on_loop
from .._engine.plan import Step
from .._engine.scheduler import RunScheduler
from .._model.chunks import STOPPED_BY_USER, Finish, ToolCallDelta
from .._rules.early_stop import OpenItemTracker
from .._rules.journal import current_journal
from .._util.errors import PipelineError

_Signal = Observable[Any] | asyncio.Event | Awaitable[Any]


class _StopObserver:
    """Unlike Rx's `take_until`, it never ends the stream while an item is on its way downstream."""

    def __init__(self, out: abc.ObserverBase[Any], reason: str, has_fired: Callable[[], bool]) -> None:
        self._out, self._reason, self._has_fired = out, reason, has_fired
        self._lock, self._open_items = threading.RLock(), OpenItemTracker()
        self._journal = current_journal()  # now, since the signal may come from another context
        self._is_sending = self._has_ended = False
        self._pending_end: Callable[[], None] | None = None

    def on_next(self, item: Any) -> None:
        with self._lock:
            if self._has_fired():  # the task that awaits the signal has not run yet
                self.stop()
            if not self._has_ended:
                self._is_sending = True
                try:
                    self._open_items.track(item)
                    self._out.on_next(item)
                except Exception as error:
                    self.on_error(error)
                self._is_sending = False
                self._end_if_idle()

    def stop(self, _: object = None) -> None:
        self._request_end(self._send_ending)

    def on_error(self, error: Exception) -> None:
        self._request_end(partial(self._out.on_error, error))

    def on_completed(self) -> None:
        self._request_end(self._out.on_completed)

    def _send_ending(self) -> None:
        self._journal.note_early_end()
        for item in self._open_items.closing_items(Finish(self._reason), keep_complete_calls=False):
            self._out.on_next(item)
        self._out.on_completed()

    def _request_end(self, end: Callable[[], None]) -> None:
        with self._lock:
            self._pending_end = self._pending_end or end
            self._end_if_idle()

    def _end_if_idle(self) -> None:
        # A sink may give the signal, and the operators between are then in the middle of an item.
        if self._pending_end and not (self._is_sending or self._has_ended):
            self._has_ended = True
            self._pending_end()


def _subscribe_to_signal(
    signal: _Signal, observer: _StopObserver, scheduler: abc.SchedulerBase | None
) -> abc.DisposableBase:
    if isinstance(signal, Observable):
        return signal.subscribe(observer.stop, observer.on_error, scheduler=scheduler)

    def on_done(done: "asyncio.Future[Any]") -> None:
        if not done.cancelled():
            error: Any = done.exception()
            observer.stop() if error is None else observer.on_error(error)

    future = asyncio.ensure_future(signal.wait() if isinstance(signal, asyncio.Event) else signal)
    future.add_done_callback(on_done)
    if future is signal:  # the caller owns it, so it must not be cancelled
        return Disposable(cast(Any, partial(future.remove_done_callback, on_done)))
    if isinstance(scheduler, RunScheduler):
        scheduler.watch(future, lambda: True)
    return Disposable(cast(Any, future.cancel))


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
            observer = _StopObserver(out, reason, partial(_has_fired, signal))
            signal_subscription = _subscribe_to_signal(signal, observer, scheduler)
            if _has_fired(signal):
                observer.stop()
            # Subscribe even if it has fired, because disposing the subscription is what closes the source.
            return CompositeDisposable(
                signal_subscription,
                source.subscribe(observer.on_next, observer.on_error, observer.on_completed, scheduler=scheduler),
            )

        return Observable(subscribe) if isinstance(signal, Observable) else on_loop(Observable(subscribe))

    return Passing(Step("stop_on", wrap=wrap))
