"""The real clients, each holding scripted conversations with a server on loopback."""

import json
import subprocess
from dataclasses import dataclass, field

import pytest
from fastapi import FastAPI, Request, Response

from essessey_rx import blocks, message
from essessey_rx.chat import read_chat
from essessey_rx.web import SSEResponse
from tests.helpers import ROOT
from tests.servers import program, serving

from .stand_ins import AT_ONCE

DIALECTS = {"ai": "vercel", "ai7": "vercel", "@ag-ui/client": "ag-ui"}


@dataclass
class Talk:
    """`steps` are those of clients/talk.js. Each of `answers` takes the Chat, and gives a source or the SSE bytes."""

    steps: list
    answers: list
    chats: list = field(default_factory=list)
    bodies: list = field(default_factory=list)
    messages: list | None = None


def take_steps(client, app, scripts):
    """Each script is a path of the app, and steps. Gives the messages that each ends with."""
    folder = ROOT / "tests" / "clients"
    if not (folder / "node_modules").exists():
        pytest.skip("the npm clients are not installed: run `npm install` in tests/clients")
    with serving(app) as url:
        scripts = json.dumps([(url + path, steps) for path, steps in scripts]).encode()
        return json.loads(
            subprocess.check_output([program("node"), "talk.js", client], input=scripts, cwd=folder, timeout=240)
        )


def hold(client, talks):
    app, talks, dialect = FastAPI(), list(talks), DIALECTS[client]

    @app.post("/{number}")
    async def chat(number: int, request: Request):
        talk = talks[number]
        talk.bodies.append(await request.body())
        talk.chats.append(chat := read_chat(talk.bodies[-1], dialect))
        answer = talk.answers[len(talk.chats) - 1](chat) if len(talk.chats) <= len(talk.answers) else []
        if isinstance(answer, bytes):
            return Response(answer, media_type="text/event-stream", headers=AT_ONCE)
        return SSEResponse(answer | blocks() | message(chat.message_id), dialect=dialect, headers=AT_ONCE)

    ends = take_steps(client, app, [(f"/{number}", talk.steps) for number, talk in enumerate(talks)])
    for talk, messages in zip(talks, ends, strict=True):
        talk.messages = messages
        assert len(talk.chats) == len(talk.bodies), "read_chat refused a body"
    return talks
