"""One connection that carries many callers' commands, pipelined in batches."""

import asyncio
from typing import Any

from .._retry import RETRY_DELAY
from .errors import needs_reconnect
from .resp import Connect, Connection, connected, send_commands

_BATCH_INTERVAL = 0.01  # seconds from one batch to the next, while batches hold more than one command
_REPLIES_PER_TIMEOUT = 32  # a large batch gets a fresh timeout after this many replies
_Request = tuple[bytes, asyncio.Future[Any]]  # a packed command, and the future for its reply


class BatchingConnection:
    """Connects when it is first used. A broken connection fails all requests, and the next request reconnects.

    After a lone command the next is sent at once, so a quiet worker never waits. A busy one sends a batch every few
    milliseconds, and so pays for few system calls and few turns of the loop.
    """

    def __init__(self, connect: Connect, timeout: float) -> None:
        from redis import ResponseError

        self._response_error = ResponseError
        self._connect = connect
        self._normal_timeout = self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._pending: list[_Request] = []
        self._in_flight: list[_Request] = []
        self._has_pending = asyncio.Event()

    def request(self, command: bytes) -> asyncio.Future[Any]:
        """The future's result is the reply, or an exception as a value, so that nobody has to await it."""
        future = self._loop.create_future()
        self._pending.append((command, future))
        self._has_pending.set()
        return future

    def fail_requests(self, error: Exception) -> None:
        for _, future in self._in_flight + self._pending:
            if not future.done():
                future.set_result(error)
        self._in_flight, self._pending = [], []
        self._has_pending.clear()

    async def run(self) -> None:
        while True:
            await self._has_pending.wait()
            try:
                async with connected(self._connect, self._timeout) as connection:
                    await self._send_batches(connection)
            except Exception as error:
                if isinstance(error, TimeoutError):
                    self._timeout = 2 * self._normal_timeout  # in case the server is slow, and not dead
                self.fail_requests(error)
                await asyncio.sleep(RETRY_DELAY / 2)

    async def _send_batches(self, connection: Connection) -> None:
        while True:
            await self._has_pending.wait()
            self._has_pending.clear()
            self._in_flight, self._pending = self._pending, []
            started_at = self._loop.time()
            is_busy = len(self._in_flight) > 1
            await self._round_trip(connection)
            self._in_flight = []
            self._timeout = self._normal_timeout
            if is_busy:
                await asyncio.sleep(started_at + _BATCH_INTERVAL - self._loop.time())

    async def _round_trip(self, connection: Connection) -> None:
        async with asyncio.timeout(self._timeout) as deadline:
            await send_commands(connection, [command for command, _ in self._in_flight])
            for count, (_, future) in enumerate(self._in_flight, 1):
                try:
                    reply = await connection.read_response()
                except self._response_error as error:
                    if needs_reconnect(error):
                        raise
                    reply = error
                if not future.done():
                    future.set_result(reply)
                if count % _REPLIES_PER_TIMEOUT == 0 and not deadline.expired():
                    deadline.reschedule(self._loop.time() + self._timeout)
