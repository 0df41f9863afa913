import asyncio
import json
import signal
from contextlib import asynccontextmanager

import nats
import pytest
from fastapi import FastAPI, WebSocket
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

from essessey_rx import *
from essessey_rx.nats import NatsSink
from essessey_rx.web import WebSocketSink
from tests.helpers import TURN, SdkStream, send, stream, types, until
from tests.servers import Proxy, nats_server, serving

PIPELINE = TURN | blocks() | message()
EXPECTED, _ = send(PIPELINE)


async def frames_from(url):
    async with connect(url, proxy=None) as connection:
        return [frame async for frame in connection]


def address(server):
    return f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_a_turn_over_starlettes_websocket():
    app = FastAPI()

    @app.websocket("/")
    async def chat(websocket: WebSocket):
        await websocket.accept()
        await (PIPELINE | to_sink(Publisher(WebSocketSink(websocket))))
        await websocket.close()

    with serving(app) as url:
        assert reassemble(await frames_from(url.replace("http", "ws"))) == EXPECTED


async def test_a_turn_over_the_websockets_package():
    async def chat(connection):
        await (PIPELINE | to_sink(Publisher(sink := WebSocketSink(connection))))
        sink.emit(Event('a"b', b"[DONE]", "7"))
        await sink.drain()

    async with serve(chat, "127.0.0.1", 0) as server:
        *frames, last = await frames_from(address(server))
    assert reassemble(frames) == EXPECTED
    assert frames[1] == '{"event":"ping","data":{"type":"ping"}}'
    assert json.loads(last) == {"id": "7", "event": 'a"b', "data": "[DONE]"}


async def until_steady(source):
    pulled = None
    while pulled != source.pulled or not pulled:
        pulled = source.pulled
        await asyncio.sleep(0.2)


async def test_a_websocket_that_is_not_read_stops_the_source_and_its_loss_fails_the_run():
    source, outcomes = SdkStream(["x" * 100_000] * 5000), []

    async def chat(connection):
        run = source | blocks() | to_sink(Publisher(WebSocketSink(connection)))
        outcomes.extend(await asyncio.gather(run, return_exceptions=True))

    async with serve(chat, "127.0.0.1", 0, compression=None) as server:
        client = await connect(address(server), proxy=None)
        await until_steady(source)
        assert source.pulled < 1000
        client.transport.abort()
        await until(lambda: outcomes)
    assert (type(outcomes[0]).__name__, source.closed) == ("ConnectionClosedError", 1)


@pytest.fixture
async def broker():
    with nats_server() as server:
        client = await nats.connect(server.url)
        yield server, client
        await client.close()


async def test_a_turn_over_nats(broker):
    _, client = broker
    subscription = await client.subscribe("chat.7.*")
    await (PIPELINE | to_sink(Publisher(sink := NatsSink(client, "chat.7"))))
    sink.emit(Event("a.b *>\r\n", b"{}", "42"))
    await sink.drain()
    *messages, last = [await subscription.next_msg() for _ in range(len(send(PIPELINE)[1]) + 1)]
    assert reassemble(messages) == EXPECTED
    assert (messages[1].subject, messages[1].data, messages[1].headers) == ("chat.7.ping", b'{"type":"ping"}', None)
    assert (last.subject, last.headers) == ("chat.7.a%2Eb%20%2A%3E%0D%0A", {"Event-Id": "42"})
    with pytest.raises(ProtocolError):
        sink.emit(Event("e", b"{}", "1\r\nx: y"))


async def test_a_nats_server_that_is_frozen_stops_the_source(broker):
    server, client = broker
    server.halt()
    run = (source := SdkStream()) | blocks() | to_sink(Publisher(NatsSink(client, "chat")))
    await until_steady(source)
    stuck_at = source.pulled
    server.child.send_signal(signal.SIGCONT)
    await until(lambda: source.pulled > stuck_at)
    run.dispose()
    await run
    assert source.closed == 1


@asynccontextmanager
async def proxied(server):
    async def quietly(error):
        pass

    async with Proxy(server.port) as proxy:
        client = await nats.connect(f"nats://127.0.0.1:{proxy.port}", reconnect_time_wait=0.05, error_cb=quietly)
        try:
            yield proxy, client
        finally:
            await client.close()


@pytest.mark.parametrize("wrap", [lambda sink: sink, lambda sink: MultiSink(sink, MemorySink())])
async def test_a_run_costs_no_round_trip_for_a_token_and_its_end_is_confirmed(broker, wrap):
    async with proxied(broker[0]) as (proxy, client):
        await (stream(["a"] * 200) | blocks() | message() | to_sink(Publisher(wrap(NatsSink(client, "chat")))))
        assert proxy.sent.count(b"PUB ") == 206
        assert proxy.sent.count(b"PING") < 20
        assert proxy.sent.rindex(b"PING") > proxy.sent.rindex(b"PUB ")


async def test_drain_does_not_return_while_the_server_lacks_an_event_even_for_a_second_caller(broker):
    async with proxied(broker[0]) as (proxy, client):
        (pub := Publisher(NatsSink(client, "chat"))).send_ping()
        proxy.drop_packets()
        drains = [asyncio.create_task(pub.drain()) for _ in range(2)]
        done, _ = await asyncio.wait(drains, timeout=0.3)
        for drain in drains:
            drain.cancel()
        await asyncio.wait(drains)
        assert (done, [drain.cancelled() for drain in drains]) == (set(), [True, True])


@pytest.mark.parametrize("in_a_pause", [False, True])
async def test_a_reconnect_fails_the_run_only_if_events_may_be_lost(broker, in_a_pause):
    async def source():
        if not in_a_pause:
            proxy.drop_packets()
        yield "a"
        if in_a_pause:
            await until(lambda: proxy.sent.count(b"PING") >= 3)
        await asyncio.sleep(0.2)
        proxy.cut()
        await until(lambda: client.stats["reconnects"] and client.is_connected)
        yield "b"

    async with proxied(broker[0]) as (proxy, client):
        run = source() | blocks() | to_sink(Publisher(NatsSink(client, "chat")))
        [outcome] = await asyncio.gather(run, return_exceptions=True)
    assert outcome.text == "ab" if in_a_pause else "events may be lost" in str(outcome)


async def test_a_cancelled_confirmation_leaves_the_client_working(broker):
    server, client = broker
    server.halt()
    (pub := Publisher(NatsSink(client, "chat"))).send_ping()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(pub.drain(), 0.1)
    server.child.send_signal(signal.SIGCONT)
    subscription = await client.subscribe("other")
    await client.publish("other", b"alive")
    assert (await subscription.next_msg(10)).data == b"alive"


@pytest.fixture
async def strict_client(tmp_path):
    (config := tmp_path / "nats.conf").write_text(
        'max_payload: 1000\nauthorization { users = [{user: a, password: b, permissions: {publish: "chat.>"}}] }'
    )
    with nats_server("--config", config) as server:
        client = await nats.connect(server.url, user="a", password="b")
        yield client
        await client.close()


# Each piece fits. The whole, which vercel sends at the block's stop, does not.
LARGE_CALL = [ToolCallDelta(0, piece, "a", "f") for piece in ['{"a":"', "x" * 600, "x" * 600, '"}']]


@pytest.mark.parametrize(("chunks", "dialect"), [(["a", "x" * 1000], "essessey"), (LARGE_CALL, "vercel")])
async def test_an_event_past_max_payload_is_refused_and_the_stream_ends_in_error(strict_client, chunks, dialect):
    subscription = await strict_client.subscribe("chat.*")
    with pytest.raises(LimitError, match="max_payload=1000"):
        await (chunks | blocks() | message() | to_sink(Publisher(NatsSink(strict_client, "chat"), dialect=dialect)))
    await strict_client.flush()
    sent = types([await subscription.next_msg() for _ in range(subscription.pending_msgs)])
    assert sent[sent.index("error") :] == (["error", "[DONE]"] if dialect == "vercel" else ["error"])


async def test_an_id_counts_towards_max_payload_as_the_server_counts_it(strict_client):
    sink = NatsSink(strict_client, "chat")
    with pytest.raises(LimitError):
        sink.emit(Event("e", b"1" * 976, "7"))
    sink.emit(Event("e", b"1" * 975, "7"))
    await sink.drain()
    assert strict_client.is_connected


async def test_a_subject_that_the_user_may_not_publish_on_fails_the_run(strict_client):
    with pytest.raises(EssesseyError, match=r"publish on Other\.\*"):
        await (PIPELINE | to_sink(Publisher(NatsSink(strict_client, "Other"))))


@pytest.mark.parametrize("prefix", ["", "a b", "a.*", "a..b", "a.", ">", "a\n"])
def test_a_prefix_that_is_no_subject_is_refused(prefix):
    with pytest.raises(PipelineError, match="subject"):
        NatsSink(nats.NATS(), prefix)


def test_a_sink_that_is_never_drained_has_a_limit():
    pub = Publisher(NatsSink(nats.NATS(), "chat", max_buffer=100))
    with pytest.raises(LimitError, match="max_buffer=100"):
        for _ in range(10):
            pub.send_ping()
