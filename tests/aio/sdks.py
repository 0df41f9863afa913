"""A provider on loopback that fails as it is told to, and a request to it through each SDK."""

import json
import os
import re
import threading
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from tests.formats.providers.local import QUIET, aws_frame

os.environ.update(QUIET)  # LiteLLM reads its setting when it is imported

import anthropic
import boto3
import httpx
import litellm
import ollama
import openai
from aiobotocore.config import AioConfig
from aiobotocore.session import get_session
from botocore.config import Config
from google import genai
from langchain_openai import ChatOpenAI

import essessey_rx as rx
from tests.chat.models import MODELS

HI = [{"role": "user", "content": "Hi"}]


@dataclass
class Answer:
    """`ending` is "whole", "dropped" or "stalled". With no `status`, it comes before any of the response."""

    frames: list = field(default_factory=list)
    ending: str = "whole"
    status: int | None = 200
    headers: dict = field(default_factory=dict)


def frames_of(items, format):
    if format == "ollama":
        return [json.dumps(item).encode() + b"\n" for item in items]
    if format == "bedrock":
        return [
            aws_frame(value, event_type=name, message_type="event") for item in items for name, value in item.items()
        ]
    names = [item.get("type") or item.get("event_type") for item in items]
    return [
        (f"event: {name}\n" * bool(name) + f"data: {json.dumps(item)}\n\n").encode()
        for name, item in zip(names, items, strict=True)
    ]


def said(format, *answer):
    """The frames of a whole answer, which is written as in `tests.chat.models`."""
    items = MODELS[format][0](answer)
    if format == "anthropic":  # its SDK needs the counts
        items[0]["message"] |= {"content": [], "usage": {"input_tokens": 9, "output_tokens": 1}}
        items[-2]["usage"] = {"output_tokens": 5}
    return frames_of(items, format)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        request = self.path + self.rfile.read(int(self.headers["content-length"])).decode()
        answers = self.server.answers[re.search(r"model-\d+", request)[0]]
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if answer.status:
            self.send_response(answer.status)
            kind = "text/event-stream" if answer.status == 200 else "application/json"
            for name, value in ({"content-type": kind, "transfer-encoding": "chunked"} | answer.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"".join(b"%x\r\n%b\r\n" % (len(frame), frame) for frame in answer.frames if frame))
        if answer.ending == "whole":
            self.wfile.write(b"0\r\n\r\n")
        elif answer.ending == "stalled":
            self.rfile.read(1)  # until the client gives up
        self.close_connection = answer.ending != "whole"

    def log_message(self, *_):
        pass


class FailingProvider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.answers, self._numbers = f"http://127.0.0.1:{self.server_port}", {}, count()

    def model(self, *answers):
        """The name of a model that gives these in turn, and the last from then on."""
        self.answers[name := f"model-{next(self._numbers)}"] = list(answers)
        return name

    def handle_error(self, *_):
        """A client that has what it needs may hang up."""


@contextmanager
def failing_provider():
    with FailingProvider() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


# The format that each SDK is answered in.
SDKS = {
    "anthropic": "anthropic",
    "anthropic, sync": "anthropic",
    "openai-chat": "openai-chat",
    "openai-responses": "openai-responses",
    "gemini": "gemini",
    "gemini, sync": "gemini",
    "gemini-interactions": "gemini-interactions",
    "bedrock": "bedrock",
    "bedrock, sync": "bedrock",
    "ollama": "ollama",
    "httpx": "anthropic",
    "litellm": "openai-chat",
    "langchain": "openai-chat",
}


@asynccontextmanager
async def asking(name, url, timeout=30):
    """Gives a function from a model's name, and any messages, to a source of chunks. The SDK does not retry."""
    async with AsyncExitStack() as stack:
        request, operator = await _open(name, url, timeout, stack)
        yield lambda model, messages=None: (lambda: request(model, messages)) | operator


async def _open(name, url, timeout, stack):
    settings, enter = (
        {"api_key": "none", "base_url": url, "max_retries": 0, "timeout": timeout},
        stack.enter_async_context,
    )
    is_sync = name.endswith("sync")
    match name.removesuffix(", sync"):
        case "anthropic":
            sdk = (
                stack.enter_context(anthropic.Anthropic(**settings))
                if is_sync
                else await enter(anthropic.AsyncAnthropic(**settings))
            )
            ask = sdk.messages.stream
            return lambda model, history: ask(model=model, max_tokens=9, messages=history or HI), rx.anthropic_messages(
                rich=True
            )
        case "openai-chat":
            ask = (await enter(openai.AsyncOpenAI(**settings))).chat.completions.create
            return lambda model, history: ask(model=model, messages=history or HI, stream=True), rx.openai_chat()
        case "openai-responses":
            ask = (await enter(openai.AsyncOpenAI(**settings))).responses.create
            return lambda model, history: ask(model=model, input=history or HI, stream=True), rx.openai_responses(
                rich=True
            )
        case "gemini" | "gemini-interactions":
            options = {"base_url": url, "timeout": int(timeout * 1000), "retry_options": {"attempts": 1}}
            sdk = stack.enter_context(genai.Client(api_key="none", http_options=options))
            sdk = sdk if is_sync else await enter(sdk.aio)
            if name == "gemini-interactions":
                ask = sdk.interactions.create
                return lambda model, history: ask(
                    model=model, input=history or "Hi", stream=True
                ), rx.gemini_interactions()
            ask = sdk.models.generate_content_stream
            return lambda model, history: ask(model=model, contents=history or "Hi"), rx.gemini(rich=True)
        case "bedrock":
            return await _open_bedrock(url, timeout, stack, is_sync), rx.bedrock_converse(rich=True)
        case "ollama":
            ask = (await enter(ollama.AsyncClient(url, timeout=timeout))).chat
            return lambda model, history: ask(model, history or HI, stream=True), rx.ollama_chat()
        case "httpx":
            ask = (await enter(httpx.AsyncClient(timeout=timeout))).stream
            return lambda model, _: ask("POST", url, json=model), rx.decode_sse() | rx.anthropic_messages()
        case "litellm":
            sdk = await enter(openai.AsyncOpenAI(**settings))
            options = {"messages": HI, "stream": True, "client": sdk, "max_retries": 0, "timeout": timeout}
            return lambda model, _: litellm.acompletion(f"openai/{model}", **options), rx.openai_chat()
        case "langchain":
            http = await enter(httpx.AsyncClient())
            chat = ChatOpenAI(model="m", http_async_client=http, **settings)
            return lambda model, _: chat.astream("Hi", model=model), rx.langchain_messages()


async def _open_bedrock(url, timeout, stack, is_sync):
    config = (Config if is_sync else AioConfig)(retries={"total_max_attempts": 1}, read_timeout=timeout)
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    settings = {"service_name": "bedrock-runtime", "region_name": "us-east-1", "endpoint_url": url, "config": config}
    if is_sync:
        stack.callback((sdk := boto3.client(**settings, **keys)).close)
        return lambda model, history: sdk.converse_stream(modelId=model, messages=history or [])["stream"]
    sdk = await stack.enter_async_context(get_session().create_client(**settings, **keys))

    async def request(model, history):
        return (await sdk.converse_stream(modelId=model, messages=history or []))["stream"]

    return request
