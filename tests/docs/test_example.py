"""The example chat as `make example` serves it, with its scripted model, and resuming, in Chromium."""

import httpx
import pytest
from fastapi import FastAPI, Request
from playwright.sync_api import expect

from essessey_rx import *
from essessey_rx.resume import Streams
from essessey_rx.web import SSEResponse
from tests.docs.example import (
    BOOKED,
    CAUGHT_UP,
    DENIED,
    WAITING,
    ask,
    example,
    expect_status,
    now_and_after_a_reload,
    stored,
    wait_until,
)
from tests.helpers import stream
from tests.servers import serving

ANSWER = "Paris has 18 C, sunny, and Oslo has 4 C, sleet. Pack for both."
NOT_BOOKED = "All right, I have not booked it."


@pytest.fixture(scope="module")
def scripted_server(database):
    with example(database, "--pause", 0.01) as server:
        yield server


@pytest.fixture
def page(new_tab, scripted_server):
    return new_tab(scripted_server.url)


def test_tools_with_citations_and_a_follow_up_that_has_the_history(page):
    ask(page, "One?", "Finished")
    ask(page, "Two?", "Finished")
    expect(page.locator(".reasoning")).to_have_text("Two cities, so I need two forecasts.")
    expect(page.locator(".done .output")).to_have_text(["18 C, sunny", "4 C, sleet"])
    link = page.get_by_role("link", name="The weather in Oslo")
    expect(link).to_have_attribute("href", "https://example.com/weather/Oslo")
    first, second = f"You asked: One? {ANSWER}", "You asked: Two? Before that, you asked: One?"
    expect(page.locator(".text")).to_have_text(["One?", "Let me look that up.", first, "Two?", second])
    page.click("text=New chat")
    expect(page.locator("article")).to_have_count(0)


@pytest.mark.parametrize(("button", "output", "said"), [("Allow", BOOKED, BOOKED), ("Deny", DENIED, NOT_BOOKED)])
def test_an_approval(page, button, output, said):
    ask(page, "Book", WAITING)
    page.get_by_role("button", name=button).click()
    for _ in now_and_after_a_reload(page, "Finished"):
        expect(page.locator(".assistant")).to_have_count(1)
        expect(page.locator(".output")).to_have_text(output)
        expect(page.locator(".assistant .text")).to_have_text(["I can book that.", said])


@pytest.mark.parametrize(
    ("first", "second", "outputs", "said"),
    [
        ("Allow", "Deny", [BOOKED, DENIED], BOOKED),
        ("Deny", "Allow", [DENIED, BOOKED.replace("Oslo", "Paris")], "Paris"),
    ],
)
def test_the_first_of_two_choices_is_shown_and_kept(page, first, second, outputs, said):
    ask(page, "Book two rooms", WAITING)
    page.get_by_role("button", name=first).first.click()
    for _ in now_and_after_a_reload(page, WAITING):
        expect(page.locator(".output")).to_have_text([outputs[0], ""])
        expect(page.get_by_role("button", name=second)).to_have_count(1)
    page.get_by_role("button", name=second).click()
    for _ in now_and_after_a_reload(page, "Finished"):
        expect(page.locator(".output")).to_have_text(outputs)
        expect(page.locator(".assistant .text")).to_contain_text(["I can book that.", said])


def test_a_tab_that_is_out_of_date_catches_up_and_keeps_its_draft_and_nothing_is_lost(page, new_tab):
    ask(page, "One?", "Finished")
    other = new_tab(page.url)
    expect_status(other, "Finished")
    ask(page, "Two?", "Finished")
    ask(other, "Three?")
    expect(other.locator("#notice")).to_have_text(CAUGHT_UP)
    expect(other.locator(".user")).to_have_text(["One?", "Two?"])
    expect(other.locator("input")).to_have_value("Three?")
    other.click("#send")
    expect_status(other, "Finished")
    expect(other.locator("#notice")).to_be_empty()
    page.reload()
    for tab in page, other:
        expect(tab.locator(".user")).to_have_text(["One?", "Two?", "Three?"])
        expect(tab.locator(".text").last).to_have_text("You asked: Three? Before that, you asked: Two?")


def test_a_booking_that_one_tab_has_denied_is_not_made_when_another_allows_it(page, new_tab):
    ask(page, "Book", WAITING)
    other = new_tab(page.url)
    expect_status(other, WAITING)
    page.click(".deny")
    expect_status(page, "Finished")
    other.click(".allow")
    expect(other.locator("#notice")).to_have_text(CAUGHT_UP)
    for _ in now_and_after_a_reload(other, "Finished"):
        expect(other.locator(".output")).to_have_text(DENIED)
        expect(other.locator(".text").last).to_have_text(NOT_BOOKED)
    assert BOOKED not in str(stored(page))


def test_a_denial_after_an_approval_whose_reply_was_lost_shows_the_booking(page):
    ask(page, "Book", WAITING)
    page.route("**/chats", lambda route: (route.fetch(), route.abort()))
    page.route("**/chats/*", lambda route: route.abort())
    page.click(".allow")
    expect(page.locator("#notice")).to_contain_text("cannot be reached")
    page.unroute_all()
    page.click(".deny")
    expect(page.locator("#notice")).to_have_text(CAUGHT_UP)
    for _ in now_and_after_a_reload(page, "Finished"):
        expect(page.locator(".output")).to_have_text([BOOKED])


def test_an_unknown_chat_says_so(new_tab, scripted_server):
    page = new_tab(f"{scripted_server.url}/#unknown")
    expect(page.locator("#notice")).to_have_text("This chat is no longer available.")
    assert stored(page) == {"messages": [], "ending": "unknown"}


def test_a_bad_body_is_refused_and_a_post_with_no_id_gets_one(scripted_server):
    url = f"{scripted_server.url}/chats"
    refused = httpx.post(url, json={"messages": [{"role": "system", "parts": []}]})
    assert (refused.status_code, "body.messages[0].role" in refused.text) == (400, True)
    started = httpx.post(url, json={"messages": [{"role": "user", "parts": [{"type": "text", "text": "Book"}]}]})
    wait_until(lambda: httpx.get(f"{url}/{started.json()['id']}").json()["ending"] == "tool-calls")


def test_one_question_in_the_essessey_dialect(scripted_server):
    id = httpx.post(f"{scripted_server.url}/streams", json={"prompt": "Hi?"}).json()["id"]
    turn = reassemble(httpx.get(f"{scripted_server.url}/streams/{id}").content | decode_sse())
    assert turn.text == f"Let me look that up. You asked: Hi? {ANSWER} "


def test_event_source_resumes_a_cut_connection_and_stops_when_the_stream_is_over(new_tab):
    app, streams, requests = FastAPI(), Streams(), []
    words = [f"{number} " for number in range(100)]

    @app.get("/")
    async def start():
        await streams.start("s", stream(words, 0.01) | blocks() | message())

    @app.get("/s")
    async def follow(request: Request):
        requests.append(request.headers.get("last-event-id"))
        return SSEResponse(streams.follow("s", after=requests[-1]))

    async def cutting_once(scope, receive, send):
        async def send_or_cut(message):
            if len(requests) == 1 and b'"20 "' in message.get("body", b""):
                await send(message | {"body": message["body"].partition(b'"20 "')[0]})
                raise ConnectionResetError  # in mid-frame, so uvicorn drops the connection
            await send(message)
            if message["type"] == "http.response.start" and len(requests) == 1:
                await send({"type": "http.response.body", "body": b"retry: 50\n\n", "more_body": True})  # not 3 s

        await app(scope, receive, send_or_cut)

    with serving(cutting_once) as url:
        page = new_tab(url)
        text = page.evaluate("""new Promise(resolve => {
            let text = "";
            const events = new EventSource("/s");
            events.addEventListener("content_block_delta", event => text += JSON.parse(event.data).delta.text);
            events.onerror = () => events.readyState === EventSource.CLOSED && resolve(text);
            setTimeout(resolve, 60000);
        })""")
    assert text == "".join(words)
    first, resumed, last = (cursor and int(cursor.split("-")[1]) for cursor in requests)
    assert (first, last) == (None, 106)
    assert 0 < resumed <= 23  # a busy browser may drop frames that it had not read when the connection broke
