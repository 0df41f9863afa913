"""A chat server with tools, approvals and Stop, whose conversations survive a reload. `--help` lists its options.

It has no login: whoever knows a chat's id can read, continue and stop it. So it listens on loopback only.
"""

import argparse
import asyncio
import json
import secrets
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import uvicorn
from chat_models import real_model, scripted_model
from fastapi import Body, FastAPI, Header, HTTPException
from fastapi.responses import FileResponse

from essessey_rx import Citation, ProtocolError, ToolCall, ToolResult, blocks, message
from essessey_rx.aio import Tool, tool_rounds
from essessey_rx.chat import User, read_chat, to_messages
from essessey_rx.resume import MemoryStore, RedisStore, StreamRunningError, Streams
from essessey_rx.web import SSEResponse

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FORECASTS = {"Paris": "18 C, sunny", "Oslo": "4 C, sleet"}
DAY = 24 * 60 * 60


class Memory(dict):
    """Stands in for Redis as the database, for as long as the process lives."""

    async def get(self, key):
        return super().get(key)

    async def set(self, key, value, nx=False, ex=None):
        if is_set := not (nx and key in self):
            self[key] = value
        return is_set


def make_tools(database, pause):
    async def get_weather(city):
        yield f"Asking the station in {city}…"
        await asyncio.sleep(8 * pause)
        yield Citation(f"https://example.com/weather/{quote(city)}", f"The weather in {city}")
        yield FORECASTS.get(city, "No forecast for this city.")

    async def book_hotel(city, call: ToolCall):
        # A client can post the same approval twice.
        if not await database.set(f"chat-example:booking:{call.id}", city, nx=True):
            return ToolResult(call.id, "This booking has been made already.", is_error=True)
        return f"A room in {city} is booked."

    return {"get_weather": get_weather, "book_hotel": Tool(book_hotel, approval=True)}


def ending_of(turn):
    """In the words of the vercel dialect, which the page knows from the stream."""
    if turn.error:
        return "error" if turn.exception else "abort"
    return {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool-calls"}.get(turn.stop_reason, "other")


def make_app(ask, tools, streams, database):
    schemas = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in tools]

    @asynccontextmanager
    async def lifespan(app):
        # It signs approvals, so every worker needs the same one.
        await database.set("chat-example:secret", secrets.token_hex(), nx=True)
        app.state.secret = await database.get("chat-example:secret")
        async with streams.closing_on_signal():
            yield

    app = FastAPI(lifespan=lifespan)

    def answer(history, chat=None):
        return tool_rounds(
            lambda rounds: ask([*history, *rounds], schemas), tools, resume=chat, secret=app.state.secret
        )

    @app.get("/")
    async def page():
        return FileResponse(Path(__file__).with_name("chat.html"))

    @app.get("/chat.js")
    async def script():
        return FileResponse(Path(__file__).with_name("chat.js"))

    @app.post("/chats")
    async def post_chat(body: Annotated[dict, Body()]):
        """Takes what `useChat` posts, and starts the answer as a stream with the chat's id."""
        try:
            chat = read_chat(body, "vercel")
        except ProtocolError as error:
            raise HTTPException(400, str(error)) from None
        id, in_order = chat.thread_id or secrets.token_urlsafe(), asyncio.Lock()

        async def save(history, ending):
            stored = {"messages": to_messages(history, "vercel"), "ending": ending}
            await database.set(f"chat-example:chat:{id}", json.dumps(stored), ex=DAY)

        async def on_turn(turn):
            async with in_order:
                await save([*chat.history, turn], ending_of(turn))

        pipeline = answer(chat.history, chat) | blocks() | message(chat.message_id)
        await streams.saved(id)
        async with in_order:
            try:
                await streams.start(id, pipeline, dialect="vercel", on_turn=on_turn)
            except StreamRunningError:
                raise HTTPException(409, "This chat is being answered. Reload to see it.") from None
            await save(chat.history, "running")
        return {"id": id}

    @app.get("/chats/{id}")
    async def get_chat(id: str):
        await streams.saved(id)  # a reader can see the end of an answer before on_turn has stored it
        return json.loads(await database.get(f"chat-example:chat:{id}") or '{"messages": [], "ending": "unknown"}')

    @app.post("/streams")
    async def post_question(prompt: Annotated[str, Body(embed=True)]):
        """One question with no history, in the essessey dialect, as for curl."""
        id = secrets.token_urlsafe()
        await streams.start(id, answer([User(prompt)]) | blocks() | message(stream_id=id))
        return {"id": id}

    @app.get("/streams/{id}")
    async def follow(id: str, last_event_id: Annotated[str | None, Header()] = None):
        return SSEResponse(streams.follow(id, after=last_event_id))

    @app.delete("/streams/{id}")
    async def stop(id: str):
        return {"stopped": await streams.cancel(id)}

    return app


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--url", help="an OpenAI-compatible server, with its key in CHAT_API_KEY (default: a script)")
    parser.add_argument("--model", default="default", help="the model to ask that server for")
    parser.add_argument("--redis", help="a Redis URL, to share chats between processes (default: memory)")
    parser.add_argument("--pause", type=float, default=0.12, help="seconds between the script's words")
    args = parser.parse_args()

    database, store = Memory(), MemoryStore()
    if args.redis:
        from redis.asyncio import Redis

        database = Redis.from_url(args.redis)
        store = RedisStore(database)
    ask = real_model(args.url, args.model) if args.url else scripted_model(args.pause)
    tools = make_tools(database, 0 if args.url else args.pause)
    uvicorn.run(make_app(ask, tools, Streams(store, abandon_after=60), database), host="127.0.0.1", port=args.port)


if __name__ == "__main__":
    main()
