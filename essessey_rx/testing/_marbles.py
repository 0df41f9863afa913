"""Runs an operator against rows of marbles."""

import asyncio
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any

from reactivex import Observable
from reactivex.disposable import SingleAssignmentDisposable

from .._engine.loops import running_loop
from .._engine.pipeline import Pipeline, Source, from_chunks
from .._engine.plan import plan_of
from .._marbles.clock import Clock, run_virtually
from .._marbles.notation import COMPLETED, SUBSCRIBED, UNSUBSCRIBED, Row, Signal, parse, write, write_tick
from .._model.chunks import Text
from .._util.errors import PipelineError
from ._sources import Log, Marbles, Player, hot

_AFTER = 1000  # ticks to go on for, to catch what comes late
_SHORTEST_TICK = 0.001
_NO_LOOP = re.compile("(no|needs a) (running|current) event loop")


def assert_marbles(
    operator: Callable[..., Source],
    source: str | Marbles | Mapping[str, str | Marbles],
    output: str,
    subscription: str | None = None,
    *,
    values: Mapping[str, Any] | None = None,
    error: Exception | None = None,
    raises: type[Exception] | None = None,
    tick: float = 1.0,
    exact: bool = False,
) -> None:
    """Check that `operator`, sync or async, turns `source` into the row `output`. A tick is `tick` virtual seconds.

    `source` is a row, which is hot; a `cold` or `hot`; or a dict of these by name, which `operator` gets in order.
    In `subscription`, `^` is when to subscribe and `!` is when the source must have been let go: if the output has
    not ended by then, it is disposed. `values` gives words a meaning of your own. `#` in the source sends `error`;
    in the output it stands for any error of exactly the type `raises`, by default that of `error`. What happens
    between ticks counts for the nearest, unless `exact` makes it a failure.
    """
    __tracebackhide__ = True
    if not tick >= _SHORTEST_TICK:
        raise PipelineError(f"tick must be at least {_SHORTEST_TICK} seconds, not {tick!r}.")
    words, failure = values or {}, RuntimeError("the source failed") if error is None else error
    sources = _named(hot(source, subscription) if isinstance(source, str) else source)
    expected = parse(output, words, raises or type(failure))
    marks = parse(subscription or "^", {}, type(failure))
    if not _ticks_of(marks, SUBSCRIBED):
        raise PipelineError("The subscription row has no ^. Put one at the tick where the test subscribes.")

    def prepared() -> _Test:
        clock = Clock()
        players = {name: Player(marbles, clock, tick, words, failure) for name, marbles in sources.items()}
        test = _Test(operator, players, clock, tick, words)
        test.schedule(marks, expected)
        return test

    test = prepared()
    if not isinstance(source, str) or running_loop():
        test.run_on_loop()
    elif not test.run_as_it_needs():
        (test := prepared()).run_on_loop()
    test.check(expected, exact)


def _misses_loop(error: Exception | None) -> bool:
    """asyncio says so in its text alone."""
    return isinstance(error, RuntimeError | PipelineError) and bool(_NO_LOOP.search(str(error)))


def _named(source: Marbles | Mapping[str, str | Marbles]) -> dict[str, Marbles]:
    given = source if isinstance(source, Mapping) else {"source": source}
    named = {name: hot(one) if isinstance(one, str) else one for name, one in given.items()}
    if not all(isinstance(one, Marbles) for one in named.values()):
        raise PipelineError('A source is a row, cold(row) or hot(row). Name several: {"a": cold(...), "b": cold(...)}.')
    return named


def _ticks_of(row: Row, signal: Signal) -> list[int]:
    return [tick for tick, items in enumerate(row) if signal in items]


class _Test:
    def __init__(
        self,
        operator: Callable[..., Source],
        players: dict[str, Player],
        clock: Clock,
        tick: float,
        values: Mapping[str, Any],
    ) -> None:
        self._operator = operator
        self._players, self._clock, self._tick, self._values = players, clock, tick, values
        self._output, self._subscription = Log(clock, tick), SingleAssignmentDisposable()
        self._error: Exception | None = None
        self._left_running: list[str] = []
        self._seconds = 0.0

    def schedule(self, marks: Row, expected: Row) -> None:
        clock, players, start = self._clock, self._players.values(), _ticks_of(marks, SUBSCRIBED)[0]
        clock.at(start * self._tick, self._subscribe)
        longest = max((len(player.row) for player in players), default=0)
        for at in range(longest):
            clock.at(at * self._tick, partial(self._broadcast_first if at == start else self._broadcast, at))
        for at in _ticks_of(marks, UNSUBSCRIBED):
            # Where the output should end by itself, a disposal would come before the timer that ends it.
            if not any(isinstance(item, Signal) for items in expected[at : at + 1] for item in items):
                clock.at(at * self._tick, self._subscription.dispose)
        self._seconds = (max(longest, len(expected), len(marks)) + _AFTER) * self._tick

    def run_as_it_needs(self) -> bool:
        """With no loop if it shows no need, so that its code may call asyncio.run(). False if it hid such a need."""
        try:
            if not (isinstance(self._result, Pipeline) and plan_of(self._result).loop_use):
                while self._clock.seconds <= self._seconds and self._clock.step():
                    pass
                return not _misses_loop(self._error)
        except Exception as error:
            if _misses_loop(error):
                return False
            raise
        self.run_on_loop()
        return True

    def run_on_loop(self) -> None:
        run_virtually(lambda _: self._wait(), self._clock)

    async def _wait(self) -> None:
        await asyncio.sleep(self._seconds)
        self._output.closed = True  # what follows is the loop's clean-up
        for player in self._players.values():
            player.sent.closed = player.subscriptions.closed = True
        if self._subscription.is_disposed:
            self._left_running = [repr(task) for task in asyncio.all_tasks() - {asyncio.current_task()}]

    @cached_property
    def _result(self) -> Observable[Any]:
        result = self._operator(*(from_chunks(player.observable) for player in self._players.values()))
        return result if isinstance(result, Observable) else from_chunks(result)

    def _subscribe(self) -> None:
        self._subscription.disposable = self._result.subscribe(
            self._output.add, self._end, self._end, scheduler=self._clock
        )

    def _end(self, error: Exception | None = None) -> None:
        self._error = error
        self._output.add(COMPLETED if error is None else Signal("#", type(error)))
        self._subscription.dispose()

    def _broadcast_first(self, at: int) -> None:
        # Operators such as catch and concat put off subscribing, and would miss these marbles.
        if any(player.is_unheard for player in self._players.values()):
            self._clock.when_quiet(partial(self._broadcast, at))
        else:
            self._broadcast(at)

    def _broadcast(self, at: int) -> None:
        for player in self._players.values():
            for item in player.row[at] if at < len(player.row) else ():
                player.broadcast(item)

    def check(self, expected: Row, exact: bool) -> None:
        __tracebackhide__ = True
        rows = [("output", expected, self._output)]
        for name, player in self._players.items():
            if player.expected is not None:
                # The order of ^ and ! within a tick is the operator's own affair.
                for marks in (*player.expected, *player.subscriptions.row):
                    marks.sort(key=lambda mark: mark != SUBSCRIBED)
                what = "subscription" if name == "source" else f"subscription to {name}"
                rows.append((what, player.expected, player.subscriptions))
        for what, row, log in rows:
            self._compare(what, row, log.row)
            if exact and log.between_ticks:
                item, seconds = log.between_ticks[0]
                raise AssertionError(
                    f"The {what} has {write(_plain([item])[0], self._values)} at {seconds:g} s, "
                    f"which is between ticks of {self._tick:g} s."
                )
        if self._left_running:
            raise AssertionError(f"The output is over, but a task is still running: {self._left_running[0]}")

    def _compare(self, what: str, expected: Row, actual: Row) -> None:
        __tracebackhide__ = True
        rows = [*(player.shown for player in self._players.values()), expected, actual]
        columns: list[tuple[list[Any], ...]] = list(zip_longest(*rows, fillvalue=[]))
        wrong = next((at for at, (*_, want, got) in enumerate(columns) if _plain(want) != _plain(got)), None)
        if wrong is None:
            return
        names = [*self._players, "expected", "actual", ""]
        lines = [name.ljust(max(map(len, names)) + 2) for name in names]
        for at, column in enumerate(columns):
            cells = [write_tick(_plain(items), self._values) for items in column]
            width = max(map(len, cells))
            cells.append("^" * width if at == wrong else "")
            lines = [line + cell.ljust(width + 2) for line, cell in zip(lines, cells, strict=True)]
        table, (*_, want, got) = "\n".join(line.rstrip() for line in lines), columns[wrong]
        raise AssertionError(
            f"The {what} differs at tick {wrong}.\n{table}\nexpected: {want}\nactual:   {got}"
        ) from self._error


def _plain(items: list[Any]) -> list[Any]:
    return [Text(item) if isinstance(item, str) else item for item in items]
