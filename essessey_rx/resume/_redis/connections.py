"""A store's connections while it is in use. Each master has three: for writes, for reads and for notifications."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any, Literal

from ..._sending.store_errors import ResumeGapError
from .._retry import RETRY_DELAY, StoreRefusedError
from .._store import Subscriber
from .._subscribers import Subscribers
from .batching import BatchingConnection
from .errors import as_store_error
from .pubsub import PubSubConnection
from .resp import Connection, pack_command, send_commands
from .scripts import Scripts
from .topology import Address, Topology

# Each has its own connection, so that readers who are catching up never hold up a producer.
Purpose = Literal["write", "read"]
_REFRESH_INTERVAL = 1.0  # seconds
_MAX_REFRESH_TIMEOUT = 2.0


class Connections:
    """Sends each command and subscription to the master that has its key, and follows masters that change."""

    def __init__(self, topology: Topology, scripts: Scripts, timeout: float) -> None:
        self.users = 0  # counted by the store, which closes this when none is left
        self._topology = topology
        self._scripts = scripts
        self._timeout = timeout
        self._batching: dict[tuple[Address, Purpose], BatchingConnection] = {}
        self._pubsub_by_address: dict[Address, PubSubConnection] = {}
        self._pubsub_by_channel: dict[bytes, PubSubConnection] = {}
        self._subscribers = Subscribers()
        self._tasks: dict[asyncio.Task[None], Address] = {}  # each with the master that it serves, if any
        self._refresh_requested = asyncio.Event()
        # Until the masters are known, commands wait for this. Its result is the error of a refresh that failed.
        self._discovery: asyncio.Future[Exception | None] | None = None
        if topology.has_changing_masters:
            if topology.needs_polling or not topology.masters:
                self._discovery = asyncio.get_running_loop().create_future()
            self._spawn(None, self._track_masters)

    async def execute(self, slot: int, purpose: Purpose, command: bytes) -> Any:
        """Send a packed command and return its reply. It follows one redirect, and leaves retries to the caller."""
        if self._discovery and (failure := await asyncio.shield(self._discovery)):
            raise as_store_error(failure)
        reply = await self._connection_to(self._topology.address_of(slot), purpose).request(command)
        if not isinstance(reply, Exception):
            return reply
        if redirect := self._topology.follow_redirect(reply):
            connection = self._connection_to(redirect.address, purpose)
            if redirect.is_permanent:
                self._refresh_requested.set()
            else:
                connection.request(pack_command(b"ASKING"))
            reply = await connection.request(command)
            if not isinstance(reply, Exception):
                return reply
        if "UNKNOWN_FORMAT" in str(reply):
            raise ResumeGapError("A later release stored this stream. Upgrade essessey-rx to use it.")
        error = as_store_error(reply)
        if not isinstance(error, StoreRefusedError):
            self._refresh_requested.set()
        raise error

    @contextmanager
    def subscribe(self, channel: bytes, subscriber: Subscriber) -> Iterator[None]:
        try:
            with self._subscribers.subscribe(channel, subscriber):
                if channel in self._pubsub_by_channel:
                    subscriber(None)  # Redis will not confirm a subscription that it already has
                else:
                    self._subscribe_on_master(channel)
                yield
        finally:
            if channel not in self._subscribers.by_channel:
                self._pubsub_by_channel.pop(channel).unsubscribe(channel)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _connection_to(self, address: Address, purpose: Purpose) -> BatchingConnection:
        connection = self._batching.get((address, purpose))
        if connection is None:
            connection = BatchingConnection(partial(self._connect_for_scripts, address), self._timeout)
            self._batching[address, purpose] = connection
            self._spawn(address, connection.run)
        return connection

    def _pubsub_to(self, address: Address) -> PubSubConnection:
        pubsub = self._pubsub_by_address.get(address)
        if pubsub is None:
            pubsub = self._pubsub_by_address[address] = PubSubConnection(
                partial(self._topology.connect, address),
                self._timeout,
                self._topology.sharded,
                self._subscribers,
                request_refresh=self._refresh_requested.set,
            )
            self._spawn(address, pubsub.run)
        return pubsub

    def _subscribe_on_master(self, channel: bytes) -> None:
        """Subscribe on the master that now has the channel, and leave any that had it before."""
        pubsub = self._pubsub_to(self._topology.address_of(self._topology.slot_of(channel)))
        previous = self._pubsub_by_channel.get(channel)
        if previous and previous is not pubsub:
            previous.unsubscribe(channel)
        self._pubsub_by_channel[channel] = pubsub
        pubsub.subscribe(channel)

    async def _connect_for_scripts(self, address: Address) -> Connection:
        """Connect, load the scripts, and find out whether the server has replicas."""
        from redis import ResponseError

        connection = await self._topology.connect(address)
        try:
            loads = [pack_command(b"SCRIPT", b"LOAD", script) for script in self._scripts]
            await send_commands(connection, [*loads, pack_command(b"ROLE")])
            for _ in loads:
                await connection.read_response()
            try:
                has_replicas = bool((await connection.read_response())[-1])  # a master's ROLE ends with their list
            except ResponseError:
                has_replicas = True  # the ACL may forbid ROLE, so assume the worse case
            self._topology.may_fail_over |= has_replicas
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        return connection

    async def _track_masters(self) -> None:
        """Refresh the topology whenever that is requested, and poll it for as long as a failover may be coming."""
        loop = asyncio.get_running_loop()
        poll_until = 0.0
        while True:
            if not self._discovery:
                is_polling = self._topology.needs_polling or loop.time() < poll_until
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(_REFRESH_INTERVAL, self._timeout) if is_polling else None):
                        await self._refresh_requested.wait()
                        # A failover comes a while after the fault that causes it.
                        poll_until = loop.time() + 4 * self._timeout
            await self._refresh_masters()
            self._drop_former_masters()
            for channel in self._pubsub_by_channel:
                self._subscribe_on_master(channel)
            await asyncio.sleep(RETRY_DELAY)

    async def _refresh_masters(self) -> None:
        self._refresh_requested.clear()
        failure = None
        try:
            await self._topology.refresh(min(_MAX_REFRESH_TIMEOUT, self._timeout))
        except Exception as error:
            failure = error
            self._refresh_requested.set()
        if self._discovery and self._topology.masters:
            self._discovery.set_result(None)
            self._discovery = None
        elif self._discovery:
            self._discovery.set_result(failure)
            self._discovery = asyncio.get_running_loop().create_future()

    def _drop_former_masters(self) -> None:
        former = {address for address in self._tasks.values() if address and address not in self._topology.masters}
        for task, address in self._tasks.items():
            if address in former:
                task.cancel()
        for address, purpose in list(self._batching):
            if address in former:
                self._batching.pop((address, purpose)).fail_requests(ConnectionError())
        for address in former:
            self._pubsub_by_address.pop(address, None)

    def _spawn(self, address: Address, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        # The task serves every request, so it must not carry the context of the one that came first.
        task = asyncio.Task(work(), context=Context())
        self._tasks[task] = address
        task.add_done_callback(self._tasks.pop)
