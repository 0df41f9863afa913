"""Each limit at its default, against endless input, in a process whose memory is capped."""

import asyncio
import subprocess
import sys

import pytest
from reactivex.subject import Subject

from essessey_rx import *
from tests.helpers import ROOT, GatedSink, types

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
