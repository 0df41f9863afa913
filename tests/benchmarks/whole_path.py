"""From a provider's bytes to the client's: frames of their real size, one to a read, to Vercel SSE."""

import json
import string
from dataclasses import replace
from random import Random

import anthropic
import httpx2
import openai
import orjson

from essessey_rx import Publisher, SSESink, anthropic_messages, blocks, decode_sse, message, openai_chat, to_sink

from .cpu import race
from .workload import Workload, stream, text_of

ANSWER = Workload.of(thinking=0, text=4000, calls=0, fragments=0)
ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}


def _frame(item, name=""):
    return (f"event: {name}\n" * bool(name) + f"data: {item}\n\n").encode()


def _compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


class Chat:
    """As OpenAI sends them: about 320 bytes, with padding of a random length, and a new time every 50 tokens."""

    operator = staticmethod(openai_chat)

    @staticmethod
    def frames(texts, logprobs=lambda position: None):
        random = Random(0)

        def frame(position, delta, reason=None):
            item = {
                "id": "chatcmpl-C9kQ2mXv7RtLw4NpZa8BdYe3HsUf1",
                "object": "chat.completion.chunk",
                "created": 1_790_000_000 + position // 50,
                "model": "gpt-5-2025-08-07",
                "service_tier": "default",
                "system_fingerprint": "fp_560af6e559",
                "choices": [{"index": 0, "delta": delta, "logprobs": logprobs(position), "finish_reason": reason}],
                "usage": None,
                "obfuscation": "".join(random.choices(string.ascii_letters, k=random.randint(0, 15))),
            }
            return _frame(_compact(item))

        said = [frame(position, {"content": text}) for position, text in enumerate(texts)]
        return [frame(0, {"role": "assistant", "content": ""}), *said, frame(0, {}, "stop"), _frame("[DONE]")]

    @staticmethod
    async def floor(frames, file):
        async for frame in stream(frames[:-1]):
            if text := orjson.loads(frame[6:])["choices"][0]["delta"].get("content"):
                file.write(b"data: %b\n\n" % orjson.dumps({"type": "text-delta", "id": "0", "delta": text}))

    @staticmethod
    def text_in_object(chunk):
        return chunk.choices[0].delta.content

    @staticmethod
    def api(http):
        return openai.AsyncOpenAI(api_key="none", base_url="http://127.0.0.1", http_client=http).chat.completions, ASK


class UnlikeChat(Chat):
    """No two frames are alike outside their text, so each must be parsed."""

    @staticmethod
    def frames(texts):
        return Chat.frames(texts, lambda position: {"n": position})


class Messages:
    """As Anthropic sends them, with white space of a random length before the last brace."""

    operator = staticmethod(anthropic_messages)

    @staticmethod
    def frames(texts):
        random, usage = Random(0), {"input_tokens": 9, "output_tokens": 1}
        items = [
            {"type": "message_start", "message": {"id": "msg_1", "model": "m", "content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": t}} for t in texts),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]
        return [_frame(_compact(item)[:-1] + " " * random.randint(0, 15) + "}", item["type"]) for item in items]

    @staticmethod
    async def floor(frames, file):
        async for frame in stream(frames):
            if (item := orjson.loads(frame.partition(b"data: ")[2]))["type"] == "content_block_delta":
                text = item["delta"]["text"]
                file.write(b"data: %b\n\n" % orjson.dumps({"type": "text-delta", "id": "0", "delta": text}))

    @staticmethod
    def text_in_object(event):
        return event.delta.text if event.type == "content_block_delta" else None

    @staticmethod
    def api(http):
        sdk = anthropic.AsyncAnthropic(api_key="none", base_url="http://127.0.0.1", http_client=http)
        return sdk.messages, ASK | {"max_tokens": 9}


def contenders(format):
    def through_sdk(frames):
        def respond(_):
            return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=stream(frames))

        return format.api(httpx2.AsyncClient(transport=httpx2.MockTransport(respond)))

    def to_vercel(items, file):
        return items | format.operator() | blocks() | message() | to_sink(Publisher(SSESink(file), dialect="vercel"))

    def floor(frames):
        return lambda file: format.floor(frames, file)

    def ours(frames):
        return lambda file: to_vercel(stream(frames) | decode_sse(), file)

    def sdk_objects_by_hand(frames):
        api, ask = through_sdk(frames)

        async def run(file):
            async for item in await api.create(**ask):
                if text := format.text_in_object(item):
                    file.write(f"data: {json.dumps({'type': 'text-delta', 'id': '0', 'delta': text})}\n\n".encode())

        return run

    def sdk_objects_ours(frames):
        api, ask = through_sdk(frames)
        return lambda file: to_vercel(api.create(**ask), file)

    def sdk_bytes_ours(frames):
        api, ask = through_sdk(frames)
        return lambda file: to_vercel(api.with_streaming_response.create(**ask) | decode_sse(), file)

    return [floor, ours, sdk_objects_by_hand, sdk_objects_ours, sdk_bytes_ours]


async def measure(format, rounds=15):
    """Microseconds for a token, by contender."""
    frames = format.frames([text_of(chunk) for chunk in ANSWER.chunks])
    times = await race(replace(ANSWER, chunks=frames), contenders(format), rounds=rounds)
    return {name: seconds / len(ANSWER.chunks) * 1e6 for name, seconds in times.items()}


async def check(target):
    """Only Chat Completions has bounds. The other two show what they depend on."""
    for format in Chat, UnlikeChat, Messages:
        times = await measure(format)
        print(f"       {format.__name__}:", ", ".join(f"{name} {micros:.2f} µs" for name, micros in times.items()))
        floors, gain = times["ours"] / times["floor"], times["sdk_objects_by_hand"] / times["sdk_bytes_ours"]
        if format is Chat:
            target("bytes to bytes, in floors (at most 3.5)", floors, floors <= 3.5)
            target("through the SDK's bytes, times as fast as its objects by hand (at least 4)", gain, gain >= 4)
        else:
            print(f"       {floors:.2f} floors, and {gain:.2f} times as fast as the SDK's objects by hand")
