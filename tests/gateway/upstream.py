"""A provider in each format on loopback, which refuses what the real one would, and a gateway in front of it."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from essessey_rx import decode_sse, from_chunks
from essessey_rx._formats._base.fields import as_plain
from essessey_rx.gateway import read_request, write_request
from essessey_rx.web import EXCEPTION_HANDLERS, respond
from tests.chat.answers import chat, sealed
from tests.chat.models import MODELS
from tests.chat.rules import Issued, RefusedError, signature_of
from tests.scripted_provider import sse
from tests.servers import serving

from .bodies import PROVIDERS, check_body, history_in

PATHS = {"v1/messages": "anthropic", "v1/chat/completions": "openai-chat", "v1/responses": "openai-responses"}
UPSTREAMS = [*PROVIDERS, "deepseek"]
ANSWERS = [
    [
        ("thinking", "Two cities.", sealed("one")),
        ("text", "Let me look."),
        ("call", "a", "weather", '{"city":"Oslo"}'),
        ("call", "b", "weather", '{"city":"Rome"}'),
    ],
    [("thinking", "And Bergen.", sealed("two")), ("call", "c", "weather", '{"city":"Bergen"}')],
    [("thinking", "Enough.", sealed("three")), ("text", "Pack a coat.")],
    [("text", "You are welcome.")],
]
CITIES = ["Oslo", "Rome", "Bergen"]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def format_of(upstream):
    return "openai-chat" if upstream == "deepseek" else upstream


def items_of(upstream, answer):
    if upstream == "deepseek":
        calls = [fields for kind, *fields in answer if kind == "call"]
        names = {"thinking": "reasoning_content", "text": "content"}
        deltas = [{names[kind]: text} for kind, text, *_ in answer if kind != "call"]
        calls = [
            {"index": at, "id": id, "function": {"name": name, "arguments": text}}
            for at, (id, name, text) in enumerate(calls)
        ]
        return chat(*deltas, *({"tool_calls": [call]} for call in calls))
    items = MODELS[upstream][0](answer)
    parts = [
        part
        for item in items
        for each in item.get("candidates", ())
        for part in each.get("content", {}).get("parts", ())
    ]
    if calls := [
        part for part in parts if "functionCall" in part
    ]:  # Gemini 3 signs the first call, and not its thought
        calls[0]["thoughtSignature"] = parts[1].pop("thoughtSignature")
    return items


def issued_by(upstream):
    issued = Issued()
    for answer in ANSWERS[:3]:
        _, text, signature = answer[0]
        issued.thinking[signature] = text
        issued.signatures.add(signature_of(signature))
        ids = [
            each["item"]["id"] for each in items_of("openai-responses", answer) if each["type"].endswith("item.done")
        ]
        issued.followers[ids[0]] = ids[1]
    return issued


def round_of(body):
    text = json.dumps(body)
    return 3 if "Thanks" in text else 2 if "Bergen: 4 C" in text else 1 if "Rome: 4 C" in text else 0


def check_reasoning(upstream, bodies, client):
    """In the last request, the provider has its reasoning back. Anthropic's clients cannot carry a last text's id."""
    count = 2 if upstream == "openai-responses" and "anthropic" in client else 3
    text = json.dumps(history_in(format_of(upstream), bodies[-1]))
    needed = [answer[0][1 if upstream in ("deepseek", "ollama") else 2] for answer in ANSWERS[:count]]
    assert [each for each in needed if each not in text] == [] and "essessey" not in text


@contextmanager
def gateway():
    """A client's base URL is `url/UPSTREAM/NAME`, and `bodies[NAME]` are those that the provider then gets."""
    app, state = FastAPI(exception_handlers=EXCEPTION_HANDLERS), SimpleNamespace(bodies={}, http=None)

    @app.post("/provider/{upstream}/{name}")
    async def provider(upstream: str, name: str, http: Request):
        state.bodies.setdefault(name, []).append(body := await http.json())
        try:
            check_body(format_of(upstream), body, issued_by(upstream), as_posted=http.headers["x-own"] == "True")
        except (RefusedError, AssertionError) as error:
            return JSONResponse({"error": {"message": repr(error)}}, 400)
        return sse(items_of(upstream, ANSWERS[round_of(body)]))

    @app.post("/{upstream}/{name}/{path:path}")
    async def serve(upstream: str, name: str, path: str, http: Request):
        request, format = read_request(await http.body(), PATHS[path]), format_of(upstream)
        body, _ = write_request(request, format)
        state.http = state.http or httpx.AsyncClient(base_url=state.url, headers={"connection": "close"})
        own = {"x-own": str(format == request.format)}
        response = state.http.stream("POST", f"/provider/{upstream}/{name}", json=as_plain(body), headers=own)
        return await respond(request, from_chunks(response) | decode_sse() | MODELS[format][1](rich=True))

    with serving(app) as state.url:
        yield state
