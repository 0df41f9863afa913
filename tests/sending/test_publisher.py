import asyncio
import io
import logging
import socket

import pytest
import structlog

from essessey_rx import *
from tests.helpers import TURN, GatedSink, failing, payloads, send, types

START = '{"type":"content_block_start","index":3,"content_block":%s}'
DELTA = '{"type":"content_block_delta","index":3,"delta":%s}'
STOP = '{"type":"content_block_stop","index":3}'
OPEN = (
    '{"type":"message_start","message":{"id":"m","stream_id":"s","type":"message","role":"assistant","content":[],'
    '"model":"gpt","stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":0,"output_tokens":0}}}'
)
PING, END = '{"type":"ping"}', '{"type":"message_stop"}'
ENDING = '{"type":"message_delta","delta":{"stop_reason":"tool_use","stop_sequence":null},"usage":{"output_tokens":7}}'
USE = START % '{"type":"tool_use","id":"a","name":"f","input":{}}'
INPUT = DELTA % r'{"type":"input_json_delta","partial_json":"{\"x\":1}"}'
RESULT = START % '{"type":"tool_result","tool_use_id":"a"}'
FAILURE = START % '{"type":"tool_result","tool_use_id":"a","is_error":true}'
OUTPUT = DELTA % '{"type":"json_partial","text":"100%s"}'
METHODS = [
    ("publish", ("ping", {"type": "ping"}), [PING]),
    ("send_stream_preamble", ("m", "s", "gpt"), [OPEN, PING]),
    ("send_message_start", ("m", "s", "gpt"), [OPEN]),
    ("send_ping", (), [PING]),
    ("send_stream_epilogue", (StopReason.TOOL_USE, 7), [ENDING, END]),
    ("send_message_delta", ("tool_use", 7), [ENDING]),
    ("send_message_stop", (), [END]),
    ("send_content_block_start_text", (3,), [START % '{"type":"text"}']),
    ("send_content_block_delta_text", (3, 'é"\n'), [DELTA % r'{"type":"text_delta","text":"é\"\n"}']),
    ("send_content_block_delta_text", (3, "a\ud83d"), [DELTA % '{"type":"text_delta","text":"a\ufffd"}']),
    ("send_content_block_start_thinking", (3,), [START % '{"type":"thinking"}']),
    ("send_content_block_delta_thinking", (3, "hm"), [DELTA % '{"type":"thinking_delta","text":"hm"}']),
    ("send_tool_use_start", (3, "a", "f"), [USE]),
    ("send_tool_input_delta", (3, '{"x":1}'), [INPUT]),
    ("send_tool_result_start", (3, "a"), [RESULT]),
    ("send_tool_result_start", (3, "a", True), [FAILURE]),
    ("send_tool_result_delta", (3, "100%s"), [OUTPUT]),
    ("send_content_block_stop", (3,), [STOP]),
    ("send_tool_use_block", (3, "a", "f", '{"x":1}'), [USE, INPUT, STOP]),
    ("send_tool_result_block", (3, "a", "100%s"), [RESULT, OUTPUT, STOP]),
    ("send_tool_result_block", (3, "a", "100%s", True), [FAILURE, OUTPUT, STOP]),
    ("send_error", ("no",), ['{"type":"error","error":{"type":"api_error","message":"no"}}']),
]


@pytest.mark.parametrize(("method", "args", "expected"), METHODS)
def test_payloads_are_those_of_essessey_byte_for_byte(method, args, expected):
    sink = MemorySink()
    getattr(Publisher(sink), method)(*args)
    assert [event.data.decode() for event in sink.events] == expected
    assert [event.event for event in sink.events] == types(sink.events)


def test_every_method_has_its_payload_checked():
    assert {name for name in vars(Publisher) if name.startswith(("send", "publish"))} == {row[0] for row in METHODS}


def test_publish_keeps_large_integers():
    Publisher(sink := MemorySink()).publish("count", {"n": 2**80})
    assert sink.events == [Event("count", b'{"n":%d}' % 2**80)]


def test_pipelines_streamers_and_methods_number_on_from_one_another():
    pub = Publisher(sink := MemorySink())
    pub.send_stream_preamble("m", "", "")
    with ThinkingStreamer(pub) as thinking:
        thinking.write("hm")
    assert (["a"] | text_block() | to_sink(pub)).result().next_index == 2
    pub.send_tool_use_block(pub.next_index, "a", "f", "{}")
    ["b"] | text_block() | to_sink(pub)
    pub.send_stream_epilogue("end_turn", 0)
    assert [block.index for block in reassemble(sink.events).blocks] == [0, 1, 2, 3]
    pub.send_message_start("next", "", "")
    assert pub.next_index == 0


class Breaks(MemorySink):
    def __init__(self, at):
        super().__init__()
        self.at, self.calls = at, 0

    def emit(self, event):
        self.calls += 1
        if self.calls == self.at:
            raise BrokenPipeError
        super().emit(event)


def test_a_sinks_error_comes_as_itself_and_ends_the_call():
    with pytest.raises(BrokenPipeError) as caught:
        Publisher(sink := Breaks(at=2)).send_tool_use_block(4, "a", "f", "{}")
    assert caught.value.__notes__ == ["Raised while sending content_block_delta at index 4."]
    assert sink.calls == 2


@pytest.mark.parametrize("at", range(1, 26))
def test_a_pipeline_sends_no_more_to_a_sink_that_failed(at):
    with pytest.raises(BrokenPipeError):
        TURN | blocks() | message() | to_sink(Publisher(sink := Breaks(at)))
    assert sink.calls == at


def test_the_log_has_a_line_for_each_event_and_no_content(logs):
    source = [Thinking("SECRET"), "SECRET!", ToolCall("a", "f", {"k": "SECRET"}), ToolResult("a", "SECRET")]
    _, events = send([*source, Finish(output_tokens=5)] | blocks() | message())
    assert [line["event_type"] for line in logs] == types(events)
    assert {line.pop("log_level") for line in logs} == {"debug"}
    assert logs[5] == {"event": "event sent", "event_type": "content_block_start", "index": 1, "block_type": "text"}
    assert logs[6] == {"event": "event sent", "event_type": "content_block_delta", "index": 1, "delta_len": 7}
    assert (logs[-2]["stop_reason"], logs[-2]["output_tokens"]) == ("end_turn", 5)
    send(failing(source, ValueError("SECRET")) | blocks() | message(on_error=str), raises=ValueError)
    Publisher(MemorySink()).publish("note", {"text": "SECRET"})
    assert "SECRET" not in repr(logs)


def test_nothing_is_printed_unless_logging_is_set_up(capsys):
    send(TURN | blocks() | message())
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("level", "lines"), [(logging.DEBUG, 1), (logging.INFO, 0)])
def test_a_given_logger_is_used_at_its_own_level_with_the_context(level, lines):
    out = io.StringIO()
    processors = [structlog.contextvars.merge_contextvars, structlog.processors.KeyValueRenderer()]
    logger = structlog.wrap_logger(structlog.PrintLogger(out), processors, structlog.make_filtering_bound_logger(level))
    with structlog.contextvars.bound_contextvars(request="r1"):
        Publisher(MemorySink(), logger=logger).send_ping()
    assert out.getvalue().count("request='r1'") == lines


def test_a_generic_wrapper_and_a_stdlib_logger_work(caplog):
    Publisher(
        MemorySink(), logger=structlog.BoundLogger(capture := structlog.testing.CapturingLogger(), [], {})
    ).send_ping()
    assert [call.method_name for call in capture.calls] == ["debug"]
    with caplog.at_level(logging.DEBUG):
        Publisher(MemorySink(), logger=logging.getLogger("app")).send_ping()
    assert "ping" in caplog.text


def test_multi_sink_serves_the_rest_then_raises():
    with pytest.raises(BrokenPipeError) as caught:
        Publisher(MultiSink(Breaks(1), good := MemorySink(), Breaks(1))).send_ping()
    assert payloads(good.events) == [{"type": "ping"}]
    assert "Another sink failed too" in caught.value.__notes__[0]


async def test_drain_works_on_every_sink_and_waits_for_the_slowest():
    await Publisher(MemorySink()).drain()
    draining = asyncio.create_task(Publisher(MultiSink(MemorySink(), slow := GatedSink(0))).drain())
    await asyncio.sleep(0.01)
    assert not draining.done()
    slow.gate.set()
    await draining


def test_sse_sink_flushes_each_frame(tmp_path):
    with open(tmp_path / "out", "wb") as file:
        Publisher(SSESink(file)).send_ping()
        assert (tmp_path / "out").read_bytes() == b'event: ping\ndata: {"type":"ping"}\n\n'


def test_sse_sink_finishes_a_short_write():
    class Slow(io.RawIOBase):
        got = b""

        def write(self, data):
            self.got += data[:3]
            return len(data[:3])

    SSESink(file := Slow()).emit(Event("e", b"12345"))
    assert file.got == b"event: e\ndata: 12345\n\n"


async def test_sse_sink_drains_a_stream_writer():
    (_, writer), (reader, other) = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
    run = ["x" * 100_000] * 100 | blocks() | to_sink(Publisher(SSESink(writer)))
    await asyncio.sleep(0.05)
    assert len(run.turn.text) < 10_000_000
    reading = asyncio.create_task(reader.read())
    turn = await run
    writer.close()
    assert reassemble(await reading | decode_sse()) == turn
    other.close()


def test_a_publisher_whose_sink_failed_once_ends_its_next_stream():
    pub = Publisher(sink := Breaks(at=1))
    with pytest.raises(BrokenPipeError):
        pub.send_ping()
    with pytest.raises(OSError, match="source"):
        failing(["a"], OSError("source")) | blocks() | message() | to_sink(pub)
    assert types(sink.events)[-2:] == ["content_block_stop", "error"]
    with pytest.raises(BrokenPipeError):
        (pub := Publisher(sink := Breaks(at=1))).send_ping()
    with pytest.raises(PipelineError):
        [ContentBlockStart(0, "text"), 7] | to_sink(pub)
    assert types(sink.events) == ["content_block_start", "content_block_stop"]


def test_a_delta_by_hand_goes_to_the_block_that_has_its_index_now():
    pub = Publisher(sink := MemorySink(), dialect="vercel")
    for id in "ab":
        pub.send_message_start("m", "", "")
        pub.send_tool_use_block(0, id, "f", "{}")
    assert [p["toolCallId"] for p in payloads(sink.events) if p["type"] == "tool-input-delta"] == ["a", "b"]


def test_an_event_that_we_refuse_does_not_count_as_a_broken_sink():
    pub = Publisher(sink := MemorySink())
    with pytest.raises(PipelineError), TextStreamer(pub) as text:
        text.write("a")
        pub.publish("note", object())
    assert types(sink.events)[-1] == "content_block_stop"
