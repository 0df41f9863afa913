"""What `Streams` needs of a store. None of it is public, so that it can change.

A stream id names at most one `run` at a time. A run's events are numbered from 1. Its producer holds a lease, which
each append renews. Whoever finds the lease run out marks the run dead, for good.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, suppress
from time import monotonic
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from .._sending.serving import ResumeGapError, StoreError
from .._util.errors import MIB, require_positive

T = TypeVar("T")
RETENTION = 600.0
MAX_BYTES = 64 * MIB
PAGE_EVENTS, PAGE_BYTES = 500, 256 * 1024  # a page ends at either, but has room for one event of any size
PAST_THE_END = 10**14
RETRY = 0.1

# A run goes down this list, and may skip steps.
State = Literal[
    "running",
    "ended",  # its ending is stored, and its source is being closed
    "saving",  # no event will follow, and on_turn is at work
    "over",
    "unsaved",  # in place of over: on_turn failed, or the producer died after the ending
    "dead",  # in place of all those: the producer died before the ending
]
LIVE = ("running", "ended")
Topic = Literal["events", "stop"]
Entry = tuple[str, bytes]  # an event's name and payload. Unlike an Event, it costs the garbage collector nothing


class Page(NamedTuple):
    run: str
    dialect: str  # empty in a notification
    state: State
    trimmed: int  # how many events were dropped from the front
    total: int
    after: int
    events: list[Entry]  # some of those that follow number `after`
    size: int


class Receipt(NamedTuple):
    total: int
    stop_wanted: bool
    unread_for: float


Hear = Callable[[Page | None], object]


class Setback(Exception):
    """A call failed, and is safe to repeat. As it is, this one says that the store gave no answer."""


class Refusal(Setback):
    """The store answered, and said no."""


class Lag(Setback):
    """The store lacks what it once had, which the producer may yet send again."""


class Log(Protocol):
    """One stream id in a store. Any call may raise a Setback."""

    @property
    def may_fail_over(self) -> bool:
        """Whether another server, which lacks the last writes, may take this one's place."""

    async def create(self, run: str, dialect: str, replacing: str | None = None) -> str | None:
        """Gives the run that it replaces, or "". None if that is running, or is not the one named in `replacing`."""

    async def delete(self, run: str) -> None: ...

    async def append(self, run: str, after: int, events: list[Entry], state: State) -> Receipt | None:
        """Store what is new of the events that follow number `after`, if the store has all before them.

        None if the run is dead or gone.
        """

    async def read(self, after: int) -> Page | None: ...

    async def request_stop(self, run: str = "") -> str | None:
        """Gives the run that was asked, if one is live. With `run`, no other is asked."""

    def watch(self, topic: Topic, hear: Hear) -> AbstractContextManager[None]:
        """Calls `hear` once it is watching, and on each change: with a page, or with None for "go and look".

        A change may be missed, so callers also look now and then.
        """


class Limits(NamedTuple):
    retention: float
    max_bytes: int


class Store:
    """The base of the public stores. Only the two functions below look inside one."""

    def __init__(self, retention: float, max_bytes: int) -> None:
        require_positive(retention=retention, max_bytes=max_bytes)
        self._limits = Limits(retention, max_bytes)

    def _open(self, id: str, lease: float) -> AbstractAsyncContextManager[Log]:
        raise NotImplementedError


def open_log(store: Store, id: str, lease: float) -> AbstractAsyncContextManager[Log]:
    return store._open(id, lease)


def limits_of(store: Store) -> Limits:
    return store._limits


class Timing(NamedTuple):
    timeout: float
    abandon_after: float | None
    beat: float  # how often a producer shows that it lives, and readers look for what they may have missed


async def patiently(timeout: float, call: Callable[..., Awaitable[T]], *args: Any, begun: bool = True) -> T:
    """Repeat a call through setbacks. Only work that has `begun` has reason to sit out a refusal too."""
    deadline = monotonic() + timeout
    try:
        return await call(*args)  # a store's own calls give up well within the timeout, so this needs no timer
    except Setback as error:
        setback = error
    with suppress(TimeoutError):
        async with asyncio.timeout(deadline - monotonic()):
            while begun or not isinstance(setback, Refusal):
                await asyncio.sleep(RETRY)
                try:
                    return await call(*args)
                except Setback as error:
                    setback = error
    if isinstance(setback, Lag):
        raise ResumeGapError(str(setback))
    lead = "" if isinstance(setback, Refusal) else f"The store did not answer for {timeout} s. "
    raise StoreError(f"{lead}{setback}") from setback.__cause__


class Watchers:
    def __init__(self) -> None:
        self.by_channel: dict[Any, list[Hear]] = {}

    @contextmanager
    def watching(self, channel: object, hear: Hear) -> Iterator[None]:
        hearers = self.by_channel.setdefault(channel, [])
        hearers.append(hear)
        try:
            yield
        finally:
            hearers.remove(hear)
            if not hearers:
                del self.by_channel[channel]

    def tell(self, channel: object, page: Page | None) -> None:
        for hear in self.by_channel.get(channel, ()):
            hear(page)
