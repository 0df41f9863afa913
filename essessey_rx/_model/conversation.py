"""The items of a history other than the Turn, and the Chat that a client posts."""

from dataclasses import dataclass, field
from typing import Any

from .._util.dataclass_compat import opens_older_pickles
from .._util.errors import PipelineError
from .._util.json import JsonText, content_text
from .chunks import Attachment, ProviderData, ToolCall, ToolResult, arguments_text, default_arguments
from .events import Block
from .kinds import TEXT, TOOL_RESULT, TOOL_USE
from .turn import Part, Turn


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
    """The round with its results. One that was made by hand has no record, so it is read from its fields."""
    parts: list[Part] = round.turn.parts if round.turn else [*round.provider_data]
    blocks = [] if round.turn else _blocks_from_fields(round)
    for result in round.results:
        text = content_text(result.content)
        blocks.append(
            Block(0, TOOL_RESULT.name, text, result.id, "", result.is_error, is_json=isinstance(text, JsonText))
        )
    for index, block in enumerate(blocks, round.turn.next_index if round.turn else 0):
        block.index = index
    return Turn(parts=[*parts, *blocks], usages=round.turn.usages if round.turn else None)


def _blocks_from_fields(round: Round) -> list[Block]:
    blocks = [Block(0, TEXT.name, round.text)] if round.text else []
    for call in round.calls:
        arguments = arguments_text(call.arguments) or default_arguments(cut_off=False)
        blocks.append(Block(0, TOOL_USE.name, arguments, call.id, call.name))
    return blocks


@dataclass(slots=True, kw_only=True)
class Chat:
    """What a client posted. All of it is untrusted, including the assistant's turns."""

    history: list[User | Turn]
    thread_id: str = ""
    message_id: str | None = None
    tools: list[dict[str, Any]] = field(default_factory=list)
    system: str = ""
    extra: dict[str, Any] = field(default_factory=dict)
