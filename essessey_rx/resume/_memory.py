"""Streams in this process."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from time import monotonic

from ._store import (
    DEFAULT_MAX_BYTES,
    DEFAULT_RETENTION,
    LIVE_STATES,
    MAX_PAGE_BYTES,
    MAX_PAGE_EVENTS,
    AppendResult,
    EventLog,
    Limits,
    Page,
    State,
    Store,
    StoredEvent,
    Subscriber,
    Topic,
)
from ._subscribers import Subscribers


@dataclass(slots=True)
class _Stream:
    run_id: str
    dialect: str
    lease_until: float
    read_at: float
    state: State = "running"
    stop_requested: bool = False
    events: dict[int, StoredEvent] = field(default_factory=dict)  # by number
    total: int = 0
    size: int = 0
    expiry_timer: asyncio.TimerHandle | None = None

    @property
    def trimmed(self) -> int:
        return self.total - len(self.events)

    def extend(self, events: list[StoredEvent], max_bytes: int) -> None:
        """Add the events, and drop the oldest while there are more than `max_bytes`. The newest always stays."""
        for event in events:
            self.total += 1
            self.events[self.total] = event
            self.size += len(event[1])
        while self.size > max_bytes and len(self.events) > 1:
            _, data = self.events.pop(self.trimmed + 1)
            self.size -= len(data)

    def page(self, after: int) -> Page:
        events: list[StoredEvent] = []
        size = 0
        while len(events) < MAX_PAGE_EVENTS and (event := self.events.get(after + len(events) + 1)):
            _, data = event
            if events and size + len(data) > MAX_PAGE_BYTES:
                break
            events.append(event)
            size += len(data)
        return Page(self.run_id, self.dialect, self.state, self.trimmed, self.total, after, events, size)


class MemoryStore(Store):
    """Keeps a stream for `retention` seconds after its end, and at most its last `max_bytes` of payload."""

    def __init__(self, *, retention: float = DEFAULT_RETENTION, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        super().__init__(retention, max_bytes)
        self._streams: dict[str, _Stream] = {}
        self._subscribers = Subscribers()

    def _open(self, stream_id: str, lease_seconds: float) -> AbstractAsyncContextManager[EventLog]:
        return nullcontext(_MemoryLog(self._streams, self._subscribers, self._limits, stream_id, lease_seconds))


@dataclass(slots=True)
class _MemoryLog:
    """An EventLog. Nothing here loses a write or repeats a call, so it need not check `replacing` or `after`."""

    streams: dict[str, _Stream]
    subscribers: Subscribers
    limits: Limits
    stream_id: str
    lease_seconds: float
    may_fail_over = False

    async def create(self, run_id: str, dialect: str, replacing: str | None = None) -> str | None:
        if previous := self._get_stream():
            if previous.state in LIVE_STATES:
                return None
            await self.delete(previous.run_id)
        now = monotonic()
        self.streams[self.stream_id] = _Stream(run_id, dialect, lease_until=now + self.lease_seconds, read_at=now)
        self._check_expiry()
        return previous.run_id if previous else ""

    async def delete(self, run_id: str) -> None:
        stream = self._get_stream()
        if stream and stream.run_id == run_id and stream.expiry_timer:
            stream.expiry_timer.cancel()
            del self.streams[self.stream_id]

    async def append(self, run_id: str, after: int, events: list[StoredEvent], state: State) -> AppendResult | None:
        stream = self.streams.get(self.stream_id)  # a late producer may go on, if nobody has yet marked it dead
        if stream is None or stream.run_id != run_id or stream.state == "dead":
            return None
        has_changed = bool(events) or state != stream.state
        stream.extend(events, self.limits.max_bytes)
        stream.state = state
        if state in ("over", "unsaved"):
            stream.lease_until = monotonic()  # retention counts from the end of the lease
            self._check_expiry()
        else:
            stream.lease_until = monotonic() + self.lease_seconds
        if has_changed:
            self.subscribers.notify(("events", self.stream_id), stream.page(after))
        return AppendResult(stream.total, stream.stop_requested, monotonic() - stream.read_at)

    async def read(self, after: int) -> Page | None:
        stream = self._get_stream()
        if stream is None:
            return None
        stream.read_at = monotonic()
        return stream.page(after)

    async def request_stop(self, run_id: str = "") -> str | None:
        stream = self._get_stream()
        if stream is None or stream.state not in LIVE_STATES or run_id not in ("", stream.run_id):
            return None
        stream.stop_requested = True
        self.subscribers.notify(("stop", self.stream_id), None)
        return stream.run_id

    @contextmanager
    def subscribe(self, topic: Topic, subscriber: Subscriber) -> Iterator[None]:
        with self.subscribers.subscribe((topic, self.stream_id), subscriber):
            subscriber(None)
            yield

    def _get_stream(self) -> _Stream | None:
        """The stream, marked as dead or unsaved if its producer has let the lease expire."""
        stream = self.streams.get(self.stream_id)
        if stream and stream.state in (*LIVE_STATES, "saving") and monotonic() > stream.lease_until:
            stream.state = "dead" if stream.state == "running" else "unsaved"
        return stream

    def _check_expiry(self) -> None:
        """Drop the stream if its retention is over, or else check again when it may be."""
        stream = self.streams[self.stream_id]
        if stream.expiry_timer:
            stream.expiry_timer.cancel()
        seconds_left = stream.lease_until + self.limits.retention - monotonic()
        if seconds_left > 0:
            stream.expiry_timer = asyncio.get_running_loop().call_later(seconds_left, self._check_expiry)
        else:
            del self.streams[self.stream_id]
