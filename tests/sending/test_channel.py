"""All that is sent takes one way to the wire."""

import io

import pytest

from essessey_rx import *
from essessey_rx._formats.table import DIALECTS
from essessey_rx._formats.vercel.write_stream import VercelDialect
from tests.helpers import TURN, payloads, send, types


class Tapped(Publisher):
    def publish(self, event_type, data):
        self.seen = [*getattr(self, "seen", []), (event_type, data)]
        super().publish(event_type, data)


def send_in_every_way(pub):
    pub.send_stream_preamble("m", "t", "")
    with TextStreamer(pub) as text:
        text.write("Hi")
    [*TURN, Citation("https://example.com"), ToolCall("c", "f", {"n": 2**70})] | blocks() | to_sink(pub)
    pub.publish("ping", {"type": "ping"})
    pub.send_stream_epilogue("tool_use", 3)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_event_goes_through_a_subclasss_publish_and_is_logged_once(dialect, logs, monkeypatch):
    monkeypatch.setattr("essessey_rx._formats.openai_chat.write_stream.time", lambda: 0)
    monkeypatch.setattr("essessey_rx._formats.openai_responses.write_stream.time", lambda: 0)
    monkeypatch.setattr("essessey_rx._formats.openai_responses.write_stream.token_hex", str)
    send_in_every_way(Publisher(SSESink(plain := io.BytesIO()), dialect=dialect))
    lines = logs.copy()
    send_in_every_way(pub := Tapped(SSESink(tapped := io.BytesIO()), dialect=dialect))
    assert (tapped.getvalue(), logs) == (plain.getvalue(), lines * 2)
    assert [data for _, data in pub.seen if data != "[DONE]"] == [
        payload for payload in payloads(plain.getvalue() | decode_sse()) if payload != {"type": "[DONE]"}
    ]


def test_a_subclass_can_change_and_drop_events():
    class Stamping(Publisher):
        def publish(self, event_type, data):
            if event_type != "ping":
                super().publish(event_type, data | {"at": 1})

    ["Hi"] | blocks() | message() | to_sink(Stamping(sink := MemorySink()))
    assert [payload["at"] for payload in payloads(sink.events)] == [1] * 6
    [Event("note", b"{}", "7")] | to_sink(Stamping(sink))
    assert sink.events[-1] == Event("note", b'{"at":1}', "7")


@pytest.mark.parametrize("dialect", ["essessey", "anthropic"])
def test_an_event_published_by_hand_is_logged_and_counted_as_its_send_method_is(dialect, logs):
    _, events = send([Thinking("hm"), "Hi!", ToolCall("a", "f"), Finish(None, 3)] | blocks() | message(), dialect)
    lines, pub = logs.copy(), Publisher(MemorySink())
    for payload in payloads(events):
        pub.publish(payload["type"], payload)
    assert (logs, pub.next_index) == (lines * 2, 3)
    assert {"event_type": "content_block_delta", "index": 1, "delta_len": 3}.items() <= logs[len(lines) + 6].items()


@pytest.mark.parametrize("data", [{"index": "SECRET", "delta": {"text": 5}}, ["SECRET"], None])
def test_a_payload_by_hand_that_is_no_event_of_ours_is_sent_all_the_same(data, logs):
    Publisher(sink := MemorySink()).publish("content_block_delta", data)
    assert (payloads(sink.events), "SECRET" in repr(logs)) == ([data], False)


@pytest.mark.parametrize("error", [PipelineError, KeyError])
@pytest.mark.parametrize("hook", ["on_block_open", "delta_template", "on_block_close"])
@pytest.mark.parametrize("wrapped", [message(), message() | coalesce(1)], ids=["fused", "apart"])
def test_a_block_that_the_dialect_refuses_still_leaves_one_ending(hook, error, wrapped):
    def refuse(self, current):
        if current.block.type == "chart":
            raise error
        return getattr(VercelDialect, hook)(self, current)

    turn, events = send(
        ["Hi", CustomBlock("chart", "1"), "more"] | blocks() | wrapped,
        type("Picky", (VercelDialect,), {hook: refuse}),
        raises=error,
    )
    assert (type(turn.exception), turn.text, types(events).count("error")) == (error, "Hi", 1)
    assert types(events)[-2:] == ["error", "[DONE]"]


@pytest.mark.parametrize("dialect", [name for name in DIALECTS if name != "openai-responses"])  # it has no extras
def test_a_block_of_a_type_that_no_dialect_knows_is_carried(dialect):
    block = [ContentBlockStart(0, "poem"), ContentBlockDelta(0, "poem", "Roses"), ContentBlockStop(0)]
    turn, events = send(block | message(), dialect)
    assert (turn.stop_reason, sum(b"Roses" in event.data for event in events)) == ("end_turn", 1)


@pytest.mark.parametrize("data", [b"plain \xff", b'{"price": 1.10}'])
def test_an_event_that_a_subclass_passes_on_keeps_its_bytes(data):
    class Tapped(Publisher):
        def publish(self, event_type, data):
            seen.append(event_type)
            super().publish(event_type, data)

    seen = []
    [Event("raw", data, "7")] | to_sink(Tapped(sink := MemorySink()))
    assert (seen, sink.events) == (["raw"], [Event("raw", data, "7")])
