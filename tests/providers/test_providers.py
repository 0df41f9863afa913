import json
import typing

import anthropic.types.beta
import pytest
from google.genai.types import FinishReason
from openai.types.responses import ResponseStreamEvent
from reactivex import Subject

from essessey_rx import *
from essessey_rx._cli.commands import FORMATS
from tests.helpers import ROOT, contents, payloads, send

CASES = ROOT / "tests" / "cases"


@pytest.mark.parametrize(("name", "expected"), json.loads((CASES / "expected.json").read_text()).items())
def test_hard_cases(name, expected):
    [path] = CASES.glob(f"{name}.*")
    chunks = path.read_bytes() | decode_sse() | FORMATS[expected.get("format", "openai-chat")]()
    turn = reassemble(send((chunks | think_tags() if expected.get("think_tags") else chunks) | blocks() | message())[1])
    for block, want in zip(turn.blocks, expected["blocks"], strict=True):
        assert (block.type, block.text, block.name) == (
            want["type"],
            want.get("text") or want["arguments"],
            want.get("name", ""),
        )
        assert block.id == (want.get("id") or block.id)
    assert len({call.id for call in turn.tool_calls if call.id}) == len(turn.tool_calls)
    assert ("error" if turn.error else turn.stop_reason) == expected["ending"]
    assert turn.output_tokens == expected.get("output_tokens", turn.output_tokens)


def turn_of(items, operator=None):
    return send((items | operator if operator else items) | blocks() | message())[0]


D = ToolCallDelta


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        ([D(0, "nu", "a", "f"), D(0, "ll")], [("f", "{}")]),
        ([D(0, " ", "a", "f"), D(0, "{}"), D(0, "\n")], [("f", " {}\n")]),
        ([D(0, '{"n":1}', None, "f"), D(0, '{"n":2}', None, "f")], [("f", '{"n":1}'), ("f", '{"n":2}')]),
        ([D(0, "{}", None, "f"), D(0, "", None, "f"), D(0, '{"n":2}')], [("f", "{}"), ("f", '{"n":2}')]),
        ([D(0, "{}", "a", "f"), D(0, "", "a", "f")], [("f", "{}")]),
        ([D(0, "", None, "f"), D(0, "", None, "g")], [("f", "{}"), ("g", "{}")]),
        ([D(0, '{"n"', "a", "f"), D(0, ":1", "b"), D(0, "}", "c", "f"), D(0, "", "d")], [("f", '{"n":1}')]),
        ([D(0, "{", "a", "f"), D(0, "{", "b", "g"), D(0, "}", "a"), D(0, "}", "b")], [("f", "{}"), ("g", "{}")]),
        ([D(0, "{}", "a", "f"), ToolResult("a", "r"), D(0, "{}", "a", "f")], [("f", "{}"), ("f", "{}")]),
        ([D(0, '{"e":"\ud83d', "a", "f"), D(0, '\ude80"}')], [("f", '{"e":"🚀"}')]),
        ([ToolCall("a", "f", {"n": 2**70, "e": "\ud83d"})], [("f", f'{{"n":{2**70},"e":"\ufffd"}}')]),
    ],
)
def test_fragments_are_joined_however_they_bend_the_format(fragments, calls):
    turn = turn_of(fragments)
    assert [(call.name, call.arguments) for call in turn.tool_calls] == calls
    assert (len({call.id for call in turn.tool_calls}), turn.stop_reason) == (len(calls), "tool_use")


@pytest.mark.parametrize(
    "fragments",
    [
        [D(0, "", "a", "get_"), D(0, "", None, "time")],
        [D(0, "{}", "a", "f"), "text", D(0, "}")],
        [D(0, "{}", "a", "f"), D(0, "x")],
    ],
)
def test_fragments_that_make_no_sense_fail_the_turn(fragments):
    assert isinstance(turn_of(fragments).exception, ProtocolError)


def test_a_second_result_for_a_call_fails_the_turn():
    turn = turn_of([ToolCall("a", "f")] * 2 + [ToolResult("a", "r")] * 3)
    assert "second result" in str(turn.exception)
    assert [block.id for block in turn.blocks] == ["a", "a_2", "a", "a_2"]


def test_results_stay_in_call_order_across_rounds_and_are_not_lost_behind_a_missing_one():
    calls = [ToolCall(id, "f") for id in "abc"]
    turn = turn_of([*calls, ToolResult("c", "C"), Finish("tool_use"), ToolResult("b", "B"), "Done"])
    assert ([block.text for block in turn.blocks[3:]], turn.stop_reason) == (["B", "C", "Done"], "tool_use")


def test_a_stray_id_does_not_take_the_result_of_a_real_call():
    calls = [D(0, "", "b"), ToolCall("a", "f"), ToolCall("b", "f")]
    turn = turn_of([*calls, ToolResult("a", "A"), ToolResult("b", "B")])
    assert [(block.id, block.text) for block in turn.blocks[2:]] == [("a", "A"), ("b", "B")]


def test_a_stray_id_holds_no_result_back():
    source, sink = Subject(), MemorySink()
    source | blocks() | to_sink(Publisher(sink))
    for chunk in (D(0, "", "stray"), ToolCall("a", "f"), ToolResult("a", "A")):
        source.on_next(chunk)
    assert [block.text for block in reassemble(sink.events, partial=True).blocks] == ["{}", "A"]
    source.on_completed()


def test_a_choice_whose_index_is_a_string_is_read():
    assert (
        turn_of({"choices": [{"index": "0", "delta": {"content": "Hi"}, "finish_reason": "stop"}]}, openai_chat()).text
        == "Hi"
    )


def test_a_call_cut_off_before_its_arguments_does_not_look_runnable():
    [call] = turn_of([D(0, "", "a", "delete_all"), Finish("max_tokens")]).tool_calls
    with pytest.raises(ProtocolError):
        call.input


@pytest.mark.parametrize(
    ("chunks", "reason"),
    [
        ([], "end_turn"),
        ([Finish("pause_turn")], "pause_turn"),
        ([ToolCall("a", "f"), Finish("end_turn")], "tool_use"),
        ([ToolCall("a", "f", "{"), ToolResult("a", "bad", True)], "end_turn"),
        ([ToolCall("a", "f", "{"), Finish("refusal")], "refusal"),
        ([ToolCall("a", "f", "{"), Finish("model_context_window_exceeded")], "model_context_window_exceeded"),
    ],
)
def test_the_stop_reason(chunks, reason):
    assert turn_of(chunks).stop_reason == reason


def chat(delta=None, reason=None, **more):
    return {"choices": [{"delta": delta, "finish_reason": reason}], **more}


def gem(*parts, reason=None):
    return {"candidates": [{"content": {"parts": list(parts)}, "finishReason": reason}]}


def resp(kind, **more):
    return {"type": f"response.{kind}", **more}


def anth(block, *deltas, reason="end_turn"):
    return [
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}},
    ]


BIG = {"n": 123456789012345678901234567890}


@pytest.mark.parametrize(
    ("operator", "items"),
    [
        (openai_chat(), [chat({"tool_calls": [{"id": "a", "function": {"name": "f", "arguments": BIG}}]}, "stop")]),
        (openai_chat(), [chat({"function_call": {"name": "f", "arguments": json.dumps(BIG)}}, "function_call")]),
        (gemini(), [gem({"functionCall": {"name": "f", "args": BIG}}, reason="STOP")]),
        (gemini(), [gem({"function_call": {"name": "f", "args": BIG}}, reason="STOP")]),
        (anthropic_messages(), anth({"type": "tool_use", "id": "a", "name": "f", "input": BIG})),
        (
            openai_responses(),
            [
                resp(
                    "completed",
                    response={"output": [{"type": "function_call", "name": "f", "arguments": json.dumps(BIG)}]},
                )
            ],
        ),
    ],
)
def test_large_integers_reach_the_client(operator, items):
    body = b"".join(b"data: %b\n\n" % json.dumps(item).encode() for item in items)
    assert turn_of(body | decode_sse(), operator).tool_calls[0].input == BIG
    assert b'"input":{"n":123456789012345678901234567890}' in b"".join(
        body | decode_sse() | operator | blocks() | encode_sse("vercel")
    ).replace(b": 1", b":1")


@pytest.mark.parametrize(
    ("operator", "items", "says"),
    [
        (openai_chat(), [chat({"content": "Hi"}), Event("message", b"<html>")], "Item 2 .* not a JSON object"),
        (openai_chat(), [chat({"content": "Hi"}), Event("error", b"overloaded")], "overloaded"),
        (openai_chat(), [chat({"content": "Hi"}), {"object": "error", "message": "full"}], "full"),
        (openai_chat(), [chat({"content": "Hi"}, "error")], "gave up"),
        (openai_chat(), [chat({"content": "Hi"}), {"choices": 5}], "shape"),
        (openai_chat(), [chat({"content": c}, usage={"completion_tokens": 1}) for c in "Hi"], "no sign"),
        (
            anthropic_messages(),
            [*anth({"type": "text", "text": "Hi"})[:1], {"type": "error", "error": {"message": "busy"}}],
            "busy",
        ),
        (openai_responses(), [resp("output_text.delta", delta="Hi"), {"type": "error", "message": "quota"}], "quota"),
        (openai_responses(), [resp("output_text.delta", delta="Hi"), resp("failed", response={})], "failed"),
        (gemini(), [gem({"text": "Hi"}), {"error": {"code": 503, "message": "busy"}}], "busy"),
        (
            gemini(),
            [gem({"text": "Hi"}, {"functionCall": {"name": "f", "willContinue": True}}, reason="STOP")],
            "middle",
        ),
    ],
)
def test_a_broken_stream_fails_with_its_cause_and_keeps_what_arrived(operator, items, says):
    turn = turn_of(items, operator)
    assert (turn.text, turn.stop_reason) == ("Hi", None)
    with pytest.raises(ProviderError, match=says):
        raise turn.exception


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


def test_anthropic_blocks_are_kept_whole_to_send_back():
    deltas = [{"type": "thinking_delta", "thinking": "hm"}, {"type": "signature_delta", "signature": "s"}]
    turn = turn_of(anth({"type": "thinking", "thinking": "", "signature": ""}, *deltas), anthropic_messages())
    whole = {"type": "thinking", "thinking": "hm", "signature": "s"}
    assert turn.provider_data == [ProviderData("signature", "s"), ProviderData("content_block", whole)]
    search = anth({"type": "server_tool_use", "input": {}}, {"type": "input_json_delta", "partial_json": '{"q":1}'})
    turn = turn_of(search, anthropic_messages())
    assert (turn.blocks, turn.provider_data[0].data) == ([], {"type": "server_tool_use", "input": {"q": 1}})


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


@pytest.mark.parametrize(
    ("operator", "items"),
    [
        (anthropic_messages(), anth({"type": "tool_use", "id": "a", "name": "f", "input": {}}, reason="max_tokens")),
        (openai_chat(), [chat({"function_call": {"name": "f"}}, "content_filter: PROHIBITED_CONTENT")]),
        (openai_chat(), [chat({"function_call": {"name": "f"}}, "MALFORMED_FUNCTION_CALL")]),
        (gemini(), [gem({"functionCall": {"name": "f", "willContinue": True}}, reason="MAX_TOKENS")]),
        (
            openai_responses(),
            [
                resp(
                    "incomplete",
                    response={
                        "output": [{"type": "custom_tool_call", "name": "f", "input": "rm", "status": "incomplete"}]
                    },
                )
            ],
        ),
    ],
)
def test_no_provider_makes_up_arguments_for_a_call_that_was_cut_off(operator, items):
    assert contents(turn_of(items, operator)) == [("tool_use", "")]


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


def test_gemini_builds_arguments_from_paths():
    pieces = [
        {"jsonPath": "$.stops[0].name", "stringValue": "Pa"},
        {"jsonPath": "$.stops[0]['it\\'s \"x\"']", "numberValue": 2.0},
        {"jsonPath": "$.stops[0].name", "stringValue": "ris"},
        {"jsonPath": "$.stops[1]", "nullValue": None},
        {"jsonPath": '$["a.b"]', "boolValue": False},
    ]
    items = [
        gem({"functionCall": {"name": "f", "willContinue": True}}),
        gem({"functionCall": {"partialArgs": pieces}}, reason="STOP"),
    ]
    assert (
        turn_of(items, gemini()).tool_calls[0].arguments
        == '{"stops":[{"name":"Paris","it\'s \\"x\\"":2},null],"a.b":false}'
    )
    pieces.append({"jsonPath": "$.stops[999999999]", "numberValue": 1})
    assert isinstance(turn_of(items, gemini()).exception, ProviderError)


GEMINI_FAILURES = (
    "FINISH_REASON_UNSPECIFIED OTHER IMAGE_OTHER NO_IMAGE MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE "
    "UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS MISSING_THOUGHT_SIGNATURE"
)


@pytest.mark.parametrize("reason", FinishReason)
def test_only_stop_is_a_plain_finish_for_gemini(reason):
    turn = turn_of([gem({"text": "Hi"}, reason=reason)], gemini())
    usual = {"STOP": "end_turn", "MAX_TOKENS": "max_tokens", "CONTINUATION": "max_tokens"}
    assert turn.stop_reason == (None if reason.value in GEMINI_FAILURES.split() else usual.get(reason.value, "refusal"))


@pytest.mark.parametrize("reason", typing.get_args(anthropic.types.beta.BetaStopReason))
def test_anthropics_stop_reasons_are_kept(reason):
    assert turn_of(anth({"type": "text", "text": "Hi"}, reason=reason), anthropic_messages()).stop_reason == reason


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
