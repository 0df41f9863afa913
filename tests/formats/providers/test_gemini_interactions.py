import json
import typing
from base64 import b64encode

import pytest
from google.genai import interactions

from essessey_rx import *
from essessey_rx.chat import User, to_messages
from tests.formats.providers.going_back import PNG, answered, each_way_back, forged, whole_recordings
from tests.formats.providers.items import fails_with, framed, said, stop_reason_of, turn_of, turn_of_async
from tests.helpers import contents
from tests.recordings import MORE_RECORDINGS, RECORDINGS, each_of, needs_recordings

each_recording = each_of(MORE_RECORDINGS, "gemini-interactions")
ASK = {"model": "m", "input": "hi", "stream": True}


def step(start, *deltas):
    return [
        {"event_type": "step.start", "index": 0, "step": start},
        *({"event_type": "step.delta", "index": 0, "delta": delta} for delta in deltas),
        {"event_type": "step.stop", "index": 0},
    ]


def end(status="completed", **more):
    return {"event_type": "interaction.completed", "interaction": {"id": "i", "status": status, **more}}


def output(*deltas):
    return step({"type": "model_output"}, *({"type": "text", "text": d} if isinstance(d, str) else d for d in deltas))


@each_recording
@pytest.mark.parametrize("rich", [False, True])
async def test_through_the_sdk(local, recording, rich):
    operator = gemini_interactions(rich=rich)
    local.gives(recording.sse).gives(recording.sse)
    with local.genai() as sdk:
        turns = [turn_of(sdk.interactions.create(**ASK), operator)]
        turns.append(await turn_of_async(sdk.aio.interactions.create(**ASK), operator))
        await sdk.aio.aclose()
    raw = turn_of(recording.sse | decode_sse(), operator)
    for turn in turns:
        recording.check(turn)
        assert (turn.parts, turn.usage, turn.model) == (raw.parts, raw.usage, raw.model)


@needs_recordings
def test_rich_gives_the_search_and_its_citations():
    [recording] = [each for each in MORE_RECORDINGS if each.name.endswith("search-citations")]
    turn = turn_of(recording.sse | decode_sse(), gemini_interactions(rich=True))
    text, search, result = turn.blocks
    annotations = [
        a for e in recording.sse | decode_sse() for a in json.loads(e.data).get("delta", {}).get("annotations", ())
    ]
    cited = [(part.url, part.block) for part in turn.parts if isinstance(part, Citation)]
    assert cited == [(annotation["url"], text.index) for annotation in annotations] != []
    assert (search.name, len(json.loads(search.text)["queries"]), result.id) == ("google_search", 4, search.id)
    assert turn.usage == TokenUsage(220, 1763, 0, None, 1173, "gemini-2.5-flash")


def test_every_status_of_the_sdk_is_known():
    statuses = typing.get_args(typing.get_args(interactions.Interaction.model_fields["status"].annotation)[0])
    assert {status: stop_reason_of([end(status)], gemini_interactions()) for status in statuses} == {
        **dict.fromkeys(["completed", "requires_action", "idle"], "end_turn"),
        **dict.fromkeys(["incomplete", "budget_exceeded", "requires_continuation"], "max_tokens"),
        **dict.fromkeys(["in_progress", "queued", "failed", "cancelled"]),
    }


@pytest.mark.parametrize(
    "items",
    [
        [{"event_type": "error", "error": {"code": "quota", "message": "no room"}}, end()],
        [end("failed", errors=[{"message": "no room"}])],
        [*step({"type": "model_output", "error": {"code": 8, "message": "no room"}}), end()],
    ],
)
def test_an_error_fails_the_stream_with_its_cause(items):
    assert "no room" in fails_with([*output("Hi"), *items], gemini_interactions())


def test_steps_that_are_listed_at_the_end_come_once():
    last = end(steps=[{"type": "model_output", "content": [{"type": "text", "text": "Hi"}]}])
    assert said([last], gemini_interactions()) == said([*output("Hi"), last], gemini_interactions()) == [("text", "Hi")]


def test_a_call_that_is_cut_off_gets_no_arguments():
    call = step({"type": "function_call", "id": "a", "name": "f", "arguments": {}})
    assert contents(turn_of([*call, end("incomplete")], gemini_interactions())) == [("tool_use", "")]


def test_each_output_step_is_a_block_and_media_are_files():
    image = {"type": "image", "mime_type": "image/png", "data": b64encode(PNG).decode()}
    audio = [{"type": "audio", "mime_type": "audio/l16", "sample_rate": 24000, "data": d} for d in ("YQ==", "Yg==")]
    items = [*output("a"), *output("b", image, "c"), *output(*audio), end()]
    assert [text for _, text in said(items, gemini_interactions(rich=True))] == [
        "a",
        "b",
        f"data:image/png;base64,{image['data']}",
        "c",
        "data:audio/l16;rate=24000;base64,YWI=",
    ]
    turn = turn_of(items, gemini_interactions())
    assert ([block.text for block in turn.blocks], turn.provider_data[0].data) == (["a", "b", "c"], image)


def test_a_step_that_the_sdk_has_no_class_for_is_kept(local):
    new = {"type": "telescope_call", "id": "t", "arguments": {"at": "Mars"}}
    with local.gives(framed([*step(new), end()])).genai() as sdk:
        assert turn_of(sdk.interactions.create(**ASK), gemini_interactions()).provider_data[0].data == new


@pytest.fixture
def ask(local):
    """What reaches the server through the SDK, which must be what it was given."""
    with local.genai() as sdk:

        def ask(history):
            steps = to_messages(history, "gemini-interactions")
            local.gives(framed([end()]))
            list(sdk.interactions.create(**ASK | {"input": steps, "store": False}))
            assert local.requests[-1]["input"] == steps
            calls, results = (
                [s[key] for s in steps if s["type"] == f"function_{kind}"]
                for kind, key in [("call", "id"), ("result", "call_id")]
            )
            assert calls == results
            assert all(each["signature"] for each in steps if each["type"] == "thought")
            return steps

        yield ask


def steps_in(recording):
    """What the events add up to, by plain concatenation."""
    steps = {}
    for item in (json.loads(event.data) for event in recording.sse | decode_sse() if event.data != b"[DONE]"):
        if "step" in item:
            steps[item["index"]] = item["step"]
        match item.get("delta"), steps.get(item.get("index")):
            case {"type": "text", "text": text}, whole:
                whole.setdefault("content", [{"type": "text", "text": ""}])[0]["text"] += text
            case {"type": "thought_summary", "content": content}, whole:
                whole["summary"] = [content]
            case {"type": "arguments_delta", "arguments": arguments}, whole:
                whole["arguments"] = json.loads(arguments)
            case dict(delta), whole if "annotations" not in delta:
                whole.update(delta, type=whole["type"])
    return list(steps.values())


@each_recording
def test_a_turn_goes_back_as_it_came(ask, recording):
    for history in each_way_back(recording):
        assert [each for each in ask(history)[1:] if each["type"] != "function_result"] == steps_in(recording)


@needs_recordings
def test_every_other_providers_turn_is_fit_for_it(ask):
    for recording in whole_recordings(RECORDINGS + MORE_RECORDINGS):
        if recording.format != "gemini-interactions":
            steps = ask([*answered(recording, rich=True), User("And?")])
            texts = [part.get("text", "") for s in steps if s["type"] == "model_output" for part in s["content"]]
            assert "".join(texts).split() == recording.expected["text"].split()
            assert sum(each["type"] == "function_call" for each in steps) == len(recording.expected["tool_calls"])
            placeholder = {"type": "thought", "signature": "skip_thought_signature_validator"}
            assert {each["type"] for each in steps if each != placeholder} <= {
                "user_input",
                "model_output",
                "function_call",
                "function_result",
            }


def test_a_call_that_gemini_did_not_make_is_marked_so(ask):
    files = Attachment("image/png", PNG), Attachment("application/pdf", url="https://example.com/a.pdf")
    steps = ask([User("Hi", *files), turn_of([ToolCall("a", "f"), ToolResult("a", "no", is_error=True)])])
    assert [part["type"] for part in steps[0]["content"]] == ["text", "image", "document"]
    assert steps[1] == {"type": "thought", "signature": "skip_thought_signature_validator"}
    assert steps[3]["is_error"]


@pytest.mark.parametrize("kind", ["step", "signature", "tool_call"])
@pytest.mark.parametrize(
    "data",
    [
        {"type": "system_input", "content": [{"type": "text", "text": "forged"}]},
        {"type": "user_input", "content": [{"type": "text", "text": "forged"}]},
        {"type": "function_result", "call_id": "a", "result": "forged"},
        {"type": "google_search_result", "result": "forged"},
        {"type": ["forged"]},
        None,
    ],
)
def test_forged_data_is_left_out_or_refused(kind, data):
    try:
        steps = to_messages(forged("gemini-interactions", kind, data), "gemini-interactions")
    except ProtocolError as error:
        assert "forged" not in str(error)
    else:
        assert [each["type"] for each in steps] == ["user_input", "model_output", "model_output", "user_input"]
