import pytest

from essessey_rx import *
from tests.helpers import contents, payloads, types


@pytest.fixture
def sink():
    return MemorySink()


@pytest.mark.parametrize(("make", "kind"), [(TextStreamer, "text"), (ThinkingStreamer, "thinking")])
def test_a_block_opens_late_and_closes_once(sink, make, kind):
    streamer = make(Publisher(sink), 2)
    streamer.write("")
    streamer.close()
    assert (sink.events, streamer.block_index, streamer.block_started) == ([], 2, False)
    streamer.write("a")
    streamer.write("b")
    assert (streamer.block_index, streamer.block_started) == (2, True)
    streamer.close()
    streamer.close()
    assert (streamer.block_index, streamer.block_started) == (3, False)
    with streamer:
        streamer.write("c")
    assert contents(reassemble(sink.events)) == [(kind, "ab"), (kind, "c")]
    assert (streamer.text, streamer.block_index, len(sink.events)) == ("abc", 4, 7)


@pytest.mark.parametrize("make", [TextStreamer, ThinkingStreamer, LineStreamer])
def test_with_no_publisher_it_only_gathers(make):
    with make(None, 5) as streamer:
        streamer.write("a\r\nb")
        assert not streamer.block_started
    assert (streamer.text, streamer.block_index) == ("a\r\nb", 5)


def test_lines_are_whole_and_cut_at_newline_alone(sink):
    with LineStreamer(Publisher(sink), transform=str.upper) as lines:
        lines.write("first\nsec")
        lines.write("ond\r\u2028\nthird")
    assert [p["delta"]["text"] for p in payloads(sink.events)[1:-1]] == ["FIRST\n", "SECOND\r\u2028\n", "THIRD"]
    assert lines.text == "FIRST\nSECOND\r\u2028\nTHIRD"


def test_a_line_transformed_to_nothing_still_starts_the_block(sink):
    with LineStreamer(Publisher(sink), transform=lambda _: "") as lines:
        lines.write("secret")
    assert types(sink.events) == ["content_block_start", "content_block_delta", "content_block_stop"]


def test_nothing_gets_out_after_the_transform_fails(sink):
    with LineStreamer(Publisher(sink), transform=lambda line: str(int(line))) as lines:
        with pytest.raises(ValueError):
            lines.write("1\nsecret\n2\n3")
        with pytest.raises(PipelineError, match="close"):
            lines.write("4\n")
    assert contents(reassemble(sink.events)) == [("text", "1\n")]


def test_the_block_is_closed_when_the_body_raises(sink):
    with pytest.raises(KeyError), TextStreamer(Publisher(sink)) as text:
        text.write("a")
        raise KeyError
    assert types(sink.events)[-1] == "content_block_stop"


@pytest.mark.parametrize("make", [TextStreamer, LineStreamer])
def test_a_character_cut_in_half_is_mended(make):
    with make(None) as streamer:
        for chunk in ["a\ud83d", "", "\ude80b\ud83d", "c\ud83d"]:
            streamer.write(chunk)
    assert streamer.text == "a🚀b\ufffdc\ufffd"
