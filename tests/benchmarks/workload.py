"""One turn, and the check that a contender's output holds all of it."""

import json
from dataclasses import dataclass

from essessey_rx import Text, Thinking, ToolCallDelta

WORDS = ["The ", "fox ", "runs", " far", ". It", " is ", '"so"', " red", ",\n  ", "café"]


@dataclass
class Workload:
    chunks: list
    content: str

    @classmethod
    def of(cls, thinking, text, calls, fragments):
        chunks = [Thinking(WORDS[i % 10]) for i in range(thinking)] + [Text(WORDS[i % 10]) for i in range(text)]
        for call in range(calls):
            chunks.append(ToolCallDelta(call, '{"q":"', f"call_{call}", "search"))
            chunks += [ToolCallDelta(call, "word") for _ in range(fragments - 2)]
            chunks.append(ToolCallDelta(call, '"}'))
        return cls(chunks, "".join(map(text_of, chunks)))

    def check(self, body):
        pieces = []
        for line in body.split(b"\n"):
            if line.startswith(b"data: {"):
                payload = json.loads(line[6:])
                delta = payload.get("delta") or payload.get("inputTextDelta") or ""
                if isinstance(delta, dict):
                    delta = delta.get("text") or delta.get("thinking") or delta.get("partial_json") or ""
                pieces.append(delta)
        assert "".join(pieces) == self.content, "the output does not add up to the input"


def text_of(chunk):
    return chunk.arguments if isinstance(chunk, ToolCallDelta) else chunk.text


async def stream(items):
    for item in items:
        yield item


LONG = Workload.of(thinking=2000, text=8000, calls=2, fragments=50)
SHORT = Workload.of(thinking=4, text=16, calls=0, fragments=0)
