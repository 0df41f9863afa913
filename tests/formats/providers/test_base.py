import json

import pytest

from essessey_rx import *
from tests.formats.providers.items import anth, chat, fails_with, framed, gem, resp, said, turn_of
from tests.helpers import PROVIDER_OPERATORS, contents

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
    turn = turn_of(items, operator, raises=ProviderError)
    assert (turn.text, turn.stop_reason) == ("Hi", None)
    with pytest.raises(ProviderError, match=says):
        raise turn.exception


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
    error = ProviderError if "MALFORMED" in str(items) else None
    assert contents(turn_of(items, operator, raises=error)) == [("tool_use", "")]


X = '{"x":1}'
CHAT_END, GEMINI_END = chat({}, "stop"), gem(reason="STOP")
BEDROCK_START, BEDROCK_END = {"messageStart": {}}, {"messageStop": {"stopReason": "end_turn"}}
BEDROCK_HI = {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "Hi"}}}
STEP_START = {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}}
STEP_HI = {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": "Hi"}}
INTERACTION_END = {"event_type": "interaction.completed", "interaction": {"status": "completed"}}
# For each format: the start of a message with this id, the text "Hi", and the end.
STREAMS = {
    "openai-chat": lambda id: (
        [chat({"role": "assistant"}, id=id)],
        [chat({"content": "Hi"}, id=id)],
        [chat({}, "stop", id=id)],
    ),
    "openai-responses": lambda id: (
        [resp("created", response={"id": id})],
        [
            resp("output_item.added", output_index=0, item={"type": "message"}),
            resp("output_text.delta", output_index=0, delta="Hi"),
        ],
        [resp("completed", response={})],
    ),
    "anthropic": lambda id: (
        [{"type": "message_start", "message": {"id": id}}],
        anth({"type": "text"}, {"text": "Hi"})[:2],
        [{"type": "message_stop"}],
    ),
    "gemini": lambda id: ([gem() | {"responseId": id}], [gem({"text": "Hi"}) | {"responseId": id}], [GEMINI_END]),
    "gemini-interactions": lambda id: (
        [{"event_type": "interaction.created", "interaction": {"id": id}}],
        [STEP_START, STEP_HI],
        [INTERACTION_END],
    ),
    "bedrock": lambda id: ([BEDROCK_START], [BEDROCK_HI], [BEDROCK_END]),
    "ollama": lambda id: ([], [{"message": {"content": "Hi"}, "done": False}], [{"message": {}, "done": True}]),
    "langchain": lambda id: (
        [],
        [{"type": "AIMessageChunk", "content": "Hi", "id": id}],
        [{"type": "AIMessageChunk", "content": "", "id": id, "chunk_position": "last"}],
    ),
}
each_format = pytest.mark.parametrize("format", PROVIDER_OPERATORS)


@each_format
@pytest.mark.parametrize("padding", [b"null", b"{}", b"[]", b"", b"ping", b'"keep-alive"', b": waiting"])
def test_padding_between_frames_is_nothing(format, padding):
    padded = [each for items in STREAMS[format]("m") for item in items for each in (padding, item)]
    frames = [piece for frame in framed(padded) for piece in (b"  ", frame, b"\0\n")]
    assert said(frames | decode_sse(), PROVIDER_OPERATORS[format]()) == [("text", "Hi")]


@each_format
def test_frames_with_no_blank_line_and_json_with_no_frames_are_read(format):
    items = [item for items in STREAMS[format]("m") for item in items]
    for body in (
        b"".join(frame[:-1] for frame in framed(items)) + b"\n",
        json.dumps(items, indent=1).encode(),
        json.dumps(items).encode(),
        "\n".join(map(json.dumps, items)).encode(),
        *framed([items]),
    ):
        assert said(body | decode_sse(), PROVIDER_OPERATORS[format]()) == [("text", "Hi")]


@each_format
@pytest.mark.parametrize(
    "error",
    [
        b'data: {"error":{"message":"no room"}}',
        b'data: {"error":"no room"}',
        b'data: {"detail":"no room"}',
        b'data: {"errors":[{"message":"no room"}]}',
        b'data: {"code":503,"message":"no room"}',
        b'data: {"code":400,"message":"no room","type":"Bad Request"}',
        b'data: {"statusCode":400,"error":"Bad Request","message":"no room"}',
        b"event: error\ndata: no room",
        b'error: {"message":"no room"}',
        b'{\n "error": {\n  "message": "no room"\n }\n}',
    ],
)
def test_an_error_fails_the_stream_wherever_it_stands(format, error):
    start, text, end = map(framed, STREAMS[format]("m"))
    assert "no room" in fails_with([*start, *text, error + b"\n\n", *end] | decode_sse(), PROVIDER_OPERATORS[format]())


@each_format
@pytest.mark.parametrize(
    "body", [{"message": "no room"}, {"Message": "no room"}, {"message": "no room", "type": "Full", "code": "x"}]
)
def test_a_bare_message_is_the_cause_if_the_answer_stops_there(format, body):
    (start, text, end), operator = STREAMS[format]("m"), PROVIDER_OPERATORS[format]()
    assert "no room" in fails_with([body], operator)
    assert "no room" in fails_with(json.dumps(body).encode() | decode_sse(), operator)
    assert said([body, *start, *text, body, *end, body], operator) == [("text", "Hi")]
    assert "cut short" in fails_with([body, *start, *text], operator)
    if "message" in body:
        assert "no room" in fails_with(framed([*start, *text, body, b"[DONE]"]) | decode_sse(), operator)


@pytest.mark.parametrize("format", sorted(PROVIDER_OPERATORS.keys() - {"ollama", "langchain"}))  # which mark no start
def test_a_second_message_may_follow_the_first_but_not_replace_it(format):
    (start, text, end), second = STREAMS[format]("m1"), [item for items in STREAMS[format]("m2") for item in items]
    assert "second message" in fails_with([*start, *text, *second], PROVIDER_OPERATORS[format]())
    assert said([*start, *start, *text, *end], PROVIDER_OPERATORS[format]()) == [("text", "Hi")]
    assert "".join(text for _, text in said([*start, *text, *end, *second], PROVIDER_OPERATORS[format]())) == "HiHi"


@pytest.mark.parametrize("format", ["anthropic", "openai-responses", "gemini-interactions"])
def test_a_start_in_mid_message_is_harmless_unless_the_blocks_begin_again(format):
    start, text, end = STREAMS[format]("m")
    assert said([*start, *text, *start, text[-1], *end], PROVIDER_OPERATORS[format]()) == [("text", "HiHi")]
    assert "second message" in fails_with([*start, *text, *start, *text, *end], PROVIDER_OPERATORS[format]())


@each_format
def test_a_second_message_that_is_cut_short_does_not_look_whole(format):
    first, (start, text, _) = [item for items in STREAMS[format]("m1") for item in items], STREAMS[format]("m2")
    assert "cut short" in fails_with([*first, *start, *text], PROVIDER_OPERATORS[format]())


def step(kind, **more):
    return {"event_type": f"step.{kind}", "index": 0, **more}


def bedrock(kind, **more):
    return {f"contentBlock{kind}": {"contentBlockIndex": 0, **more}}


# For each format whose arguments come in pieces: a whole stream of one call with these.
CALLS = {
    "openai-chat": lambda pieces: [
        chat({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "f"}}]}),
        *(
            chat({"tool_calls": [{"index": 0, "function": {"arguments": p}}]}, usage={"prompt_tokens": 1})
            for p in pieces
        ),
        CHAT_END,
    ],
    "openai-responses": lambda pieces: [
        resp("output_item.added", output_index=0, item={"type": "function_call", "call_id": "a", "name": "f"}),
        *(resp("function_call_arguments.delta", output_index=0, delta=piece) for piece in pieces),
        resp("completed", response={}),
    ],
    "anthropic": lambda pieces: anth(
        {"type": "tool_use", "id": "a", "name": "f"}, *({"partial_json": p} for p in pieces)
    ),
    "gemini-interactions": lambda pieces: [
        step("start", step={"type": "function_call", "id": "a", "name": "f", "arguments": {}}),
        *(step("delta", delta={"type": "arguments_delta", "arguments": piece}) for piece in pieces),
        INTERACTION_END,
    ],
    "bedrock": lambda pieces: [
        bedrock("Start", start={"toolUse": {"toolUseId": "a", "name": "f"}}),
        *(bedrock("Delta", delta={"toolUse": {"input": piece}}) for piece in pieces),
        BEDROCK_END,
    ],
    "langchain": lambda pieces: [
        {"type": "AIMessageChunk", "content": "", "tool_call_chunks": [{"index": 0, "id": "a", "name": "f"}]},
        *({"type": "AIMessageChunk", "content": "", "tool_call_chunks": [{"index": 0, "args": p}]} for p in pieces),
        {"type": "AIMessageChunk", "content": "", "chunk_position": "last"},
    ],
}


@pytest.mark.parametrize("format", CALLS)
@pytest.mark.parametrize(
    ("pieces", "arguments"),
    [(["{}", '{"x":', "1}"], X), (["{}", "", X], X), (["{}"], "{}"), ([], "{}"), (['{"x":', "{}", "}"], '{"x":{}}')],
)
def test_braces_that_stand_in_for_the_arguments_give_way_to_them(format, pieces, arguments):
    assert said(CALLS[format](pieces), PROVIDER_OPERATORS[format]()) == [("tool_use", arguments)]


@pytest.mark.parametrize("format", CALLS)
@pytest.mark.parametrize("pieces", [[X, X], [X, X, X], ['{"x":', "1}", '{"x": 1}']])
def test_whole_arguments_that_come_again_count_once(format, pieces):
    assert said(CALLS[format](pieces), PROVIDER_OPERATORS[format]()) == [("tool_use", X)]


@pytest.mark.parametrize("format", CALLS)
def test_other_arguments_after_the_first_are_not_dropped(format):
    turn = turn_of(CALLS[format]([X, '{"x":2}']), PROVIDER_OPERATORS[format](), raises=ProtocolError)
    assert contents(turn) == [("tool_use", X + '{"x":2}')]


@pytest.mark.parametrize(
    ("operator", "call", "end"),
    [
        (gemini(), lambda id: gem({"functionCall": {"id": id, "name": "f", "args": {"x": 1}}}), GEMINI_END),
        (
            ollama_chat(),
            lambda id: {
                "message": {"tool_calls": [{"id": id, "function": {"name": "f", "arguments": {"x": 1}}}]},
                "done": False,
            },
            {"message": {}, "done": True},
        ),
    ],
)
def test_a_whole_call_is_said_again_only_if_it_has_the_same_id(operator, call, end):
    for ids, count in ("aa", 1), ("ab", 2), ([None, None], 2):
        assert said([*map(call, ids), end], operator) == [("tool_use", X)] * count


@each_format
def test_a_true_repeat_stays(format):
    start, text, end = STREAMS[format]("m")
    assert said(framed([*start, *text, text[-1], text[-1], *end]) | decode_sse(), PROVIDER_OPERATORS[format]()) == [
        ("text", "HiHiHi")
    ]
