"""The right to answer a conversation. Every write checks it, so a worker that has lost it can change nothing."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from .._model.turn import Turn
from .._sending.store_errors import StoreError
from ._database import Database, UnreachableError
from ._steps import StepWriter
from ._tables import encode
from ._thread import Place, Thread

_RETRY_DELAY = 0.1  # seconds


class Claim:
    def __init__(self, database: Database, key: str, token: str, lease: float, place: Place) -> None:
        self.token, self._place, self.is_used = token, place, False
        self._database, self._key, self._lease = database, key, lease
        self._steps, self._one_step = StepWriter(), asyncio.Lock()
        self._unstored: list[tuple[int, str]] = []  # a step that was cancelled has parts which the next one needs

    async def keep(self) -> None:
        """Renew the claim until this is cancelled. Raises StoreError once it is lost."""
        while True:
            await asyncio.sleep(self._lease / 3)
            with suppress(UnreachableError):
                await self._write(lambda thread: thread.renew(self.token, self._lease))

    async def store_step(self, turn_so_far: Callable[[], Turn]) -> None:
        async with self._one_step:
            if body := self._steps.step(turn_so_far()):
                self._unstored.append((self._steps.count, body))
            if steps := self._unstored.copy():
                await self._write(lambda thread: all(thread.add_step(self.token, self._lease, *each) for each in steps))
                self._unstored.clear()

    async def finish(self, turn: Turn) -> None:
        body, has_steps = encode(turn.to_dict()), self._steps.count > 0
        await self._write(lambda thread: thread.finish(self.token, self._place, body, has_steps=has_steps))

    async def _write(self, write: Callable[[Thread], bool]) -> None:
        """An answer that is under way waits for a database that restarts."""
        deadline = monotonic() + self._lease
        while True:
            try:
                if await self._database.run(lambda connection: write(Thread(connection, self._key))):
                    return
                raise StoreError("This answer has lost its conversation, which was deleted or given up for dead.")
            except UnreachableError:
                if monotonic() >= deadline:
                    raise
            await asyncio.sleep(_RETRY_DELAY)
