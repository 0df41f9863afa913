"""Sentinel and Cluster on loopback. Clients reach each server through a proxy, which can drop their packets."""

import asyncio
from contextlib import AsyncExitStack, suppress

from redis import ResponseError
from redis.asyncio import Redis, RedisCluster, Sentinel

from tests.resume.helpers import eventually
from tests.servers import Proxy, free_port, redis_server


class Setup(AsyncExitStack):
    def __init__(self, folder, name):
        super().__init__()
        self.folder, self.name, self.proxies = folder, name, {}

    async def server(self, *options, config=()):
        (folder := self.folder / str(len(self.proxies))).mkdir()
        server = self.enter_context(redis_server(folder, *options, name=self.name, config=config))
        server.admin = await self.enter_async_context(Redis.from_url(server.url, decode_responses=True, protocol=2))
        server.admin.response_callbacks.clear()
        server.ask = server.admin.execute_command
        self.proxies[server.port] = await self.enter_async_context(Proxy(server.port))
        return server

    def through_proxy(self, address):
        return "127.0.0.1", self.proxies[int(address[1])].port

    async def drop_packets(self):
        for proxy in self.proxies.values():
            proxy.drop_packets()

    async def cut(self):
        for proxy in self.proxies.values():
            proxy.cut()

    async def fill_memory_briefly(self):
        await self.master.ask("CONFIG", "SET", "maxmemory", 1)
        await asyncio.sleep(0.3)
        await self.master.ask("CONFIG", "SET", "maxmemory", 0)

    async def in_sync(self):
        async def connected():
            role = await self.replica.ask("ROLE")
            # The master lists its replica a moment later, and a store asks the master.
            replicas = (await self.master.ask("ROLE"))[-1]
            return role[0] == "slave" and role[2:4] == [self.master.port, "connected"] and bool(replicas)

        await eventually(connected)


class WithSentinel(Setup):
    async def __aenter__(self):
        self.master = await self.server()
        self.replica = await self.server("--replicaof", "127.0.0.1", self.master.port)
        await self.in_sync()
        (config := self.folder / "sentinel.conf").write_text(f"sentinel monitor main 127.0.0.1 {self.master.port} 1\n")
        self.sentinel = await self.server(config=[config, "--sentinel"])
        return self

    async def client(self):
        through_proxy = self.through_proxy

        class Proxied(Sentinel):
            async def discover_master(self, name):
                return through_proxy(await super().discover_master(name))

        sentinel = Proxied([("127.0.0.1", self.sentinel.port)])
        await self.enter_async_context(sentinel.sentinels[0])
        return await self.enter_async_context(sentinel.master_for("main"))

    async def fail_over(self):
        """The old master goes on taking writes, which the new one never gets."""

        async def accepted():
            with suppress(ResponseError):  # it has yet to find the replica, or is busy with the last failover
                return await self.sentinel.ask("SENTINEL", "FAILOVER", "main")

        async def done():
            return (await self.sentinel.ask("SENTINEL", "MASTER", "main"))[5] == str(self.replica.port)

        await eventually(accepted)
        await eventually(done)
        self.master, self.replica = self.replica, self.master

    async def fail_over_and_rejoin(self):
        await self.fail_over()
        await asyncio.sleep(1.5)
        await self.replica.ask("REPLICAOF", "127.0.0.1", self.master.port)  # Sentinel would take ten seconds
        await self.in_sync()


class InCluster(Setup):
    """Three masters, of which the first has a replica."""

    async def __aenter__(self):
        self.nodes = []
        for _ in range(4):
            bus = free_port()
            node = await self.server("--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", 2000)
            node.id, node.bus = await node.ask("CLUSTER", "MYID"), bus
            self.nodes.append(node)
        self.master, *self.others, self.replica = self.nodes
        for number, slots in enumerate([(0, 7999), (8000, 11999), (12000, 16383)]):
            await self.nodes[number].ask("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            await self.nodes[number].ask("CLUSTER", "ADDSLOTSRANGE", *slots)
        for number, node in enumerate(self.nodes):
            for other in self.nodes[:number]:
                await node.ask("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus)
        await self._all_say("cluster_state:ok", "INFO")
        await self.replica.ask("CLUSTER", "REPLICATE", self.master.id)
        await self._all_say(f"slave {self.master.id}", "NODES")
        await self.in_sync()
        return self

    async def _all_say(self, text, question):
        async def they_do():
            return all([text in await node.ask("CLUSTER", question) for node in self.nodes])

        await eventually(they_do)

    async def client(self):
        client = RedisCluster(*self.through_proxy(("", self.master.port)), address_remap=self.through_proxy)
        return await self.enter_async_context(client)

    async def move_a_slot(self, source=None, target=None):
        """As `redis-cli --cluster reshard` does, but slowly: a stream's two keys go one at a time."""
        source, target = source or self.master, target or self.others[0]
        if not (key := await source.ask("RANDOMKEY")):
            return
        slot = await source.ask("CLUSTER", "KEYSLOT", key)
        await target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        await source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        while keys := await source.ask("CLUSTER", "GETKEYSINSLOT", slot, 1):
            await source.ask("MIGRATE", "127.0.0.1", target.port, keys[0], 0, 5000)
            await asyncio.sleep(0.2)
        for node in target, source:
            await node.ask("CLUSTER", "SETSLOT", slot, "NODE", target.id)

    async def fail_over_and_rejoin(self):
        """With no word to the master, so its last writes are lost."""
        await self.replica.ask("CLUSTER", "FAILOVER", "TAKEOVER")
        self.master, self.replica = self.replica, self.master
        await self._all_say(f"slave {self.master.id}", "NODES")
        await self.in_sync()
