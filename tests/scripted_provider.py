"""A provider that makes two calls if it is offered tools, and then answers with the results."""

import json

from fastapi import FastAPI, Request, Response

CALLS = [("call_1", '{"city":"Paris"}'), ("call_2", '{"city":"Oslo"}')]
ENDLESS = "Never stop."  # its answer runs out of tokens


def sse(items, end=""):
    frames = (f"event: {item.get('type')}\n" * ("type" in item) + f"data: {json.dumps(item)}\n\n" for item in items)
    return Response("".join(frames) + end, media_type="text/event-stream")


def text(words):
    """This, `thinking` and `call` give one of Anthropic's blocks: its start, and its deltas."""
    return {"type": "text", "text": ""}, [{"type": "text_delta", "text": words}]


def thinking(words, signature):
    deltas = [{"type": "thinking_delta", "thinking": words}, {"type": "signature_delta", "signature": signature}]
    return {"type": "thinking", "thinking": "", "signature": ""}, deltas


def call(id, name, arguments):
    start = {"type": "tool_use", "id": id, "name": name, "input": {}}
    return start, [{"type": "input_json_delta", "partial_json": char} for char in arguments]


def anthropic_events(blocks, reason=None):
    reason = reason or ("tool_use" if any(start["type"] == "tool_use" for start, _ in blocks) else "end_turn")
    events = [{"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 9, "output_tokens": 1}}}]
    for index, (start, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 5}})
    return [*events, {"type": "message_stop"}]


def make_app(requests):
    app = FastAPI()

    @app.post("/v1/chat/completions")
    async def chat(request: Request):
        requests.append(body := await request.json())
        results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        deltas, reason = [{"content": "; ".join(results) or "Hello."}], "stop"
        if body["messages"][-1]["content"] == ENDLESS:
            deltas, reason = [{"content": "And then.\n"}] * 100, "length"
        elif body.get("tools") and not results:
            deltas, reason = [{"reasoning_content": "Two cities."}], "tool_calls"
            for index, (id, arguments) in enumerate(CALLS):
                deltas.append({"tool_calls": [{"index": index, "id": id, "function": {"name": "get_weather"}}]})
                deltas += [{"tool_calls": [{"index": index, "function": {"arguments": char}}]} for char in arguments]
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks.append(
            {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": {"completion_tokens": 5}}
        )
        return sse(chunks, "data: [DONE]\n\n")

    @app.post("/v1/messages")
    async def messages(request: Request):
        requests.append(body := await request.json())
        last = body["messages"][-1]["content"]
        if isinstance(last, list) and last[0]["type"] == "tool_result":
            return sse(anthropic_events([text("; ".join(result["content"] for result in last))]))
        sealed = {"type": "redacted_thinking", "data": "sealed"}, []
        names = [tool["name"] for tool in body.get("tools", [])]
        if "refund" in names:
            calls = [call("call_1", "weather", CALLS[0][1]), call("call_2", "refund", '{"amount":5}')]
        else:
            calls = [call(id, "get_weather", arguments) for id, arguments in CALLS]
        return sse(anthropic_events([thinking("Two cities.", "signed"), sealed, *calls]))

    return app
