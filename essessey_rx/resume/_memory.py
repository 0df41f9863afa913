"""Streams in this process."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from time import monotonic

from ._store import (
    LIVE,
    MAX_BYTES,
    PAGE_BYTES,
    PAGE_EVENTS,
    RETENTION,
    Entry,
    Hear,
    Limits,
    Log,
    Page,
    Receipt,
    State,
    Store,
    Topic,
    Watchers,
)


@dataclass(slots=True)
class _Stream:
    run: str
    dialect: str
    lease_until: float
    read_at: float
    state: State = "running"
    stop_wanted: bool = False
    events: dict[int, Entry] = field(default_factory=dict)
    total: int = 0
    size: int = 0
    timer: asyncio.TimerHandle | None = None

    @property
    def trimmed(self) -> int:
        return self.total - len(self.events)

    def page(self, after: int) -> Page:
        events: list[Entry] = []
        size = 0
        while len(events) < PAGE_EVENTS and (event := self.events.get(after + len(events) + 1)):
            if events and size + len(event[1]) > PAGE_BYTES:
                break
            events.append(event)
            size += len(event[1])
        return Page(self.run, self.dialect, self.state, self.trimmed, self.total, after, events, size)


class MemoryStore(Store):
    """Keeps a stream for `retention` seconds after its end, and at most its last `max_bytes` of payload."""

    def __init__(self, *, retention: float = RETENTION, max_bytes: int = MAX_BYTES) -> None:
        super().__init__(retention, max_bytes)
        self._streams: dict[str, _Stream] = {}
        self._watchers = Watchers()

    def _open(self, id: str, lease: float) -> AbstractAsyncContextManager[Log]:
        return nullcontext(_MemoryLog(self._streams, self._watchers, self._limits, id, lease))


@dataclass(slots=True)
class _MemoryLog:
    streams: dict[str, _Stream]
    watchers: Watchers
    limits: Limits
    id: str
    lease: float
    may_fail_over = False

    async def create(self, run: str, dialect: str, replacing: str | None = None) -> str | None:
        if old := self._find():
            if old.state in LIVE:
                return None
            await self.delete(old.run)
        self.streams[self.id] = _Stream(run, dialect, monotonic() + self.lease, monotonic())
        self._expire()
        return old.run if old else ""

    async def delete(self, run: str) -> None:
        if (stream := self._find()) and stream.run == run and stream.timer:
            stream.timer.cancel()
            del self.streams[self.id]

    async def append(self, run: str, after: int, events: list[Entry], state: State) -> Receipt | None:
        stream = self.streams.get(self.id)
        if stream is None or stream.run != run or stream.state == "dead":
            return None
        for event in events:
            stream.total += 1
            stream.events[stream.total] = event
            stream.size += len(event[1])
        while stream.size > self.limits.max_bytes and len(stream.events) > 1:
            stream.size -= len(stream.events.pop(stream.trimmed + 1)[1])
        is_last, is_news = state in ("over", "unsaved"), events or state != stream.state
        stream.state, stream.lease_until = state, monotonic() + (0 if is_last else self.lease)
        if is_last:
            self._expire()
        if is_news:
            self.watchers.tell(("events", self.id), stream.page(after))
        return Receipt(stream.total, stream.stop_wanted, monotonic() - stream.read_at)

    async def read(self, after: int) -> Page | None:
        if (stream := self._find()) is None:
            return None
        stream.read_at = monotonic()
        return stream.page(after)

    async def request_stop(self, run: str = "") -> str | None:
        if (stream := self._find()) is None or stream.state not in LIVE or run not in ("", stream.run):
            return None
        stream.stop_wanted = True
        self.watchers.tell(("stop", self.id), None)
        return stream.run

    @contextmanager
    def watch(self, topic: Topic, hear: Hear) -> Iterator[None]:
        with self.watchers.watching((topic, self.id), hear):
            hear(None)
            yield

    def _find(self) -> _Stream | None:
        stream = self.streams.get(self.id)
        if stream and stream.state in (*LIVE, "saving") and monotonic() > stream.lease_until:
            stream.state = "dead" if stream.state == "running" else "unsaved"
        return stream

    def _expire(self) -> None:
        """Drop the stream if its time is up, or else come back when it may be."""
        stream = self.streams[self.id]
        if stream.timer:
            stream.timer.cancel()
        if (left := stream.lease_until + self.limits.retention - monotonic()) > 0:
            stream.timer = asyncio.get_running_loop().call_later(left, self._expire)
        else:
            del self.streams[self.id]
