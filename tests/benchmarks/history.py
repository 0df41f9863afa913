"""Ten times the history should cost about ten times the time, from the posted body to every format."""

import gc
import json
import time

from essessey_rx import Turn
from essessey_rx._formats.table import PROVIDERS
from essessey_rx.chat import read_chat, to_messages

EVERY_FORMAT = [*(name for name in PROVIDERS if name != "langchain"), "vercel", "ag-ui"]
TEXT, THOUGHT = {"type": "text", "text": "abcd"}, {"type": "reasoning", "text": "abcd"}


def turn(parts):
    return [{"role": "user", "parts": [TEXT]}, {"role": "assistant", "parts": parts}]


def call(id, **more):
    return {"type": "tool-f", "toolCallId": str(id), "state": "output-available", "input": {}, "output": 1, **more}


def carrying(format, kind, data, text="abcd"):
    kept = {"essessey": {"data": [{"format": format, "kind": kind, "data": each} for each in data]}}
    return turn([{"type": "reasoning", "text": text, "providerMetadata": kept}, TEXT])


SHAPES = {
    "messages": lambda n: turn([TEXT, call("a")]) * (n // 2),
    "turns with no user between": lambda n: [{"id": str(i), "role": "assistant", "parts": [TEXT]} for i in range(n)],
    "parts in one message": lambda n: turn([TEXT, THOUGHT] * n),
    "calls with one id": lambda n: turn([call("a")] * n),
    "steps": lambda n: turn([part for i in range(n) for part in ({"type": "step-start"}, call(i))]),
    "unanswered calls": lambda n: turn([call(i, state="input-available") for i in range(n)]),
    "calls that the provider ran": lambda n: turn(
        [
            call(i, providerExecuted=True, state=state)
            for state in ("input-available", "output-available")
            for i in range(n)
        ]
    ),
    "sources and data parts": lambda n: turn(
        [p for i in range(n) for p in ({"type": "source-url", "url": f"u{i}"}, {"type": "data-a", "id": str(i)}, TEXT)]
    ),
    "Anthropic's signatures": lambda n: carrying("anthropic", "signature", map(str, range(n))),
    "Gemini's signed pieces": lambda n: carrying(
        "gemini", "part", [{"text": "abcd" * 9, "thoughtSignature": str(i)} for i in range(n)], "abcd" * 90 * n
    ),
    "Gemini's pieces that are not in the text": lambda n: carrying(
        "gemini", "part", [{"text": "x", "thoughtSignature": str(i)} for i in range(n)], "abcd" * 90 * n
    ),
    "reasoning details": lambda n: carrying(
        "openai-chat", "reasoning_detail", [{"text": "a", str(i): 1} for i in range(n)]
    ),
    "output items": lambda n: carrying(
        "openai-responses",
        "output_item",
        [
            {"type": kind, "id": f"{kind}{i}", "encrypted_content": "a"}
            for i in range(n)
            for kind in ("reasoning", "mcp_call")
        ],
    ),
}


def cost(messages):
    """It is read from each client: as it is, and as an AG-UI client has it."""
    body = json.dumps({"messages": messages})
    gc.collect()
    began = time.process_time()
    history = read_chat(body, "vercel").history
    written = {format: to_messages(history, format) for format in EVERY_FORMAT}
    assert read_chat({"messages": written["ag-ui"]}, "ag-ui").history
    assert [item.to_dict() for item in history if isinstance(item, Turn)]
    return time.process_time() - began


def ratio(shape, size=1000):
    return min(cost(shape(10 * size)) for _ in range(2)) / min(cost(shape(size)) for _ in range(3))


if __name__ == "__main__":
    for name, shape in SHAPES.items():
        print(f"{name}: {ratio(shape):.1f}", flush=True)
