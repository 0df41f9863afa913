"""Small items in each format, and the Turn that they come to."""

import json

from essessey_rx import *
from tests.helpers import contents, send


def turn_of(items, operator=None, **failure):
    return send((items | operator if operator else items) | blocks() | message(), **failure)[0]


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
    return contents(turn_of(items, operator))


def fails_with(items, operator, error=ProviderError):
    """The text of the error that a turn ends in."""
    return str(turn_of(items, operator, raises=error).exception)


def stop_reason_of(items, operator):
    """None if the provider's reason is a failure."""
    turn = turn_of(items, operator, may_raise=ProviderError)
    assert (turn.stop_reason is None) == (turn.exception is not None)
    return turn.stop_reason


async def turn_of_async(items, operator):
    run = items | operator | blocks() | message() | to_sink(Publisher(MemorySink()))
    return await run


def ai_chunk(content, **more):
    return {"type": "AIMessageChunk", "id": "m", "content": content, **more}


# Each thing that LangChain's messages can hold.
LANGCHAIN_RUN = [
    ai_chunk([{"type": "reasoning", "reasoning": "hm", "index": 0, "extras": {"signature": "s"}}]),
    ai_chunk([{"type": "server_tool_call_chunk", "id": "r", "name": "search", "args": "{}"}]),
    ai_chunk([{"type": "server_tool_result", "tool_call_id": "r", "status": "success", "output": [1]}]),
    ai_chunk([{"type": "text", "text": "Hi", "annotations": [{"type": "citation", "url": "https://example.com"}]}]),
    ai_chunk([{"type": "image", "mime_type": "image/png", "base64": "YQ=="}], additional_kwargs={"refusal": None}),
    ai_chunk("", tool_call_chunks=[{"index": 0, "id": "a", "name": "f", "args": "{}"}]),
    ai_chunk("", usage_metadata={"output_tokens": 1}, response_metadata={"finish_reason": "stop", "model": "m"}),
    {"type": "tool", "tool_call_id": "a", "content": "A", "status": "success"},
    {"type": "ai", "id": "n", "content": "Done", "tool_calls": [{"id": "b", "name": "f", "args": {"x": 1}}]},
]
