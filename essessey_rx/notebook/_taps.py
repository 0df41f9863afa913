"""Puts a tap, which records what passes, after each step of a pipeline and of each source that it combines."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from .._engine.pipeline import Pipeline, Source, as_pipeline, assemble
from .._engine.plan import Plan, Step, plan_of
from .._engine.stage import MakeStage, Stage, Tail
from ._marks import Mark
from ._trace import Row, Trace

_TAP_NAME = "(tap)"
_MAX_DISCOVERED = 8  # a flat_map may open a pipeline for every item


class _Tap(Stage):
    def __init__(self, trace: Trace, row: Row, out: Stage | Tail) -> None:
        super().__init__(out)
        self._trace, self._row = trace, row

    def handle(self, item: Any) -> None:
        self._trace.add(self._row, Mark.for_item(item))
        self.send(item)

    def on_close(self, error: Exception | None) -> None:
        self._trace.add(self._row, Mark.for_ending(error), error)

    def on_dispose(self) -> None:
        if self._row.depth and self._row.is_source:
            self._trace.add(self._row, Mark.for_disposal())


class Taps:
    """A copy of a pipeline with taps in it, and the trace that they fill.

    Sources that one of our operators combines are tapped beforehand. Those that another library's operator reads can
    only be discovered as they are opened, so read `pipeline` with `watch` as the engine's WATCHER.
    """

    def __init__(self, pipeline: Pipeline[Any], now: Callable[[], float]) -> None:
        self.trace = Trace(now)
        self._rows: list[Row] = []
        self._discovered: dict[Plan, list[Row]] = {}
        self._may_discover = True
        self.pipeline = self._add_taps(pipeline, "", 0)

    def rows(self) -> list[Row]:
        if len(self._discovered) < 2:  # then nothing was combined
            return self._rows
        first = self._rows[0]
        # If another row had an item sooner, what looked like the source is made of the discovered ones.
        if not first.depth and self.trace.marks and self.trace.marks[0][1] is not first:
            first.name, first.is_source = "combined", False
        return [row for rows in self._discovered.values() for row in rows] + self._rows

    def watch(self, plan: Plan) -> Plan:
        """Tap a pipeline that another library's operator reads. It may be shared, so it is not built anew."""
        if not self._may_discover or any(step.name == _TAP_NAME for step in plan.steps):
            return plan
        if plan not in self._discovered:
            if len(self._discovered) == _MAX_DISCOVERED:
                return plan
            stage_steps = plan.steps[len(plan.steps) - len(plan.stages) :]
            source = Row(f"source {len(self._discovered) + 1}", 1, is_source=True)
            self._discovered[plan] = [source, *(Row(step.name, 1) for step in stage_steps)]
        source_tap, *stage_taps = (partial(_Tap, self.trace, row) for row in self._discovered[plan])
        stages: list[MakeStage] = [source_tap]
        for stage, tap in zip(plan.stages, stage_taps, strict=False):
            stages += [stage, tap]
        return replace(plan, stages=tuple(stages))

    def _add_taps(self, source: Source, number: str, depth: int) -> Pipeline[Any]:
        """`number` says which of the combined sources this is, as in "2.1". It is empty for the main pipeline."""
        plan = plan_of(as_pipeline(source))
        origin, first = plan.origin, Row(f"source {number}".rstrip(), depth, is_source=True)
        if hasattr(origin, "with_sources"):
            numbers = (f"{number}.{count}".lstrip(".") for count in range(1, len(origin.sources) + 1))
            sources = [
                self._add_taps(each, name, depth + 1) for each, name in zip(origin.sources, numbers, strict=True)
            ]
            origin, first = origin.with_sources(tuple(sources)), Row(origin.name, depth)
        elif type(origin).__module__.partition(".")[0] == "essessey_rx":
            self._may_discover = False  # the agent loop opens pipelines of its own, which are not sources to draw
        steps = [self._add_row(first)]
        for step in plan.steps:
            steps += [step, self._add_row(Row(step.name, depth))]
        return assemble(origin, steps, plan.max_backlog)

    def _add_row(self, row: Row) -> Step:
        self._rows.append(row)
        return Step(_TAP_NAME, partial(_Tap, self.trace, row))
