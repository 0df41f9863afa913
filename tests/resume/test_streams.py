"""One suite for both stores."""

import asyncio
import time
from contextlib import aclosing

import httpx
import openai
import pytest
from fastapi import FastAPI, Response
from redis.asyncio import Redis

from essessey_rx import *
from essessey_rx._formats.table import get_dialect
from essessey_rx.resume import *
from essessey_rx.resume._store import open_log
from essessey_rx.web import SSEResponse
from tests.helpers import TURN, SdkStream, send, stream, types, until
from tests.resume.helpers import *
from tests.servers import serving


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


async def test_readers_are_woken_and_do_not_wait_for_the_next_poll(make, task_factory):
    streams, queue = make(timeout=600), asyncio.Queue()
    streams._timing = streams._timing._replace(heartbeat=600)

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


async def test_a_reader_can_be_cancelled_at_any_step(make, task_factory):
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
    streams = make(abandon_after=1.5)
    await streams.start("s", (source := SdkStream([])) | OPERATORS)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(read(streams), 3)
    assert not source.closed
    await until(lambda: source.closed)
    assert types(await read(streams))[-1] == "error"


async def test_a_slow_reader_keeps_a_stream_from_being_abandoned(make):
    streams = make(abandon_after=1.5)
    await streams.start("s", (source := SdkStream(["a"] * 400)) | OPERATORS)
    await until(lambda: source.pulled == 400)
    async with aclosing(streams.follow("s")) as events:
        for _ in range(120):
            await anext(events)
            await asyncio.sleep(0.025)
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


async def test_a_producer_that_was_given_up_for_dead_cannot_come_back(make):
    streams, turns = make(timeout=2), []
    await streams.start("s", (source := SdkStream(["a"])) | OPERATORS, dialect="vercel", on_turn=turns.append)
    await read(streams, count=4)
    async with open_log(streams._store, "s", 2) as log:
        await log.read(0)  # connects
        time.sleep(2.1)  # the producer's loop is blocked, and a reader gets in first
        await log.read(0)
    *_, error, done = events = await read(streams)
    assert types([error, done]) == ["error", "[DONE]"]
    await until(lambda: turns)
    assert (type(turns[0].exception), source.closed, await read(streams)) == (StoreError, 1, events)
    assert (await read(streams, after=error.id), await read(streams, after=done.id)) == ([done], [])


async def test_ten_thousand_finished_streams_expire_by_themselves(make, backend):
    streams, turns = make(retention=2), []
    for batch in range(100):
        await asyncio.gather(
            *(streams.start(f"{batch}/{n}", ["a"] | OPERATORS, on_turn=turns.append) for n in range(100))
        )
        await until(lambda: not streams._tasks)
    assert [turn.error for turn in turns] == [None] * 10_000

    async def size():
        return (
            await backend.dbsize()
            if backend
            else len(streams._store._streams) + len(streams._store._subscribers.by_channel)
        )

    async def empty():
        return not await size()

    assert await size()
    await eventually(empty)


async def test_a_response_has_the_streams_dialect_and_the_right_status(make):
    await (streams := make()).start("s", TURN | OPERATORS, dialect="vercel")
    async with http_client(streams) as client:
        response = await client.get("/s")
        events = list(response.content | decode_sse())
        assert (events, response.headers["x-vercel-ai-ui-message-stream"]) == (await read(streams), "v1")
        cursors = [events[3].id, events[-1].id, "nonsense"]
        assert [(await client.get("/s", headers={"last-event-id": c})).status_code for c in cursors] == [200, 204, 404]
        assert (await client.get("/unknown")).status_code == 404


async def test_saved_waits_for_an_async_on_turn_and_only_after_the_end(make):
    streams, gate, saved = make(), asyncio.Event(), []

    async def source():
        yield "a"
        await gate.wait()

    async def save(turn):
        await asyncio.sleep(0.2)
        saved.append(turn.text)

    await streams.start("s", source() | OPERATORS, on_turn=save)
    assert (await streams.saved("s"), await streams.saved("unknown")) == (False, False)
    gate.set()
    await read(streams, count=7)
    assert (await streams.saved("s"), saved) == (True, ["a"])


async def test_an_on_turn_that_fails_is_not_saved_and_only_its_type_is_logged(make, logs):
    async def save(turn):
        raise BaseExceptionGroup("SECRET", [ValueError("SECRET"), GeneratorExit()])

    await (streams := make()).start("s", TURN | OPERATORS, on_turn=save)
    assert (types(await read(streams))[-1], await streams.saved("s")) == ("message_stop", False)
    assert logs[-1]["error_type"] == "BaseExceptionGroup"
    assert "SECRET" not in repr(logs)


async def test_on_turn_may_read_its_stream_and_start_the_next_under_the_same_id(make):
    streams, texts = make(), []

    async def chain(turn):
        texts.append(reassemble(await read(streams)).text)
        if len(texts) == 1:
            await streams.start("s", ["two"] | OPERATORS, on_turn=chain)

    await streams.start("s", ["one"] | OPERATORS, on_turn=chain)
    await until(lambda: len(texts) == 2)
    assert (texts, await streams.saved("s")) == (["one", "two"], True)


async def test_in_one_process_a_reader_ends_after_the_source_is_closed_and_on_turn_is_called():
    turns, source = [], SlowToClose(["a"], 0.05)
    await (streams := Streams()).start("s", source | OPERATORS, on_turn=turns.append)
    await read(streams)
    assert (source.closed, len(turns)) == (1, 1)


async def test_a_start_that_is_cancelled_at_any_step_frees_the_id_and_closes_the_source(redis, task_factory):
    streams, other, cancelled = Streams(RedisStore(redis)), Streams(RedisStore(redis)), 0
    for steps in range(60):
        starting = asyncio.create_task(streams.start(str(steps), (source := SdkStream([])) | OPERATORS))
        for _ in range(steps + 1):
            await asyncio.sleep(0)
        starting.cancel()
        await asyncio.wait([starting])
        if starting.cancelled():
            cancelled += 1
            assert source.closed == 1
            await other.start(str(steps), [] | OPERATORS)
    assert cancelled > 3
    await asyncio.gather(streams.aclose(), other.aclose())


async def test_a_refused_start_logs_only_the_type_of_a_failure_to_close(make, logs):
    class Source(SdkStream):
        async def close(self):
            raise OSError("SECRET")

    await (streams := make()).start("s", SdkStream([]) | OPERATORS)
    with pytest.raises(StreamRunningError):
        await streams.start("s", Source() | OPERATORS)
    assert "OSError" in repr(logs)
    assert "SECRET" not in repr(logs)


async def test_a_frozen_reader_holds_at_most_a_page_and_then_catches_up(make):
    streams, gate = make(), asyncio.Event()

    async def source():
        await gate.wait()
        for _ in range(200):
            yield "x" * 20_000

    await streams.start("s", source() | OPERATORS)
    async with aclosing(streams.follow("s")) as live, aclosing(streams.follow("s")) as late:
        events = [await anext(live)]
        gate.set()
        whole = await read(streams)
        await anext(late)
        [feed] = streams._feeds.values()
        held = [sum(len(data) for page, _ in reader.pages for _, data in page) for reader in feed.readers]
        assert len(held) == 2
        assert 200_000 < max(held) <= 256 * 1024
        assert events + [event async for event in live] == whole


async def test_an_event_larger_than_a_page_arrives_live_and_late(make):
    words = ["a", "é" * 300_000, "b", "c" * 300_000]
    await (streams := make()).start("s", stream(words, 0.02) | OPERATORS)
    assert bare(await read(streams)) == bare(await read(streams)) == send(words | OPERATORS)[1]


async def test_a_dialect_that_readers_would_take_for_another_is_refused():
    class Nameless(get_dialect("vercel")):
        pass

    with pytest.raises(PipelineError, match="name"):
        await Streams().start("s", TURN | OPERATORS, dialect=Nameless)


async def test_a_dialect_that_cannot_be_made_leaves_the_id_free_and_the_source_closed():
    class Unmade(get_dialect("essessey")):
        name = "unmade"

        def __init__(self):
            raise ValueError

    streams = Streams()
    with pytest.raises(ValueError):
        await streams.start("s", (source := SdkStream([])) | OPERATORS, dialect=Unmade)
    await streams.start("s", ["again"] | OPERATORS)
    assert (source.closed, reassemble(await read(streams)).text) == (1, "again")


async def test_the_openai_sdk_reads_a_resumed_stream_that_falls_silent_past_keep_alive():
    streams, app = Streams(), FastAPI()
    app.post("/chat/completions")(lambda: SSEResponse(streams.follow("s"), keep_alive=0.01))
    await streams.start("s", stream(["a", "b"], 0.2) | OPERATORS, dialect="openai-chat")
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        body = (await client.post("http://127.0.0.1/chat/completions")).content
    assert b": keep-alive" in body

    app = FastAPI()
    app.post("/chat/completions")(lambda: Response(body, media_type="text/event-stream"))
    with serving(app) as url, openai.OpenAI(base_url=url, api_key="none") as sdk:
        chunks = sdk.chat.completions.create(model="m", messages=[], stream=True)
        assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == "ab"


async def test_a_start_that_is_cancelled_again_and_again_still_closes_its_source(redis):
    streams, source = Streams(RedisStore(redis)), SlowToClose([], 0.05)
    starting = asyncio.create_task(streams.start("s", source | OPERATORS))
    await asyncio.sleep(0)
    while starting.cancel():  # as anyio does
        await asyncio.sleep(0)
    assert source.closed == 1
    await streams.aclose()
    assert await redis.dbsize() == 0


def test_what_is_no_store_is_refused():
    with pytest.raises(PipelineError, match="RedisStore"):
        Streams(Redis())
