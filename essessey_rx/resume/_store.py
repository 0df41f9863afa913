"""What `Streams` needs of a store. None of it is public, so that it can change.

A stream id can be used again, so each start of it is a *run*, with a random `run_id`. An id names at most one run at a
time. A run's events are numbered from 1. Its producer holds a lease, which each append renews. Whoever finds that the
lease has expired marks the run dead, for good.
"""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Literal, NamedTuple, Protocol

from .._util.errors import MIB, require_positive

DEFAULT_RETENTION = 600.0
DEFAULT_MAX_BYTES = 64 * MIB
# A page ends at either limit, but always has room for one event.
MAX_PAGE_EVENTS = 500
MAX_PAGE_BYTES = 256 * 1024
PAST_THE_END = 10**14  # a read after this event number gives the run's state and no events

# A run goes down this list, and may skip steps.
State = Literal[
    "running",
    "ended",  # its ending is stored, and its source is being closed
    "saving",  # no event will follow, and on_turn is running
    "over",
    "unsaved",  # in place of over: on_turn failed, or the producer died after the ending
    "dead",  # in place of all those: the producer died before the ending
]
LIVE_STATES = ("running", "ended")  # those in which readers wait for more
Topic = Literal["events", "stop"]  # readers subscribe to the first, and the producer to the second
StoredEvent = tuple[str, bytes]  # name and payload. Unlike an Event, it costs the garbage collector nothing


class Page(NamedTuple):
    """Some consecutive events, and the state of their run."""

    run_id: str
    dialect: str  # empty in a notification
    state: State
    trimmed: int  # how many events were dropped from the front of the run
    total: int  # how many events the run has had, with those dropped
    after: int  # the number of the event before the first in `events`
    events: list[StoredEvent]
    size: int  # in bytes


class AppendResult(NamedTuple):
    total: int  # how many events the store now has of the run. Fewer than were sent, if it has lost some
    stop_requested: bool
    seconds_since_read: float


# Gets the new events, or None if something may have changed and the store must be read to find out.
Subscriber = Callable[[Page | None], object]


class EventLog(Protocol):
    """One stream id in a store. Any call may raise a RetryableStoreError."""

    @property
    def may_fail_over(self) -> bool:
        """Whether another server, which lacks the last writes, may take this one's place."""

    async def create(self, run_id: str, dialect: str, replacing: str | None = None) -> str | None:
        """Start a run. Returns the id of the run that it replaces, or "" if there was none.

        Returns None, and starts nothing, if the present run is live, or is not the one named in `replacing`.
        """

    async def delete(self, run_id: str) -> None: ...

    async def append(self, run_id: str, after: int, events: list[StoredEvent], state: State) -> AppendResult | None:
        """Store the events that follow number `after`. Returns None if the run is dead or gone.

        It is safe to repeat: events that the store has are skipped. If it lacks earlier ones, none is stored.
        """

    async def read(self, after: int) -> Page | None:
        """The page that follows event number `after`, or None if the stream is unknown."""

    async def request_stop(self, run_id: str = "") -> str | None:
        """Ask the live run to stop, and return its id. Returns None if there is none, or if it is not `run_id`."""

    def subscribe(self, topic: Topic, subscriber: Subscriber) -> AbstractContextManager[None]:
        """Calls `subscriber` once the subscription is in effect, and then on each change.

        A notification may be lost, so callers also poll.
        """


class Limits(NamedTuple):
    retention: float
    max_bytes: int


class Timing(NamedTuple):
    timeout: float
    abandon_after: float | None
    heartbeat: float  # seconds between an idle producer's writes, and between readers' polls


class Store:
    """The base of the public stores. They have no public members, so the package uses the two functions below."""

    def __init__(self, retention: float, max_bytes: int) -> None:
        require_positive(retention=retention, max_bytes=max_bytes)
        self._limits = Limits(retention, max_bytes)

    def _open(self, stream_id: str, lease_seconds: float) -> AbstractAsyncContextManager[EventLog]:
        raise NotImplementedError


def open_log(store: Store, stream_id: str, lease_seconds: float) -> AbstractAsyncContextManager[EventLog]:
    return store._open(stream_id, lease_seconds)


def limits_of(store: Store) -> Limits:
    return store._limits
