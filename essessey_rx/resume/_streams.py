"""Runs pipelines into a store, and reads them back from any point."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from secrets import token_hex
from time import monotonic
from typing import Any

from .._engine.closing import await_shielded, close_unread
from .._engine.pipeline import Source, as_pipeline
from .._formats._base.dialect import Dialect
from .._formats.table import get_dialect
from .._model.events import FAILED, Event
from .._sending.publisher import Publisher
from .._sending.serving import Follower, Opening, Outbox, ResumeGapError, serve, stored_dialect
from .._sending.sinks import MemorySink
from .._sending.writer import OnTurn
from .._util.errors import EssesseyError, PipelineError, require_positive
from .._util.log import log_failure
from ._feed import NO_SUCH_EVENT, Feed, Reader, read_page
from ._memory import MemoryStore
from ._producer import Claim, Producer
from ._signals import on_exit_signal
from ._store import LIVE, PAST_THE_END, RETRY, Log, Page, Store, Timing, limits_of, open_log, patiently

# The run, the event's number, and for the last words of a dead run, their own number.
_CURSOR = re.compile(r"([0-9a-f]{16})-([1-9][0-9]{0,13}|0)(?:-([1-9]))?")
_POLL = RETRY / 4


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
        if not isinstance(self._store, Store):
            raise PipelineError(f"{type(store).__name__} is not a store. Pass MemoryStore() or RedisStore(client).")
        self._timeout = timeout
        self._timing = Timing(timeout, abandon_after, min(1.0, timeout / 5, (abandon_after or timeout) / 3))
        self._tasks: dict[asyncio.Task[None], Producer | None] = {}
        self._feeds: dict[str, Feed] = {}  # by run
        self._spared: set[str] | None = None  # during a shutdown, the runs whose readers stay to hear the ending

    async def start(
        self, stream_id: str, pipeline: Source, *, dialect: str | type[Dialect] = "essessey", on_turn: OnTurn = None
    ) -> None:
        """Start the pipeline, and return once it can be followed. If it cannot start, its source is closed."""
        pipeline = as_pipeline(pipeline)
        async with AsyncExitStack() as held:
            try:
                claim = await self._claim(held, stream_id, _name_of(dialect))
            except BaseException:
                try:
                    await await_shielded(close_unread(pipeline))
                except Exception as error:
                    log_failure("closing the source failed", error)
                raise
            outbox: Outbox[Event] = Outbox(lambda event: len(event.data))
            job = serve(pipeline, outbox, outbox, dialect, "Streams.start()")
            producer = Producer(claim, job, outbox, self._timing, limits_of(self._store))
            self._spawn(held, producer.produce(on_turn), producer)

    def follow(self, stream_id: str, after: str | None = None) -> AsyncGenerator[Event, None]:
        """The events after the one whose id is `after`, or all of them, and then the live ones until the end."""
        return Follower(self._follow(_checked(stream_id), after))

    async def cancel(self, stream_id: str) -> bool:
        """Stop the stream, on whichever worker it runs, and wait for its end. False if it was not running."""
        async with self._open(stream_id) as log:
            run = await patiently(self._timeout, log.request_stop, begun=False)
            # Asked again each time, since a failover may lose the request.
            while run and await patiently(self._timeout, log.request_stop, run):
                await asyncio.sleep(_POLL)
        return run is not None

    async def saved(self, stream_id: str) -> bool:
        """Whether the stream has ended and its `on_turn` has returned. It waits only between those two moments."""
        async with self._open(stream_id) as log:
            while page := await patiently(self._timeout, log.read, PAST_THE_END, begun=False):
                if page.state not in ("ended", "saving"):
                    return page.state == "over"
                await asyncio.sleep(_POLL)
        return False

    async def aclose(self) -> None:
        """Cancel the streams that run in this process, and wait for their `on_turn`."""
        for producer in self._producers():
            producer.cancel()
        await self._wait(None)

    @asynccontextmanager
    async def closing_on_signal(self, *, grace: float = 0.0) -> AsyncIterator[None]:
        """For a server's lifespan. At SIGTERM or SIGINT it lets readers go, so that the server need not wait for them.

        This process's streams are cancelled at the signal, or else get `grace` seconds from the end of the block.
        """
        require_positive(grace=grace or None)

        def let_readers_go() -> None:
            cancelled = [] if grace else self._producers()
            for producer in cancelled:
                producer.cancel()
            self._spared = {producer.run for producer in cancelled}
            for feed in self._feeds.values():
                self._send_away(feed)

        try:
            with on_exit_signal(let_readers_go):
                yield
            await self._wait(grace)
        finally:
            await self.aclose()
            self._spared = None

    def _open(self, id: str) -> AbstractAsyncContextManager[Log]:
        return open_log(self._store, _checked(id), self._timeout)

    async def _claim(self, held: AsyncExitStack, id: str, dialect: str) -> Claim:
        log, run = await held.enter_async_context(self._open(id)), token_hex(8)

        async def give_back() -> None:
            with suppress(EssesseyError):  # then the lease frees the id
                await patiently(self._timeout, log.delete, run)

        try:
            replaced = await patiently(self._timeout, log.create, run, dialect, begun=False)
        except asyncio.CancelledError:
            # The request may have arrived. A store that is slow to undo it must not hold up the cancel.
            await asyncio.wait([self._spawn(held, give_back())], timeout=self._timing.beat)
            raise
        if replaced is None:
            raise StreamRunningError("A stream with this id is running. Follow it, cancel it, or use another id.")
        return Claim(log, run, dialect, replaced)

    def _spawn(
        self, held: AsyncExitStack, work: Awaitable[None], producer: Producer | None = None
    ) -> asyncio.Task[None]:
        """Do the work in a task, which takes over what is `held`."""

        async def run(held: AsyncExitStack) -> None:
            async with held:
                await work

        task = asyncio.create_task(run(held.pop_all()))
        self._tasks[task] = producer
        task.add_done_callback(self._tasks.pop)
        return task

    def _producers(self) -> list[Producer]:
        return [producer for producer in self._tasks.values() if producer]

    async def _wait(self, seconds: float | None) -> None:
        for producer in self._producers():
            producer.hurry()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    async def _follow(self, id: str, after: str | None) -> AsyncGenerator[Any, None]:
        cursor = _CURSOR.fullmatch(after) if after else None
        if after and not cursor:
            raise ResumeGapError("The cursor is not the id of an event. Follow the stream from its start.")
        run, position, heard = (cursor[1], int(cursor[2]), int(cursor[3] or 0)) if cursor else (None, 0, 0)
        async with self._open(id) as log:
            page = await self._first_page(log, run, position)
            run, dialect, at_the_end = page.run, page.dialect, page.state not in LIVE and position == page.total
            words = len(_last_words(dialect)) if at_the_end and page.state == "dead" else 0
            if heard > words:
                raise ResumeGapError(NO_SUCH_EVENT)
            yield Opening(dialect, at_the_end and heard == words)

            with self._joining(log, page) as (feed, reader):
                del page  # the reader's bound counts it only while it is unread
                may_be_abandoned = self._timing.abandon_after is not None
                while await reader.more():
                    for name, data in reader.pages[0][0]:
                        position += 1
                        yield Event(name, data, f"{run}-{position}")
                        if may_be_abandoned and feed.overdue:
                            with suppress(ResumeGapError):
                                await feed.read(PAST_THE_END)  # a slow reader is a reader, but a store sees only reads
                    reader.drop_page()
        if feed.state == "dead":
            for number, event in list(enumerate(_last_words(dialect), 1))[heard:]:
                yield Event(event.event, event.data, f"{run}-{position}-{number}")

    async def _first_page(self, log: Log, run: str | None, position: int) -> Page:
        # A cursor shows that the run was there. If a failover has just lost all of it, its producer will notice soon.
        deadline = monotonic() + 3 * self._timing.beat
        while True:
            try:
                return await patiently(self._timeout, read_page, log, run, position, position, False, begun=False)
            except ResumeGapError:
                if not (run and log.may_fail_over and monotonic() < deadline):
                    raise
            await asyncio.sleep(self._timing.beat / 4)

    @contextmanager
    def _joining(self, log: Log, page: Page) -> Iterator[tuple[Feed, Reader]]:
        if (feed := self._feeds.get(page.run)) is None:
            feed = self._feeds[page.run] = Feed(log, page, self._timing)
            self._send_away(feed)
        reader = feed.join(page)
        del page
        try:
            yield feed, reader
        finally:
            feed.readers.remove(reader)
            if not feed.readers:
                self._feeds.pop(feed.run).close()

    def _send_away(self, feed: Feed) -> None:
        if self._spared is not None and feed.run not in self._spared:
            feed.leave()


def _name_of(dialect: str | type[Dialect]) -> str:
    wanted = get_dialect(dialect)
    if get_dialect(wanted.name) is not wanted:
        raise PipelineError(f"Readers find a dialect by name, and {wanted.name!r} is another's. Give yours its own.")
    return wanted().name  # made here, so that one that cannot be made fails before the id is taken


def _last_words(dialect: str) -> list[Event]:
    """The ending that a dead producer never wrote. It is not stored, so no id can ever mean two events."""
    sink = MemorySink()
    Publisher(sink, dialect=stored_dialect(dialect)).send_error(FAILED)
    return sink.events


def _checked(stream_id: str) -> str:
    if not isinstance(stream_id, str):
        raise PipelineError(f"A stream id must be a str, not {type(stream_id).__name__}. Convert it with str().")
    return stream_id
