"""The example server, and resuming, in Chromium."""

import sys

import pytest
from fastapi import FastAPI, Request
from playwright.sync_api import expect

from essessey_rx import *
from essessey_rx.resume import Streams
from essessey_rx.web import SSEResponse
from tests.helpers import ROOT, stream
from tests.scripted_provider import make_app
from tests.servers import Process, chromium, free_port, serving

MARKUP = "<script>window.ran=1</script><img src=x onerror='window.ran=1'>"
ANSWER = "Paris has 18 C, sunny, and Oslo has 4 C, sleet. Pack for both."
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page


def example(*options):
    return Process(port := free_port(), sys.executable, ROOT / "docs/examples/chat_server.py", "--port", port, *options)


def ask(page, server, prompt):
    page.goto(server.url)
    page.fill("input", prompt)
    page.click("#send")


def test_the_page_shows_cards_keeps_markup_as_text_and_survives_a_reload(page):
    with example("--pause", 0.08) as server:
        ask(page, server, MARKUP)
        expect(page.locator(".thinking")).to_contain_text("Two cities")
        page.reload()
        expect(page.locator("#status")).to_contain_text("end_turn")
    expect(page.locator(".thinking div")).to_have_text("Two cities, so I need two forecasts.")
    expect(page.locator(".tool_use .tool_result div")).to_have_text(["18 C, sunny", "4 C, sleet"])
    expect(page.locator(".text div")).to_have_text(["Let me look that up.", f"You asked: {MARKUP} {ANSWER}"])
    assert page.evaluate("window.ran") is None


def test_the_stop_button(page):
    with example("--pause", 5) as server:
        ask(page, server, "hi")
        page.click("#stop")
        expect(page.locator("#status")).to_have_text("The response was cancelled.")
        page.goto(f"{server.url}/#unknown")
        expect(page.locator("#status")).to_have_text("This answer is no longer available.")


def test_the_example_runs_on_an_openai_compatible_server(page):
    with serving(make_app([])) as provider, example("--url", f"{provider}/v1") as server:
        ask(page, server, "hi")
        expect(page.locator(".text div")).to_have_text("18 C, sunny; 4 C, sleet")


def test_event_source_resumes_a_cut_connection_and_stops_when_the_stream_is_over(page):
    app, streams, requests = FastAPI(), Streams(), []
    words = [f"{number} " for number in range(100)]

    @app.get("/")
    async def start():
        await streams.start("s", stream(words, 0.04) | blocks() | message())

    @app.get("/s")
    async def follow(request: Request):
        requests.append(request.headers.get("last-event-id"))
        return SSEResponse(streams.follow("s", after=requests[-1]))

    async def cutting_once(scope, receive, send):
        async def send_or_cut(message):
            if len(requests) == 1 and b'"20 "' in message.get("body", b""):
                await send(message | {"body": message["body"][:-30]})
                raise ConnectionResetError  # in mid-frame, so uvicorn drops the connection
            await send(message)

        await app(scope, receive, send_or_cut)

    with serving(cutting_once) as url:
        page.goto(url)
        text = page.evaluate("""new Promise(resolve => {
            let text = "";
            const events = new EventSource("/s");
            events.addEventListener("content_block_delta", event => text += JSON.parse(event.data).delta.text);
            events.onerror = () => events.readyState === EventSource.CLOSED && resolve(text);
            setTimeout(resolve, 60000);
        })""")
    assert text == "".join(words)
    assert [cursor and cursor.split("-")[1] for cursor in requests] == [None, "23", "106"]
