"""Ten times the input should cost about ten times the time and the memory."""

import asyncio
import time
import tracemalloc

import essessey_rx as rx
from essessey_rx import Thinking, ToolCall, ToolCallDelta, ToolResult
from essessey_rx.aio import merge_chunks


def fragments(key, count):
    return [
        ToolCallDelta(key, '{"a":"', str(key), "f"),
        *[ToolCallDelta(key, "abcd")] * count,
        ToolCallDelta(key, '"}'),
    ]


def gemini_pieces(n):
    piece = {"partialArgs": [{"jsonPath": "$.a", "stringValue": "abcd"}], "willContinue": True}
    calls = [{"name": "f", "willContinue": True}, *[piece] * n, {}]
    return [
        {"candidates": [{"content": {"parts": [{"functionCall": c}]}, "finishReason": "STOP"}]} for c in calls
    ] | rx.gemini()


def sources_in_turn(count):
    """Each speaks only once the one before it has, so that every source wakes the merge."""

    async def merged():
        turns = [asyncio.Event() for _ in range(count + 1)]

        async def source(number):
            await turns[number].wait()
            yield "abcd"
            yield rx.Finish("end_turn", 1, 1)
            turns[number + 1].set()

        turns[0].set()
        return merge_chunks(*map(source, range(count)))

    return rx.from_chunks(merged)


SHAPES = {
    "chunks": lambda n: ["abcd"] * n,
    "line length": lambda n: ["abcd"] * n | rx.line_block(),
    "SSE line length": lambda n: (
        [b'data: {"choices":[{"finish_reason":"stop","delta":{"content":"', *[b"abcd"] * n, b'"}}]}\n\n']
        | rx.decode_sse()
        | rx.openai_chat()
    ),
    "think tags in a chunk": lambda n: ["<think>a</think>b" * (n // 4)] | rx.think_tags(),
    "argument size": lambda n: fragments(0, n),
    "Gemini argument pieces": gemini_pieces,
    "interleaved fragments": lambda n: [f for pair in zip(fragments(0, n), fragments(1, n), strict=True) for f in pair],
    "calls with one id": lambda n: [ToolCall("a", "f", "{}")] * (n // 4) + [ToolResult("a", "r")] * (n // 4),
    "results in reverse": lambda n: (
        [ToolCall(str(i), "f") for i in range(n // 4)] + [ToolResult(str(i), "r") for i in reversed(range(n // 4))]
    ),
    "blocks": lambda n: ["a", Thinking("b")] * (n // 4),
    "merged sources": lambda n: merge_chunks(*[["abcd", rx.Finish("end_turn", 1, 1)]] * (n // 10)),
    "merged sources in turn": lambda n: sources_in_turn(n // 10),
}


class Discard:
    def emit(self, event):
        pass


async def cost(source):
    async def run():
        began = time.process_time()
        turn = await (source | rx.blocks() | rx.message() | rx.to_sink(rx.Publisher(Discard(), dialect="vercel")))
        assert turn.blocks
        return time.process_time() - began

    seconds = min([await run() for _ in range(3)])
    tracemalloc.start()
    await run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


async def ratios(shape, size=10_000):
    small, large = await cost(shape(size)), await cost(shape(10 * size))
    return large[0] / small[0], large[1] / small[1]
