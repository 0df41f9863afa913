"""Two uvicorn processes and one Redis."""

import asyncio
import subprocess
import sys
from contextlib import aclosing
from random import Random

import httpx
import pytest

from essessey_rx import *
from tests.helpers import ROOT, send, types, until
from tests.resume.helpers import OPERATORS, bare
from tests.servers import Process, free_port, program
from tests.worker import words

FIRST_RELEASE = "62308ef"


def worker(server, *options, root=ROOT):
    return Process(port := free_port(), sys.executable, "-m", "tests.worker", port, server.url, *options, cwd=root)


@pytest.fixture
def workers(server):
    with worker(server) as one, worker(server) as two:
        yield one, two


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    """Its files, from the history. Its own worker runs there, with the same routes as ours."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run([program("git"), "archive", FIRST_RELEASE], cwd=ROOT, stdout=subprocess.PIPE)
    assert not archive.returncode, "This needs a clone with the whole history. Run `git fetch --unshallow`."
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    where = subprocess.check_output([sys.executable, "-c", "import essessey_rx as e; print(e.__file__)"], cwd=folder)
    assert where.decode().startswith(str(folder))
    return folder


@pytest.fixture(params=["old produces", "new produces"])
def mixed(request, server, first_release):
    with worker(server, root=first_release) as old, worker(server) as new:
        yield (old, new) if request.param == "old produces" else (new, old)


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

    expected = send(words(1500) | OPERATORS)[1]
    for events in await asyncio.gather(*(reader(Random(seed)) for seed in range(50))):
        assert bare(events) == expected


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


@pytest.mark.parametrize("dialect", ["essessey", "vercel"])
async def test_a_producer_that_is_killed_while_it_closes_its_source_leaves_one_ending(workers, client, dialect):
    await client.post(f"{workers[0].url}/never-closing/s?dialect={dialect}")
    expected = send(["a"] | OPERATORS, dialect)[1]
    live = asyncio.create_task(read(client, workers[1], []))
    await read(client, workers[1], [], len(expected))
    workers[0].kill()
    assert bare(await live) == bare(await read(client, workers[1], [])) == expected
    again = await client.get(f"{workers[1].url}/streams/s", headers={"last-event-id": live.result()[-1].id})
    assert again.status_code == 204


async def reading(client, worker):
    """A reader that is under way, and what it has."""
    task = asyncio.create_task(read(client, worker, events := []))
    await until(lambda: len(events) > 10)
    return task, events


async def test_sigterm_ends_a_workers_streams_and_readers_everywhere_hear_why(workers, client):
    await client.post(f"{workers[0].url}/streams/s?count=99999")
    readers = [(await reading(client, worker))[0] for worker in workers]
    workers[0].child.terminate()
    one, two = await asyncio.wait_for(asyncio.gather(*readers), 10)
    assert (one, reassemble(one).error) == (two, "The server shut down before the response was complete.")
    await until(lambda: workers[0].child.poll() is not None)


async def test_sigterm_cuts_off_readers_of_another_workers_stream_who_then_go_on_there(workers, client):
    await client.post(f"{workers[0].url}/streams/s?count=99999")
    task, events = await reading(client, workers[1])
    workers[1].child.terminate()
    with pytest.raises(httpx.RemoteProtocolError):
        await asyncio.wait_for(task, 10)
    await until(lambda: workers[1].child.poll() is not None)
    await read(client, workers[0], events, 20)
    assert bare(events) == send(words(len(events)) | OPERATORS)[1][: len(events)]


@pytest.mark.parametrize(("count", "error"), [(600, None), (99999, "The response was cancelled.")])
async def test_with_grace_an_answer_outlives_its_workers_readers_and_can_still_be_stopped(server, client, count, error):
    with worker(server, 100) as leaving, worker(server) as staying:
        await client.post(f"{leaving.url}/streams/s?count={count}")
        task, events = await reading(client, leaving)
        leaving.child.terminate()
        with pytest.raises(httpx.RemoteProtocolError):
            await asyncio.wait_for(task, 10)
        await read(client, staying, events, 100)
        if error:
            assert (await client.delete(f"{staying.url}/streams/s")).json() is True
        turn = reassemble(await read(client, staying, events))
        assert (turn.error, turn.text) == (error, "".join(words(len(turn.text.split()) if error else count)))
        await until(lambda: leaving.child.poll() is not None)


async def test_the_first_release_and_this_one_read_each_others_streams_live_and_finished(mixed, client):
    producer, other = mixed
    await client.post(f"{producer.url}/streams/s?count=600")
    live, hopping = asyncio.create_task(read(client, other, [])), []
    for number in range(10):
        await read(client, mixed[number % 2], hopping, 10)
    assert (await client.post(f"{other.url}/streams/s?count=1")).status_code == 409
    assert await live == await read(client, other, hopping) == await read(client, other, [])
    assert bare(hopping) == send(words(600) | OPERATORS)[1]

    # The other takes the id over, is stopped from across, takes it again, and dies.
    await client.post(f"{other.url}/streams/s?count=99999")
    task, _ = await reading(client, producer)
    assert (await client.delete(f"{producer.url}/streams/s")).json() is True
    assert reassemble(await task).error == "The response was cancelled."
    await client.post(f"{other.url}/streams/s?count=99999")
    task, _ = await reading(client, producer)
    other.kill()
    assert types(await task)[-2:] == ["content_block_delta", "error"]
