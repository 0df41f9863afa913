"""What `Streams` needs of a store. The methods are private, so that they can change.

A stream id names at most one `run` at a time. A run's events are numbered from 1. Its producer holds a lease, which
each append renews. Whoever finds the lease run out marks the run dead, for good.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Literal, NamedTuple, Protocol

from .._errors import MIB
from .._events import Event

RETENTION = 600.0
MAX_BYTES = 64 * MIB
PAGE = 500
Topic = Literal["events", "stop"]
Wake = Callable[[], object]


class Page(NamedTuple):
    run: str
    dialect: str
    state: str  # running, over or dead
    trimmed: int  # how many events were dropped from the front
    total: int
    events: list[Event]


class Receipt(NamedTuple):
    stop_wanted: bool
    unread_for: float


class Store(Protocol):
    """Any call may raise StoreError, and is safe to repeat."""

    async def _create(self, id: str, run: str, dialect: str, lease: float) -> bool:
        """False if another run of this id is still running."""

    async def _append(
        self, id: str, run: str, after: int, events: list[Event], last: bool, lease: float
    ) -> Receipt | None:
        """Store what is new of the events that follow number `after`. None if the run, or part of it, is gone."""

    async def _read(self, id: str, after: int) -> Page | None: ...

    async def _request_stop(self, id: str) -> str | None:
        """Gives the run that was asked, if one is running."""

    def _watch(self, id: str, topic: Topic, wake: Wake) -> AbstractAsyncContextManager[None]:
        """Calls `wake` on a change. One may be missed, so callers also look now and then."""


class Watchers:
    def __init__(self) -> None:
        self.by_channel: dict[str, set[Wake]] = {}

    @contextmanager
    def watching(self, channel: str, wake: Wake) -> Iterator[None]:
        wakes = self.by_channel.setdefault(channel, set())
        wakes.add(wake)
        try:
            yield
        finally:
            wakes.discard(wake)
            if not wakes:
                del self.by_channel[channel]

    def wake(self, channel: str) -> None:
        for wake in self.by_channel.get(channel, ()):
            wake()
