"""python -m tests.chat.fresh_server PORT FOLDER: a chat backend whose every request gets a new process.

Each process writes FOLDER/PID.json as it ends: what the model was asked, which tools ran, and the messages to reload.
"""

import asyncio
import json
import os
import signal
import socket
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ForkingTCPServer

import uvicorn
from fastapi import FastAPI, Request

from essessey_rx import *
from essessey_rx.aio import Tool, tool_rounds
from essessey_rx.chat import read_chat, to_messages
from essessey_rx.web import SSEResponse
from tests.scripted_provider import anthropic_events, call, text, thinking

SEARCH = call("c1", "search", '{"query":"Oslo"}')
LOCATE = call("c2", "locate", "")
GRANTED = call("c3", "refund", '{"note": "café \\ud83d\\ude80", "amount": 200.0}')
DENIED = call("c4", "refund", '{"amount":300}')
ODD_ARGUMENTS = '{"amount":5,"note":{"b":[9007199254740993,1.2345678901234567e20,-0.0],"1":"\\ud83d","0":-1e300}}'
SCRIPTS = {
    "one by one": [
        [thinking("Hm.", "s1"), text("Looking."), SEARCH],
        [LOCATE],
        [thinking("So.", "s2"), GRANTED, DENIED],
    ],
    "all at once": [[thinking("Hm.", "s1"), text("Looking."), SEARCH, LOCATE, GRANTED, DENIED]],
    "odd values": [[call("c7", "refund", ODD_ARGUMENTS)]],
    "stop in the arguments": [[text("Looking."), call("c5", "refund", '{"amount":5')]],
    "stop in the tool": [[text("Looking."), call("c6", "search", '{"query":"for ever"}')]],
}
app, record = FastAPI(), {"asked": [], "ran": []}


async def search(query):
    record["ran"].append(["search", query])
    yield "Searching"
    await asyncio.sleep(60 if query == "for ever" else 0)
    yield Citation("https://example.com/oslo", "Oslo")
    yield {"degrees": 4}


def refund(amount, note=""):
    # The note is kept as text, since the record passes through JavaScript too.
    record["ran"].append(["refund", amount, note if isinstance(note, str) else json.dumps(note)])
    return "Refunded."


TOOLS = {"search": search, "locate": Tool(client=True), "refund": Tool(refund, approval=True)}


async def model(messages):
    record["asked"].append(messages)
    start, question = [
        (position, block["text"])
        for position, message in enumerate(messages)
        for block in message["content"]
        if (message["role"], block["type"]) == ("user", "text")
    ][-1]
    script = [*SCRIPTS.get(question, []), [text(f"Answer to {question}.")]]
    for event in anthropic_events(script[len(messages[start:]) // 2]):
        if question == "stop in the arguments" and event == {"type": "content_block_stop", "index": 1}:
            await asyncio.sleep(60)
        yield event


@app.post("/{dialect}")
async def answer(dialect: str, request: Request):
    chat = read_chat(await request.body(), dialect)

    def ask(rounds):
        return model(to_messages([*chat.history, *rounds], "anthropic")) | anthropic_messages(rich=True)

    def save(turn):
        record["stored"] = to_messages([*chat.history, turn], dialect)

    source = tool_rounds(ask, TOOLS, resume=chat, secret="shared") | blocks() | message(chat.message_id)
    return SSEResponse(source, dialect=dialect, on_turn=save, headers={"x-process": str(os.getpid())})


class Redirect(BaseHTTPRequestHandler):
    """It runs in the new process, and sends the client to a uvicorn there that answers once."""

    def do_POST(self):
        signal.alarm(120)  # so that it ends even if the client never comes
        self.rfile.read(int(self.headers["content-length"]))
        listener = socket.create_server(("127.0.0.1", 0))
        self.send_response_only(307)
        self.send_header("location", f"http://127.0.0.1:{listener.getsockname()[1]}{self.path}")
        self.send_header("content-length", "0")
        self.end_headers()

        async def once(scope, receive, send):
            server.should_exit = True
            await app(scope, receive, send)

        server = uvicorn.Server(uvicorn.Config(once, log_level="error", lifespan="off"))
        server.run([listener])
        draft = Path(sys.argv[2], f"{os.getpid()}.draft")
        draft.write_text(json.dumps(record))
        draft.rename(draft.with_suffix(".json"))


if __name__ == "__main__":
    uvicorn.Config(app, log_config=None).load()  # so that no process has to import what uvicorn needs
    ForkingTCPServer(("127.0.0.1", int(sys.argv[1])), Redirect).serve_forever()
