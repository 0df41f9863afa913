"""Sentinel and Cluster, on Redis and on Valkey."""

import asyncio
import signal
from contextlib import aclosing
from random import Random

import pytest
from redis.asyncio import Redis, RedisCluster

from essessey_rx.resume import *
from tests.helpers import ROOT, SdkStream, types, until
from tests.resume.helpers import *
from tests.resume.setups import InCluster, WithSentinel

SERVERS = ["redis-server", "valkey-server"]
CLUSTER_RIGHTS = "+cluster|slots +asking"


async def worker(setup, timeout=15):
    streams = Streams(RedisStore(await setup.client()), timeout=timeout)
    return await setup.enter_async_context(aclosing(streams))


async def stored(server):
    return sum([await server.ask("XLEN", key) for key in await server.ask("KEYS", "*:events")])


@pytest.mark.parametrize("name", SERVERS)
async def test_what_sentinels_new_master_lacks_is_sent_again_under_the_same_cursors(tmp_path, name):
    async with WithSentinel(tmp_path, name) as setup:
        crowd = Crowd(await worker(setup), await worker(setup))
        await crowd.producing.start("reused", ["an earlier run"] | OPERATORS)
        await crowd.add(*range(20))
        await eventually(lambda: stored(setup.replica))
        await setup.replica.ask("REPLICAOF", "NO", "ONE")
        # From here on all is lost: more events, a whole stream, the start of one, and the end of one.
        await crowd.add("whole", "begun", "reused")
        crowd.talkers["whole"].finish()
        crowd.talkers["0"].finish()
        await crowd.goes_on()
        assert await stored(setup.master) > await stored(setup.replica) + 100
        places = {id: len(crowd.heard[id]) - 2 for id in ("1", "whole", "begun", "reused")}

        await setup.fail_over()
        late = await worker(setup)
        resumed = await asyncio.gather(*(read(late, id, crowd.heard[id][at].id, count=1) for id, at in places.items()))
        await asyncio.sleep(1.5)
        await crowd.goes_on()
        setup.replica.kill()
        assert resumed == [[crowd.heard[id][at + 1]] for id, at in places.items()]
        await crowd.ends_whole()


async def test_a_master_behind_one_name_is_followed_when_it_becomes_a_replica(tmp_path):
    """As with a hosted Redis, whose address moves."""
    async with WithSentinel(tmp_path, "redis-server") as setup:
        setup.sentinel.kill()
        proxy = setup.proxies[setup.master.port]
        client = await setup.enter_async_context(Redis(host="127.0.0.1", port=proxy.port))
        await (crowd := Crowd(Streams(RedisStore(client)), Streams(RedisStore(client)))).add(*range(5))
        await setup.replica.ask("REPLICAOF", "NO", "ONE")
        await crowd.add("begun")
        proxy.target = setup.replica.port
        await setup.master.ask("REPLICAOF", "127.0.0.1", setup.replica.port)
        await crowd.goes_on()
        await crowd.ends_whole()


async def test_a_producer_keeps_only_its_last_seconds_and_says_so_when_more_is_lost(tmp_path):
    async with WithSentinel(tmp_path, "redis-server") as setup:
        streams, turns = await worker(setup, 2), []
        await streams.start("s", Talker() | OPERATORS, on_turn=turns.append)
        await read(streams, count=170)  # over three seconds' worth
        await setup.master.ask("FLUSHALL")
        await until(lambda: turns)
        assert ("lost this stream" in str(turns[0].exception), await setup.master.ask("DBSIZE")) == (True, 0)


@pytest.mark.parametrize(("name", "end"), [("redis-server", signal.SIGKILL), ("valkey-server", signal.SIGSTOP)])
async def test_a_cluster_works_through_slot_moves_and_the_loss_of_a_master(tmp_path, name, end):
    async with InCluster(tmp_path, name) as setup:
        crowd = Crowd(await worker(setup, 20), await worker(setup, 20))
        await crowd.add(*range(20))

        async def subscribed_where_the_keys_are():
            for node in setup.nodes[:3]:
                keys = await node.ask("KEYS", "*:events")
                channels = await node.ask("PUBSUB", "SHARDCHANNELS", "*:events")
                if not keys or sorted(keys) != sorted(channels):
                    return False
            return True

        for source, target in [(0, 1), (1, 2), (2, 0)]:
            await setup.move_a_slot(setup.nodes[source], setup.nodes[target])
            await crowd.goes_on()
            await eventually(subscribed_where_the_keys_are)

        setup.master.halt(end)
        await crowd.goes_on()
        setup.nodes[0] = setup.replica
        await eventually(subscribed_where_the_keys_are)
        await crowd.producing.start("stopped", SdkStream(["a"]) | OPERATORS)
        assert await crowd.reading.cancel("stopped")
        assert types(await read(crowd.reading, "stopped"))[-1] == "error"
        await crowd.ends_whole()


@pytest.mark.parametrize("name", SERVERS)
async def test_the_rights_in_the_manual_are_enough_in_a_cluster(tmp_path, name):
    assert f"`{CLUSTER_RIGHTS}`" in (ROOT / "docs/reference/redis.md").read_text()
    async with InCluster(tmp_path, name) as setup:
        for node in setup.nodes:
            await node.ask(
                "ACL", "SETUSER", "app", "on", ">right", *f"{rights_in_the_manual()} {CLUSTER_RIGHTS}".split()
            )
        client = RedisCluster("127.0.0.1", setup.master.port, username="app", password="right")
        await (crowd := Crowd(Streams(RedisStore(client)), Streams(RedisStore(client)))).add(*range(10))
        await setup.move_a_slot()
        await crowd.goes_on()
        await crowd.producing.start("stopped", SdkStream(["a"]) | OPERATORS)
        assert await crowd.reading.cancel("stopped")
        await crowd.ends_whole()
        for node in setup.nodes:
            async with Redis.from_url(node.url) as admin:
                assert not await refused_commands(admin)


@pytest.mark.parametrize(("kind", "name"), [(WithSentinel, "redis-server"), (InCluster, "valkey-server")])
async def test_a_thousand_reconnects_under_random_faults_lose_and_double_nothing(tmp_path, kind, name):
    async with kind(tmp_path, name) as setup:
        workers, random, reconnects = [await worker(setup, 12) for _ in range(3)], Random(1), 0
        await (crowd := Crowd(*workers[:2])).add(*range(10))

        async def reader(id, random):
            nonlocal reconnects
            events = []
            while not events or events[-1].event != "message_stop":
                events += await read(
                    random.choice(workers), id, events[-1].id if events else None, random.randint(1, 40)
                )
                reconnects += not crowd.talkers[id].finished
            return id, events

        async def cancel_a_start():
            starting = asyncio.create_task(workers[2].start("cancelled", SdkStream([]) | OPERATORS))
            await asyncio.sleep(0)
            starting.cancel()
            await asyncio.wait([starting])

        readers = asyncio.gather(*(reader(str(seed % 10), Random(seed)) for seed in range(50)))
        faults = [setup.drop_packets, setup.cut, setup.fill_memory_briefly, setup.fail_over_and_rejoin, cancel_a_start]
        faults += [setup.move_a_slot] if kind is InCluster else []
        for _ in range(2):
            for fault in random.sample(faults, len(faults)):
                await fault()
                await crowd.goes_on()

        async def enough():
            return reconnects >= 1000 or readers.done()

        await eventually(enough)
        await crowd.ends_whole()
        assert all(events == crowd.heard[id] for id, events in await readers)
        assert reconnects >= 1000
