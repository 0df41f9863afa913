"""Reads sources in the background, for operators that wait on several sources, or on a source and a timer.

Each source is read by one task from start to end, and at most one item ahead of its consumer. aiostream's `merge` uses
a new task for each item, which breaks the source's context variables and timeouts.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from functools import partial
from typing import Any, Self

from .._rules.journal import JOURNAL, Journal, current_journal
from .._util.errors import PipelineError
from .closing import await_shielded, close_all_unread, log_close_error, logging_close_errors
from .drivers import driver_for
from .hooks import SOURCE_TAP
from .loops import primed
from .pipeline import Source, as_pipeline
from .plan import CompositeSource, plan_of
from .stage import Chain


class Reader:
    """One source, which is pulled whenever `ready` is empty. One pull may put several items there."""

    def __init__(self, source: Source, on_change: Callable[[], None], journal: Journal) -> None:
        plan = plan_of(as_pipeline(source))
        self.ready: deque[Any] = deque()
        self._on_change = on_change
        self.is_closed = self._is_cancelled = False
        self.error: Exception | None = None  # set when it is closed
        self._emptied = asyncio.Event()
        tap = SOURCE_TAP.get()
        self._chain = Chain([*plan.stages, partial(tap, plan)] if tap else plan.stages, self._put)
        self._chain.context.setdefault(JOURNAL, journal)
        self._driver = driver_for(plan, self._chain, self._on_finished, self._wait_until_empty)
        self._driver.start()

    @property
    def is_exhausted(self) -> bool:
        return self.is_closed and not self.ready

    def take(self) -> Any:
        item = self.ready.popleft()
        if not self.ready:
            self._emptied.set()
        return item

    def cancel(self) -> None:
        """Stop reading, and start closing the source."""
        if not self.is_closed:
            self._is_cancelled = True
            self._driver.stop()

    def _put(self, item: Any) -> None:
        self.ready.append(item)
        self._on_change()

    async def _wait_until_empty(self) -> None:
        while self.ready:
            self._emptied.clear()
            await self._emptied.wait()

    def _on_finished(self) -> None:
        self.is_closed = True
        if self._is_cancelled:
            log_close_error(self._chain.tail.error)
        else:
            self.error = self._chain.failure
        self._on_change()


class Readers:
    """One run's readers. Leaving its `async with` closes every source, including those that were never opened."""

    def __init__(self, sources: tuple[Source, ...]) -> None:
        self.sources, self._unopened = sources, dict(enumerate(sources))
        self.journal = current_journal()  # the sources share one even under `async for`
        self._opened: list[Reader] = []
        self._closing: list[asyncio.Task[None]] = []
        self._changed = asyncio.Event()
        self._changed_positions: set[int] = set()

    def open(self, position: int) -> Reader:
        self._opened.append(reader := Reader(self.sources[position], partial(self._on_change, position), self.journal))
        self._unopened.pop(position, None)
        return reader

    def open_another(self, source: Source) -> Reader:
        """A source that was not known at the start."""
        self.sources += (source,)
        return self.open(len(self.sources) - 1)

    def _on_change(self, position: int) -> None:
        self._changed_positions.add(position)
        self._changed.set()

    def take_changed(self) -> set[int]:
        """The positions of the sources that have given an item or ended since the last call."""
        positions, self._changed_positions = self._changed_positions, set()
        return positions

    async def wait(self, deadline: float | None = None) -> None:
        """Return when a source has given an item or ended since the last wait, or at the loop time `deadline`."""
        if deadline is None:
            await self._changed.wait()
        else:
            timer = asyncio.get_running_loop().call_at(deadline, self._changed.set)
            try:
                await self._changed.wait()
            finally:
                timer.cancel()
        self._changed.clear()

    async def has_item(self, reader: Reader) -> bool:
        """Wait for the reader's next item or its end, which may be a failure."""
        while not (reader.ready or reader.is_closed):
            await self.wait()
        return bool(reader.ready)

    async def has_more(self, reader: Reader) -> bool:
        """As `has_item`, but a failure is raised."""
        if not await self.has_item(reader) and reader.error is not None:
            raise reader.error
        return bool(reader.ready)

    def keep_only(self, kept: Reader | None) -> None:
        """Start closing the other sources. Only the end of the run waits for that."""
        for reader in self._opened:
            if reader is not kept:
                reader.cancel()
        if self._unopened:
            self._closing.append(asyncio.create_task(_close_or_log(tuple(self._unopened.values()))))
            self._unopened.clear()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: object, *_: object) -> None:
        if error_type:
            self.journal.note_early_end()
        self.keep_only(None)
        if self._closing or not all(reader.is_closed for reader in self._opened):
            await await_shielded(self._all_closed())

    async def _all_closed(self) -> None:
        for reader in self._opened:
            while not reader.is_closed:
                await self.wait()
        if self._closing:
            await asyncio.wait(self._closing)


async def _close_or_log(sources: tuple[Source, ...]) -> None:
    with logging_close_errors():
        await close_all_unread(sources)


class Combination(CompositeSource):
    """The source that `read` makes of others. `read` is primed: it must open its first source and then yield None."""

    def __init__(
        self, name: str, sources: Iterable[Source], read: Callable[[Readers], AsyncGenerator[Any, None]]
    ) -> None:
        self.name, self.sources, self._read = name, tuple(sources), read
        if not self.sources:
            raise PipelineError(f"{name}() needs at least one source.")
        for source in self.sources:
            as_pipeline(source)  # raises for a bad source now, and not when it is opened

    def with_sources(self, sources: Iterable[Source]) -> "Combination":
        return Combination(self.name, sources, self._read)

    def __aiter__(self) -> AsyncGenerator[Any, None]:
        return primed(self._read(Readers(self.sources)))
