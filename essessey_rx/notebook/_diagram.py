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

# On the real clock, a diagram gets a time axis only if its run took so long, in all and for each mark, that it must
# have waited for something.
_MIN_SYNC_SECONDS = 0.25
_MIN_ASYNC_SECONDS = 0.01
_MIN_SECONDS_PER_MARK = 0.0005
_MIN_PAUSE = 0.004  # a shorter gap between two marks is the time that the work took, and no pause


class Diagram:
    """A marble diagram of one run. If the source is async, await it first."""

    def __init__(self, pipeline: Pipeline[Any], virtual: bool = False) -> None:
        self._pipeline = pipeline
        self._taps: Taps | None = None
        self._min_pause: float | None = None  # None if the diagram has no time axis
        plan = plan_of(pipeline)
        # An Observable may hide an async source, so if a loop is running, give the caller the chance to await.
        may_be_async = plan.loop_use is not LoopUse.NEVER or isinstance(plan.source, Observable)
        if virtual:
            run_virtually(lambda _: self._run_async(virtual=True))
        elif not (plan.needs_loop or (may_be_async and running_loop())):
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
        self._min_pause = _MIN_PAUSE if _has_waited(taps, _MIN_SYNC_SECONDS) else None
        return taps

    async def _run_async(self, virtual: bool = False) -> None:
        taps = self._taps = Taps(self._pipeline, asyncio.get_running_loop().time)
        with _watching(taps):
            async for _ in taps.pipeline:
                pass
        if virtual:
            self._min_pause = 0.0 if any(seconds for seconds, _, _ in taps.trace.marks) else None
        else:
            self._min_pause = _MIN_PAUSE if _has_waited(taps, _MIN_ASYNC_SECONDS) else None

    @property
    def svg(self) -> str:
        taps = self._taps or self._run()
        rows = taps.rows()
        failures = [(row, error) for row, error in taps.trace.failures if row in rows]
        return draw(rows, taps.trace.columns(rows, self._min_pause), failures, timed=self._min_pause is not None)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.svg, encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        # JupyterLab shows an SVG output as an image, which has no hover text.
        return html.container(self.svg)

    def __repr__(self) -> str:
        return f"<Diagram {' | '.join(['source', *(step.name for step in plan_of(self._pipeline).steps)])}>"


@contextmanager
def _watching(taps: Taps) -> Iterator[None]:
    token = WATCHER.set(taps.watch)
    try:
        with suppress(Exception):  # the taps have recorded it, and it will be drawn
            yield
    finally:
        WATCHER.reset(token)


def _has_waited(taps: Taps, min_seconds: float) -> bool:
    marks = taps.trace.marks
    if not marks:
        return False
    duration, _, _ = marks[-1]
    return duration >= max(min_seconds, _MIN_SECONDS_PER_MARK * len(marks))


def diagram(pipeline: Source, *, virtual: bool = False) -> Diagram:
    """Run the pipeline, and draw a row for each source and each step. A failure is drawn, not raised.

    With `virtual` it runs on virtual time, as a marble test does: at once, with exact times, and with no `await`.
    """
    return Diagram(as_pipeline(pipeline), virtual)
