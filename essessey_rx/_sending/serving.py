"""What an HTTP response and a resumable stream share: a run whose events another task takes in batches."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from inspect import isawaitable
from typing import Any, Generic, NamedTuple, TypeVar, cast

from .._engine.loops import resolve
from .._engine.pipeline import Source, as_pipeline
from .._formats._base.dialect import Dialect
from .._formats.table import get_dialect
from .._model.events import Event
from .._util.errors import EssesseyError, PipelineError
from .channel import Channel
from .run import Job
from .sinks import Sink
from .writer import OnTurn

T = TypeVar("T")
_MOST_WAITING = 16 * 1024  # bytes that may wait before the source is no longer pulled


class Outbox(Generic[T]):
    """Its taker wakes when the source next waits, so a burst is one batch and a lone event is not delayed."""

    def __init__(self, size_of: Callable[[T], int]) -> None:
        self._size_of, self._loop = size_of, asyncio.get_running_loop()
        self._batch: list[T] = []
        self._size = 0
        self._woken = False
        self._taker: asyncio.Future[None] | None = None
        self._giver: asyncio.Future[None] | None = None

    def emit(self, item: T) -> None:
        self._batch.append(item)
        self._size += self._size_of(item)
        self.wake()

    def wake(self) -> None:
        self._woken = True
        resolve(self._taker)

    async def drain(self) -> None:
        if self._size > _MOST_WAITING:
            self._giver = self._loop.create_future()
            await self._giver

    async def take(self) -> list[T]:
        """Wait for events, or for `wake()`."""
        if not self._woken:
            self._taker = self._loop.create_future()
            await self._taker
        batch, self._batch, self._size, self._woken = self._batch, [], 0, False
        resolve(self._giver)
        return batch


def serve(source: Source, sink: Sink, outbox: Outbox[Any], dialect: str | type[Dialect], place: str) -> Job:
    job = Job(as_pipeline(source), Channel(sink, dialect, None), place, owns_stream=True)
    job.when_done(outbox.wake)
    job.start()
    return job


async def cancellable(call: Awaitable[T]) -> T:
    """For calls that may swallow a cancel: nats-py's do, as does asyncio.wait_for on Python 3.11."""
    task = cast("asyncio.Task[Any]", asyncio.current_task())
    before = task.cancelling()
    try:
        return await call
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


async def wind_up(job: Job, on_turn: OnTurn) -> None:
    job.stop()
    await job.wait()
    if not isinstance(job.error, ShuttingDownError):
        job.log_failure()
    if on_turn and isawaitable(saving := on_turn(job.turn)):
        await saving


class ResumeGapError(EssesseyError):
    """The stream or the cursor is unknown, or the events after it are no longer kept."""


class StoreError(EssesseyError):
    """The store could not be reached, or has lost the stream."""


class ShuttingDownError(StoreError):
    """This worker lets its readers go. The stream goes on."""


def stored_dialect(name: str) -> type[Dialect]:
    try:
        return get_dialect(name)
    except PipelineError:
        raise StoreError(
            f"The stream is in the dialect {name!r}, which this process does not know. "
            "Import the module that defines it on every worker, or upgrade essessey-rx."
        ) from None


class Opening(NamedTuple):
    dialect: str
    nothing_left: bool


class Follower(AsyncGenerator[Event, None]):
    """A generator of stored events. Its first, hidden item lets a response choose its status before any frame."""

    def __init__(self, items: AsyncGenerator[Any, None]) -> None:
        self._items = items
        self._opening: Opening | None = None

    async def open(self) -> Opening:
        if self._opening is None:
            self._opening = await anext(self._items)
        return self._opening

    def __anext__(self) -> Coroutine[Any, Any, Event]:
        return (self._items if self._opening else self).asend(None)

    async def asend(self, value: None) -> Event:
        await self.open()
        return await self._items.asend(value)  # type: ignore[no-any-return]

    async def athrow(self, *error: Any) -> Event:
        return await self._items.athrow(*error)  # type: ignore[no-any-return]

    async def aclose(self) -> None:
        await self._items.aclose()
