"""A sub-agent's progress and an object's drafts are whole copies. Ten times the answer must not cost a hundred."""

import gc
import io
import json
import time
from statistics import median

from essessey_rx import *
from essessey_rx.aio import partial_object, tool_rounds

from .conversations import RECORDING
from .cpu import ratio_of

TOKENS = [c.text for c in RECORDING.read_bytes() | decode_sse() | openai_chat() if isinstance(c, Text | Thinking)]


def sub_agent(times):
    async def ask(rounds):
        return ["Done"] if rounds else [ToolCall("a", "research", "{}")]

    async def research():
        return from_chunks(TOKENS * times)

    return tool_rounds(ask, {"research": research})


def structured(times):
    """The recording's tokens, as a list of objects with 20 of them in each."""
    pieces = ['[{"text":"']
    for number, token in enumerate(TOKENS * times, 1):
        pieces += [json.dumps(token)[1:-1], *(['"},{"', "text", '":"'] if number % 20 == 0 else [])]
    return [*pieces, '"}]'] | partial_object(list[dict[str, str]])


async def cost(source):
    file = io.BytesIO()
    gc.collect()
    began = time.process_time()
    turn = await (source | blocks() | message() | to_sink(Publisher(SSESink(file), dialect="vercel")))
    seconds = time.process_time() - began
    assert turn.error is None and not any(block.is_error for block in turn.blocks)
    return file.tell(), seconds


async def check(target):
    length = len("".join(TOKENS))
    for name, shape in ("a sub-agent's answer", sub_agent), ("an object", structured):
        sources = [shape(times) for times in (3, 30)]
        short, long = zip(*[[await cost(source) for source in sources] for _ in range(11)], strict=True)
        for times, costs in (3, short), (30, long):
            milliseconds = median(seconds for _, seconds in costs) * 1e3
            print(f"       {name} of {length * times:,} characters: {costs[0][0]:,} bytes, {milliseconds:.1f} ms")
        for position, what in enumerate(["bytes", "CPU"]):
            ratio = ratio_of([each[position] for each in long], [each[position] for each in short])
            target(f"{name} tenfold: times the {what} (at most 15)", ratio, ratio <= 15)
