"""Each contender prepares its input, untimed, and gives a coroutine function that writes SSE to a file."""

import json
import os
from functools import lru_cache

import orjson

from essessey_rx import (
    Publisher,
    SSESink,
    Text,
    Thinking,
    ToolCallDelta,
    blocks,
    message,
    openai_chat,
    text_block,
    thinking_block,
    to_sink,
    tool_call,
)

from .workload import stream, text_of

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or it would fetch one
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"  # likewise


def plain_loop(chunks):
    texts = [text_of(chunk) for chunk in chunks]

    async def run(file):
        for text in texts:
            payload = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
            file.write(b"event: content_block_delta\ndata: " + orjson.dumps(payload) + b"\n\n")

    return run


def hand_written(chunks):
    def sse(payload):
        return f"event: {payload['type']}\ndata: {json.dumps(payload)}\n\n".encode()

    async def frames(source):
        index, current = -1, None
        async for chunk in source:
            if isinstance(chunk, Text):
                key, delta = "text", {"type": "text_delta", "text": chunk.text}
            elif isinstance(chunk, Thinking):
                key, delta = "thinking", {"type": "thinking_delta", "text": chunk.text}
            else:
                key, delta = chunk.key, {"type": "input_json_delta", "partial_json": chunk.arguments}
            if key != current:
                if current is not None:
                    yield sse({"type": "content_block_stop", "index": index})
                index, current, block = index + 1, key, {"type": key}
                if isinstance(chunk, ToolCallDelta):
                    block = {"type": "tool_use", "id": chunk.id, "name": chunk.name, "input": {}}
                yield sse({"type": "content_block_start", "index": index, "content_block": block})
            yield sse({"type": "content_block_delta", "index": index, "delta": delta})
        if current is not None:
            yield sse({"type": "content_block_stop", "index": index})

    async def run(file):
        async for frame in frames(stream(chunks)):
            file.write(frame)

    return run


def ours(chunks):
    thinking, text, tools = thinking_block(), text_block(), tool_call()

    async def run(file):
        await (stream(chunks) | thinking | text | tools | to_sink(Publisher(SSESink(file))))

    return run


def ours_vercel(chunks):
    async def run(file):
        await (stream(chunks) | blocks() | message() | to_sink(Publisher(SSESink(file), dialect="vercel")))

    return run


def ag_ui(chunks):
    from ag_ui import core
    from ag_ui.encoder import EventEncoder

    async def run(file):
        encoder = EventEncoder()
        async for chunk in stream(chunks):
            if isinstance(chunk, Text):
                event = core.TextMessageContentEvent(message_id="m", delta=chunk.text)
            elif isinstance(chunk, Thinking):
                event = core.ReasoningMessageContentEvent(message_id="r", delta=chunk.text)
            else:
                event = core.ToolCallArgsEvent(tool_call_id="c", delta=chunk.arguments)
            file.write(encoder.encode(event).encode())

    return run


def pydantic_ai(chunks):
    from pydantic_ai import messages as m
    from pydantic_ai.ui.vercel_ai import VercelAIEventStream
    from pydantic_ai.ui.vercel_ai.request_types import SubmitMessage

    events, index, current, part = [], -1, None, None
    for chunk in chunks:
        key, text = getattr(chunk, "key", type(chunk)), text_of(chunk)
        if key != current:
            events += [m.PartEndEvent(index=index, part=part)] if part else []
            index, current = index + 1, key
            make = {Text: m.TextPart, Thinking: m.ThinkingPart}.get(key)
            part = make(text) if make else m.ToolCallPart(chunk.name, text, chunk.id)
            events.append(m.PartStartEvent(index=index, part=part))
        else:
            make = {Text: m.TextPartDelta, Thinking: m.ThinkingPartDelta}.get(key)
            delta = (
                make(content_delta=text)
                if make
                else m.ToolCallPartDelta(args_delta=text, tool_call_id=part.tool_call_id)
            )
            events.append(m.PartDeltaEvent(index=index, delta=delta))
    events.append(m.PartEndEvent(index=index, part=part))
    request = SubmitMessage(id="chat", messages=[])

    async def run(file):
        ui = VercelAIEventStream(run_input=request, keepalive_interval=None)
        async for frame in ui.encode_stream(ui.transform_stream(stream(events))):
            file.write(frame.encode())

    return run


def _chat_chunks(chunks, parse, cold):
    """Unless `cold`, equal chunks share an object: it is then in the CPU's cache, as one just parsed would be."""

    def delta(chunk):
        if not isinstance(chunk, ToolCallDelta):
            return {"content" if isinstance(chunk, Text) else "reasoning_content": chunk.text}
        function = {"name": chunk.name, "arguments": chunk.arguments}
        return {"tool_calls": [{"index": chunk.key, "id": chunk.id, "type": "function", "function": function}]}

    choices = [{"index": 0, "delta": delta(chunk), "finish_reason": None} for chunk in chunks]
    choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls"})
    envelope = {"id": "r", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    parsed = lru_cache(0 if cold else None)(lambda choice: parse(**envelope, choices=[json.loads(choice)]))
    return [parsed(json.dumps(choice)) for choice in choices]


def litellm(chunks, cold=False):
    from litellm.llms.anthropic.messages.adapters.streaming_iterator import AnthropicStreamWrapper
    from litellm.types.utils import ModelResponseStream

    items = _chat_chunks(chunks, ModelResponseStream, cold)

    async def run(file):
        async for frame in AnthropicStreamWrapper(stream(items), "m").async_anthropic_sse_wrapper():
            file.write(frame)

    return run


def ours_gateway(chunks, cold=False):
    from openai.types.chat import ChatCompletionChunk

    items = _chat_chunks(chunks, ChatCompletionChunk, cold)

    async def run(file):
        pub = Publisher(SSESink(file), dialect="anthropic")
        await (stream(items) | openai_chat() | blocks() | message() | to_sink(pub))

    return run


def litellm_cold(chunks):
    return litellm(chunks, cold=True)


def ours_gateway_cold(chunks):
    return ours_gateway(chunks, cold=True)
