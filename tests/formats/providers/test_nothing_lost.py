"""In any format, what is odd neither loses content nor makes a call that was cut off fit to run."""

import pytest

from essessey_rx import *
from tests.formats.providers.items import ai_chunk, anth, chat, fails_with, framed, resp, turn_of


def fragment(index, arguments, id=None, name=None):
    return chat({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]})


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        ([(0, "{}", "a", "list"), (0, '{"x":1}', "a", "delete")], [("list", {}), ("delete", {"x": 1})]),
        ([(0, text, "a", "f") for text in ('{"s":"', "{}", "{}", '"}')], [("f", {"s": "{}{}"})]),
        ([(0, '{"s":"', "a", "f"), (1, "{}", "b", "g"), (0, "{}"), (0, '{x}"}')], [("f", {"s": "{}{x}"}), ("g", {})]),
        ([(0, '{"x":1}', "a", "f"), (0, "{}", "b", "f"), (0, '{"x":2}')], [("f", {"x": 1}), ("f", {"x": 2})]),
    ],
)
def test_braces_stand_in_only_at_the_start_of_their_own_call(fragments, calls):
    turn = turn_of([*(fragment(*each) for each in fragments), chat({}, "tool_calls")], openai_chat())
    assert [(call.name, call.input) for call in turn.tool_calls] == calls


def test_a_last_whole_message_gives_each_field_that_no_delta_has():
    def ending_in(message, delta):
        whole = {"choices": [{"message": message, "finish_reason": "stop"}]}
        return turn_of([chat({"role": "assistant", **delta}), whole], openai_chat())

    refusal, call = {"refusal": "No"}, {"function_call": {"name": "f", "arguments": '{"x":1}'}}
    for was_streamed in False, True:
        turn = ending_in(refusal, refusal if was_streamed else {})
        assert (turn.text, turn.stop_reason) == ("No", "refusal")
        assert [each.input for each in ending_in(call, call if was_streamed else {}).tool_calls] == [{"x": 1}]


def test_a_message_beside_an_empty_delta_is_read():
    frames = framed([{"choices": [{"delta": {}, "message": {"content": "Hi"}}]}, b"[DONE]"])
    assert turn_of(frames | decode_sse(), openai_chat()).text == "Hi"


@pytest.mark.parametrize(
    "error", [{"type": "error", "code": "boom"}, chat({"content": "b"}, object="error", message="boom")]
)
def test_an_error_among_text_fails_the_stream(error):
    assert "boom" in fails_with(framed([chat({"content": "a"}), error, b"[DONE]"]) | decode_sse(), openai_chat())


def claude(id, block, reason="end_turn"):
    return {"type": "message", "id": id, "content": [block], "stop_reason": reason, "usage": {"output_tokens": 5}}


def converse(block, reason="end_turn"):
    return {"output": {"message": {"content": [block]}}, "stopReason": reason, "usage": {"outputTokens": 5}}


def interaction(text):
    steps = [{"type": "model_output", "content": [{"type": "text", "text": text}]}]
    return {"id": text, "status": "completed", "steps": steps, "usage": {"total_output_tokens": 5}}


def response(text):
    output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
    return {"object": "response", "id": text, "status": "completed", "output": output, "usage": {"output_tokens": 5}}


@pytest.mark.parametrize(
    ("operator", "whole", "has_id"),
    [
        (anthropic_messages(), lambda text: claude(text, {"type": "text", "text": text}), True),
        (bedrock_converse(), lambda text: converse({"text": text}), False),
        (gemini_interactions(), interaction, True),
        (openai_responses(), response, True),
    ],
)
def test_a_second_whole_response_is_read_unless_its_id_shows_it_to_be_the_first(operator, whole, has_id):
    turn = turn_of([whole("a"), whole("b")], operator)
    assert ("".join(block.text for block in turn.blocks), turn.usage.output_tokens) == ("ab", 10)
    turn = turn_of([whole("a"), whole("a")], operator)
    assert (turn.text.count("a"), turn.usage.output_tokens) == ((1, 5) if has_id else (2, 10))


PART = {"path": "/tm"}


@pytest.mark.parametrize(
    ("operator", "whole"),
    [
        (anthropic_messages(), lambda why: claude("m", {"type": "tool_use", "name": "f", "input": PART}, why)),
        (bedrock_converse(), lambda why: converse({"toolUse": {"name": "f", "input": PART}}, why)),
        (
            langchain_messages(),
            lambda why: ai_chunk(
                "", type="ai", tool_calls=[{"name": "f", "args": PART}], response_metadata={"stop_reason": why}
            ),
        ),
    ],
)
def test_the_last_call_of_a_whole_message_that_was_cut_off_is_called_off(operator, whole):
    assert [call.input for call in turn_of([whole("tool_use")], operator).tool_calls] == [PART]
    turn = turn_of([whole("max_tokens")], operator)
    assert (turn.tool_calls, turn.stop_reason) == ([], "max_tokens")


def test_a_call_that_langchain_found_invalid_gets_no_empty_arguments():
    whole = ai_chunk("", type="ai", invalid_tool_calls=[{"id": "a", "name": "f", "args": None}])
    turn = turn_of([whole], langchain_messages())
    assert (turn.tool_calls, turn.stop_reason) == ([], "end_turn")


def test_a_later_message_does_not_finish_a_call_that_was_cut_off():
    first, second = ({"type": "message_start", "message": {"id": id}} for id in "12")
    cut = anth({"type": "tool_use", "id": "a", "name": "f"}, reason="max_tokens")
    turn = turn_of([first, *cut, second, *anth({"type": "text", "text": "x"})], anthropic_messages())
    assert (turn.text, turn.tool_calls, turn.stop_reason) == ("x", [], "end_turn")


@pytest.mark.parametrize("status", ["in_progress", None])
@pytest.mark.parametrize("call", [{"type": "function_call"}, {"type": "custom_tool_call", "input": "rm -r /tm"}])
def test_a_call_that_an_incomplete_response_only_lists_is_not_made_whole(call, status):
    end = resp("incomplete", response={"output": [{**call, "call_id": "a", "name": "f", "status": status}]})
    assert [call.arguments for call in turn_of([end], openai_responses()).tool_calls] == [""]


@pytest.mark.parametrize(
    "about", [{"finish_reason": "abort"}, {"finish_reason": "network_error"}, {"status": "failed"}]
)
def test_a_failure_that_langchain_passes_on_is_one(about):
    assert "gave up" in fails_with([ai_chunk("a", response_metadata=about)], langchain_messages())


@pytest.mark.parametrize("word", ["SPII", "BLOCKLIST", "IMAGE_SAFETY"])
def test_a_refusal_that_langchain_passes_on_is_one(word):
    turn = turn_of([ai_chunk("a", response_metadata={"finish_reason": word})], langchain_messages())
    assert turn.stop_reason == "refusal"


def test_a_long_run_of_spaces_before_junk_is_refused():
    assert "not a JSON object" in fails_with(framed([b" " * 1_000_000 + b"x"]) | decode_sse(), openai_chat())
