"""A store's connections, for as long as anyone uses it: to each master, one for writes, reads and notifications."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any, Literal

from ..._sending.serving import ResumeGapError
from .._store import RETRY, Hear, Refusal, Watchers
from .batching import Connection, Link, command, send, setback_for
from .pubsub import Listener
from .scripts import Scripts
from .topology import Address, Single

# Apart, so that readers who are catching up never hold up a producer.
Purpose = Literal["write", "read"]
_LOOK_EVERY, _LONGEST_LOOK = 1.0, 2.0  # seconds


class Connections:
    def __init__(self, topology: Single, scripts: Scripts, patience: float) -> None:
        self.users = 0
        self._topology, self._scripts, self._patience = topology, scripts, patience
        self._links: dict[tuple[Address, Purpose], Link] = {}
        self._listeners: dict[Address, Listener] = {}
        self._tasks: dict[asyncio.Task[None], Address] = {}
        self._watchers = Watchers()
        self._homes: dict[bytes, Listener] = {}  # where each watched channel is subscribed
        self._lost = asyncio.Event()
        # Until the masters are known, calls wait for this. It gives what kept the last look from finding them.
        self._looked: asyncio.Future[Exception | None] | None = None
        if topology.may_move:
            if topology.moves_unnoticed or not topology.masters:
                self._looked = asyncio.get_running_loop().create_future()
            self._spawn(None, self._follow_masters)

    async def call(self, slot: int, purpose: Purpose, packed: bytes) -> Any:
        if self._looked and (failure := await asyncio.shield(self._looked)):
            raise setback_for(failure)
        reply = await self._link(self._topology.address_of(slot), purpose).call(packed)
        if not isinstance(reply, Exception):
            return reply
        if redirect := self._topology.redirect(reply):
            address, just_once = redirect
            link = self._link(address, purpose)
            if just_once:
                link.call(command(b"ASKING"))
            else:
                self._lost.set()
            if not isinstance(reply := await link.call(packed), Exception):
                return reply
        if "UNKNOWN_FORMAT" in str(reply):
            raise ResumeGapError("A later release stored this stream. Upgrade essessey-rx to use it.")
        if not isinstance(setback := setback_for(reply), Refusal):
            self._lost.set()
        raise setback

    @contextmanager
    def watch(self, channel: bytes, hear: Hear) -> Iterator[None]:
        try:
            with self._watchers.watching(channel, hear):
                if channel in self._homes:
                    hear(None)
                else:
                    self._subscribe(channel)
                yield
        finally:
            if channel not in self._watchers.by_channel:
                self._homes.pop(channel).remove(channel)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _link(self, address: Address, purpose: Purpose) -> Link:
        if (link := self._links.get((address, purpose))) is None:
            link = self._links[address, purpose] = Link(partial(self._connect, address), self._patience)
            self._spawn(address, link.run)
        return link

    def _subscribe(self, channel: bytes) -> None:
        topology = self._topology
        address = topology.address_of(topology.slot_of(channel))
        if (listener := self._listeners.get(address)) is None:
            connect = partial(topology.connect, address)
            listener = Listener(connect, self._patience, topology.sharded, self._watchers, self._lost.set)
            self._listeners[address] = listener
            self._spawn(address, listener.run)
        if (old := self._homes.get(channel, listener)) is not listener:
            old.remove(channel)
        self._homes[channel] = listener
        listener.add(channel)

    async def _connect(self, address: Address) -> Connection:
        from redis import ResponseError

        connection = await self._topology.connect(address)
        try:
            await send(connection, [*(command(b"SCRIPT", b"LOAD", text) for text in self._scripts), command(b"ROLE")])
            for _ in self._scripts:
                await connection.read_response()
            has_replicas = True  # for all we know, if we may not ask
            with suppress(ResponseError):
                has_replicas = bool((await connection.read_response())[-1])
            self._topology.may_fail_over |= has_replicas
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        return connection

    async def _follow_masters(self) -> None:
        topology, loop = self._topology, asyncio.get_running_loop()
        wary_until = 0.0  # a failover comes a while after the fault that causes it
        while True:
            if not self._looked:
                is_wary = topology.moves_unnoticed or loop.time() < wary_until
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(_LOOK_EVERY, self._patience) if is_wary else None):
                        await self._lost.wait()
                        wary_until = loop.time() + 4 * self._patience
            self._lost.clear()
            failure = None
            try:
                await topology.look(min(_LONGEST_LOOK, self._patience))
            except Exception as error:
                failure = error
                self._lost.set()
            if self._looked:
                self._looked.set_result(None if topology.masters else failure)
                self._looked = None if topology.masters else loop.create_future()
            self._retire_former_masters()
            for channel in self._homes:
                self._subscribe(channel)
            await asyncio.sleep(RETRY)

    def _retire_former_masters(self) -> None:
        former = {address for address in self._tasks.values() if address and address not in self._topology.masters}
        for task, address in self._tasks.items():
            if address in former:
                task.cancel()
        for key in [key for key in self._links if key[0] in former]:
            self._links.pop(key).fail(ConnectionError())
        for address in former:
            self._listeners.pop(address, None)

    def _spawn(self, address: Address, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        # The task serves every request, so it must not carry the context of the one that came first.
        task = asyncio.Task(work(), context=Context())
        self._tasks[task] = address
        task.add_done_callback(self._tasks.pop)
