"""The writing side. A Producer writes one run's events to a store, and writes them again if the store loses them."""

from collections import deque
from contextlib import suppress
from math import inf
from time import monotonic
from typing import NamedTuple

from .._model.events import Event, MessageError
from .._sending.outbox import Outbox
from .._sending.run import Job
from .._sending.serving import finish_job
from .._sending.store_errors import ResumeGapError, StoreError
from .._sending.watchdog import Watchdog
from .._sending.writer import OnTurn
from .._util.log import log_failure
from ._retry import retry
from ._store import MAX_PAGE_EVENTS, AppendResult, EventLog, Limits, State, StoredEvent, Timing

_SHUT_DOWN = "The server shut down before the response was complete."
_STREAM_LOST = "The store has lost this stream, or given it up for dead. Start it again."


class Claim(NamedTuple):
    """A run that has been created in the store, and so holds its stream id."""

    log: EventLog
    run_id: str
    dialect: str
    replaced_run_id: str  # the run that had the stream id before, or ""


class Producer:
    def __init__(self, claim: Claim, job: Job, outbox: Outbox[Event], timing: Timing, limits: Limits) -> None:
        self.run_id = claim.run_id
        self._log = claim.log
        self._claim = claim
        self._job = job
        self._outbox = outbox
        self._timing = timing
        self._limits = limits
        self._buffer = _ResendBuffer(timing, limits.max_bytes)
        self._started_at = self._last_write_at = monotonic()
        self._may_linger = True

    def shut_down(self) -> None:
        """End the stream as a failure, since nobody has asked to stop it."""
        self._job.cancel(MessageError(_SHUT_DOWN))

    def stop_lingering(self) -> None:
        """Return as soon as the stream is over, and do not stay in case of a failover."""
        self._may_linger = False
        self._outbox.wake()

    async def produce(self, on_turn: OnTurn) -> None:
        # Waking the outbox leads to an empty write, which renews the lease.
        with Watchdog(self._seconds_to_heartbeat, self._outbox.wake, self._timing.heartbeat):
            state: State | None = None
            try:
                state = await self._write_events(final_state="saving" if on_turn else "over")
            except Exception as error:
                self._job.abort(error)
            finally:
                saved = await self._finish_job(on_turn)
            if state is None:
                return
            with suppress(StoreError, ResumeGapError):  # the stream id may be another run's by now
                if on_turn:
                    state = "over" if saved else "unsaved"
                    await self._write([], state)
                await self._linger(state)

    def _seconds_to_heartbeat(self) -> float:
        return self._last_write_at + self._timing.heartbeat - monotonic()

    async def _write_events(self, final_state: State) -> State:
        """Write each batch until the job is done. Cancel the job if that is requested, or if nobody reads."""
        job, outbox = self._job, self._outbox
        abandon_after = self._timing.abandon_after or inf
        state: State = "running"
        with self._log.subscribe("stop", lambda _: outbox.wake()):
            while state != final_state:
                events = await outbox.next_batch()
                if job.done:
                    state = final_state
                elif job.ended:
                    state = "ended"
                else:
                    state = "running"
                result = await self._write(events, state)
                if result.stop_requested or result.seconds_since_read > abandon_after:
                    job.cancel()
        return state

    async def _finish_job(self, on_turn: OnTurn) -> bool:
        """Returns False if `on_turn` failed."""
        try:
            await finish_job(self._job, on_turn)
        except (Exception, BaseExceptionGroup) as error:
            log_failure("on_turn failed", error)
            return False
        return True

    async def _linger(self, state: State) -> None:
        """A failover may yet lose the ending, so write it again at each heartbeat. Stop well before it expires."""
        deadline = monotonic() + min(self._timing.timeout, self._limits.retention / 2 - self._timing.heartbeat)
        while self._log.may_fail_over and self._may_linger and monotonic() < deadline:
            await self._outbox.next_batch()
            if self._may_linger:
                await self._write([], state)

    async def _write(self, events: list[Event], state: State) -> AppendResult:
        buffer = self._buffer
        after = buffer.total
        stored = buffer.add(events)
        self._last_write_at = monotonic()
        result = await retry(self._timing.timeout, self._log.append, self.run_id, after, stored, state)
        if result is None or result.total < buffer.total:
            result = await self._resend(result, state)
        buffer.trim(self._last_write_at)
        return result

    async def _resend(self, result: AppendResult | None, state: State) -> AppendResult:
        """Send what `result` shows that the store lacks, a page at a time."""
        log, run_id, timeout = self._log, self.run_id, self._timing.timeout
        events, total = list(self._buffer.events), self._buffer.total
        trimmed = total - len(events)
        started_recently = monotonic() < self._started_at + 2 * timeout
        if result is None and log.may_fail_over and not trimmed and started_recently:
            # The new master may never have heard of the run.
            await retry(timeout, log.create, run_id, self._claim.dialect, self._claim.replaced_run_id)
            result = await retry(timeout, log.append, run_id, 0, [], "running")
        while result and result.total >= trimmed:
            start = result.total - trimmed
            page = events[start : start + MAX_PAGE_EVENTS]
            is_last = result.total + len(page) == total
            result = await retry(timeout, log.append, run_id, result.total, page, state if is_last else "running")
            if result and is_last and result.total == total:
                return result
        raise StoreError(_STREAM_LOST)


class _ResendBuffer:
    """The events of about the last `timeout` seconds, up to `max_bytes`, which a new master may lack.

    Older ones are of no use: on a master that lacks them, the lease has expired too.
    """

    def __init__(self, timing: Timing, max_bytes: int) -> None:
        self.events: deque[StoredEvent] = deque()
        self.total = 0  # how many were ever added
        self._timing = timing
        self._max_bytes = max_bytes
        self._size = 0
        # A time and the total at that time, about once a heartbeat, so that an event needs no timestamp.
        self._checkpoints: deque[tuple[float, int]] = deque()
        self._next_trim_at = monotonic()

    def add(self, events: list[Event]) -> list[StoredEvent]:
        """Returns the events in the form that a store takes."""
        stored = []
        for event in events:
            stored.append((event.event, event.data))
            self._size += len(event.data)
        self.events += stored
        self.total += len(stored)
        return stored

    def trim(self, now: float) -> None:
        if now <= self._next_trim_at and self._size <= self._max_bytes:
            return
        self._next_trim_at = now + self._timing.heartbeat
        self._checkpoints.append((now, self.total))
        expired = 0
        while self._checkpoints[0][0] < now - self._timing.timeout:
            _, expired = self._checkpoints.popleft()
        while len(self.events) > self.total - expired or self._size > self._max_bytes:
            _, data = self.events.popleft()
            self._size -= len(data)
