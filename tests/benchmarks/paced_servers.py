"""A provider at a model's pace, or a server in front of it. Its arguments are a name, a port and the provider's URL."""

import asyncio
import sys

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from essessey_rx import blocks, decode_sse, message, openai_chat
from essessey_rx.web import SSEResponse

TOKENS, INTERVAL = 250, 0.02


def provider():
    from tests.recordings import long_recordings  # only here, since the servers that are measured need no pytest

    frames = long_recordings("openai-chat-2")[0].frames

    async def paced():
        began = asyncio.get_running_loop().time()
        for position, frame in enumerate([*frames[:TOKENS], *frames[-2:]]):
            await asyncio.sleep(began + position * INTERVAL - asyncio.get_running_loop().time())
            yield frame

    async def answer(_):
        return StreamingResponse(paced(), media_type="text/event-stream")

    return answer


def proxy(url):
    upstream = httpx.AsyncClient()

    async def passed_on(body):
        async with upstream.stream("POST", url, content=body) as response:
            async for data in response.aiter_bytes():
                yield data

    async def answer(request):
        return StreamingResponse(passed_on(await request.body()), media_type="text/event-stream")

    return answer


def ours(url):
    upstream = httpx.AsyncClient()

    async def answer(request):
        source = upstream.stream("POST", url, content=await request.body()) | decode_sse() | openai_chat()
        return SSEResponse(source | blocks() | message(), dialect="vercel")

    return answer


if __name__ == "__main__":
    name, port, *arguments = sys.argv[1:]
    route = Route("/{path:path}", globals()[name](*arguments), methods=["POST"])
    uvicorn.run(Starlette(routes=[route]), port=int(port), log_level="warning")
