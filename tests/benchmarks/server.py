"""1,000 paced streams under uvicorn. The server is a child process that reports its own CPU time and memory."""

import asyncio
import json
import resource
import socket
import subprocess
import sys
import time

import uvicorn
from sse_starlette import EventSourceResponse
from starlette.responses import JSONResponse, StreamingResponse

from essessey_rx import blocks, message
from essessey_rx.web import SSEResponse

from .memory import resident

STREAMS, CHUNKS, INTERVAL = 1000, 120, 0.05
FRAME = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"word"}}\n\n'  # noqa: E501


async def paced(item):
    for _ in range(CHUNKS):
        await asyncio.sleep(INTERVAL)
        yield item


RESPONSES = {
    "starlette": lambda: StreamingResponse(paced(FRAME), media_type="text/event-stream"),
    "sse-starlette": lambda: EventSourceResponse(paced(FRAME)),
    "ours": lambda: SSEResponse(paced("word") | blocks() | message()),
}


async def app(scope, receive, send):
    name = scope["path"][1:]
    response = RESPONSES[name]() if name else JSONResponse({"cpu": time.process_time(), "memory": resident()})
    await response(scope, receive, send)


async def get(port, path):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"GET /{path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n".encode())
    body = await reader.read()
    writer.close()
    return body


async def usage(port):
    return json.loads((await get(port, "")).partition(b"\r\n\r\n")[2])


async def measure(name):
    """CPU seconds for an event, and bytes for a stream."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * STREAMS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with socket.create_server(("127.0.0.1", 0), backlog=2 * STREAMS) as listener:
        port, fd = listener.getsockname()[1], listener.fileno()
        child = subprocess.Popen([sys.executable, "-m", __name__, str(fd)], pass_fds=[fd])
        try:
            await get(port, name)
            before = await usage(port)
            streams = asyncio.gather(*(get(port, name) for _ in range(STREAMS)))
            await asyncio.sleep(CHUNKS * INTERVAL * 0.8)
            during = await usage(port)
            assert all(body.count(FRAME) == CHUNKS for body in await streams)
            after = await usage(port)
        finally:
            child.kill()
            child.wait()
    return (after["cpu"] - before["cpu"]) / (STREAMS * CHUNKS), (during["memory"] - before["memory"]) / STREAMS


if __name__ == "__main__":
    config = uvicorn.Config(app, log_level="warning", lifespan="off", backlog=2 * STREAMS)
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
