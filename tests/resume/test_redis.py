"""What one Redis is asked, and what it can suffer."""

import asyncio
import signal
from typing import ClassVar

import pytest
from redis.asyncio import Redis

from essessey_rx import *
from essessey_rx._formats.table import get_dialect
from essessey_rx.resume import *
from essessey_rx.resume._store import open_log
from tests.helpers import TURN, SdkStream, send, stream, types, until
from tests.resume.helpers import *
from tests.servers import Proxy


async def calls(redis, name):
    return (await redis.info("commandstats")).get(f"cmdstat_{name}", {"calls": 0})["calls"]


async def test_many_readers_share_a_few_connections_and_a_burst_is_few_writes(redis):
    streams, gate = Streams(RedisStore(redis)), asyncio.Event()

    async def source():
        await gate.wait()
        for _ in range(1000):
            yield "a"

    await streams.start("s", source() | OPERATORS)
    readers = asyncio.gather(*(read(streams) for _ in range(100)))
    await asyncio.sleep(0.2)
    gate.set()
    assert {len(events) for events in await readers} == {1006}
    assert (await redis.info("stats"))["total_connections_received"] <= 5  # two are the test's own
    assert (await redis.info("commandstats"))["cmdstat_publish"]["calls"] < 20
    await streams.aclose()


async def test_a_redis_restart_in_mid_stream_loses_nothing(server, redis):
    streams, words = Streams(RedisStore(redis)), [f"{n} " for n in range(300)]
    await streams.start("s", stream(words, 0.005) | OPERATORS)
    reader = asyncio.create_task(read(streams))
    await read(streams, count=50)
    server.kill()
    await asyncio.sleep(0.5)
    await asyncio.to_thread(server.start)
    assert bare(await reader) == send(words | OPERATORS)[1]
    await streams.aclose()


@pytest.mark.parametrize("fault", ["emptied", "evicted", "killed", "frozen"])
async def test_a_redis_that_loses_the_stream_or_stays_away_fails_clearly(server, redis, fault):
    streams, turns = Streams(RedisStore(redis), timeout=2), []
    await streams.start("s", (source := SdkStream(["a"])) | OPERATORS, on_turn=turns.append)
    async with http_client(streams) as client:
        await read(streams, count=4)
        response = asyncio.create_task(client.get("/s"))
        await until(lambda: streams._feeds)
        if fault in ("emptied", "evicted"):
            await redis.delete(*await redis.keys("*" if fault == "emptied" else "*:events"))
        else:
            server.halt(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
        assert types((await response).content | decode_sse())[-2:] == ["content_block_delta", "error"]
        assert (await client.get("/s")).status_code == (404 if fault in ("emptied", "evicted") else 503)
    await until(lambda: turns)
    assert (type(turns[0].exception), source.closed) == (StoreError, 1)


@pytest.mark.parametrize("readers", [1, 50])
async def test_readers_who_are_up_to_date_ask_redis_nothing(redis, readers, task_factory):
    producing, reading, queue, heard = seldom_looking(redis), seldom_looking(redis), asyncio.Queue(), []

    async def source():
        while word := await queue.get():
            yield word

    async def listen():
        async for event in reading.follow("s"):
            heard.append(event)

    async def say(count):
        for _ in range(count):
            queue.put_nowait("a")
            goal = len(heard) + readers
            await until(lambda goal=goal: len(heard) >= goal)

    await producing.start("s", source() | OPERATORS)
    listening = asyncio.gather(*(listen() for _ in range(readers)))
    await until(lambda: len(heard) == 2 * readers)
    await say(10)
    await asyncio.sleep(0.2)
    before = await calls(redis, "evalsha")
    await say(40)
    assert await calls(redis, "evalsha") - before == 40  # the writes
    queue.put_nowait(None)
    await listening
    await producing.aclose()


async def test_a_subscriber_that_takes_a_subscription_over_is_told_to_look(redis):
    """What was published before it came went to the one that has just left."""
    first, second = [], []
    async with open_log(RedisStore(redis), "s", 600) as log:
        with log.subscribe("events", first.append):
            await until(lambda: first)
        with log.subscribe("events", second.append):
            await until(lambda: second)
    assert second == [None]


async def test_a_lone_streams_tokens_wait_for_no_batch(redis, monkeypatch):
    monkeypatch.setattr("essessey_rx.resume._redis.batching._BATCH_INTERVAL", 600)
    await (streams := seldom_looking(redis)).start("s", stream(TURN, 0.001) | OPERATORS)
    assert bare(await asyncio.wait_for(read(streams), 20)) == send(TURN | OPERATORS)[1]
    await streams.aclose()


async def test_many_streams_are_written_in_few_batches(redis):
    streams = Streams(RedisStore(redis))
    await asyncio.gather(*(streams.start(str(n), stream(["a"] * 20, 0.02) | OPERATORS) for n in range(100)))
    await until(lambda: not streams._tasks)
    assert (await redis.info("stats"))["total_reads_processed"] < await calls(redis, "evalsha") / 5


async def test_an_idle_store_holds_no_connection(redis):
    await (streams := Streams(RedisStore(redis))).start("s", stream(TURN, 0.01) | OPERATORS)
    await read(streams)

    async def only_ours():
        return (await redis.info("clients"))["connected_clients"] == 1

    await eventually(only_ours, 5)


@pytest.mark.parametrize("requests", [True, False], ids=["both ways", "replies only"])
async def test_connections_whose_packets_are_dropped_are_replaced_and_nothing_is_doubled(server, redis, requests):
    async with Proxy(server.port) as proxy, Redis(host="127.0.0.1", port=proxy.port) as client:
        crowd = Crowd(Streams(RedisStore(client), timeout=4), Streams(RedisStore(client), timeout=4))
        await crowd.add(*range(12))

        async def subscribers():
            return {each["id"] for each in await redis.client_list() if each["sub"] == "12"}

        async def replaced():
            return len(await subscribers() - before) == 2

        before = await subscribers()
        proxy.drop_packets(requests)
        await eventually(replaced, 4)
        await crowd.goes_on()
        await crowd.ends_whole()


async def test_flushed_scripts_and_forged_notifications_do_no_harm(redis):
    await (crowd := Crowd(Streams(RedisStore(redis)), Streams(RedisStore(redis)))).add("s")
    await redis.script_flush()
    for junk in b"\xff", b"a b\n", b"0123456789abcdef over 0 1 0 0 1 1\nab":
        await redis.publish(*await redis.keys("*:events"), junk)
    await crowd.goes_on()
    await crowd.ends_whole()


async def test_a_start_that_is_cancelled_while_redis_is_frozen_frees_the_id_when_it_is_back(server, redis):
    await (streams := Streams(RedisStore(redis))).start("other", SdkStream([]) | OPERATORS)
    await read(streams, "other", count=2)
    server.halt()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(streams.start("s", (source := SdkStream([])) | OPERATORS), 0.1)
    server.child.send_signal(signal.SIGCONT)
    await streams.start("s", ["again"] | OPERATORS)
    assert (source.closed, reassemble(await read(streams)).text) == (1, "again")
    await streams.aclose()


async def user(server, redis, rules):
    await redis.execute_command("ACL", "SETUSER", "app", "on", ">right", *rules.split())
    return Redis(host="127.0.0.1", port=server.port, username="app", password="right")


async def test_the_rights_in_the_manual_are_enough(server, redis):
    async with await user(server, redis, rights_in_the_manual()) as client:
        await (crowd := Crowd(seldom_looking(client), seldom_looking(client))).add("s")
        await crowd.ends_whole()
    assert not await refused_commands(redis)


async def test_a_quiet_connection_is_checked_with_no_right_that_the_first_release_did_without(server, redis):
    async with await user(server, redis, "~* &* +@read +@write +@scripting +@pubsub +time") as client:
        await (streams := Streams(RedisStore(client), timeout=4)).start("s", SdkStream([]) | OPERATORS)

        async def checked():
            return await calls(redis, "unsubscribe") or await refused_commands(redis) - {"role"}

        await eventually(checked)
        await streams.aclose()
    assert await refused_commands(redis) == {"role"}  # which the store can do without


@pytest.mark.parametrize("server", ["redis-server", "valkey-server"], indirect=True)
@pytest.mark.parametrize(
    ("rules", "says"),
    [
        ("~* resetchannels +@all", "no right to the store's channels. Add `&PREFIX:"),
        ("~other:* &* +@all", "no right to a key or a command"),
        ("~* &* +@all -evalsha", "no right to a key or a command"),
        ("~* &* +@all -hset", "no right to a key or a command"),
        ("~* &* +@all <right >other", "refused the user name or the password"),
        ("~* &* +@all", "out of memory. Raise its maxmemory"),
    ],
)
async def test_a_refusal_comes_at_once_and_names_the_cause_and_the_fix(server, redis, rules, says):
    await redis.config_set("maxmemory", int("memory" in says))
    async with await user(server, redis, rules) as client, asyncio.timeout(20):
        with pytest.raises(StoreError, match=f"^Redis.*{says}"):
            await Streams(RedisStore(client), timeout=600).start("s", (source := SdkStream()) | OPERATORS)
    assert (source.closed, await redis.dbsize()) == (1, 0)


async def test_a_reader_with_no_right_to_channels_polls_and_the_log_says_why(server, redis, logs):
    async with await user(server, redis, "~* resetchannels +@all") as client:
        await (crowd := Crowd(Streams(RedisStore(redis)), Streams(RedisStore(client), timeout=2))).add("s")
        await crowd.ends_whole()
    assert "no right to the store's channels" in repr(logs)


async def test_a_stream_sits_out_a_full_redis_for_a_while_and_can_be_read_and_stopped_meanwhile(redis):
    await (crowd := Crowd(streams := Streams(RedisStore(redis)), Streams(RedisStore(redis)))).add("s")
    await streams.start("quiet", (quiet := SdkStream([])) | OPERATORS)
    await redis.config_set("maxmemory", 1)
    assert len(await read(streams, count=5)) == 5
    stopping = asyncio.create_task(streams.cancel("quiet"))
    await until(lambda: quiet.closed)
    await redis.config_set("maxmemory", 0)
    assert await stopping
    await crowd.ends_whole()


async def test_a_stream_that_a_full_redis_keeps_refusing_says_so(redis):
    streams, turns = Streams(RedisStore(redis), timeout=2), []
    await streams.start("s", Talker() | OPERATORS, on_turn=turns.append)
    await read(streams, count=5)
    await redis.config_set("maxmemory", 1)
    assert types(await read(streams))[-1] == "error"
    await until(lambda: turns)
    assert str(turns[0].exception).startswith("Redis is out of memory.")
    await streams.aclose()


class Shouting(get_dialect("essessey")):
    name = "shouting"
    headers: ClassVar = {"x-voice": "loud"}

    def on_error(self, event):
        self.send({"type": "ERROR"})


async def test_a_reader_serves_a_dialect_of_the_users_own_by_its_stored_name(redis):
    await (streams := Streams(RedisStore(redis))).start("s", SdkStream(["a"]) | OPERATORS, dialect=Shouting)
    await read(streams, count=4)
    await redis.hset(*await redis.keys("*:meta"), "state", "dead")
    async with http_client(Streams(RedisStore(redis))) as client:
        response = await client.get("/s")
    assert (response.headers["x-voice"], list(response.content | decode_sse())[-1].event) == ("loud", "ERROR")
    await streams.aclose()


async def test_a_stored_dialect_that_this_process_lacks_is_a_clear_error(redis):
    await (streams := Streams(RedisStore(redis))).start("s", TURN | OPERATORS)
    events = await read(streams)
    await streams.aclose()
    [meta] = await redis.keys("*:meta")
    await redis.hset(meta, "dialect", "not here")
    assert await read(streams) == events
    async with http_client(streams) as client:
        assert (await client.get("/s")).status_code == 503
    await redis.hset(meta, "state", "dead")
    with pytest.raises(StoreError, match=r"'not here'.*Import the module"):
        await read(streams)


async def test_the_stored_layout_is_format_1(server):
    """Written by hand from docs/reference/redis.md. What a release has stored must open in every later one."""
    key = "essessey:{043a718774c572bd8a25adbeb1bfcd5c0256ae11cecf9f9c3f925d0e52beaf89}"
    meta = {"format": 1, "run": "0123456789abcdef", "dialect": "essessey", "state": "over", "stop": 0}
    meta |= {"total": 1, "trimmed": 0, "size": 15, "lease_until": 0, "read_at": 0}
    async with Redis.from_url(server.url, decode_responses=True) as redis:
        await redis.hset(f"{key}:meta", mapping=meta)
        await redis.xadd(f"{key}:events", {"event": "ping", "data": '{"type":"ping"}'}, "1-0")
        streams = Streams(RedisStore(redis))
        assert await read(streams) == [Event("ping", b'{"type":"ping"}', "0123456789abcdef-1")]
        await streams.start("s", [] | OPERATORS)
        await streams.aclose()
        assert (await redis.hgetall(f"{key}:meta")).keys() == meta.keys()
        await redis.hset(f"{key}:meta", "format", 2)
        with pytest.raises(ResumeGapError, match="Upgrade"):
            await read(streams)
