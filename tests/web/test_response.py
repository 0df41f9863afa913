import asyncio
import socket
import struct
import threading
from random import Random

import httpx
import openai
import pytest
from fastapi import FastAPI
from starlette.background import BackgroundTask
from starlette.middleware.gzip import GZipMiddleware

from essessey_rx import *
from essessey_rx.web import SSEResponse
from tests.helpers import TURN, SdkStream, send, stream, types, until
from tests.servers import Process, free_port, program, serving


class Connection:
    """Stands where an ASGI server would, to see each send."""

    def __init__(self, response, takes=float("inf")):
        self.messages, self.takes, self.gone = [], takes, asyncio.Event()
        self.task = asyncio.create_task(response({"type": "http"}, self.receive, self.send))

    async def receive(self):
        await self.gone.wait()
        return {"type": "http.disconnect"}

    async def send(self, message):
        if len(self.messages) >= self.takes:
            await asyncio.Event().wait()
        self.messages.append(message)

    @property
    def bodies(self):
        return [message["body"] for message in self.messages[1:]]

    async def hang_up(self):
        self.gone.set()
        await self.task


async def test_headers_and_preamble_go_out_before_the_first_token():
    response = SSEResponse((source := SdkStream([])) | blocks() | message(), dialect="vercel", headers={"x-own": "1"})
    connection = Connection(response)
    await until(lambda: connection.bodies)
    assert dict(connection.messages[0]["headers"]) == {
        b"content-type": b"text/event-stream; charset=utf-8",
        b"cache-control": b"no-cache, no-transform",
        b"x-accel-buffering": b"no",
        b"x-vercel-ai-ui-message-stream": b"v1",
        b"x-own": b"1",
    }
    assert types(connection.bodies | decode_sse()) == ["start", "start-step"]
    await connection.hang_up()
    assert source.closed == 1


async def test_a_burst_is_one_send_and_the_turn_is_handed_over():
    turns = []

    async def save(turn):
        await asyncio.sleep(0)
        turns.append(turn)

    connection = Connection(
        SSEResponse(TURN | blocks() | message(), on_turn=save, background=BackgroundTask(turns.append, "after"))
    )
    await connection.task
    assert turns == [reassemble(connection.bodies | decode_sse()), "after"]
    assert len(connection.bodies) == 2  # the preamble, and the rest
    assert connection.messages[-1]["more_body"] is False


async def test_an_idle_stream_is_kept_alive():
    connection = Connection(SSEResponse(SdkStream(["a"]) | blocks(), keep_alive=0.01, send_timeout=0.005))
    await until(lambda: connection.bodies.count(b": keep-alive\n\n") >= 3)
    await connection.hang_up()


@pytest.mark.parametrize("takes", [0, 2])
async def test_a_client_that_stops_reading_slows_the_source_and_is_dropped(takes):
    turns = []
    await Connection(
        SSEResponse((source := SdkStream()) | blocks(), send_timeout=0.1, on_turn=turns.append), takes
    ).task
    assert source.pulled < 1000
    assert (source.closed, turns[0].error, turns[0].text) == (1, "The response was cancelled.", "x" * source.pulled)


@pytest.mark.parametrize("operator", [blocks(), blocks() | message()])
async def test_a_failure_ends_in_an_error_event_and_a_log_line_without_its_text(operator, logs):
    await (connection := Connection(SSEResponse(stream(["a", OSError("SECRET")]) | operator))).task
    assert types(connection.bodies | decode_sse())[-2:] == ["content_block_stop", "error"]
    assert logs[-1]["error_type"] == "OSError"
    assert "SECRET" not in repr([logs, connection.messages])


async def test_cancelling_the_response_closes_the_source():
    connection = Connection(SSEResponse((source := SdkStream(["a"])) | blocks()))
    await until(lambda: source.pulled)
    connection.task.cancel()
    await asyncio.wait([connection.task])
    assert (connection.task.cancelled(), source.closed) == (True, 1)


async def test_a_client_that_is_gone_before_the_response_starts_is_noticed(task_factory):
    async def receive():
        return {"type": "http.disconnect"}

    async def send(message):
        pass

    turns = []
    response = SSEResponse((source := SdkStream([])) | blocks() | message(), on_turn=turns.append)
    await asyncio.wait_for(response({"type": "http"}, receive, send), 10)
    assert (source.closed, [turn.error for turn in turns]) == (1, ["The response was cancelled."])


@pytest.mark.parametrize("hangs_up", [True, False])
async def test_a_response_that_is_cancelled_at_any_step_of_its_clean_up_still_hands_over_one_turn(
    hangs_up, task_factory
):
    for steps in range(25):
        turns = []

        async def save(turn, turns=turns):
            await asyncio.sleep(0)
            turns.append(turn)

        connection = Connection(SSEResponse((source := SdkStream(["a"])) | blocks(), on_turn=save))
        await until(lambda source=source: source.pulled)
        connection.gone.set() if hangs_up else connection.task.cancel()
        for _ in range(steps):
            await asyncio.sleep(0)
        while connection.task.cancel():
            await asyncio.sleep(0)
        assert (source.closed, [turn.text for turn in turns]) == (1, ["a"])
        assert connection.task.cancelled() or steps > 5


async def test_a_failure_in_a_task_group_and_a_late_one_in_close_are_logged_by_type_only(logs, caplog):
    async def fail():
        raise OSError("SECRET")

    class Source(SdkStream):
        async def __aiter__(self):
            yield "a"
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(fail())

        async def close(self):
            await fail()

    await (connection := Connection(SSEResponse(Source() | blocks() | message()))).task
    assert types(connection.bodies | decode_sse())[-1] == "error"
    assert logs[-1]["error_type"] == "ExceptionGroup"
    assert "SECRET" not in repr([logs, caplog.text, connection.messages])


async def test_gzip_middleware_does_not_hold_events_back():
    app = GZipMiddleware(SSEResponse(SdkStream(["a" * 1000]) | blocks()))
    connection = Connection(lambda scope, *rest: app(scope | {"headers": [(b"accept-encoding", b"gzip")]}, *rest))
    await until(lambda: b"a" * 1000 in b"".join(connection.bodies))
    await connection.hang_up()


async def open_request(url, path="/"):
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(url).port)
    writer.write(f"GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
    return reader, writer


@pytest.mark.parametrize("middleware", [False, True])
async def test_after_a_thousand_hang_ups_every_source_is_closed_and_no_task_is_left(middleware):
    app, sources, turns, loops, random = FastAPI(), [], [], set(), Random(1)
    if middleware:
        app.middleware("http")(lambda request, call_next: call_next(request))

    @app.get("/")
    async def chat():
        loops.add(asyncio.get_running_loop())
        sources.append(SdkStream([[], TURN, ["x" * 999] * 99][len(sources) % 3]))
        pipeline = sources[-1] | blocks() | message()
        return SSEResponse(pipeline | coalesce(0.001) if len(sources) % 2 else pipeline, on_turn=turns.append)

    async def hang_up_often(url):
        for _ in range(50):
            reader, writer = await open_request(url)
            await reader.readexactly(random.choice([0, 1, 300]))
            await asyncio.sleep(random.random() * 0.01)
            if random.random() < 0.5:  # a reset, in place of an orderly close
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            writer.close()

    with serving(app) as url:
        await asyncio.gather(*(hang_up_often(url) for _ in range(20)))
        await until(lambda: len(turns) == len(sources) and len(asyncio.all_tasks(*loops)) == 1)
    assert len(sources) > 800  # a few are gone before their request is read
    assert {source.closed for source in sources} == {1}


@pytest.mark.parametrize("sdk", [openai.OpenAI, openai.AsyncOpenAI])
async def test_a_hang_up_before_the_first_token_closes_the_providers_connection(sdk):
    closed = asyncio.Event()

    async def silent_provider(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        await reader.read()
        writer.close()
        closed.set()

    app = FastAPI()

    @app.get("/")
    async def chat():
        client = sdk(base_url=f"http://127.0.0.1:{provider.sockets[0].getsockname()[1]}", api_key="none")
        answer = client.chat.completions.create(model="m", messages=[], stream=True)
        return SSEResponse(
            (await answer if sdk is openai.AsyncOpenAI else answer) | openai_chat() | blocks() | message()
        )

    @app.get("/other")
    async def other():
        return "the loop is free"

    async with await asyncio.start_server(silent_provider, "127.0.0.1", 0) as provider:
        with serving(app) as url:
            reader, writer = await open_request(url)
            await reader.readuntil(b"ping")
            assert (await asyncio.to_thread(httpx.get, f"{url}/other")).json() == "the loop is free"
            writer.close()
            await asyncio.wait_for(closed.wait(), 10)


def test_through_nginx_each_delta_arrives_before_the_next_is_produced(tmp_path):
    app, arrived, port = FastAPI(), threading.Semaphore(0), free_port()

    def lock_step():
        for number in range(20):
            yield f"{number} "
            assert arrived.acquire(timeout=10)

    app.get("/")(lambda: SSEResponse(lock_step() | blocks() | message()))
    with serving(app) as url:
        folders = " ".join(
            f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (tmp_path / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {tmp_path}/pid; events {{}} http {{ access_log off; {folders}"
            f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {url}; }} }} }}"
        )
        nginx = Process(port, program("nginx"), "-e", "stderr", "-c", tmp_path / "nginx.conf")
        with nginx, httpx.stream("GET", nginx.url, timeout=30) as response:
            events = []
            for event in response.iter_bytes() | decode_sse():
                events.append(event)
                if event.event == "content_block_delta":
                    arrived.release()
    assert reassemble(events) == send([f"{number} " for number in range(20)] | blocks() | message())[0]
