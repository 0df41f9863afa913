"""What the official clients make of our streams, served by uvicorn."""

import json
import subprocess

import anthropic
import pytest
from fastapi import FastAPI

from essessey_rx import *
from essessey_rx.aio import tool_rounds
from essessey_rx.web import SSEResponse
from tests.helpers import ROOT, failing
from tests.recordings import RECORDINGS, each_recording, needs_recordings
from tests.servers import program, serving

CLIENTS = ["anthropic", "@anthropic-ai/sdk", "ai", "ai7", "@ag-ui/client"]
VERCEL = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "tool_use": "tool-calls",
    "refusal": "content-filter",
}
ROUNDS = [
    [Thinking("hm"), "A", ToolCall("a", "half", {"n": 4}), ToolCall("b", "nope")],
    [Thinking("so"), ToolCall("c", "half", {"n": 2}), "B"],
    ["C"],
]
SOURCES = {
    "rounds": lambda: tool_rounds(lambda rounds: ROUNDS[len(rounds)], {"half": lambda n: n // 2}),
    "fails-in-call": lambda: failing(["A", ToolCallDelta(0, '{"n', "a", "f")], OSError()),
}


@pytest.fixture(scope="module")
def url():
    app = FastAPI()

    @app.post("/{name}/{dialect}")
    @app.post("/{name}/{dialect}/v1/messages")
    def chat(name: str, dialect: str):
        if name.isdigit():
            source = RECORDINGS[int(name)].sse | decode_sse() | RECORDINGS[int(name)].operator
        else:
            source = SOURCES[name]()
        return SSEResponse(source | blocks() | message(), dialect=dialect)

    with serving(app) as url:
        yield url


def final_message(url):
    client = anthropic.Anthropic(base_url=f"{url}/anthropic", api_key="none")
    with client, client.messages.stream(model="m", max_tokens=9, messages=[]) as stream:
        return stream.get_final_message()


def read_in_python(url):
    try:
        final = final_message(url)
    except anthropic.APIStatusError as error:
        return {"error": str(error)}
    of = {
        kind: [block for block in final.content if block.type == kind]
        for kind in ("text", "thinking", "tool_use", "tool_result")
    }
    return {
        "text": "".join(block.text for block in of["text"]),
        "thinking": "".join(block.thinking for block in of["thinking"]),
        "calls": [[call.id, call.name, call.input] for call in of["tool_use"]],
        "results": [result.content for result in of["tool_result"]],
        "ending": final.stop_reason,
    }


def read(client, urls):
    if client == "anthropic":
        return [read_in_python(url) for url in urls]
    folder = ROOT / "tests" / "clients"
    if not (folder / "node_modules").exists():
        pytest.skip("the npm clients are not installed: run `npm install` in tests/clients")
    return json.loads(subprocess.check_output([program("node"), "read.js", client, *urls], cwd=folder, timeout=120))


def ending(client, reason):
    if client == "@ag-ui/client":
        return reason if reason in ("max_tokens", "refusal") else None
    return VERCEL[reason] if client in ("ai", "ai7") else reason


@pytest.fixture(scope="module", params=CLIENTS)
def outcomes(request, url):
    return request.param, read(request.param, [f"{url}/{number}" for number in range(len(RECORDINGS))])


@each_recording
def test_each_client_accumulates_each_recording(recording, outcomes):
    client, got = outcomes[0], outcomes[1][RECORDINGS.index(recording)]
    if "error" in recording.expected:
        assert "could not be completed" in got["error"]
    else:
        assert got.get("error") is None
        recording.check_content(got["text"], got["thinking"], got["calls"])
        assert got["ending"] == ending(client, recording.expected["stop_reason"])


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_accumulates_tool_rounds_and_raises_on_a_failure(client, url):
    got, failed = read(client, [f"{url}/{name}" for name in SOURCES])
    assert (got["text"], got["thinking"], got["ending"]) == ("ABC", "hmso", ending(client, "end_turn"))
    assert [call[:2] for call in got["calls"]] == [["a", "half"], ["b", "nope"], ["c", "half"]]
    assert got["results"] == ["2", "There is no tool named 'nope'. The tools are: half.", "1"]
    assert "could not be completed" in failed["error"]


@needs_recordings
def test_the_anthropic_sdk_gets_the_signature(url):
    [number] = [n for n, recording in enumerate(RECORDINGS) if recording.name == "anthropic/thinking-tool"]
    signature = final_message(f"{url}/{number}").content[0].signature
    assert f'"signature":"{signature}"'.encode() in RECORDINGS[number].sse and signature
