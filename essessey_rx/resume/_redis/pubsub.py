"""One server's pub/sub connection, for all of a worker's readers and producers."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from ..._util.log import log_failure
from .._store import Page, Refusal, Watchers
from .batching import Connect, Connection, command, connected, send, setback_for
from .scripts import parse_page

_RECONNECT = 0.25
_PING = command(b"UNSUBSCRIBE", b"-")  # is answered as PING is, and needs no right beyond pub/sub


class Listener:
    """`lost` is called when a channel may have moved to another server."""

    def __init__(
        self, connect: Connect, patience: float, sharded: bool, watchers: Watchers, lost: Callable[[], object]
    ) -> None:
        self._connect, self._patience, self._watchers, self._lost = connect, patience, watchers, lost
        self._shard = b"S" * sharded
        self._wanted: set[bytes] = set()
        self._subscribed: set[bytes] = set()
        self._changed = asyncio.Event()
        self._heard = self._failing = False

    def add(self, channel: bytes) -> None:
        if channel in self._subscribed and channel not in self._wanted:  # just removed, so Redis will not confirm it
            self._watchers.tell(channel, None)
        self._wanted.add(channel)
        self._changed.set()

    def remove(self, channel: bytes) -> None:
        self._wanted.discard(channel)
        self._changed.set()

    async def run(self) -> None:
        while True:
            try:
                async with connected(self._connect, self._patience) as connection:
                    await self._listen(connection)
            except Exception as error:
                refusal = setback_for(error) if isinstance(setback_for(error), Refusal) else None
                if not self._failing:
                    what = "Redis notifications failed, so readers poll until they are back"
                    log_failure(f"{what} ({refusal})" if refusal else what, error)
                self._failing = True
                self._lost()
                await asyncio.sleep(self._patience if refusal else _RECONNECT)

    async def _listen(self, connection: Connection) -> None:
        self._subscribed = set()
        receiving = asyncio.create_task(self._receive(connection))
        receiving.add_done_callback(lambda _: self._changed.set())
        try:
            await self._keep_subscribed(connection, receiving)
        finally:
            receiving.cancel()
            [outcome] = await asyncio.gather(receiving, return_exceptions=True)
        raise outcome

    async def _keep_subscribed(self, connection: Connection, receiving: asyncio.Task[NoReturn]) -> None:
        """Also asks for a sign of life, since a connection whose packets are dropped looks like a quiet one."""
        loop, pinged = asyncio.get_running_loop(), False
        check_at = loop.time() + self._patience / 2
        while not receiving.done():
            self._changed.clear()
            # One channel in a command, since a cluster refuses two from different slots.
            commands = [command(self._shard + b"SUBSCRIBE", name) for name in self._wanted - self._subscribed]
            commands += [command(self._shard + b"UNSUBSCRIBE", name) for name in self._subscribed - self._wanted]
            self._subscribed = set(self._wanted)
            if loop.time() >= check_at:
                if pinged and not self._heard:
                    raise TimeoutError
                if pinged := not self._heard:
                    commands.append(_PING)
                self._heard, check_at = False, loop.time() + self._patience / 2
            if commands:
                async with asyncio.timeout(self._patience):
                    await send(connection, commands)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(check_at):
                    await self._changed.wait()

    async def _receive(self, connection: Connection) -> NoReturn:
        from redis.exceptions import AskError

        tell = self._watchers.tell
        while True:
            try:
                reply = await connection.read_response()
            except AskError:
                self._lost()
                continue
            self._heard = True
            kind, channel, *rest = reply
            if kind in (b"message", b"smessage"):
                tell(channel, _page_in(rest[0]))
            elif kind in (b"subscribe", b"ssubscribe"):
                self._failing = False
                tell(channel, None)  # for what came before it
            elif kind == b"sunsubscribe" and channel in self._wanted:  # its slot has moved
                self._subscribed.discard(channel)
                self._lost()


def _page_in(message: bytes) -> Page | None:
    """Earlier releases send empty messages, and later ones may send what we cannot read."""
    try:
        return parse_page(message)
    except (ValueError, IndexError):
        return None
