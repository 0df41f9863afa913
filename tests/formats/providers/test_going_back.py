"""What a server made goes back to its format unchanged, whichever way the turn comes back."""

import pytest

from essessey_rx import *
from essessey_rx.chat import User, to_messages
from tests.chat.answers import claude, gpt, reasoning, says
from tests.formats.providers.going_back import posted, ways_back
from tests.formats.providers.items import chat, resp, turn_of

CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"x":1}'}}
SIGNED = {"provider_specific_fields": {"thought_signature": "s"}}


def calling(*fragments):
    return [*(chat({"tool_calls": [{"index": 0, **each}]}) for each in fragments), chat({}, "tool_calls")]


def whole(**message):
    return [{"choices": [{"message": message, "finish_reason": "stop"}]}]


def messages_back(items):
    return [messages[0] for messages in ways_back(items, "openai-chat")]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
@pytest.mark.parametrize("answer", [{"content": "Hi"}, {"content": None, "tool_calls": [CALL]}])
def test_empty_reasoning_goes_back_in_its_field(field, answer):
    message = {"role": "assistant", **answer, field: ""}
    for items in whole(**message), [chat({field: ""}), chat(answer | {field: ""}), chat({field: ""}, "stop")]:
        assert messages_back(items) == [message] * 5
    assert field not in messages_back(whole(**message | {field: None}))[0]


def test_an_empty_field_gives_way_to_the_one_that_has_the_reasoning():
    items = [chat({"reasoning_content": ""}), chat({"reasoning": "Hm"}), chat({"content": "Hi"}, "stop")]
    assert messages_back(items) == [{"role": "assistant", "content": "Hi", "reasoning": "Hm"}] * 5


def test_empty_reasoning_does_not_come_between_braces_and_the_arguments_that_replace_them():
    items = calling(CALL | {"function": {"name": "f", "arguments": "{}"}}, {"function": {"arguments": '{"x":1}'}})
    items[0]["choices"][0]["delta"]["reasoning_content"] = ""
    assert messages_back(items)[0] == {
        "role": "assistant",
        "content": None,
        "tool_calls": [CALL],
        "reasoning_content": "",
    }


def test_empty_reasoning_goes_back_with_a_call_whose_stream_was_cut():
    turn = turn_of([chat({"reasoning_content": ""}), calling(CALL)[0]], openai_chat(), raises=ProviderError)
    assert to_messages([turn], "openai-chat")[0]["reasoning_content"] == ""


@pytest.mark.parametrize(
    "call", [CALL | SIGNED, CALL | {"note": "", "n": 0}, CALL | {"function": CALL["function"] | SIGNED}]
)
def test_a_calls_other_fields_go_back(call):
    opening = call | {"function": call["function"] | {"arguments": "{}"}}
    for items in whole(tool_calls=[call]), calling(call), calling(opening, {"function": {"arguments": '{"x":1}'}}):
        assert [message["tool_calls"] for message in messages_back(items)] == [[call]] * 5


def test_the_fields_of_a_calls_fragments_add_up_and_are_kept_once():
    later = {"provider_specific_fields": {}, "extra_content": {"k": "v"}}
    items = calling(CALL | SIGNED, later, later, {"extra_content": {}})
    assert messages_back(items)[0]["tool_calls"] == [CALL | later | SIGNED]
    assert len(turn_of(items, openai_chat()).provider_data) == 2


def test_a_chat_client_gets_extra_content_whichever_fragment_has_it():
    source = calling(CALL | {"extra_content": {"k": "v"}}, SIGNED) | openai_chat(rich=True)
    sent = source | blocks() | message() | encode_sse("openai-chat") | decode_sse()
    assert messages_back(sent)[0]["tool_calls"] == [CALL | {"extra_content": {"k": "v"}}]


def test_a_responses_calls_other_fields_go_back():
    call = {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "f", "arguments": '{"x":1}', **SIGNED}
    end = resp("completed", response={"output": [call | {"parsed_arguments": {"x": 1}}]})
    assert ways_back([end], "openai-responses") == [[call]] * 5


@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
@pytest.mark.parametrize(
    "data",
    [
        {"id": "FORGED", "type": "FORGED", "function": {"name": "FORGED", "arguments": "FORGED"}},
        {"custom": {"input": "FORGED"}},
        {"provider_specific_fields": {"type": "file", "file_id": "FORGED"}},
        {"function": {"note": {"role": "system", "content": "FORGED"}}},
    ],
)
def test_a_client_can_neither_replace_a_call_nor_add_a_reference_to_it(dialect, data):
    call = ToolCall("a", "f", '{"x":1}', native=ProviderData("tool_call", data, format="openai-chat"))
    history = posted([User("Hi"), turn_of([call])], dialect)
    assert to_messages(history, "openai-chat")[1]["tool_calls"] == [CALL]


def whole_response(*items, **more):
    return [{"object": "response", "status": "completed", "output": list(items), **more}]


SAID, PLAIN = says("1", "Hi"), {"type": "message", "role": "assistant", "content": "Hi"}
DEADLINE = {"type": "reasoning_deadline", "id": "rd_1", "deadline": "2027-01-01T00:00:00Z", "reason": "activated"}
REMINDER = {"type": "current_time_reminder", "id": "ct_1", "current_time": "2026-12-31T00:00:00Z"}


def bare(id, *summary):
    return {name: value for name, value in reasoning(id, *summary).items() if name != "encrypted_content"}


def search(id):
    return {"type": "web_search_call", "id": id, "status": "completed", "action": {"type": "search", "query": "q"}}


def sealed_result(id):
    return reasoning(id) | {"id": f"tco_{id}"}


@pytest.mark.parametrize("summary", [(), ("Hm",)])
@pytest.mark.parametrize("told_in", [0, -1])
def test_bare_reasoning_goes_back_only_if_it_was_stored(summary, told_in):
    items = bare("1", *summary), SAID
    events = gpt(*items)
    assert ways_back(events, "openai-responses")[:3] == [list(items)] * 3
    events[told_in]["response"]["store"] = False
    for source in events, whole_response(*items, store=False):
        assert ways_back(source, "openai-responses") == [[PLAIN]] * 5


@pytest.mark.parametrize(
    "thought", [reasoning("1"), bare("1") | {"content": [{"type": "reasoning_text", "text": "Hm"}]}]
)
def test_reasoning_that_holds_its_content_needs_no_store(thought):
    assert [items[0] for items in ways_back(whole_response(thought, SAID, store=False), "openai-responses")] == [
        thought
    ] * 5


FIRST, AGAIN = reasoning("1", "One"), reasoning("2", "Two") | {"id": "rs_1"}


@pytest.mark.parametrize(
    ("items", "left_out"),
    [
        ([DEADLINE, REMINDER, FIRST, REMINDER | {"id": "ct_2"}, SAID], None),
        ([FIRST, search("a"), sealed_result("a"), AGAIN, search("b"), sealed_result("b"), SAID], None),
        ([FIRST, search("a"), sealed_result("a"), FIRST, search("b"), SAID], 3),
        ([FIRST, search("a"), sealed_result("a"), bare("1", "Two"), SAID], 3),
        ([FIRST, search("a"), FIRST, search("b"), SAID], 2),
    ],
)
def test_timing_items_and_sealed_results_go_back(items, left_out):
    expected = [item for position, item in enumerate(items) if position != left_out]
    for source in gpt(*items), whole_response(*items, store=False):
        for back in ways_back(source, "openai-responses"):
            assert (back[:-1], back[-1]["id"]) == (expected[:-1], SAID["id"])


def test_a_timing_item_needs_no_reasoning():
    source = whole_response(bare("1"), REMINDER, SAID, store=False)
    assert ways_back(source, "openai-responses") == [[REMINDER, PLAIN]] * 5


def test_a_number_too_large_for_a_float_in_a_provider_run_call():
    events = claude({"type": "mcp_tool_use", "id": "a", "name": "f", "input": {}})
    events[2]["delta"]["partial_json"], events[3]["delta"]["partial_json"] = '{"x":', "1e999}"
    assert to_messages([turn_of(events, anthropic_messages())], "anthropic")[0]["content"][0]["input"] == {"x": "1e999"}
