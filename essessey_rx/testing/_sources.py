"""The sources of a marble test, and the timelines on which it records what happens."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from reactivex import Observable, abc
from reactivex.disposable import CompositeDisposable, Disposable
from reactivex.subject import Subject

from .._marbles.clock import Clock
from .._marbles.notation import COMPLETED, SUBSCRIBED, UNSUBSCRIBED, Row, Signal, parse_row
from .._util.errors import PipelineError

_TICK_TOLERANCE = 1e-4  # seconds: more than the clock's rounding adds up to


@dataclass(frozen=True)
class Marbles:
    """A source for `assert_marbles`, as `cold` or `hot` describes it."""

    row: str
    subscription: str | None
    error: Exception | None
    is_hot: bool


def cold(row: str, subscription: str | None = None, *, error: Exception | None = None) -> Marbles:
    """A source that plays `row` from its start for each subscriber, as a request to a provider does.

    `subscription` has a `^` wherever it must be subscribed, and a `!` wherever it must be let go. `#` sends `error`.
    """
    return Marbles(row, subscription, error, is_hot=False)


def hot(row: str, subscription: str | None = None, *, error: Exception | None = None) -> Marbles:
    """A source that plays `row` once, from the start of the test, whoever listens. The rest is as for `cold`."""
    return Marbles(row, subscription, error, is_hot=True)


class Timeline:
    """Records items as a row, each at its nearest tick."""

    def __init__(self, clock: Clock, tick: float) -> None:
        self._clock, self._tick = clock, tick
        self.row: Row = []
        self.between_ticks: list[tuple[object, float]] = []  # each item that missed its tick, with its time
        self.closed = False

    def add(self, item: object) -> None:
        if not self.closed:
            seconds = self._clock.seconds
            nearest = round(seconds / self._tick)
            self.row += [[] for _ in range(nearest + 1 - len(self.row))]
            self.row[nearest].append(item)
            if abs(seconds - nearest * self._tick) > _TICK_TOLERANCE:
                self.between_ticks.append((item, seconds))


class Player:
    """Plays one source in one test."""

    def __init__(
        self, marbles: Marbles, clock: Clock, tick: float, values: Mapping[str, Any], error: Exception
    ) -> None:
        self._clock, self._tick = clock, tick
        self._error = error if marbles.error is None else marbles.error
        self._subject: Subject[Any] | None = Subject() if marbles.is_hot else None  # a cold source has none
        self.row = parse_row(marbles.row, values, type(self._error))
        for mark in (SUBSCRIBED, UNSUBSCRIBED):
            if any(isinstance(item, Signal) and item == mark for items in self.row for item in items):
                raise PipelineError(f"{mark.mark} belongs in the subscription row, not in the source.")
        self.expected_subscriptions = (
            None if marbles.subscription is None else parse_row(marbles.subscription, {}, Exception)
        )
        self.sent, self.subscriptions = Timeline(clock, tick), Timeline(clock, tick)
        self.observable: Observable[Any] = Observable(self._subscribe)

    @property
    def displayed_row(self) -> Row:
        """For a failure's message. A cold row is shown at the ticks where it really played."""
        return self.row if self._subject else self.sent.row

    @property
    def is_hot_without_subscribers(self) -> bool:
        return self._subject is not None and not self._subject.observers

    def play_hot_tick(self, tick_number: int) -> None:
        if self._subject and tick_number < len(self.row):
            for item in self.row[tick_number]:
                self._send(self._subject, item)

    def _send(self, observer: abc.ObserverBase[Any], item: object) -> None:
        self.sent.add(item)
        if not isinstance(item, Signal):
            observer.on_next(item)
        elif item == COMPLETED:
            observer.on_completed()
        else:
            observer.on_error(self._error)

    def _subscribe(self, observer: abc.ObserverBase[Any], _: object = None) -> abc.DisposableBase:
        self.subscriptions.add(SUBSCRIBED)
        if self._subject:
            disposables = [self._subject.subscribe(observer)]
        else:
            disposables = [
                self._clock.at(self._clock.seconds + tick_number * self._tick, partial(self._send, observer, item))
                for tick_number, items in enumerate(self.row)
                for item in items
            ]
        return CompositeDisposable(*disposables, Disposable(partial(self.subscriptions.add, UNSUBSCRIBED)))
