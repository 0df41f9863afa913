"""Runs pipelines into a store, and reads them back from any point."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from secrets import token_hex
from time import monotonic
from typing import Any, TypeVar

from .._dialects import dialect_named
from .._engine.pipeline import Source, as_pipeline
from .._engine.sources import aclose
from .._errors import EssesseyError, PipelineError, require_positive
from .._events import FAILED, Event
from .._log import log_failure
from .._publisher import Publisher
from .._runs.run import Job
from .._runs.serving import Follower, Opening, Outbox, ResumeGapError, StoreError, serve, wind_up
from .._runs.writer import OnTurn
from .._sinks import MemorySink
from ._memory import MemoryStore
from ._store import Page, Store

T = TypeVar("T")
# The run, the event's number, and for the last words of a dead run, their own number.
_CURSOR = re.compile(r"([0-9a-f]{16})-([1-9][0-9]{0,13}|0)(?:-([1-9]))?")
_PAST_THE_END = 10**14
_RETRY = 0.1


class StreamRunningError(EssesseyError):
    """A stream with this id is still running."""


class Streams:
    """Streams that run apart from any connection. Whoever has a stream's id can read and cancel it.

    A producer that is silent for `timeout` seconds counts as dead, and a store that is away for that long, as lost.
    With `abandon_after`, a stream that nobody has read for that many seconds cancels itself.
    """

    def __init__(
        self, store: Store | None = None, *, timeout: float = 15.0, abandon_after: float | None = None
    ) -> None:
        require_positive(timeout=timeout, abandon_after=abandon_after)
        self._store = MemoryStore() if store is None else store
        self._timeout, self._abandon_after = timeout, abandon_after
        self._beat = min(1.0, timeout / 5, (abandon_after or timeout) / 3)
        self._producers: dict[asyncio.Task[None], Callable[[], None]] = {}

    async def start(
        self, stream_id: str, pipeline: Source, *, dialect: str = "essessey", on_turn: OnTurn = None
    ) -> None:
        """Start the pipeline, and return once it can be followed. If it cannot start, its source is closed."""
        pipeline, run = as_pipeline(pipeline), token_hex(8)
        try:
            dialect_named(dialect)
            if not await self._retry(self._store._create, _checked(stream_id), run, dialect, self._timeout):
                raise StreamRunningError("A stream with this id is running. Follow it, cancel it, or use another id.")
        except BaseException:
            await aclose(None, pipeline._origin)
            raise
        outbox: Outbox[Event] = Outbox(lambda event: len(event.data))
        job = serve(pipeline, outbox, outbox, dialect, "Streams.start()")
        task = asyncio.create_task(self._produce(stream_id, run, job, outbox, on_turn))
        self._producers[task] = job.cancel
        task.add_done_callback(self._producers.pop)

    def follow(self, stream_id: str, after: str | None = None) -> AsyncGenerator[Event, None]:
        """The events after the one whose id is `after`, or all of them, and then the live ones until the end."""
        return Follower(self._follow(_checked(stream_id), after))

    async def cancel(self, stream_id: str) -> bool:
        """Stop the stream, on whichever worker it runs, and wait for its end. False if it was not running."""
        run = await self._retry(self._store._request_stop, _checked(stream_id))
        while run and (page := await self._retry(self._store._read, stream_id, _PAST_THE_END)):
            if (page.run, page.state) != (run, "running"):
                break
            await asyncio.sleep(_RETRY / 4)
        return run is not None

    async def aclose(self) -> None:
        """Cancel the streams that run in this process. Call it at shutdown, so that readers hear at once."""
        for cancel in self._producers.values():
            cancel()
        if self._producers:
            await asyncio.wait(self._producers)

    async def _produce(self, id: str, run: str, job: Job, outbox: Outbox[Event], on_turn: OnTurn) -> None:
        loop, stored, last = asyncio.get_running_loop(), 0, False
        try:
            async with self._store._watch(id, "stop", outbox.wake):
                while not last:
                    heartbeat = loop.call_later(self._beat, outbox.wake)
                    events, last = await outbox.take(), job.done
                    heartbeat.cancel()
                    receipt = await self._retry(self._store._append, id, run, stored, events, last, self._timeout)
                    if receipt is None:
                        raise StoreError("The store has lost this stream, or given it up for dead. Start it again.")
                    stored += len(events)
                    if receipt.stop_wanted or receipt.unread_for > (self._abandon_after or float("inf")):
                        job.cancel()
        except Exception as error:
            job.abort(error)
        finally:
            try:
                await wind_up(job, on_turn)
            except Exception as error:
                log_failure("on_turn failed", error)

    async def _follow(self, id: str, after: str | None) -> AsyncGenerator[Any, None]:
        cursor = _CURSOR.fullmatch(after) if after else None
        if after and not cursor:
            raise ResumeGapError("The cursor is not the id of an event. Follow the stream from its start.")
        run, position, heard = (cursor[1], int(cursor[2]), int(cursor[3] or 0)) if cursor else (None, 0, 0)
        page = await self._page(id, run, position)
        if heard and not (page.state == "dead" and position == page.total and heard <= len(_last_words(page))):
            raise ResumeGapError("The stream has no event with this id. Follow the stream from its start.")
        yield Opening(
            page.dialect, page.state != "running" and position == page.total and not _last_words(page)[heard:]
        )

        changed = asyncio.Event()
        changed.set()  # for what came before the watch
        async with self._store._watch(id, "events", changed.set):
            while True:
                read_again_at = monotonic() + self._beat
                for event in page.events:
                    position += 1
                    yield Event(event.event, event.data, f"{page.run}-{position}")
                    if self._abandon_after and page.state == "running" and monotonic() > read_again_at:
                        break  # a slow reader is a reader, but the store knows only of reads
                if position == page.total:
                    if page.state != "running":
                        break
                    with suppress(TimeoutError):
                        async with asyncio.timeout(self._beat):
                            await changed.wait()
                changed.clear()
                page = await self._page(id, page.run, position)
        for event in _last_words(page)[heard:]:
            yield event

    async def _page(self, id: str, run: str | None, position: int) -> Page:
        page = await self._retry(self._store._read, id, position)
        if page is None:
            raise ResumeGapError("The stream is unknown, or has expired. Load the saved turn, or ask again.")
        if run not in (None, page.run) or position > page.total:
            raise ResumeGapError("The stream has no event with this id. Follow the stream from its start.")
        if position < page.trimmed:
            raise ResumeGapError(
                "These events are no longer kept. Load the saved turn, or raise the store's max_bytes."
            )
        return page

    async def _retry(self, call: Callable[..., Awaitable[T]], *args: Any) -> T:
        cause: Exception | None = None
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout):
                while True:
                    try:
                        return await call(*args)
                    except StoreError as error:
                        cause = error
                        await asyncio.sleep(_RETRY)
        raise StoreError(f"The store did not answer for {self._timeout} s. {cause or 'Check the server.'}") from cause


def _last_words(page: Page) -> list[Event]:
    """The ending that a dead producer never wrote. It is not stored, so no id can ever mean two events."""
    if page.state != "dead":
        return []
    sink = MemorySink()
    Publisher(sink, dialect=page.dialect).send_error(FAILED)
    return [Event(e.event, e.data, f"{page.run}-{page.total}-{n}") for n, e in enumerate(sink.events, 1)]


def _checked(stream_id: str) -> str:
    if not isinstance(stream_id, str):
        raise PipelineError(f"A stream id must be a str, not {type(stream_id).__name__}. Convert it with str().")
    return stream_id
