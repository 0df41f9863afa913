"""One run as a worker's readers see it. They share its notifications, and any read that several of them need."""

import asyncio
from collections import deque
from contextlib import ExitStack
from copy import copy
from math import ceil

from .._engine.loops import resolve
from .._sending.serving import ResumeGapError, ShuttingDownError
from .._util.errors import EssesseyError
from ._store import LIVE, PAGE_BYTES, Entry, Lag, Log, Page, Timing, patiently

NO_SUCH_EVENT = "The stream has no event with this id. Follow the stream from its start."
_UNKNOWN = "The stream is unknown, or has expired. Load the saved turn, or ask again."
_TRIMMED = "These events are no longer kept. Load the saved turn, or raise the store's max_bytes."
_PAGE_COST = 512  # about the bytes that a page takes besides its payloads


async def read_page(log: Log, run: str | None, after: int, seen: int, begun: bool) -> Page:
    """The page after `after`, of a run that is known to have had `seen` events."""
    page = await log.read(after)
    if page is None or run not in (None, page.run):
        raise (Lag if begun and log.may_fail_over else ResumeGapError)(NO_SUCH_EVENT if page else _UNKNOWN)
    if page.total < seen:
        raise (Lag if page.state in LIVE and (begun or log.may_fail_over) else ResumeGapError)(NO_SUCH_EVENT)
    if after < page.trimmed:
        raise ResumeGapError(_TRIMMED)
    return page


class Feed:
    def __init__(self, log: Log, page: Page, timing: Timing) -> None:
        self.run, self.state, self.total = page.run, page.state, page.total
        self.readers: set[Reader] = set()
        self.stale = False  # the store may have more than we have heard of
        self.overdue = False  # the store has seen no read from us for a beat
        self.leaving = False
        self._log, self._timing, self._loop = log, timing, asyncio.get_running_loop()
        self._reads: dict[int, asyncio.Future[EssesseyError | None]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._watch = ExitStack()
        if self.state in LIVE:
            self._watch.enter_context(log.watch("events", self._hear))
            self._plan_look()

    def join(self, page: Page) -> "Reader":
        self.readers.add(reader := Reader(self, page.after))
        self._hear(page)
        return reader

    def close(self) -> None:
        self._watch.close()
        if self._timer:
            self._timer.cancel()

    def leave(self) -> None:
        """Readers that would wait for more are sent away instead."""
        self.leaving = True
        self._hear(None)

    async def read(self, after: int) -> None:
        """Offer the page after `after` to every reader."""
        if under_way := self._reads.get(after):
            if error := await asyncio.shield(under_way):
                raise copy(error) from error.__cause__
            return
        done = self._reads[after] = self._loop.create_future()
        self.stale = self.overdue = False
        page, failure = None, None
        try:
            page = await patiently(self._timing.timeout, read_page, self._log, self.run, after, self.total, True)
        except EssesseyError as error:
            failure = error
            raise
        finally:
            del self._reads[after]
            done.set_result(failure)
            self._hear(page)

    def _hear(self, page: Page | None) -> None:
        if page is None or page.run != self.run:
            page, self.stale = None, True
        elif page.total > self.total or (page.total == self.total and self.state in LIVE and page.state != "running"):
            self.state, self.total = page.state, page.total  # a read and a notification may come in either order
        for reader in self.readers:
            reader.offer(page)

    def _plan_look(self) -> None:
        # On a grid, so that many feeds look in one batch.
        step = self._timing.beat / 4
        self._timer = self._loop.call_at((ceil(self._loop.time() / step - 0.5) + 4) * step, self._look)

    def _look(self) -> None:
        if self.state in LIVE:
            self.overdue = True
            self._hear(None)
            self._plan_look()


class Reader:
    """Holds at most a page's worth of events. One that falls further behind reads them from the store later."""

    def __init__(self, feed: Feed, after: int) -> None:
        self.pages: deque[tuple[list[Entry], int]] = deque()
        self._feed, self._end, self._size = feed, after, 0
        self._loop = asyncio.get_running_loop()
        self._waiting: asyncio.Future[None] | None = None

    def offer(self, page: Page | None) -> None:
        if page and 0 <= (have := self._end - page.after) < len(page.events):
            size = page.size + _PAGE_COST
            if not self.pages or self._size + size <= PAGE_BYTES:
                self.pages.append((page.events[have:] if have else page.events, size))
                self._end, self._size = page.after + len(page.events), self._size + size
        resolve(self._waiting)

    def drop_page(self) -> None:
        self._size -= self.pages.popleft()[1]

    async def more(self) -> bool:
        """Wait for a page. False at the end of the run."""
        feed = self._feed
        while not self.pages:
            if self._end < feed.total or (feed.stale and feed.state in LIVE):
                try:
                    await feed.read(self._end)
                except EssesseyError:
                    if feed.state != "running" and self._end == feed.total and not self.pages:
                        return False  # an error now would be a second ending
                    if not self.pages:
                        raise
            elif feed.state not in LIVE:
                return False
            elif feed.leaving:
                raise ShuttingDownError("This worker is shutting down. Follow the stream on another, from the last id.")
            else:
                self._waiting = self._loop.create_future()
                await self._waiting
        return True
