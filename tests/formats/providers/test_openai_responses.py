import typing

import pytest
from openai.types.responses import ResponseStreamEvent

from essessey_rx import *
from tests.formats.providers.items import fails_with, resp, said, turn_of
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
