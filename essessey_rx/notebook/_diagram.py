"""Runs a tapped pipeline, and gives its picture."""

import asyncio
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Any

from reactivex import Observable

from .._engine.loops import running_loop
from .._engine.pipeline import Pipeline, Source, as_pipeline
from .._engine.plan import WATCHER, LoopUse, plan_of
from .._marbles.clock import run_virtually
from .._model import html
from .._util.errors import PipelineError
from ._svg import draw
from ._taps import Taps

# Seconds. On the real clock a run counts as timed if it lasts so long, and so long for each marble, that it must have
# waited. A pause shorter than an instant is work.
_TIMED, _TIMED_AWAITED, _TIMED_EACH, _INSTANT = 0.25, 0.01, 0.0005, 0.004


class Diagram:
    """A marble diagram of one run. If the source is async, await it first."""

    def __init__(self, pipeline: Pipeline[Any], virtual: bool = False) -> None:
        self._pipeline = pipeline
        self._taps: Taps | None = None
        self._instant: float | None = None
        plan = plan_of(pipeline)
        # An Observable may hide an async source, so where the caller could await, we wait to see whether it does.
        may_wait = plan.loop_use is not LoopUse.NEVER or isinstance(plan.source, Observable)
        if virtual:
            run_virtually(lambda _: self._run_async(virtual=True))
        elif not (plan.needs_loop or (may_wait and running_loop())):
            self._run()

    def __await__(self) -> Generator[Any, None, "Diagram"]:
        if self._taps is None:
            yield from self._run_async().__await__()
        return self

    def _run(self) -> Taps:
        if plan_of(self._pipeline).needs_loop:
            raise PipelineError("This pipeline has an async source. Write `await diagram(pipeline)`.")
        taps = self._taps = Taps(self._pipeline, monotonic)
        with _watching(taps):
            for _ in taps.pipeline:
                pass
        self._instant = _INSTANT if _waited(taps, _TIMED) else None
        return taps

    async def _run_async(self, virtual: bool = False) -> None:
        taps = self._taps = Taps(self._pipeline, asyncio.get_running_loop().time)
        with _watching(taps):
            async for _ in taps.pipeline:
                pass
        if virtual:
            self._instant = 0.0 if any(seconds for seconds, _, _ in taps.trace.marks) else None
        else:
            self._instant = _INSTANT if _waited(taps, _TIMED_AWAITED) else None

    @property
    def svg(self) -> str:
        taps = self._taps or self._run()
        rows = taps.rows()
        failures = [(row, error) for row, error in taps.trace.failures if row in rows]
        return draw(rows, taps.trace.columns(rows, self._instant), failures, timed=self._instant is not None)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.svg, encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        # JupyterLab shows an SVG output as an image, which has no hover text.
        return html.root(self.svg)

    def __repr__(self) -> str:
        return f"<Diagram {' | '.join(['source', *(step.name for step in plan_of(self._pipeline).steps)])}>"


@contextmanager
def _watching(taps: Taps) -> Iterator[None]:
    token = WATCHER.set(taps.watch)
    try:
        with suppress(Exception):  # it is drawn
            yield
    finally:
        WATCHER.reset(token)


def _waited(taps: Taps, least: float) -> bool:
    marks = taps.trace.marks
    return bool(marks) and marks[-1][0] >= max(least, _TIMED_EACH * len(marks))


def diagram(pipeline: Source, *, virtual: bool = False) -> Diagram:
    """Run the pipeline, and draw a row for each source and each step. A failure is drawn, not raised.

    With `virtual` it runs on virtual time, as a marble test does: at once, with exact times, and with no `await`.
    """
    return Diagram(as_pipeline(pipeline), virtual)
