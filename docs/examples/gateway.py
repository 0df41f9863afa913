"""A gateway on loopback: python gateway.py [URL FORMAT]. It reads KEY, MODEL and PORT from the environment."""

import os
import sys
from dataclasses import replace
from functools import partial

import httpx
import structlog
import uvicorn
from scripted_model import answer
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from essessey_rx import anthropic_messages, decode_sse, gemini, ollama_chat, openai_chat, openai_responses
from essessey_rx.gateway import read_request, write_request
from essessey_rx.web import EXCEPTION_HANDLERS, respond

PATHS = {"anthropic": "/v1/messages", "openai-chat": "/v1/chat/completions", "openai-responses": "/v1/responses"}
READERS = {"anthropic": anthropic_messages, "openai-chat": openai_chat, "openai-responses": openai_responses}
READERS |= {"gemini": gemini, "ollama": ollama_chat}
URL, FORMAT = sys.argv[1:] or ("", "")
KEY = os.getenv("KEY") or "none"
AUTH = {"anthropic": {"x-api-key": KEY, "anthropic-version": "2023-06-01"}, "gemini": {"x-goog-api-key": KEY}}
upstream = httpx.AsyncClient(headers=AUTH.get(FORMAT, {"authorization": f"Bearer {KEY}"}), timeout=600)


async def serve(format, http):
    if "origin" in http.headers:  # or any page in your browser could spend your key
        return Response(status_code=403)
    request = read_request(await http.body(), format)
    if not URL:
        return await respond(request, answer(request))
    body, dropped = write_request(replace(request, model=os.getenv("MODEL") or request.model), FORMAT)
    structlog.get_logger().info("request", dropped=dropped)
    betas = {name: value for name, value in http.headers.items() if name == "anthropic-beta"}
    source = upstream.stream("POST", URL, json=body, headers=betas) | decode_sse() | READERS[FORMAT](rich=True)
    return await respond(request, source)


if URL and FORMAT not in READERS:
    sys.exit(f"FORMAT must be one of: {', '.join(READERS)}.")
routes = [Route(path, partial(serve, format), methods=["POST"]) for format, path in PATHS.items()]
uvicorn.run(Starlette(routes=routes, exception_handlers=EXCEPTION_HANDLERS), port=int(os.getenv("PORT", "8000")))
