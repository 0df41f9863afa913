"""Chunks in any order, ended in any way: each official client reads them, and is left only its own calls to run."""

from dataclasses import dataclass, field
from io import BytesIO
from random import Random

import pytest
from fastapi import FastAPI, Response
from reactivex.subject import Subject

from essessey_rx import *
from essessey_rx._model.chunks import Approval
from essessey_rx._sending.channel import Channel
from essessey_rx._sending.run import Job
from tests.formats.dialects.test_clients import CLIENTS, KEEP_ALL, read
from tests.helpers import failing, send
from tests.rich_streams import PAGE, PICTURE
from tests.servers import serving

SEEDS = range(80)
SEARCH = {"type": "server_tool_use", "name": "web_search", "input": {"query": "q"}}
FOUND = {"type": "web_search_tool_result", "content": []}
QUOTED = {"type": "web_search_result_location", "url": PAGE, "title": "A", "cited_text": "c", "encrypted_index": "e"}


def anthropics(kind, data):
    return ProviderData(kind, data, format="anthropic")


LOOSE = [
    ["a"],
    ["b\n"],
    [Thinking("t")],
    [Thinking("t"), anthropics("signature", "s")],
    [EndBlock(), anthropics("signature", "s")],
    [EndBlock(), anthropics("content_block", {"type": "redacted_thinking", "data": "r"})],
    ["c", anthropics("citation", QUOTED), Citation(PAGE, "A", "c")],
    [ProviderData("part", {"thoughtSignature": "g"}, format="gemini")],
    [Citation(PAGE)],
    [Citation(title="a.pdf")],
    [DataPart("status", None, "s")],
    [DataPart("toast", 1, transient=True)],
    [MessageMetadata({"a": None})],
    [Attachment("image/png", PICTURE)],
    [Attachment("application/pdf", url=PAGE)],
    [CustomBlock("chart", "1")],
    [EndBlock()],
    [Finish(usage=TokenUsage(9, 2, 3, model="m"))],
]


@dataclass
class Case:
    chunks: list = field(default_factory=list)
    left: list = field(default_factory=list)  # the ids of the calls that are the client's to run
    ending: str = ""


def life_of_call(id, random, left):
    """Its steps, between which anything else may come."""
    fate = random.choice(["left", "answered", "answered", "called off", "asks", "ran", "ran", "runs on"])
    if fate in ("ran", "runs on"):
        is_native = random.random() < 0.5
        asked = anthropics("content_block", SEARCH | {"id": id}) if is_native else None
        found = anthropics("content_block", FOUND | {"tool_use_id": id}) if is_native else None
        steps = [[ToolCall(id, "web_search", {"query": "q"}, provider_executed=True, native=asked)]]
        return steps + [[ToolResult(id, [], provider_executed=True, native=found)]] * (fate == "ran")
    if fate == "called off":
        return [[ToolCallDelta(id, random.choice(["", '{"n', "{}"]), id, "f"), ToolCallDelta(id, incomplete=True)]]
    sealed = ProviderData("part", {"thoughtSignature": "g"}, format="gemini", call=id)
    steps = [[ToolCall(id, "f", random.choice(["", {"n": 1}]))], *[[sealed]] * random.randrange(2)]
    if fate == "answered":
        result = ToolResult(id, random.choice(["", "ok", {"x": None}]), random.random() < 0.3)
        return [*steps, *[[ToolProgress(id, 1)]] * random.randrange(2), [result]]
    if fate == "asks":
        return [*steps, [Approval(f"may-{id}", id)]]
    left.append(id)
    return steps


def case_of(seed):
    random, case = Random(seed), Case()
    threads = [life_of_call(f"c{n}", random, case.left) for n in range(random.randrange(4))]
    threads.append(random.choices(LOOSE, k=random.randint(1, 7)))
    while threads := [thread for thread in threads if thread]:
        case.chunks += random.choice(threads).pop(0)
    case.ending = random.choice(["end_turn"] * 4 + ["max_tokens", "cancelled", "failure", "stop"])
    return case


def events_of(case, dialect):
    if case.ending == "failure":
        return send(failing(case.chunks, OSError()) | blocks() | message("m", rich=True), dialect, raises=OSError)[1]
    if case.ending != "stop":
        return send([*case.chunks, Finish(case.ending)] | blocks() | message("m", rich=True), dialect)[1]
    source, sink = Subject(), MemorySink()
    job = Job(source | blocks() | message("m", rich=True), Channel(sink, dialect), "the test")
    job.start()
    for chunk in case.chunks:
        source.on_next(chunk)
    job.cancel()  # as Streams.cancel does
    return sink.events


@pytest.fixture(scope="module")
def url():
    app = FastAPI()

    @app.post("/{seed}/{dialect}{_:path}")
    def chat(seed: int, dialect: str):
        sink = SSESink(body := BytesIO())
        for event in events_of(case_of(seed), dialect):
            sink.emit(event)
        return Response(body.getvalue(), media_type="text/event-stream")

    with serving(app) as url:
        yield url


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_reads_any_rich_stream(client, url):
    faults = []
    for seed, got in zip(SEEDS, read(client, *(f"{url}/{seed}" for seed in SEEDS)), strict=True):
        case, error = case_of(seed), got.get("error") or ""
        if case.ending == "failure":
            is_right = "could not be completed" in error
        elif case.ending == "stop":
            is_right = "was cancelled" in error or (client in KEEP_ALL and not error and not got.get("pending"))
        else:
            is_right = not error and got["text"] == "".join(chunk for chunk in case.chunks if isinstance(chunk, str))
            if is_right and case.ending == "cancelled" and client not in KEEP_ALL:  # the others had them as they came
                is_right = to_run(client, got) == []
            elif is_right and case.ending == "end_turn":
                is_right = sorted(to_run(client, got)) in (case.left, *[[]] * is_interrupted(got))
        if not is_right:
            faults.append((len(case.chunks), seed, case, error or to_run(client, got)))
    assert not faults, (len(faults), sorted(faults)[:3])


@pytest.mark.parametrize("dialect", ["essessey", "anthropic"])
def test_any_rich_stream_reassembles_with_all_its_blocks(dialect):
    def calls_and_text(turn):
        return turn.text, sorted((b.id, b.type, b.is_error) for b in turn.blocks if "thinking" not in b.type)

    for seed in range(500):
        turn, events = send(case_of(seed).chunks | blocks() | message("m", rich=True), dialect)
        assert calls_and_text(reassemble(events)) == calls_and_text(turn), seed
        assert dialect == "anthropic" or reassemble(events).to_dict() == turn.to_dict() | {"input_tokens": None}, seed
        assert Turn.from_dict(turn.to_dict()).to_dict() == turn.to_dict()


def is_interrupted(got):
    return (got.get("outcome") or {}).get("type") == "interrupt"


def to_run(client, got):
    if client == "@ag-ui/client":
        return got.get("pending") or []
    if client in KEEP_ALL:
        waiting = [part for part in got["message"] if part.get("state") == "input-available"]
        return [part["toolCallId"] for part in waiting if not part.get("providerExecuted")]
    return [id for id, *_ in got["calls"]]
