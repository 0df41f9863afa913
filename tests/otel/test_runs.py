"""However a pipeline is run and however it ends, its span has the right parent and children, and it ends."""

import asyncio
import gc
import threading
from contextlib import aclosing
from itertools import product

import httpx
import pytest
import reactivex
from fastapi import FastAPI
from opentelemetry.trace import get_current_span
from reactivex import operators as ops

from essessey_rx import *
from essessey_rx.aio import fallback, idle_timeout
from essessey_rx.resume import MemoryStore, Streams
from essessey_rx.web import SSEResponse
from tests.helpers import SdkStream, failing, stream, until
from tests.servers import serving

STOPPED = [("chat", "cancelled", None)]
SHAPES = {
    "alone": lambda source: source,
    "fallback": fallback,
    "async operator": lambda source: source | idle_timeout(60),
    "Rx operator": lambda source: from_chunks(source) | ops.map(lambda item: item),
}
each_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


def reading(otel):
    for word in "ab":
        otel.mark("read")
        yield word


async def reading_async(otel):
    for word in reading(otel):
        yield word


def iterate(pipeline, consume):
    for item in pipeline:
        consume(item)


async def iterate_async(pipeline, consume):
    async for item in pipeline:
        consume(item)


def subscribe(pipeline, consume):
    pipeline.subscribe(consume)


def into_sink(pipeline, consume):
    class Sink:
        def emit(self, event):
            consume(event)

    return pipeline | blocks() | to_sink(Publisher(Sink()), on_turn=consume)


def check_parents(otel, consumers_spans):
    assert otel.tree() == [("request", [("chat", ["read", "read"])])]
    assert {span.name for span in consumers_spans} == {"request"}


@pytest.mark.parametrize(
    ("shape", "run"), [*product(["alone", "Rx operator"], [iterate, into_sink]), ("alone", subscribe)]
)
def test_the_span_is_current_for_a_sync_source_and_not_for_its_consumer(otel, shape, run):
    pipeline, seen = SHAPES[shape](reading(otel)) | otel.traced, []
    with otel.span("request"):
        run(pipeline, lambda _: seen.append(get_current_span()))
        check = [*seen, get_current_span()]
    check_parents(otel, check)


@each_shape
@pytest.mark.parametrize("run", [iterate_async, into_sink])
@pytest.mark.parametrize("source", [reading_async, reading])
async def test_the_span_is_current_for_a_source_on_the_loop_or_a_thread_and_not_for_its_consumer(
    otel, source, shape, run
):
    pipeline, seen = shape(source(otel)) | otel.traced, []
    with otel.span("request"):
        await run(pipeline, lambda _: seen.append(get_current_span()))
        check = [*seen, get_current_span()]
    check_parents(otel, check)


@each_shape
async def test_a_failure_of_the_source_fails_the_span(otel, shape):
    with pytest.raises(OSError):
        await (shape(stream(["a", OSError("secret")])) | otel.traced | blocks() | message() | to_turn())
    assert otel.endings() == [("chat", "error", "OSError")]
    assert "secret" not in otel.exported_text()


def test_a_failure_of_a_sync_source_fails_the_span(otel):
    with pytest.raises(OSError):
        list(failing([Finish("end_turn")], OSError()) | otel.traced)
    assert otel.endings() == [("chat", "error", "OSError")]


@each_shape
async def test_a_failure_downstream_fails_the_span(otel, shape):
    with pytest.raises(ZeroDivisionError):
        await into_sink(shape(SdkStream(["a"])) | otel.traced, lambda _: 1 / 0)
    await until(lambda: otel.spans)
    assert otel.endings() == [("chat", "error", "ZeroDivisionError")]


@each_shape
async def test_a_stop_downstream_is_no_error(otel, shape):
    turn = await (shape(SdkStream(["a", "STOP"])) | otel.traced | stop_at("STOP") | blocks() | to_turn())
    await until(lambda: otel.spans)
    assert (turn.text, otel.endings()) == ("a", STOPPED)


@each_shape
@pytest.mark.parametrize("after_items", [0, 1])
async def test_a_disposed_run_is_no_error(otel, shape, after_items):
    source = SdkStream(["a"])
    run = shape(source) | otel.traced | blocks() | to_turn()
    await until(lambda: source.pulled >= after_items)
    run.dispose()
    await run
    await until(lambda: otel.spans)
    assert otel.endings() == STOPPED


@each_shape
async def test_a_cancelled_reader_is_no_error(otel, shape):
    seen = []
    task = asyncio.create_task(iterate_async(shape(SdkStream(["a"])) | otel.traced, seen.append))
    await until(lambda: seen)
    task.cancel()
    await asyncio.wait([task])
    assert otel.endings() == STOPPED


@each_shape
async def test_an_abandoned_async_iterator_ends_its_span(otel, shape):
    source = SdkStream()
    async for _ in shape(source) | otel.traced:
        break
    gc.collect()
    await until(lambda: otel.spans and source.closed)
    assert otel.endings() == STOPPED


def test_an_abandoned_iterator_ends_its_span_and_leaves_it_current_nowhere(otel):
    iterator = iter(["a", "b"] | otel.traced)
    assert next(iterator) == "a"
    del iterator
    assert (otel.endings(), get_current_span().is_recording()) == (STOPPED, False)


async def test_a_source_that_is_closed_inside_a_span_of_its_own_leaves_ours_current_nowhere(otel):
    async def source():
        with otel.span("own"):
            yield "a"

    with otel.span("request") as request:
        async with aclosing(aiter(source() | otel.traced)) as items:
            assert (await anext(items), get_current_span()) == ("a", request)
        assert get_current_span() is request
    assert otel.tree() == [("request", [("chat", ["own"])])]


def test_an_observable_may_push_from_another_thread(otel):
    subject = reactivex.Subject()
    with otel.span("request"):
        run = subject | otel.traced | blocks() | to_turn()
    threading.Thread(target=lambda: (subject.on_next("a"), subject.on_completed())).start()
    assert (run.result(20).text, otel.tree()) == ("a", [("request", ["chat"])])


def test_a_pipeline_that_never_runs_has_no_span(otel):
    SSEResponse(fallback(["a"]) | otel.traced | blocks() | message())
    assert otel.started == []


def test_a_run_that_cannot_start_fails_its_span(otel):
    with pytest.raises(PipelineError, match="event loop"):
        stream(["a"]) | otel.traced | blocks() | to_turn()
    assert otel.endings() == [("chat", "error", "PipelineError")]


async def test_a_client_that_disconnects_is_no_error(otel):
    app = FastAPI()
    app.get("/")(lambda: SSEResponse(SdkStream(["Hi"]) | otel.traced | blocks() | message()))

    async def instrumented(scope, receive, send):
        with otel.span("request"):
            await app(scope, receive, send)

    with serving(instrumented) as url:
        async with httpx.AsyncClient(trust_env=False) as client, client.stream("GET", url) as response:
            async for line in response.aiter_lines():
                if "Hi" in line:
                    break
        await until(lambda: len(otel.spans) >= 2)
    assert (otel.tree(), otel.endings()[1:]) == ([("request", ["chat"])], STOPPED)


async def test_a_resumable_stream_keeps_its_parent_after_the_request_and_stops_with_no_error(otel):
    streams, gate = Streams(MemoryStore()), asyncio.Event()

    async def source():
        await gate.wait()
        otel.mark("read")
        yield "Hi"
        await asyncio.Event().wait()

    with otel.span("request"):
        await streams.start("s", source | otel.traced | blocks() | message(), on_turn=lambda _: otel.mark("save"))
    gate.set()
    await until(lambda: len(otel.spans) == 2)
    assert await streams.cancel("s")
    await streams.aclose()
    assert otel.tree() == [("request", [("chat", ["read"]), "save"])]
    assert otel.endings()[1] == STOPPED[0]
