"""Tools that report as they go."""

import asyncio
import threading
from contextlib import closing

import pytest

from essessey_rx import *
from essessey_rx.aio import Tool, tool_rounds
from tests.aio.test_rounds import start
from tests.helpers import stream, until

SOURCE = Citation("https://example.com", "Example")


def calling(tools, **settings):
    calls = [ToolCall(name, name) for name in tools]
    return tool_rounds(lambda rounds: [] if rounds else calls, tools, **settings)


def is_told(chunk):
    return isinstance(chunk, ToolProgress | ToolResult | Citation | DataPart | MessageMetadata)


async def told(tools, **settings):
    return [chunk async for chunk in calling(tools, **settings) if is_told(chunk)]


def plain(values):
    yield from values


@pytest.mark.parametrize("generator", [plain, stream])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["a", {"n": 1}], [ToolProgress("f", "a"), ToolProgress("f", {"n": 1}), ToolResult("f", '{"n":1}')]),
        (["a", SOURCE], [ToolProgress("f", "a"), SOURCE, ToolResult("f", "a")]),
        (
            [DataPart("d", 1), MessageMetadata({"k": 2})],
            [DataPart("d", 1), MessageMetadata({"k": 2}), ToolResult("f", "null")],
        ),
        ([0, ToolResult("other", "no", True)], [ToolProgress("f", 0), ToolResult("f", "no", True)]),
        (["a", ToolProgress("other", "b")], [ToolProgress("f", "a"), ToolProgress("f", "b"), ToolResult("f", "a")]),
        (["a", object()], [ToolProgress("f", "a"), ToolResult("f", "The tool failed with PipelineError.", True)]),
    ],
)
async def test_what_a_generator_yields(generator, values, expected):
    assert await told({"f": lambda: generator(values)}) == expected


@pytest.mark.parametrize(
    ("returned", "result"),
    [("b", ToolResult("f", "b")), (0, ToolResult("f", "0")), (ToolResult("", "no", True), ToolResult("f", "no", True))],
)
async def test_what_a_generator_returns_is_its_result_and_no_progress(returned, result):
    def tool():
        yield "a"
        return returned

    assert await told({"f": tool}) == [ToolProgress("f", "a"), result]


async def test_the_model_gets_the_result_and_the_turn_keeps_the_citation():
    run, rounds = start([[ToolCall("a", "f")], ["Done"]], {"f": lambda: plain(["half", SOURCE, "all"])})
    turn = await run
    assert rounds[0].results == [ToolResult("a", "all")]
    assert [part for part in turn.parts if not isinstance(part, Block)] == [SOURCE]


async def test_progress_is_sent_while_the_tool_and_an_earlier_one_still_run():
    heard = threading.Event()

    def second():
        yield "started"
        yield heard.wait(10)  # so this must be off the loop

    results = []
    async for chunk in calling({"first": lambda: heard.wait(10), "second": second}):
        if chunk == ToolProgress("second", "started"):
            heard.set()
        results += [chunk.content] if isinstance(chunk, ToolResult) else []
    assert results == ["true", "true"]


async def test_a_generator_that_raises_gives_an_error_and_not_its_progress():
    chunks = await told({"f": lambda: stream(["half", ValueError("SECRET")])})
    assert chunks == [ToolProgress("f", "half"), ToolResult("f", "The tool failed with ValueError.", True)]


@pytest.fixture(params=["sync", "async"])
def endless(request):
    """A tool that yields for ever, and the list that it adds to as it yields and when it is closed."""
    states = []

    def sync():
        try:
            while True:
                states.append("yielded")
                yield "more"
        finally:
            states.append("closed")

    async def asynchronous():
        with closing(sync()) as values:
            for value in values:
                yield value

    return sync if request.param == "sync" else asynchronous, states


async def test_a_timeout_closes_the_generator(endless):
    tool, states = endless
    chunks = await told({"f": Tool(tool, timeout=0.3)}, timeout=60)
    assert chunks[-1] == ToolResult("f", "The tool did not finish within 0.3 s.", True)
    await until(lambda: "closed" in states)


async def test_a_cancel_closes_the_generator(endless):
    tool, states = endless
    run = calling({"f": tool}) | blocks() | message() | to_sink(Publisher(MemorySink()))
    await until(lambda: len(states) > 2)
    run.dispose()
    assert [block.type for block in (await run).blocks] == ["tool_use"]
    await until(lambda: "closed" in states)


async def test_a_slow_reader_holds_the_generator_back():
    yielded = []

    async def tool():
        for number in range(100):
            yielded.append(number)
            yield number

    async for chunk in calling({"f": tool}):
        if chunk == ToolProgress("f", 0):
            await asyncio.sleep(0.05)
            ahead = len(yielded)
    assert (ahead, len(yielded)) == (1, 100)


async def test_progress_never_follows_its_result():
    """`useChat` would put it in the result's place."""
    reader_is_busy, has_timed_out = asyncio.Event(), asyncio.Event()

    async def late():
        try:
            await reader_is_busy.wait()
            yield "late"
        finally:
            has_timed_out.set()

    chunks = []
    async for chunk in calling({"late": Tool(late, timeout=0.2), "other": lambda: stream(["a", "b"], 0.01)}):
        chunks += [chunk] if is_told(chunk) and chunk.id == "late" else []
        if chunk == ToolProgress("other", "a"):
            reader_is_busy.set()
            await has_timed_out.wait()
            await asyncio.sleep(0.02)
    assert chunks == [ToolResult("late", "The tool did not finish within 0.2 s.", True)]
