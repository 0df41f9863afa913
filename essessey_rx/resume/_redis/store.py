"""Streams on Redis, shared by all workers."""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager
from functools import lru_cache
from hashlib import sha256
from math import ceil
from typing import TYPE_CHECKING, Any

from .._store import (
    DEFAULT_MAX_BYTES,
    DEFAULT_RETENTION,
    AppendResult,
    EventLog,
    Limits,
    Page,
    State,
    Store,
    StoredEvent,
    Subscriber,
    Topic,
)
from .connections import Connections, Purpose
from .resp import pack_arguments, pack_command
from .scripts import Scripts, parse_page, script_digests, script_sources
from .topology import Topology, topology_of

if TYPE_CHECKING:
    from redis.asyncio import Redis, RedisCluster


class RedisStore(Store):
    """Keeps a stream for `retention` seconds after its end, and at most its last `max_bytes` of payload.

    It opens connections of its own with the settings of `client`, and closes them when it is not in use.
    """

    def __init__(
        self,
        client: "Redis | RedisCluster",
        *,
        prefix: str = "essessey",
        retention: float = DEFAULT_RETENTION,
        max_bytes: int = DEFAULT_MAX_BYTES,
    ) -> None:
        self._topology = topology_of(client)
        super().__init__(retention, max_bytes)
        self._prefix = prefix
        # A cluster sends a plain PUBLISH to every node, so adding nodes would not add capacity.
        self._scripts = script_sources("SPUBLISH" if self._topology.sharded else "PUBLISH")
        self._digests = script_digests(self._scripts)
        self._connections: dict[float, Connections] = {}  # by the length of the lease, which sets their timeout

    @asynccontextmanager
    async def _open(self, stream_id: str, lease_seconds: float) -> AsyncIterator[EventLog]:
        # Hashed, so that any string is safe, and so that listing the keys reveals nobody's stream id.
        digest = sha256(stream_id.encode(errors="surrogatepass")).hexdigest()
        key_prefix = f"{self._prefix}:{{{digest}}}:".encode()  # the braces put its keys in one slot of a cluster
        connections = self._connections.get(lease_seconds)
        if connections is None:
            # A quarter of the lease, so that there is time to reconnect and retry before it expires.
            connections = Connections(self._topology, self._scripts, timeout=lease_seconds / 4)
            self._connections[lease_seconds] = connections
        connections.users += 1
        try:
            yield _RedisLog(connections, self._topology, self._digests, key_prefix, lease_seconds, self._limits)
        finally:
            connections.users -= 1
            if not connections.users:
                await self._connections.pop(lease_seconds).close()


class _RedisLog:
    """An EventLog. Each call runs one script, and `scripts` lists their arguments."""

    def __init__(
        self,
        connections: Connections,
        topology: Topology,
        digests: Scripts,
        key_prefix: bytes,
        lease_seconds: float,
        limits: Limits,
    ) -> None:
        self._connections = connections
        self._topology = topology
        self._digests = digests
        self._key_prefix = key_prefix
        self._slot = topology.slot_of(key_prefix)
        self._keys = (b"2", key_prefix + b"meta", key_prefix + b"events")  # EVALSHA takes their count first
        self._lease_ms = _milliseconds(lease_seconds)
        self._retention_ms = _milliseconds(limits.retention)
        self._max_bytes = str(limits.max_bytes).encode()
        self._append_prefixes: dict[str, bytes] = {}  # by run id

    @property
    def may_fail_over(self) -> bool:
        return self._topology.may_fail_over

    async def create(self, run_id: str, dialect: str, replacing: str | None = None) -> str | None:
        args = [run_id.encode(), dialect.encode(), self._lease_ms, self._retention_ms, self._channel("stop")]
        if replacing is not None:
            args.append(replacing.encode())
        return _decode(await self._run_script("write", self._digests.create, *args))

    async def delete(self, run_id: str) -> None:
        await self._run_script("write", self._digests.delete, run_id.encode())

    async def append(self, run_id: str, after: int, events: list[StoredEvent], state: State) -> AppendResult | None:
        reply = await self._connections.execute(self._slot, "write", self._pack_append(run_id, after, events, state))
        if reply is None:
            return None
        total, stop, ms_since_read = reply.split()
        return AppendResult(int(total), stop == b"1", int(ms_since_read) / 1000)

    async def read(self, after: int) -> Page | None:
        reply = await self._run_script("read", self._digests.read, b"%d" % after)
        return parse_page(reply) if reply else None

    async def request_stop(self, run_id: str = "") -> str | None:
        return _decode(await self._run_script("write", self._digests.stop, self._channel("stop"), run_id.encode()))

    def subscribe(self, topic: Topic, subscriber: Subscriber) -> AbstractContextManager[None]:
        return self._connections.subscribe(self._channel(topic), subscriber)

    def _channel(self, topic: Topic) -> bytes:
        return self._key_prefix + topic.encode()

    async def _run_script(self, purpose: Purpose, digest: bytes, *args: bytes) -> Any:
        command = pack_command(b"EVALSHA", digest, *self._keys, *args)
        return await self._connections.execute(self._slot, purpose, command)

    def _pack_append(self, run_id: str, after: int, events: list[StoredEvent], state: State) -> bytes:
        """As `pack_command` would. This runs for nearly every token, so what never changes is packed only once."""
        prefix = self._append_prefixes.get(run_id)
        if prefix is None:
            settings = run_id.encode(), self._lease_ms, self._retention_ms, self._max_bytes
            prefix = pack_arguments([b"EVALSHA", self._digests.append, *self._keys, *settings])
            self._append_prefixes[run_id] = prefix
        argument_count = 11 + 2 * len(events)  # nine in the prefix, `after`, the state, and two for each event
        position = b"%d" % after
        parts = [b"*%d\r\n%b$%d\r\n%b\r\n" % (argument_count, prefix, len(position), position), _pack_name(state)]
        for name, data in events:
            parts += _pack_name(name), b"$%d\r\n%b\r\n" % (len(data), data)
        return b"".join(parts)


@lru_cache(256)
def _pack_name(name: str) -> bytes:
    return pack_arguments([name.encode()])


def _decode(reply: bytes | None) -> str | None:
    return None if reply is None else reply.decode()


def _milliseconds(seconds: float) -> bytes:
    return b"%d" % ceil(seconds * 1000)
