"""Helpers for the list of messages that a request holds."""

from typing import Any

Message = dict[str, Any]


def append_content(messages: list[Message], role: str, content: list[Message]) -> None:
    """For a provider that wants the roles in turn, and no empty message."""
    if messages and messages[-1]["role"] == role:
        messages[-1]["content"] += content
    elif content:
        messages.append({"role": role, "content": content})


def trim_last_answer(messages: list[Message]) -> None:
    """A model may go on from an answer that ends the request, and some refuse one that ends in white space."""
    if messages and messages[-1]["role"] == "assistant" and "text" in (last := messages[-1]["content"][-1]):
        last["text"] = last["text"].rstrip()
