"""Writes one run's events to a store, and writes them again if the store loses them."""

import asyncio
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from .._model.events import Event
from .._sending.run import Job
from .._sending.serving import Outbox, ResumeGapError, StoreError, wind_up
from .._sending.writer import OnTurn
from .._util.log import log_failure
from ._store import PAGE_EVENTS, Entry, Limits, Log, Receipt, State, Timing, patiently

_LOST = "The store has lost this stream, or given it up for dead. Start it again."


class Claim(NamedTuple):
    log: Log
    run: str
    dialect: str
    replaced: str  # the run that had the id before, if any


class Producer:
    def __init__(self, claim: Claim, job: Job, outbox: Outbox[Event], timing: Timing, limits: Limits) -> None:
        self.run, self.cancel = claim.run, job.cancel
        self._claim, self._job, self._outbox, self._timing, self._limits = claim, job, outbox, timing, limits
        self._total = 0
        self._recent: deque[Entry] = deque()  # what a new master may lack
        self._recent_size = 0
        self._totals: deque[tuple[float, int]] = deque()  # at about each beat of the last `timeout` seconds
        self._started_at = self._wrote_at = self._forget_at = monotonic()
        self._may_linger = True
        self._timer: asyncio.TimerHandle

    def hurry(self) -> None:
        """Leave as soon as the stream is over, and do not stay to see it through a failover."""
        self._may_linger = False
        self._outbox.wake()

    async def produce(self, on_turn: OnTurn) -> None:
        self._pulse()
        state: State | None = None
        try:
            try:
                state = await self._record("saving" if on_turn else "over")
            except Exception as error:
                self._job.abort(error)
            finally:
                saved = await self._hand_over(on_turn)
            if state:
                with suppress(StoreError, ResumeGapError):  # the id may be another run's by now
                    if on_turn:
                        await self._write([], state := "over" if saved else "unsaved")
                    await self._linger(state)
        finally:
            self._timer.cancel()

    async def _record(self, last: State) -> State:
        job, outbox, abandon_after = self._job, self._outbox, self._timing.abandon_after or float("inf")
        state: State = "running"
        with self._claim.log.watch("stop", lambda _: outbox.wake()):
            while state != last:
                events = await outbox.take()
                state = last if job.done else "ended" if job.ended else "running"
                receipt = await self._write(events, state)
                if receipt.stop_wanted or receipt.unread_for > abandon_after:
                    job.cancel()
        return state

    async def _hand_over(self, on_turn: OnTurn) -> bool:
        try:
            await wind_up(self._job, on_turn)
        except (Exception, BaseExceptionGroup) as error:
            log_failure("on_turn failed", error)
            return False
        return True

    async def _linger(self, state: State) -> None:
        """A failover may yet undo the ending, so keep looking at it. Stop well before the stream expires."""
        until = monotonic() + min(self._timing.timeout, self._limits.retention / 2 - self._timing.beat)
        while self._claim.log.may_fail_over and self._may_linger and monotonic() < until:
            await self._outbox.take()
            if self._may_linger:
                await self._write([], state)

    async def _write(self, events: list[Event], state: State) -> Receipt:
        after, entries = self._total, []
        for event in events:
            entries.append((event.event, event.data))
            self._recent_size += len(event.data)
        self._recent += entries
        self._total, self._wrote_at = after + len(entries), monotonic()
        receipt = await patiently(self._timing.timeout, self._claim.log.append, self.run, after, entries, state)
        if receipt is None or receipt.total < self._total:
            receipt = await self._write_again(receipt, state)
        if self._wrote_at > self._forget_at or self._recent_size > self._limits.max_bytes:
            self._forget_old_events()
        return receipt

    def _forget_old_events(self) -> None:
        """A master that lacks older ones has let the lease run out anyway."""
        self._totals.append((self._wrote_at, self._total))
        self._forget_at, old = self._wrote_at + self._timing.beat, 0
        while self._totals[0][0] < self._wrote_at - self._timing.timeout:
            _, old = self._totals.popleft()
        while len(self._recent) > self._total - old or self._recent_size > self._limits.max_bytes:
            self._recent_size -= len(self._recent.popleft()[1])

    async def _write_again(self, receipt: Receipt | None, state: State) -> Receipt:
        (log, run, dialect, replaced), timeout = self._claim, self._timing.timeout
        events = list(self._recent)
        forgotten = self._total - len(events)
        is_young = not forgotten and monotonic() < self._started_at + 2 * timeout
        if receipt is None and log.may_fail_over and is_young:  # even the start may be lost
            await patiently(timeout, log.create, run, dialect, replaced)
            receipt = await patiently(timeout, log.append, run, 0, [], "running")
        while receipt and receipt.total >= forgotten:
            page = events[receipt.total - forgotten :][:PAGE_EVENTS]
            is_last = receipt.total + len(page) == self._total
            receipt = await patiently(timeout, log.append, run, receipt.total, page, state if is_last else "running")
            if receipt and is_last and receipt.total == self._total:
                return receipt
        raise StoreError(_LOST)

    def _pulse(self) -> None:
        """One lazy timer, so that an event costs none."""
        if (left := self._wrote_at + self._timing.beat - monotonic()) <= 0:
            self._outbox.wake()
        self._timer = asyncio.get_running_loop().call_later(left if left > 0 else self._timing.beat, self._pulse)
