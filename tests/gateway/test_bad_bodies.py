import json
from random import Random

import pytest
from fastapi import FastAPI, Request
from fastapi.testclient import TestClient

from essessey_rx.gateway import read_request, write_request
from essessey_rx.web import EXCEPTION_HANDLERS

from .bodies import CLIENTS
from .mutations import damaged_body, read_and_write
from .rounds import ASKED, asking

app = FastAPI(exception_handlers=EXCEPTION_HANDLERS)


@app.post("/{format}")
async def serve(format: str, http: Request):
    return write_request(read_request(await http.body(), format, max_body=2000, max_depth=20), "gemini")[0]


def refusal(format, body):
    response = TestClient(app).post(f"/{format}", content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.json().get("type") == ("error" if format == "anthropic" else None)
    return response.status_code, response.json()["error"]["type"], response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("format", "fields", "problem"),
    [
        ("anthropic", {"messages": None}, "body.messages must be a list"),
        ("anthropic", {"messages": []}, "body.messages is empty"),
        (
            "anthropic",
            {"messages": [ASKED, {"role": "SECRET", "content": "Hi"}]},
            "body.messages[1].role must be one of",
        ),
        (
            "anthropic",
            {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
            "body.messages[0].content[0].text must",
        ),
        ("anthropic", {"max_tokens": "SECRET"}, "body.max_tokens must be a whole number"),
        ("anthropic", {"tools": [{"name": "f", "input_schema": 1}]}, "body.tools[0].input_schema must be an object"),
        (
            "openai-chat",
            {"messages": [{"role": "user", "content": 1}]},
            "body.messages[0].content must be a string or a list",
        ),
        ("openai-chat", {"tool_choice": "SECRET"}, "body.tool_choice must be one of"),
        ("openai-chat", {"temperature": True}, "body.temperature must be a number"),
        ("openai-chat", {"stream": "yes"}, "body.stream must be true or false"),
        ("openai-responses", {"input": None}, "body.input must be a list"),
        (
            "openai-responses",
            {"input": [{"type": "function_call", "call_id": "a"}]},
            "body.input[0].name must be a string",
        ),
        ("openai-responses", {"previous_response_id": "SECRET"}, "body.previous_response_id stands for"),
    ],
)
def test_a_bad_body_gets_a_400_that_names_the_place(format, fields, problem):
    status, kind, message = refusal(format, asking(format, **fields))
    assert (status, kind, message[: len(problem)], "SECRET" in message) == (
        400,
        "invalid_request_error",
        problem,
        False,
    )


@pytest.mark.parametrize("format", CLIENTS)
def test_what_is_not_json_or_is_past_a_limit(format):
    assert [refusal(format, body)[0] for body in (b"", b"{", b"[]", b"\xff", b'{"a":NaN}')] == [400] * 5
    assert refusal(format, b" " * 2001)[::2] == (
        413,
        "The body went past max_body=2000. If that is expected, pass a larger max_body to read_request().",
    )
    assert refusal(format, b'{"a":' * 30 + b"1" + b"}" * 30)[0] == 413


@pytest.mark.parametrize("format", CLIENTS)
def test_a_file_as_people_save_it_gives_the_same(format):
    saved = "\ufeff\r\n" + json.dumps(asking(format), indent=1).replace("\n", "\r\n\r\n")
    assert read_request(saved, format) == read_request(saved.encode(), format) == read_request(asking(format), format)


@pytest.mark.parametrize("format", CLIENTS)
def test_only_a_protocol_error_escapes(format):
    random = Random(0)
    outcomes = [read_and_write(damaged_body(format, random.choice, lambda: "x"), format) for _ in range(500)]
    assert 100 < sum(outcomes) < 450
