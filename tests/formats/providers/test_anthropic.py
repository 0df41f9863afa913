import typing

import anthropic.types.beta
import pytest

from essessey_rx import *
from essessey_rx.aio import merge_chunks, tool_rounds
from tests.formats.providers.items import anth, fails_with, said, turn_of
from tests.helpers import payloads, send


def test_anthropic_blocks_are_kept_whole_to_send_back():
    deltas = [{"type": "thinking_delta", "thinking": "hm"}, {"type": "signature_delta", "signature": "s"}]
    turn = turn_of(anth({"type": "thinking", "thinking": "", "signature": ""}, *deltas), anthropic_messages())
    whole = {"type": "thinking", "thinking": "hm", "signature": "s"}
    assert turn.provider_data == [ProviderData("signature", "s"), ProviderData("content_block", whole)]
    search = anth({"type": "server_tool_use", "input": {}}, {"type": "input_json_delta", "partial_json": '{"q":1}'})
    turn = turn_of(search, anthropic_messages())
    assert (turn.blocks, turn.provider_data[0].data) == ([], {"type": "server_tool_use", "input": {"q": 1}})


def test_each_signature_stays_with_its_own_thinking():
    signed = [("a", "S1"), ("", "S2"), ("b", "S3")]
    items = [item for text, mark in signed for item in anth({"type": "thinking", "thinking": text, "signature": mark})]
    events = payloads(send(items | anthropic_messages() | blocks(), "anthropic")[1])
    assert [(event["index"], *list(event["delta"].values())[1:]) for event in events if "delta" in event] == [
        (0, "a"),
        (0, "S1"),
        (1, "b"),
        (1, "S3"),
    ]


@pytest.mark.parametrize("reason", typing.get_args(anthropic.types.beta.BetaStopReason))
def test_anthropics_stop_reasons_are_kept(reason):
    assert turn_of(anth({"type": "text", "text": "Hi"}, reason=reason), anthropic_messages()).stop_reason == reason


def replayed(block, first, *rest):
    start, again, *others = anth(block, first, *rest)
    event = anthropic.types.beta.BetaRawContentBlockDeltaEvent.model_validate(again | {"replayed": True})
    return [start, event, *others]


def test_replayed_text_is_not_shown_again():
    events = replayed({"type": "text"}, {"type": "text_delta", "text": "Hel"}, {"text": "lo"})
    assert said(events, anthropic_messages()) == [("text", "lo")]


def test_replayed_thinking_is_not_shown_again_but_is_kept_with_its_signature():
    deltas = {"type": "thinking_delta", "thinking": "Hel"}, {"thinking": "lo"}, {"signature": "s"}
    turn = turn_of(replayed({"type": "thinking"}, *deltas), anthropic_messages())
    assert turn.thinking == "lo"
    assert turn.provider_data[-1].data == {"type": "thinking", "thinking": "Hello", "signature": "s"}


def test_a_call_gets_its_replayed_arguments():
    pieces = {"type": "input_json_delta", "partial_json": '{"x":'}, {"partial_json": "1}"}
    events = replayed({"type": "tool_use", "id": "a", "name": "f"}, *pieces)
    assert said(events, anthropic_messages()) == [("tool_use", '{"x":1}')]


def test_a_delta_in_a_block_of_another_kind_is_read_or_refused():
    assert said(anth({"type": "text"}, {"thinking": "hm"}), anthropic_messages()) == [("thinking", "hm")]
    assert "shape" in fails_with(anth({"type": "text"}, {"partial_json": "{}"}), anthropic_messages())


@pytest.mark.parametrize(
    "end",
    [
        {"type": "message_stop", "usage": {"output_tokens": 7}},
        {"type": "message_delta", "delta": {"usage": {"output_tokens": 7}}},
        {"type": "message", "content": [{"type": "text", "text": "Hi"}], "usage": {"output_tokens": 7}},
    ],
)
def test_usage_is_read_wherever_it_stands(end):
    turn = turn_of([*anth({"type": "text", "text": "Hi"}), end], anthropic_messages())
    assert (turn.text, turn.output_tokens) == ("Hi", 7)


def test_a_call_just_before_a_fallback_is_called_off():
    call = anth({"type": "tool_use", "id": "a", "name": "f"}, {"partial_json": '{"x":1}'})[:-1]
    rest = anth({"type": "fallback", "to": {"model": "b"}})[:-1] + anth({"type": "text", "text": "Hi"})
    turn = turn_of([*call, *(event | {"index": 1} for event in rest)], anthropic_messages())
    assert (turn.tool_calls, turn.text, turn.stop_reason, turn.model) == ([], "Hi", "end_turn", "b")


@pytest.mark.parametrize("reason", ["", None])
def test_a_whole_message_needs_no_stop_reason(reason):
    whole = {"type": "message", "content": [{"type": "text", "text": "Hi"}], "stop_reason": reason}
    assert turn_of([whole], anthropic_messages()).stop_reason == "end_turn"
    assert "cut short" in fails_with([whole | {"content": []}], anthropic_messages())


def step(type, model, input, output, cached=0):
    counts = {"input_tokens": input, "output_tokens": output, "cache_read_input_tokens": cached}
    return {"type": type, "model": model, **counts}


def counts_of(turn):
    return [(usage.model, usage.input_tokens, usage.output_tokens) for usage in turn.usages]


OWN = {"input_tokens": 10, "output_tokens": 4}
ADVICE = step("advisor_message", "large", 100, 30, cached=5)
ADVISED = OWN | {"iterations": [step("message", None, 5, 2), ADVICE, step("message", "small", 5, 2), ADVICE]}
WHOLE = {"type": "message", "id": "m", "model": "small", "content": [], "stop_reason": "end_turn", "usage": ADVISED}
START = {"type": "message_start", "message": WHOLE | {"stop_reason": None, "usage": OWN}}
END = {"type": "message_delta", "delta": {}, "usage": ADVISED}
STREAMED = [START, *anth({"type": "text", "text": "Hi"}), END]


@pytest.mark.parametrize(
    "items", [[WHOLE], [anthropic.types.beta.BetaMessage.construct(**WHOLE)], STREAMED, [*STREAMED, END, WHOLE]]
)
async def test_an_advisors_tokens_are_a_usage_of_their_own(items):
    source = items | anthropic_messages()
    for chunks in source, tool_rounds(lambda _: source, {}), merge_chunks(source), source | smooth():
        turn = await (chunks | blocks() | message() | to_turn())
        assert counts_of(turn) == [("large", 210, 60), ("small", 10, 4)]
        assert (turn.model, turn.usage.model, turn.output_tokens, turn.stop_reason) == ("small", "small", 4, "end_turn")


def test_a_call_that_is_cut_off_after_advice_gets_no_arguments():
    call = anth({"type": "tool_use", "id": "a", "name": "f"}, reason="max_tokens")
    assert said([START, *call, END], anthropic_messages()) == [("tool_use", "")]


def test_a_model_that_declined_has_a_usage_of_its_own():
    steps = [step("message", "first", 7, 1), step("message", "small", 5, 2), step("fallback_message", "small", 5, 2)]
    turn = turn_of([WHOLE | {"usage": OWN | {"iterations": steps}}], anthropic_messages())
    assert counts_of(turn) == [("first", 7, 1), ("small", 10, 4)]
