"""The items of a history other than the Turn, and the Chat that a client posts."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Self, cast

from .._util.dataclass_compat import opens_older_pickles
from .._util.errors import PipelineError
from .._util.json_node import JsonNode
from .chunks import (
    SIGNATURE,
    WHOLE_BLOCK,
    Attachment,
    ProviderData,
    ToolCall,
    ToolResult,
    arguments_text,
    default_arguments,
)
from .events import Block, MessageStart, attach_chat, attached_chat
from .files import base64_bytes, base64_text
from .kinds import TEXT, THINKING, TOOL_USE, BlockKind
from .results import block_of_result
from .turn import Turn

_USER_FORMAT = 1


@dataclass(slots=True, init=False)
class User:
    """What the user said: strings and Attachments, in order. `id` is the client's for this message."""

    parts: list[str | Attachment]
    id: str = field(compare=False, repr=False)

    def __init__(self, *parts: str | Attachment, id: str = "") -> None:
        for part in parts:
            if not isinstance(part, str | Attachment):
                raise PipelineError(f"User() takes strings and Attachments, not {type(part).__name__}. Convert it.")
        self.parts, self.id = list(parts), id

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, which every later release reads. Its `role` tells it from a Turn's."""
        return {"format": _USER_FORMAT, "role": "user", "id": self.id, "parts": [*map(_stored_part, self.parts)]}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Raises ProtocolError, naming the path, if it is damaged or of a later format."""
        root = JsonNode(stored, "user", "Pass what User.to_dict() gave, unchanged.")
        root.expect_format(_USER_FORMAT)
        if root["role"].value != "user":
            raise root["role"].error("must be user")
        root["parts"].expect(list)
        return cls(*map(_load_part, root["parts"]), id=root["id"].text())


def _stored_part(part: str | Attachment) -> str | dict[str, str]:
    if isinstance(part, str):
        return part
    return {"media_type": part.media_type, "data": base64_text(part.data), "url": part.url, "name": part.name}


def _load_part(node: JsonNode) -> str | Attachment:
    if isinstance(node.value, str):
        return node.value
    try:
        data = base64_bytes(node["data"].text())
    except ValueError:
        raise node["data"].error("is not base64") from None
    return Attachment(node["media_type"].text(), data, node["url"].text(), node["name"].text())


@opens_older_pickles
@dataclass(slots=True, kw_only=True)
class Round:
    """One answer of the model, whose whole record is `turn`, and what its tools gave. Arguments are JSON text."""

    text: str
    thinking: str
    calls: list[ToolCall]
    results: list[ToolResult]
    provider_data: list[ProviderData]
    turn: Turn | None = field(default=None, compare=False, repr=False)


def round_of(turn: Turn, results: list[ToolResult]) -> Round:
    calls, data = turn.tool_calls, turn.provider_data
    return Round(text=turn.text, thinking=turn.thinking, calls=calls, results=results, provider_data=data, turn=turn)


def turn_of(round: Round) -> Turn:
    """The round with its results. Its fields say what is sent, and its record, if it has one, in which order."""
    record = round.turn or Turn()
    blocks = [replace(block) for block in record.blocks]
    data = [*round.provider_data]
    added = [Block(0, TEXT.name, round.text)] if round.text and not record.text else []
    if round.text != record.text:
        _set_text(blocks, TEXT, round.text)
    if round.thinking != record.thinking:
        changed = _set_text(blocks, THINKING, round.thinking)
        data = [each for each in data if not (each.block in changed and _holds_the_original(each))]
    calls = deque(round.calls)
    for block in blocks:
        if block.type == TOOL_USE.name and not block.is_error:
            if calls and calls[0].id == block.id:
                block.name, block.text = calls[0].name, arguments_text(calls.popleft().arguments)
            else:
                block.is_error = True  # as if it had been cancelled, which leaves it out
    for call in calls:
        arguments = arguments_text(call.arguments) or default_arguments(cut_off=False)
        added.append(Block(0, TOOL_USE.name, arguments, call.id, call.name))
    removed = {call.id for call in record.tool_calls} - {call.id for call in round.calls}
    added += [block_of_result(result) for result in round.results if result.id not in removed]
    for index, block in enumerate(added, record.next_index):
        block.index = index
    edited = replace(record, blocks=blocks, provider_data=data)
    return Turn(parts=[*edited.parts, *added], usages=record.usages)


def _set_text(blocks: list[Block], kind: BlockKind, text: str) -> set[int]:
    """Put all the text in the first block of its kind. Returns the indexes of all such blocks."""
    chosen = [block for block in blocks if block.type == kind.name]
    for block in chosen:
        block.text = text if block is chosen[0] else ""
    return {block.index for block in chosen}


def _holds_the_original(data: ProviderData) -> bool:
    return data.kind in (SIGNATURE, WHOLE_BLOCK) or bool(data.repeats)


@dataclass(slots=True, kw_only=True)
class Chat:
    """What a client posted. All of it is untrusted, including the assistant's turns."""

    history: list[User | Turn]
    thread_id: str = ""
    message_id: str | None = None
    tools: list[dict[str, Any]] = field(default_factory=list)
    system: str = ""
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class HeldChat(Chat):
    """A post that has been reconciled, so the assistant's turns in its history are the server's own.

    `added` is the end of the history, which the post has brought. `claim` is set once a store has accepted it.
    Users get it as a Chat, so neither field is public.
    """

    added: list[User | Turn] = field(default_factory=list, repr=False, compare=False)
    claim: object = field(default=None, repr=False, compare=False)


_NOTHING_POSTED = Chat(history=[])


def start_of_answer(chat: Chat | None, id: str, stream_id: str = "", model: str = "") -> MessageStart:
    """With no Chat, the message is a new one, of which no client has anything."""
    return attach_chat(MessageStart(id, stream_id, model), chat or _NOTHING_POSTED)


def chat_of(start: MessageStart) -> Chat | None:
    """What the client posted, or None if we cannot tell what it has."""
    return cast(Chat | None, attached_chat(start))


def continued_turns(start: MessageStart) -> list[Turn]:
    """What the client already has in this message."""
    return last_turns(chat.history) if (chat := chat_of(start)) and chat.message_id else []


def last_turns(history: Sequence[User | Turn]) -> list[Turn]:
    """Those after the user's last message. They are one answer, which approvals and client tools have interrupted."""
    turns = takewhile(lambda item: isinstance(item, Turn), reversed(history))
    return cast(list[Turn], [*turns][::-1])
