"""Reads a live source once, and replays it."""

import asyncio
import os
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing
from time import monotonic, sleep
from typing import Any, Self

from .._engine.pipeline import Source, as_pipeline
from .._engine.plan import WATCHER, plan_of
from .._marbles.notation import COMPLETED, Row, Signal, format_row
from .._util.errors import EssesseyError, PipelineError, limit_error, require_positive
from ._recording_file import RecordingData

_UNFINISHED = "This recording has not yet read its async source to the end. Await it first."
_INTERRUPTED = "The recording was interrupted before its source had ended. Record it again."


class recording:
    """A source that reads `source` once, when it is first used, and replays it with its timing ever after.

    Await it to record without reading. `items` and `error` are what the source gave.
    """

    def __init__(self, source: Source, *, max_items: int = 100_000) -> None:
        require_positive(max_items=max_items)
        self._source = as_pipeline(source)
        self._max_items = max_items
        self._data = RecordingData()
        # The first use starts one of these two. Each step of the sync one records one item.
        self._async_recorder: asyncio.Task[None] | None = None
        self._sync_recorder: Iterator[None] | None = None
        self._changed = asyncio.Event()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """A recording that `save` wrote."""
        loaded = cls([])
        loaded._data = RecordingData.read(path)
        return loaded

    def save(self, path: str | os.PathLike[str]) -> None:
        self._finish_recording().write(path)

    @property
    def items(self) -> list[Any]:
        return [item for _, item in self._finish_recording().items]

    @property
    def error(self) -> Exception | None:
        return self._finish_recording().error

    def marbles(self, *, tick: float = 0.1) -> tuple[str, dict[str, Any]]:
        """The row for a marble test whose tick is `tick` seconds, and the `values` that it needs."""
        require_positive(tick=tick)
        data = self._finish_recording()
        row: Row = [[] for _ in range(round(data.seconds / tick) + 1)]
        for offset, item in data.items:
            row[round(offset / tick)].append(item)
        row[-1].append(COMPLETED if data.error is None else Signal("#"))
        return format_row(row)

    def __await__(self) -> Generator[Any, None, Self]:
        if task := self._start_async_recorder():
            yield from task.__await__()
        return self

    async def __aiter__(self) -> AsyncGenerator[Any, None]:
        data, loop, position = self._data, asyncio.get_running_loop(), 0
        started_at = loop.time()
        self._start_async_recorder()
        while position < len(data.items) or not data.ended:
            if position == len(data.items):
                self._changed.clear()
                await self._changed.wait()
                continue
            offset, item = data.items[position]
            await asyncio.sleep(started_at + offset - loop.time())
            position += 1
            yield item
        await asyncio.sleep(started_at + data.seconds - loop.time())
        data.raise_error()

    def __iter__(self) -> Generator[Any, None, None]:
        data, started_at, position = self._data, monotonic(), 0
        recorder = self._get_sync_recorder()
        try:
            while position < len(data.items) or not data.ended:
                if position == len(data.items):
                    next(recorder, None)
                    continue
                offset, item = data.items[position]
                sleep(max(0, started_at + offset - monotonic()))
                position += 1
                yield item
        except GeneratorExit:
            self._finish_recording()  # the answer has been paid for, so keep all of it
            raise
        sleep(max(0, started_at + data.seconds - monotonic()))
        data.raise_error()

    def __repr__(self) -> str:
        data = self._data
        if not data.ended:
            return f"<recording, {len(data.items):,} items so far>"
        ending = "" if data.error is None else f", then {type(data.error).__name__}"
        return f"<recording of {len(data.items):,} items in {data.seconds:.1f} s{ending}>"

    def _finish_recording(self) -> RecordingData:
        """Read the rest of a sync source. Raises if an async one has not ended."""
        for _ in self._get_sync_recorder():
            pass
        return self._data

    def _get_sync_recorder(self) -> Iterator[None]:
        if self._data.ended:
            return iter(())
        if self._async_recorder or plan_of(self._source).needs_loop:
            raise PipelineError(_UNFINISHED)
        self._sync_recorder = self._sync_recorder or self._record_sync()
        return self._sync_recorder

    def _record_sync(self) -> Generator[None, None, None]:
        started_at = monotonic()
        error: Exception | None = EssesseyError(_INTERRUPTED)
        try:
            with closing(iter(self._source)) as items:
                for item in items:
                    self._add(monotonic() - started_at, item)
                    yield
            error = None
        except Exception as failure:
            error = failure
            if isinstance(failure, PipelineError) and not self._data.items:
                # The caller's fault, such as a function that gave an async source. That is no answer to keep.
                self._sync_recorder = None
                raise
        finally:
            if self._sync_recorder:
                self._data.end(monotonic() - started_at, error)

    def _start_async_recorder(self) -> "asyncio.Task[None] | None":
        if self._sync_recorder:
            self._finish_recording()
        if self._data.ended:
            return None
        if self._async_recorder is None or self._async_recorder.cancelled():  # cancelled before it began
            # A task of its own, so that a reader who is slow or leaves early changes nothing.
            self._async_recorder = asyncio.create_task(self._record_async())
        elif self._async_recorder.get_loop() is not asyncio.get_running_loop():
            raise PipelineError(_UNFINISHED)
        return self._async_recorder

    async def _record_async(self) -> None:
        WATCHER.set(None)  # to a diagram this is one source, whatever is behind it
        now = asyncio.get_running_loop().time
        started_at = now()
        error: Exception | None = EssesseyError(_INTERRUPTED)
        try:
            async with aclosing(aiter(self._source)) as items:
                async for item in items:
                    self._add(now() - started_at, item)
                    self._changed.set()
            error = None
        except Exception as failure:
            error = failure
        finally:
            self._data.end(now() - started_at, error)
            self._changed.set()

    def _add(self, offset: float, item: Any) -> None:
        if len(self._data.items) >= self._max_items:
            raise limit_error("A recording", "max_items", self._max_items, "recording()")
        self._data.items.append((offset, item))
