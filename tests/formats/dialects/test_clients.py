"""What the official clients make of our streams, served by uvicorn."""

import asyncio
import json
import re
import subprocess

import anthropic
import openai
import pytest
from fastapi import FastAPI

import essessey_rx
from essessey_rx import *
from essessey_rx.aio import tool_rounds
from essessey_rx.resume import Streams
from essessey_rx.web import SSEResponse
from tests.helpers import ROOT, failing, stream
from tests.recordings import RECORDINGS, each_recording, needs_recordings
from tests.rich_streams import PAGE, PICTURE, PICTURE_URL, RICH_STREAMS
from tests.servers import program, serving

KEEP_ALL = ["ai", "ai7", "@ag-ui/client"]
SHOW_RESULTS = ["anthropic", "@anthropic-ai/sdk", *KEEP_ALL]
OPENAI = ["openai", "openai for Node"]
CLIENTS = [*SHOW_RESULTS, "@ai-sdk/anthropic", *OPENAI]
OPERATORS = {"openai-chat": "openai_chat", "openai-responses": "openai_responses", "anthropic": "anthropic_messages"}
USUAL = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length"}
ROUNDS = [
    [Thinking("hm"), "A", ToolCall("a", "half", {"n": 4}), ToolCall("b", "nope")],
    [Thinking("so"), ToolCall("c", "half", {"n": 2}), "B"],
    ["C"],
]
EVERYTHING = [
    Citation(PAGE, "Early"),
    DataPart("status", 1, "s"),
    "A",
    Citation(title="a.pdf", quote="Cold."),
    DataPart("status", 2, "s"),
    DataPart("toast", "hi", transient=True),
    MessageMetadata({"a": 1, "b": 1}),
    ToolCall("a", "f"),
    ToolProgress("a", "half"),
    ToolResult("a", {"x": 1}),
    Attachment("image/png", PICTURE, name="a.png"),
    CustomBlock("chart", "1,", "sales"),
    CustomBlock("chart", "2", "sales"),
    "B",
    MessageMetadata({"b": 2}),
    Finish(usage=TokenUsage(100, 20, 60, 10, 5, "m")),
]
SOURCES = {
    "rounds": lambda: tool_rounds(lambda rounds: ROUNDS[len(rounds)], {"half": lambda n: n // 2}),
    "fails-in-call": lambda: failing(["A", ToolCallDelta(0, '{"n', "a", "f")], OSError()),
    "everything": lambda: EVERYTHING,
    "cut-off": lambda: [ToolCall("a", "f"), ToolCallDelta(1, '{"n', "b", "f"), Finish("max_tokens")],
}


def chunks_of(name, rich):
    if name.isdigit():
        recording = RECORDINGS[int(name)]
        operator = getattr(essessey_rx, OPERATORS.get(recording.format, recording.format))
        return recording.sse | decode_sse() | operator(rich=rich) | blocks() | message()
    if name in RICH_STREAMS:
        return RICH_STREAMS[name][0]() | RICH_STREAMS[name][1](rich=rich) | blocks() | message()
    return SOURCES[name]() | blocks() | message(rich=rich)


@pytest.fixture(scope="module")
def url():
    app = FastAPI()

    @app.post("/stopped/{dialect}")
    async def stopped(dialect: str):
        streams, source = Streams(), [ToolCallDelta(0, '{"n', "a", "f"), Finish(None, 3, 4)]

        async def hanging():
            for chunk in source:
                yield chunk
            waiting.set()
            await asyncio.Event().wait()

        waiting = asyncio.Event()
        await streams.start("s", hanging() | blocks() | message(rich=True), dialect=dialect)
        await waiting.wait()
        await streams.cancel("s")
        return SSEResponse(streams.follow("s"))

    @app.post("/silent/openai-chat/chat/completions")
    async def silent():
        await (streams := Streams()).start("s", stream(["A", "B"], 0.2) | blocks() | message(), dialect="openai-chat")
        return SSEResponse(streams.follow("s"), keep_alive=0.02)

    @app.post("/{mode}/{name}/{dialect}{_:path}")
    def chat(mode: str, name: str, dialect: str):
        return SSEResponse(chunks_of(name, mode == "rich"), dialect=dialect)

    with serving(app) as url:
        yield url


def final_message(url):
    client = anthropic.Anthropic(base_url=f"{url}/anthropic", api_key="none")
    with client, client.messages.stream(model="m", max_tokens=9, messages=[]) as stream:
        return stream.get_final_message()


def read_with_anthropic(url):
    final = final_message(url).to_dict(warnings=False)

    def of(kind):
        return [block for block in final["content"] if block["type"] == kind]

    return {
        "text": "".join(block["text"] for block in of("text")),
        "thinking": "".join(block["thinking"] for block in of("thinking")),
        "calls": [[call["id"], call["name"], call["input"]] for call in of("tool_use")],
        "results": [result["content"] for result in of("tool_result")],
        "ending": final["stop_reason"],
        "message": final["content"],
        "usage": final["usage"],
    }


def read_with_openai(url):
    client = openai.OpenAI(base_url=f"{url}/openai-chat", api_key="none")
    with client, client.chat.completions.stream(model="m", messages=[]) as events:
        for event in events:
            if event.type == "chunk":
                type(event.chunk).model_validate(event.chunk.to_dict())
        final = events.current_completion_snapshot.to_dict()
    said = final["choices"][0]["message"]
    return {
        "text": said["content"],
        "thinking": said.get("reasoning_content", ""),
        "calls": [[c["id"], c["function"]["name"], c["function"]["arguments"]] for c in said.get("tool_calls") or ()],
        "ending": final["choices"][0]["finish_reason"],
        "message": said,
        "usage": final.get("usage"),
    }


def read_in_python(client, url):
    try:
        return (read_with_anthropic if client == "anthropic" else read_with_openai)(url)
    except (anthropic.APIStatusError, openai.APIError) as error:
        return {"error": str(error)}


def read(client, *urls):
    if client in ("anthropic", "openai"):
        return [read_in_python(client, url) for url in urls]
    folder = ROOT / "tests" / "clients"
    if not (folder / "node_modules").exists():
        pytest.skip("the npm clients are not installed: run `npm install` in tests/clients")
    got = json.loads(subprocess.check_output([program("node"), "read.js", client, *urls], cwd=folder, timeout=120))
    assert [warning for outcome in got for warning in outcome["warnings"]] == []
    return got


def ending(client, reason):
    if client == "@ag-ui/client":
        return reason if reason in ("max_tokens", "refusal") else None
    if client in OPENAI:
        return (USUAL | {"tool_use": "tool_calls", "refusal": "content_filter"})[reason]
    return (USUAL | {"tool_use": "tool-calls", "refusal": "content-filter"})[reason] if client in KEEP_ALL else reason


@pytest.fixture(scope="module", params=[(c, mode) for c in CLIENTS for mode in ("plain", "rich")], ids="-".join)
def outcomes(request, url):
    client, mode = request.param
    return client, mode, read(client, *(f"{url}/{mode}/{number}" for number in range(len(RECORDINGS))))


@each_recording
def test_each_client_accumulates_each_recording(recording, outcomes):
    client, mode, got = *outcomes[:2], outcomes[2][RECORDINGS.index(recording)]
    if "error" in recording.expected:
        assert "could not be completed" in got["error"]
        return
    assert got.get("error") is None
    recording.check_content(got["text"], got["thinking"], got["calls"])
    assert got["ending"] == ending(client, recording.expected["stop_reason"])
    if mode == "rich" and client in KEEP_ALL:
        raw = recording.sse.decode()
        cited = {json.loads(url) for url in re.findall(r'"url": ?("https?:[^"]*")', raw)}
        assert cited == cited_urls(client, got)
        ran = set(re.findall(r'"id": ?"((?:srvtoolu|ws)_\w+)"', raw))
        assert len(got["ran"]) == len(ran) + raw.count('"executableCode"')
        assert ran <= {id for id, *_ in got["ran"]}


def cited_urls(client, got):
    if client == "@ag-ui/client":
        return {each["url"] for m in got["message"] for each in m.get("metadata", {}).get("citations", ())} - {""}
    return {part["url"] for part in got["message"] if part["type"] == "source-url"}


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_reads_what_the_recordings_lack(client, url):
    for got, (*_, cited, ran) in zip(
        read(client, *(f"{url}/rich/{name}" for name in RICH_STREAMS)), RICH_STREAMS.values(), strict=True
    ):
        assert got.get("error") is None
        assert (got["text"][:5], got["calls"], got["ending"]) == ("Cold.", [], ending(client, "end_turn"))
        if client in KEEP_ALL:
            assert (cited_urls(client, got), len(got["ran"])) == (set(cited), ran)
            assert not got.get("pending")


@pytest.mark.parametrize("client", SHOW_RESULTS)
def test_each_client_accumulates_tool_rounds_and_raises_on_a_failure(client, url):
    got, failed = read(client, f"{url}/plain/rounds", f"{url}/plain/fails-in-call")
    assert (got["text"], got["thinking"], got["ending"]) == ("ABC", "hmso", ending(client, "end_turn"))
    assert [call[:2] for call in got["calls"]] == [["a", "half"], ["b", "nope"], ["c", "half"]]
    assert got["results"] == ["2", "There is no tool named 'nope'. The tools are: half.", "1"]
    assert "could not be completed" in failed["error"]


@pytest.mark.parametrize("client", [client for client in CLIENTS if client not in KEEP_ALL])
def test_a_call_that_the_server_answered_is_not_left_for_an_sdk_to_run(client, url):
    got, failed = read(client, f"{url}/rich/rounds", f"{url}/rich/fails-in-call")
    assert (got["text"], got["calls"], got["ending"]) == ("ABC", [], ending(client, "end_turn"))
    assert json.dumps(got["message"]).count("There is no tool named") == (client not in OPENAI)
    assert "could not be completed" in failed["error"]


USAGE = {
    "anthropic": {
        "input_tokens": 30,
        "output_tokens": 20,
        "cache_read_input_tokens": 60,
        "cache_creation_input_tokens": 10,
        "output_tokens_details": {"thinking_tokens": 5},
    },
    "@ai-sdk/anthropic": {"inputTokens": {"total": 100, "noCache": 30, "cacheRead": 60, "cacheWrite": 10}},
    "openai": {
        "prompt_tokens": 100,
        "total_tokens": 120,
        "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10},
        "completion_tokens_details": {"reasoning_tokens": 5},
    },
    "ai": {
        "inputTokens": 100,
        "inputTokenDetails": {"cacheReadTokens": 60, "cacheWriteTokens": 10},
        "outputTokenDetails": {"reasoningTokens": 5},
    },
    "@ag-ui/client": {
        "model": "m",
        "inputTokens": 100,
        "totalTokens": 120,
        "cachedInputTokens": 60,
        "reasoningTokens": 5,
    },
}
SAME_AS = {"@anthropic-ai/sdk": "anthropic", "openai for Node": "openai", "ai7": "ai"}


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_takes_every_chunk_and_finds_the_usage(client, url):
    [got] = read(client, f"{url}/rich/everything")
    assert (got.get("error"), got["text"]) == (None, "AB")
    usage, expected = got["usage"][0] if client == "@ag-ui/client" else got["usage"], USAGE[SAME_AS.get(client, client)]
    assert {name: usage[name] for name in expected} == expected


@pytest.mark.parametrize("client", ["ai", "ai7"])
def test_the_message_that_use_chat_builds(client, url):
    rich, plain = read(client, f"{url}/rich/everything", f"{url}/plain/everything")
    parts = {part["type"]: part for part in rich["message"]}
    assert " ".join(parts) == "step-start source-url data-status text source-document tool-f file data-chart"
    assert (parts["data-status"]["data"], parts["data-chart"]["data"]) == (2, {"name": "sales", "text": "1,2"})
    assert (parts["file"]["url"], parts["source-document"]["title"]) == (PICTURE_URL, "a.pdf")
    assert (rich["results"], plain["results"], plain["metadata"]) == ([{"x": 1}], ['{"x":1}'], {"a": 1, "b": 2})


def test_what_ag_ui_is_given(url):
    got, cut_off, stopped = read("@ag-ui/client", f"{url}/rich/everything", f"{url}/rich/cut-off", f"{url}/stopped")
    assert dict(got["custom"]) == {
        "citation": {"url": "", "title": "a.pdf", "quote": "Cold."},
        "status": 2,
        "toast": "hi",
        "file": {"name": "a.png", "mediaType": "image/png", "url": PICTURE_URL},
        "chart": {"name": "sales", "text": "1,2"},
    }
    assert [m["content"] for m in got["message"] if m["role"] == "activity"] == [{"toolCallId": "a", "value": "half"}]
    assert (got["metadata"], cut_off["pending"], len(cut_off["results"])) == ({"a": 1, "b": 2}, [], 2)
    assert (stopped["outcome"], stopped["results"]) == (
        {"type": "cancelled"},
        ["The call was cut off, so it was not run."],
    )
    assert stopped["usage"] == [{"inputTokens": 4, "outputTokens": 3, "totalTokens": 7}]


@pytest.mark.parametrize("client", OPENAI)
def test_the_openai_sdks_read_a_resumed_stream_that_falls_silent(client, url):
    [got] = read(client, f"{url}/silent")
    assert (got.get("error"), got["text"]) == (None, "AB")


@needs_recordings
@pytest.mark.parametrize(
    "name", ["thinking-tool", "redacted-thinking", "server-tool-then-client-tool", "web-search-citations"]
)
def test_the_anthropic_sdk_gets_the_providers_own_blocks(name, url):
    [number] = [n for n, recording in enumerate(RECORDINGS) if recording.name == f"anthropic/{name}"]
    events = [json.loads(event.data) for event in RECORDINGS[number].sse | decode_sse()]
    starts = [event["content_block"] for event in events if "content_block" in event]
    deltas = [event["delta"] for event in events if event["type"] == "content_block_delta"]
    got = final_message(f"{url}/rich/{number}").to_dict()["content"]
    assert [b["type"] for b in got if b["type"] != "text"] == [b["type"] for b in starts if b["type"] != "text"]
    assert [b["signature"] for b in got if "signature" in b] == [d["signature"] for d in deltas if "signature" in d]
    assert [c for b in got for c in b.get("citations") or ()] == [d["citation"] for d in deltas if "citation" in d]
    for field in "data", "content", "caller":
        assert [block[field] for block in got if field in block] == [b[field] for b in starts if field in b]
    if name == "thinking-tool":
        assert final_message(f"{url}/plain/{number}").content[0].signature == got[0]["signature"]
