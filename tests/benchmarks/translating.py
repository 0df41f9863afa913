"""A coding agent's request, from Anthropic's format to Chat Completions: the translation alone, and a whole gateway."""

import asyncio
import gc
import json
import re
import sys
import time
from pathlib import Path
from statistics import median

import httpx
import orjson
from starlette.responses import Response

from essessey_rx import Text, decode_sse, openai_chat
from essessey_rx.gateway import read_request, write_request
from tests.gateway.example import example
from tests.helpers import ROOT
from tests.servers import Process, free_port, serving

from .conversations import RECORDING
from .cpu import ratio_of

PROSE = "".join(c.text for c in RECORDING.read_bytes() | decode_sse() | openai_chat() if isinstance(c, Text))
CODE = "".join(path.read_text() for path in sorted((ROOT / "essessey_rx" / "_rules").glob("*.py")))
ANSWER = b'data: {"id":"a","model":"m","choices":[{"index":0,"delta":{"content":"Done."},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'  # noqa: E501


def request_of(rounds):
    properties = {name: {"type": "string", "description": PROSE[:80]} for name in ("path", "pattern", "mode")}
    schema = {"type": "object", "properties": properties, "required": ["path"]}
    tools = [{"name": f"tool_{number}", "description": PROSE[:600], "input_schema": schema} for number in range(20)]
    messages = [{"role": "user", "content": PROSE[:500]}]
    for number in range(rounds):
        call = {
            "type": "tool_use",
            "id": f"toolu_{number:024}",
            "name": "tool_1",
            "input": {"path": f"src/{number}.py"},
        }
        start = number * 1800 % (len(CODE) - 1800)
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": CODE[start : start + 1800]}
        messages.append({"role": "assistant", "content": [{"type": "text", "text": PROSE[:200]}, call]})
        messages.append({"role": "user", "content": [result]})
    result["cache_control"] = {"type": "ephemeral"}
    body = {"model": "m", "max_tokens": 8000, "stream": True, "system": PROSE, "tools": tools, "messages": messages}
    return json.dumps(body).encode()


async def ours(body):
    written, _ = write_request(read_request(body, "anthropic"), "openai-chat")
    return orjson.dumps(written), time.process_time()


async def litellms_adapter(body):
    """Only the first step of its translation: to the arguments of its own `completion`."""
    from litellm.llms.anthropic.messages.adapters.transformation import AnthropicAdapter

    written = AnthropicAdapter().translate_completion_input_params(json.loads(body))
    ended = time.process_time()
    return json.dumps(written), ended


async def litellms_whole(body):
    """It has no function that gives a provider's body. So it is called, and timed until that body reaches httpx."""
    import litellm
    from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

    sent = []

    def answer(request):
        sent.append((request.content, time.process_time()))
        return httpx.Response(200, content=ANSWER, headers={"content-type": "text/event-stream"})

    client = AsyncHTTPHandler(transport=httpx.MockTransport(answer))
    settings = {"api_base": "http://127.0.0.1", "api_key": "none", "client": client}
    stream = await litellm.anthropic.messages.acreate(**json.loads(body) | {"model": "hosted_vllm/m"}, **settings)
    assert [frame async for frame in stream]
    return sent[0]


async def cost(translate, body, rounds):
    await asyncio.sleep(0.1)  # LiteLLM logs in the background
    gc.collect()
    began = time.process_time()
    written, ended = await translate(body)
    assert sum(message["role"] == "tool" for message in json.loads(written)["messages"]) == rounds
    return ended - began


def used_by(server):
    """CPU seconds, and bytes of memory."""
    folder = Path(f"/proc/{server.child.pid}")
    nanoseconds = sum(int(task.read_text().split()[0]) for task in folder.glob("task/*/schedstat"))
    return nanoseconds / 1e9, int(re.search(r"VmRSS:\s+(\d+)", (folder / "status").read_text())[1]) * 1024


def served(client, server, body):
    before = used_by(server)[0]
    assert b"Done." in client.post(f"{server.url}/v1/messages", content=body).content
    time.sleep(0.2)  # LiteLLM logs in the background
    return used_by(server)[0] - before


async def provider(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    await Response(ANSWER, media_type="text/event-stream")(scope, receive, send)


async def check(target):
    await check_translation(target)
    check_gateways(target, request_of(200))


async def check_translation(target):
    import litellm

    litellm.suppress_debug_info = True
    body, field = request_of(200), (ours, litellms_whole, litellms_adapter)
    cases = [*((each, body, 200) for each in field), (ours, request_of(2000), 2000)]
    gc.freeze()
    rows = [[await cost(*case) for case in cases] for _ in range(22)][1:]
    short, whole, adapter, long = zip(*rows, strict=True)
    for each, seconds in zip(field, (short, whole, adapter), strict=True):
        print(f"       {each.__name__}: {median(seconds) * 1e3:.1f} ms for {len(body):,} bytes")
    print(f"       ours costs {ratio_of(short, adapter):.1f} times as much as the adapter alone")
    target("times as fast as LiteLLM's translation (at least 5)", ratio := ratio_of(whole, short), ratio >= 5)
    target("ten times the request: times the CPU (at most 15)", ratio := ratio_of(long, short), ratio <= 15)


def check_gateways(target, body):
    port = free_port()
    with (
        serving(provider) as url,
        example(url, "openai-chat") as our_server,
        Process(port, sys.executable, Path(__file__).with_name("litellm_gateway.py"), url, port) as peer,
        httpx.Client(timeout=60) as client,
    ):
        ours_cpu, peers_cpu = zip(
            *[[served(client, s, body) for s in (our_server, peer)] for _ in range(21)], strict=True
        )
        sizes = [used_by(server)[1] / 2**20 for server in (our_server, peer)]
    for name, seconds, size in ("the example", ours_cpu, sizes[0]), ("the same on LiteLLM", peers_cpu, sizes[1]):
        print(f"       {name}: {median(seconds) * 1e3:.1f} ms a request, {size:.0f} MiB")
    print(f"       the whole gateway is {ratio_of(peers_cpu, ours_cpu):.1f} times as fast")
    target("the example's memory, in LiteLLM's (at most 0.2)", ratio := sizes[0] / sizes[1], ratio <= 0.2)
