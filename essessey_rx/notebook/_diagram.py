"""Runs a pipeline with a tap after each step."""

import os
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from .. import _html
from .._engine.pipeline import Pipeline, Source, Step, as_pipeline
from .._engine.stage import Stage, Tail
from .._errors import PipelineError
from ._marks import Mark, Recording
from ._svg import draw


class _Tap(Stage):
    def __init__(self, recording: Recording, row: int, out: Stage | Tail) -> None:
        super().__init__(out)
        self._record = partial(recording.add, row)

    def handle(self, item: Any) -> None:
        self._record(Mark.of(item))
        self.send(item)

    def on_close(self, error: Exception | None) -> None:
        self._record(Mark.ending(error))


class Diagram:
    """A marble diagram of one run. If the source is async, await it first."""

    def __init__(self, pipeline: Pipeline[Any]) -> None:
        self._recording = Recording(["source", *(step.name for step in pipeline._steps)])
        steps = [Step("tap", partial(_Tap, self._recording, 0))]
        for row, step in enumerate(pipeline._steps, 1):
            steps += [step, Step("tap", partial(_Tap, self._recording, row))]
        self._unrun: Pipeline[Any] | None = Pipeline(pipeline._origin, pipeline._max_backlog)._then(tuple(steps))
        if not pipeline._is_async:
            tapped, self._unrun = self._unrun, None
            with suppress(Exception):  # it is drawn
                for _ in tapped:
                    pass

    def __await__(self) -> Generator[Any, None, "Diagram"]:
        return self._run().__await__()

    async def _run(self) -> "Diagram":
        tapped, self._unrun = self._unrun, None
        if tapped is not None:
            with suppress(Exception):
                async for _ in tapped:
                    pass
        return self

    @property
    def svg(self) -> str:
        if self._unrun is not None:
            raise PipelineError("This pipeline has an async source. Write `await diagram(pipeline)`.")
        return draw(self._recording)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.svg, encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        # JupyterLab shows an SVG output as an image, which has no hover text.
        return _html.root(self.svg)

    def __repr__(self) -> str:
        return f"<Diagram {' | '.join(self._recording.names)}>"


def diagram(pipeline: Source) -> Diagram:
    """Run the pipeline, and draw a row for the source and one for each step. A failure is drawn, not raised."""
    return Diagram(as_pipeline(pipeline))
