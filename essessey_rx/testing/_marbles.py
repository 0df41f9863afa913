"""Runs an operator against rows of marbles."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import zip_longest
from typing import Any

from reactivex import Observable, abc
from reactivex.disposable import Disposable, SingleAssignmentDisposable
from reactivex.scheduler import VirtualTimeScheduler
from reactivex.subject import Subject
from reactivex.testing import TestScheduler

from .._chunks import Text
from .._errors import PipelineError
from ._notation import Row, Signal, parse, write

_AFTER = 1000  # ticks to go on for, to catch what comes late
_COMPLETED, _SUBSCRIBED, _UNSUBSCRIBED = Signal("|"), Signal("^"), Signal("!")


def assert_marbles(
    operator: Callable[[Observable[Any]], Observable[Any]],
    source: str,
    output: str,
    subscription: str | None = None,
    *,
    values: Mapping[str, Any] | None = None,
    error: Exception | None = None,
    raises: type[Exception] | None = None,
) -> None:
    """Check that `operator` turns the row `source` into the row `output`. A tick is one virtual second.

    In `subscription`, `^` is when to subscribe and `!` is when the source must have been let go: if the output has
    not ended by then, it is disposed. `values` gives words a meaning of your own. `#` in the source sends `error`;
    in the output it stands for any error of exactly the type `raises`, by default that of `error`.
    """
    __tracebackhide__ = True
    values, error = values or {}, RuntimeError("the source failed") if error is None else error
    fed = parse(source, values, type(error))
    expected = parse(output, values, raises or type(error))
    marks = parse(subscription or "^", {}, type(error))
    if _ticks_of(marks, _SUBSCRIBED) == []:
        raise PipelineError("The subscription row has no ^. Put one at the tick where the test subscribes.")
    actual, actual_marks, errors = _run(operator, fed, marks, error, max(map(len, (fed, expected, marks))) + _AFTER)

    _compare("output", fed, expected, actual, values, errors)
    if subscription is not None:
        _compare("subscription", fed, marks, actual_marks, values, errors)


def _ticks_of(row: Row, signal: Signal) -> list[int]:
    return [tick for tick, items in enumerate(row) if signal in items]


def _run(
    operator: Callable[[Observable[Any]], Observable[Any]], fed: Row, marks: Row, error: Exception, ticks: int
) -> tuple[Row, Row, list[Exception]]:
    scheduler: VirtualTimeScheduler = TestScheduler()
    subject: Subject[Any] = Subject()
    subscription = SingleAssignmentDisposable()
    output: Row = []
    seen_marks: Row = []
    errors: list[Exception] = []

    def record(row: Row, item: object) -> None:
        tick = round(scheduler.to_seconds(scheduler.now))
        row += [[] for _ in range(tick + 1 - len(row))]
        row[tick].append(item)

    def watched(observer: abc.ObserverBase[Any], _: object = None) -> abc.DisposableBase:
        record(seen_marks, _SUBSCRIBED)
        inner = subject.subscribe(observer)

        def dispose() -> None:
            inner.dispose()
            record(seen_marks, _UNSUBSCRIBED)

        return Disposable(dispose)

    def on_error(caught: Exception) -> None:
        errors.append(caught)
        record(output, Signal("#", type(caught)))

    def subscribe() -> None:
        subscription.disposable = operator(Observable(watched)).subscribe(
            partial(record, output), on_error, partial(record, output, _COMPLETED), scheduler=scheduler
        )

    def feed(item: object) -> None:
        if not isinstance(item, Signal):
            subject.on_next(item)
        elif item == _COMPLETED:
            subject.on_completed()
        elif item.mark == "#":
            subject.on_error(error)
        else:
            raise PipelineError(f"{item.mark} belongs in the subscription row, not in the source.")

    actions: list[tuple[int, Callable[[], None]]] = [(_ticks_of(marks, _SUBSCRIBED)[0], subscribe)]
    actions += [(tick, partial(feed, item)) for tick, items in enumerate(fed) for item in items]
    actions += [(tick, subscription.dispose) for tick in _ticks_of(marks, _UNSUBSCRIBED)]
    for tick, action in actions:
        scheduler.schedule_absolute(float(tick), lambda _, due: due() if due else None, action)
    scheduler.advance_to(float(ticks))
    return output, seen_marks, errors


def _compare(
    what: str, fed: Row, expected: Row, actual: Row, values: Mapping[str, Any], errors: list[Exception]
) -> None:
    __tracebackhide__ = True
    columns: list[tuple[list[Any], ...]] = list(zip_longest(fed, expected, actual, fillvalue=[]))
    wrong = next((tick for tick, (_, want, got) in enumerate(columns) if _plain(want) != _plain(got)), None)
    if wrong is None:
        return
    lines = ["source    ", "expected  ", "actual    ", "          "]
    for tick, column in enumerate(columns):
        cells = [_cell(items, values) for items in column]
        width = max(map(len, cells))
        cells.append("^" * width if tick == wrong else "")
        lines = [line + cell.ljust(width + 2) for line, cell in zip(lines, cells, strict=True)]
    rows, (_, want, got) = "\n".join(line.rstrip() for line in lines), columns[wrong]
    raise AssertionError(f"The {what} differs at tick {wrong}.\n{rows}\nexpected: {want}\nactual:   {got}") from (
        errors[0] if errors else None
    )


def _plain(items: list[Any]) -> list[Any]:
    return [Text(item) if isinstance(item, str) else item for item in items]


def _cell(items: list[Any], values: Mapping[str, Any]) -> str:
    words = [write(item, values) for item in _plain(items)] or ["-"]
    return words[0] if len(words) == 1 else f"({' '.join(words)})"
