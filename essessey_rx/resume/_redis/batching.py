"""One connection that carries many callers' commands, in batches."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any

from .._store import RETRY, Refusal, Setback

Connection = Any  # redis-py's
Connect = Callable[[], Awaitable[Connection]]
_PACE = 0.01  # seconds from one batch to the next, while batches have company

_REFUSALS = {
    ("can't publish", "access a channel", "of the channels", "' channel"): (
        "Redis gives this user no right to the store's channels. Add `&PREFIX:*` to its ACL, with the store's prefix."
    ),
    ("NoPermissionError", "ACL failure", "The user executing the script"): (
        "Redis gives this user no right to a key or a command that the store needs. Add those that the manual lists."
    ),
    ("'maxmemory'",): "Redis is out of memory. Raise its maxmemory, or lower the store's retention or max_bytes.",
    ("Authentication",): "Redis refused the user name or the password. Check the client's settings.",
    ("MISCONF",): "Redis refuses writes since it cannot save to its disk. See its log.",
    ("NOREPLICAS",): "Redis refuses writes since it has fewer replicas than min-replicas-to-write. Bring them back.",
}


def setback_for(error: BaseException) -> Setback:
    """In our own words, since Redis's may quote what it was sent."""
    said = f"{type(error).__name__} {error}"
    advice = next((advice for signs, advice in _REFUSALS.items() if any(sign in said for sign in signs)), None)
    silence = f"Redis failed with {type(error).__name__}. Check the server and the client's settings."
    setback = Refusal(advice) if advice else Setback(silence)
    setback.__cause__ = error
    return setback


def bulk(words: Iterable[bytes]) -> bytes:
    return b"".join([b"$%d\r\n%b\r\n" % (len(word), word) for word in words])


def command(*words: bytes) -> bytes:
    return b"*%d\r\n%b" % (len(words), bulk(words))


async def send(connection: Connection, commands: list[bytes]) -> None:
    await connection.send_packed_command(b"".join(commands), check_health=False)


@asynccontextmanager
async def connected(connect: Connect, patience: float) -> AsyncIterator[Connection]:
    async with asyncio.timeout(patience):
        connection = await connect()
    try:
        yield connection
    finally:
        await connection.disconnect(nowait=True)


class Link:
    """A call's future gives the reply, or the exception as a value. Any fault fails all calls, and the next reconnects.

    A batch follows a lone command at once, so a quiet worker never waits. A busy one sends a batch every few
    milliseconds, and so pays for few system calls and few turns of the loop.
    """

    def __init__(self, connect: Connect, patience: float) -> None:
        from redis import ResponseError

        self._error_reply = ResponseError
        self._connect, self._patience, self._loop = connect, patience, asyncio.get_running_loop()
        self._waiting: list[tuple[bytes, asyncio.Future[Any]]] = []
        self._sent: list[tuple[bytes, asyncio.Future[Any]]] = []
        self._called = asyncio.Event()
        self._stretch = 1

    def call(self, packed: bytes) -> asyncio.Future[Any]:
        reply = self._loop.create_future()
        self._waiting.append((packed, reply))
        self._called.set()
        return reply

    def fail(self, error: Exception) -> None:
        for _, reply in self._sent + self._waiting:
            if not reply.done():
                reply.set_result(error)
        self._sent, self._waiting = [], []
        self._called.clear()

    async def run(self) -> None:
        while True:
            await self._called.wait()
            try:
                async with connected(self._connect, self._patience * self._stretch) as connection:
                    await self._serve(connection)
            except Exception as error:
                if isinstance(error, TimeoutError):
                    self._stretch = 2  # in case it was slow, and not dead
                self.fail(error)
                await asyncio.sleep(RETRY / 2)

    async def _serve(self, connection: Connection) -> None:
        while True:
            await self._called.wait()
            self._called.clear()
            self._sent, self._waiting = self._waiting, []
            began, count = self._loop.time(), len(self._sent)
            await self._exchange(connection, self._patience * self._stretch)
            self._sent, self._stretch = [], 1
            if count > 1:
                await asyncio.sleep(began + _PACE - self._loop.time())

    async def _exchange(self, connection: Connection, patience: float) -> None:
        async with asyncio.timeout(patience) as deadline:
            await send(connection, [packed for packed, _ in self._sent])
            for number, (_, reply) in enumerate(self._sent, 1):
                try:
                    answer = await connection.read_response()
                except self._error_reply as error:
                    if _needs_new_connection(error):
                        raise
                    answer = error
                if not reply.done():
                    reply.set_result(answer)
                if not number % 32 and not deadline.expired():
                    deadline.reschedule(self._loop.time() + patience)


def _needs_new_connection(error: Exception) -> bool:
    """Connecting loads the scripts, and looks the master's name up again."""
    return type(error).__name__ in ("NoScriptError", "ReadOnlyError") or "READONLY" in str(error)
