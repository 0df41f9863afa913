"""However a run is cut short, its client gets one ending, its source is closed, and no task or secret is left."""

import asyncio
import gc
import threading
from contextlib import asynccontextmanager, suppress
from functools import cache
from random import Random

import aiostream
import anyio
import pytest
import reactivex as rx
from reactivex import operators as ops

from essessey_rx import *
from essessey_rx._formats.table import DIALECTS
from essessey_rx._marbles.clock import run_virtually
from essessey_rx._sending.outbox import Outbox
from essessey_rx._sending.serving import start_job
from essessey_rx.aio import fallback, idle_timeout, merge_chunks, paced, race, recover, tool_rounds
from tests.helpers import TURN, Failure, GatedSink, SdkStream, failing, payloads, send, types, until


async def passing(chunks):
    async for chunk in chunks:
        yield chunk


class Same:
    async def write(self, text):
        return text

    def flush(self):
        return ""


BETWEEN = {
    "nothing": from_chunks,
    "map": lambda source: from_chunks(source) | ops.map(lambda item: item),
    "idle_timeout": lambda source: source | idle_timeout(60),
    "generator": lambda source: from_chunks(source) | passing,
    "rewrite": lambda source: source | rewrite(Same),
    "smooth": lambda source: source | smooth(0.0001),
    "stop_on": lambda source: source | stop_on(asyncio.Event()),
    "fallback": fallback,
    "race": race,
    "recover": lambda source: source | recover(lambda *_: [], when=lambda _: False),
    "merge_chunks": lambda source: merge_chunks([], source),
}
between = pytest.mark.parametrize("between", BETWEEN.values(), ids=BETWEEN)


async def in_asyncio_timeout(arm):
    async with asyncio.timeout(None) as deadline:
        arm(lambda: deadline.reschedule(0))
        async for item in SdkStream():
            yield item


async def in_anyio_timeout(arm):
    with anyio.fail_after(60) as scope:
        arm(lambda: setattr(scope, "deadline", 0))
        async for item in SdkStream():
            yield item


async def expire_during_a_send(source):
    expire, sink = [], GatedSink(free=5)
    run = source(expire.append) | blocks() | message() | to_sink(Publisher(sink))
    await until(lambda: len(sink.events) >= 5)
    expire[0]()
    await asyncio.sleep(0.01)
    sink.gate.set()
    with pytest.raises(Exception) as caught:
        await run
    assert (run.turn.exception, types(sink.events)[-2:]) == (caught.value, ["content_block_stop", "error"])
    return caught.value


@between
@pytest.mark.parametrize("source", [in_asyncio_timeout, in_anyio_timeout])
async def test_a_sources_deadline_that_falls_during_a_send_is_the_cause(source, between):
    assert isinstance(await expire_during_a_send(lambda arm: between(source(arm))), TimeoutError)


async def test_a_sources_deadline_that_falls_while_an_operator_waits_is_the_cause():
    async def source():
        async with asyncio.timeout(0.01):
            async for item in SdkStream():
                yield item

    with pytest.raises(TimeoutError):
        await (source() | paced(60) | blocks() | to_sink(Publisher(MemorySink())))


async def test_a_deadline_deep_inside_the_source_still_ends_in_an_error():
    assert "timeout in a generator" in str(await expire_during_a_send(lambda arm: passing(in_asyncio_timeout(arm))))


async def test_a_source_may_go_on_after_its_deadline():
    async def source():
        try:
            async with asyncio.timeout(0):
                yield "a"
        except TimeoutError:
            yield ", and no more"

    assert (await (source() | blocks() | to_sink(Publisher(GatedSink())))).text == "a, and no more"


async def test_a_run_whose_task_is_cancelled_from_outside_says_so():
    run = (source := SdkStream(["a"])) | blocks() | message() | to_sink(Publisher(sink := MemorySink()))
    await until(lambda: source.pulled)
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()
    assert (await run).error == reassemble(sink.events).error == "The response was cancelled."
    assert source.closed == 1


def errors_in(logs):
    return [line for line in logs if line["log_level"] == "error"]


def group():
    return BaseExceptionGroup("SECRET", [Failure("SECRET"), asyncio.CancelledError()])


async def failing_async(items, error):
    for item in items:
        yield item
    raise error


@between
@pytest.mark.parametrize("source", [failing, failing_async])
@pytest.mark.parametrize("error", [group, lambda: Failure("SECRET")])
async def test_a_failure_that_is_no_exception_is_a_failure(source, error, between, logs):
    error, turns = error(), []
    between(source(["a"], error)) | blocks() | message() | to_sink(Publisher(sink := GatedSink()), on_turn=turns.append)
    await until(lambda: errors_in(logs))
    assert (turns[0].text, turns[0].exception, types(sink.events)[-1]) == ("a", error, "error")
    assert [line["error_type"] for line in errors_in(logs)] == [type(error).__name__]
    assert "SECRET" not in repr(logs)


@pytest.mark.parametrize("kind", [iter, rx.from_iterable])
def test_a_base_exception_group_ends_a_sync_run_too(kind):
    with pytest.raises(BaseExceptionGroup):
        kind(failing(["a"], group())) | blocks() | message() | to_sink(Publisher(sink := MemorySink()))
    assert types(sink.events)[-1] == "error"


def test_an_interrupt_is_passed_on_and_is_no_success():
    turns = []
    with pytest.raises(KeyboardInterrupt):
        failing(["a"], KeyboardInterrupt()) | blocks() | to_sink(Publisher(MemorySink()), on_turn=turns.append)
    assert turns[0].error == "The response was cancelled."


async def in_task_group(child):
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(child())
        while True:
            yield "x"


@between
async def test_a_task_group_in_the_source_may_fail_during_a_send(between):
    def source(arm):
        arm((go := asyncio.Event()).set)

        async def child():
            await go.wait()
            raise KeyError("SECRET")

        return between(in_task_group(child))

    assert isinstance((await expire_during_a_send(source)).exceptions[0], KeyError)


@pytest.mark.parametrize("fails", [False, True])
async def test_closing_a_source_inside_its_task_group_keeps_only_real_failures(fails):
    async def child():
        try:
            await asyncio.Event().wait()
        finally:
            if fails:
                raise KeyError("SECRET")

    run = in_task_group(child) | blocks() | to_sink(Publisher(sink := GatedSink(free=3)))
    await until(lambda: len(sink.events) >= 3)
    run.dispose()
    await asyncio.gather(run, return_exceptions=True)
    assert [type(error) for error in getattr(run.turn.exception, "exceptions", [])] == [KeyError] * fails


@pytest.mark.parametrize("sink", [MemorySink, GatedSink])
async def test_a_close_that_fails_behind_a_stock_operator_is_logged(sink, logs):
    class Source(list):
        def close(self):
            raise KeyError("SECRET")

    source = Source("ab") if sink is MemorySink else SdkStream()
    source.close = Source().close
    await (from_chunks(source) | ops.take(1) | blocks() | to_sink(Publisher(sink())))
    assert [(line["event"], line["error_type"]) for line in errors_in(logs)] == [("source failed to close", "KeyError")]


async def test_a_close_that_fails_after_the_run_is_logged_without_its_text(logs, caplog, monkeypatch):
    monkeypatch.setattr("essessey_rx._engine.blocking._SECONDS_TO_WAIT_FOR_THREAD", 0.01)
    blocked, release = threading.Event(), threading.Event()

    def source():
        try:
            blocked.set()
            release.wait(20)
            yield "a"
        finally:
            raise KeyError("SECRET")

    run = source() | blocks() | to_sink(Publisher(GatedSink()))
    await until(blocked.is_set)
    run.dispose()
    await run
    release.set()
    await until(lambda: errors_in(logs))
    gc.collect()
    assert [(line["event"], line["error_type"]) for line in errors_in(logs)] == [("source failed to close", "KeyError")]
    assert "SECRET" not in repr(logs) + caplog.text


@between
async def test_a_source_that_never_waits_lets_other_tasks_run(between):
    asyncio.get_running_loop().call_soon((turned := asyncio.Event()).set)
    items = aiter(between(source := SdkStream()))
    while not turned.is_set():
        await anext(items)
        assert source.pulled < 2000
    await items.aclose()


class Script:
    """Counts a run's steps (pulls, emits and drains), and strikes at the chosen one."""

    def __init__(self, strike_at, strike):
        self.left, self.strike, self.struck = strike_at, strike, None
        self.opened = self.closed = 0

    def step(self, place):
        self.left -= 1
        if self.left == -1:
            self.struck = place
            self.strike()

    def items(self):
        self.opened += 1
        try:
            for item in TURN:
                self.step("source")
                yield item
            self.step("source")
        finally:
            self.closed += 1

    async def async_items(self):
        items = self.items()
        try:
            for item in items:
                await asyncio.sleep(0)
                yield item
        finally:
            items.close()


class Manager:
    def __init__(self, script):
        self.script = script

    async def __aenter__(self):
        self.script.step("source")
        self.script.opened += 1
        return self.script.async_items()

    async def __aexit__(self, *_):
        self.script.closed += 1


class ScriptedSink(MemorySink):
    def __init__(self, script):
        super().__init__()
        self.script = script

    def emit(self, event):
        self.script.step("sink")
        super().emit(event)


class DrainedSink(ScriptedSink):
    async def drain(self):
        self.script.step("sink")
        await asyncio.sleep(0)


async def give(script):
    script.step("source")
    return script.async_items()


SOURCES = {
    "generator": Script.items,
    "async": Script.async_items,
    "aiostream": lambda script: aiostream.stream.iterate(script.async_items()),
    "observable": lambda script: rx.defer(lambda _: from_chunks(script.items())),
    "function": lambda script: lambda: script.async_items(),
    "awaitable": give,
    "manager": Manager,
}


@cache
def last_frames(dialect):
    """The frames that only an ending has, taken from a whole stream and a failed one."""
    whole, failed = send([] | message(), dialect), send(failing([], OSError()) | message(), dialect, raises=OSError)
    return {mark(events) for _, events in (whole, failed)}


def endings(events, dialect):
    return sum(mark([event]) in last_frames(dialect) for event in events)


def mark(events):
    return types(events)[-1] if "type" in payloads(events)[-1] else "error" in payloads(events)[-1]


async def run_script(source, sink, dialect, between, strike_at, how):
    loop, jobs = asyncio.get_running_loop(), []

    def strike():
        if how == "fail":
            raise OSError("struck")
        loop.call_soon_threadsafe(lambda: getattr(jobs[0], how)())

    script = Script(strike_at, strike)
    sink = sink(script)
    jobs.append(start_job(between(source(script)) | blocks() | message(), sink, Outbox(len), dialect, "the test"))
    await jobs[0].wait()
    return script, jobs[0].turn, sink.events


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("sink", [ScriptedSink, DrainedSink])
@pytest.mark.parametrize("source", SOURCES)
async def test_a_failure_or_cancel_at_any_step_leaves_one_ending_and_nothing_open(source, sink, dialect):
    random = Random(f"{source} {sink.__name__} {dialect}")
    for how in "fail", "cancel", "stop":
        for step in range(1000):
            between = random.choice(list(BETWEEN))
            script, turn, events = await run_script(SOURCES[source], sink, dialect, BETWEEN[between], step, how)
            case = how, step, between
            assert script.closed == script.opened, case
            assert asyncio.all_tasks() == {asyncio.current_task()}, case
            count = endings(events, dialect)
            if how == "fail" and script.struck:
                assert str(turn.exception) == "struck", case
            if how == "stop" or (how, script.struck) == ("fail", "sink"):
                assert count == 1 or (count == 0 and turn.error), case
            else:
                assert count == 1, case
            if count:
                assert endings(events[-1:], dialect) == 1, case
            if script.struck is None:
                assert step > len(TURN) and turn.error is None
                break


@pytest.mark.parametrize("compose", [from_chunks, race, merge_chunks, smooth(), coalesce(1), idle_timeout(60)])
async def test_a_source_is_closed_though_anyio_repeats_its_cancel(compose):
    """Starlette's StreamingResponse reads in such a scope."""
    source = SdkStream(["a "])
    with anyio.CancelScope() as scope:
        asyncio.get_running_loop().call_later(0.01, scope.cancel)
        async for _ in compose(source) | blocks():
            pass
    assert (source.closed, asyncio.all_tasks()) == (1, {asyncio.current_task()})


async def read_in_a_run(source):
    await (source | blocks() | to_turn())


async def read_in_a_loop(source):
    async for _ in source:
        pass


@pytest.mark.parametrize("between", [*BETWEEN.values(), paced(0.001), lambda source: tool_rounds(lambda _: source, {})])
@pytest.mark.parametrize("read", [read_in_a_run, read_in_a_loop])
@pytest.mark.parametrize("is_manager", [True, False])
async def test_a_cancel_does_not_cut_the_closing_of_a_source_short(between, read, is_manager):
    closing, tasks = asyncio.Event(), []

    async def source():
        tasks.append(asyncio.current_task())
        try:
            yield ["Hi"] if is_manager else "Hi END"
        finally:
            closing.set()
            await asyncio.sleep(0)
            await asyncio.sleep(0.02)
            tasks.append(asyncio.current_task())

    pipeline = from_chunks(asynccontextmanager(source)()) if is_manager else source() | stop_at("END")
    reading = asyncio.create_task(read(between(pipeline)))
    await closing.wait()
    reading.cancel()
    await asyncio.wait([reading])
    await until(lambda: len(tasks) == 2, seconds=2)
    assert reading.cancelled()
    assert tasks[0] is tasks[1]


@pytest.mark.parametrize(("own_timeout", "ends_at"), [(None, 1.5), (0.25, 0.25), (0.75, 0.75)])
def test_an_exit_that_hangs_gets_a_second_after_a_cancel_and_its_own_timeout_at_once(own_timeout, ends_at):
    @asynccontextmanager
    async def source():
        yield ["Hi"]
        with suppress(TimeoutError):
            async with asyncio.timeout(own_timeout):
                await asyncio.sleep(60)

    async def main(_):
        began = (loop := asyncio.get_running_loop()).time()
        with suppress(TimeoutError):
            await read_in_a_loop(source() | idle_timeout(0.5))
        return loop.time() - began

    assert run_virtually(main) == pytest.approx(ends_at)
