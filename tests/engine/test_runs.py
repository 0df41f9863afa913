"""Sources, backpressure, and clean-up however a run ends."""

import asyncio
import contextvars
import gc
import threading
import weakref
from itertools import count

import aiostream
import pytest
import reactivex as rx
from reactivex import operators as ops
from reactivex.scheduler import HistoricalScheduler, NewThreadScheduler
from reactivex.subject import Subject

from essessey_rx import *
from essessey_rx.aio import idle_timeout, paced
from tests.helpers import TURN, GatedSink, SdkStream, failing, send, stream, types, until

EXPECTED, _ = send(TURN | blocks() | message())
SYNC_SOURCES = {
    "list": lambda: TURN,
    "generator": lambda: (item for item in TURN),
    "cold": lambda: rx.from_iterable(TURN),
    "thread": lambda: rx.from_iterable(TURN, NewThreadScheduler()),
}
SOURCES = SYNC_SOURCES | {"async": lambda: stream(TURN), "aiostream": lambda: aiostream.stream.iterate(TURN)}
BETWEEN = {
    "nothing": lambda p: p,
    "map": lambda p: p | ops.map(lambda item: item),
    "fluent": lambda p: p.map(lambda item: item),
    "pipe": lambda p: p.pipe(ops.filter(lambda _: True), ops.do_action()),
    "delay": lambda p: p | ops.delay(0.002),
    "concat_map": lambda p: p | ops.concat_map(rx.just),
    "buffer": lambda p: p | ops.buffer_with_time(0.002) | ops.flat_map(rx.from_iterable),
    "concat": lambda p: rx.concat(rx.empty(), p),
    "share": lambda p: p | ops.share(),
    "coalesce": lambda p: p | coalesce(0.002),
}
ASYNC_BETWEEN = BETWEEN | {"idle_timeout": lambda p: p | idle_timeout(9), "paced": lambda p: p | paced(0.001)}


def each(name, table):
    return pytest.mark.parametrize(name, table.values(), ids=table)


def build(source, between):
    return between(source | thinking_block()) | text_block() | tool_call() | message()


@each("source", SYNC_SOURCES)
@each("between", BETWEEN)
def test_every_sync_source_gives_the_same_turn(source, between):
    assert (build(source(), between) | to_sink(Publisher(MemorySink()))).result(timeout=10) == EXPECTED
    assert reassemble(build(source(), between)) == EXPECTED


@each("source", SOURCES)
@each("between", ASYNC_BETWEEN)
async def test_every_source_gives_the_same_turn_on_a_loop(source, between):
    for sink in MemorySink(), GatedSink():
        assert await (build(source(), between) | to_sink(Publisher(sink))) == reassemble(sink.events) == EXPECTED
    assert reassemble([event async for event in build(source(), between)]) == EXPECTED


@each("between", ASYNC_BETWEEN)
@pytest.mark.parametrize("ending", ["dispose", "cancel"])
async def test_a_stuck_sink_stops_the_pulling_and_stopping_closes_the_source(between, ending):
    source, sink = SdkStream(), GatedSink(free=3)
    run = build(source, between) | to_sink(Publisher(sink))
    await until(lambda: len(sink.events) >= 3)
    await asyncio.sleep(0.03)
    pulled, sent = source.pulled, len(sink.events)
    await asyncio.sleep(0.03)
    assert source.pulled == pulled
    if ending == "dispose":
        run.dispose()
        await run
    else:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(run, 0.01)
    assert (source.closed, len(sink.events), run.turn.error) == (1, sent, "The response was cancelled.")
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("name", ["nothing", "map", "fluent"])
async def test_nothing_is_pulled_ahead_of_a_stuck_sink(name):
    run = build(source := SdkStream(), BETWEEN[name]) | to_sink(Publisher(GatedSink(free=6)))
    await asyncio.sleep(0.03)
    assert source.pulled == 3
    run.dispose()
    await run


@each("between", ASYNC_BETWEEN)
@pytest.mark.parametrize("steps", range(6))
async def test_disposing_at_any_step_closes_the_source(between, steps):
    run = build(source := SdkStream(["a"]), between) | to_sink(Publisher(GatedSink()))
    for _ in range(steps):
        await asyncio.sleep(0)
    run.dispose()
    run.dispose()
    await run
    assert source.closed == 1


class DrainFails(MemorySink):
    async def drain(self):
        if len(self.events) > 2:
            raise ConnectionResetError


class EmitFails(MemorySink):
    def emit(self, event):
        if event.event == "content_block_delta":
            raise ConnectionResetError


@each("between", ASYNC_BETWEEN)
@pytest.mark.parametrize(
    ("item", "sink", "error"),
    [("a", DrainFails, ConnectionResetError), ("a", EmitFails, ConnectionResetError), (7, GatedSink, PipelineError)],
)
async def test_any_error_reaches_the_caller_and_closes_the_source(between, item, sink, error):
    with pytest.raises(error):
        await (build(source := SdkStream([item]), between) | to_sink(Publisher(sink())))
    assert source.closed == 1


async def test_a_failed_source_ends_in_a_generic_error_and_keeps_what_arrived():
    run = stream(["a", OSError("key=SECRET")]) | blocks() | message() | to_sink(Publisher(sink := MemorySink()))
    with pytest.raises(OSError, match="SECRET"):
        await run
    assert types(sink.events)[-2:] == ["content_block_stop", "error"]
    assert (run.turn.text, run.turn.stop_reason) == ("a", None)
    assert run.turn == reassemble(sink.events)
    assert "SECRET" not in run.turn.error


@pytest.mark.parametrize(("on_error", "text"), [(str, "why"), (lambda _: 1 / 0, "The response"), (id, "The response")])
def test_on_error_words_the_error_and_cannot_lose_it(on_error, text):
    turn, _ = send(failing(["a"], OSError("why")) | blocks() | message(on_error=on_error), raises=OSError)
    assert turn.error.startswith(text)


def test_a_failure_after_message_still_ends_the_stream():
    _, events = send(["a"] | blocks() | message() | ops.take(4), raises=ProtocolError)
    assert types(events)[-2:] == ["content_block_stop", "error"]


class Endless:
    closed = 0

    def __iter__(self):
        return map(str, count())

    def close(self):
        self.closed += 1


def test_take_break_and_close_all_close_a_sync_source():
    turn, _ = send(from_chunks(source := Endless()) | ops.take(3) | text_block())
    assert (turn.text, source.closed) == ("012", 1)
    assert ((source := Endless()) | text_block()).take(2).to_list().run()[1].text == "0"
    for between in BETWEEN["nothing"], BETWEEN["map"]:
        for _ in between((source := Endless()) | text_block()):
            break
        assert source.closed == 1
        iter(between((source := Endless()) | text_block())).close()
        assert source.closed == 1


async def test_take_and_aclose_close_an_async_source():
    turn = await (from_chunks(source := SdkStream()) | ops.take(3) | text_block() | to_sink(Publisher(MemorySink())))
    assert (turn.text, source.closed) == ("xxx", 1)
    await aiter((source := SdkStream()) | text_block()).aclose()
    assert source.closed == 1


async def test_our_errors_are_never_thrown_into_an_aiostream_source():
    seen = []

    async def source():
        try:
            yield 7
        except BaseException as error:
            seen.append(type(error))
            raise

    with pytest.raises(PipelineError):
        await (aiostream.stream.iterate(source()) | blocks() | to_sink(Publisher(MemorySink())))
    assert seen == [GeneratorExit]


async def test_a_source_that_never_waits_can_still_be_stopped():
    with pytest.raises(TimeoutError):
        await asyncio.wait_for((source := SdkStream()) | blocks() | to_sink(Publisher(MemorySink())), 0.02)
    assert source.closed == 1


async def test_disposing_from_the_sink_sends_no_more():
    class Stops(MemorySink):
        def emit(self, event):
            super().emit(event)
            run.dispose()

    run = (source := SdkStream(["a\nb\n"])) | line_block() | to_sink(Publisher(sink := Stops()))
    await run
    assert (len(sink.events), source.closed) == (1, 1)


async def test_blocking_sources_stall_neither_the_loop_nor_each_other():
    barrier = threading.Barrier(41, timeout=10)

    def blocking():
        barrier.wait()
        yield "a"

    runs = [blocking() | blocks() | to_sink(Publisher(GatedSink())) for _ in range(40)]
    await until(lambda: barrier.n_waiting == 40)
    barrier.wait()
    assert [turn.text for turn in await asyncio.gather(*runs)] == ["a"] * 40


def test_a_hot_source_is_sent_as_it_pushes():
    subject, sink = Subject(), MemorySink()
    run = subject | text_block() | to_sink(Publisher(sink))
    subject.on_next("a")
    assert (len(sink.events), run.done) == (2, False)
    with pytest.raises(TimeoutError):
        run.result(timeout=0.01)
    run.dispose()
    assert (run.done, subject.observers, run.result().text) == (True, [], "a")


@pytest.mark.parametrize("sink", [MemorySink, GatedSink])
async def test_pushes_from_many_threads_are_serialised(sink):
    run = (subject := Subject()) | blocks() | message() | to_sink(Publisher(sink := sink()))

    def push():
        for item in ["a", Thinking("b")] * 200:
            subject.on_next(item)

    await asyncio.gather(*(asyncio.to_thread(push) for _ in range(4)))
    threading.Timer(0.01, subject.on_completed).start()
    assert await run == reassemble(sink.events)
    assert (run.turn.text, run.turn.thinking) == ("a" * 800, "b" * 800)


def test_a_sync_source_finishes_even_inside_an_rx_callback():
    done = []
    for source in ["a"], rx.of("a"), from_chunks(["a"]) | ops.map(str):
        rx.of(source).subscribe(lambda s: done.append((s | text_block() | to_sink(Publisher(MemorySink()))).done))
    assert done == [True] * 3


def test_an_error_that_escapes_an_operator_on_a_timer_does_not_hang():
    def broken(source):
        return rx.create(lambda _, scheduler: source.subscribe(lambda _: 1 / 0, scheduler=scheduler))

    with pytest.raises(ZeroDivisionError):
        (["a"] | text_block() | ops.delay(0.01) | broken | to_sink(Publisher(MemorySink()))).result(timeout=10)


def test_retry_and_catch_work_on_a_pipeline():
    class Flaky:
        tries = 0

        def __iter__(self):
            self.tries += 1
            return failing(["a"], OSError()) if self.tries < 3 else iter(["b"])

    assert send(from_chunks(Flaky()) | ops.retry(3) | blocks())[0].text == "aab"
    assert send(from_chunks(Flaky()) | ops.catch(from_chunks(["c"])) | blocks())[0].text == "ac"


def test_retrying_a_spent_generator_is_an_error_and_not_a_shorter_answer():
    turn, _ = send(from_chunks(failing(["a"], OSError())) | ops.retry(3) | blocks(), raises=PipelineError)
    assert "read already" in str(turn.exception)
    tries = iter([failing([], OSError()), ["b"]])
    assert send(rx.defer(lambda _: from_chunks(next(tries))).retry(2) | blocks())[0].text == "b"


def test_a_sink_that_fails_on_a_timer_while_another_thread_pushes_does_not_deadlock():
    class FailsSlowly:
        def emit(self, event):
            if event.event == "content_block_delta":
                threading.Thread(target=subject.on_next, args=["b"], daemon=True).start()
                threading.Event().wait(0.1)
                raise BrokenPipeError

    run = (subject := Subject()) | blocks() | coalesce(0.01) | to_sink(Publisher(FailsSlowly()))
    subject.on_next("a")
    with pytest.raises(BrokenPipeError):
        run.result(timeout=10)


async def test_a_source_whose_own_wait_is_cancelled_fails_the_turn():
    async def source():
        yield "a"
        raise asyncio.CancelledError

    with pytest.raises(EssesseyError, match="cut short"):
        await (source() | blocks() | message() | to_sink(Publisher(sink := MemorySink())))
    assert types(sink.events)[-2:] == ["content_block_stop", "error"]


async def test_disposing_from_the_source_ends_the_run():
    async def source():
        yield "a"
        run.dispose()
        await asyncio.Event().wait()

    run = source() | blocks() | to_sink(Publisher(MemorySink()))
    assert (await run).error == "The response was cancelled."


async def test_disposing_does_not_cut_a_close_short():
    closing, source = asyncio.Event(), SdkStream([7])

    async def close():
        closing.set()
        await asyncio.sleep(0.02)
        source.closed += 1

    source.close = close
    run = source | openai_chat() | idle_timeout(9) | to_sink(Publisher(MemorySink()))
    await closing.wait()
    run.dispose()
    await run
    assert source.closed == 1


def test_a_sink_that_fails_on_the_preamble_closes_the_source():
    sink = MemorySink()
    sink.emit = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        from_chunks(source := Endless()) | ops.map(str) | blocks() | message() | to_sink(Publisher(sink))
    assert source.closed == 1


async def test_the_other_sinks_get_an_ending_when_one_fails():
    class Buffers(MemorySink):
        async def drain(self):
            self.sent = self.events.copy()

    with pytest.raises(ConnectionResetError):
        await (["a", "b"] | blocks() | message() | to_sink(Publisher(MultiSink(EmitFails(), other := Buffers()))))
    turn = reassemble(other.sent)
    assert (turn.text, turn.error) == ("a", "The response could not be completed.")


async def test_a_pipeline_may_be_subscribed_from_another_thread():
    run = (
        from_chunks(subject := Subject()) | ops.concat(from_chunks(["a"])) | blocks() | to_sink(Publisher(GatedSink()))
    )
    await asyncio.to_thread(subject.on_completed)
    assert (await run).text == "a"


async def test_one_operator_serves_many_streams_at_once():
    finish = ops.map(str.upper) | blocks() | message()
    runs = [stream([word] * 3) | finish | to_sink(Publisher(MemorySink())) for word in "abc"]
    assert [turn.text for turn in await asyncio.gather(*runs)] == ["AAA", "BBB", "CCC"]


def test_a_string_is_one_chunk_and_a_sink_can_end_an_operator():
    assert ("abc" | (text_block() | to_sink(Publisher(sink := MemorySink())))).result().text == "abc"
    assert len(sink.events) == 3


def test_the_callers_context_reaches_a_sink_on_another_thread():
    request, seen = contextvars.ContextVar("request"), []
    request.set("r1")
    sink = MemorySink()
    sink.emit = lambda _: seen.append(request.get(None))
    (rx.just("a", NewThreadScheduler()) | text_block() | to_sink(Publisher(sink))).result(timeout=10)
    assert seen == ["r1"] * 3


async def test_a_failure_that_nobody_collects_is_logged_without_its_text(logs):
    with pytest.raises(OSError):
        await (stream([OSError("collected")]) | to_sink(Publisher(MemorySink())))
    stream([KeyError("SECRET")]) | to_sink(Publisher(MemorySink()))
    gc.collect()
    await until(lambda: logs)
    assert [(line["log_level"], line["error_type"]) for line in logs] == [("error", "KeyError")]
    assert "SECRET" not in repr(logs)


async def test_a_source_that_fails_to_close_is_an_error():
    source = SdkStream(["a"])
    source.close = lambda: 1 / 0
    run = source | blocks() | to_sink(Publisher(MemorySink()))
    run.dispose()
    with pytest.raises(ZeroDivisionError):
        await run


async def test_idle_timeout_fails_a_quiet_source_but_not_a_slow_client():
    run = (
        (source := SdkStream(["a", "b"]))
        | idle_timeout(0.05)
        | blocks()
        | message()
        | to_sink(Publisher(sink := GatedSink(3)))
    )
    await asyncio.sleep(0.15)
    sink.gate.set()
    with pytest.raises(TimeoutError, match="quiet"):
        await run
    assert (run.turn.text, source.closed, types(sink.events)[-1]) == ("ab", 1, "error")


async def test_paced_leaves_a_pause_between_items():
    items = aiter(["a", "b"] | paced(60))
    assert await anext(items) == "a"
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(items), 0.02)


async def test_a_run_that_is_disposed_in_its_last_drain_was_cancelled():
    run = ["a"] | blocks() | message() | to_sink(Publisher(sink := GatedSink(free=7)))
    await until(lambda: len(sink.events) == 7)
    await asyncio.sleep(0.01)
    run.dispose()
    assert (await run).error == "The response was cancelled."


async def test_a_timer_that_is_due_fires_before_an_operator_that_keeps_items_is_given_more():
    source = SdkStream()
    items = aiter(from_chunks(source) | ops.delay(0))
    await anext(items)
    await items.aclose()
    assert source.pulled < 10


def test_coalesce_sends_in_time_though_the_source_keeps_its_timer_from_firing():
    clock, source, seen = HistoricalScheduler(), Subject(), []
    (source | coalesce(1)).subscribe(seen.append, scheduler=clock)
    for text in "abcd":
        source.on_next(text)
        clock.sleep(2)  # which moves the clock, and runs no timer
    assert seen == [Text("ab"), Text("cd")]


async def test_coalesce_sends_a_large_delta_without_waiting():
    joined = [chunk.text async for chunk in stream(["x" * 32 * 1024] * 4) | coalesce(60)]
    assert [len(text) for text in joined] == [64 * 1024] * 2


@pytest.mark.parametrize("source", [list, stream])
async def test_a_finished_run_is_freed_without_a_collection(source):
    sink = MemorySink()
    kept_sink = weakref.ref(sink)
    gc.disable()
    try:
        await (source(["a"]) | blocks() | message() | to_sink(Publisher(sink)))
        del sink
        assert kept_sink() is None
    finally:
        gc.enable()
