"""A chat server whose answers survive a reload, with a Stop button. `--help` lists its options.

It has no login: whoever knows a stream's id can read and stop it. So it listens on loopback only.
"""

import argparse
import os
import secrets
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import Body, FastAPI, Header
from fastapi.responses import FileResponse

from essessey_rx import Finish, Thinking, ToolCall, blocks, message, openai_chat, think_tags
from essessey_rx.aio import idle_timeout, paced, tool_rounds
from essessey_rx.resume import MemoryStore, RedisStore, Streams
from essessey_rx.web import SSEResponse

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": CITY}}]


def get_weather(city):
    return {"Paris": "18 C, sunny", "Oslo": "4 C, sleet"}.get(city, "No forecast for this city.")


def scripted_model(pause):
    def words(text):
        return [f"{word} " for word in text.split()]

    async def ask(prompt, rounds):
        if rounds:
            paris, oslo = (result.content for result in rounds[0].results)
            script = words(f"You asked: {prompt} Paris has {paris}, and Oslo has {oslo}. Pack for both.")
        else:
            script = [*map(Thinking, words("Two cities, so I need two forecasts.")), *words("Let me look that up.")]
            script += [ToolCall(f"call_{city}", "get_weather", {"city": city}) for city in ("Paris", "Oslo")]
        return [*script, Finish(output_tokens=len(script))] | paced(pause)

    return ask


def real_model(url, model):
    from openai import AsyncOpenAI

    # A variable of its own, so that a key for OpenAI is never sent to some other server.
    client = AsyncOpenAI(base_url=url, api_key=os.environ.get("CHAT_API_KEY", "none"))

    async def ask(prompt, rounds):
        messages = [{"role": "user", "content": prompt}]
        for done in rounds:
            calls = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in done.calls
            ]
            messages.append({"role": "assistant", "content": done.text, "tool_calls": calls})
            messages += [{"role": "tool", "tool_call_id": r.id, "content": r.content} for r in done.results]
        stream = await client.chat.completions.create(model=model, messages=messages, tools=TOOLS, stream=True)
        return stream | idle_timeout(120) | openai_chat() | think_tags()

    return ask


def make_app(ask, streams):
    @asynccontextmanager
    async def lifespan(app):
        yield
        await streams.aclose()

    app = FastAPI(lifespan=lifespan)

    @app.get("/")
    async def page():
        return FileResponse(Path(__file__).with_name("chat.html"))

    @app.post("/streams")
    async def start(prompt: Annotated[str, Body(embed=True)]):
        stream_id = secrets.token_urlsafe()
        answer = tool_rounds(lambda rounds: ask(prompt, rounds), {"get_weather": get_weather})
        await streams.start(stream_id, answer | blocks() | message(stream_id=stream_id))
        return {"id": stream_id}

    @app.get("/streams/{stream_id}")
    async def follow(stream_id: str, last_event_id: Annotated[str | None, Header()] = None):
        return SSEResponse(streams.follow(stream_id, after=last_event_id))

    @app.delete("/streams/{stream_id}")
    async def stop(stream_id: str):
        return {"stopped": await streams.cancel(stream_id)}

    return app


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--url", help="an OpenAI-compatible server, with its key in CHAT_API_KEY (default: a script)")
    parser.add_argument("--model", default="default", help="the model to ask that server for")
    parser.add_argument("--redis", help="a Redis URL, to share streams between processes (default: memory)")
    parser.add_argument("--pause", type=float, default=0.12, help="seconds between the script's words")
    args = parser.parse_args()

    store = MemoryStore()
    if args.redis:
        from redis.asyncio import Redis

        store = RedisStore(Redis.from_url(args.redis))
    ask = real_model(args.url, args.model) if args.url else scripted_model(args.pause)
    uvicorn.run(make_app(ask, Streams(store, abandon_after=60)), host="127.0.0.1", port=args.port)


if __name__ == "__main__":
    main()
