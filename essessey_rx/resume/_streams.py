"""Runs pipelines into a store, and reads them back from any point."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from secrets import token_hex
from time import monotonic
from typing import Any, NamedTuple

from .._engine.closing import await_shielded, close_unread
from .._engine.pipeline import Source, as_pipeline
from .._formats._base.dialect import Dialect
from .._formats.table import get_dialect, get_dialect_to_store
from .._model.events import FAILED, RECAP, UNNAMED, Event
from .._sending.follower import Follower, StreamInfo, get_stored_dialect
from .._sending.outbox import Outbox
from .._sending.publisher import Publisher
from .._sending.serving import start_job
from .._sending.sinks import MemorySink
from .._sending.store_errors import ResumeGapError, StreamRunningError
from .._sending.writer import OnTurn
from .._util.errors import EssesseyError, PipelineError, require_positive
from .._util.log import log_failure
from ._feed import NO_SUCH_EVENT, Feed, Reader, read_page
from ._memory import MemoryStore
from ._producer import Claim, Producer
from ._retry import RETRY_DELAY, retry
from ._signals import on_exit_signal
from ._store import LIVE_STATES, PAST_THE_END, EventLog, Page, State, Store, Timing, limits_of, open_log

_CURSOR = re.compile(r"(?P<run_id>[0-9a-f]{16})-(?P<position>[1-9][0-9]{0,13}|0)(?:-(?P<ending_position>[1-9]))?")
_POLL_INTERVAL = RETRY_DELAY / 4


class _Cursor(NamedTuple):
    """How far a reader has got. As text, it is the id of the last event that the reader had."""

    run_id: str | None = None
    position: int = 0  # the number of the last stored event
    ending_position: int = 0  # how many events it has had of a dead run's ending, which is not stored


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
        heartbeat = min(1.0, timeout / 5, (abandon_after or timeout) / 3)
        self._timing = Timing(timeout, abandon_after, heartbeat)
        self._tasks: dict[asyncio.Task[None], Producer | None] = {}
        self._feeds: dict[str, Feed] = {}  # by run id
        # None until a shutdown. Then it has the runs that the shutdown cancelled, whose readers stay for the ending.
        self._cancelled_at_shutdown: set[str] | None = None

    async def start(
        self, stream_id: str, pipeline: Source, *, dialect: str | type[Dialect] = "essessey", on_turn: OnTurn = None
    ) -> None:
        """Start the pipeline, and return once it can be followed. If it cannot start, its source is closed."""
        pipeline = as_pipeline(pipeline)
        async with AsyncExitStack() as stack:
            try:
                claim = await self._claim(stack, stream_id, _dialect_name(dialect))
            except BaseException:
                try:
                    await await_shielded(close_unread(pipeline))
                except Exception as error:
                    log_failure("closing the source failed", error)
                raise
            outbox: Outbox[Event] = Outbox(lambda event: len(event.data))
            job = start_job(pipeline, outbox, outbox, get_dialect_to_store(dialect), "Streams.start()")
            producer = Producer(claim, job, outbox, self._timing, limits_of(self._store))
            self._spawn(stack, producer.produce(on_turn), producer)

    def follow(self, stream_id: str, after: str | None = None, *, replay: bool = False) -> AsyncGenerator[Event, None]:
        """The events after the one whose id is `after`, or all of them, and then the live ones until the end.

        `replay` is for `useChat`'s resume, which starts the message anew: it gets what the message had before too.
        """
        return Follower(self._follow(_check_stream_id(stream_id), after, replay))

    async def cancel(self, stream_id: str) -> bool:
        """Stop the stream, on whichever worker it runs, and wait for its end. False if it was not running."""
        async with self._open(stream_id) as log:
            run_id = await retry(self._timeout, log.request_stop, retry_refusals=False)
            # Wait by repeating the request, since a failover may lose it.
            while run_id and await retry(self._timeout, log.request_stop, run_id):
                await asyncio.sleep(_POLL_INTERVAL)
        return run_id is not None

    async def running(self, stream_id: str) -> bool:
        """Whether the stream has yet to end, on whichever worker it runs."""
        async with self._open(stream_id) as log:
            return await self._state(log) == "running"

    async def saved(self, stream_id: str) -> bool:
        """Whether the stream has ended and its `on_turn` has returned. It waits only between those two moments."""
        async with self._open(stream_id) as log:
            while (state := await self._state(log)) in ("ended", "saving"):
                await asyncio.sleep(_POLL_INTERVAL)
        return state == "over"

    async def aclose(self) -> None:
        """End the streams that run in this process with an error, and wait for their `on_turn`."""
        for producer in self._producers():
            producer.shut_down()
        await self._wait_for_tasks(timeout=None)

    @asynccontextmanager
    async def closing_on_signal(self, *, grace: float = 0.0) -> AsyncIterator[None]:
        """For a server's lifespan. At SIGTERM or SIGINT it lets readers go, so that the server need not wait for them.

        This process's streams are cancelled at the signal, or else get `grace` seconds from the end of the block.
        """
        require_positive(grace=grace or None)

        def start_shutdown() -> None:
            cancelled = [] if grace else self._producers()
            for producer in cancelled:
                producer.shut_down()
            self._cancelled_at_shutdown = {producer.run_id for producer in cancelled}
            for feed in self._feeds.values():
                self._disconnect_if_shutting_down(feed)

        try:
            with on_exit_signal(start_shutdown):
                yield
            await self._wait_for_tasks(timeout=grace)
        finally:
            await self.aclose()
            self._cancelled_at_shutdown = None

    def _open(self, stream_id: str) -> AbstractAsyncContextManager[EventLog]:
        return open_log(self._store, _check_stream_id(stream_id), lease_seconds=self._timeout)

    async def _state(self, log: EventLog) -> State | None:
        page = await retry(self._timeout, log.read, PAST_THE_END, retry_refusals=False)
        return page.state if page else None

    async def _create(self, log: EventLog, run_id: str, dialect: str) -> str | None:
        """A client that has had a run's ending may post again at once, while that run is still closing its source."""
        create = partial(retry, self._timeout, log.create, run_id, dialect, retry_refusals=False)
        deadline = monotonic() + self._timing.heartbeat
        while (replaced_run_id := await create()) is None:
            if monotonic() >= deadline or await self._state(log) == "running":
                break
            await asyncio.sleep(_POLL_INTERVAL)
        return replaced_run_id

    async def _claim(self, stack: AsyncExitStack, stream_id: str, dialect: str) -> Claim:
        """Create a run under the stream id. Its log stays open on `stack`."""
        log = await stack.enter_async_context(self._open(stream_id))
        run_id = token_hex(8)

        async def release() -> None:
            with suppress(EssesseyError):  # then the stream id is free when the lease expires
                await retry(self._timeout, log.delete, run_id)

        try:
            replaced_run_id = await self._create(log, run_id, dialect)
        except asyncio.CancelledError:
            # The request may have arrived. A store that is slow to undo it must not hold up the cancel.
            await asyncio.wait([self._spawn(stack, release())], timeout=self._timing.heartbeat)
            raise
        if replaced_run_id is None:
            raise StreamRunningError("A stream with this id is running. Follow it, cancel it, or use another id.")
        return Claim(log, run_id, dialect, replaced_run_id)

    def _spawn(
        self, stack: AsyncExitStack, work: Awaitable[None], producer: Producer | None = None
    ) -> asyncio.Task[None]:
        """Await `work` in a task, which takes over all that is open on `stack`, and closes it at the end."""

        async def run(own_stack: AsyncExitStack) -> None:
            async with own_stack:
                await work

        task = asyncio.create_task(run(stack.pop_all()))
        self._tasks[task] = producer
        task.add_done_callback(self._tasks.pop)
        return task

    def _producers(self) -> list[Producer]:
        return [producer for producer in self._tasks.values() if producer]

    async def _wait_for_tasks(self, timeout: float | None) -> None:
        for producer in self._producers():
            producer.stop_lingering()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    async def _follow(self, stream_id: str, after: str | None, replay: bool) -> AsyncGenerator[Any, None]:
        """Yields what a Follower takes: a StreamInfo, and then the events."""
        cursor = _parse_cursor(after)
        async with self._open(stream_id) as log:
            page = await self._read_first_page(log, cursor)
            run_id, dialect, position = page.run_id, page.dialect, cursor.position
            yield _stream_info(page, cursor)

            with self._join_feed(log, page) as (feed, reader):
                del page  # or it would stay in memory for as long as the reader does
                may_be_abandoned = self._timing.abandon_after is not None
                while await reader.wait_for_page():
                    for name, data in reader.peek_page():
                        position += 1
                        if name != RECAP:
                            yield Event(name, data, f"{run_id}-{position}")
                        elif replay:
                            yield Event(UNNAMED, data, f"{run_id}-{position}")
                        if may_be_abandoned and feed.poll_due:
                            # The store knows of readers only by their reads, and a slow one may need none for long.
                            with suppress(ResumeGapError):
                                await feed.read(PAST_THE_END)
                    reader.drop_page()
        if feed.state == "dead":
            for number, event in enumerate(_dead_run_ending(dialect), 1):
                if number > cursor.ending_position:
                    yield Event(event.event, event.data, f"{run_id}-{position}-{number}")

    async def _read_first_page(self, log: EventLog, cursor: _Cursor) -> Page:
        read = partial(read_page, log, cursor.run_id, cursor.position, known_total=cursor.position, mid_stream=False)
        deadline = monotonic() + 3 * self._timing.heartbeat
        while True:
            try:
                return await retry(self._timeout, read, retry_refusals=False)
            except ResumeGapError:
                # A cursor shows that the run existed. If a failover has just lost it, its producer will resend it.
                may_come_back = cursor.run_id is not None and log.may_fail_over
                if not may_come_back or monotonic() >= deadline:
                    raise
            await asyncio.sleep(self._timing.heartbeat / 4)

    @contextmanager
    def _join_feed(self, log: EventLog, page: Page) -> Iterator[tuple[Feed, Reader]]:
        """The first reader of a run opens its feed, and the last closes it."""
        feed = self._feeds.get(page.run_id)
        if feed is None:
            feed = self._feeds[page.run_id] = Feed(log, page, self._timing)
            self._disconnect_if_shutting_down(feed)
        reader = feed.add_reader(page)
        del page  # as in _follow
        try:
            yield feed, reader
        finally:
            feed.readers.remove(reader)
            if not feed.readers:
                self._feeds.pop(feed.run_id).close()

    def _disconnect_if_shutting_down(self, feed: Feed) -> None:
        if self._cancelled_at_shutdown is not None and feed.run_id not in self._cancelled_at_shutdown:
            feed.shut_down()


def _parse_cursor(after: str | None) -> _Cursor:
    if not after:
        return _Cursor()
    match = _CURSOR.fullmatch(after)
    if not match:
        raise ResumeGapError("The cursor is not the id of an event. Follow the stream from its start.")
    return _Cursor(match["run_id"], int(match["position"]), int(match["ending_position"] or 0))


def _stream_info(page: Page, cursor: _Cursor) -> StreamInfo:
    has_all_stored = page.state not in LIVE_STATES and cursor.position == page.total
    ending_length = len(_dead_run_ending(page.dialect)) if has_all_stored and page.state == "dead" else 0
    if cursor.ending_position > ending_length:
        raise ResumeGapError(NO_SUCH_EVENT)
    return StreamInfo(page.dialect, exhausted=has_all_stored and cursor.ending_position == ending_length)


def _dead_run_ending(dialect: str) -> list[Event]:
    """The ending that a dead producer never wrote. It is not stored, so no id can ever mean two events."""
    sink = MemorySink()
    Publisher(sink, dialect=get_stored_dialect(dialect)).send_error(FAILED)
    return sink.events


def _dialect_name(dialect: str | type[Dialect]) -> str:
    dialect_class = get_dialect(dialect)
    if get_dialect(dialect_class.name) is not dialect_class:
        raise PipelineError(
            f"Readers find a dialect by name, and {dialect_class.name!r} is another's. Give yours its own."
        )
    return dialect_class().name  # an instance, so that a constructor that raises does so before the id is taken


def _check_stream_id(stream_id: str) -> str:
    if not isinstance(stream_id, str):
        raise PipelineError(f"A stream id must be a str, not {type(stream_id).__name__}. Convert it with str().")
    return stream_id
