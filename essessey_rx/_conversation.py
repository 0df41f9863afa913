"""What a history is made of, beside Turns."""

from dataclasses import dataclass, field
from typing import Any

from ._chunks import Attachment, ProviderData, ToolCall, ToolResult
from ._errors import PipelineError
from ._turn import Turn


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


@dataclass(slots=True, kw_only=True)
class Chat:
    """What a client posted. All of it is the client's word, the assistant's turns too."""

    history: list[User | Turn]
    thread_id: str = ""
    message_id: str | None = None
    tools: list[dict[str, Any]] = field(default_factory=list)
    system: str = ""
    extra: dict[str, Any] = field(default_factory=dict)
