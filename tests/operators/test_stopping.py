import asyncio
import threading
from random import Random

import pytest
import reactivex as rx
from reactivex.subject import Subject

from essessey_rx import *
from essessey_rx.aio import merge_chunks, race, tool_rounds
from essessey_rx.testing import assert_marbles, cold
from tests.helpers import GatedSink, SdkStream, cut, payloads, send, types, until


def test_stop_at_holds_only_what_may_begin_a_sequence_and_lets_the_source_go():
    source = cold("'a E' x EN 'D b' c", "^ - - !")
    assert_marbles(stop_at("END"), source, "'a ' Ex - ($stop_sequence |)")


def test_stop_at_looks_in_one_block_of_text_at_a_time():
    assert_marbles(stop_at("END"), "E ~END ND E #", "- (E ~END) ND - (E #)")


def test_stop_at_keeps_a_citation_behind_its_text():
    assert_marbles(stop_at("END"), "E cite x |", "- - (Ex cite) |", values={"cite": Citation("u")})


def test_a_sequence_that_is_whole_counts_though_a_longer_one_never_ends():
    assert_marbles(stop_at("xabcd", "bc"), "'zxabc' |", "z (xa $stop_sequence |)")
    assert_marbles(stop_at("xabcd", "bc"), "'zxabc' $end_turn:4 |", "z (xa $:4 $stop_sequence |)")
    assert_marbles(stop_at("xabcd", "bc"), "'zxabc' #", "z (xa #)")


@pytest.mark.parametrize("seed", range(20))
def test_stop_at_gives_what_partition_would(seed):
    random = Random(seed)

    def letters(least, most):
        return "".join(random.choices("aab🚀\n", k=random.randint(least, most)))

    for _ in range(100):
        text, sequences = letters(0, 30), [letters(1, 5) for _ in range(random.randint(1, 3))]
        expected = min((text.partition(sequence)[0] for sequence in sequences), key=len)
        halves = text.replace("🚀", "\ud83d\ude80")
        turn, _ = send(cut(halves, random) | stop_at(*sequences) | blocks() | message())
        assert (turn.text, turn.stop_reason) == (expected, "end_turn" if expected == text else "stop_sequence")


def sequence_sent(events):
    return payloads(events)[-2]["delta"]["stop_sequence"]


@pytest.mark.parametrize(
    "through", [from_chunks, smooth(0.001), merge_chunks, race, lambda source: tool_rounds(lambda _: source, {})]
)
@pytest.mark.parametrize(("dialect", "sent"), [("anthropic", "END"), ("essessey", None)])
async def test_the_anthropic_dialect_names_the_stop_sequence(through, dialect, sent):
    claude = {"type": "message", "content": [], "stop_reason": "stop_sequence", "stop_sequence": "END"}
    stop = {"messageStop": {"stopReason": "stop_sequence", "additionalModelResponseFields": {"stop_sequence": "END"}}}
    ours = ["a b E", "NDS"] | stop_at("x", "ENDS", "END")
    for source in ours, claude | anthropic_messages(), [stop] | bedrock_converse():
        await (through(source) | blocks() | message() | to_sink(Publisher(sink := MemorySink(), dialect=dialect)))
        assert sequence_sent(sink.events) == sent


def test_under_another_stop_reason_no_sequence_is_named():
    _, events = send([ToolCall("a", "f"), "END"] | stop_at("END") | blocks() | message(), "anthropic")
    assert sequence_sent(events) is None


def stopped_at_text(chunks):
    return send([*chunks, "END"] | stop_at("END") | blocks() | message())[0]


def stopped_by_signal(chunks, reason="mine", between=stop_on):
    source, signal = Subject(), Subject()
    run = source | between(signal, reason) | blocks() | message() | to_sink(Publisher(MemorySink()))
    for chunk in chunks:
        source.on_next(chunk)
    signal.on_next(None)
    assert source.observers == signal.observers == []
    return run.result()


def stopped_after_blocks(chunks):
    return stopped_by_signal(chunks, between=lambda *signal: tool_call() | stop_on(*signal))


@pytest.mark.parametrize("stopped", [stopped_at_text, stopped_by_signal, stopped_after_blocks])
@pytest.mark.parametrize(
    "chunks",
    [
        [ToolCallDelta(0, "", "a", "delete")],
        [ToolCallDelta(0, '{"path":')],
        [ToolCallDelta(0, '{"path":"/', "a", "delete")],
        [ToolCallDelta(0, '{"a":', "a", "delete", response=1), ToolCallDelta(0, "", "b", "delete", response=2)],
    ],
)
def test_a_call_that_is_cut_is_not_fit_to_run(stopped, chunks):
    turn = stopped(chunks)
    assert turn.stop_reason in ("stop_sequence", "mine")
    assert all(block.is_error and block.text != "{}" for block in turn.blocks)


def test_stop_at_spares_a_whole_call_and_stop_on_only_one_that_its_source_has_ended():
    whole = ToolCallDelta(0, "{}", "a", "f")
    assert stopped_at_text([whole]).stop_reason == "tool_use"
    assert stopped_by_signal([whole]).blocks[0].is_error
    assert not stopped_by_signal([whole, Finish("tool_use"), ToolResult("a", "ok")]).blocks[0].is_error
    assert stopped_by_signal([ToolCall("a", "f")], "cancelled").stop_reason == "cancelled"


def test_stop_on_ends_at_the_signal_and_lets_both_go():
    sources = {"answer": cold("a b - c", "^ - !"), "signal": cold("- - x y", "^ - !")}
    assert_marbles(lambda answer, signal: answer | stop_on(signal), sources, "a b ($cancelled |)")


def test_a_signal_that_never_fires_changes_nothing_and_one_that_fails_is_a_failure():
    assert_marbles(stop_on(rx.empty()), "a b |", "a b |")
    sources = {"answer": cold("a - b", "^ !"), "signal": cold("- #")}
    assert_marbles(lambda answer, signal: answer | stop_on(signal), sources, "a #")


def test_stop_on_takes_an_awaitable_and_leaves_no_task():
    assert_marbles(stop_on(asyncio.sleep(2), "timeout"), cold("a b - c", "^ - !"), "a b ($timeout |)")
    assert_marbles(stop_on(asyncio.sleep(99)), "a |", "a |")


async def test_an_event_closes_the_source_at_once_though_the_sink_is_stuck():
    source, stop, sink = SdkStream(), asyncio.Event(), GatedSink(free=5)
    run = source | stop_on(stop) | blocks() | message() | to_sink(Publisher(sink))
    await until(lambda: len(sink.events) == 5)
    stop.set()
    await until(lambda: source.closed)
    sink.gate.set()
    assert ((await run).text, run.turn.stop_reason, source.pulled, source.closed) == ("xx", "cancelled", 2, 1)
    assert types(sink.events)[-3:] == ["content_block_stop", "message_delta", "message_stop"]
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_nothing_follows_the_signal_and_a_future_is_left_to_its_owner():
    seen, stop = [], asyncio.get_running_loop().create_future()
    assert [item async for item in ["a"] | stop_on(stop)] == ["a"]
    async for item in ["a", "b"] | stop_on(stop):
        seen.append(item)
        if item == "a":
            stop.set_result(None)
    assert seen == ["a", Finish("cancelled")]


async def test_a_signal_that_has_fired_makes_no_request():
    asked = []
    (stop := asyncio.Event()).set()
    for signal in stop, rx.just(1):
        run = (lambda: asked.append(1)) | stop_on(signal) | message() | to_sink(Publisher(MemorySink()))
        assert ((await run).stop_reason, asked) == ("cancelled", [])


async def test_an_event_stops_a_source_that_blocks():
    stop, asked, release = asyncio.Event(), threading.Event(), threading.Event()

    def blocking():
        yield "a"
        asked.set()
        release.wait(20)

    run = blocking() | stop_on(stop) | blocks() | message() | to_sink(Publisher(sink := MemorySink()))
    await until(asked.is_set)
    stop.set()
    await until(lambda: types(sink.events)[-1] == "message_stop")
    release.set()
    assert (await run).text == "a"


def test_a_sink_may_give_the_signal():
    class Stops(MemorySink):
        def emit(self, event):
            super().emit(event)
            if event.event == "content_block_start":
                signal.on_next(None)

    signal = Subject()
    run = ["a", "b"] | stop_on(signal) | blocks() | message() | to_sink(Publisher(sink := Stops()))
    assert (reassemble(sink.events).text, run.result().stop_reason) == ("a", "cancelled")


@pytest.mark.parametrize(
    "misuse", [stop_at, lambda: stop_at(""), lambda: stop_at(["a"]), lambda: stop_on(threading.Event())]
)
def test_bad_arguments_are_refused(misuse):
    with pytest.raises(PipelineError, match="takes"):
        misuse()


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ([ToolCall("a", "f")], "cancelled"),
        ([ToolCallDelta(0, "{}", "a", "f"), Finish("tool_use")], "cancelled"),
        ([ToolCallDelta(0, "{}", "a", "f"), ToolCallDelta(1, "{", "b", "f")], "cancelled"),
        ([ToolCall("a", "f"), ToolResult("a", "ok"), ToolCallDelta(1, "{", "b", "f")], "out_of_time"),
    ],
)
@pytest.mark.parametrize("on_blocks", [False, True])
def test_stop_on_never_asks_the_client_to_run_a_call(before, reason, on_blocks):
    signal = Subject()

    def source():
        yield from before
        signal.on_next(None)
        yield "never"

    stop = stop_on(signal, "out_of_time")
    turn, _ = send(source() | (blocks() | stop if on_blocks else stop | blocks()) | message())
    assert turn.stop_reason == reason
