"""`transient` and `fallback(backoff=)`, on the errors that each SDK really raises."""

import asyncio
import json
import ssl
import subprocess
import time
from email.utils import formatdate
from functools import partial
from itertools import pairwise

import httpx
import pytest

from essessey_rx import *
from essessey_rx._marbles.clock import run_virtually
from essessey_rx.aio import fallback, idle_timeout, transient
from essessey_rx.aio._retry import seconds_to_wait
from tests.aio.sdks import SDKS, Answer, asking, failing_provider, frames_of, said
from tests.formats.providers.local import aws_frame
from tests.servers import free_port, program

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydantic", "ignore::DeprecationWarning:litellm")
each_sdk = pytest.mark.parametrize("sdk", SDKS)


@pytest.fixture(scope="module")
def provider():
    with failing_provider() as server:
        yield server


def hello(sdk):
    return said(SDKS[sdk], ("text", "Hello."))


def refusal(sdk, status, headers=None, **fields):
    error = {"message": "No.", "code": status} | fields
    body = {"bedrock": {"message": "No."}, "ollama": {"error": "No."}}.get(SDKS[sdk], {"error": error})
    return Answer([json.dumps(body).encode()], status=status, headers=headers or {})


def error_frames(format, *, is_overload):
    """As each provider's documents give an error in mid-stream."""
    if format == "bedrock":
        name = "serviceUnavailableException" if is_overload else "validationException"
        return [aws_frame({"message": "No."}, exception_type=name, message_type="exception")]
    kind, status = ("server_error", 503) if is_overload else ("invalid_request_error", 400)
    item = {
        "anthropic": {
            "type": "error",
            "error": {"type": "overloaded_error" if is_overload else kind, "message": "No."},
        },
        "openai-chat": {"error": {"type": kind, "message": "No.", "code": None}},
        "openai-responses": {"type": "error", "code": kind, "message": "No."},
        "gemini": {"error": {"code": status, "message": "No.", "status": "UNAVAILABLE"}},
        "gemini-interactions": {"event_type": "error", "error": {"code": str(status), "message": "No."}},
        "ollama": {"error": "an error was encountered while running the model"},
    }[format]
    return frames_of([item], format)


async def error_of(source):
    with pytest.raises(Exception) as caught:
        await (source | blocks() | message() | to_turn())
    return caught.value


async def errors_of(sdk, provider, answers, timeout=30):
    async with asking(sdk, provider.url, timeout) as ask:
        return {name: await error_of(ask(provider.model(answer))) for name, answer in answers.items()}


@each_sdk
async def test_a_status_tells(sdk, provider):
    statuses = [400, 401, 403, 404, 413, 422, 408, 429, 500, 502, 503, 504, 529]
    errors = await errors_of(sdk, provider, {status: refusal(sdk, status) for status in statuses})
    assert [status for status, error in errors.items() if transient(error)] == statuses[6:]


@each_sdk
async def test_a_response_that_breaks_off_is_transient(sdk, provider):
    first, second, *_ = hello(sdk)
    answers = {
        "no response": Answer(ending="dropped", status=None),
        "no frame": Answer(ending="dropped"),
        "after a frame": Answer([first], "dropped"),
        "inside a frame": Answer([first, second[:20]], "dropped"),
        "overloaded": Answer([first, *error_frames(SDKS[sdk], is_overload=True)]),
        "a proxy's page": Answer([b"<h1>Bad gateway</h1>"], status=502, headers={"content-type": "text/html"}),
    }
    if sdk not in ("litellm", "langchain"):  # they make up an ending
        answers |= {"empty": Answer(), "ended early": Answer([first])}
    errors = await errors_of(sdk, provider, answers)
    assert {name: repr(error) for name, error in errors.items() if not transient(error)} == {}


@each_sdk
async def test_silence_and_a_closed_port_are_transient(sdk, provider):
    answers = {"before": Answer(ending="stalled", status=None), "inside": Answer(hello(sdk)[:1], "stalled")}
    errors = await errors_of(sdk, provider, answers, timeout=0.2)
    async with asking(sdk, provider.url) as ask:
        errors["idle"] = await error_of(ask(provider.model(answers["inside"])) | idle_timeout(0.2))
    async with asking(sdk, f"http://127.0.0.1:{free_port()}") as ask:
        errors["closed"] = await error_of(ask("m"))
    assert {name: repr(error) for name, error in errors.items() if not transient(error)} == {}


@pytest.mark.parametrize("sdk", [sdk for sdk in SDKS if sdk not in ("ollama", "litellm")])  # which lose the code
async def test_the_requests_own_fault_in_mid_stream_is_not(sdk, provider):
    answer = Answer([hello(sdk)[0], *error_frames(SDKS[sdk], is_overload=False)])
    assert not transient((await errors_of(sdk, provider, {0: answer}))[0])


@pytest.mark.parametrize("sdk", ["openai-chat", "httpx", "langchain"])
async def test_an_empty_account_and_the_providers_own_advice(sdk, provider):
    answers = {
        "unpaid": refusal(sdk, 429, code="insufficient_quota", type="insufficient_quota"),
        "final": refusal(sdk, 500, {"x-should-retry": "false"}),
        "again": refusal(sdk, 400, {"x-should-retry": "true"}),
    }
    errors = await errors_of(sdk, provider, answers)
    assert [name for name, error in errors.items() if transient(error)] == ["again"]


@pytest.mark.parametrize("sdk", ["anthropic", "openai-chat", "gemini", "bedrock", "bedrock, sync", "httpx"])
async def test_a_certificate_that_is_not_trusted_is_not(sdk, tmp_path):
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out certificate"
    subprocess.run([program("openssl"), *command.split()], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    server = await asyncio.start_server(lambda *_: None, "127.0.0.1", 0, ssl=context)
    async with server, asking(sdk, f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}") as ask:
        assert not transient(await error_of(ask("m")))


async def test_a_mistake_in_the_program_is_not(provider):
    async with asking("httpx", "127.0.0.1/no-scheme") as ask:
        errors = [await error_of(ask("m"))]
    errors.append(await error_of(hello("openai-chat") | decode_sse() | anthropic_messages()))
    errors.append(await error_of([{"a": 1}] | openai_chat()))
    errors.append(await error_of([b"<html>"] | decode_sse()))
    errors.append(await error_of(hello("anthropic") | decode_sse(max_event=9)))
    errors += [
        KeyError("x"),
        type("OverBudget", (Exception,), {"detail": "The user is over budget."})(),
        type("Denied", (Exception,), {"response": {"Error": "denied"}})(),
        FileNotFoundError(),
        asyncio.CancelledError(),
        ExceptionGroup("", [KeyError(), TimeoutError()]),
    ]
    assert [error for error in errors if transient(error)] == []
    assert transient(ExceptionGroup("", [ConnectionResetError(), TimeoutError()]))


@pytest.mark.parametrize("sdk", [sdk for sdk in SDKS if sdk != "ollama"])  # its errors have no headers
async def test_the_wait_that_a_provider_asks_for_is_read(sdk, provider):
    answers = {
        "seconds": refusal(sdk, 429, {"retry-after": "7"}),
        "date": refusal(sdk, 429, {"retry-after": formatdate(time.time() + 1000, usegmt=True)}),
        "past": refusal(sdk, 429, {"retry-after": formatdate(1, usegmt=True)}),
        "nonsense": refusal(sdk, 429, {"retry-after": "soon"}),
        "milliseconds": refusal(sdk, 429, {"retry-after-ms": "1500", "retry-after": "2"}),
    }
    waits = {name: seconds_to_wait(error) for name, error in (await errors_of(sdk, provider, answers)).items()}
    assert waits == {"seconds": 7, "date": pytest.approx(1000, abs=200), "past": 0, "nonsense": 0, "milliseconds": 1.5}


@pytest.mark.parametrize("sdk", ["gemini", "gemini, sync", "httpx"])
async def test_googles_wait_is_in_the_body(sdk, provider):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "16.2s"}]
    errors = await errors_of(sdk, provider, {0: refusal(sdk, 429, details=details)})
    assert seconds_to_wait(errors[0]) == 17


@each_sdk
async def test_fallback_asks_until_it_is_answered(sdk, provider):
    model = provider.model(refusal(sdk, 429), Answer(ending="dropped"), Answer(hello(sdk)))
    async with asking(sdk, provider.url) as ask:
        turn = await (fallback(ask(model), retries=2, when=transient, backoff=0.001) | blocks() | to_turn())
    assert turn.text == "Hello."


def limited(wait=None):
    response = httpx.Response(429, headers={"retry-after": wait} if wait else {})
    return httpx.HTTPStatusError("", request=None, response=response)


def times_asked(*errors, **settings):
    """When each source was asked, on virtual time. Each fails with its error, and one with none answers."""
    asked = [[] for _ in errors]

    async def source(times, error):
        times.append(asyncio.get_running_loop().time())
        if error:
            raise error
        yield "Hi"

    async def main(_):
        began = asyncio.get_running_loop().time()
        sources = [partial(source, *each) for each in zip(asked, errors, strict=True)]
        await asyncio.gather(fallback(*sources, **settings) | blocks() | to_turn(), return_exceptions=True)
        return [[round(at - began, 3) for at in times] for times in asked]

    return run_virtually(main)


def test_the_wait_doubles_with_jitter_up_to_a_minute():
    [times] = times_asked(limited(), retries=9, backoff=0.5)
    shares = [(b - a) / min(0.5 * 2**number, 60) for number, (a, b) in enumerate(pairwise(times))]
    assert len(shares) == 9 and all(0.74 < share < 1.01 for share in shares) and len(set(shares)) > 4


def test_a_retry_waits_as_long_as_asked_and_the_next_source_not_at_all():
    assert times_asked(limited("7"), None, retries=2, backoff=0.5) == [[0, 7, 14], [14]]


def test_each_source_begins_with_the_shortest_wait():
    _, (first, second, _) = times_asked(limited(), limited(), retries=2, backoff=1)
    assert second - first < 1.01


def test_a_wait_of_over_a_minute_is_not_sat_out():
    assert times_asked(limited("61"), None, retries=2, backoff=0.5) == [[0], [0]]
    assert times_asked(limited("61"), retries=2, backoff=0.5) == [[0]]


def test_without_backoff_retries_follow_at_once():
    assert times_asked(limited("61"), retries=2) == [[0, 0, 0]]


def test_a_backoff_below_zero_is_refused():
    with pytest.raises(PipelineError, match="backoff"):
        fallback([], backoff=-1)
