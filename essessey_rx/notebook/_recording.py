"""Reads a live source once, and replays it."""

import asyncio
import os
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing
from time import monotonic, sleep
from typing import Any, Self

from .._engine.pipeline import Source, as_pipeline
from .._engine.plan import WATCHER, plan_of
from .._marbles.notation import COMPLETED, Row, Signal, write_row
from .._util.errors import EssesseyError, PipelineError, limit_error, require_positive
from ._recording_file import Tape

_UNFINISHED = "This recording has not yet read its async source to the end. Await it first."
_CUT_SHORT = "The recording was interrupted before its source had ended. Record it again."


class recording:
    """A source that reads `source` once, when it is first used, and replays it with its timing ever after.

    Await it to record without reading. `items` and `error` are what the source gave.
    """

    def __init__(self, source: Source, *, max_items: int = 100_000) -> None:
        require_positive(max_items=max_items)
        self._source, self._max_items, self._tape = as_pipeline(source), max_items, Tape()
        self._task: asyncio.Task[None] | None = None
        self._steps: Iterator[None] | None = None
        self._changed = asyncio.Event()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """A recording that `save` wrote."""
        loaded = cls([])
        loaded._tape = Tape.read(path)
        return loaded

    def save(self, path: str | os.PathLike[str]) -> None:
        self._whole().write(path)

    @property
    def items(self) -> list[Any]:
        return [item for _, item in self._whole().items]

    @property
    def error(self) -> Exception | None:
        return self._whole().error

    def marbles(self, *, tick: float = 0.1) -> tuple[str, dict[str, Any]]:
        """The row for a marble test whose tick is `tick` seconds, and the `values` that it needs."""
        require_positive(tick=tick)
        tape = self._whole()
        row: Row = [[] for _ in range(round(tape.seconds / tick) + 1)]
        for at, item in tape.items:
            row[round(at / tick)].append(item)
        row[-1].append(COMPLETED if tape.error is None else Signal("#"))
        return write_row(row)

    def __await__(self) -> Generator[Any, None, Self]:
        if task := self._start():
            yield from task.__await__()
        return self

    async def __aiter__(self) -> AsyncGenerator[Any, None]:
        tape, loop, position = self._tape, asyncio.get_running_loop(), 0
        began = loop.time()
        self._start()
        while position < len(tape.items) or not tape.ended:
            if position == len(tape.items):
                self._changed.clear()
                await self._changed.wait()
                continue
            at, item = tape.items[position]
            await asyncio.sleep(began + at - loop.time())
            position += 1
            yield item
        await asyncio.sleep(began + tape.seconds - loop.time())
        tape.raise_error()

    def __iter__(self) -> Generator[Any, None, None]:
        tape, began, position = self._tape, monotonic(), 0
        steps = self._recorder()
        try:
            while position < len(tape.items) or not tape.ended:
                if position == len(tape.items):
                    next(steps, None)
                    continue
                at, item = tape.items[position]
                sleep(max(0, began + at - monotonic()))
                position += 1
                yield item
        except GeneratorExit:
            self._whole()  # the answer is paid for, whether or not this reader wants the rest
            raise
        sleep(max(0, began + tape.seconds - monotonic()))
        tape.raise_error()

    def __repr__(self) -> str:
        tape = self._tape
        if not tape.ended:
            return f"<recording, {len(tape.items):,} items so far>"
        ending = "" if tape.error is None else f", then {type(tape.error).__name__}"
        return f"<recording of {len(tape.items):,} items in {tape.seconds:.1f} s{ending}>"

    def _whole(self) -> Tape:
        for _ in self._recorder():
            pass
        return self._tape

    def _recorder(self) -> Iterator[None]:
        if self._tape.ended:
            return iter(())
        if self._task or plan_of(self._source).needs_loop:
            raise PipelineError(_UNFINISHED)
        self._steps = self._steps or self._record()
        return self._steps

    def _record(self) -> Generator[None, None, None]:
        began = monotonic()
        error: Exception | None = EssesseyError(_CUT_SHORT)
        try:
            with closing(iter(self._source)) as items:
                for item in items:
                    self._add(monotonic() - began, item)
                    yield
            error = None
        except Exception as failure:
            error = failure
            if isinstance(failure, PipelineError) and not self._tape.items:
                # The caller's fault, such as a function that gave an async source. That is no answer to keep.
                self._steps = None
                raise
        finally:
            if self._steps:
                self._tape.end(monotonic() - began, error)

    def _start(self) -> "asyncio.Task[None] | None":
        if self._steps:
            self._whole()
        if self._tape.ended:
            return None
        if self._task is None or self._task.cancelled():  # before it could begin
            # A task of its own, so that a reader who is slow or leaves early changes nothing.
            self._task = asyncio.create_task(self._record_async())
        elif self._task.get_loop() is not asyncio.get_running_loop():
            raise PipelineError(_UNFINISHED)
        return self._task

    async def _record_async(self) -> None:
        WATCHER.set(None)  # to a diagram this is one source, whatever is behind it
        now = asyncio.get_running_loop().time
        began = now()
        error: Exception | None = EssesseyError(_CUT_SHORT)
        try:
            async with aclosing(aiter(self._source)) as items:
                async for item in items:
                    self._add(now() - began, item)
                    self._changed.set()
            error = None
        except Exception as failure:
            error = failure
        finally:
            self._tape.end(now() - began, error)
            self._changed.set()

    def _add(self, at: float, item: Any) -> None:
        if len(self._tape.items) >= self._max_items:
            raise limit_error("A recording", "max_items", self._max_items, "recording()")
        self._tape.items.append((at, item))
