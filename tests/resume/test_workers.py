"""Two uvicorn processes and one Redis."""

import asyncio
import sys
from contextlib import aclosing
from random import Random

import httpx
import pytest

from essessey_rx import *
from tests.helpers import ROOT, send, types
from tests.servers import Process, free_port, redis_server
from tests.worker import OPERATORS, words


@pytest.fixture
def workers(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)

    def worker():
        return Process(port := free_port(), sys.executable, "-m", "tests.worker", port, redis.url)

    with redis_server(tmp_path) as redis, worker() as one, worker() as two:
        yield one, two


@pytest.fixture
async def client():
    async with httpx.AsyncClient(timeout=30, limits=httpx.Limits(max_keepalive_connections=0)) as client:
        yield client


async def read(client, worker, events, count=None):
    """Add to `events`, from after the last of them, and hang up after `count` more."""
    headers, goal = {"last-event-id": events[-1].id} if events else {}, count and len(events) + count
    async with client.stream("GET", f"{worker.url}/streams/s", headers=headers) as response:
        assert response.status_code == 200
        async with aclosing(aiter(response.aiter_bytes() | decode_sse())) as incoming:
            async for event in incoming:
                events.append(event)
                if len(events) == goal:
                    break
    return events


async def test_fifty_readers_reconnect_a_thousand_times_and_each_has_the_producers_events(workers, client):
    await client.post(f"{workers[0].url}/streams/s?count=1500")

    async def reader(random):
        events = []
        for _ in range(20):
            await read(client, random.choice(workers), events, random.randint(1, 70))
            await asyncio.sleep(random.random() * 0.1)
        return await read(client, random.choice(workers), events)

    expected = [(event.event, event.data) for event in send(words(1500) | OPERATORS)[1]]
    for events in await asyncio.gather(*(reader(Random(seed)) for seed in range(50))):
        assert [(event.event, event.data) for event in events] == expected


async def test_the_other_worker_refuses_the_id_and_can_stop_the_stream(workers, client):
    assert [(await client.post(f"{w.url}/streams/s?count=99999")).status_code for w in workers] == [200, 409]
    readers = asyncio.gather(*(read(client, worker, []) for worker in workers))
    await read(client, workers[1], [], 10)
    assert (await client.delete(f"{workers[1].url}/streams/s")).json() is True
    one, two = await readers
    assert (one, reassemble(one).error) == (two, "The response was cancelled.")
    assert (await client.get(f"{workers[0].url}/errors")).json() == ["The response was cancelled."]


async def test_when_the_producer_is_killed_readers_get_an_error(workers, client):
    await client.post(f"{workers[0].url}/streams/s?count=99999")
    events = await read(client, workers[1], [], 10)
    workers[0].kill()
    await asyncio.wait_for(read(client, workers[1], events), 20)
    assert types(events)[-2:] == ["content_block_delta", "error"]
    assert "".join(words(9999)).startswith(reassemble(events).text)
    assert (await client.post(f"{workers[1].url}/streams/s?count=1")).status_code == 200
