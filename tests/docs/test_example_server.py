"""What the example's server asks through the openai SDK, and what it keeps through restarts and between processes."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.docs.example import *
from tests.servers import free_port, redis_server

SHUT_DOWN = "The answer failed."


@pytest.fixture(scope="module")
def model_server(database, served_model):
    with example(database, "--pause", 0, *served_model.options) as server:
        yield server


def results_in(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def book(page, model, city="Oslo"):
    """Allows a booking, and gives the model's reply to it, which is still open."""
    model.will_say("I can.", call("book_hotel", city), CALLS_END)
    reply = model.will_say("Done")
    ask(page, "Book", WAITING)
    page.get_by_role("button", name="Allow").click()
    expect(page.locator(".text").last).to_have_text("Done")
    return reply


def test_a_server_that_always_says_call_0_gets_its_tools_run_in_every_chat(new_tab, model_server, model):
    page, other = new_tab(model_server.url), new_tab(model_server.url)
    for tab in other, page:
        book(tab, model).append(END)
        expect_status(tab, "Finished")
    model.will_say(call("get_weather", "Oslo"), CALLS_END)
    book(page, model, "Paris").append(END)
    expect_status(page, "Finished")
    results = [BOOKED, "4 C, sleet", "A room in Paris is booked."]
    expect(page.locator(".done .output")).to_have_text(results)
    expect(other.locator(".done .output")).to_have_text([BOOKED])

    _, others, *_, before, last = model.requests
    assert (results_in(last), results_in(others)) == (results, [BOOKED])
    assert (last["model"], last["messages"][: len(before["messages"])]) == ("m", before["messages"])
    assert [tool["function"]["name"] for tool in last["tools"]] == ["get_weather", "book_hotel"]
    calls = [call["id"] for message in last["messages"] for call in message.get("tool_calls", [])]
    assert calls == [message["tool_call_id"] for message in last["messages"] if message["role"] == "tool"]
    assert len(set(calls)) == 3


def test_a_tools_output_that_was_edited_in_the_post_is_ignored(new_tab, model_server, model):
    def edit(route):
        assert BOOKED in route.request.post_data
        route.continue_(post_data=route.request.post_data.replace(BOOKED, "The room is free."))

    page = new_tab(model_server.url)
    book(page, model).append(END)
    expect_status(page, "Finished")
    page.route("**/chats", edit)
    model.will_say("No.", END)
    ask(page, "Is it free?")
    for _ in now_and_after_a_reload(page, "Finished"):
        expect(page.locator(".text").last).to_have_text("No.")
        expect(page.locator(".output")).to_have_text([BOOKED])
    assert results_in(model.requests[-1]) == [BOOKED]


def test_a_tab_that_asks_in_mid_answer_is_refused_and_follows_that_answer(new_tab, model_server, model):
    page = new_tab(model_server.url)
    model.will_say("Hello.", END)
    ask(page, "Hi", "Finished")
    other = new_tab(page.url)
    expect_status(other, "Finished")
    reply = book(page, model)
    ask(other, "Me too")
    expect(other.locator("#notice")).to_have_text(CAUGHT_UP)
    expect(other.locator(".text")).to_have_text(["Hi", "Hello.", "Book", "I can.", "Done"])
    reply.append(END)
    expect_status(other, "Finished")
    expect(other.locator(".output")).to_have_text([BOOKED])
    expect(other.locator("input")).to_have_value("Me too")


def test_after_a_kill_the_tools_result_is_there_and_the_chat_goes_on(new_tab, model_server, model, database):
    with example(database, "--timeout", 4, *model.options) as server:
        page = new_tab(server.url)
        book(page, model)
        other = new_tab(page.url.replace(server.url, model_server.url))  # which shares the file, but no stream
        expect_status(other, "Waiting for the answer…")
    expect_status(page, "Reconnecting…")
    with server:
        for _ in now_and_after_a_reload(page, "The answer failed."):
            expect(page.locator(".done .output")).to_have_text([BOOKED])
            expect(page.locator(".assistant .ending")).to_be_visible()
        expect(other.locator(".done .output")).to_have_text([BOOKED])
        model.will_say("Yes.", END)
        ask(page, "Is it booked?", "Finished")
        expect(page.locator(".text")).to_have_text(["Book", "I can.", "Is it booked?", "Yes."])
    assert results_in(model.requests[-1]) == [BOOKED]


def test_chats_outlive_a_restart_with_an_approval_that_waits_and_an_answer_that_it_cut(new_tab, tmp_path):
    with example(tmp_path / "chats.db", "--pause", 0.06) as server:
        page, cut = new_tab(server.url), new_tab(server.url)
        ask(page, "Book", WAITING)
        ask(cut, "A story")
        expect(cut.locator(".assistant")).to_contain_text("On day 1")
        server.child.terminate()
        server.child.wait(30)
    expect_status(cut, SHUT_DOWN)
    before = cut.locator(".text").all_text_contents()
    page.click(".allow")
    expect(page.locator("#notice")).to_contain_text("cannot be reached")
    with server:
        page.reload()
        page.click(".allow")
        expect_status(page, "Finished")
        expect(page.locator(".text")).to_have_text(["Book", "I can book that.", BOOKED])
        cut.reload()
        expect_status(cut, SHUT_DOWN)
        expect(cut.locator(".text")).to_have_text(before)


def test_a_model_that_cannot_be_reached_is_the_reason_given(new_tab, model_server, model):
    for _ in range(3):  # the SDK tries three times
        model.will_redirect(f"http://127.0.0.1:{free_port()}")
    ask(page := new_tab(model_server.url), "Hi", "The answer failed.")
    expect(page.locator(".ending")).to_have_text("The model's server cannot be reached.")


def test_with_redis_another_process_follows_and_stops_the_answer_and_books_no_second_time(new_tab, model, tmp_path):
    with redis_server(tmp_path) as redis:
        options = tmp_path / "chats.db", "--redis", redis.url
        with example(*options, *model.options) as first, example(*options) as second:
            posts = posts_of(page := new_tab(first.url))
            book(page, model)
            other = new_tab(page.url.replace(first.url, second.url))
            expect(other.locator(".text")).to_have_text(["Book", "I can.", "Done"])
            refused = httpx.post(f"{second.url}/chats", json=posts[-1])
            assert (refused.status_code, refused.text.partition(".")[0]) == (409, "This chat is being answered")
            other.click("#stop")
            for tab in page, other:
                expect_status(tab, "Stopped")
                expect(tab.locator(".output")).to_have_text([BOOKED])
