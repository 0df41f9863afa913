"""From a provider's bytes to the client's: real recordings, one frame to a read, to Vercel SSE."""

import gc
import io
import json
import time
from statistics import median

import httpx2
import openai
import orjson

from essessey_rx import Publisher, SSESink, blocks, decode_sse, message, openai_chat, to_sink, to_turn
from essessey_rx.otel import traced
from tests.helpers import PROVIDER_OPERATORS
from tests.recordings import RECORDINGS, long_recordings

from .cpu import ratio_of
from .workload import stream

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}


class Stream:
    def __init__(self, recording, edit=lambda frame: frame):
        self.name, self.format, self.frames = recording.path.stem, recording.format, [*map(edit, recording.frames)]
        self._operator = PROVIDER_OPERATORS[self.format]
        self._turn = (self.chunks_of(b"".join(self.frames)) | blocks() | to_turn()).result()

    def chunks_of(self, reads):
        return (reads if self.format in ("ollama", "bedrock") else reads | decode_sse()) | self._operator()

    def check(self, body):
        events = [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: {")]
        for kind, text in ("text-delta", self._turn.text), ("reasoning-delta", self._turn.thinking):
            assert "".join(event["delta"] for event in events if event["type"] == kind) == text, self.name
        calls = [event["input"] for event in events if event["type"] == "tool-input-available"]
        assert calls == [call.input for call in self._turn.tool_calls], self.name


async def floor(each, file):
    """It parses each payload and dumps one delta. It does not even look for the text."""
    if each.format == "bedrock":
        async for frame in stream(each.frames):
            orjson.loads(frame[12 + int.from_bytes(frame[4:8]) : -4])
            file.write(b"data: %b\n\n" % orjson.dumps({"type": "text-delta", "id": "0", "delta": "word"}))
        return
    async for frame in stream(each.frames):
        if (start := frame.find(b"{")) >= 0:
            orjson.loads(frame[start:])
            file.write(b"data: %b\n\n" % orjson.dumps({"type": "text-delta", "id": "0", "delta": "word"}))


def to_vercel(chunks, file):
    return chunks | blocks() | message() | to_sink(Publisher(SSESink(file), dialect="vercel"))


def ours(each, file):
    return to_vercel(each.chunks_of(stream(each.frames)), file)


def ours_traced(each, file):
    return to_vercel(each.chunks_of(stream(each.frames)) | traced(), file)


def sdk_contenders(each):
    """Each reads the stream through OpenAI's SDK."""

    def respond(_):
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=stream(each.frames))

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
    api = openai.AsyncOpenAI(api_key="none", base_url="http://127.0.0.1", http_client=http).chat.completions

    async def objects_by_hand(_, file):
        async for item in await api.create(**ASK):
            if text := item.choices[0].delta.content:
                file.write(f"data: {json.dumps({'type': 'text-delta', 'id': '0', 'delta': text})}\n\n".encode())

    def objects_through_ours(_, file):
        return to_vercel(api.create(**ASK) | openai_chat(), file)

    def bytes_through_ours(_, file):
        return to_vercel(each.chunks_of(api.with_streaming_response.create(**ASK)), file)

    return objects_by_hand, objects_through_ours, bytes_through_ours


async def measure(streams, contenders, rounds=61):
    """For each contender, the microseconds that a frame took in each round."""
    times, frames = [[] for _ in contenders], sum(len(each.frames) for each in streams)
    repeats = 1 + 2000 // frames
    gc.collect()
    gc.freeze()  # so that a collection does not walk the peers' imports on anyone's time
    for _ in range(rounds):
        for contender, micros in zip(contenders, times, strict=True):
            runs = [(each, io.BytesIO()) for each in streams * repeats]
            began = time.process_time()
            for each, file in runs:
                await contender(each, file)
            micros.append((time.process_time() - began) / repeats / frames * 1e6)
            for each, file in runs[: len(streams)] if contender is not floor else ():
                each.check(file.getvalue())
    return times


def long(start, edit=lambda frame: frame):
    return [Stream(each, edit) for each in long_recordings(start)]


def short():
    whole = (each for each in RECORDINGS if not (each.raises or each.expected.get("incomplete_tool_calls")))
    return [Stream(each) for each in whole if len(each.frames) < 50]


def as_client_call(frame):
    """The provider ran this recording's tools, so their arguments are only kept. A client's are streamed too."""
    return frame.replace(b'"server_tool_use"', b'"tool_use"')


async def check(target):
    for name, streams, most in [
        ("Chat Completions", long("openai-chat"), 3.5),
        *((each.name, [each], None) for each in long("openai-chat")),
        ("Anthropic", long("anthropic-1"), 3.5),
        ("Responses", long("openai-responses"), 3.5),
        ("Ollama", long("ollama"), 3.5),
        ("tool arguments", long("anthropic-calls"), 3.5),
        ("the same, in calls for the client", long("anthropic-calls", as_client_call), None),
        ("Bedrock", long("bedrock"), 6.5),
        ("short streams", short(), 10),
    ]:
        floors, costs = await measure(streams, [floor, ours])
        print(f"       {name}: {median(costs):.1f} µs a frame, {(ratio := ratio_of(costs, floors)):.2f} floors")
        if most:
            target(f"{name}, in floors (at most {most})", ratio, ratio <= most)

    [each] = long("openai-chat-2")
    contenders = sdk_contenders(each)
    by_hand, _, from_bytes = times = await measure([each], contenders, rounds=21)
    for contender, micros in zip(contenders, times, strict=True):
        print(f"       the SDK's {contender.__name__}: {median(micros):.1f} µs a frame")
    gain = ratio_of(by_hand, from_bytes)
    target("through the SDK's bytes, times as fast as its objects by hand (at least 4)", gain, gain >= 4)

    for name, streams in ("long", long("")), ("short", short()):
        plain, with_traced = await measure(streams, [ours, ours_traced], rounds=201)
        ratio = ratio_of(with_traced, plain)
        target(f"{name} streams through traced() with no SDK, in their own cost (at most 1.05)", ratio, ratio <= 1.05)
