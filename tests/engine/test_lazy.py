"""Sources that are opened when the run starts, and functions that wrap a pipeline."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from unittest.mock import MagicMock

import aiostream
import anthropic
import openai
import pytest
from pydantic import BaseModel
from reactivex import operators as ops

from essessey_rx import *
from tests.helpers import GatedSink, SdkStream, failing, send, stream, types, until
from tests.scripted_provider import make_app, sse
from tests.servers import serving


async def text_of(pipeline, sink=MemorySink):
    return (await (pipeline | blocks() | to_sink(Publisher(sink())))).text


def generator():
    yield "a"


async def async_generator():
    yield "a"


async def request():
    return stream(["a"])


@contextmanager
def manager():
    yield ["a"]


@asynccontextmanager
async def async_manager():
    yield stream(["a"])


SYNC = [generator, manager, lambda: "a", lambda *, word="a": [word], partial(iter, ["a"]), lambda: ["a"] | think_tags()]
ASYNC = [async_generator, request, async_manager, lambda: request(), lambda: stream(["a"]) | think_tags()]


@pytest.mark.parametrize("function", SYNC)
def test_a_function_is_called_for_each_read_with_no_loop(function):
    pipeline = function | blocks()
    assert [send(pipeline)[0].text, reassemble(pipeline).text, reassemble(pipeline.to_list().run()).text] == ["a"] * 3


@pytest.mark.parametrize("function", SYNC + ASYNC)
async def test_a_function_is_called_for_each_read_on_a_loop(function):
    pipeline = from_chunks(function)
    assert await text_of(pipeline) == await text_of(pipeline | ops.map(lambda item: item), GatedSink) == "a"
    assert reassemble([event async for event in pipeline | blocks()]).text == "a"


@pytest.mark.parametrize("function", ASYNC)
def test_a_function_that_gives_an_async_source_needs_a_loop(function):
    with pytest.raises(PipelineError, match="running event loop"):
        function | blocks() | to_sink(Publisher(MemorySink()))


def test_a_function_that_takes_an_argument_is_still_an_operator():
    for first in ops.map(str.upper), lambda source=None: source.map(str.upper), lambda *args: args[0].map(str.upper):
        assert send(["a"] | (first | blocks()))[0].text == "A"


def test_a_function_can_be_retried():
    tries = iter([failing([], OSError()), ["b"]])
    assert send(from_chunks(lambda: next(tries)) | ops.retry(2) | blocks())[0].text == "b"


async def test_an_awaitable_is_read_once():
    pipeline = from_chunks(request())
    assert await text_of(asyncio.ensure_future(request())) == await text_of(pipeline) == "a"
    with pytest.raises(PipelineError, match="awaited already"):
        await text_of(pipeline)


@pytest.mark.parametrize(("function", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: None, PipelineError)])
async def test_a_failure_to_open_ends_the_message(function, error):
    with pytest.raises(error):
        await (function | message() | to_sink(Publisher(sink := MemorySink())))
    assert types(sink.events) == ["message_start", "ping", "error"]


async def test_a_run_that_is_disposed_at_once_opens_nothing_and_leaves_nothing():
    calls, task = [], asyncio.ensure_future(asyncio.Event().wait())
    for source in lambda: calls.append(1), request(), task:
        run = source | blocks() | to_sink(Publisher(MemorySink()))
        run.dispose()
        await run
    assert (calls, task.cancelled()) == ([], True)


@pytest.mark.parametrize("managed", [False, True])
@pytest.mark.parametrize("soon", [False, True])
async def test_a_request_that_blocks_stalls_nothing_and_is_closed_when_it_returns_too_late(managed, soon, monkeypatch):
    monkeypatch.setattr("essessey_rx._engine.blocking._SECONDS_TO_WAIT_FOR_THREAD", 20 if soon else 0.01)
    asked, answer, closed = threading.Event(), threading.Event(), threading.Event()

    class Response(list):
        close = closed.set

    def ask():
        asked.set()
        answer.wait(20)
        return Response()

    @contextmanager
    def asking():
        yield ask()
        closed.set()

    run = (asking() if managed else ask) | blocks() | to_sink(Publisher(GatedSink()))
    await until(asked.is_set)
    run.dispose()
    if soon:
        answer.set()
    await run
    assert closed.is_set() == soon
    answer.set()
    await until(closed.is_set)


@pytest.fixture(scope="module")
def provider():
    app = make_app(requests := [])

    @app.post("/whole/chat/completions")
    def with_all_that_the_sdks_helper_needs():
        requests.append(None)
        choice = {"index": 0, "delta": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
        return sse([{"object": "chat.completion.chunk", "choices": [choice], "usage": {"completion_tokens": 5}}])

    with serving(app) as url:
        yield url, requests


def sdk_manager(client, url):
    ask = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    if "Anthropic" in client.__name__:
        client = client(base_url=url, api_key="k")
        return client, client.messages.stream(max_tokens=9, **ask), anthropic_messages()
    client = client(base_url=f"{url}/whole", api_key="k")
    return client, client.chat.completions.stream(**ask), openai_chat()


@pytest.mark.parametrize("client", [anthropic.Anthropic, openai.OpenAI])
def test_a_sync_sdks_manager_is_entered_when_the_run_starts(provider, client):
    url, requests = provider
    client, manager, read = sdk_manager(client, url)
    with client:
        pipeline, before = manager | read | blocks(), len(requests)
        assert send(pipeline)[0].output_tokens == 5
    assert len(requests) == before + 1


@pytest.mark.parametrize("client", [anthropic.Anthropic, openai.OpenAI, anthropic.AsyncAnthropic, openai.AsyncOpenAI])
@pytest.mark.parametrize("events", [0, 1, 1000])
async def test_an_sdks_manager_is_left_however_the_run_ends(provider, client, events):
    client, manager, read = sdk_manager(client, provider[0])
    run = manager | read | blocks() | to_sink(Publisher(sink := GatedSink(free=events)))
    await until(lambda: run.done or len(sink.events) >= events)
    run.dispose()
    assert bool((await run).stop_reason) == (events == 1000)
    entered = next(value for name, value in vars(manager).items() if name.endswith("__stream"))
    assert (entered._raw_stream.response.is_closed) if events else entered is None
    if closing := client.close():
        await closing


class Both:
    def __init__(self):
        self.closed = []

    def __iter__(self):
        yield "sync"

    async def __aiter__(self):
        yield "async"

    def close(self):
        self.closed.append("sync")

    async def aclose(self):
        self.closed.append("async")


@pytest.mark.parametrize("between", [think_tags(), ops.map(str)])
def test_what_is_both_sync_and_async_serves_either_reader(between):
    pipeline = from_chunks(source := Both()) | between | blocks()

    async def on_a_loop():
        return [reassemble(pipeline), reassemble([event async for event in pipeline]), await (pipeline | to_memory)]

    to_memory = to_sink(Publisher(MemorySink()))
    turns = [reassemble(pipeline), send(pipeline)[0], *asyncio.run(on_a_loop())]
    assert [turn.text for turn in turns] == source.closed == ["sync", "sync", "sync", "async", "async"]


def test_a_wrapper_around_an_async_stream_is_still_refused_by_for():
    (source := Both()).completion_stream = SdkStream()
    with pytest.raises(PipelineError, match="async for"):
        iter(source | blocks())


async def test_a_wrapper_around_a_sync_stream_is_read_on_a_thread():
    (source := Both()).completion_stream = iter([])
    assert await text_of(source) == "sync"


async def upper(chunks):
    async for chunk in chunks:
        yield chunk.upper()


WRAPPERS = [upper, lambda chunks: upper(chunks), aiostream.pipe.map(str.upper)]


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("steps", range(6))
async def test_disposing_closes_the_source_behind_an_async_operator(wrapper, steps):
    run = from_chunks(source := SdkStream()) | wrapper | blocks() | to_sink(Publisher(GatedSink()))
    for _ in range(steps):
        await asyncio.sleep(0)
    run.dispose()
    await run
    assert source.closed == 1


@pytest.mark.parametrize("wrapper", WRAPPERS)
async def test_a_pipeline_with_an_async_operator_is_read_again_if_its_source_can_be(wrapper):
    pipeline = from_chunks(["a", "b"]) | wrapper
    assert [await text_of(pipeline), await text_of(pipeline)] == ["AB", "AB"]
    pipeline = from_chunks(stream(["a"])) | wrapper
    assert await text_of(pipeline) == "A"
    with pytest.raises(PipelineError, match="read already"):
        await text_of(pipeline)


async def test_an_async_operator_that_stops_early_closes_the_source():
    async def first(chunks):
        yield await anext(aiter(chunks))

    assert (await text_of(from_chunks(source := SdkStream()) | first), source.closed) == ("x", 1)


def test_an_operator_from_a_package_with_a_name_like_ours_works():
    def shout(source):
        return source.map(str.upper)

    shout.__module__ = "essessey_rx_contrib.text"
    assert send(from_chunks(["a"]) | shout | blocks())[0].text == "A"


async def test_a_pydantic_model_is_one_item_unless_it_is_a_stream_and_a_mock_is_a_stream():
    class Whole(BaseModel):
        text: str

    class Pieces(Whole):
        def __iter__(self):
            return iter(self.text)

    (mock := MagicMock()).__aiter__.return_value = "ab"
    assert list(from_chunks(Whole(text="ab"))) == [Whole(text="ab")]
    assert list(from_chunks(Pieces(text="ab"))) == [item async for item in from_chunks(mock)] == ["a", "b"]
