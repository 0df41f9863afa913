"""One worker of a service on Redis: `python -m tests.worker PORT REDIS_URL GRACE`."""

import sys
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI, Request, Response
from redis.asyncio import Redis

from essessey_rx.resume import RedisStore, StreamRunningError, Streams
from essessey_rx.web import SSEResponse

from .helpers import stream
from .resume.helpers import OPERATORS, SlowToClose


def words(count):
    return (f"{number} " for number in range(count))


def main(port, redis_url, grace=0):
    @asynccontextmanager
    async def lifespan(app):
        async with streams.closing_on_signal(grace=float(grace)):
            yield

    app, streams, turns = FastAPI(lifespan=lifespan), Streams(RedisStore(Redis.from_url(redis_url)), timeout=3), []

    @app.post("/never-closing/{id}")
    async def start_one_that_never_closes(id: str, dialect: str):
        await streams.start(id, SlowToClose(["a"], 600) | OPERATORS, dialect=dialect)

    @app.post("/streams/{id}")
    async def start(id: str, count: int):
        try:
            await streams.start(id, stream(words(count), 0.005) | OPERATORS, on_turn=turns.append)
        except StreamRunningError:
            return Response(status_code=409)

    @app.get("/streams/{id}")
    async def follow(id: str, request: Request):
        return SSEResponse(streams.follow(id, after=request.headers.get("last-event-id")))

    @app.delete("/streams/{id}")
    async def stop(id: str):
        return await streams.cancel(id)

    app.get("/errors")(lambda: [turn.error for turn in turns])
    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning")


if __name__ == "__main__":
    main(*sys.argv[1:])
