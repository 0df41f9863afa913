"""The four providers on loopback, each reached through its official SDK."""

from contextlib import contextmanager

import anthropic
import openai
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from google import genai

from tests.servers import serving

from .rules import RefusedError, check

FORMATS = ["anthropic", "openai-chat", "openai-responses", "gemini"]
AT_ONCE = {"connection": "close"}  # a connection that is kept waits 40 ms for each answer
_ROUTES = {
    "v1/messages": ("anthropic", "messages"),
    "chat/completions": ("openai-chat", "messages"),
    "responses": ("openai-responses", "input"),
    "v1beta/models/m:generateContent": ("gemini", "contents"),
}


def _camel(value):
    """Google's servers take both spellings, and its SDK sends both."""
    if isinstance(value, list):
        return [_camel(each) for each in value]
    if not isinstance(value, dict):
        return value
    names = {name: name.split("_")[0] + "".join(map(str.title, name.split("_")[1:])) for name in value}
    return {names[name]: each if name in ("args", "response") else _camel(each) for name, each in value.items()}


@contextmanager
def stand_ins(issued):
    """Gives `ask(format, messages)`, which gives the messages as they arrived, or raises RefusedError with the rule."""
    app, arrived = FastAPI(), []

    @app.post("/{path:path}")
    async def provider(path: str, request: Request):
        format, name = _ROUTES[path]
        messages = (await request.json())[name]
        arrived[:] = _camel(messages) if format == "gemini" else messages
        try:
            check(format, arrived, issued)
        except RefusedError as error:
            return JSONResponse({"error": {"code": 400, "message": str(error)}}, 400, AT_ONCE)
        return JSONResponse({}, headers=AT_ONCE)

    with serving(app) as url:
        settings = {"base_url": url, "api_key": "none", "max_retries": 0}
        with (
            anthropic.Anthropic(**settings) as claude,
            openai.OpenAI(**settings) as gpt,
            genai.Client(
                vertexai=False, api_key="none", http_options={"base_url": url, "api_version": "v1beta"}
            ) as google,
        ):
            senders = {
                "anthropic": lambda messages: claude.messages.create(model="m", max_tokens=9, messages=messages),
                "openai-chat": lambda messages: gpt.chat.completions.create(model="m", messages=messages),
                "openai-responses": lambda messages: gpt.responses.create(model="m", input=messages),
                "gemini": lambda messages: google.models.generate_content(model="m", contents=messages),
            }

            def ask(format, messages):
                try:
                    senders[format](messages)
                except (anthropic.BadRequestError, openai.BadRequestError) as error:
                    raise RefusedError(error.body.get("error", error.body)["message"]) from None
                except genai.errors.ClientError as error:
                    raise RefusedError(error.message) from None
                return arrived.copy()

            yield ask
