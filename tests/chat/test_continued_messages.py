"""What a real client does with an answer that goes on from, or refers to, an earlier message."""

import asyncio
import json
from dataclasses import replace

import pytest
from fastapi import FastAPI, HTTPException, Request
from reactivex import operators as ops

from essessey_rx import *
from essessey_rx.aio import Tool, tool_rounds
from essessey_rx.chat import read_chat, to_messages
from essessey_rx.resume import Streams
from essessey_rx.web import SSEResponse
from tests.helpers import payloads, send

from .models import chunks_of
from .pages import take_steps

each_use_chat = pytest.mark.parametrize("client", ["ai", "ai7"])
TOOLS = {
    "weather": lambda: {"celsius": 18.0},
    "locate": Tool(client=True),
    "refund": Tool(lambda n: f"Refunded {n}", approval=True),
}
CALLS = [("w", "weather", "{}"), ("l", "locate", "{}"), ("a", "refund", '{"n": 1}'), ("b", "refund", '{"n": 2}')]
VERDICTS = [{"approved": True}, {"approved": False, "reason": "Too much."}]


class Backend:
    """Streams each of `answers`, a function of the Chat, in turn."""

    def __init__(self, *answers, dialect="vercel", id=lambda chat: chat):
        self.app, self.streams, self.chats, self.bodies = FastAPI(), Streams(), [], []

        @self.app.post("/chat")
        async def post(request: Request):
            self.bodies.append(await request.json())
            try:
                self.chats.append(chat := read_chat(self.bodies[-1], dialect))
            except ProtocolError as error:
                raise HTTPException(400, str(error)) from None
            source = answers[len(self.chats) - 1](chat) | blocks() | message(id(chat))
            await self.streams.start("s", source, dialect=dialect)
            return SSEResponse(self.streams.follow("s"))

        self.app.get("/chat/c/stream")(lambda: SSEResponse(self.streams.follow("s", replay=True)))

    def talk(self, client, *steps):
        """The messages, and then the client's state."""
        *messages, state = take_steps(client, self.app, [("/chat", [*steps, ("report",)])])[0]
        return messages, state


def says(*chunks):
    return lambda chat: from_chunks(chunks)


def model(*answer):
    return lambda chat: tool_rounds(lambda _: chunks_of("anthropic", answer), TOOLS, resume=chat, secret="s")


def texts(message):
    return [part["text"] for part in message["parts"] if part["type"] == "text"]


@each_use_chat
@pytest.mark.parametrize("id", [lambda chat: chat, lambda chat: chat.message_id], ids=["chat", "message_id"])
def test_an_answer_that_begins_with_the_result_of_an_earlier_messages_call(client, id):
    late = says(ToolProgress("a", "Working"), ToolResult("a", {"ok": True}), "Booked.")
    backend = Backend(says(ToolCall("a", "book", "{}")), late, says("Bye."), id=id)
    messages, state = backend.talk(client, ("say", "Book"), ("say", "Yes"), ("say", "Thanks"))
    assert (texts(messages[3]), state["status"]) == (["Booked."], "ready")
    assert to_messages(backend.chats[2].history, "openai-chat")[2]["content"] == '{"ok":true}'
    reloaded = read_chat({"messages": to_messages(backend.chats[2].history, "vercel")}, "vercel").history
    assert to_messages(reloaded, "openai-chat") == to_messages(backend.chats[2].history, "openai-chat")


@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
def test_a_start_that_an_operator_replaces_still_answers_its_chat(dialect):
    chat = read_chat({"threadId": "t", "runId": "r", "protocolVersion": "1.0", "messages": []}, dialect)
    answer = [ToolResult("earlier", "1")] | blocks() | message(replace(chat, message_id="m"))
    renamed = answer | ops.map(lambda event: replace(event, model="m") if isinstance(event, MessageStart) else event)
    assert payloads(send(renamed, dialect)[1]) == payloads(send(answer, dialect)[1])


@each_use_chat
def test_a_file_of_ours_that_no_provider_can_fetch_does_not_end_the_chat(client):
    backend = Backend(says(Attachment("image/png", url="/files/chart.png")), says("Bye."))
    messages, _ = backend.talk(client, ("say", "Draw"), ("say", "Thanks"))
    request = str(to_messages(backend.chats[1].history, "gemini"))
    assert texts(messages[3]) == ["Bye."] and "(image/png) is left out" in request and "/files" not in request


def test_under_an_id_of_your_own_a_result_is_sent_since_the_client_may_have_its_call():
    _, events = send([ToolResult("a", "1")] | blocks() | message("m"), "vercel")
    assert {"type": "tool-output-available", "toolCallId": "a", "output": "1"} in payloads(events)


@each_use_chat
def test_a_resume_of_the_run_that_follows_an_approval_shows_the_whole_message(client):
    def conversation(*resume):
        first = [("thinking", "Hm.", "sign0001"), ("text", "Looking."), *(("call", *call) for call in CALLS)]
        backend = Backend(model(*first), model(("thinking", "So.", "sign0002"), ("text", "Done.")), says("Bye."))
        steps = [("say", "Go"), ("approve", VERDICTS), ("answer", {"output": "Oslo"}), ("go",), *resume, ("say", "Bye")]
        messages, state = backend.talk(client, *steps)
        states = [part["state"] for part in messages[1]["parts"] if "toolCallId" in part]
        return texts(messages[1]), states, to_messages(backend.chats[-1].history, "anthropic"), state

    *live, _ = conversation()
    *resumed, state = conversation(("resume",))
    assert resumed == live
    assert live[0] == ["Looking.", "Done."] and "sign0002" in str(live[2]) and "Too much." in str(live[2])
    assert (state["status"], state["toolCalls"].count("locate")) == ("ready", 1)


@each_use_chat
def test_an_approval_in_an_earlier_message_is_refused_and_damages_none(client):
    backend = Backend(model(("call", *CALLS[2])), says("Something else."), says("Wrong."))
    messages, state = backend.talk(client, ("say", "Refund"), ("say", "Never mind"), ("approveFirst",), ("go",))
    assert backend.bodies[2]["messageId"] == messages[1]["id"]
    assert [texts(message) for message in messages] == [["Refund"], [], ["Never mind"], ["Something else."]]
    assert state["status"] == "error" and "no longer wait" in state["error"]


@each_use_chat
def test_a_shutdown_does_not_look_like_the_users_own_stop(client):
    async def cut(chat):
        yield "Half"
        backend.closing = asyncio.create_task(backend.streams.aclose())
        await asyncio.Event().wait()

    messages, state = (backend := Backend(cut)).talk(client, ("say", "Go"))
    assert (texts(messages[1]), state["status"]) == (["Half"], "error")
    assert state["error"] == "The server shut down before the response was complete."


def test_an_ag_ui_run_has_the_posted_ids_and_answers_with_its_version():
    backend = Backend(says("Hi"), dialect="ag-ui")
    take_steps("@ag-ui/client", backend.app, [("/chat", [("say", "Go")])])
    [body], [chat] = backend.bodies, backend.chats
    ids = {"threadId": "thread", "runId": body["runId"]}
    first, *_, last = payloads(send(["Hi"] | blocks() | message(chat), "ag-ui")[1])
    assert first == {"type": "RUN_STARTED", **ids, "protocolVersion": body["protocolVersion"]}
    assert last == {"type": "RUN_FINISHED", **ids}


async def test_a_stopped_ag_ui_run_is_cancelled_and_has_not_failed():
    streams, chat = Streams(), read_chat({"threadId": "t", "runId": "r", "messages": []}, "ag-ui")
    await streams.start("s", from_chunks(asyncio.Event().wait) | blocks() | message(chat), dialect="ag-ui")
    await streams.cancel("s")
    assert [json.loads(event.data) async for event in streams.follow("s")] == [
        {"type": "RUN_STARTED", "threadId": "t", "runId": "r"},
        {"type": "RUN_FINISHED", "threadId": "t", "runId": "r", "outcome": {"type": "cancelled"}},
    ]
