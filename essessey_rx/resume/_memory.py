"""Streams in this process."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from time import monotonic

from .._errors import require_positive
from .._events import Event
from ._store import MAX_BYTES, PAGE, RETENTION, Page, Receipt, Topic, Wake, Watchers


@dataclass(slots=True)
class _Stream:
    run: str
    dialect: str
    lease_until: float
    read_at: float
    state: str = "running"
    stop_wanted: bool = False
    events: dict[int, Event] = field(default_factory=dict)
    total: int = 0
    size: int = 0
    timer: asyncio.TimerHandle | None = None

    @property
    def trimmed(self) -> int:
        return self.total - len(self.events)


class MemoryStore:
    """Keeps a stream for `retention` seconds after its end, and at most its last `max_bytes` of payload."""

    def __init__(self, *, retention: float = RETENTION, max_bytes: int = MAX_BYTES) -> None:
        require_positive(retention=retention, max_bytes=max_bytes)
        self._retention, self._max_bytes = retention, max_bytes
        self._streams: dict[str, _Stream] = {}
        self._watchers = Watchers()

    async def _create(self, id: str, run: str, dialect: str, lease: float) -> bool:
        if (old := self._find(id)) and old.state == "running":
            return old.run == run
        if old and old.timer:
            old.timer.cancel()
        self._streams[id] = _Stream(run, dialect, monotonic() + lease, monotonic())
        self._expire(id)
        return True

    async def _append(
        self, id: str, run: str, after: int, events: list[Event], last: bool, lease: float
    ) -> Receipt | None:
        stream = self._streams.get(id)
        if stream is None or stream.run != run or stream.state == "dead" or after > stream.total:
            return None
        for event in events[stream.total - after :]:
            stream.total += 1
            stream.events[stream.total] = event
            stream.size += len(event.data)
        while stream.size > self._max_bytes and len(stream.events) > 1:
            stream.size -= len(stream.events.pop(stream.trimmed + 1).data)
        stream.lease_until = monotonic() + (0 if last else lease)
        if last:
            stream.state = "over"
            self._expire(id)
        if events or last:
            self._watchers.wake(f"events:{id}")
        return Receipt(stream.stop_wanted, monotonic() - stream.read_at)

    async def _read(self, id: str, after: int) -> Page | None:
        if (stream := self._find(id)) is None:
            return None
        stream.read_at = monotonic()
        numbers = range(after + 1, min(after + PAGE, stream.total) + 1) if after >= stream.trimmed else ()
        events = [stream.events[number] for number in numbers]
        return Page(stream.run, stream.dialect, stream.state, stream.trimmed, stream.total, events)

    async def _request_stop(self, id: str) -> str | None:
        if (stream := self._find(id)) is None or stream.state != "running":
            return None
        stream.stop_wanted = True
        self._watchers.wake(f"stop:{id}")
        return stream.run

    @asynccontextmanager
    async def _watch(self, id: str, topic: Topic, wake: Wake) -> AsyncIterator[None]:
        with self._watchers.watching(f"{topic}:{id}", wake):
            yield

    def _find(self, id: str) -> _Stream | None:
        stream = self._streams.get(id)
        if stream and stream.state == "running" and monotonic() > stream.lease_until:
            stream.state = "dead"
        return stream

    def _expire(self, id: str) -> None:
        """Drop the stream if its time is up, or else come back when it may be."""
        stream = self._streams[id]
        if stream.timer:
            stream.timer.cancel()
        if (left := stream.lease_until + self._retention - monotonic()) > 0:
            stream.timer = asyncio.get_running_loop().call_later(left, self._expire, id)
        else:
            del self._streams[id]
