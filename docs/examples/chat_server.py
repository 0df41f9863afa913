"""A chat server with tools, approvals and Stop, whose chats outlive a reload and a restart. `--help` lists its options.

It has no login: whoever knows a chat's id can read, continue and stop it. So it listens on loopback only.
"""

import argparse
import asyncio
import secrets
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote

import uvicorn
from chat_models import real_model, reason_for, scripted_model
from fastapi import Body, FastAPI, Header
from fastapi.responses import FileResponse

from essessey_rx import Citation, MessageMetadata, Turn, blocks, message
from essessey_rx.aio import Tool, tool_rounds
from essessey_rx.chat import User, read_chat, to_messages, to_tools
from essessey_rx.resume import MemoryStore, RedisStore, StreamRunningError, Streams
from essessey_rx.sql import Conversations
from essessey_rx.web import EXCEPTION_HANDLERS, SSEResponse

FORECASTS = {"Paris": "18 C, sunny", "Oslo": "4 C, sleet"}
ENDINGS = {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool-calls"}


def make_tools(pause):
    async def get_weather(city: str):
        """The weather in a city."""
        yield f"Asking the station in {city}…"
        await asyncio.sleep(8 * pause)
        yield Citation(f"https://example.com/weather/{quote(city)}", f"The weather in {city}")
        yield FORECASTS.get(city, "No forecast for this city.")

    async def book_hotel(city: str):
        """Book a hotel room."""
        return f"A room in {city} is booked."

    return {"get_weather": Tool.typed(get_weather), "book_hotel": Tool.typed(book_hotel, approval=True)}


def ending_of(item):
    """In the words of the vercel dialect, which the page knows from the stream."""
    if isinstance(item, User) or not (item.stop_reason or item.error):
        return "pending"  # a question or an approval, whose answer is not stored yet
    if item.error:
        return "abort" if item.error == "The response was cancelled." else "error"
    return ENDINGS.get(item.stop_reason, "other")


def make_app(ask, tools, streams, conversations):
    schemas = to_tools(tools, "openai-chat")

    @asynccontextmanager
    async def lifespan(app):
        # The streams close first, since each stores its turn as it ends.
        async with aclosing(conversations), streams.closing_on_signal():
            yield

    app = FastAPI(lifespan=lifespan, exception_handlers=EXCEPTION_HANDLERS)

    def answer(history, chat=None, secret=None):
        return tool_rounds(lambda rounds: ask([*history, *rounds], schemas), tools, resume=chat, secret=secret)

    @app.post("/chats")
    async def post_chat(body: Annotated[dict, Body()]):
        """Takes what `useChat` posts, and starts the answer as a stream with the chat's id."""
        chat = read_chat(body, "vercel")
        id = chat.thread_id = chat.thread_id or secrets.token_urlsafe()
        if await streams.running(id):
            raise StreamRunningError
        chat = await conversations.accept(chat)  # its history is now the stored one, and what is new in the post
        events = answer(chat.history, chat) | blocks() | message(chat, on_error=reason_for)
        await streams.start(id, events | conversations.record(chat), dialect="vercel")
        return {"id": id}

    @app.get("/chats/{id}")
    async def get_chat(id: str):
        is_running = await streams.running(id)  # first, or an answer that ends in between would be missed
        history = await conversations.history(id)
        for item in history:
            if isinstance(item, Turn) and (ending := ending_of(item)) != "pending":
                item.parts += [MessageMetadata({"ending": ending, "errorText": item.error})]
        ending = "running" if is_running else ending_of(history[-1]) if history else "unknown"
        return {"messages": to_messages(history, "vercel"), "ending": ending}

    @app.post("/streams")
    async def post_question(prompt: Annotated[str, Body(embed=True)]):
        """One question with no history, in the essessey dialect, as for curl."""
        id = secrets.token_urlsafe()
        chunks = answer([User(prompt)], secret=secrets.token_bytes())  # no route takes its approvals, so any will do
        await streams.start(id, chunks | blocks() | message(stream_id=id, on_error=reason_for))
        return {"id": id}

    @app.get("/streams/{id}")
    async def follow(id: str, last_event_id: Annotated[str | None, Header()] = None):
        return SSEResponse(streams.follow(id, after=last_event_id, replay=True))

    @app.delete("/streams/{id}")
    async def stop(id: str):
        return {"stopped": await streams.cancel(id)}

    @app.get("/")
    async def page():
        return FileResponse(Path(__file__).with_name("chat.html"))

    @app.get("/{script}.js")
    async def script(script: Literal["chat", "chat_draw", "chat_events"]):
        return FileResponse(Path(__file__).with_name(f"{script}.js"))

    return app


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--url", help="an OpenAI-compatible server, with its key in CHAT_API_KEY (default: a script)")
    parser.add_argument("--model", default="default", help="the model to ask that server for")
    parser.add_argument("--database", default="chats.db", help="the SQLite file for the chats (default: chats.db)")
    parser.add_argument("--redis", help="a Redis URL, to share running answers between processes (default: memory)")
    parser.add_argument("--timeout", type=float, default=15, help="seconds until a silent process counts as dead")
    parser.add_argument("--pause", type=float, default=0.12, help="seconds per scripted word; a forecast takes 8")
    args = parser.parse_args()

    store = MemoryStore()
    if args.redis:
        from redis.asyncio import Redis

        store = RedisStore(Redis.from_url(args.redis))
    streams = Streams(store, timeout=args.timeout, abandon_after=60)
    conversations = Conversations(args.database, timeout=args.timeout)
    ask = real_model(args.url, args.model) if args.url else scripted_model(args.pause)
    uvicorn.run(make_app(ask, make_tools(args.pause), streams, conversations), host="127.0.0.1", port=args.port)


if __name__ == "__main__":
    main()
