"""Fuzzes one parser with atheris: `python -m tests.fuzz TARGET [libFuzzer's options]`.

Only our own errors may escape, and what was sent must obey the rules. Keep each finding as a test.
"""

import json
import sys
from contextlib import suppress
from struct import pack
from zlib import crc32

import atheris

with atheris.instrument_imports(include=["essessey_rx"]):
    import essessey_rx as rx
    from essessey_rx import chat
    from essessey_rx._marbles.notation import format_item, parse_row

from .formats.providers.items import LANGCHAIN_RUN
from .helpers import PROVIDER_OPERATORS, ROOT, send
from .recordings import MORE_RECORDINGS, RECORDINGS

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
TAGS = ["<", ">", "</", "think", "<think>", "</think>", "th", "ink>", "a", "\ud83d", "`", "```", "~~~", "\n", " "]
ODD = [None, True, 0, 1, -1, 2**70, 1.5, float("inf"), [], {}, [None], [[]], {"type": "error"}, {"text": 1}, *PIECES]


def check(data, pipeline, rich=False):
    dialect = data.PickValueInList(["essessey", "anthropic", "vercel", "ag-ui", "openai-chat"])
    turn, events = send(pipeline | rx.blocks() | rx.message(), dialect, may_raise=rx.EssesseyError)
    for event in events:
        assert event.data == b"[DONE]" or json.loads(event.data.decode())
    if dialect in ("essessey", "anthropic"):
        read_back = rx.reassemble(events).blocks
        assert read_back == turn.blocks or (rich and dialect == "anthropic")  # which sends a call last
    return turn


def several(data, make):
    return [make() for _ in range(data.ConsumeIntInRange(0, 12))]


def sse(data):
    size, words = (
        data.ConsumeIntInRange(1, 9),
        [b"data: ", b"event: ", b"error:", b"\n", b"\n\n", b"{", b"}", b'"error"'],
    )
    body = b"".join(data.PickValueInList([*words, data.ConsumeBytes(2)]) for _ in range(data.ConsumeIntInRange(0, 40)))
    body += data.ConsumeBytes(4096)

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


def damage(data, value, others=()):
    """Replaces a few of its fields, at any depth."""
    for _ in range(data.ConsumeIntInRange(0, 5)):
        holder = value
        while isinstance(holder, list | dict) and holder:
            key = data.PickValueInList(list(holder) if isinstance(holder, dict) else list(range(len(holder))))
            if not (isinstance(holder[key], list | dict) and holder[key] and data.ConsumeIntInRange(0, 5)):
                holder[key] = json.loads(json.dumps(data.PickValueInList([*ODD, *others])))
                break
            holder = holder[key]
    return value


def provider(format):
    """Picks items from real streams and breaks their fields. Then it breaks what the provider is to get back."""
    bodies = [recording.sse for recording in RECORDINGS + MORE_RECORDINGS if recording.format == format]
    bodies += [path.read_bytes() for path in (ROOT / "tests/cases").glob("*.sse") if format == "openai-chat"]
    bodies += [json.dumps(LANGCHAIN_RUN).encode()] * (format == "langchain")
    streams = [[event.data for event in body | rx.decode_sse() if event.data != b"[DONE]"] for body in bodies]
    streams = [items[:12] + items[12:][-8:] for items in streams]

    def target(data):
        items = [json.loads(item) for item in data.PickValueInList(streams)]
        events = [rx.Event("message", json.dumps(item).encode()) for item in damage(data, items, items[:9])]
        rich = data.ConsumeBool()
        turn = check(data, events | PROVIDER_OPERATORS[format](rich=rich), rich)
        for part in turn.provider_data:
            [part.data] = damage(data, [part.data])
        with suppress(rx.EssesseyError):
            messages = chat.to_messages([chat.User("Hi"), turn], format)
            assert not {"system", "system_input", "user_input"} & {m.get("role", m.get("type")) for m in messages[1:]}

    return target


def in_pieces(data, body, operator):
    """A body gives the same, however it is cut."""
    size = data.ConsumeIntInRange(1, 9)
    turns = [
        check(data, pieces | operator)
        for pieces in ([body], [body[at : at + size] for at in range(0, len(body), size)])
    ]
    assert len({(turn.text, turn.stop_reason) for turn in turns}) == 1


def lines(data):
    words = [b'{"message":{"content":"', b'"},"done":false}', b'"},"done":true}', b"\n", b"\\", b'"', b"{", b"}", b"["]
    body = b"".join(
        several(data, lambda: data.PickValueInList([*words, data.ConsumeBytes(data.ConsumeIntInRange(0, 3))]))
    )
    in_pieces(data, body, rx.ollama_chat(max_held=256))


def aws_frames(data):
    """With true checksums, or nothing would get past them."""

    def frame():
        kind = data.PickValueInList([b"contentBlockDelta", b"messageStop", b"throttlingException"])
        headers = data.ConsumeBytes(data.ConsumeIntInRange(0, 9)) + b"\x0b:event-type\x07\0%c%b" % (len(kind), kind)
        payload = data.PickValueInList([b'{"delta":{"text":"a"}}', b"{}", data.ConsumeBytes(4)])
        sizes = pack(">II", 16 + len(headers + payload) - data.ConsumeIntInRange(0, 40) // 40, len(headers))
        whole = sizes + pack(">I", crc32(sizes)) + headers + payload
        return whole + pack(">I", crc32(whole))

    in_pieces(data, b"".join(several(data, frame)) + data.ConsumeBytes(2), rx.bedrock_converse())


def likeness(data):
    """Frames that are not parsed give what parsed ones do."""
    texts = [b'"a"', b'"m"', b'"\\u006d"', b'","', b'"\\ud83d"', b'"\xff"', b"null", b'"a","reasoning":"b"']
    ends = [b"}", b"  }", b',"obfuscation":"x"}', b',"usage":{"completion_tokens":1}}', b"}}"]

    def payload():
        text = data.PickValueInList([*texts, b'"%b"' % data.ConsumeBytes(2).translate(None, b"\r\n")])
        model = data.PickValueInList(texts[:3])
        return b'{"model":%b,"choices":[{"delta":{"content":%b}}]%b' % (model, text, data.PickValueInList(ends))

    payloads = [*several(data, payload), b"[DONE]"]
    quick = check(data, [b"data: %b\n\n" % each for each in payloads] | rx.decode_sse() | rx.openai_chat())
    never_alike = [rx.Event(str(number), each) for number, each in enumerate(payloads)]
    parsed = check(data, never_alike | rx.openai_chat())
    assert (quick.parts, quick.usage, quick.error) == (parsed.parts, parsed.usage, parsed.error)


def marbles(data):
    with suppress(rx.PipelineError):
        for items in parse_row(data.ConsumeUnicode(40), {}, Exception):
            for item in items:
                format_item(item, {})


if __name__ == "__main__":
    name = sys.argv.pop(1)
    targets = sse, think_tags, tool_fragments, lines, aws_frames, likeness, marbles
    target = provider(name) if name in PROVIDER_OPERATORS else {each.__name__: each for each in targets}[name]
    atheris.Setup(sys.argv, lambda data: target(atheris.FuzzedDataProvider(data)))
    atheris.Fuzz()
