"""The example server, and resuming, in Chromium."""

import sys

import httpx
import pytest
from fastapi import FastAPI, Request
from playwright.sync_api import expect

from essessey_rx import *
from essessey_rx.resume import Streams
from essessey_rx.web import SSEResponse
from tests.helpers import ROOT, stream
from tests.scripted_provider import ENDLESS, make_app
from tests.servers import Process, chromium, free_port, redis_server, serving

MARKUP = "<script>window.ran=1</script><img src=x onerror='window.ran=1'>"
ANSWER = "Paris has 18 C, sunny, and Oslo has 4 C, sleet. Pack for both."
WAITING, PHONE = "Waiting for your approval", {"width": 375, "height": 667}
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


def ask(page, prompt, ending=None):
    page.fill("input", prompt)
    page.click("#send")
    if ending:
        expect(page.locator("#status")).to_have_text(ending)


@pytest.fixture(scope="module")
def server():
    with example("--pause", 0.02) as server:
        yield server


@pytest.fixture
def chat(page, server):
    """The page, which must raise no error, and load nothing from elsewhere."""
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
    page.goto(server.url)
    yield page
    assert faults == []


def posts_of(page):
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.post_data_json))
    return posts


def test_a_follow_up_keeps_the_page_and_gives_the_model_the_history(chat):
    ask(chat, "One?", "Finished")
    ask(chat, "Two?", "Finished")
    expect(chat.locator(".text")).to_have_text(
        [
            "One?",
            "Let me look that up.",
            f"You asked: One? {ANSWER}",
            "Two?",
            "You asked: Two? Before that, you asked: One?",
        ]
    )


def test_a_reload_in_mid_answer_and_after_it_shows_the_question_above_its_answer(page):
    with example("--pause", 0.25) as server:
        page.goto(server.url)
        ask(page, MARKUP)
        expect(page.locator(".reasoning")).to_contain_text("Two cities")
        page.reload()
        expect(page.locator("#status")).to_have_text("Answering…")
        expect(page.locator("#status")).to_have_text("Finished")
        live = page.inner_html("main")
        page.reload()
        expect(page.locator("#status")).to_have_text("Finished")
    assert (page.inner_html("main"), page.input_value("input"), page.evaluate("window.ran")) == (live, "", None)
    expect(page.locator(".reasoning")).to_have_text("Two cities, so I need two forecasts.")
    expect(page.locator(".done .output")).to_have_text(["18 C, sunny", "4 C, sleet"])
    expect(page.locator(".text")).to_have_text([MARKUP, "Let me look that up.", f"You asked: {MARKUP} {ANSWER}"])


def test_a_double_click_and_stop_make_one_request_that_is_stopped(page):
    posts = posts_of(page)
    with example("--pause", 5) as server:
        page.goto(server.url)
        page.fill("input", "Hi")
        page.dblclick("#send")
        page.click("#stop")
        expect(page.locator("#status")).to_have_text("Stopped")
        [post] = posts
        assert httpx.delete(f"{server.url}/streams/{post['id']}").json() == {"stopped": False}
        page.reload()
        expect(page.locator("#status")).to_have_text("Stopped")
        ask(page, "Again", "Answering…")
        expect(page.locator(".user")).to_have_text(["Hi", "Again"])


def expect_the_end_in_view(page):
    expect(page.locator("#status")).to_be_in_viewport(ratio=1)
    answer, view = page.locator(".assistant").bounding_box(), page.locator("main").bounding_box()
    assert answer["y"] < 0 < answer["y"] + answer["height"] <= view["y"] + view["height"]
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_on_a_phone_the_page_follows_a_long_answer_and_says_finished(chat):
    chat.set_viewport_size(PHONE)
    ask(chat, "A story", "Finished")
    expect_the_end_in_view(chat)


def test_the_page_stays_where_a_reader_has_scrolled_to(chat):
    chat.set_viewport_size(PHONE)
    ask(chat, "A story")
    expect(chat.locator(".assistant")).to_contain_text("On day 13")
    chat.evaluate("document.querySelector('main').scrollTop = 20")
    expect(chat.locator("#status")).to_have_text("Finished")
    assert chat.evaluate("document.querySelector('main').scrollTop") == 20


def test_an_openai_compatible_server_gets_the_history_and_its_long_answer_is_cut_short(page):
    page.set_viewport_size(PHONE)
    with serving(make_app(asked := [])) as provider, example("--url", f"{provider}/v1", "--model", "m") as server:
        page.goto(server.url)
        ask(page, "Hi", "Finished")
        expect(page.locator(".assistant .text")).to_have_text("18 C, sunny; 4 C, sleet")
        ask(page, "More", "Finished")
        page.click("text=New chat")
        expect(page.locator("article")).to_have_count(0)
        ask(page, ENDLESS, "Cut short")
        expect_the_end_in_view(page)
        page.reload()
        expect(page.locator("#status")).to_have_text("Cut short")
        expect_the_end_in_view(page)
    assert [message["role"] for message in asked[2]["messages"]] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "assistant",
        "user",
    ]
    assert (asked[2]["model"], asked[2]["messages"][:4]) == ("m", asked[1]["messages"])


def test_spaces_are_not_sent(chat):
    posts = posts_of(chat)
    ask(chat, "   ")
    ask(chat, "Book", WAITING)
    assert [len(post["messages"]) for post in posts] == [1]


def test_after_stop_while_the_server_is_down_the_page_can_be_used_again(page):
    with example("--pause", 0.05) as server:
        page.goto(server.url)
        ask(page, "A story")
        expect(page.locator(".assistant")).to_contain_text("On day 1")
    expect(page.locator("#status")).to_have_text("Reconnecting…")
    page.click("#stop")
    expect(page.locator("#status")).to_contain_text("cannot be reached")
    ask(page, "Two?")
    expect(page.locator("input")).to_have_value("Two?")  # it was not taken, so it is given back
    with server:
        page.click("#send")
        expect(page.locator(".text").last).to_have_text("You asked: Two? Before that, you asked: A story")
    expect(page.locator(".user")).to_have_text(["A story", "Two?"])


def test_a_tools_progress_and_its_citations(chat):
    chat.evaluate("""() => {
        window.seen = new Set();
        const running = () => document.querySelectorAll(".tool:not(.done) .output");
        const note = () => running().forEach(each => seen.add(each.textContent));
        new MutationObserver(note).observe(document.body, { childList: true, subtree: true });
    }""")
    chat.click("nav >> text=pack")
    expect(chat.locator("#status")).to_have_text("Finished")
    assert {"Asking the station in Paris…", "Asking the station in Oslo…"} <= set(chat.evaluate("[...seen]"))
    expect(chat.get_by_role("link", name="The weather in Oslo")).to_have_attribute(
        "href", "https://example.com/weather/Oslo"
    )


def test_only_http_and_https_become_links_and_no_file_is_loaded(chat, server):
    urls = ["javascript:window.ran=1//https://", "data:text/html,x", "//example.com", "HTTPS://example.com/"]
    parts = [{"type": "source-url", "sourceId": url, "url": url, "title": MARKUP} for url in urls]
    parts.append({"type": "file", "mediaType": "image/png", "url": "http://127.0.0.1:1/a.png"})
    messages = [
        {"id": "a", "role": "assistant", "parts": parts},
        {"id": "u", "role": "user", "parts": [{"type": "text", "text": "Hi"}]},
    ]
    httpx.post(f"{server.url}/chats", json={"id": "links", "messages": messages}).raise_for_status()
    chat.goto(f"{server.url}/#links")
    expect(chat.locator(".assistant").first.locator(".source")).to_have_text([MARKUP] * 4)
    expect(chat.locator(".assistant").first.locator("a")).to_have_attribute("href", urls[-1])
    expect(chat.locator("img")).to_have_count(0)


@pytest.mark.parametrize(
    ("button", "output", "said"),
    [
        ("Allow", "A room in Oslo is booked.", "A room in Oslo is booked."),
        ("Deny", "You denied this.", "All right, I have not booked it."),
    ],
)
@pytest.mark.parametrize("reloads", [False, True])
def test_an_approval(chat, button, output, said, reloads):
    ask(chat, "Book", WAITING)
    if reloads:
        chat.reload()
    chat.get_by_role("button", name=button).click()
    for _ in range(1 + reloads):  # in mid-answer, and after it
        if reloads:
            expect(chat.locator("#status")).not_to_have_text("Sending…")
            chat.reload()
        expect(chat.locator("#status")).to_have_text("Finished")
        expect(chat.locator(".assistant")).to_have_count(1)
        expect(chat.locator(".output")).to_have_text(output)
        expect(chat.locator(".assistant .text")).to_have_text(["I can book that.", said])


def test_another_process_goes_on_through_redis_and_books_only_once(page, tmp_path):
    posts = posts_of(page)
    with redis_server(tmp_path) as redis:
        with example("--pause", 0.01, "--redis", redis.url) as first:
            page.goto(first.url)
            ask(page, "Book", WAITING)
            httpx.get(f"{first.url}/chats/{posts[0]['id']}")  # which waits until the turn is stored
        with example("--pause", 0.01, "--redis", redis.url) as second:
            page.goto(page.url.replace(first.url, second.url))
            page.click(".allow")
            expect(page.locator("#status")).to_have_text("Finished")
            expect(page.locator(".output")).to_have_text("A room in Oslo is booked.")
            httpx.post(f"{second.url}/chats", json=posts[-1]).raise_for_status()
            page.reload()
            expect(page.locator(".output")).to_have_text("This booking has been made already.")


def test_a_signal_ends_the_answer_and_the_server(page):
    with example("--pause", 30) as server:
        page.goto(server.url)
        ask(page, "Hi")
        expect(page.locator(".assistant")).to_have_count(1)
        server.child.terminate()
        expect(page.locator("#status")).to_have_text("Stopped")
        server.child.wait(20)


def test_an_unknown_chat_a_bad_body_and_a_second_answer_at_once_are_told(chat, server):
    chat.goto(f"{server.url}/#unknown")
    expect(chat.locator("#status")).to_have_text("This chat is no longer available.")
    refused = httpx.post(f"{server.url}/chats", json={"messages": [{"role": "system", "parts": []}]})
    assert (refused.status_code, "body.messages[0].role" in refused.text) == (400, True)
    body = {"id": "twice", "messages": [{"role": "user", "parts": [{"type": "text", "text": "A story"}]}]}
    assert [httpx.post(f"{server.url}/chats", json=body).status_code for _ in range(2)] == [200, 409]


def test_one_question_in_the_essessey_dialect(server):
    id = httpx.post(f"{server.url}/streams", json={"prompt": "Hi?"}).json()["id"]
    turn = reassemble(httpx.get(f"{server.url}/streams/{id}").content | decode_sse())
    assert turn.text == f"Let me look that up. You asked: Hi? {ANSWER} "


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
                await send(message | {"body": message["body"].partition(b'"20 "')[0]})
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
    first, resumed, last = (cursor and int(cursor.split("-")[1]) for cursor in requests)
    assert (first, last) == (None, 106)
    assert 0 < resumed <= 23  # a busy browser may drop frames that it had not read when the connection broke
