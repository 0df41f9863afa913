"""Fuzzes one parser with atheris: `python -m tests.fuzz TARGET [libFuzzer's options]`.

Only our own errors may escape, and what was sent must obey the rules. Keep each finding as a test.
"""

import json
import sys
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["essessey_rx"]):
    import essessey_rx as rx
    from essessey_rx._cli.commands import FORMATS
    from essessey_rx._marbles.notation import parse, write

from .helpers import ROOT, send
from .recordings import RECORDINGS

PIECES = [
    "",
    " ",
    "{",
    "}",
    "[",
    '"',
    "\\",
    "null",
    "nu",
    "{}",
    '{"a":1}',
    "\ud83d",
    "\ude80",
    "a",
    "b",
    "\n",
    "$.a[0]",
    "$['b']",
]
TAGS = ["<", ">", "</", "think", "<think>", "</think>", "th", "ink>", "a", "\ud83d"]
ODD = [None, True, 0, 1, -1, 2**70, 1.5, float("inf"), [], {}, [None], [[]], {"type": "error"}, {"text": 1}, *PIECES]


def check(data, pipeline):
    dialect = data.PickValueInList(["essessey", "anthropic", "vercel", "ag-ui"])
    turn, events = send(pipeline | rx.blocks() | rx.message(), dialect)
    if not isinstance(turn.exception, rx.EssesseyError | None):
        raise turn.exception
    for event in events:
        assert event.data == b"[DONE]" or json.loads(event.data.decode())
    if dialect in ("essessey", "anthropic"):
        assert rx.reassemble(events).blocks == turn.blocks
    return turn


def several(data, make):
    return [make() for _ in range(data.ConsumeIntInRange(0, 12))]


def sse(data):
    size, body = data.ConsumeIntInRange(1, 9), data.ConsumeBytes(4096)

    def outcome(pieces):
        try:
            return list(pieces | rx.decode_sse(max_event=256))
        except rx.EssesseyError as error:
            return type(error)

    events = outcome([body])
    assert events == outcome([body[at : at + size] for at in range(0, len(body), size)])
    with suppress(rx.EssesseyError):
        rx.reassemble(events if isinstance(events, list) else [])


def think_tags(data):
    pieces, operator = several(data, lambda: data.PickValueInList(TAGS)), rx.think_tags("think", data.ConsumeBool())
    assert check(data, pieces | operator).blocks == check(data, "".join(pieces) | operator).blocks


def tool_fragments(data):
    pick, ids = data.PickValueInList, [None, "", "a", "b", "a_2"]
    makers = [
        *[lambda: rx.ToolCallDelta(pick([0, 1, None]), pick(PIECES), pick(ids), pick([None, "", "f", "g"]))] * 4,
        lambda: rx.ToolCall(pick(ids), "f", pick(PIECES)),
        lambda: rx.ToolResult(pick(ids), pick(PIECES)),
        lambda: rx.Finish(pick([None, "max_tokens", "tool_use"])),
        lambda: pick([rx.Text, rx.Thinking])(pick(PIECES)),
    ]
    calls = check(data, rx.from_chunks(several(data, lambda: pick(makers)()))).tool_calls
    assert len({call.id for call in calls}) == len(calls)


def provider(format):
    """Picks items from real streams, and breaks their fields."""
    bodies = [recording.sse for recording in RECORDINGS if recording.format == format]
    bodies += [path.read_bytes() for path in (ROOT / "tests/cases").glob("*.sse") if format == "openai-chat"]
    streams = [[event.data for event in body | rx.decode_sse() if event.data != b"[DONE]"] for body in bodies]
    streams = [items[:12] + items[12:][-8:] for items in streams]

    def target(data):
        items = [json.loads(item) for item in data.PickValueInList(streams)]
        for _ in range(data.ConsumeIntInRange(0, 5)):
            holder = items
            while isinstance(holder, list | dict) and holder:
                key = data.PickValueInList(list(holder) if isinstance(holder, dict) else list(range(len(holder))))
                if not (isinstance(holder[key], list | dict) and holder[key] and data.ConsumeIntInRange(0, 5)):
                    holder[key] = json.loads(json.dumps(data.PickValueInList([*ODD, *items[:9]])))
                    break
                holder = holder[key]
        check(data, [rx.Event("message", json.dumps(item).encode()) for item in items] | FORMATS[format]())

    return target


def marbles(data):
    with suppress(rx.PipelineError):
        for items in parse(data.ConsumeUnicode(40), {}, Exception):
            for item in items:
                write(item, {})


if __name__ == "__main__":
    name = sys.argv.pop(1)
    target = (
        provider(name) if name in FORMATS else {f.__name__: f for f in (sse, think_tags, tool_fragments, marbles)}[name]
    )
    atheris.Setup(sys.argv, lambda data: target(atheris.FuzzedDataProvider(data)))
    atheris.Fuzz()
