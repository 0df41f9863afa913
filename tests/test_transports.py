import asyncio
import json
import signal

import nats
import pytest
from fastapi import FastAPI, WebSocket
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

from essessey_rx import *
from essessey_rx.nats import NatsSink
from essessey_rx.web import WebSocketSink
from tests.helpers import TURN, SdkStream, send, until
from tests.servers import nats_server, serving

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
    server.child.send_signal(signal.SIGSTOP)
    run = (source := SdkStream()) | blocks() | to_sink(Publisher(NatsSink(client, "chat")))
    await until_steady(source)
    stuck_at = source.pulled
    server.child.send_signal(signal.SIGCONT)
    await until(lambda: source.pulled > stuck_at)
    run.dispose()
    await run
    assert source.closed == 1


@pytest.mark.parametrize("prefix", ["", "a b", "a.*", "a..b", "a.", ">", "a\n"])
def test_a_prefix_that_is_no_subject_is_refused(prefix):
    with pytest.raises(PipelineError, match="subject"):
        NatsSink(nats.NATS(), prefix)


def test_a_sink_that_is_never_drained_has_a_limit():
    pub = Publisher(NatsSink(nats.NATS(), "chat", max_buffer=100))
    with pytest.raises(LimitError, match="max_buffer=100"):
        for _ in range(10):
            pub.send_ping()
