"""In any format, what is odd neither loses content nor makes a call that was cut off fit to run."""

import pytest

from essessey_rx import *
from tests.formats.providers.items import ai_chunk, anth, chat, fails_with, framed, gem, resp, turn_of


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


@pytest.mark.parametrize("ids", ["ab", [None, None]])
def test_arguments_may_come_again_after_the_next_call_has_begun(ids):
    calls = [(0, '{"x":1}', ids[0], "f"), (1, '{"x":2}', ids[1], "f")]
    fragments = [*calls, *(call[:2] for call in calls), *(call[:3] for call in calls)]
    turn = turn_of([*(fragment(*each) for each in fragments), chat({}, "tool_calls")], openai_chat())
    assert [call.input for call in turn.tool_calls] == [{"x": 1}, {"x": 2}]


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


def completion(id, *deltas, reason="stop"):
    chunks = [chat(delta, id=id) for delta in ({"role": "assistant"}, *deltas)]
    return [*chunks, chat({}, reason, id=id), {"id": id, "choices": [], "usage": {"completion_tokens": 5}}]


def whole_completion(id, reason="stop"):
    choice = {"message": {"content": "a"}, "finish_reason": reason}
    return [{"id": id, "choices": [choice], "usage": {"completion_tokens": 5}}]


def counted_throughout(id):
    opening, *rest = completion(id, {"content": "a"})
    return [opening | {"usage": {"completion_tokens": 0}}, *rest]


def generated(id):
    return [gem({"text": "a"}, reason="STOP") | {"responseId": id, "usageMetadata": {"candidatesTokenCount": 5}}]


@pytest.mark.parametrize(
    ("operator", "items", "ids"),
    [
        *((openai_chat(), lambda id: completion(id, {"content": "a"}), ids) for ids in ("12", "11", [None, None])),
        (openai_chat(), lambda id: completion(id, {"content": "a"})[1:], "12"),
        (openai_chat(), lambda id: completion(id, {"content": "a"}, reason=None), "12"),
        *((openai_chat(), whole_completion, ids) for ids in ("12", [None, None])),
        (openai_chat(), lambda id: whole_completion(id, ""), "12"),
        (openai_chat(), counted_throughout, "12"),
        (gemini(), generated, "12"),
        (ollama_chat(), lambda _: [{"message": {"content": "a"}, "done": True, "eval_count": 5}], "12"),
    ],
)
def test_each_response_has_its_own_usage_in_a_format_that_marks_no_start(operator, items, ids):
    first, second = map(items, ids)
    for source in [*first, *second], framed([*first, b"[DONE]", *second]) | decode_sse():
        turn = turn_of(source, operator)
        assert (turn.text, [usage.output_tokens for usage in turn.usages]) == ("aa", [5, 5])


@pytest.mark.parametrize("id", ["1", "other"])
@pytest.mark.parametrize("delta", [{}, {"role": "assistant", "content": ""}])
def test_a_last_chunk_of_usage_is_no_second_response(id, delta):
    items = [*completion("1", {"content": "a"}), chat(delta, id=id, usage={"completion_tokens": 6})]
    assert [usage.output_tokens for usage in turn_of(items, openai_chat()).usages] == [6]


def test_responses_that_hold_only_calls_keep_them_and_their_usage_apart():
    call = {"type": "function_call", "name": "f", "arguments": '{"x":1}'}
    turn = turn_of([response(id) | {"output": [call | {"call_id": id}]} for id in "ab"], openai_responses())
    assert ([call.id for call in turn.tool_calls], turn.usage.output_tokens) == (["a", "b"], 10)


@pytest.mark.parametrize(
    ("operator", "items"),
    [
        (openai_chat(), [*completion("1", {"refusal": "No"}), *completion("2", {"content": "a"})]),
        (
            openai_chat(),
            [*completion("1", {"function_call": {"name": "f"}}, reason="length"), *completion("2", {"content": "a"})],
        ),
        (
            openai_responses(),
            [
                resp("output_item.added", output_index=0, item={"type": "function_call", "call_id": "c", "name": "f"}),
                resp("incomplete", response={"incomplete_details": {"reason": "steered"}}),
                resp("created", response={"id": "a"}),
                resp("completed", response=response("a")),
            ],
        ),
        (
            gemini(),
            [
                gem({"functionCall": {"name": "f", "willContinue": True}}, reason="MAX_TOKENS") | {"responseId": "1"},
                *generated("2"),
            ],
        ),
    ],
)
def test_a_response_that_was_cut_off_leaves_the_next_neither_its_reason_nor_a_call(operator, items):
    turn = turn_of(items, operator)
    assert (turn.text[-1], turn.tool_calls, turn.stop_reason) == ("a", [], "end_turn")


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
