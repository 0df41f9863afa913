"""`coalesce()`: fewer, larger deltas. It needs a timer, so it is an ordinary Rx operator and not a Stage."""

import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Any

from reactivex import Observable, abc
from reactivex.disposable import CompositeDisposable, SerialDisposable
from reactivex.scheduler import TimeoutScheduler

from .._engine.pipeline import Passing
from .._engine.plan import Step
from .._model.chunks import Text, Thinking
from .._model.events import ContentBlockDelta
from .._util.errors import require_positive

_MAX_LENGTH = 64 * 1024  # characters; a larger delta would gain nothing


class _DeltaBuffer:
    """Rx's timed buffers flush only when their timer fires, which a source that blocks the loop prevents."""

    def __init__(self, out: abc.ObserverBase[Any], scheduler: abc.SchedulerBase, seconds: float) -> None:
        self._out, self._scheduler, self._delay = out, scheduler, timedelta(seconds=seconds)
        self._lock, self.timer = threading.RLock(), SerialDisposable()
        self._first: Text | Thinking | ContentBlockDelta | None = None
        self._parts: list[str] = []
        self._size, self._deadline = 0, scheduler.now

    def on_next(self, item: Any) -> None:
        item = Text(item) if isinstance(item, str) else item
        with self._lock:
            if _join_key(item) != _join_key(self._first):
                self._flush()
            if _join_key(item) is None:
                self._out.on_next(item)
                return
            if self._first is None:
                self._first, self._deadline = item, self._scheduler.now + self._delay
                self.timer.disposable = self._scheduler.schedule_relative(self._delay, self._flush)
            self._parts.append(item.text)
            self._size += len(item.text)
            if self._size >= _MAX_LENGTH or self._scheduler.now > self._deadline:
                self._flush()

    def end(self, notify: Callable[..., None], *error: Exception) -> None:
        with self._lock:
            self._flush()
            notify(*error)

    def _flush(self, *_: object) -> None:
        with self._lock:
            first, parts = self._first, self._parts
            self._first, self._parts, self._size = None, [], 0
            if first is not None:
                self._out.on_next(replace(first, text="".join(parts)))


def _join_key(item: object) -> object:
    """Items are joined while this stays the same. None is for those that are never joined."""
    if isinstance(item, (ContentBlockDelta, Text, Thinking)) and isinstance(item.text, str):
        return item.index if isinstance(item, ContentBlockDelta) else type(item)
    return None


def coalesce(seconds: float) -> Passing[Text]:
    """Join deltas, or text chunks, for at most `seconds`, and never across a block's edge.

    0:a    0:b    -       0:c    0>          |
    -      -      0:ab    -      (0:c 0>)    |
    """
    require_positive(seconds=seconds)

    def wrap(source: Observable[Any]) -> Observable[Any]:
        def subscribe(out: abc.ObserverBase[Any], scheduler: abc.SchedulerBase | None = None) -> abc.DisposableBase:
            buffer = _DeltaBuffer(out, scheduler or TimeoutScheduler.singleton(), seconds)
            subscription = source.subscribe(
                buffer.on_next,
                lambda error: buffer.end(out.on_error, error),
                lambda: buffer.end(out.on_completed),
                scheduler=scheduler,
            )
            return CompositeDisposable(subscription, buffer.timer)

        return Observable(subscribe)

    return Passing(Step("coalesce", wrap=wrap))
