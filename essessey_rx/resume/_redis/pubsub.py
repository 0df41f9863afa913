"""One server's pub/sub connection, for all of a worker's readers and producers.

It does not use redis-py's PubSub, which has no shard channels in 5.2, and whose health check needs the right to PING
and does not notice a missing reply.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from ..._util.log import log_failure
from .._retry import StoreRefusedError
from .._store import Page
from .._subscribers import Subscribers
from .errors import as_store_error
from .resp import Connect, Connection, connected, pack_command, send_commands
from .scripts import parse_page

_RECONNECT_DELAY = 0.25
_PING = pack_command(b"UNSUBSCRIBE", b"-")  # it always gets a reply, and needs no ACL right beyond pub/sub


class PubSubConnection:
    """Keeps its channels subscribed, and reconnects. It calls `request_refresh` when one may have changed servers."""

    def __init__(
        self,
        connect: Connect,
        timeout: float,
        sharded: bool,
        subscribers: Subscribers,
        request_refresh: Callable[[], object],
    ) -> None:
        self._connect = connect
        self._timeout = timeout
        self._subscribe_command = b"SSUBSCRIBE" if sharded else b"SUBSCRIBE"
        self._unsubscribe_command = b"SUNSUBSCRIBE" if sharded else b"UNSUBSCRIBE"
        self._subscribers = subscribers
        self._request_refresh = request_refresh
        self._wanted: set[bytes] = set()
        self._subscribed: set[bytes] = set()  # what the server has been asked for on this connection
        self._changed = asyncio.Event()
        self._received_since_check = False
        self._failure_logged = False

    def subscribe(self, channel: bytes) -> None:
        if channel in self._subscribed and channel not in self._wanted:
            # Its unsubscribe was never sent, so no confirmation will come to tell the new subscriber to read.
            self._subscribers.notify(channel, None)
        self._wanted.add(channel)
        self._changed.set()

    def unsubscribe(self, channel: bytes) -> None:
        self._wanted.discard(channel)
        self._changed.set()

    async def run(self) -> None:
        while True:
            try:
                async with connected(self._connect, self._timeout) as connection:
                    await self._listen(connection)
            except Exception as error:
                store_error = as_store_error(error)
                refused = isinstance(store_error, StoreRefusedError)
                if not self._failure_logged:
                    message = "Redis notifications failed, so readers poll until they are back"
                    log_failure(f"{message} ({store_error})" if refused else message, error)
                self._failure_logged = True
                self._request_refresh()
                await asyncio.sleep(self._timeout if refused else _RECONNECT_DELAY)

    async def _listen(self, connection: Connection) -> NoReturn:
        """Send and receive until either fails."""
        self._subscribed = set()
        receiver = asyncio.create_task(self._receive(connection))
        receiver.add_done_callback(lambda _: self._changed.set())
        try:
            await self._send_until_done(connection, receiver)
        finally:
            receiver.cancel()
            [error] = await asyncio.gather(receiver, return_exceptions=True)
        raise error

    async def _send_until_done(self, connection: Connection, receiver: asyncio.Task[NoReturn]) -> None:
        """Send changes of subscription. Also ping, since a connection whose packets are dropped looks merely quiet."""
        loop = asyncio.get_running_loop()
        next_check_at = loop.time() + self._timeout / 2
        pinged = False
        while not receiver.done():
            self._changed.clear()
            # One channel in a command, since a cluster refuses two from different slots.
            commands = [pack_command(self._subscribe_command, each) for each in self._wanted - self._subscribed]
            commands += [pack_command(self._unsubscribe_command, each) for each in self._subscribed - self._wanted]
            self._subscribed = set(self._wanted)
            if loop.time() >= next_check_at:
                if self._received_since_check:
                    pinged = False
                elif pinged:
                    raise TimeoutError
                else:
                    commands.append(_PING)
                    pinged = True
                self._received_since_check = False
                next_check_at = loop.time() + self._timeout / 2
            if commands:
                async with asyncio.timeout(self._timeout):
                    await send_commands(connection, commands)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(next_check_at):
                    await self._changed.wait()

    async def _receive(self, connection: Connection) -> NoReturn:
        from redis.exceptions import AskError

        notify = self._subscribers.notify
        while True:
            try:
                reply = await connection.read_response()
            except AskError:  # or its subclass, MovedError
                self._request_refresh()
                continue
            self._received_since_check = True
            kind, channel, *rest = reply
            if kind in (b"message", b"smessage"):
                notify(channel, _parse_notification(rest[0]))
            elif kind in (b"subscribe", b"ssubscribe"):
                self._failure_logged = False
                notify(channel, None)  # something may have been published before the subscription took effect
            elif kind == b"sunsubscribe" and channel in self._wanted:  # its slot has moved
                self._subscribed.discard(channel)
                self._request_refresh()


def _parse_notification(message: bytes) -> Page | None:
    """Earlier releases send empty messages, and later ones may send what we cannot read."""
    try:
        return parse_page(message)
    except (ValueError, IndexError):
        return None
