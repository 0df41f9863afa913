import io

import pytest

from essessey_rx import *
from tests.helpers import TURN, failing, payloads, send, types

SHORT = [
    Thinking("hm"),
    ProviderData("signature", "s"),
    "Hi",
    ToolCall("a", "f", '{\n"x":1}'),
    ToolResult("a", "no", True),
    "Oh",
]


def sent(dialect, chunks, raises=None):
    return send(chunks | blocks() | message("m", "t"), dialect, raises=raises)[1]


def test_anthropic():
    assert [p.get("content_block") or p.get("delta") for p in payloads(sent("anthropic", SHORT)) if len(p) == 3][
        :8
    ] == [
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "hm"},
        {"type": "signature_delta", "signature": "s"},
        {"type": "text", "text": ""},
        {"type": "text_delta", "text": "Hi"},
        {"type": "tool_use", "id": "a", "name": "f", "input": {}},
        {"type": "input_json_delta", "partial_json": '{\n"x":1}'},
        {"type": "tool_result", "tool_use_id": "a", "is_error": True, "content": "no"},
    ]
    assert payloads(sent("anthropic", [Finish(None, 2, 9)]))[-2]["usage"] == {"output_tokens": 2, "input_tokens": 9}


def test_vercel():
    assert " ".join(types(events := sent("vercel", SHORT))) == (
        "start start-step reasoning-start reasoning-delta reasoning-end text-start text-delta text-end "
        "tool-input-start tool-input-delta tool-input-available tool-output-error finish-step start-step "
        "text-start text-delta text-end finish-step finish [DONE]"
    )
    assert events[10].data == b'{"type":"tool-input-available","toolCallId":"a","toolName":"f","input":{ "x":1}}'


@pytest.mark.parametrize("arguments", ["", '{"x":'])
def test_vercel_never_offers_a_cut_off_call_to_run(arguments):
    call = ToolCallDelta(0, arguments, "a", "f")
    assert types(sent("vercel", [call, Finish("max_tokens")]))[-4:] == [
        "tool-input-error",
        "finish-step",
        "finish",
        "[DONE]",
    ]
    assert types(sent("vercel", failing([call], OSError()), raises=OSError))[-3:] == [
        "tool-input-error",
        "error",
        "[DONE]",
    ]


def test_vercel_offers_none_of_several_calls_cut_off_before_their_arguments():
    calls = [ToolCallDelta(id, "", id, "f") for id in "ab"]
    assert types(sent("vercel", [*calls, Finish("max_tokens")])).count("tool-input-error") == 2


def test_vercel_takes_a_call_sent_by_hand_with_no_arguments():
    pub = Publisher(sink := MemorySink(), dialect="vercel")
    pub.send_tool_use_block(0, "a", "f", "")
    pub.send_stream_epilogue("tool_use", 0)
    assert payloads(sink.events)[-4] == {
        "type": "tool-input-available",
        "toolCallId": "a",
        "toolName": "f",
        "input": {},
    }


def test_ag_ui():
    assert " ".join(types(events := sent("ag-ui", [*SHORT, Finish("max_tokens")]))) == (
        "RUN_STARTED REASONING_START REASONING_MESSAGE_START REASONING_MESSAGE_CONTENT REASONING_MESSAGE_END "
        "REASONING_END TEXT_MESSAGE_START TEXT_MESSAGE_CONTENT TEXT_MESSAGE_END TOOL_CALL_START TOOL_CALL_ARGS "
        "TOOL_CALL_END TOOL_CALL_RESULT TEXT_MESSAGE_START TEXT_MESSAGE_CONTENT TEXT_MESSAGE_END RUN_FINISHED"
    )
    assert payloads(events)[-1] == {
        "type": "RUN_FINISHED",
        "threadId": "t",
        "runId": "m",
        "result": {"stopReason": "max_tokens"},
    }
    assert types(sent("ag-ui", failing(["a"], OSError()), raises=OSError))[-2:] == ["TEXT_MESSAGE_END", "RUN_ERROR"]


@pytest.mark.parametrize(
    ("stop_reason", "finish_reason"),
    [
        ("end_turn", "stop"),
        ("stop_sequence", "stop"),
        ("refusal", "content_filter"),
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
        ("server_timeout", "length"),
        ("max_rounds", "length"),
        ("pause_turn", "length"),
    ],
)
def test_openai_chat_says_stop_only_for_a_turn_that_is_complete(stop_reason, finish_reason):
    *_, last, _ = payloads(sent("openai-chat", ["Hi", Finish(stop_reason)]))
    assert last["choices"][0]["finish_reason"] == finish_reason


@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
def test_frames_are_data_only(dialect):
    lines = b"".join(TURN | blocks() | message() | encode_sse(dialect)).split(b"\n")
    assert all(line.startswith(b"data: ") for line in lines if line)


@pytest.mark.parametrize("dialect", ["essessey", "anthropic", "vercel", "ag-ui"])
def test_the_send_methods_give_what_a_pipeline_gives(dialect):
    pub = Publisher(sink := MemorySink(), dialect=dialect)
    for _ in range(2):
        pub.send_stream_preamble("m", "t", "")
        pub.send_tool_use_block(0, '%b""', "f", "{}")
        pub.send_tool_result_block(1, '%b""', "ok")
        pub.send_content_block_start_text(2)
        pub.send_content_block_delta_text(2, "Hi")
        pub.send_content_block_stop(2)
        pub.send_stream_epilogue("end_turn", 0)
    assert sink.events == sent(dialect, [ToolCall('%b""', "f"), ToolResult('%b""', "ok"), "Hi"]) * 2


@pytest.mark.parametrize("dialect", ["essessey", "anthropic", "vercel", "ag-ui"])
def test_frames_cut_from_a_stencil_are_those_of_each_event(dialect):
    class Tapped(SSESink):
        def emit(self, event):
            seen.append(event)
            super().emit(event)

    odd = '"" %b\r\n\u2028\ud83d'
    chunks = [Thinking(odd), odd, ToolCall(odd, odd, {odd: odd}), ToolResult(odd, odd)]
    seen, plain, tapped = [], io.BytesIO(), io.BytesIO()
    for sink in (SSESink(plain), Tapped(tapped)):
        chunks | blocks() | message("m", "t") | to_sink(Publisher(sink, dialect=dialect))
    assert plain.getvalue() == tapped.getvalue()
    assert list(plain.getvalue() | decode_sse()) == seen
