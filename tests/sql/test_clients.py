"""The real clients, against a server that holds their conversations."""

import asyncio
import json
from dataclasses import dataclass, field, replace
from itertools import pairwise
from types import SimpleNamespace

import pytest
from fastapi import FastAPI, Request
from sqlalchemy import NullPool
from sqlalchemy.ext.asyncio import create_async_engine

from essessey_rx import *
from essessey_rx.aio import Tool, tool_rounds
from essessey_rx.chat import read_chat, to_messages
from essessey_rx.sql import Conversations
from essessey_rx.web import EXCEPTION_HANDLERS, SSEResponse
from tests.aio.agents import PNG
from tests.chat.models import MODELS
from tests.chat.pages import DIALECTS, take_steps
from tests.chat.test_prefixes import Conversation, as_text
from tests.chat.test_result_files import CLIENTS_ANSWER, FOR_CLAUDE, paths_to
from tests.helpers import SdkStream

YES, NO = {"approved": True}, {"approved": False, "reason": "Too dear."}


def hold(client, url, scripts):
    """Each script has `steps` for clients/talk.js, and `answer(chat)`. Gives each one's messages, and refusals."""
    engine = create_async_engine(url, poolclass=NullPool)  # a pool would outlive the server's event loop
    conversations, dialect = Conversations(engine.url.database if engine.name == "sqlite" else engine), DIALECTS[client]
    app, refusals = FastAPI(exception_handlers=EXCEPTION_HANDLERS), [0] * len(scripts)

    @app.post("/{number}")
    async def chat(number: int, request: Request):
        refusals[number] += 1
        chat = await conversations.accept(replace(read_chat(await request.body(), dialect), thread_id=str(number)))
        refusals[number] -= 1
        pipeline = scripts[number].answer(chat) | blocks() | message(chat.message_id) | conversations.record(chat)
        return SSEResponse(pipeline, dialect=dialect)

    @app.get("/{number}")
    async def load(number: int):
        return to_messages(await conversations.history(str(number)), dialect)

    pages = take_steps(client, app, [(f"/{number}", each.steps) for number, each in enumerate(scripts)])
    asyncio.run(conversations.aclose())
    return pages, refusals


@dataclass
class Script:
    """`last_request` is what the model is to be sent last, and `ran` the cities that are to be booked."""

    steps: list
    responses: list
    last_request: str
    ran: str = ""
    refusals: int = 0
    requests: list = field(default_factory=list)
    booked: list = field(default_factory=list)

    def answer(self, chat):
        def ask(rounds):
            messages = to_messages([*chat.history, *rounds], "openai-chat")
            self.requests.append(" | ".join(each["content"] or "call" for each in messages))
            return self.responses[len(self.requests) - 1]

        book = Tool(lambda city: self.booked.append(city) or f"booked {city}", approval=True)
        return tool_rounds(ask, {"book": book, "locate": Tool(client=True), "look": lambda: "seen"}, resume=chat)


def book(city, id="call_0"):
    return ToolCall(id, "book", {"city": city})


def scripts():
    locate, look = ToolCall("call_0", "locate"), ToolCall("call_0", "look")
    q, r, go, reload = ("say", "Q"), ("say", "R"), ("go",), ("reload",)
    oslo, denied = ("answer", {"output": "Oslo"}), "The user denied this call. Too dear."
    return {
        "edit": Script([q, r, ("edit", "E"), r], [["a"], ["b"], ["c"], ["d"]], "E | c | R"),
        "regenerate": Script([q, r, ("regenerate",), q], [["a"], ["b"], ["c"], ["d"]], "Q | a | R | c | Q"),
        "regenerate after an approval": Script(
            [q, ("approve", [YES]), go, ("regenerate",), r], [[book("x")], ["a"], ["b"], ["c"]], "Q | b | R", "x"
        ),
        "client tool": Script([q, oslo, go, r], [[locate], ["a"], ["b"]], "Q | call | Oslo | a | R"),
        "client tool, then a message": Script([q, oslo, r], [[locate], ["a"]], "Q | call | Oslo | R"),
        "parallel approvals": Script(
            [q, ("approve", [NO, YES]), oslo, go, r],
            [[book("x"), book("y", "call_1"), ToolCall("call_2", "locate")], ["a"], ["b"]],
            f"Q | call | {denied} | booked y | Oslo | a | R",
            "y",
        ),
        "repeated call ids": Script(
            [q, ("approve", [YES]), go, oslo, go, ("approve", [YES]), go, r],
            [[look], [book("x")], [locate], [book("y")], ["a"], ["b"]],
            "Q | call | seen | call | booked x | call | Oslo | call | booked y | a | R",
            "xy",
        ),
        "an approval, then a message": Script(
            [q, ("approve", [YES]), r],
            [[book("x")], ["a"]],
            "Q | call | The user sent another message, so this call was not run. | R",
        ),
        "stop": Script([("stopAt", "Halt"), q, r], [SdkStream(["Halt"]), ["a"]], "Q | Halt | R"),
        "stop, then regenerate": Script([("stopAt", "Halt"), q, ("regenerate",)], [SdkStream(["Halt"]), ["a"]], "Q"),
        "retry": Script([("sayAnyway", "Q"), go, r], [None, ["a"], ["b"]], "Q | a | R"),
        "a message after a failure": Script([("sayAnyway", "Q"), r], [None, ["a"]], "Q | R"),
        "reload": Script(
            [q, reload, ("approve", [YES]), go, reload, oslo, go, reload, r, reload, ("regenerate",), reload, q],
            [[book("x")], [locate], ["a"], ["b"], ["c"], ["d"]],
            "Q | call | booked x | call | Oslo | a | R | c | Q",
            "x",
        ),
        "a second tab asks": Script(
            [q, ("openTab",), r, ("useTab",), ("sayAnyway", "S"), reload, ("say", "S")],
            [["a"], ["b"], ["c"]],
            "Q | a | R | b | S",
            refusals=1,
        ),
        "a second tab allows": Script(
            [q, reload, ("openTab",), ("approve", [NO]), go, ("useTab",), ("approve", [YES]), ("goAnyway",), reload, r],
            [[book("x")], ["a"], ["b"]],
            f"Q | call | {denied} | a | R",
            refusals=1,
        ),
    }


@pytest.mark.parametrize("client", DIALECTS)
def test_each_way_to_talk(client, url):
    named = scripts()
    _, refusals = hold(client, url, list(named.values()))
    assert {name: (each.requests[-1], "".join(each.booked), len(each.requests)) for name, each in named.items()} == {
        name: (each.last_request, each.ran, len(each.responses)) for name, each in named.items()
    }
    assert refusals == [each.refusals for each in named.values()]


@pytest.mark.parametrize("client", ["ai", "ai7"])
def test_a_model_that_is_silent_after_a_tool_is_not_asked_again(client, tmp_path):
    steps, automatic = [("say", "Q"), ("say", "R")], ("sendAutomatically",)
    script = Script([automatic, *steps], [[ToolCall("a", "look")], [], ["a"]], "Q | call | seen | R")
    _, refusals = hold(client, f"sqlite+aiosqlite:///{tmp_path}/chats.db", [script])
    assert (script.requests[-1], refusals) == (script.last_request, [0])


@pytest.mark.parametrize("client", DIALECTS)
def test_each_request_begins_with_the_one_before_it_whatever_is_rewritten(client, tmp_path):
    conversations = [Conversation(format, seed) for format in MODELS for seed in range(3)]
    shown, refusals = hold(client, f"sqlite+aiosqlite:///{tmp_path}/chats.db", conversations)
    assert not any(refusals) and "no such city" not in json.dumps(shown)
    assert sum(bool(each.rewriter) for each in conversations) > 7
    for each in conversations:
        assert len(each.requests) == len(each.answers)
        for earlier, later in pairwise(map(as_text, each.requests)):
            assert later.startswith(earlier)


@pytest.mark.parametrize("client", DIALECTS)
def test_files_in_results_are_held_and_come_back_after_a_reload(client, url):
    requests = []
    responses = [[ToolCall("a", "shot", "{}"), ToolCall("b", "camera", "{}")], ["Seen"], ["Still"]]

    def answer(chat):
        def ask(rounds):
            requests.append(to_messages([*chat.history, *rounds], "anthropic"))
            return responses[len(requests) - 1]

        return tool_rounds(ask, {"shot": lambda: ["The page:", PNG], "camera": Tool(client=True)}, resume=chat)

    steps = [["say", "Hi"], ["answer", CLIENTS_ANSWER], ["go"], ["reload"], ["say", "More"]]
    [page], refusals = hold(client, url, [SimpleNamespace(steps=steps, answer=answer)])
    assert [result["content"] for result in requests[1][2]["content"]] == [FOR_CLAUDE] * 2
    assert (requests[2][:3], len(paths_to(page)), refusals) == (requests[1], 2, [0])
