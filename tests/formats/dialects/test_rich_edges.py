"""What a rich stream does with calls that nobody may run, and with values that cannot be sent."""

import pytest

from essessey_rx import *
from essessey_rx._formats.table import DIALECTS
from essessey_rx._model.chunks import Approval
from essessey_rx.chat import read_chat, to_messages
from tests.helpers import failing, payloads, send, types

CALL = ToolCall("a", "f", {"n": 1})
ERRORS = ("error", "RUN_ERROR")


def sent(dialect, chunks, raises=None):
    return send(chunks | blocks() | message("m", rich=True), dialect, raises=raises)


@pytest.mark.parametrize("dialect", ["anthropic", "openai-chat"])
@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: [ToolCallDelta(0, '{"n":1}', "a", "f"), ToolCallDelta(0, incomplete=True)], None),
        (lambda: [CALL, Approval("may", "a")], None),
        (lambda: [CALL, Finish("cancelled")], None),
        (lambda: failing([CALL], OSError()), OSError),
    ],
    ids=["called off", "to approve", "stopped", "failed"],
)
def test_a_call_that_is_not_the_clients_to_run_is_only_an_extra(dialect, make, error):
    events = sent(dialect, make(), raises=error)[1]
    assert not [event for event in events if b'"content_block"' in event.data or b'"tool_calls"' in event.data]
    assert [p["block"]["id"] for each in payloads(events) if "block" in (p := each.get("essessey", each))] == ["a"]


@pytest.mark.parametrize("rest", [[], [ToolResult("a", "ok")]], ids=["left", "answered"])
def test_openai_chat_sends_a_calls_signature(rest):
    call = ToolCall("a", "f", native=ProviderData("part", {"thoughtSignature": "s"}, format="gemini"))
    extras = [p["essessey"] for p in payloads(sent("openai-chat", [call, *rest])[1]) if "essessey" in p]
    [data] = [extra for extra in extras if extra["type"] == "provider_data"]
    assert (data["call"], data["data"]) == ("a", {"thoughtSignature": "s"})


def test_anthropics_own_data_goes_only_to_the_block_that_it_is_for():
    sealed = ProviderData("content_block", {"type": "redacted_thinking", "data": "r"}, format="anthropic")
    caller = ProviderData("tool_call", {"caller": {"type": "direct"}}, format="anthropic", call="a")
    events = sent("anthropic", [CALL, ToolCallDelta(0, '{"n"', "b", "f"), sealed, caller, ToolCallDelta(0, ":1}")])[1]
    starts = [p["content_block"] for p in payloads(events) if "content_block" in p]
    assert starts == [{"type": "tool_use", "id": id, "name": "f", "input": {}} for id in "ab"]
    assert [p["data"] for p in payloads(events) if p.get("event") == "provider_data"] == [sealed.data, caller.data]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "chunks",
    [
        [Finish(None, object())],
        [Finish(usage=TokenUsage("many", 1)), Finish(usage=TokenUsage(1, 1), response=2), DataPart("a b", 1)],
        [ToolCall("a", "f", native=ProviderData("tool_call", {"extra_content": object()}, format="anthropic"))],
        ["a", ProviderData("part", object(), format="gemini")],
    ],
    ids=["a count", "counts to add", "a call's data", "a text's data"],
)
def test_a_value_that_is_not_json_still_leaves_one_ending(dialect, chunks):
    _, events = sent(dialect, chunks, raises=PipelineError)
    names = [name for name in types(events) if name not in ("[DONE]", "response.failed")]  # each follows an ending
    assert [name in ERRORS for name in names] == [False] * (len(names) - 1) + [True]
    assert names.count("text-start") == names.count("text-end")


def test_vercel_leaves_the_applications_metadata_as_it_is():
    events = sent("vercel", [MessageMetadata({"model": "Ours"}), Finish(usage=TokenUsage(1, 2, model="theirs"))])[1]
    assert list(payloads(events)[-2]["messageMetadata"]) == ["usage"]


def test_a_damaged_data_url_is_refused_so_that_the_turn_can_be_stored():
    turn, _ = sent("essessey", [Attachment("image/png", url="data:image/png;base64,!")], raises=PipelineError)
    assert "damaged data URL" in str(turn.exception)
    assert Turn.from_dict(turn.to_dict()) == turn


def test_a_count_given_by_hand_keeps_the_others():
    turn, _ = sent("essessey", [Finish(usage=TokenUsage(9, 1, 4, model="m")), Finish(None, 5)])
    assert turn.usages == [TokenUsage(9, 5, 4, model="m")]


def test_anthropic_keeps_the_index_of_a_block_left_open_by_hand():
    pub = Publisher(sink := MemorySink(), dialect="anthropic")
    pub.send_content_block_start_text(0)
    pub.send_tool_result_start(1, "a")
    pub.send_content_block_delta_text(0, "a")
    pub.send_content_block_stop(1)
    pub.send_content_block_stop(0)
    assert [p["index"] for p in payloads(sink.events)] == [0, 0, 1, 1, 0]


def test_a_call_that_the_provider_goes_on_with_comes_back_from_ag_ui_with_no_result():
    turn, events = sent("ag-ui", [ToolCall("s", "search", provider_executed=True), Finish("pause_turn")])
    assert types(events)[-2:] == ["TOOL_CALL_RESULT", "RUN_FINISHED"]
    [back] = read_chat({"messages": to_messages([turn], "ag-ui")}, "ag-ui").history
    assert back.blocks == turn.blocks


@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
def test_a_client_is_given_only_the_provider_data_that_a_provider_wants_back(dialect):
    notes = [ProviderData("part", "wanted", format="gemini"), ProviderData("trace", "private")]
    body = b"".join(event.data for event in sent(dialect, ["A", *notes])[1])
    assert (b"wanted" in body, b"private" in body) == (True, False)


def test_openai_chat_reports_input_tokens_when_nothing_was_written():
    events = sent("openai-chat", [Finish("end_turn", input_tokens=7)])[1]
    usages = [payload["usage"] for payload in payloads(events) if payload.get("usage")]
    assert usages == [{"prompt_tokens": 7, "completion_tokens": 0, "total_tokens": 7}]
