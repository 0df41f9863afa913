import io
from inspect import isfunction, signature

import pytest
from reactivex import operators as ops
from reactivex.subject import Subject

import essessey_rx
from essessey_rx import *
from tests.helpers import GatedSink, SdkStream, send, stream, types


@pytest.mark.parametrize(
    ("item", "operator", "error", "says"),
    [
        (7, blocks(), PipelineError, "int is not a chunk"),
        (None, blocks(), PipelineError, "NoneType is not a chunk"),
        ({"choices": []}, blocks(), PipelineError, r"openai_chat\(\)"),
        (b"data", blocks(), PipelineError, r"decode_sse\(\)"),
        (Event("message", b"{}"), blocks(), PipelineError, "provider's operator"),
        (Text(None), blocks(), PipelineError, "must be a str, not NoneType"),
        (Thinking("hm"), text_block(), PipelineError, r"Add thinking_block\(\)"),
        (ToolCall("a", "f"), text_block(), PipelineError, r"Add tool_call\(\)"),
        (ToolCall("a", ""), blocks(), PipelineError, "no name"),
        (ToolCall(1, "f"), blocks(), PipelineError, "id must be a str"),
        (ToolCall("a", "f", {"x": float("nan")}), blocks(), PipelineError, "as JSON"),
        (ToolCall("a", "f", "[1]"), blocks(), ProtocolError, "not a JSON object"),
        (ToolCall("a", "f", '{"x":NaN}'), blocks(), ProtocolError, "not a JSON object"),
        (ToolCallDelta(0, "{}"), blocks(), ProtocolError, "without a name"),
        (ToolResult("a", object()), blocks(), PipelineError, "as JSON"),
        ("x\n", line_block(lambda line: line if line == "" else None), PipelineError, "returned NoneType"),
        (ContentBlockDelta(5, "text", "x"), blocks(), ProtocolError, "not open"),
    ],
)
def test_a_bad_item_names_its_cause_and_leaves_a_valid_stream(item, operator, error, says):
    source = (each for each in ["\n", item, ""])
    turn, events = send(source | operator | message(), raises=error)
    with pytest.raises(error, match=says):
        raise turn.exception
    assert (reassemble(events).text, types(events)[-1], source.gi_frame) == ("\n", "error", None)


def test_a_sync_source_raises_from_the_expression_itself():
    with pytest.raises(PipelineError, match=r"Add text_block\(\) or blocks\(\) before to_sink\(\)"):
        ["a"] | to_sink(Publisher(MemorySink()))


def test_an_empty_chunk_needs_no_operator():
    assert send(["", Thinking(""), Finish("max_tokens")] | tool_call())[0] == Turn(stop_reason="max_tokens")


@pytest.mark.parametrize("between", [text_block(), ops.map(str), lambda pipeline: pipeline.map(str)])
def test_an_async_source_with_no_loop_is_refused_and_closed(between):
    with pytest.raises(PipelineError, match="running event loop"):
        from_chunks(source := SdkStream()) | between | to_sink(Publisher(MemorySink()))
    assert source.closed == 1


async def test_blocking_on_the_loop_is_refused():
    run = stream(["a"]) | blocks() | to_sink(Publisher(MemorySink()))
    with pytest.raises(PipelineError, match="await run"):
        run.result()
    assert (await run).text == "a"


class AsyncEmit:
    async def emit(self, event): ...


@pytest.mark.parametrize(
    ("misuse", "says"),
    [
        (lambda: 7 | blocks(), "not a source"),
        (lambda: stream | blocks(), "Call it"),
        (lambda: ["a"] | blocks() | message, r"message\(\.\.\.\)"),
        (lambda: ["a"] | blocks() | message, r"`message\(\)`"),
        (lambda: from_chunks(["a"]) | text_block, r"Write `text_block\(\)`\."),
        (lambda: from_chunks(["a"]) | stop_at, r"Write `stop_at\(\.\.\.\)`\."),
        (lambda: blocks | message(), r"`blocks\(\)`"),
        (lambda: blocks() | to_turn, r"`to_turn\(\)`"),
        (lambda: ["a"] | blocks() | (lambda: message()), "must be called"),
        (lambda: ["a"] | blocks() | MemorySink(), r"to_sink\(pub\)"),
        (lambda: Subject() | blocks() | ops.publish(), r"\.pipe\(\)"),
        (lambda: to_sink(MemorySink()), r"Publisher\(sink\)"),
        (lambda: to_sink(Publisher(MemorySink()), on_turn=AsyncEmit().emit), "never awaited"),
        (lambda: Publisher(AsyncEmit()), "plain emit"),
        (lambda: Publisher(MemorySink(), dialect="openai"), "essessey, anthropic, vercel, ag-ui"),
        (lambda: Publisher(MemorySink()).send_tool_use_block(0, "a", "f", {}), "must be a str"),
        (lambda: SSESink(io.StringIO()), "binary"),
        (lambda: iter(SdkStream() | blocks()), "async for"),
        (lambda: list((SdkStream() | blocks()).map(str) | text_block()), "async for"),
        (lambda: ["a"] | blocks() | to_sink(Publisher(GatedSink())), "running event loop"),
        (lambda: list([] | message() | message()), "once"),
        (lambda: list(["data: 1"] | decode_sse()), "takes bytes"),
        (lambda: list([b"data: 1"] | openai_chat()), r"decode_sse\(\) before"),
        (lambda: list(["a"] | blocks() | line_block(str.upper)), r"before blocks\(\)"),
        (lambda: list(["a"] | blocks() | think_tags()), r"before blocks\(\)"),
        (lambda: TextStreamer(MemorySink()), r"Publisher\(sink\)"),
        (lambda: line_block("upper"), "must be a function"),
        (lambda: think_tags("<think>"), "name alone"),
        (lambda: coalesce(0), "above 0"),
        (lambda: reassemble(b"data: 1"), r"decode_sse\(\)"),
    ],
)
def test_misuse_shows_the_right_spelling(misuse, says):
    with pytest.raises(PipelineError, match=says):
        misuse()


LIMITS = [
    (function, name)
    for function in (getattr(essessey_rx, name) for name in essessey_rx.__all__)
    if isfunction(function)
    for name in signature(function).parameters
    if name.startswith("max_")
]


@pytest.mark.parametrize(("function", "name"), LIMITS)
def test_every_limit_must_be_above_zero(function, name):
    with pytest.raises(PipelineError, match=f"{name} must be above 0"):
        function(*[[]] * (function is from_chunks), **{name: 0})
