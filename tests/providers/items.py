"""Small items in each format, and the Turn that they come to."""

import json

from essessey_rx import *
from tests.helpers import contents, send


def turn_of(items, operator=None):
    return send((items | operator if operator else items) | blocks() | message())[0]


def chat(delta=None, reason=None, **more):
    return {"choices": [{"delta": delta, "finish_reason": reason}], **more}


def gem(*parts, reason=None):
    return {"candidates": [{"content": {"parts": list(parts)}, "finishReason": reason}]}


def resp(kind, **more):
    return {"type": f"response.{kind}", **more}


def anth(block, *deltas, reason="end_turn"):
    return [
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}},
    ]


def framed(items):
    """As SSE, a frame to a read."""
    return [b"data: %b\n\n" % (item if isinstance(item, bytes) else json.dumps(item).encode()) for item in items]


def said(items, operator):
    """The blocks of a turn that ends well."""
    turn = turn_of(items, operator)
    assert turn.exception is None
    return contents(turn)


def fails_with(items, operator):
    """The text of the ProviderError that a turn ends in."""
    turn = turn_of(items, operator)
    assert isinstance(turn.exception, ProviderError), turn
    return str(turn.exception)


async def turn_of_async(items, operator):
    run = items | operator | blocks() | message() | to_sink(Publisher(MemorySink()))
    return await run
