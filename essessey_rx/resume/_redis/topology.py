"""Which server has a key, and how to connect to it: one server, Sentinel's master, or a cluster's nodes.

The user's client gives only the settings. Its pool, its retries and its time limits cannot tell a dead connection
from a slow one within the store's timeout, and its pub/sub logs each message under RESP3.
"""

import asyncio
from functools import partial
from typing import Any, NamedTuple

from ..._util.cancellation import propagate_cancel
from ..._util.errors import PipelineError, needs_extra
from .resp import Connection, connected, pack_command, send_commands

Address = tuple[str, int] | None  # None is the one server in the client's settings
_CLUSTER_SLOTS = 16384


class Redirect(NamedTuple):
    address: Address
    is_permanent: bool  # MOVED, and not ASK, which holds for one command while a slot migrates


class Topology:
    """One server. The subclasses are for masters that change."""

    sharded = False
    has_changing_masters = False
    needs_polling = False  # whether a master that has been replaced may go on taking writes, with no error

    def __init__(self, client: Any) -> None:
        self._client = client
        self._ssl_context: Any = None
        self.may_fail_over = self.has_changing_masters  # also set when a server turns out to have replicas
        self.masters: set[Address] = set() if self.has_changing_masters else {None}

    def slot_of(self, key: bytes) -> int:
        return 0

    def address_of(self, slot: int) -> Address:
        return next(iter(self.masters))

    async def refresh(self, timeout: float) -> None:
        """Find out which servers are the masters now."""

    def follow_redirect(self, error: Exception) -> Redirect | None:
        """Where to send the command, if the error names another server. A permanent move is remembered."""
        return None

    async def connect(self, address: Address) -> Connection:
        connection = self._make_connection(address)
        if hasattr(connection, "ssl_context"):
            # Shared, since loading the certificates blocks the loop, and a quiet worker connects for each answer.
            self._ssl_context = self._ssl_context or connection.ssl_context
            connection.ssl_context = self._ssl_context
        try:
            await self._open(connection, address)
        except BaseException:
            self._ssl_context = None  # the certificates may have been renewed
            await connection.disconnect(nowait=True)
            raise
        return connection

    async def _open(self, connection: Connection, address: Address) -> None:
        await connection.connect()

    def _make_connection(self, address: Address) -> Connection:
        # A pool's subclass may override make_connection to sign in. It takes no arguments, so we swap the settings.
        pool = self._client.connection_pool
        original_kwargs = pool.connection_kwargs
        pool.connection_kwargs = _our_connection_kwargs(original_kwargs)
        try:
            return pool.make_connection()
        finally:
            pool.connection_kwargs = original_kwargs


class SentinelTopology(Topology):
    """redis-py asks Sentinel only when it connects, and so would stay with a replaced master that still answers."""

    has_changing_masters = True
    needs_polling = True

    async def refresh(self, timeout: float) -> None:
        pool = self._client.connection_pool
        try:
            async with asyncio.timeout(timeout):
                self.masters = {await propagate_cancel(pool.get_master_address())}
        except TimeoutError:
            sentinels = pool.sentinel_manager.sentinels
            sentinels.append(sentinels.pop(0))  # or a silent one would be asked first for ever
            raise

    async def _open(self, connection: Connection, address: Address) -> None:
        await connection.connect_to(address)


class ClusterTopology(Topology):
    """It keeps its own map of slots. redis-py 5.2 always asks the same node first, even if that one is frozen."""

    sharded = True
    has_changing_masters = True

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self._master_by_slot: list[Address] = [None] * _CLUSTER_SLOTS
        self._startup_nodes = [(node.host, int(node.port)) for node in client.nodes_manager.startup_nodes.values()]
        self._nodes_to_ask = list(self._startup_nodes)

    def slot_of(self, key: bytes) -> int:
        return int(self._client.keyslot(key))

    def address_of(self, slot: int) -> Address:
        return self._master_by_slot[slot] or super().address_of(slot)

    async def refresh(self, timeout: float) -> None:
        # The nodes are asked in turn, since one may be down, or may not have heard of a failover.
        asked = self._nodes_to_ask.pop(0)
        self._nodes_to_ask.append(asked)
        async with connected(partial(self.connect, asked), timeout) as connection, asyncio.timeout(timeout):
            await send_commands(connection, [pack_command(b"CLUSTER", b"SLOTS")])
            slot_ranges = await connection.read_response()

        masters: set[Address] = set()
        known_nodes = set(self._startup_nodes)
        for first_slot, last_slot, *nodes in slot_ranges:
            # An empty host means that of the node which answers. The master comes first, and then its replicas.
            addresses = [self._remap(host.decode() if host else asked[0], port) for host, port, *_ in nodes]
            master = addresses[0]
            self._master_by_slot[first_slot : last_slot + 1] = [master] * (last_slot + 1 - first_slot)
            masters.add(master)
            known_nodes.update(addresses)
        self.masters = masters or {asked}
        new_nodes = known_nodes.difference(self._nodes_to_ask)
        self._nodes_to_ask = [*new_nodes, *(node for node in self._nodes_to_ask if node in known_nodes)]

    def follow_redirect(self, error: Exception) -> Redirect | None:
        from redis.exceptions import AskError, MovedError

        if not isinstance(error, AskError):  # of which MovedError is a subclass
            return None
        asked = self.address_of(error.slot_id)
        asked_host = asked[0] if asked else ""
        redirect = Redirect(self._remap(error.host or asked_host, error.port), isinstance(error, MovedError))
        if redirect.is_permanent:
            self._master_by_slot[error.slot_id] = redirect.address
        return redirect

    def _remap(self, host: str, port: int) -> tuple[str, int]:
        """Apply the client's `address_remap`."""
        host, port = self._client.nodes_manager.remap_host_port(host, port)
        return host, int(port)

    def _make_connection(self, address: Address) -> Connection:
        from redis.asyncio.cluster import ClusterNode

        host, port = address or ("", 0)
        node = ClusterNode(host, port, **self._client.get_connection_kwargs())
        return node.connection_class(**_our_connection_kwargs(node.connection_kwargs))


def topology_of(client: object) -> Topology:
    with needs_extra("redis"):
        from redis.asyncio import Redis, RedisCluster, SentinelConnectionPool
    if isinstance(client, RedisCluster):
        return ClusterTopology(client)
    if not isinstance(client, Redis):
        raise PipelineError(f"RedisStore needs a redis.asyncio.Redis or RedisCluster, not {type(client).__qualname__}.")
    pool = client.connection_pool
    if isinstance(pool, SentinelConnectionPool) and pool.is_master:
        return SentinelTopology(client)
    return Topology(client)


def _our_connection_kwargs(kwargs: dict[str, Any]) -> dict[str, Any]:
    """The client's address, credentials and TLS, for a connection that speaks RESP2 and returns bytes.

    We do our own retries and timeouts. The "maint" settings, for maintenance notifications, need RESP3.
    """
    kept = {name: value for name, value in kwargs.items() if "maint" not in name and not name.startswith("retry")}
    return kept | {"protocol": 2, "decode_responses": False, "socket_timeout": None}
