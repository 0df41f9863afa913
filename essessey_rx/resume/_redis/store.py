"""Streams on Redis, shared by all workers."""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager
from functools import lru_cache
from hashlib import sha256
from math import ceil
from typing import TYPE_CHECKING, Any

from ..._util.errors import PipelineError, needs_extra
from .._store import MAX_BYTES, RETENTION, Entry, Hear, Limits, Log, Page, Receipt, State, Store, Topic
from .batching import bulk, command
from .connections import Connections, Purpose
from .scripts import Scripts, digests, parse_page, sources
from .topology import Cluster, Sentinel, Single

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
        retention: float = RETENTION,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        self._topology = _topology_of(client)
        super().__init__(retention, max_bytes)
        self._prefix = prefix
        # A cluster sends a plain PUBLISH to every node, so more nodes would not carry more.
        self._scripts = sources("SPUBLISH" if self._topology.sharded else "PUBLISH")
        self._digests = digests(self._scripts)
        self._connections: dict[float, Connections] = {}  # by lease, which sets how long they wait

    @asynccontextmanager
    async def _open(self, id: str, lease: float) -> AsyncIterator[Log]:
        # Hashed, so that any string is safe, and so that reading the keys gives nobody the capability.
        name = f"{self._prefix}:{{{sha256(id.encode(errors='surrogatepass')).hexdigest()}}}:".encode()
        if (connections := self._connections.get(lease)) is None:
            connections = self._connections[lease] = Connections(self._topology, self._scripts, lease / 4)
        connections.users += 1
        try:
            yield _RedisLog(connections, self._topology, self._digests, name, lease, self._limits)
        finally:
            connections.users -= 1
            if not connections.users:
                await self._connections.pop(lease).close()


def _topology_of(client: object) -> Single:
    with needs_extra("redis"):
        from redis.asyncio import Redis, RedisCluster, SentinelConnectionPool
    if isinstance(client, RedisCluster):
        return Cluster(client)
    if not isinstance(client, Redis):
        raise PipelineError(f"RedisStore needs a redis.asyncio.Redis or RedisCluster, not {type(client).__qualname__}.")
    pool = client.connection_pool
    return Sentinel(client) if isinstance(pool, SentinelConnectionPool) and pool.is_master else Single(client)


class _RedisLog:
    def __init__(
        self, connections: Connections, topology: Single, scripts: Scripts, name: bytes, lease: float, limits: Limits
    ) -> None:
        self._connections, self._topology, self._scripts, self._name = connections, topology, scripts, name
        self._slot, self._keys = topology.slot_of(name), (b"2", name + b"meta", name + b"events")
        self._times, self._max_bytes = (_ms(lease), _ms(limits.retention)), str(limits.max_bytes).encode()
        self._append_heads: dict[str, bytes] = {}

    @property
    def may_fail_over(self) -> bool:
        return self._topology.may_fail_over

    async def create(self, run: str, dialect: str, replacing: str | None = None) -> str | None:
        only = [] if replacing is None else [replacing.encode()]
        args = run.encode(), dialect.encode(), *self._times, self._name + b"stop", *only
        return _text(await self._run("write", self._scripts.create, *args))

    async def delete(self, run: str) -> None:
        await self._run("write", self._scripts.delete, run.encode())

    async def append(self, run: str, after: int, events: list[Entry], state: State) -> Receipt | None:
        if (head := self._append_heads.get(run)) is None:  # packed once, since this runs for nearly every token
            settings = run.encode(), *self._times, self._max_bytes
            head = self._append_heads[run] = bulk([b"EVALSHA", self._scripts.append, *self._keys, *settings])
        number = b"%d" % after
        packed = [b"*%d\r\n%b$%d\r\n%b\r\n" % (11 + 2 * len(events), head, len(number), number), _packed(state)]
        for name, data in events:
            packed += _packed(name), b"$%d\r\n%b\r\n" % (len(data), data)
        if (reply := await self._connections.call(self._slot, "write", b"".join(packed))) is None:
            return None
        total, stop, unread_for = reply.split()
        return Receipt(int(total), stop == b"1", int(unread_for) / 1000)

    async def read(self, after: int) -> Page | None:
        reply = await self._run("read", self._scripts.read, b"%d" % after)
        return parse_page(reply) if reply else None

    async def request_stop(self, run: str = "") -> str | None:
        return _text(await self._run("write", self._scripts.stop, self._name + b"stop", run.encode()))

    def watch(self, topic: Topic, hear: Hear) -> AbstractContextManager[None]:
        return self._connections.watch(self._name + topic.encode(), hear)

    async def _run(self, purpose: Purpose, script: bytes, *args: bytes) -> Any:
        return await self._connections.call(self._slot, purpose, command(b"EVALSHA", script, *self._keys, *args))


@lru_cache(256)
def _packed(word: str) -> bytes:
    return bulk([word.encode()])


def _text(reply: bytes | None) -> str | None:
    return None if reply is None else reply.decode()


def _ms(seconds: float) -> bytes:
    return b"%d" % ceil(seconds * 1000)
