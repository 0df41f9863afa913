"""The example's page in Chromium, with a model that each test steers."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.docs.example import *

MARKUP = "<script>window.ran=1</script><img src=x onerror='window.ran=1'>"
PHONE = {"width": 375, "height": 667}


@pytest.fixture(scope="module")
def model_server(database, served_model):
    """Here a forecast never ends."""
    with example(database, "--pause", 600, *served_model.options) as server:
        yield server


@pytest.fixture
def page(new_tab, model_server, model):
    return new_tab(model_server.url)


def citation(url, title):
    return chunk(annotations=[{"type": "url_citation", "url_citation": {"url": url, "title": title}}])


def expect_said(page, text):
    expect(page.locator(".assistant .text").last).to_contain_text(text)


def test_a_reload_in_mid_answer_and_after_it_shows_the_same_and_markup_stays_text(page, model):
    model.will_say(chunk(reasoning_content=MARKUP), call("no_such_tool", MARKUP), CALLS_END)
    reply = model.will_say(MARKUP)
    ask(page, MARKUP)
    expect_said(page, MARKUP)
    page.reload()
    expect_status(page, "Answering…")
    reply += [" And more.", END]
    expect_status(page, "Finished")
    live = page.inner_html("main")
    page.reload()
    expect_status(page, "Finished")
    assert (page.inner_html("main"), page.input_value("input"), page.evaluate("window.ran")) == (live, "", None)
    expect(page.locator(".reasoning, .text")).to_have_text([MARKUP, MARKUP, f"{MARKUP} And more."])
    expect(page.locator(".failed code")).to_contain_text(MARKUP)
    expect(page.locator("main img, main script")).to_have_count(0)


def test_an_answer_that_is_both_loaded_and_replayed_is_there_once(page, model):
    model.will_say("Hello.", END)
    ask(page, "Hi", "Finished")
    racing = stored(page) | {"ending": "running"}  # as if it had ended between the server's two questions
    page.route("**/chats/*", lambda route: route.abort())  # so that no later load mends it
    page.route("**/chats/*", lambda route: route.fulfill(json=racing), times=1)
    with page.expect_request("**/streams/*"):
        page.reload()
    expect_status(page, "Finished")
    expect(page.locator(".text")).to_have_text(["Hi", "Hello."])


def test_only_http_and_https_become_links(page, model):
    urls = ["javascript:window.ran=1//https://", "data:text/html,x", "//example.com", "HTTPS://example.com/"]
    model.will_say("See.", *(citation(url, MARKUP) for url in urls), END)
    ask(page, "Hi", "Finished")
    expect(page.locator(".source")).to_have_text([MARKUP] * 4)
    expect(page.locator("main a[href]")).to_have_attribute("href", urls[-1])


def test_spaces_are_not_sent_and_a_double_click_and_stop_make_one_request_that_is_stopped(page, model, model_server):
    posts = posts_of(page)
    model.will_say()
    ask(page, "   ")
    page.fill("input", "Hi")
    page.dblclick("#send")
    expect(page.locator("input")).to_be_focused()
    page.click("#stop")
    for _ in now_and_after_a_reload(page, "Stopped"):
        expect(page.locator(".user")).to_have_text(["Hi"])
    [post] = posts
    assert httpx.delete(f"{model_server.url}/streams/{post['id']}").json() == {"stopped": False}


def test_on_a_phone_the_page_follows_a_long_answer_until_the_reader_scrolls_up(page, model):
    page.set_viewport_size(PHONE)
    reply = model.will_say(*["And then.\n"] * 40, "Halfway" * 20)
    ask(page, "A story")
    expect_said(page, "Halfway")
    expect(page.locator("#status")).to_be_in_viewport(ratio=1)
    answer, view = page.locator(".assistant").bounding_box(), page.locator("main").bounding_box()
    assert answer["y"] < 0 < answer["y"] + answer["height"] <= view["y"] + view["height"]
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.evaluate("document.querySelector('main').scrollTop = 20")
    reply += [*["And then.\n"] * 5, END]
    expect_status(page, "Finished")
    assert page.evaluate("document.querySelector('main').scrollTop") == 20


@pytest.mark.parametrize("button", ["#send", "nav button", "#stop", ".allow", ".deny"])
def test_what_is_typed_after_a_button_goes_into_the_question(page, model, button):
    model.will_say(*([call("book_hotel", "Oslo"), CALLS_END] if button in (".allow", ".deny") else ["Well"]))
    model.will_say("Well")
    if button == "#send":
        page.fill("input", "Hi")
    elif button == "#stop":
        ask(page, "Hi")
        expect_said(page, "Well")
    elif button != "nav button":
        ask(page, "Hi", WAITING)
    page.locator(button).first.click()
    page.keyboard.type("Next")
    expect(page.locator("input")).to_have_value("Next")
    if button == "#stop":
        expect_status(page, "Stopped")
    else:
        expect_said(page, "Well")


def test_a_tap_does_not_bring_up_a_phones_keyboard(browser, model_server, model):
    model.will_say("Once.", END)
    with browser.new_page(has_touch=True) as page:
        page.goto(model_server.url)
        page.tap("text=A story")
        expect_status(page, "Finished")
        expect(page.locator("input")).not_to_be_focused()


def test_a_link_takes_a_click_while_the_answer_grows(page, model, model_server):
    page.set_viewport_size(PHONE)
    url = f"{model_server.url}/chats/cited"
    reply = model.will_say("And then.\n" * 40, citation(url, "A source"), chunk(reasoning_content="Hm."), "So")
    ask(page, "Hi")
    expect_said(page, "So")
    page.get_by_role("link", name="A source").hover()
    page.mouse.down()
    reply += ["\nit\ngrows"]
    expect_said(page, "grows")
    with page.expect_popup() as opened:
        page.mouse.up()
    expect(opened.value).to_have_url(url)


@pytest.mark.parametrize(("part", "selected"), [(".reasoning", "Think"), (".text", "First")])
def test_a_selection_outlasts_the_answer(page, model, part, selected):
    reply = model.will_say(chunk(reasoning_content="Think hard."), "First words")
    ask(page, "Hi")
    expect_said(page, "First words")
    page.locator(f".assistant {part}").dblclick(position={"x": 10, "y": 10})
    reply += [", then more."]
    expect_said(page, "then more.")
    assert page.evaluate("getSelection().toString()") == selected
    reply += [END]
    expect_status(page, "Finished")
    assert page.evaluate("getSelection().toString()") == selected


def test_a_call_that_was_ignored_says_so(page, model):
    model.will_say(call("book_hotel", "Oslo"), CALLS_END)
    model.will_say("Fine.", END)
    ask(page, "Book", WAITING)
    ask(page, "Never mind")
    for _ in now_and_after_a_reload(page, "Finished"):
        expect(page.locator(".tool.ended .output")).to_have_text("Not run: you did not answer.")
        expect(page.get_by_role("button", name="Allow")).to_have_count(0)


def test_a_call_that_was_stopped_before_it_ran_says_so(page, model):
    model.will_say(call("get_weather", "Oslo"))
    ask(page, "Weather?")
    expect(page.locator(".tool")).to_have_count(1)
    page.click("#stop")
    for _ in now_and_after_a_reload(page, "Stopped"):
        expect(page.locator(".tool.failed .output, .tool.ended .output")).to_contain_text("not")


def test_a_tool_shows_its_progress_until_it_is_stopped(page, model):
    model.will_say(call("get_weather", "Oslo"), CALLS_END)
    ask(page, "Weather?")
    expect(page.locator(".output")).to_have_text("Asking the station in Oslo…")
    page.click("#stop")
    for _ in now_and_after_a_reload(page, "Stopped"):
        expect(page.locator(".tool.failed .output")).to_contain_text("may have")


def test_a_stop_that_failed_can_be_tried_again(page, model):
    reply = model.will_say("One")
    ask(page, "Hi")
    expect_said(page, "One")
    page.route("**/streams/*", lambda route: route.abort(), times=1)
    page.click("#stop")
    expect(page.locator("footer")).to_contain_text("cannot be reached")
    reply += [" two"]
    expect_said(page, "One two")
    page.click("#stop")
    expect_status(page, "Stopped")
    expect(page.locator("#notice")).to_be_empty()


def test_an_answer_that_is_not_whole_says_why_for_good(page, model):
    model.will_refuse(401, "The key sk-secret is wrong.")
    ask(page, "One", "The answer failed.")
    model.will_say("Half", {"error": {"message": "sk-secret has run out."}})
    ask(page, "Two", "The answer failed.")
    model.will_say("Long", OUT_OF_TOKENS)
    ask(page, "Three", "Cut short")
    model.will_say("Slow")
    ask(page, "Four")
    expect_said(page, "Slow")
    page.click("#stop")
    expect_status(page, "Stopped")
    model.will_say("Whole", END)
    ask(page, "Five")
    for _ in now_and_after_a_reload(page, "Finished"):
        assert [each.locator("div").all_text_contents() for each in page.locator(".assistant").all()] == [
            ["The model's server refused our key. Check CHAT_API_KEY."],
            ["Half", "The answer broke off. The server's log says why."],
            ["Long", "This answer was cut short."],
            ["Slow", "This answer was stopped."],
            ["Whole"],
        ]
    assert "sk-secret" not in str(stored(page))


def test_a_suggestion_leaves_the_draft(page, model):
    model.will_say("Once.", END)
    page.fill("input", "My draft")
    page.click("text=A story")
    expect_status(page, "Finished")
    expect(page.locator("input")).to_have_value("My draft")


def test_a_question_that_never_arrives_is_given_back_with_what_was_typed_since(page, model):
    held = []
    page.route("**/chats", lambda route: held.append(route), times=1)
    ask(page, "One", "Sending…")
    page.fill("input", "two")
    wait_until(lambda: page.title() and held)  # Playwright hears of the route only while it is asked something
    held[0].abort()
    expect(page.locator("input")).to_have_value("One two")
    expect(page.locator("#notice")).to_contain_text("The connection failed.")
    model.will_say("Hello.", END)
    page.click("#send")
    expect_status(page, "Finished")
    expect(page.locator(".text")).to_have_text(["One two", "Hello."])


def test_a_question_whose_reply_is_lost_is_answered_and_not_given_back(page, model):
    model.will_say("Hello.", END)
    page.route("**/chats", lambda route: (route.fetch(), route.abort()), times=1)
    ask(page, "Hi", "Finished")
    expect(page.locator(".text")).to_have_text(["Hi", "Hello."])
    expect(page.locator("input")).to_have_value("")
