"""The reading side. A worker's readers of one run share a Feed: one subscription, and any read that several need."""

import asyncio
from collections import deque
from contextlib import ExitStack
from copy import copy
from functools import partial
from math import ceil

from .._engine.loops import resolve
from .._sending.store_errors import ResumeGapError, ShuttingDownError
from .._util.errors import EssesseyError
from ._retry import EventsMissingError, retry
from ._store import LIVE_STATES, MAX_PAGE_BYTES, EventLog, Page, StoredEvent, Timing

NO_SUCH_EVENT = "The stream has no event with this id. Follow the stream from its start."
_UNKNOWN_STREAM = "The stream is unknown, or has expired. Load the saved turn, or ask again."
_TRIMMED = "These events are no longer kept. Load the saved turn, or raise the store's max_bytes."
_PAGE_OVERHEAD = 512  # about the bytes that a page takes besides its payloads
_POLL_SLOTS = 4  # how many moments in each heartbeat a poll can fall on


async def read_page(log: EventLog, run_id: str | None, after: int, known_total: int, mid_stream: bool) -> Page:
    """The page after event number `after`, of a run that is known to have had `known_total` events.

    `mid_stream` says that we have read the run from the store before, and do not know of it only from a client's
    cursor. Where what is missing may come back, the error is an EventsMissingError, so that the read is retried.
    """
    page = await log.read(after)
    if page is None or run_id not in (None, page.run_id):
        message = _UNKNOWN_STREAM if page is None else NO_SUCH_EVENT
        if mid_stream and log.may_fail_over:
            raise EventsMissingError(message)
        raise ResumeGapError(message)
    if page.total < known_total:
        if page.state in LIVE_STATES and (mid_stream or log.may_fail_over):
            raise EventsMissingError(NO_SUCH_EVENT)
        raise ResumeGapError(NO_SUCH_EVENT)
    if after < page.trimmed:
        raise ResumeGapError(_TRIMMED)
    return page


class Feed:
    """What this worker knows of one run. It offers each page to all its readers, whether read or notified."""

    def __init__(self, log: EventLog, first_page: Page, timing: Timing) -> None:
        self.run_id = first_page.run_id
        self.state = first_page.state
        self.total = first_page.total
        self.readers: set[Reader] = set()
        self.stale = False  # the store may have more than `state` and `total` say
        self.poll_due = False  # a poll came due, and nobody has read the store since
        self.shutting_down = False
        self._log = log
        self._timing = timing
        self._loop = asyncio.get_running_loop()
        self._pending_reads: dict[int, asyncio.Future[EssesseyError | None]] = {}  # by `after`
        self._poll_timer: asyncio.TimerHandle | None = None
        self._subscription = ExitStack()
        if self.state in LIVE_STATES:
            self._subscription.enter_context(log.subscribe("events", self._on_page))
            self._schedule_poll()

    def add_reader(self, first_page: Page) -> "Reader":
        reader = Reader(self, first_page.after)
        self.readers.add(reader)
        self._on_page(first_page)
        return reader

    def close(self) -> None:
        self._subscription.close()
        if self._poll_timer:
            self._poll_timer.cancel()

    def shut_down(self) -> None:
        """From now on, a reader that would wait for more gets a ShuttingDownError."""
        self.shutting_down = True
        self._on_page(None)

    async def read(self, after: int) -> None:
        """Read the page after event number `after`, or wait for the reader that is already doing so."""
        if pending := self._pending_reads.get(after):
            if shared_error := await asyncio.shield(pending):
                raise copy(shared_error) from shared_error.__cause__  # a copy, for a traceback of its own
            return
        pending = self._pending_reads[after] = self._loop.create_future()
        self.stale = self.poll_due = False
        page, failure = None, None
        try:
            read = partial(read_page, self._log, self.run_id, after, known_total=self.total, mid_stream=True)
            page = await retry(self._timing.timeout, read)
        except EssesseyError as error:
            failure = error
            raise
        finally:
            del self._pending_reads[after]
            pending.set_result(failure)
            self._on_page(page)

    def _on_page(self, page: Page | None) -> None:
        if page is None or page.run_id != self.run_id:
            page = None
            self.stale = True
        # A read and a notification may come in either order, so only a page that is further on counts.
        elif page.total > self.total:
            self.state, self.total = page.state, page.total
        elif page.total == self.total and self.state in LIVE_STATES and page.state != "running":
            self.state = page.state
        for reader in self.readers:
            reader.offer(page)

    def _schedule_poll(self) -> None:
        # A heartbeat from now, rounded to the nearest slot, so that many feeds poll in one batch.
        slot_seconds = self._timing.heartbeat / _POLL_SLOTS
        nearest_slot = ceil(self._loop.time() / slot_seconds - 0.5)
        self._poll_timer = self._loop.call_at((nearest_slot + _POLL_SLOTS) * slot_seconds, self._poll)

    def _poll(self) -> None:
        """Wake the readers, one of which then reads the store, in case a notification was lost."""
        if self.state in LIVE_STATES:
            self.poll_due = True
            self._on_page(None)
            self._schedule_poll()


class Reader:
    """One follower's buffer, of at most a page's worth. One that falls further behind reads from the store later."""

    def __init__(self, feed: Feed, after: int) -> None:
        self.pages: deque[tuple[list[StoredEvent], int]] = deque()  # the events of each, and its size
        self._feed = feed
        self._position = after  # the number of the last event that was buffered
        self._size = 0
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None

    def offer(self, page: Page | None) -> None:
        """Buffer the page, if it has the next event and there is room. Wake the reader in any case."""
        if page:
            overlap = self._position - page.after
            size = page.size + _PAGE_OVERHEAD
            has_room = not self.pages or self._size + size <= MAX_PAGE_BYTES
            if has_room and 0 <= overlap < len(page.events):
                self.pages.append((page.events[overlap:] if overlap else page.events, size))
                self._position = page.after + len(page.events)
                self._size += size
        resolve(self._waiter)

    def peek_page(self) -> list[StoredEvent]:
        """The oldest page, which counts towards the buffer's size until `drop_page`."""
        events, _ = self.pages[0]
        return events

    def drop_page(self) -> None:
        _, size = self.pages.popleft()
        self._size -= size

    async def wait_for_page(self) -> bool:
        """Wait until `pages` has one. Returns False at the end of the run."""
        feed = self._feed
        while not self.pages:
            if self._position < feed.total or (feed.stale and feed.state in LIVE_STATES):
                try:
                    await feed.read(self._position)
                except EssesseyError:
                    if self.pages:
                        return True  # a notification brought events meanwhile
                    if feed.state != "running" and self._position == feed.total:
                        return False  # the reader has had the ending, and an error would be a second one
                    raise
            elif feed.state not in LIVE_STATES:
                return False
            elif feed.shutting_down:
                raise ShuttingDownError("This worker is shutting down. Follow the stream on another, from the last id.")
            else:
                self._waiter = self._loop.create_future()
                await self._waiter
        return True
