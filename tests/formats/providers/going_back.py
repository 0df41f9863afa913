"""Histories for the tests of `to_messages`, by each of the ways that a turn can come back."""

import json

from essessey_rx import *
from essessey_rx.chat import User, read_chat, to_messages
from tests.formats.providers.items import turn_of
from tests.helpers import PROVIDER_OPERATORS

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)


def answered(recording, rich):
    """The question, and the recorded answer with a result for each call."""
    chunks = list(recording.sse | decode_sse() | PROVIDER_OPERATORS[recording.format](rich=rich))
    ids = [chunk.id for chunk in chunks if isinstance(chunk, ToolCallDelta) and chunk.name and chunk.id]
    return [User("Hi"), turn_of([*chunks, *(ToolResult(id, {"ok": True}) for id in dict.fromkeys(ids))])]


def stored(history):
    return [
        Turn.from_dict(json.loads(json.dumps(item.to_dict()))) if isinstance(item, Turn) else item for item in history
    ]


def posted(history, dialect):
    return read_chat({"threadId": "t", "id": "t", "messages": to_messages(history, dialect)}, dialect).history


def each_way_back(recording):
    plain, rich = answered(recording, rich=False), answered(recording, rich=True)
    return [plain, rich, stored(rich), posted(rich, "vercel"), posted(rich, "ag-ui")]


def ways_back(items, format):
    """What the next request has of this answer: plain, rich, stored, and from each client."""
    plain, rich = ([User("Hi"), turn_of(items, PROVIDER_OPERATORS[format](rich=rich))] for rich in (False, True))
    histories = plain, rich, stored(rich), posted(rich, "vercel"), posted(rich, "ag-ui")
    return [to_messages(history, format)[1:] for history in histories]


def forged(format, kind, data):
    return [User("Hi"), turn_of(["a", EndBlock(), ProviderData(kind, data, format=format), "b"]), User("And?")]


def whole_recordings(recordings):
    return [each for each in recordings if "error" not in each.expected]
