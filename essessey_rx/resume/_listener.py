"""One pub/sub connection for all of a store's readers and producers. It is open only while one of them watches."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any, cast

from .._log import log_failure
from ._store import Wake, Watchers

_RECONNECT = 0.25


def text(reply: Any) -> str:
    """A client may or may not have `decode_responses` set."""
    return reply.decode() if isinstance(reply, bytes) else str(reply)


async def cancellable(call: Awaitable[Any]) -> Any:
    """redis-py sends through asyncio.wait_for, which on Python 3.11 swallows a cancel that comes as the send ends."""
    task = cast("asyncio.Task[Any]", asyncio.current_task())
    before = task.cancelling()
    try:
        return await call
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


class Listener:
    def __init__(self, client: Any) -> None:
        self._client, self._watchers = client, Watchers()
        self._task: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._failing = False

    @asynccontextmanager
    async def watching(self, channel: str, wake: Wake) -> AsyncIterator[None]:
        try:
            with self._watchers.watching(channel, wake):
                if self._task is None:
                    self._changed = asyncio.Event()
                    self._task = asyncio.create_task(self._listen())
                self._changed.set()
                yield
        finally:
            self._changed.set()
            if self._task and not self._watchers.by_channel:
                task, self._task = self._task, None
                task.cancel()
                await asyncio.wait([task])

    async def _listen(self) -> None:
        while self._task is asyncio.current_task():
            try:
                async with self._client.pubsub() as pubsub, asyncio.TaskGroup() as tasks:
                    await cancellable(pubsub.connect())
                    tasks.create_task(self._keep_subscribed(pubsub))
                    await self._dispatch(pubsub)
            except Exception as error:
                if not self._failing:
                    log_failure("Redis notifications failed, so readers poll until they are back", error)
                self._failing = True
                await asyncio.sleep(_RECONNECT)

    async def _keep_subscribed(self, pubsub: Any) -> None:
        subscribed: set[str] = set()
        while True:
            self._changed.clear()
            wanted = set(self._watchers.by_channel)
            if wanted - subscribed:
                await cancellable(pubsub.subscribe(*wanted - subscribed))
            if subscribed - wanted:
                await cancellable(pubsub.unsubscribe(*subscribed - wanted))
            subscribed = wanted
            await self._changed.wait()

    async def _dispatch(self, pubsub: Any) -> None:
        while True:
            # A subscription's confirmation wakes its watchers too, for what came before it.
            if message := await cancellable(pubsub.get_message(timeout=1.0)):
                self._failing = False
                self._watchers.wake(text(message["channel"]))
