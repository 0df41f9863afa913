import asyncio
import json
import time
from itertools import pairwise
from pathlib import Path

from essessey_rx import MemorySink, Publisher, Thinking, ToolCall, ToolResult, to_sink
from essessey_rx._formats.table import PROVIDERS

ROOT = Path(__file__).parent.parent
PROVIDER_OPERATORS = {name: provider.operator for name, provider in PROVIDERS.items()}
TURN = [
    Thinking("Need the weather."),
    "Checking ",
    "both, café 🚀.",
    ToolCall("a", "weather", {"city": "Paris"}),
    ToolCall("b", "weather", {"city": "Oslo"}),
    ToolResult("a", "18 C"),
    ToolResult("b", "down", is_error=True),
    "Line one\r\nline two\u2028.",
]


def send(pipeline, dialect="essessey", *, raises=None, may_raise=()):
    """Run a synchronous pipeline, and give its Turn and its events.

    The run must end well, unless the caller names the error that it `raises`, or one that it `may_raise`.
    """
    sink, turns, raised = MemorySink(), [], None
    expected = raises or may_raise
    try:
        pipeline | to_sink(Publisher(sink, dialect=dialect), on_turn=turns.append)
    except expected as error:
        raised = error
    [turn] = turns
    assert turn.exception is raised
    assert raised or not raises, f"the run did not raise {raises}"
    return turn, sink.events


def payloads(events):
    return [json.loads(event.data) if event.data != b"[DONE]" else {"type": "[DONE]"} for event in events]


def types(events):
    return [payload.get("type") or ("error" if "error" in payload else "chunk") for payload in payloads(events)]


def contents(turn):
    return [(block.type, block.text) for block in turn.blocks]


def cut(whole, random, pieces=8):
    edges = sorted([0, len(whole), *(random.randint(0, len(whole)) for _ in range(pieces))])
    return [whole[start:end] for start, end in pairwise(edges)]


async def stream(items, pause=0):
    for item in items:
        await asyncio.sleep(pause)
        if isinstance(item, Exception):
            raise item
        yield item


def failing(items, error):
    yield from items
    raise error


async def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.005)


class SdkStream:
    """Like an SDK's stream: closing its iterator is not enough. After `items` it hangs, or else repeats for ever."""

    def __init__(self, items=None):
        self.items, self.pulled, self.closed = items, 0, 0

    async def __aiter__(self):
        while self.items is None or self.pulled < len(self.items):
            self.pulled += 1
            yield "x" if self.items is None else self.items[self.pulled - 1]
        await asyncio.Event().wait()

    async def close(self):
        await asyncio.sleep(0)
        self.closed += 1


class GatedSink(MemorySink):
    """An async sink that is stuck once it has `free` events."""

    def __init__(self, free=float("inf")):
        super().__init__()
        self.free, self.gate = free, asyncio.Event()

    async def drain(self):
        await (self.gate.wait() if len(self.events) >= self.free else asyncio.sleep(0))


class Failure(BaseException):
    """Not an Exception, so a group of these is a BaseExceptionGroup."""
