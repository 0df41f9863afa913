"""Four workers on one socket, which die at random and are replaced: `python -m tests.sql.service PORT URL FOLDER`."""

import asyncio
import os
import random
import signal
import socket
import sys
import threading
import time
from itertools import count
from pathlib import Path
from secrets import token_hex

import asyncpg  # noqa: F401 (before the fork, so that a new worker is up at once)
import uvicorn
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from essessey_rx import ToolCall, blocks, message
from essessey_rx.aio import Tool, paced, tool_rounds
from essessey_rx.chat import User, read_chat, to_messages
from essessey_rx.sql import Conversations
from essessey_rx.web import EXCEPTION_HANDLERS, SSEResponse

TIMEOUT = 1.5


def make_app(url, folder):
    conversations = Conversations(create_async_engine(url), timeout=TIMEOUT)

    async def charge(card):
        """Each call has a card of its own, so a card that is in the file twice is a tool that ran twice."""
        with (folder / "charges").open("a") as charges:
            charges.write(f"{card}\n")
        if random.random() < 0.015:
            die(folder)
        await asyncio.sleep(random.random() / 50)
        return f"charged {card}"

    tools = {"charge": charge, "ask_first": Tool(charge, approval=True), "locate": Tool(client=True)}

    async def post(request):
        chat = await conversations.accept(read_chat(await request.body(), "vercel"))

        def ask(rounds):
            names = chat.history[-1].text.split()[1:] if isinstance(chat.history[-1], User) and not rounds else []
            calls = [ToolCall(f"call_{at}", name, {"card": token_hex(8)}) for at, name in enumerate(names)]
            return ["One ", "moment.", *calls] | paced(0.002)

        source = tool_rounds(ask, tools, resume=chat)
        return SSEResponse(source | blocks() | message(chat) | conversations.record(chat), dialect="vercel")

    async def load(request):
        return JSONResponse(to_messages(await conversations.history(request.path_params["id"]), "vercel"))

    routes = [Route("/", post, methods=["POST"]), Route("/{id}", load)]
    return Starlette(routes=routes, exception_handlers=EXCEPTION_HANDLERS)


def die(folder):
    if not (folder / "calm").exists():
        with (folder / "deaths").open("a") as deaths:
            deaths.write(f"{os.getpid()}\n")
        os.kill(os.getpid(), signal.SIGKILL)


def main(port, url, folder):
    tests = os.getppid()
    os.setpgid(0, 0)
    create_async_engine(url)  # which imports the dialect
    listener = socket.create_server(("127.0.0.1", int(port)), backlog=1024)
    for number in count():
        while number >= 4 and os.waitpid(-1, os.WNOHANG) == (0, 0):
            if os.getppid() != tests:  # A group of its own does not get the signal that ended them.
                os.killpg(os.getpid(), signal.SIGKILL)
            time.sleep(0.01)
        if os.fork() == 0:
            random.seed(number)
            threading.Timer(random.uniform(1, 12), die, [Path(folder)]).start()
            uvicorn.Server(uvicorn.Config(make_app(url, Path(folder)), log_level="warning")).run([listener])
            os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
