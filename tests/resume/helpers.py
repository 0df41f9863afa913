import asyncio
import re
import time
from contextlib import aclosing

import httpx
from fastapi import FastAPI, Request

from essessey_rx import Event, blocks, message
from essessey_rx.resume import RedisStore, Streams
from essessey_rx.web import SSEResponse
from tests.helpers import ROOT, send

OPERATORS = blocks() | message("m")


async def read(streams, id="s", after=None, count=None):
    events = []
    async with aclosing(streams.follow(id, after)) as follower:
        async for event in follower:
            events.append(event)
            if len(events) == count:
                break
    return events


def seldom_looking(client):
    """So that only notifications can bring news."""
    streams = Streams(RedisStore(client), timeout=600)
    streams._timing = streams._timing._replace(heartbeat=600)
    return streams


def rights_in_the_manual():
    return re.search(r"ACL SETUSER app on >PASSWORD (.*)", (ROOT / "docs/reference/redis.md").read_text())[1]


async def refused_commands(redis):
    """Less the one that redis-py tries by itself, and does without."""
    return {entry["object"] for entry in await redis.acl_log()} - {"client|setinfo"}


def bare(events):
    return [Event(event.event, event.data) for event in events]


def http_client(streams):
    app = FastAPI()

    @app.get("/{id}")
    async def follow(id: str, request: Request):
        return SSEResponse(streams.follow(id, after=request.headers.get("last-event-id")))

    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")


async def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not await condition():
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.02)


class Talker:
    """A source that counts aloud until it is told to finish."""

    def __init__(self, pause=0.02):
        self.words, self.pause, self.finished = [], pause, False

    async def __aiter__(self):
        while not self.finished:
            self.words.append(f"{len(self.words)} ")
            yield self.words[-1]
            await asyncio.sleep(self.pause)

    def finish(self):
        self.finished = True

    @property
    def events(self):
        return send(self.words | OPERATORS)[1]


class SlowToClose:
    def __init__(self, items, seconds):
        self.items, self.seconds, self.closed = items, seconds, 0

    async def __aiter__(self):
        for item in self.items:
            yield item

    async def close(self):
        await asyncio.sleep(self.seconds)
        self.closed += 1


class Crowd:
    """Streams that talk, each with a reader on another worker."""

    def __init__(self, producing, reading):
        self.producing, self.reading = producing, reading
        self.talkers, self.heard, self.readers, self.turns = {}, {}, [], []

    async def add(self, *ids):
        for id in map(str, ids):
            self.talkers[id], self.heard[id] = Talker(), []
            await self.producing.start(id, self.talkers[id] | OPERATORS, on_turn=self.turns.append)
            self.readers.append(asyncio.create_task(self._read(id)))
        await self.goes_on()

    async def _read(self, id):
        async for event in self.reading.follow(id):
            self.heard[id].append(event)

    async def goes_on(self):
        """Wait until each reader has a word that is yet to be said."""
        goals = {id: len(talker.words) + 5 for id, talker in self.talkers.items() if not talker.finished}

        async def reached():
            for reader in self.readers:
                assert not reader.done() or reader.result() is None
            return all(len(self.heard[id]) > goal for id, goal in goals.items())

        await eventually(reached)

    async def ends_whole(self):
        """Each reader heard all, once, and the store has the same events under the same cursors."""
        for talker in self.talkers.values():
            talker.finish()
        await asyncio.gather(*self.readers)
        for id, talker in self.talkers.items():
            assert bare(self.heard[id]) == talker.events
            await eventually(lambda id=id: self.reading.saved(id))
            assert await read(self.reading, id) == self.heard[id]
        await self.producing.aclose()
        assert [turn.error for turn in self.turns] == [None] * len(self.talkers)
