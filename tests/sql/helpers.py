"""What a page would post, and a server's side of it."""

from itertools import count

from sqlalchemy import text

from essessey_rx import blocks, message, to_turn
from essessey_rx.aio import tool_rounds
from essessey_rx.chat import User, read_chat, to_messages

_ids = count()


def post(history, *texts, id="chat", change=None, **fields):
    """That of a `useChat` page which has loaded `history`. `change` may edit its messages."""
    messages = to_messages([*history, *(User(text, id=f"u{next(_ids)}") for text in texts)], "vercel")
    if change:
        change(messages)
    return read_chat({"id": id, "messages": messages, **fields}, "vercel")


def deciding(**verdicts):
    """A `change` that answers approvals, by their calls' ids."""

    def change(messages):
        for part in (part for each in messages for part in each["parts"] if part.get("toolCallId") in verdicts):
            part.update(state="approval-responded")
            part["approval"]["approved"] = verdicts[part["toolCallId"]]

    return change


def giving(**outputs):
    """A `change` that sets the outputs of calls."""

    def change(messages):
        for part in (part for each in messages for part in each["parts"] if part.get("toolCallId") in outputs):
            part.update(state="output-available", output=outputs[part["toolCallId"]])

    return change


def scripted(chat, *responses, tools=None):
    remaining = [*responses]
    return tool_rounds(lambda rounds: remaining.pop(0), tools or {}, resume=chat)


def recorded(conversations, chat, source):
    return source | blocks() | message(chat.message_id) | conversations.record(chat)


async def answer(conversations, posted, *responses, tools=None, owner=""):
    chat = await conversations.accept(posted, owner=owner)
    return await (recorded(conversations, chat, scripted(chat, *responses, tools=tools)) | to_turn())


async def say(conversations, words, *responses, id="chat", owner="", tools=None):
    posted = post(await conversations.history(id, owner=owner), words, id=id)
    return await answer(conversations, posted, *responses or [[f"re {words}"]], tools=tools, owner=owner)


def texts(history):
    return [item.text for item in history]


def results(history):
    turns = [item for item in history if not isinstance(item, User)]
    return [(block.id, block.text) for turn in turns for block in turn.blocks if block.type == "tool_result"]


async def execute(engine, statement):
    async with engine.begin() as connection:
        result = await connection.execute(text(statement))
        return result.all() if result.returns_rows else None
