"""What it costs to hold a conversation, on SQLite and on Postgres. Every answer is one real recorded response."""

import io
import tempfile
import time
from contextlib import asynccontextmanager
from statistics import median

from sqlalchemy import Engine, event
from sqlalchemy.ext.asyncio import create_async_engine

from essessey_rx import Publisher, SSESink, blocks, decode_sse, message, openai_chat, to_sink, to_turn
from essessey_rx.chat import Chat, User
from essessey_rx.sql import Conversations
from essessey_rx.sql._tables import conversations, encode, items, key_of
from tests.recordings import STREAMS
from tests.servers import Postgres

from .cpu import ratio_of
from .workload import stream

RECORDING = STREAMS.parent / "long-streams" / "openai-chat-2.sse"
OTHERS, ROUNDS = 100_000, 21


class Bench:
    def __init__(self, engine):
        self._engine, self._written = engine, 0
        self.store = Conversations(engine.url.database if engine.name == "sqlite" else engine)
        self._frames = [frame + b"\n\n" for frame in RECORDING.read_bytes().split(b"\n\n")]
        self._chunks = list(self._frames | decode_sse() | openai_chat())
        self._turn = (self._chunks | blocks() | message() | to_turn()).result()
        self.tokens = len(self._chunks)
        event.listen(Engine, "before_cursor_execute", self._count_bytes)

    def _count_bytes(self, connection, cursor, statement, values, *_):
        if statement.startswith(("INSERT", "UPDATE")):
            self._written += sum(len(str(value).encode()) for value in values)

    async def fill(self, ids, length):
        """Writes the rows directly, since that many requests would take an hour."""
        await self.store.list()
        bodies = [encode(User("What next?", id="u").to_dict()), encode(self._turn.to_dict())]
        keys = list(map(key_of, ids))
        heads = [{"key": key, "owner": key_of(""), "summary": "{}", "updated": 0, "head": length} for key in keys]
        rows = [
            {"key": key, "number": number + 1, "parent": number, "body": bodies[number % 2 * (length > 2)]}
            for key in keys
            for number in range(length)
        ]
        async with self._engine.begin() as connection:
            await connection.execute(conversations.insert(), heads)
            await connection.execute(items.insert(), rows)

    async def exchange(self, id):
        """Seconds for `accept` and for the run through `record`, and the bytes that both wrote."""
        self._written, began = 0, time.perf_counter()
        chat = await self.store.accept(Chat(history=[User("And then?")], thread_id=id))
        accepted = time.perf_counter()
        turn = await (stream(self._chunks) | blocks() | message() | self.store.record(chat) | to_turn())
        assert turn == self._turn
        return accepted - began, time.perf_counter() - accepted, self._written

    async def token_cpu(self, repeats):
        """Seconds of CPU from the provider's bytes to the client's, without `record` and with it, and their ratio."""
        times, frames = {False: [], True: []}, self._frames[:1] + self._frames[1:-5] * repeats + self._frames[-5:]
        for number in range(ROUNDS):
            chat = await self.store.accept(Chat(history=[User("Go")], thread_id=f"cpu {repeats} {number}"))
            for is_recorded in times:
                pipeline, file = stream(frames) | decode_sse() | openai_chat() | blocks() | message(), io.BytesIO()
                began = time.process_time()
                pipeline = pipeline | self.store.record(chat) if is_recorded else pipeline
                await (pipeline | to_sink(Publisher(SSESink(file), dialect="vercel")))
                times[is_recorded].append(time.process_time() - began)
            assert (await self.store.history(chat.thread_id))[-1].text.endswith(self._turn.text[-20:])
        return median(times[False]), median(times[True]), ratio_of(times[True], times[False])


@asynccontextmanager
async def bench_on(url):
    yield (bench := Bench(engine := create_async_engine(url)))
    await bench.store.aclose()
    await engine.dispose()


async def check(target):
    with tempfile.TemporaryDirectory() as folder, Postgres(durable=True) as postgres:
        for name in "SQLite", "Postgres":
            urls = [
                f"sqlite+aiosqlite:///{folder}/{n}.db" if name == "SQLite" else postgres.new_database() for n in "ab"
            ]
            async with bench_on(urls[0]) as alone, bench_on(urls[1]) as crowded:
                await check_database(name, alone, crowded, target)


async def check_database(name, alone, crowded, target):
    await crowded.fill(map(str, range(OTHERS)), 2)
    benches = {0: alone, OTHERS: crowded}
    rounds = {(length, others): [] for length in (100, 1000) for others in benches}
    for length, others in rounds:
        await benches[others].fill([f"{number} of {length}" for number in range(ROUNDS)], length)
    for number in range(ROUNDS):
        for length, others in rounds:
            rounds[length, others].append(await benches[others].exchange(f"{number} of {length}"))
    for (length, others), costs in rounds.items():
        accept, record, size = map(median, zip(*costs, strict=True))
        times = f"accept {accept * 1e3:.1f} ms, record {record * 1e3:.1f} ms"
        print(f"       {name}, {length} messages, {others} others: {times}, {size} bytes")
    accept, record, size = map(ratio_of, zip(*rounds[1000, 0], strict=True), zip(*rounds[100, 0], strict=True))
    target(f"{name}: accept at 1,000 messages, in that at 100 (at most 12)", accept, accept <= 12)
    target(f"{name}: record at 1,000 messages, in that at 100 (at most 1.5)", record, record <= 1.5)
    target(f"{name}: bytes at 1,000 messages, in those at 100 (at most 1.01)", size, size <= 1.01)
    for length in 100, 1000:
        seconds = {others: [accept + record for accept, record, _ in rounds[length, others]] for others in benches}
        ratio = ratio_of(seconds[OTHERS], seconds[0])
        target(f"{name}: {length} messages among {OTHERS} others, in those alone (at most 1.25)", ratio, ratio <= 1.25)
    for repeats in 1, 10:
        without, recorded, ratio = await alone.token_cpu(repeats)
        times = f"{without * 1e3:.1f} ms, {recorded * 1e3:.1f} recorded, {ratio:.2f} times"
        print(f"       {name}, {alone.tokens * repeats} chunks: {times}")
    target(f"{name}: CPU for a token with record, in that without (at most 1.2)", ratio, ratio <= 1.2)
