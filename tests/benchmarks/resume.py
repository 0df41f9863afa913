"""Paced streams through a Redis on loopback, each read through a second client, all in this process."""

import asyncio
import gc
import resource
import socket
import subprocess
import tempfile
import time
import tracemalloc
from contextlib import AsyncExitStack, aclosing, contextmanager
from statistics import median, quantiles
from typing import NamedTuple

import orjson
import redis
from redis.asyncio import Redis

from essessey_rx import blocks, message
from essessey_rx.resume import RedisStore, Streams

INTERVAL = 0.05


class Figures(NamedTuple):
    cpu: float  # seconds for a token, in this process
    redis_cpu: float
    calls: float  # commands that Redis is sent for a token
    lag: float
    worst_lag: float  # the 99th percentile
    rate: float  # tokens a second that arrived
    stored: float  # bytes in Redis for a token


@contextmanager
def redis_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder]
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        try:
            time.sleep(0.5)
            yield port
        finally:
            server.kill()
            server.wait()


async def tokens(count, start):
    """Each token is the time when it was due, so a process that falls behind cannot hide that by slowing its source."""
    for number in range(count):
        due = start + number * INTERVAL
        await asyncio.sleep(due - time.monotonic())
        yield f"@{due:.6f}@"


class Ours:
    def __init__(self, writer, reader):
        self.producing, self.reading = Streams(RedisStore(writer), timeout=60), Streams(RedisStore(reader), timeout=60)

    async def start(self, id, source):
        await self.producing.start(id, source | blocks() | message())

    async def read(self, id, arrived):
        async for event in self.reading.follow(id):
            arrived(event.data)

    async def aclose(self):
        await self.producing.aclose()


class SourceAlone:
    """What both contenders pay for the source's timers."""

    def __init__(self, writer, reader):
        self.sources = {}

    async def start(self, id, source):
        self.sources[id] = source

    async def read(self, id, arrived):
        async for text in self.sources[id]:
            arrived(text.encode())

    async def aclose(self):
        pass


class HandWritten:
    """An XADD for each token, and a blocking XREAD for each reader."""

    def __init__(self, writer, reader):
        self.writer, self.reader, self.tasks = writer, reader, []

    async def start(self, id, source):
        async def produce():
            async for text in source:
                delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
                await self.writer.xadd(id, {"data": orjson.dumps(delta)})
            await self.writer.xadd(id, {"data": b""})

        await self.writer.xadd(id, {"data": b"{}"})
        self.tasks.append(asyncio.create_task(produce()))

    async def read(self, id, arrived):
        cursor = "0"
        while True:
            for _, entries in await self.reader.xread({id: cursor}, block=30_000):
                for entry_id, fields in entries:
                    if not fields[b"data"]:
                        return
                    cursor = entry_id
                    arrived(fields[b"data"])

    async def aclose(self):
        await asyncio.gather(*self.tasks)


def _usage(admin):
    cpu, calls = admin.info("cpu"), admin.info("commandstats")
    sent = ["evalsha"] if "cmdstat_evalsha" in calls else ["xadd", "xread"]
    count = sum(calls.get(f"cmdstat_{name}", {"calls": 0})["calls"] for name in sent)
    return time.process_time(), cpu["used_cpu_sys"] + cpu["used_cpu_user"], count


async def measure(port, contender, streams, *, readers=1, seconds=4):
    """From the first token to the last reader's end. Starting the streams and their readers comes before that."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    count, lags = round(seconds / INTERVAL), []

    def arrived(data):
        if len(pieces := data.split(b"@")) == 3:
            lags.append(time.monotonic() - float(pieces[1]))

    async with AsyncExitStack() as stack:
        admin = stack.enter_context(redis.Redis("127.0.0.1", port))
        admin.flushall()
        admin.config_resetstat()
        settings = {"host": "127.0.0.1", "port": port, "max_connections": 2 * streams * readers, "socket_timeout": None}
        clients = [await stack.enter_async_context(Redis(**settings)) for _ in range(2)]
        side = await stack.enter_async_context(aclosing(contender(*clients)))
        gc.collect()
        gc.freeze()  # or collections would go through all that the other parts' peers have imported
        stack.callback(gc.unfreeze)
        start = time.monotonic() + 0.5 + streams / 700
        sources = {str(n): tokens(count, start + n / streams * INTERVAL) for n in range(streams)}
        await asyncio.gather(*(side.start(id, source) for id, source in sources.items()))
        reading = asyncio.gather(*(side.read(id, arrived) for id in sources for _ in range(readers)))
        await asyncio.sleep(start - 0.02 - time.monotonic())
        before = _usage(admin)
        await asyncio.wait_for(reading, 120)
        spent, took = [now - then for now, then in zip(_usage(admin), before, strict=True)], time.monotonic() - start
        stored = sum(admin.memory_usage(key, samples=0) for key in admin.keys("*"))
    total = streams * count
    assert len(lags) == total * readers
    return Figures(
        *(each / total for each in spent), median(lags), quantiles(lags, n=100)[-1], total / took, stored / total
    )


async def compare(port, contenders, streams, rounds, seconds):
    """Each contender's median figures, which it also prints."""
    runs = [[await measure(port, each, streams, seconds=seconds) for each in contenders] for _ in range(rounds)]
    medians = [Figures(*map(median, zip(*own, strict=True))) for own in zip(*runs, strict=True)]
    for contender, f in zip(contenders, medians, strict=True):
        print(
            f"       {streams} streams, {contender.__name__}: {f.cpu * 1e6:.0f} µs a token, {f.redis_cpu * 1e6:.0f} µs "
            f"and {f.stored:.0f} bytes in Redis, lag {f.lag * 1e3:.0f} ms (p99 {f.worst_lag * 1e3:.0f}), {f.rate:.0f}/s"
        )
    return medians


async def frozen_reader_size(port, readers=25):
    """Bytes that each reader holds, frozen at its own place in a stream of 40 MiB that then goes on."""
    gate = asyncio.Event()

    async def source():
        for number in range(1000):
            if number == 700:
                await gate.wait()
            yield "x" * 40_000

    async with Redis(host="127.0.0.1", port=port) as client, AsyncExitStack() as stack:
        streams = Streams(RedisStore(client))
        await streams.start("large", source() | blocks())
        cursors = []
        async with aclosing(streams.follow("large")) as events:
            while len(cursors) < 700:
                cursors.append((await anext(events)).id)
        tracemalloc.start()
        for cursor in cursors[-2 :: -700 // readers][:readers]:
            await anext(await stack.enter_async_context(aclosing(streams.follow("large", cursor))))
        gate.set()
        while not await streams.saved("large"):
            await asyncio.sleep(0.05)
        await streams.aclose()
        gc.collect()
        frozen = tracemalloc.get_traced_memory()[0]
    gc.collect()
    released = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return (frozen - released) / readers
