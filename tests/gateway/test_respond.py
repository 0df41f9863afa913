"""`respond` under a real server: statuses, silence, and clients that leave."""

import asyncio
import json
import queue
import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import anthropic
import httpx
import ollama
import openai
import pytest
from starlette.applications import Starlette
from starlette.routing import Route

from essessey_rx import *
from essessey_rx.gateway import read_request
from essessey_rx.web import respond
from tests.formats.providers.local import QUIET, local_provider
from tests.servers import free_port, serving

from .bodies import CLIENTS
from .rounds import ASKED, answered, asking, events_of
from .upstream import PATHS

each_client = pytest.mark.parametrize("client", CLIENTS)
each_mode = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
PATH_OF = {format: path for path, format in PATHS.items()}


@contextmanager
def gateway(source, **options):
    turns = queue.Queue()

    async def serve(http):
        request = read_request(await http.body(), PATHS[http.path_params["path"]])
        response = await respond(request, source(), on_turn=turns.put, **options)
        response.headers["x-mine"] = "1"
        return response

    with serving(Starlette(routes=[Route("/{path:path}", serve, methods=["POST"])])) as url:
        yield SimpleNamespace(url=url, turns=turns)


def ask(url, client, stream, timeout=30):
    """The answer's text, through the client's own SDK."""
    settings = {"api_key": "none", "max_retries": 0, "timeout": timeout}
    if client == "anthropic":
        with anthropic.Anthropic(base_url=url, **settings) as sdk:
            request = {"model": "m", "max_tokens": 9, "messages": [ASKED]}
            if not stream:
                return sdk.messages.create(**request).content[0].text
            with sdk.messages.stream(**request) as events:
                return events.get_final_text()
    with openai.OpenAI(base_url=f"{url}/v1", **settings) as sdk:
        if client == "openai-chat":
            reply = sdk.chat.completions.create(model="m", messages=[ASKED], stream=stream)
            return (
                "".join(c.choices[0].delta.content or "" for c in reply) if stream else reply.choices[0].message.content
            )
        if not stream:
            return sdk.responses.create(model="m", input="Hi").output_text
        with sdk.responses.stream(model="m", input="Hi") as events:
            return events.get_final_response().output_text


async def failing(error, *chunks):
    for chunk in chunks:
        yield chunk
    raise error


@each_client
@each_mode
def test_an_early_failure_has_its_status(client, stream):
    error = ProviderError("Slow down.", status=429)
    error.retry_after = "7"
    with gateway(lambda: failing(error, RichOutput(), Finish(input_tokens=3))) as server:
        with pytest.raises((anthropic.RateLimitError, openai.RateLimitError), match="Slow down") as raised:
            ask(server.url, client, stream)
        assert server.turns.get(timeout=30).input_tokens == 3
    response = raised.value.response
    assert (response.headers["retry-after"], response.headers["x-mine"]) == ("7", "1")
    assert response.json()["error"]["type"] == "rate_limit_error"


@each_client
@each_mode
def test_a_late_failure_is_raised_by_the_sdk_and_hides_its_cause(client, stream, logs):
    with gateway(lambda: failing(RuntimeError("SECRET"), "Hi")) as server:
        with pytest.raises((anthropic.APIError, openai.APIError), match="could not be completed") as raised:
            ask(server.url, client, stream)
        server.turns.get(timeout=30)
    assert "SECRET" not in repr([raised.value, logs]) and any(line["event"] == "stream failed" for line in logs)


@pytest.fixture
def local(monkeypatch):
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    with local_provider() as local:
        yield local


def through_httpx(local):
    return httpx.post(local.url).raise_for_status()


CALLS = {
    "httpx": through_httpx,
    "anthropic": lambda local: anthropic.Anthropic(**local.settings, max_retries=0).messages.create(
        model="m", max_tokens=9, messages=[]
    ),
    "openai": lambda local: openai.OpenAI(**local.settings, max_retries=0).responses.create(model="m", input=""),
    "genai": lambda local: (client := local.genai()) and client.models.generate_content(model="m", contents="Hi"),
    "boto3": lambda local: local.boto3().converse(modelId="m", messages=[]),
    "ollama": lambda local: ollama.Client(local.url).chat("m"),
}


@pytest.mark.parametrize("sdk", CALLS)
@pytest.mark.parametrize(("status", "expected"), [(400, 400), (404, 404), (401, 502), (403, 502)])
async def test_each_sdks_own_error_is_understood(local, sdk, status, expected):
    said = "Their words"
    local.gives_json(
        {"message": said} if sdk == "boto3" else {"error": said if sdk == "ollama" else {"message": said}}, status
    )
    with pytest.raises(Exception, match=str(status) if sdk == "httpx" else said) as raised:
        await asyncio.to_thread(CALLS[sdk], local)
    response = await answered(asking("anthropic"), "anthropic", failing(raised.value))
    assert (response.status_code, response.json()["error"]["message"] == said) == (expected, expected == status)
    assert response.headers.get("x-should-retry") == ("false" if expected == 502 else None)


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (400, b'{"error":"Incorrect API key provided: SECRET"}', (502, "api_error")),
        (404, b"<pre>Cannot POST /x?key=SECRET</pre>", (404, "not_found_error")),
        (500, b'{"error":{"message":"SECRET"}}', (500, "api_error")),
        (302, b"SECRET", (502, "api_error")),
        (200, b"<html>SECRET</html>\n\n", (502, "api_error")),
        (200, b'data: {"error":{"type":"overloaded_error","message":"SECRET"}}\n\n', (529, "overloaded_error")),
    ],
)
async def test_the_gateways_own_troubles_are_not_told(status, body, expected):
    source = from_chunks(httpx.Response(status, content=body)) | decode_sse() | openai_chat()
    response = await answered(asking("anthropic", stream=True), "anthropic", source)
    assert (response.status_code, response.json()["error"]["type"], "SECRET" in response.text) == (*expected, False)


async def test_no_connection_and_no_answer():
    async with httpx.AsyncClient(timeout=0.05) as client:
        with socket.create_server(("127.0.0.1", 0)) as silent:
            for port, status in (free_port(), 502), (silent.getsockname()[1], 504):
                source = client.stream("POST", f"http://127.0.0.1:{port}") | decode_sse() | openai_chat()
                assert (await answered(asking("openai-chat"), "openai-chat", source)).status_code == status


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"}),
        (
            400,
            {"code": 400, "type": "exceed_context_size_error", "message": "request exceeds the available context size"},
        ),
        (200, {"type": "invalid_request_error", "code": "context_length_exceeded", "message": "Your input is large."}),
    ],
)
async def test_too_long_is_said_in_the_clients_own_words(status, error):
    def source():
        return from_chunks(httpx.Response(status, json={"error": error})) | decode_sse() | openai_responses()

    claude, gpt = [await answered(asking(client, stream=True), client, source()) for client in CLIENTS[::2]]
    assert (claude.status_code, gpt.status_code, gpt.json()["error"]["code"]) == (400, 400, "context_length_exceeded")
    assert claude.json()["error"]["message"].startswith("prompt is too long") and error["message"] in claude.text
    codex = await answered(
        asking("openai-responses", stream=True), "openai-responses", source(), headers={"originator": "codex_exec"}
    )
    assert events_of(codex)[-1]["response"]["error"] == {"code": "context_length_exceeded", "message": error["message"]}


@each_client
@each_mode
@pytest.mark.parametrize("said", [[], ["Hi"]], ids=["waiting", "answering"])
def test_a_client_that_hangs_up_closes_the_source(client, stream, said):
    started, closed = threading.Event(), threading.Event()

    async def source():
        try:
            for text in said:
                yield text
            started.set()
            await asyncio.Future()
        finally:
            closed.set()

    body = json.dumps(asking(client, stream=stream))
    with gateway(source, keep_alive=None) as server:
        with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as connection:
            connection.sendall(
                f"POST /{PATH_OF[client]} HTTP/1.1\r\nhost: a\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
            )
            assert started.wait(30) and not closed.is_set()
        assert closed.wait(30) and server.turns.get(timeout=30).error == "The response was cancelled."


@each_client
@each_mode
def test_a_silent_model_gets_keep_alives_that_the_sdk_passes_over(client, stream):
    may_answer = threading.Event()

    async def source():
        await asyncio.sleep(0.05)
        await asyncio.to_thread(may_answer.wait, 30)
        yield "Hi"

    with gateway(source, keep_alive=0.005) as server:
        with httpx.stream(
            "POST", f"{server.url}/{PATH_OF[client]}", json=asking(client, stream=stream), timeout=30
        ) as response:
            pieces = response.iter_bytes()
            assert response.status_code == 200 and b"Hi" not in b"".join(next(pieces) for _ in range(5))
            may_answer.set()
        assert ask(server.url, client, stream) == "Hi"


def test_a_whole_reply_that_fails_after_its_status_is_no_success():
    async def source():
        yield "Hi"
        await asyncio.sleep(0.05)
        raise ProviderError("Gone.", status=500)

    with (
        gateway(source, keep_alive=0.005) as server,
        pytest.raises((anthropic.APIConnectionError, anthropic.InternalServerError)),
    ):
        ask(server.url, "anthropic", stream=False)


@each_client
def test_arguments_stream_as_they_come(client):
    has_arrived = threading.Event()

    async def source():
        yield ToolCallDelta(0, '{"city":"Osl', "a", "weather")
        assert await asyncio.to_thread(has_arrived.wait, 30)
        yield ToolCallDelta(0, 'o"}')

    with gateway(source) as server:
        with httpx.stream(
            "POST", f"{server.url}/{PATH_OF[client]}", json=asking(client, stream=True), timeout=60
        ) as response:
            for line in response.iter_lines():
                if "Osl" in line:
                    has_arrived.set()
        assert server.turns.get(timeout=30).tool_calls == [ToolCall("a", "weather", '{"city":"Oslo"}')]


async def test_a_call_that_only_responses_has_is_not_done_if_the_answer_fails():
    item = {"type": "local_shell_call", "id": "i", "call_id": "a", "action": {"command": ["ls"]}}
    source = failing(ProviderError("Gone."), {"type": "response.output_item.done", "output_index": 0, "item": item})
    events = events_of(
        await answered(asking("openai-responses", stream=True), "openai-responses", source | openai_responses())
    )
    assert [event["type"] for event in events[2:]] == ["response.output_item.added", "error", "response.failed"]


@each_client
@each_mode
def test_the_turn_has_failed_if_a_withdrawn_call_has_failed_the_client(client, stream):
    chunks = [ToolCallDelta(0, "{}", "a", "weather"), ToolCallDelta(0, incomplete=True), "Hi"]
    with gateway(lambda: [*chunks, Finish(output_tokens=5)]) as server:
        response = httpx.post(f"{server.url}/{PATH_OF[client]}", json=asking(client, stream=stream))
        turn = server.turns.get(timeout=30)
    assert ("called off" in response.text, bool(turn.error), "called off" in str(turn.exception)) == (stream,) * 3
    assert (turn.text, turn.output_tokens) == ("Hi", 5)
