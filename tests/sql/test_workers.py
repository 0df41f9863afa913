"""A thousand random posts to four workers on Postgres, while the workers are killed and the database crashes."""

import asyncio
import json
import os
import signal
import sys
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from itertools import count
from random import Random

import httpx
from sqlalchemy.ext.asyncio import create_async_engine

from tests.helpers import ROOT, until
from tests.servers import Postgres, Process, free_port

from .helpers import execute

POSTS, CHATS = 1000, 12
TOOLS = ["", "charge", "charge charge", "ask_first", "ask_first ask_first", "charge locate ask_first"]


class Crowd:
    def __init__(self, client):
        self.client, self.statuses, self.accepted, self.threads = client, Counter(), set(), set()
        self._numbers = count()

    async def use_chats(self, seed):
        random = Random(seed)
        while self.statuses.total() < POSTS:
            self.threads.add(id := f"chat-{next(self._numbers)}")
            pages, bodies = [[]], []
            for _ in range(12):
                with suppress(httpx.HTTPError):
                    pages.append((await self.client.get(f"/{id}")).raise_for_status().json())
                how = random.choices(["fresh", "stale", "doubled", "at once"], [5, 1, 1, 2])[0]
                page = random.choice(pages) if how == "stale" else pages[-1]
                bodies.append(random.choice(bodies) if how == "doubled" and bodies else self.body(id, page, random))
                other = [random.choice([bodies[-1], self.body(id, page, random)])] if how == "at once" else []
                statuses = await asyncio.gather(*map(self.post, [bodies[-1], *other]))
                if {"cut", 503} & set(statuses):
                    await asyncio.sleep(random.random() * 2)

    def body(self, id, page, random):
        messages = deepcopy(page)
        parts = messages[-1]["parts"] if messages else []
        waiting = [part for part in parts if part.get("state") in ("approval-requested", "input-available")]
        if waiting and random.random() < 0.9:
            for part in random.sample(waiting, random.randint(1, len(waiting))):
                if "approval" in part:
                    part.update(state="approval-responded")
                    part["approval"]["approved"] = random.random() < 0.8
                else:
                    part.update(state="output-available", output="Oslo")
        elif parts and random.random() < 0.1:
            return {"id": id, "messages": messages, "trigger": "regenerate-message", "messageId": messages[-1]["id"]}
        else:
            messages.append(self.question(random.choice(TOOLS)))
        return {"id": id, "messages": messages}

    def question(self, tools=""):
        id = f"u{next(self._numbers)}"
        return {"id": id, "role": "user", "parts": [{"type": "text", "text": f"{id} {tools}"}]}

    async def post(self, body):
        try:
            async with self.client.stream("POST", "/", json=body) as response:
                if (status := response.status_code) == 200:
                    self.accepted |= {each["id"] for each in body["messages"] if each["role"] == "user"}
                if b'"type":"finish"' not in await response.aread() and status == 200:
                    status = "cut"
        except httpx.TransportError:
            status = "cut"
        self.statuses[status] += 1
        return status

    async def go_on(self, id):
        for _ in range(100):
            with suppress(httpx.HTTPError):
                page = (await self.client.get(f"/{id}")).raise_for_status().json()
                if await self.post({"id": id, "messages": [*page, self.question()]}) == 200:
                    return True
            await asyncio.sleep(0.1)
        return False


async def run_crowd(tmp_path):
    async def crash_the_database():
        await until(lambda: crowd.statuses.total() > POSTS / 2, seconds=280)
        await asyncio.to_thread(lambda: (postgres.stop(), postgres.start()))

    with Postgres() as postgres:
        url, port = postgres.new_database(), free_port()
        with Process(port, sys.executable, "-m", "tests.sql.service", port, url, tmp_path, cwd=ROOT) as service:
            try:
                async with httpx.AsyncClient(
                    base_url=service.url, headers={"connection": "close"}, timeout=30
                ) as client:
                    crowd = Crowd(client)
                    await asyncio.gather(crash_the_database(), *map(crowd.use_chats, range(CHATS)))
                    print(statuses := crowd.statuses.copy())
                    (tmp_path / "calm").touch()
                    assert all([await crowd.go_on(id) for id in crowd.threads])
            finally:
                os.killpg(service.child.pid, signal.SIGKILL)
        rows = await execute(engine := create_async_engine(url), "SELECT key, number, parent, body FROM essessey_items")
        await engine.dispose()
    return crowd, statuses, rows


def test_nothing_is_lost_and_no_tool_runs_twice(tmp_path):
    crowd, statuses, rows = asyncio.run(run_crowd(tmp_path))
    items, questions_up_to = [], {}
    for key, number, parent, body in sorted(rows):
        items.append(item := json.loads(body))
        earlier = questions_up_to[key, parent] if parent else set()
        assert item["id"] not in earlier
        questions_up_to[key, number] = earlier | {item["id"]} if "role" in item else earlier
    stored = {item["id"] for item in items if "role" in item}
    assert crowd.accepted <= stored

    charges, deaths = ((tmp_path / name).read_text().split() for name in ("charges", "deaths"))
    blocks = [part for item in items if "role" not in item for part in item["parts"] if part["part"] == "block"]
    called = {json.loads(block["text"])["card"] for block in blocks if block["type"] == "tool_use" and block["text"]}
    outcomes = [block["text"] for block in blocks if block["type"] == "tool_result"]
    charged = {text.split()[1] for text in outcomes if text.startswith("charged")}
    interrupted = sum("may have run" in text for text in outcomes)
    print(f"{len(deaths)} deaths, {len(charges)} tools ran, {interrupted} were interrupted, {len(stored)} messages")
    assert len(charges) == len(set(charges))
    assert charged <= set(charges) <= called and len(charges) <= len(charged) + interrupted

    assert statuses.keys() <= {200, 409, 503, "cut"}
    assert min(statuses[200], statuses[409], len(charges)) > 100 and len(deaths) >= 4
