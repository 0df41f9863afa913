"""Packs commands in Redis's protocol, RESP, and sends them on one of redis-py's connections."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any

Connection = Any  # redis-py's, which is an optional dependency
Connect = Callable[[], Awaitable[Connection]]


def pack_arguments(arguments: Iterable[bytes]) -> bytes:
    return b"".join([b"$%d\r\n%b\r\n" % (len(argument), argument) for argument in arguments])


def pack_command(*arguments: bytes) -> bytes:
    return b"*%d\r\n%b" % (len(arguments), pack_arguments(arguments))


async def send_commands(connection: Connection, commands: list[bytes]) -> None:
    await connection.send_packed_command(b"".join(commands), check_health=False)


@asynccontextmanager
async def connected(connect: Connect, timeout: float) -> AsyncIterator[Connection]:
    async with asyncio.timeout(timeout):
        connection = await connect()
    try:
        yield connection
    finally:
        await connection.disconnect(nowait=True)
