"""A server's CPU for 20 streams at a model's pace, beside a proxy that only passes the bytes on, and LiteLLM."""

import asyncio
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import httpx

from tests.gateway.example import example
from tests.servers import Process, free_port

from . import paced_servers
from .cpu import ratio_of
from .paced_servers import INTERVAL, TOKENS
from .translating import used_by

STREAMS = 20
REQUEST = {"model": "m", "max_tokens": 999, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}


def start(name, *arguments):
    return Process(port := free_port(), sys.executable, "-m", paced_servers.__name__, name, port, *arguments)


async def cost(client, server):
    """CPU seconds for a token. The streams are spread over one token's time, as those of real users are."""

    async def read(number):
        await asyncio.sleep(number * INTERVAL / STREAMS)
        body = (await client.post(f"{server.url}/v1/messages", json=REQUEST)).content
        assert body.count(b"data: ") > TOKENS - 5 and (b"[DONE]" in body or b"message_stop" in body)

    before = used_by(server)[0]
    await asyncio.gather(*map(read, range(STREAMS)))
    await asyncio.sleep(0.2)  # LiteLLM logs in the background
    return (used_by(server)[0] - before) / (STREAMS * TOKENS)


async def check(target, rounds=15):
    with ExitStack() as stack:
        url, port = stack.enter_context(start("provider")).url, free_port()
        starts = {
            "the proxy": start("proxy", url),
            "ours": start("ours", url),
            "the example gateway": example(url, "openai-chat"),
            "LiteLLM": Process(port, sys.executable, Path(__file__).with_name("litellm_gateway.py"), url, port),
        }
        servers = {name: stack.enter_context(server) for name, server in starts.items()}
        async with httpx.AsyncClient(timeout=60) as client:
            rows = [[await cost(client, server) for server in servers.values()] for _ in range(1 + rounds)][1:]
    costs = dict(zip(servers, zip(*rows, strict=True), strict=True))
    proxies = {name: ratio_of(seconds, costs["the proxy"]) for name, seconds in costs.items()}
    for name, seconds in costs.items():
        print(f"       {name}: {median(seconds) * 1e6:.0f} µs a token, {proxies[name]:.2f} times the proxy's")
    print(f"       LiteLLM costs {ratio_of(costs['LiteLLM'], costs['the example gateway']):.1f} times our gateway's")
    target("CPU, in the proxy's (at most 1.15)", proxies["ours"], proxies["ours"] <= 1.15)
