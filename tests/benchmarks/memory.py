"""Peak memory growth for a million chunks into a slow sink. Run as a process of its own."""

import asyncio
import re
from pathlib import Path

from essessey_rx import Publisher, blocks, to_sink

CHUNKS = 1_000_000


def resident(field="VmRSS"):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


class SlowSink:
    def __init__(self):
        self.waiting = []

    def emit(self, event):
        self.waiting.append(event)

    async def drain(self):
        await asyncio.sleep(0)
        self.waiting.clear()


async def source():
    for number in range(CHUNKS):
        yield f"{number % 10_000:04}"  # a new string each time, as a provider's are


async def main():
    before = resident()
    turn = await (source() | blocks() | to_sink(Publisher(SlowSink())))
    print(resident("VmHWM") - before)
    assert len(turn.blocks[0].text) == 4 * CHUNKS


if __name__ == "__main__":
    asyncio.run(main())
