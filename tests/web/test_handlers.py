import httpx
import pytest
from fastapi import FastAPI
from starlette.applications import Starlette

from essessey_rx import AccessError, ConflictError
from essessey_rx.chat import read_chat
from essessey_rx.resume import StoreError, StreamRunningError
from essessey_rx.web import EXCEPTION_HANDLERS

CASES = [
    (lambda: read_chat("{}", "vercel"), 400, "body.messages must be a list"),
    (lambda: AccessError("Not yours."), 403, "Not yours."),
    (lambda: ConflictError("Reload."), 409, "Reload."),
    (lambda: StreamRunningError("secret"), 409, "being answered"),
    (lambda: read_chat("[1]", "vercel", max_body=2), 413, "too large"),
    (lambda: StoreError("secret"), 503, "Try again"),
]


@pytest.mark.parametrize("framework", [FastAPI, Starlette])
@pytest.mark.parametrize(("error", "status", "sentence"), CASES, ids=[each[2] for each in CASES])
async def test_an_error_is_a_status_and_a_sentence(framework, error, status, sentence, logs):
    async def fail(request):
        raise error()

    (app := framework(exception_handlers=EXCEPTION_HANDLERS)).add_route("/", fail)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as client:
        response = await client.get("/")
    assert (response.status_code, response.headers["content-type"]) == (status, "text/plain; charset=utf-8")
    assert sentence in response.text and "secret" not in response.text + str(logs)
    assert len(logs) == (status == 503)
