"""One suite for both stores, and then what only Redis can suffer."""

import asyncio
import signal
import time
from contextlib import aclosing

import httpx
import pytest
from fastapi import FastAPI, Request
from redis.asyncio import Redis

from essessey_rx import *
from essessey_rx.resume import *
from essessey_rx.web import SSEResponse
from tests.helpers import TURN, SdkStream, send, stream, types, until
from tests.servers import redis_server

OPERATORS = blocks() | message("m")


@pytest.fixture
def server(tmp_path):
    with redis_server(tmp_path, "--appendonly", "yes") as server:
        yield server


@pytest.fixture
async def redis(server):
    async with Redis.from_url(server.url) as client:
        yield client


@pytest.fixture(params=["memory", "redis"])
def backend(request):
    return request.getfixturevalue("redis") if request.param == "redis" else None


@pytest.fixture
async def make(backend):
    made = []

    def make(timeout=15, abandon_after=None, **limits):
        store = RedisStore(backend, **limits) if backend else MemoryStore(**limits)
        made.append(Streams(store, timeout=timeout, abandon_after=abandon_after))
        return made[-1]

    yield make
    for streams in made:
        await streams.aclose()


async def read(streams, id="s", after=None, count=None):
    events = []
    async with aclosing(streams.follow(id, after)) as follower:
        async for event in follower:
            events.append(event)
            if len(events) == count:
                break
    return events


def bare(events):
    return [Event(event.event, event.data) for event in events]


@pytest.mark.parametrize("dialect", ["essessey", "vercel"])
async def test_readers_join_live_or_late_at_any_cursor_with_no_gap_or_duplicate(make, dialect):
    streams, turns = make(), []
    await streams.start("s", stream(TURN, 0.005) | OPERATORS, dialect=dialect, on_turn=turns.append)

    async def in_two_goes(count):
        first = await read(streams, count=count)
        return first + await read(streams, after=first[-1].id)

    turn, expected = send(TURN | OPERATORS, dialect)
    readers = await asyncio.gather(*map(in_two_goes, range(1, len(expected) + 1)))
    whole = await read(streams)
    assert (bare(whole), len({event.id for event in whole})) == (expected, len(expected))
    assert all(events == whole for events in readers)
    await streams.aclose()
    assert turns == [turn]


async def test_readers_are_woken_and_do_not_wait_for_the_next_poll(make):
    streams, queue = make(timeout=600), asyncio.Queue()
    streams._beat = 600

    async def source():
        while True:
            yield await queue.get()

    await streams.start("s", source() | blocks())
    async with aclosing(streams.follow("s")) as events, asyncio.timeout(20):
        for word in "abc":
            asyncio.get_running_loop().call_later(0.02, queue.put_nowait, word)
            while f'"{word}"'.encode() not in (await anext(events)).data:
                pass
        assert await streams.cancel("s")


async def test_a_frozen_reader_holds_up_nobody(make):
    streams = make()
    await streams.start("s", stream(map(str, range(3000))) | OPERATORS)
    async with aclosing(streams.follow("s")) as frozen:
        first = await anext(frozen)
        whole = await read(streams)
        assert len(whole) == 3006
        assert [first] + [event async for event in frozen] == whole


async def test_a_reader_can_be_cancelled_at_any_step(make):
    await (streams := make()).start("s", SdkStream([]) | OPERATORS)
    for steps in range(120):
        reader = asyncio.create_task(read(streams))
        for _ in range(steps):
            await asyncio.sleep(0)
        reader.cancel()
        await asyncio.wait([reader], timeout=5)
        assert reader.cancelled()


async def test_a_running_id_is_refused_and_a_finished_one_starts_afresh(make):
    streams = make()
    await streams.start("s", SdkStream(["old"]) | OPERATORS)
    with pytest.raises(StreamRunningError):
        await streams.start("s", (refused := SdkStream()) | OPERATORS)
    assert (refused.pulled, refused.closed) == (0, 1)
    [old] = await read(streams, count=1)
    await streams.cancel("s")
    await streams.start("s", ["new"] | OPERATORS)
    assert reassemble(await read(streams)).text == "new"
    with pytest.raises(ResumeGapError):
        await read(streams, after=old.id)


@pytest.mark.parametrize(
    ("dialect", "last"),
    [
        ("essessey", ["content_block_stop", "error"]),
        ("vercel", ["abort", "[DONE]"]),
        ("ag-ui", ["TEXT_MESSAGE_END", "RUN_ERROR"]),
    ],
)
async def test_cancel_closes_the_source_and_every_reader_hears(make, dialect, last):
    streams, turns = make(), []
    await streams.start("s", (source := SdkStream(["a"])) | OPERATORS, dialect=dialect, on_turn=turns.append)
    readers = asyncio.gather(read(streams), read(streams))
    await until(lambda: source.pulled)
    assert (await streams.cancel("s"), source.closed) == (True, 1)
    assert [types(events)[-2:] for events in await readers] == [last, last]
    assert (await streams.cancel("s"), await streams.cancel("unknown")) == (False, False)
    await until(lambda: turns)
    assert (turns[0].text, turns[0].error) == ("a", "The response was cancelled.")


async def test_a_stream_cancels_itself_only_when_nobody_reads(make):
    streams = make(abandon_after=0.5)
    await streams.start("s", (source := SdkStream([])) | OPERATORS)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(read(streams), 1.2)
    assert not source.closed
    await until(lambda: source.closed)
    assert types(await read(streams))[-1] == "error"


async def test_a_slow_reader_keeps_a_stream_from_being_abandoned(make):
    streams = make(abandon_after=0.5)
    await streams.start("s", (source := SdkStream(["a"] * 400)) | OPERATORS)
    await until(lambda: source.pulled == 400)
    async with aclosing(streams.follow("s")) as events:
        for _ in range(120):
            await anext(events)
            await asyncio.sleep(0.01)
    assert not source.closed


async def test_a_failed_pipeline_ends_in_error(make):
    await (streams := make()).start("s", stream(["a", OSError()]) | blocks())
    assert types(await read(streams))[-2:] == ["content_block_stop", "error"]


async def test_any_string_is_safe_as_an_id_or_cursor(make):
    streams = make()
    ids = ["", "a", "a:meta", "a}:{b", "*", "\r\n\0", "\ud83d", "\ud83e", "x" * 100_000]
    for number, id in enumerate(ids):
        await streams.start(id, [str(number)] | OPERATORS)
    assert [reassemble(await read(streams, id)).text for id in ids] == [str(number) for number in range(len(ids))]
    run = (await read(streams, "a"))[0].id[:-2]
    for cursor in [
        *ids[1:],
        "0-0",
        "$",
        f"{run}-99",
        f"{run}-1\n",
        f"{run}-{'9' * 5000}",
        f"{run}-1-1",
        f"{run}-\u0661",
    ]:
        with pytest.raises(ResumeGapError):
            await read(streams, "a", cursor)


async def test_what_is_trimmed_away_is_a_gap_and_the_rest_can_be_read(make):
    streams, gate = make(max_bytes=2000), asyncio.Event()

    async def source():
        await gate.wait()
        for number in range(100):
            yield str(number)

    await streams.start("s", source() | OPERATORS, on_turn=lambda _: gate.clear())
    [first] = await read(streams, count=1)
    gate.set()
    await until(lambda: not gate.is_set())
    for cursor in None, first.id:
        with pytest.raises(ResumeGapError, match="max_bytes"):
            await read(streams, after=cursor)
    assert bare(await read(streams, after=first.id[:-1] + "100")) == send(map(str, range(100)) | OPERATORS)[1][100:]


async def test_a_retried_write_is_stored_once(make):
    streams = make()
    for name in "_create", "_append":
        setattr(streams._store, name, losing_every_other_reply(getattr(streams._store, name)))
    await streams.start("s", stream(TURN, 0.03) | OPERATORS)
    assert bare(await read(streams)) == send(TURN | OPERATORS)[1]


def losing_every_other_reply(call):
    calls = []

    async def lossy(*args):
        calls.append(await call(*args))
        if len(calls) % 2:
            raise StoreError("the reply was lost")
        return calls[-1]

    return lossy


async def test_a_producer_that_was_given_up_for_dead_cannot_come_back(make):
    streams, turns = make(timeout=0.3), []
    await streams.start("s", (source := SdkStream(["a"])) | OPERATORS, dialect="vercel", on_turn=turns.append)
    await read(streams, count=4)
    await streams._store._append("s", (await streams._store._read("s", 0)).run, 0, [], False, 0.001)
    time.sleep(0.01)
    *_, error, done = events = await read(streams)
    assert types([error, done]) == ["error", "[DONE]"]
    await until(lambda: turns)
    assert (type(turns[0].exception), source.closed, await read(streams)) == (StoreError, 1, events)
    assert (await read(streams, after=error.id), await read(streams, after=done.id)) == ([done], [])


async def test_ten_thousand_finished_streams_expire_by_themselves(make, backend):
    streams, turns = make(retention=0.5), []
    for batch in range(100):
        await asyncio.gather(
            *(streams.start(f"{batch}/{n}", ["a"] | OPERATORS, on_turn=turns.append) for n in range(100))
        )
        await until(lambda: not streams._producers)
    assert [turn.error for turn in turns] == [None] * 10_000

    async def size():
        return (
            await backend.dbsize()
            if backend
            else len(streams._store._streams) + len(streams._store._watchers.by_channel)
        )

    assert await size()
    while await size():
        await asyncio.sleep(0.1)


def http_client(streams):
    app = FastAPI()

    @app.get("/{id}")
    async def follow(id: str, request: Request):
        return SSEResponse(streams.follow(id, after=request.headers.get("last-event-id")))

    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")


async def test_a_response_has_the_streams_dialect_and_the_right_status(make):
    await (streams := make()).start("s", TURN | OPERATORS, dialect="vercel")
    async with http_client(streams) as client:
        response = await client.get("/s")
        events = list(response.content | decode_sse())
        assert (events, response.headers["x-vercel-ai-ui-message-stream"]) == (await read(streams), "v1")
        cursors = [events[3].id, events[-1].id, "nonsense"]
        assert [(await client.get("/s", headers={"last-event-id": c})).status_code for c in cursors] == [200, 204, 404]
        assert (await client.get("/unknown")).status_code == 404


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
    assert (await redis.info("stats"))["total_connections_received"] <= 12
    assert (await redis.info("commandstats"))["cmdstat_publish"]["calls"] < 20
    await streams.aclose()


async def test_the_stored_layout_is_format_1(server):
    """Written by hand from docs/resuming.md. What a release has stored must open in every later one."""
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
    streams, turns = Streams(RedisStore(redis), timeout=1), []
    await streams.start("s", (source := SdkStream(["a"])) | OPERATORS, on_turn=turns.append)
    async with http_client(streams) as client:
        response = asyncio.create_task(client.get("/s"))
        await read(streams, count=4)
        await asyncio.sleep(0.2)
        if fault in ("emptied", "evicted"):
            await redis.delete(*await redis.keys("*" if fault == "emptied" else "*:events"))
        else:
            server.child.send_signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
        assert types((await response).content | decode_sse())[-2:] == ["content_block_delta", "error"]
        assert (await client.get("/s")).status_code == (404 if fault in ("emptied", "evicted") else 503)
    await until(lambda: turns)
    assert (type(turns[0].exception), source.closed) == (StoreError, 1)
