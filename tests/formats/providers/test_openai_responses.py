import typing
from secrets import token_hex

import pytest
from openai.types.responses import ResponseStreamEvent
from openai.types.responses.response import IncompleteDetails

from essessey_rx import *
from tests.formats.providers.going_back import ways_back
from tests.formats.providers.items import ai_chunk, fails_with, framed, resp, said, turn_of
from tests.helpers import contents


def test_responses_items_that_come_only_when_done():
    items = [
        {"type": "reasoning", "summary": [{"text": "hm"}], "encrypted_content": "e"},
        {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]},
        {"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": "select 1"},
    ]
    events = [resp("output_item.done", output_index=i, item=item) for i, item in enumerate(items)]
    turn = turn_of([*events, resp("completed", response={"output": items})], openai_responses())
    assert contents(turn) == [("thinking", "hm"), ("text", "Hi"), ("tool_use", '{"input":"select 1"}')]
    assert [data.data for data in turn.provider_data] == items


CALL = {"type": "function_call", "call_id": "a", "name": "f", "arguments": '{"x":1}'}


SAID = {"type": "message", "content": [{"text": "Hi"}, {"text": " there"}]}


@pytest.mark.parametrize(
    "events",
    [
        [],
        [resp("output_item.added", output_index=1, item=CALL)],
        [resp("output_item.done", output_index=1, item=CALL | {"call_id": "rotated"})],
        [resp("output_item.added", output_index=1, item=CALL | {"call_id": "rotated"})],
    ],
)
def test_a_responses_call_comes_once_wherever_it_is_given(events):
    text = [resp("output_text.delta", output_index=0, delta="Hi"), resp("output_item.done", output_index=0, item=SAID)]
    end = resp("completed", response={"output": [{"type": "reasoning"}, SAID, CALL]})
    assert contents(turn_of([*text, *events, end], openai_responses())) == [
        ("text", "Hi there"),
        ("tool_use", '{"x":1}'),
    ]


def test_every_responses_delta_of_the_sdk_is_sent_on_or_comes_again_in_its_item():
    classes = typing.get_args(typing.get_args(ResponseStreamEvent)[0])
    names = [typing.get_args(c.model_fields["type"].annotation)[0] for c in classes if "delta" in c.model_fields]
    passed_over = {
        name.removeprefix("response.").removesuffix(".delta")
        for name in names
        if len(list([{"type": name, "delta": "x"}, resp("completed", response={})] | openai_responses())) == 1
    }
    assert passed_over == {
        "code_interpreter_call_code",
        "custom_tool_call_input",
        "mcp_call_arguments",
        "shell_call_command",
        "shell_call_output_content",
    }


def delta(text, kind="output_text"):
    return resp(f"{kind}.delta", output_index=0, delta=text)


DONE, ALL = resp("output_item.done", output_index=0, item=SAID), resp("completed", response={"output": [SAID]})


@pytest.mark.parametrize(
    "events",
    [
        [delta("Hi"), ALL],
        [delta("Hi"), DONE, DONE, ALL, ALL],
        [resp("output_text.done", output_index=0, text="Hi there"), resp("completed", response={})],
        [resp("output_text.done", output_index=0, text="Hi there"), DONE, ALL],
        [resp("output_item.done", output_index=0, item={"type": "message", "content": []}), ALL],
        [resp("output_item.done", output_index=0, item={"type": "reasoning"}), ALL],
        [delta("Hi there"), ALL, {"object": "response", "status": "completed", "output": [SAID]}],
    ],
)
def test_text_comes_once_wherever_it_is_given(events):
    assert said(events, openai_responses()) == [("text", "Hi there")]


def test_usage_and_errors_beside_the_response_are_read():
    assert turn_of([resp("completed", response={}, usage={"output_tokens": 7})], openai_responses()).output_tokens == 7
    assert "no room" in fails_with([resp("error", message="no room"), ALL], openai_responses())


def message_item(id, text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "id": id, "status": "completed", "content": content}


def call_item(n):
    return {"type": "function_call", "id": f"fc_{n}", "call_id": f"call_{n}", "name": "f", "arguments": f'{{"p":{n}}}'}


THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]}
LLAMA_ITEMS = [THOUGHT, message_item("msg_1", "Hi"), call_item(1), call_item(2)]


def unnumbered(items, *, ends_late=True, id_of=lambda item: item["id"]):
    """As llama.cpp sends them: no output_index, and every item's `done` at the end."""
    events, ends = [resp("created", response={"id": "r"})], []
    for item in items:
        kind = {"reasoning": "reasoning_text", "message": "output_text"}.get(item["type"], "function_call_arguments")
        text = item.get("arguments") or item["content"][0]["text"]
        events.append(resp("output_item.added", item=item | {"id": id_of(item), "arguments": "", "content": []}))
        events += [resp(f"{kind}.delta", item_id=id_of(item), delta=piece) for piece in (text[:1], text[1:])]
        ending = [resp("output_text.done", item_id=id_of(item), text=text)] * (kind == "output_text")
        (ends if ends_late else events).extend([*ending, resp("output_item.done", item=item | {"id": id_of(item)})])
    return [*events, *ends, resp("completed", response={"status": "completed", "output": items})]


@pytest.mark.parametrize("ends_late", [True, False])
@pytest.mark.parametrize(
    "id_of", [lambda item: item["id"], lambda item: item.get("call_id"), lambda _: None, lambda _: token_hex(8)]
)
def test_items_with_no_output_index_come_once_whatever_their_ids(ends_late, id_of):
    events = unnumbered(LLAMA_ITEMS, ends_late=ends_late, id_of=id_of)
    for source in events, framed(events) | decode_sse():
        turn = turn_of(source, openai_responses())
        assert contents(turn) == [("thinking", "Hm"), ("text", "Hi"), ("tool_use", '{"p":1}'), ("tool_use", '{"p":2}')]
        assert [call.id for call in turn.tool_calls] == ["call_1", "call_2"]


def test_a_message_that_ends_after_a_call_goes_back_once():
    items = [call_item(1), message_item("msg_1", "Hi")]
    for back in ways_back(unnumbered(items), "openai-responses"):
        assert [item["id"] for item in back if "id" in item] == ["fc_1", "msg_1"] and str(back).count("Hi") == 1
        assert sum(item.get("role") == "assistant" for item in back) == 1


@pytest.mark.parametrize("numbered", ["output_item.added", "delta", "output_item.done"])
def test_an_output_index_on_only_some_events_is_enough(numbered):
    ids, events = [item["id"] for item in LLAMA_ITEMS], unnumbered(LLAMA_ITEMS)
    for event in events:
        if event["type"].endswith(numbered):
            event["output_index"] = ids.index(event.get("item_id") or event["item"]["id"])
    assert said(events, openai_responses()) == said(unnumbered(LLAMA_ITEMS), openai_responses())


@pytest.mark.parametrize("items", [LLAMA_ITEMS, LLAMA_ITEMS[:2], [THOUGHT, call_item(1)]])
def test_items_that_end_late_go_back_in_their_order(items):
    assert ways_back(unnumbered(items), "openai-responses") == [items] * 5


def test_a_refusal_is_not_the_next_responses():
    refused = [delta("No", "refusal"), resp("completed", response={})]
    turn = turn_of([*refused, resp("created", response={"id": "b"}), delta("Hi there"), ALL], openai_responses())
    assert turn.stop_reason == "end_turn"


@pytest.mark.parametrize("reason", typing.get_args(typing.get_args(IncompleteDetails.__annotations__["reason"])[0]))
def test_an_incomplete_response_keeps_its_reason_and_asks_for_no_call(reason):
    ours = {"max_output_tokens": "max_tokens", "content_filter": "refusal"}.get(reason, reason)
    about = {"status": "incomplete", "incomplete_details": {"reason": reason}}
    whole = {"object": "response", "output": [call_item(1)], **about}
    for item in whole, resp("incomplete", response=whole):
        assert turn_of([item], openai_responses()).stop_reason == ours
    assert turn_of([ai_chunk("Hi", response_metadata=about)], langchain_messages()).stop_reason == ours


def test_an_unknown_reason_for_an_incomplete_response_is_max_tokens():
    about = {"status": "incomplete", "incomplete_details": {"reason": "new"}}
    assert turn_of([resp("incomplete", response=about)], openai_responses()).stop_reason == "max_tokens"
    assert turn_of([ai_chunk("Hi", response_metadata=about)], langchain_messages()).stop_reason == "max_tokens"


def test_a_whole_call_of_a_steered_response_stays_when_its_successor_follows():
    *first, _ = unnumbered([call_item(1)])
    steered = resp("incomplete", response={"incomplete_details": {"reason": "steered"}})
    turn = turn_of([*first, steered, resp("created", response={"id": "b"}), ALL], openai_responses())
    assert (turn.tool_calls, turn.stop_reason) == ([ToolCall("call_1", "f", '{"p":1}')], "tool_use")
