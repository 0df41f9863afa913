"""Which server has a key, and how to reach it: one server, Sentinel's master, or a cluster's nodes.

The user's client gives only the settings. Its pool, its retries and its time limits cannot tell a dead connection
from a slow one within the store's timeout, and its pub/sub logs each message under RESP3.
"""

import asyncio
from functools import partial
from typing import Any

from ..._sending.serving import cancellable
from .batching import Connection, command, connected, send

Address = tuple[str, int] | None


class Single:
    sharded = False
    may_move = False
    moves_unnoticed = False  # whether a master that has been replaced may go on taking writes

    def __init__(self, client: Any) -> None:
        self._client = client
        self._tls: Any = None
        self.may_fail_over = self.may_move
        self.masters: set[Address] = set() if self.may_move else {None}

    def slot_of(self, key: bytes) -> int:
        return 0

    def address_of(self, slot: int) -> Address:
        return next(iter(self.masters))

    async def look(self, patience: float) -> None:
        """Find the masters anew."""

    def redirect(self, error: Exception) -> tuple[Address, bool] | None:
        """Where the error says to go, and whether for one command only."""
        return None

    async def connect(self, address: Address) -> Connection:
        connection = self._unconnected(address)
        if hasattr(connection, "ssl_context"):
            # Shared, since loading the certificates blocks the loop, and a quiet worker connects for each answer.
            connection.ssl_context = self._tls = self._tls or connection.ssl_context
        try:
            await self._dial(connection, address)
        except BaseException:
            self._tls = None  # they may have been renewed
            await connection.disconnect(nowait=True)
            raise
        return connection

    async def _dial(self, connection: Connection, address: Address) -> None:
        await connection.connect()

    def _unconnected(self, address: Address) -> Connection:
        pool = self._client.connection_pool
        theirs, pool.connection_kwargs = pool.connection_kwargs, _plain(pool.connection_kwargs)
        try:
            return pool.make_connection()  # which takes no settings, and which a subclass may override to sign in
        finally:
            pool.connection_kwargs = theirs


class Sentinel(Single):
    may_move = moves_unnoticed = True

    async def look(self, patience: float) -> None:
        pool = self._client.connection_pool
        try:
            async with asyncio.timeout(patience):
                self.masters = {await cancellable(pool.get_master_address())}
        except TimeoutError:
            sentinels = pool.sentinel_manager.sentinels
            sentinels.append(sentinels.pop(0))  # or a silent one would be asked first for ever
            raise

    async def _dial(self, connection: Connection, address: Address) -> None:
        await connection.connect_to(address)


class Cluster(Single):
    sharded = may_move = True

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self._owners: list[Address] = [None] * 16384
        self._seeds = [(node.host, int(node.port)) for node in client.nodes_manager.startup_nodes.values()]
        self._to_ask = list(self._seeds)

    def slot_of(self, key: bytes) -> int:
        return int(self._client.keyslot(key))

    def address_of(self, slot: int) -> Address:
        return self._owners[slot] or super().address_of(slot)

    async def look(self, patience: float) -> None:
        asked = self._to_ask.pop(0)
        self._to_ask.append(asked)  # in turns, since a node may be down, or may not have heard of a failover
        async with connected(partial(self.connect, asked), patience) as connection, asyncio.timeout(patience):
            await send(connection, [command(b"CLUSTER", b"SLOTS")])
            ranges = await connection.read_response()
        known, masters = set(self._seeds), set[Address]()
        for first, last, *nodes in ranges:
            addresses = [self._remap((host or b"").decode() or asked[0], port) for host, port, *_ in nodes]
            self._owners[first : last + 1] = addresses[:1] * (last + 1 - first)
            masters.add(addresses[0])
            known.update(addresses)
        self.masters = masters or {asked}
        self._to_ask = [*known.difference(self._to_ask), *(node for node in self._to_ask if node in known)]

    def redirect(self, error: Exception) -> tuple[Address, bool] | None:
        from redis.exceptions import AskError, MovedError

        if not isinstance(error, AskError):
            return None
        asked = self.address_of(error.slot_id)
        address = self._remap(error.host or (asked[0] if asked else ""), error.port)
        if isinstance(error, MovedError):
            self._owners[error.slot_id] = address
        return address, not isinstance(error, MovedError)

    def _remap(self, host: str, port: int) -> tuple[str, int]:
        host, port = self._client.nodes_manager.remap_host_port(host, port)
        return host, int(port)

    def _unconnected(self, address: Address) -> Connection:
        from redis.asyncio.cluster import ClusterNode

        node = ClusterNode(*address or ("", 0), **self._client.get_connection_kwargs())
        return node.connection_class(**_plain(node.connection_kwargs))


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    """The client's address, credentials and TLS, for a connection that gives bytes, speaks RESP2, and lets us wait."""
    kept = {name: value for name, value in settings.items() if "maint" not in name and not name.startswith("retry")}
    return kept | {"protocol": 2, "decode_responses": False, "socket_timeout": None}
