"""Each limit at its default, against endless input, in a process whose memory is capped."""

import asyncio
import gc
import subprocess
import sys
import tracemalloc
from functools import partial

import pytest
import reactivex
from reactivex.subject import Subject

from essessey_rx import *
from essessey_rx.aio import fallback, race
from tests.helpers import ROOT, GatedSink, stream, types

PROGRAM = """
import resource
from itertools import chain, count, repeat
import reactivex
from essessey_rx import *
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
TEXT, D = "x" * 4096, ToolCallDelta
OPEN = [D(0, '{"a":"', "a", "f")]
def anthropic(kind, index, **more): return {"type": "content_block_" + kind, "index": index, **more}
def call(**more): return {"candidates": [{"content": {"parts": [{"functionCall": {"willContinue": True, **more}}]}}]}
try:
    for _ in %s: pass
except LimitError as error:
    print(error)
"""
ENDLESS = [
    ("max_event", "repeat(TEXT.encode()) | decode_sse()"),
    ("max_event", r"repeat(f'data: {TEXT}\n'.encode()) | decode_sse()"),
    ("max_line", "repeat(TEXT) | line_block()"),
    ("max_arguments", "chain(OPEN, repeat(D(0, TEXT))) | blocks()"),
    ("max_arguments", "repeat(D(0, TEXT)) | blocks()"),
    ("max_depth", "repeat(D(0, '[', 'a', 'f')) | blocks()"),
    ("max_held", "chain(OPEN, repeat(TEXT)) | blocks()"),
    ("max_held", "chain(OPEN, repeat('x')) | tool_call()"),
    ("max_held", "chain(OPEN, (D(n, '{', str(n), 'f') for n in count(1))) | blocks()"),
    ("max_held", "chain(OPEN, ['x'], repeat(ProviderData('k', TEXT))) | blocks()"),
    ("max_held", "chain([ToolCall('a', 'f'), ToolCall('b', 'f')], [ToolResult('b', '')], repeat(TEXT)) | blocks()"),
    (
        "max_held",
        "(anthropic('start', n, content_block={'type': 'x', 'data': TEXT * 9 + str(n)}) for n in count())"
        " | anthropic_messages()",
    ),
    (
        "max_held",
        "chain([anthropic('start', 0, content_block={'type': 'thinking'})],"
        " repeat(anthropic('delta', 0, delta={'thinking': TEXT}))) | anthropic_messages()",
    ),
    (
        "max_held",
        "chain([call(name='f')], repeat(call(partialArgs=[{'jsonPath': '$.a', 'stringValue': TEXT}]))) | gemini()",
    ),
    ("max_backlog", "reactivex.from_iterable(repeat('x')) | blocks()"),
]


@pytest.mark.parametrize(("limit", "pipeline"), ENDLESS)
def test_endless_input_is_refused_by_a_limit_that_names_itself(limit, pipeline):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM % pipeline], capture_output=True, text=True, timeout=60, cwd=ROOT
    )
    assert f"pass a larger {limit}" in done.stdout, done.stderr[-500:]


@pytest.mark.parametrize(
    ("operator", "item"),
    [
        (lambda n: decode_sse(max_event=n), b":23456\n"),
        (lambda n: line_block(max_line=n), "123456\n"),
        (lambda n: tool_call(max_arguments=n), ToolCall("a", "f", "{    }")),
        (lambda n: tool_call(max_depth=n), ToolCall("a", "f", "[[[[[[")),
    ],
)
def test_a_limit_can_be_set_and_is_exact(operator, item):
    list([item] | operator(6))
    with pytest.raises(LimitError, match="=5"):
        list([item] | operator(5))


@pytest.mark.parametrize("free", [0, 99], ids=["stuck sink", "live sink"])
async def test_a_pushed_source_that_outruns_the_sink_fails_the_run(free):
    run = (
        from_chunks(subject := Subject(), max_backlog=10)
        | blocks()
        | message()
        | to_sink(Publisher(sink := GatedSink(free)))
    )
    for _ in range(11):
        subject.on_next("a")
    assert subject.observers == []
    with pytest.raises(LimitError, match="max_backlog=10"):
        await asyncio.wait_for(run, 20)
    assert types(sink.events)[-1] == "error"


MIB = 2**20
HELD = 4 * MIB


def pieces(make, *first):
    yield from first
    for number in range(1000):
        yield make(f"{number:>16384}")


def anthropic(kind, **more):
    return {"type": f"content_block_{kind}", "index": 0, **more}


OPEN_CALL = ToolCallDelta(0, '{"a":"', "a", "f")
OVERFLOWS = {
    "event": lambda: (pieces(str.encode, b"data: x"), decode_sse(max_event=HELD)),
    "line": lambda: (pieces(str), line_block(max_line=HELD)),
    "queue": lambda: (pieces(str, OPEN_CALL), tool_call(max_held=HELD) | text_block()),
    "provider": lambda: (
        pieces(lambda text: anthropic("delta", delta={"data": text}), anthropic("start", content_block={"type": "x"})),
        anthropic_messages(max_held=HELD),
    ),
    "race": lambda: (
        pieces(partial(ProviderData, "k")),
        lambda source: race(source, pieces(partial(ProviderData, "k")), max_held=HELD),
    ),
    "fallback": lambda: (pieces(partial(ProviderData, "k")), lambda source: fallback(source, max_held=HELD)),
}


@pytest.mark.parametrize("overflow", OVERFLOWS)
@pytest.mark.parametrize("kind", [iter, stream, reactivex.from_iterable])
async def test_a_buffer_that_overflows_is_freed_when_the_run_ends(overflow, kind):
    items, operator = OVERFLOWS[overflow]()
    gc.disable()
    tracemalloc.start()
    try:
        with pytest.raises(LimitError):
            await (from_chunks(kind(items)) | operator | to_turn())
        assert tracemalloc.get_traced_memory()[0] < MIB
    finally:
        tracemalloc.stop()
        gc.enable()
