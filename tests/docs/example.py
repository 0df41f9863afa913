"""Starts the example chat, uses its page, and plays its model."""

import asyncio
import json
import sys
import time

import httpx
from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse, StreamingResponse
from playwright.sync_api import expect

from tests.helpers import ROOT
from tests.servers import Process, free_port

WAITING, BOOKED, DENIED = "Waiting for your approval", "A room in Oslo is booked.", "You denied this."
CAUGHT_UP = "This chat had changed, so that was not sent. The page has caught up."
expect.set_options(timeout=30_000)


def example(database, *options):
    port, script = free_port(), ROOT / "docs/examples/chat_server.py"
    return Process(port, sys.executable, script, "--port", port, "--database", database, *options)


def expect_status(page, text):
    expect(page.locator("#status")).to_have_text(text)


def ask(page, prompt, ending=None):
    page.fill("input", prompt)
    page.click("#send")
    if ending:
        expect_status(page, ending)


def now_and_after_a_reload(page, ending):
    """For a loop that checks the page twice."""
    expect_status(page, ending)
    yield
    page.reload()
    expect_status(page, ending)
    yield


def posts_of(page):
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.post_data_json))
    return posts


def stored(page):
    """The server's copy of the page's chat."""
    return httpx.get(page.url.replace("#", "chats/")).json()


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def call(name, city):
    """Some servers give every call this id."""
    function = {"name": name, "arguments": json.dumps({"city": city})}
    return chunk(tool_calls=[{"index": 0, "id": "call_0", "type": "function", "function": function}])


END, CALLS_END, OUT_OF_TOKENS = chunk("stop"), chunk("tool_calls"), chunk("length")


class Model:
    """An OpenAI-compatible server that says what the test tells it to, when it tells it to."""

    def __init__(self):
        self.app, self.requests, self._replies = FastAPI(), [], []
        self.app.post("/v1/chat/completions")(self._respond)

    def will_say(self, *items):
        """Queue a reply of texts and chunks. It stays open for more, added to the list, until it has an ending."""
        self._replies.append(reply := list(items))
        return reply

    def will_refuse(self, status, text):
        self._replies.append(Response(json.dumps({"error": {"message": text}}), status))

    def will_redirect(self, url):
        self._replies.append(RedirectResponse(url))

    def reset(self):
        self.requests, self._replies = [], []

    async def _respond(self, request: Request):
        body, reply = await request.json(), self._replies.pop(0)
        self.requests.append(body)
        if isinstance(reply, Response):
            return reply
        return StreamingResponse(self._frames(reply, self.requests), media_type="text/event-stream")

    async def _frames(self, reply, requests):
        while requests is self.requests:  # until the test is over
            if not reply:
                await asyncio.sleep(0.005)
                continue
            item = reply.pop(0)
            yield f"data: {json.dumps(chunk(content=item) if isinstance(item, str) else item)}\n\n"
            if item in (END, CALLS_END, OUT_OF_TOKENS):
                yield "data: [DONE]\n\n"
                return
