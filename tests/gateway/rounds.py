"""A request through `respond` with no server, and the next request that a client would make of its answer."""

import json

import httpx

from essessey_rx import decode_sse
from essessey_rx.gateway import read_request
from essessey_rx.web import respond

from .upstream import SCHEMA

ASKED = {"role": "user", "content": "Hi"}


def asking(format, names=("weather",), **fields):
    if format == "anthropic":
        body = {"max_tokens": 4000, "messages": [ASKED], "tools": [{"name": n, "input_schema": SCHEMA} for n in names]}
    elif format == "openai-chat":
        tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in names]
        body = {"messages": [ASKED], "tools": tools}
    else:
        body = {"input": [ASKED], "tools": [{"type": "function", "name": name, "parameters": SCHEMA} for name in names]}
    return {"model": "m", **body, **fields}


async def answered(body, format, source, headers=None):
    async def app(scope, receive, send):
        await (await respond(read_request(body, format), source))(scope, receive, send)

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as client:
        return await client.post("/", headers=headers)


def events_of(response):
    return [json.loads(event.data) for event in response.content | decode_sse() if event.data != b"[DONE]"]


def following(body, format, reply, result="Sunny"):
    """The body with the whole reply, and a result for each of its calls or else a new question."""
    if format == "anthropic":
        calls = [block["id"] for block in reply["content"] if block["type"] == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": id, "content": result} for id in calls]
        added = [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": results or "More"}]
        return body | {"messages": body["messages"] + added}
    if format == "openai-chat":
        message = reply["choices"][0]["message"]
        results = [{"role": "tool", "tool_call_id": c["id"], "content": result} for c in message.get("tool_calls", ())]
        return body | {"messages": [*body["messages"], message, *(results or [ASKED])]}
    calls = [item for item in reply["output"] if item["type"] in ("function_call", "custom_tool_call")]
    results = [{"type": f"{call['type']}_output", "call_id": call["call_id"], "output": result} for call in calls]
    return body | {"input": body["input"] + reply["output"] + (results or [ASKED])}


async def second_body(body, format, source, result="Sunny"):
    return following(body, format, (await answered(body, format, source)).json(), result)
