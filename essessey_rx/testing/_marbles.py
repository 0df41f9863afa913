"""Runs an operator against rows of marbles."""

import asyncio
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any

from reactivex import Observable
from reactivex.disposable import SingleAssignmentDisposable

from .._engine.loops import running_loop
from .._engine.pipeline import Pipeline, Source, from_chunks
from .._engine.plan import plan_of
from .._marbles.clock import Clock, run_virtually
from .._marbles.notation import (
    COMPLETED,
    SUBSCRIBED,
    UNSUBSCRIBED,
    Row,
    Signal,
    as_chunk,
    format_item,
    format_tick,
    parse_row,
)
from .._util.errors import PipelineError
from ._sources import Marbles, Player, Timeline, hot

_EXTRA_TICKS = 1000  # how long a test goes on after its rows end, to catch what comes late
_MIN_TICK = 0.001
_NO_LOOP_MESSAGE = re.compile("(no|needs a) (running|current) event loop")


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
    if not tick >= _MIN_TICK:
        raise PipelineError(f"tick must be at least {_MIN_TICK} seconds, not {tick!r}.")
    values = values or {}
    source_error = RuntimeError("the source failed") if error is None else error
    sources = _sources_by_name(hot(source, subscription) if isinstance(source, str) else source)
    expected = parse_row(output, values, raises or type(source_error))
    subscription_row = parse_row(subscription or "^", {}, type(source_error))
    if not _ticks_of(subscription_row, SUBSCRIBED):
        raise PipelineError("The subscription row has no ^. Put one at the tick where the test subscribes.")

    def prepare() -> _MarbleTest:
        clock = Clock()
        players = {name: Player(marbles, clock, tick, values, source_error) for name, marbles in sources.items()}
        test = _MarbleTest(operator, players, clock, tick, values)
        test.schedule(subscription_row, expected)
        return test

    test = prepare()
    if not isinstance(source, str) or running_loop():
        test.run_on_loop()
    elif not test.run_without_loop_if_possible():
        test = prepare()  # the first attempt has used up its clock and its sources
        test.run_on_loop()
    test.check(expected, exact)


def _is_no_loop_error(error: Exception | None) -> bool:
    """asyncio has no class for this error, so only its message tells."""
    return isinstance(error, RuntimeError | PipelineError) and bool(_NO_LOOP_MESSAGE.search(str(error)))


def _sources_by_name(source: Marbles | Mapping[str, str | Marbles]) -> dict[str, Marbles]:
    given = source if isinstance(source, Mapping) else {"source": source}
    named = {name: hot(one) if isinstance(one, str) else one for name, one in given.items()}
    if not all(isinstance(one, Marbles) for one in named.values()):
        raise PipelineError('A source is a row, cold(row) or hot(row). Name several: {"a": cold(...), "b": cold(...)}.')
    return named


def _ticks_of(row: Row, signal: Signal) -> list[int]:
    return [tick for tick, items in enumerate(row) if signal in items]


class _MarbleTest:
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
        self._output, self._subscription = Timeline(clock, tick), SingleAssignmentDisposable()
        self._error: Exception | None = None
        self._leaked_tasks: list[str] = []
        self._duration = 0.0

    def schedule(self, subscription_row: Row, expected: Row) -> None:
        subscribe_at = _ticks_of(subscription_row, SUBSCRIBED)[0]
        self._clock.at(subscribe_at * self._tick, self._subscribe)
        source_ticks = max((len(player.row) for player in self._players.values()), default=0)
        for at in range(source_ticks):
            play = self._play_once_subscribed if at == subscribe_at else self._play_hot_sources
            self._clock.at(at * self._tick, partial(play, at))
        for at in _ticks_of(subscription_row, UNSUBSCRIBED):
            # Where the output should end by itself, a disposal would come before the timer that ends it.
            ends_by_itself = at < len(expected) and any(isinstance(item, Signal) for item in expected[at])
            if not ends_by_itself:
                self._clock.at(at * self._tick, self._subscription.dispose)
        self._duration = (max(source_ticks, len(expected), len(subscription_row)) + _EXTRA_TICKS) * self._tick

    def run_without_loop_if_possible(self) -> bool:
        """Use an event loop only if the pipeline says that it needs one, so that sync code may call asyncio.run().

        Returns False if it said no and then failed for lack of one, as when a stock operator hides an async step.
        """
        try:
            output = self._output_observable
            if not (isinstance(output, Pipeline) and plan_of(output).loop_use):
                while self._clock.seconds <= self._duration and self._clock.step():
                    pass
                return not _is_no_loop_error(self._error)
        except Exception as error:
            if _is_no_loop_error(error):
                return False
            raise
        self.run_on_loop()
        return True

    def run_on_loop(self) -> None:
        run_virtually(lambda _: self._wait_for_end(), self._clock)

    async def _wait_for_end(self) -> None:
        await asyncio.sleep(self._duration)
        self._output.closed = True  # what follows is the loop's clean-up
        for player in self._players.values():
            player.sent.closed = player.subscriptions.closed = True
        if self._subscription.is_disposed:
            self._leaked_tasks = [repr(task) for task in asyncio.all_tasks() - {asyncio.current_task()}]

    @cached_property
    def _output_observable(self) -> Observable[Any]:
        result = self._operator(*(from_chunks(player.observable) for player in self._players.values()))
        return result if isinstance(result, Observable) else from_chunks(result)

    def _subscribe(self) -> None:
        self._subscription.disposable = self._output_observable.subscribe(
            self._output.add, self._on_end, self._on_end, scheduler=self._clock
        )

    def _on_end(self, error: Exception | None = None) -> None:
        self._error = error
        self._output.add(COMPLETED if error is None else Signal("#", type(error)))
        self._subscription.dispose()

    def _play_once_subscribed(self, at: int) -> None:
        # Operators such as catch and concat put off subscribing, and would miss the marbles of this tick.
        if any(player.is_hot_without_subscribers for player in self._players.values()):
            self._clock.when_idle(partial(self._play_hot_sources, at))
        else:
            self._play_hot_sources(at)

    def _play_hot_sources(self, at: int) -> None:
        for player in self._players.values():
            player.play_hot_tick(at)

    def check(self, expected: Row, exact: bool) -> None:
        __tracebackhide__ = True
        comparisons = [("output", expected, self._output)]
        for name, player in self._players.items():
            if player.expected_subscriptions is not None:
                # The order of ^ and ! within a tick is up to the operator.
                for signals in (*player.expected_subscriptions, *player.subscriptions.row):
                    signals.sort(key=lambda signal: signal != SUBSCRIBED)
                label = "subscription" if name == "source" else f"subscription to {name}"
                comparisons.append((label, player.expected_subscriptions, player.subscriptions))
        for label, row, timeline in comparisons:
            self._compare(label, row, timeline.row)
            if exact and timeline.between_ticks:
                item, seconds = timeline.between_ticks[0]
                raise AssertionError(
                    f"The {label} has {format_item(as_chunk(item), self._values)} at {seconds:g} s, "
                    f"which is between ticks of {self._tick:g} s."
                )
        if self._leaked_tasks:
            raise AssertionError(f"The output is over, but a task is still running: {self._leaked_tasks[0]}")

    def _compare(self, label: str, expected: Row, actual: Row) -> None:
        __tracebackhide__ = True
        ticks: Iterable[tuple[list[Any], list[Any]]] = zip_longest(expected, actual, fillvalue=[])
        for at, (expected_items, actual_items) in enumerate(ticks):
            if _as_chunks(expected_items) != _as_chunks(actual_items):
                raise AssertionError(
                    f"The {label} differs at tick {at}.\n{self._format_table(expected, actual, wrong_tick=at)}\n"
                    f"expected: {expected_items}\nactual:   {actual_items}"
                ) from self._error

    def _format_table(self, expected: Row, actual: Row, wrong_tick: int) -> str:
        """The sources and both rows, lined up, with carets under the wrong tick."""
        names = [*self._players, "expected", "actual", ""]
        rows = [*(player.displayed_row for player in self._players.values()), expected, actual]
        lines = [name.ljust(max(map(len, names)) + 2) for name in names]
        columns: Iterable[tuple[list[Any], ...]] = zip_longest(*rows, fillvalue=[])
        for at, column in enumerate(columns):
            cells = [format_tick(_as_chunks(items), self._values) for items in column]
            width = max(map(len, cells))
            cells.append("^" * width if at == wrong_tick else "")
            lines = [line + cell.ljust(width + 2) for line, cell in zip(lines, cells, strict=True)]
        return "\n".join(line.rstrip() for line in lines)


def _as_chunks(items: list[Any]) -> list[Any]:
    return [as_chunk(item) for item in items]
