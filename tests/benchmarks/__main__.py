"""Prints the figures, and exits with 1 if a target is missed. Name parts to run only those."""

import asyncio
import subprocess
import sys
from statistics import median

from . import contenders as c
from . import conversations, copies, growth, memory, server, translating
from . import history as posted
from . import paced as at_a_pace
from . import recorded as recordings
from . import resume as redis
from .cpu import race
from .workload import LONG, SHORT

missed = []


def target(what, figure, holds):
    print(f"{'ok    ' if holds else 'MISSED'} {what}: {figure:.2f}")
    missed.extend([] if holds else [what])


async def tokens():
    field = [c.plain_loop, c.hand_written, c.ours, c.ag_ui, c.pydantic_ai, c.ours_vercel, c.litellm, c.ours_gateway]
    times = await race(LONG, [*field, c.litellm_cold, c.ours_gateway_cold], rounds=21)
    for name, seconds in times.items():
        micros, ratio = seconds / len(LONG.chunks) * 1e6, seconds / times["plain_loop"]
        print(f"       {name}: {micros:.2f} µs a chunk, {ratio:.1f} times the plain loop's")
    for peer, ours, least in [
        ("hand_written", "ours", 2),
        ("pydantic_ai", "ours_vercel", 5),
        ("litellm", "ours_gateway", 25),
    ]:
        target(f"times as fast as {peer} (at least {least})", ratio := times[peer] / times[ours], ratio >= least)


async def short():
    times = await race(SHORT, [c.hand_written, c.ours], rounds=201, repeats=60)
    print("      ", ", ".join(f"{name}: {seconds * 1e6:.0f} µs" for name, seconds in times.items()))
    target(
        "a 20-chunk stream, in hand-written costs (at most 1.5)", r := times["ours"] / times["hand_written"], r <= 1.5
    )


async def serving():
    rounds = [{name: await server.measure(name) for name in server.RESPONSES} for _ in range(5)]
    cpu, size = ({name: median(r[name][i] for r in rounds) for name in server.RESPONSES} for i in (0, 1))
    for name in server.RESPONSES:
        print(f"       {name}: {cpu[name] * 1e6:.1f} µs an event, {size[name] / 1024:.1f} KiB a stream")
    for what, by_name in [("CPU", cpu), ("memory", size)]:
        target(f"{what}, in sse-starlette's (below 1)", ratio := by_name["ours"] / by_name["sse-starlette"], ratio < 1)


async def million():
    grown = int(subprocess.check_output([sys.executable, "-m", memory.__name__])) / 2**20
    target("MiB of growth for a million chunks (at most 24)", grown, grown <= 24)


async def tenfold():
    for name, shape in growth.SHAPES.items():
        time, size = await growth.ratios(shape)
        target(
            f"{name} tenfold: {size:.1f} times the memory, and times the time (below 20)", time, max(time, size) < 20
        )


async def recorded():
    await recordings.check(target)


async def paced():
    await at_a_pace.check(target)


async def resume():
    pair = [redis.Ours, redis.HandWritten]
    with redis.redis_port() as port:
        for streams, most in (30, 1), (300, 0.5):
            ours, peer, _ = await redis.compare(port, [*pair, redis.SourceAlone], streams, rounds=3, seconds=3)
            target(f"CPU at {streams} streams, in the peer's (at most {most})", r := ours.cpu / peer.cpu, r <= most)
        target("ms of median lag at 300 streams (at most 50)", ours.lag * 1e3, ours.lag <= 0.05)
        await redis.compare(port, [redis.Ours], 500, rounds=1, seconds=3)
        for streams in 1000, 2000:
            await redis.compare(port, pair, streams, rounds=1, seconds=2)
        one, fifty = [await redis.measure(port, redis.Ours, 10, readers=readers) for readers in (1, 50)]
        target("commands for 50 readers, in those for one (at most 1.05)", r := fifty.calls / one.calls, r <= 1.05)
        size = await redis.frozen_reader_size(port) / 1024
        target("KiB for each of 25 frozen readers (at most 300)", size, size <= 300)


async def history():
    for name, shape in posted.SHAPES.items():
        target(f"{name} tenfold: times the time (below 20)", ratio := posted.ratio(shape), ratio < 20)


async def held():
    await conversations.check(target)


async def agents():
    await copies.check(target)


async def requests():
    await translating.check(target)


for part in [recorded, paced, tokens, short, serving, million, tenfold, history, resume, held, agents, requests]:
    if part.__name__ in sys.argv or len(sys.argv) == 1:
        asyncio.run(part())
sys.exit(bool(missed))
