"""Bodies as clients post them, with fields broken, moved and swapped."""

import json
from contextlib import suppress
from functools import cache

from essessey_rx import *
from essessey_rx._formats.table import PROVIDERS
from essessey_rx._model.chunks import Approval
from essessey_rx.chat import User, read_chat, to_messages

from .answers import MADE, PNG
from .histories import history_of, turn_of, turns_of

EVERY_FORMAT = [*(name for name in PROVIDERS if name != "langchain"), "vercel", "ag-ui"]
ODD = [
    None,
    True,
    0,
    -1,
    2**70,
    1.5,
    "",
    " ",
    "\ud83d",
    "a",
    [],
    {},
    [None],
    [[]],
    {"type": 1},
    "system",
    "data:",
    "data:,",
]
ODD += ["{", '{"a":1e999}', '{"a":' * 2000, '{"a":' * 300 + "1" + "}" * 300, "https://", "http://[", "image/*", "data-"]
ODD += ["output-denied", "output-error", "approval-responded", "input-streaming", "dynamic-tool", "binary", "cancelled"]


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


@cache
def _bodies(dialect):
    notes = [Citation("https://example.com/"), DataPart("d", 1, "i"), MessageMetadata({"a": 1}), CustomBlock("c", "x")]
    calls = [ToolCall("a", "f", "{}"), ToolCall("b", "f", "{"), ToolResult("b", {"a": 1}), Approval("i", "a")]
    files = [Attachment("image/png", PNG, name="a"), Attachment("application/pdf", url="https://example.com/a")]
    histories = [history_of(turns_of(answer, rich=True)) for answer in MADE]
    histories += [[User("Hi", *files), turn_of(from_chunks(["A", *notes, *files, *calls]))]] * 5
    rest = {
        "tools": [{"name": "f", "parameters": {}}],
        "resume": [{"interruptId": "i", "status": "resolved", "payload": {"approved": True}}],
    }
    return [json.dumps({"messages": to_messages(history, dialect), **rest}) for history in histories]


def damaged_body(dialect, pick, any_text):
    return damaged(_bodies(dialect), pick, any_text)


def damaged(bodies, pick, any_text):
    """One of these JSON texts, with parts of another."""
    body, other = (json.loads(pick(bodies)) for _ in range(2))
    for _ in range(pick([1, 1, 2, 3, 5])):
        spare = [({"a": 1}, "a")]  # in case nothing is left
        (holder, key), (source, name) = pick([*_places(body)] or spare), pick([*_places(other)] or spare)
        theirs = [each[at] for each, at in _places(other) if at == key] or [source[name]]
        value = json.loads(json.dumps(pick([pick(ODD), pick(ODD), source[name], pick(theirs), any_text()])))
        if (action := pick(["set", "set", "add", "remove"])) == "remove":
            del holder[key]
        elif action == "add" and isinstance(holder, list):
            holder.insert(key, value)
        else:
            holder[key if action == "set" else str(name)] = value
    return json.dumps(body)


def read_and_write(body, dialect):
    """Gives whether it was read. Only a ProtocolError, which a server answers with 400, may come of a bad body."""
    try:
        history = read_chat(body, dialect).history
    except ProtocolError:
        return False
    for format in EVERY_FORMAT:
        with suppress(ProtocolError):
            messages = to_messages(history, format)
            json.dumps(messages, ensure_ascii=False, allow_nan=False, default=bytes.hex).encode()
            assert not any(message.get("role") in ("system", "developer") for message in messages)
    for turn in history:
        if isinstance(turn, Turn):
            assert Turn.from_dict(turn.to_dict()).blocks == turn.blocks
    return True
