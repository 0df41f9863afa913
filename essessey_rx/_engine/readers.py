"""For operators that go on reading while they wait for something else: each source is read by a task of its own."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Any, Self

from .._rules.buffer_size import cost_of
from .._util.errors import PipelineError
from .closing import CompositeSource, await_shielded, close_all_unread, log_late_failure
from .drivers import driver_for
from .loops import primed
from .pipeline import Source, as_pipeline
from .plan import plan_of
from .stage import Chain


class Reader:
    """Pulls its source while what waits in `ready` costs no more than `allowance`. At 0, that is one item ahead."""

    def __init__(self, source: Source, allowance: int, on_change: Callable[[], None]) -> None:
        plan = plan_of(as_pipeline(source))
        self.ready: deque[Any] = deque()
        self.allowance, self._cost, self._on_change = allowance, 0, on_change
        self.is_closed = self._is_dropped = False
        self.error: Exception | None = None  # set when it is closed
        self._taken = asyncio.Event()
        self._chain = Chain(plan.stages, self._put)
        self._driver = driver_for(plan, self._chain, self._finish, self._wait_for_taker)
        self._driver.start()

    @property
    def is_spent(self) -> bool:
        return self.is_closed and not self.ready

    def take(self) -> Any:
        item = self.ready.popleft()
        self._cost = self._cost - cost_of(item) if self.ready else 0
        if self._cost <= self.allowance:
            self._taken.set()
        return item

    def drop(self) -> None:
        """Stop reading, and begin to close the source."""
        if not self.is_closed:
            self._is_dropped = True
            self._driver.stop()

    def _put(self, item: Any) -> None:
        self.ready.append(item)
        self._cost += cost_of(item)
        self._on_change()

    async def _wait_for_taker(self) -> None:
        while self._cost > self.allowance:
            self._taken.clear()
            await self._taken.wait()

    def _finish(self) -> None:
        self.is_closed = True
        if self._is_dropped:
            log_late_failure(self._chain.tail.error)
        else:
            self.error = self._chain.failure
        self._on_change()


class Readers:
    """One run's reading of several sources. Leaving it closes them all, those that it never opened too."""

    def __init__(self, sources: tuple[Source, ...]) -> None:
        self.sources, self._unopened = sources, dict(enumerate(sources))
        self._opened: list[Reader] = []
        self._closing: list[asyncio.Task[None]] = []
        self._changed = asyncio.Event()

    def open(self, position: int, allowance: int = 0) -> Reader:
        self._opened.append(reader := Reader(self.sources[position], allowance, self._changed.set))
        self._unopened.pop(position, None)
        return reader

    async def wait(self, deadline: float | None = None) -> None:
        """Until a source has given an item or ended since the last wait, or until the loop's time is `deadline`."""
        if deadline is None:
            await self._changed.wait()
        else:
            timer = asyncio.get_running_loop().call_at(deadline, self._changed.set)
            try:
                await self._changed.wait()
            finally:
                timer.cancel()
        self._changed.clear()

    async def has_more(self, reader: Reader) -> bool:
        """Wait for its next item or its end, and raise its failure."""
        while not (reader.ready or reader.is_closed):
            await self.wait()
        if not reader.ready and reader.error is not None:
            raise reader.error
        return bool(reader.ready)

    def keep_only(self, kept: Reader | None) -> None:
        """Begin to close the others. Nothing waits for that but the end of the run."""
        for reader in self._opened:
            if reader is not kept:
                reader.drop()
        if self._unopened:
            self._closing.append(asyncio.create_task(_close_or_log(tuple(self._unopened.values()))))
            self._unopened.clear()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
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
    try:
        await close_all_unread(sources)
    except (Exception, BaseExceptionGroup) as error:
        log_late_failure(error)


class Combination(CompositeSource):
    """The source that `read` makes of others. It yields once, with no item, when it has opened its first."""

    def __init__(
        self, name: str, sources: Iterable[Source], read: Callable[[Readers], AsyncGenerator[Any, None]]
    ) -> None:
        self.name, self.sources, self._read = name, tuple(sources), read
        if not self.sources:
            raise PipelineError(f"{name}() needs at least one source.")
        for source in self.sources:
            as_pipeline(source)  # refuses what is no source now, not when its turn comes

    def with_sources(self, sources: Iterable[Source]) -> "Combination":
        return Combination(self.name, sources, self._read)

    def __aiter__(self) -> AsyncGenerator[Any, None]:
        return primed(self._read(Readers(self.sources)))
