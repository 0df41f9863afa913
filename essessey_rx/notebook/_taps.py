"""Puts a tap after each step of a pipeline, and of each source that it combines."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from .._engine.pipeline import Pipeline, Source, as_pipeline, assemble
from .._engine.plan import Plan, Step, plan_of
from .._engine.stage import Stage, Tail
from ._marks import Mark
from ._trace import Row, Trace

_TAP = "(tap)"
_MOST_FOUND = 8  # a flat_map may open a pipeline for every item


class _Tap(Stage):
    def __init__(self, trace: Trace, row: Row, out: Stage | Tail) -> None:
        super().__init__(out)
        self._trace, self._row = trace, row

    def handle(self, item: Any) -> None:
        self._trace.add(self._row, Mark.expect(item))
        self.send(item)

    def on_close(self, error: Exception | None) -> None:
        self._trace.add(self._row, Mark.ending(error), error)

    def on_dispose(self) -> None:
        if self._row.depth and self._row.is_source:
            self._trace.add(self._row, Mark.closed())


class Taps:
    """`pipeline` is the tapped one. Read it with `watch` as the engine's watcher."""

    def __init__(self, pipeline: Pipeline[Any], now: Callable[[], float]) -> None:
        self.trace = Trace(now)
        self._rows: list[Row] = []
        self._found: dict[Plan, list[Row]] = {}
        self._finds = True
        self.pipeline = self._tapped(pipeline, "", 0)

    def rows(self) -> list[Row]:
        if len(self._found) < 2:
            return self._rows
        first = self._rows[0]
        if not first.depth and self.trace.marks and self.trace.marks[0][1] is not first:
            first.name, first.is_source = "combined", False
        return [row for rows in self._found.values() for row in rows] + self._rows

    def watch(self, plan: Plan) -> Plan:
        """Tap a pipeline that another library's operator reads. It may be shared, so it is not built anew."""
        if not self._finds or any(step.name == _TAP for step in plan.steps):
            return plan
        if plan not in self._found:
            if len(self._found) == _MOST_FOUND:
                return plan
            fused = plan.steps[len(plan.steps) - len(plan.stages) :]
            source = Row(f"source {len(self._found) + 1}", 1, is_source=True)
            self._found[plan] = [source, *(Row(step.name, 1) for step in fused)]
        first, *taps = (partial(_Tap, self.trace, row) for row in self._found[plan])
        stages = (each for pair in zip(plan.stages, taps, strict=False) for each in pair)
        return replace(plan, stages=(first, *stages))

    def _tapped(self, source: Source, number: str, depth: int) -> Pipeline[Any]:
        plan = plan_of(as_pipeline(source))
        origin, first = plan.origin, Row(f"source {number}".rstrip(), depth, is_source=True)
        if hasattr(origin, "with_sources"):
            numbers = (f"{number}.{count}".lstrip(".") for count in range(1, len(origin.sources) + 1))
            sources = [self._tapped(each, name, depth + 1) for each, name in zip(origin.sources, numbers, strict=True)]
            origin, first = origin.with_sources(tuple(sources)), Row(origin.name, depth)
        elif type(origin).__module__.partition(".")[0] == "essessey_rx":
            self._finds = False  # the agent loop reads pipelines of its own, which are nobody's sources
        steps = [self._tap(first)]
        for step in plan.steps:
            steps += [step, self._tap(Row(step.name, depth))]
        return assemble(origin, steps, plan.max_backlog)

    def _tap(self, row: Row) -> Step:
        self._rows.append(row)
        return Step(_TAP, partial(_Tap, self.trace, row))
