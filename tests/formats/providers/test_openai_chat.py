from random import Random

import pytest

from essessey_rx import *
from essessey_rx._formats.openai_chat.read_stream import OpenAiChatProvider
from tests.formats.providers.items import chat, fails_with, framed, said, stop_reason_of, turn_of


def test_a_choice_whose_index_is_a_string_is_read():
    assert (
        turn_of({"choices": [{"index": "0", "delta": {"content": "Hi"}, "finish_reason": "stop"}]}, openai_chat()).text
        == "Hi"
    )


def test_a_reason_in_mid_stream_does_not_end_a_call():
    call = {"index": 0, "id": "a", "function": {"name": "f", "arguments": "{"}}
    items = [
        chat({"tool_calls": [call]}, "tool_calls"),
        chat({"tool_calls": [{"index": 0, "function": {"arguments": "}"}}]}),
    ]
    assert turn_of(items, openai_chat()).tool_calls == [ToolCall("a", "f", "{}")]


def test_a_response_that_was_not_streamed_is_not_lost():
    assert turn_of({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}, openai_chat()).text == "Hi"


def test_chat_extras_are_kept():
    items = [chat({"annotations": [{"url": "u"}]}, citations=["c"]), chat({}, "stop", citations=["c"])]
    assert turn_of(items, openai_chat()).provider_data == [
        ProviderData("citation", {"url": "u"}),
        ProviderData("citation", "c"),
    ]


CALL = {"index": 0, "id": "a", "function": {"name": "f", "arguments": '{"x":1}'}}


def whole(reason="stop", **message):
    return {"choices": [{"message": message, "finish_reason": reason}]}


@pytest.mark.parametrize(
    ("items", "blocks"),
    [
        ([chat({"content": "H"}), whole(content="Hi")], [("text", "Hi")]),
        ([chat({"role": "assistant"}), whole(content="Hi")], [("text", "Hi")]),
        ([chat({"reasoning": "hm"}), whole(reasoning="hm", content="Hi")], [("thinking", "hm"), ("text", "Hi")]),
        ([whole(None, content="x"), whole(content="x")], [("text", "xx")]),
        ([chat({"tool_calls": [CALL]}), whole(tool_calls=[CALL | {"index": None}])], [("tool_use", '{"x":1}')]),
        (
            [chat({"tool_calls": [CALL | {"function": {"name": "f"}}]}), whole(tool_calls=[CALL])],
            [("tool_use", '{"x":1}')],
        ),
        ([{"choices": [{"delta": {}, "message": {"content": "Hi"}, "finish_reason": "stop"}]}], [("text", "Hi")]),
        ([{"choices": [{"delta": None, "text": "Hi", "finish_reason": "stop"}]}], [("text", "Hi")]),
        ([chat({"thinking": "hm"}, "stop")], [("thinking", "hm")]),
    ],
)
def test_content_comes_once_wherever_it_is_given(items, blocks):
    assert said(items, openai_chat()) == blocks


@pytest.mark.parametrize("reason", ["", None])
def test_a_whole_response_needs_no_finish_reason_but_a_stream_of_messages_does(reason):
    item = whole(reason, content="4")
    for source in (lambda items: items), (lambda items: framed(items) | decode_sse()):
        assert stop_reason_of(source([item]), openai_chat()) == "end_turn"
        assert stop_reason_of(source([whole(reason, tool_calls=[CALL])]), openai_chat()) == "tool_use"
        assert "cut short" in fails_with(source([item] * 3), openai_chat())
        assert "cut short" in fails_with(source([item | {"object": "chat.completion.chunk"}]), openai_chat())


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ({"city": "Oslo", "type": "town"}, '{"city":"Oslo","type":"town"}'),
        ([{"city": "Oslo"}], '[{"city":"Oslo"}]'),
        ([1, 2], "[1,2]"),
        (0, "0"),
        (False, "false"),
        ({"type": "text", "text": "Hi"}, "Hi"),
    ],
)
def test_an_answer_that_the_server_has_parsed_is_text_again(content, text):
    assert turn_of([whole(content=content)], openai_chat()).text == text
    assert turn_of([chat({"role": "assistant"}), whole(content=content)], openai_chat()).text == text


def test_of_custom_and_function_the_one_that_is_filled_in_is_the_call():
    empty = {"index": 0, "custom": {"name": "", "input": ""}, "function": {"name": "", "arguments": ""}}
    custom = empty | {"index": 1, "id": "b", "custom": {"name": "sql", "input": "select 1"}}
    fragments = [empty | {"id": "a", "function": {"name": "f"}}, empty, empty | {"function": {"arguments": '{"x":1}'}}]
    turn = turn_of([*(chat({"tool_calls": [each]}) for each in [*fragments, custom]), chat({}, "stop")], openai_chat())
    assert (turn.tool_calls, [each.data for each in turn.provider_data]) == ([ToolCall("a", "f", '{"x":1}')], [custom])


@pytest.mark.parametrize(("before", "count"), [(3, 1), (3, 4), (0, 4)])
@pytest.mark.parametrize("usage", [{"total_tokens": 3}, {"prompt_tokens_details": {}}])
def test_a_running_total_is_no_sign_of_the_end(usage, before, count):
    choice = {"delta": {"content": "a"}}
    for counted in {"choices": [choice | {"usage": usage}]}, {"choices": [choice], "usage": usage}:
        items = [{"choices": [choice]}] * before + [counted] * count
        for source in items, framed(items) | decode_sse():
            assert "cut short" in fails_with(source, openai_chat())


def test_a_last_message_that_contradicts_its_deltas_is_kept_but_not_shown():
    turn = turn_of([chat({"content": "Hi"}), whole(content="<think>hm</think>Hi")], openai_chat())
    assert (turn.text, turn.provider_data) == ("Hi", [ProviderData("message", {"content": "<think>hm</think>Hi"})])


@pytest.mark.parametrize(
    "item",
    [chat({"error": {"message": "no room"}}), chat({}, base_resp={"status_code": 1008, "status_msg": "no room"})],
)
def test_an_error_in_a_delta_or_a_base_resp_fails_the_stream(item):
    assert "no room" in fails_with([chat({"content": "a"}), item, chat({}, "stop")], openai_chat())


@pytest.mark.parametrize(
    ("reason", "native", "ours"),
    [
        ("stop", "network_error", None),
        ("stop", "server_error", None),
        (None, "error", None),
        ("tool_calls", "max_output_tokens", "max_tokens"),
        ("content_filter", "OTHER", "refusal"),
        ("stop", "stop_sequence", "end_turn"),
        ("stop", "completed", "end_turn"),
    ],
)
@pytest.mark.parametrize("field", ["delta", "message"])
def test_a_native_finish_reason_shows_what_a_gateways_own_hides(field, reason, native, ours):
    choice = {field: {"content": "Hi"}, "finish_reason": reason, "native_finish_reason": native}
    assert stop_reason_of(framed([{"choices": [choice]}, b"[DONE]"]) | decode_sse(), openai_chat()) == ours


def test_a_server_that_counts_its_chunks_in_the_choices_index_does_not_look_whole():
    choices = [{"index": n, "delta": {"content": "a"}, "finish_reason": "stop" * (n == 2)} for n in range(3)]
    frames = framed([*({"choices": [choice]} for choice in choices), b"[DONE]"])
    assert "choice with index 0" in fails_with(frames | decode_sse(), openai_chat())


def test_an_id_that_changes_on_every_chunk_is_no_second_message():
    items = [chat({"role": "assistant", "content": "a"} if n % 2 else {"content": "a"}, id=str(n)) for n in range(4)]
    assert said([*items, chat({}, "stop")], openai_chat()) == [("text", "aaaa")]


ODD_FIELDS = {
    "item": [
        *({"id": id} for id in ("other", None)),
        {"model": None},
        {"usage": {"completion_tokens": 3}},
        {"x_groq": {"usage": {"completion_tokens": 4}}},
        {"citations": ["https://example.com"]},
        {"base_resp": {"status_code": 1}},
    ],
    "choice": [
        {"index": 1},
        {"finish_reason": "length"},
        {"usage": {"completion_tokens": 5}},
        {"error": "no room"},
        {"native_finish_reason": "error"},
        {"message": {"content": "AAAAAAAAAAAB"}},
    ],
    "delta": [
        {"role": "assistant"},
        {"refusal": None},
        {"refusal": "No."},
        {"reasoning": "hm"},
        *({"content": None, name: "hm"} for name in ("reasoning", "reasoning_content", "")),
        *({"content": content} for content in ("", 1, [{"type": "text", "text": "B"}])),
    ],
}


def odd_item(random):
    odd = {level: random.choice(fields) if random.random() < 0.25 else {} for level, fields in ODD_FIELDS.items()}
    choice = {"delta": {"content": "A"} | odd["delta"]} | odd["choice"]
    return {"id": "r", "model": "m", "choices": [choice]} | odd["item"]


def test_the_shortcut_for_text_gives_what_the_long_way_does(monkeypatch):
    random = Random(1)
    streams = [[odd_item(random) for _ in range(8)] for _ in range(1000)]

    def outcomes():
        turns = (turn_of(items, openai_chat(), may_raise=ProviderError) for items in streams)
        return [(turn.parts, turn.stop_reason, turn.usages, str(turn.exception)) for turn in turns]

    with_shortcut = outcomes()
    monkeypatch.setattr(OpenAiChatProvider, "_read_if_only_text", lambda self, item: False)
    assert outcomes() == with_shortcut
