"""Chunks: what a model says, before it has a block or an index.

They are not frozen, which would triple their cost. Treat them as values all the same: streams may share them.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ._errors import ProtocolError
from ._json import exact_text, parse_object


class StopReason(StrEnum):
    """The usual reasons for a turn to end. The set is open: any other string is carried too."""

    END_TURN = "end_turn"
    TOOL_USE = "tool_use"
    MAX_TOKENS = "max_tokens"
    REFUSAL = "refusal"
    STOP_SEQUENCE = "stop_sequence"


# The model was stopped from outside, so its calls are not fit to run. The last three are Anthropic's.
CUT_OFF = frozenset(
    {"max_tokens", "refusal", "model_context_window_exceeded", "server_timeout", "schema_enforcement_failed"}
)

# The kind of ProviderData that holds one of Anthropic's blocks, once it has ended.
WHOLE_BLOCK = "content_block"


@dataclass(slots=True)
class Text:
    """A piece of the answer. A bare `str` means the same."""

    text: str


@dataclass(slots=True)
class Thinking:
    """A piece of reasoning."""

    text: str


@dataclass(slots=True)
class ToolCall:
    """A whole tool call, its arguments as JSON text or a mapping."""

    id: str
    name: str
    arguments: str | Mapping[str, Any] = ""

    @property
    def input(self) -> dict[str, Any]:
        """The arguments, parsed. Raises ProtocolError if they are not a whole JSON object."""
        value = parse_object(arguments_text(self.arguments))
        if value is None:
            raise ProtocolError("The arguments of this call are not a JSON object. Do not run it; ask the model again.")
        return value


@dataclass(slots=True)
class ToolCallDelta:
    """A fragment of a tool call. Fragments with one key are one call."""

    key: Hashable
    arguments: str = ""
    id: str | None = None
    name: str | None = None


@dataclass(slots=True)
class ToolResult:
    """What the call with this id gave. Content that is not a `str` is sent as JSON."""

    id: str
    content: Any
    is_error: bool = False


@dataclass(slots=True)
class Finish:
    """How the turn ends. Later values replace earlier ones."""

    stop_reason: str | None = None
    output_tokens: int | None = None
    input_tokens: int | None = None


@dataclass(slots=True)
class ProviderData:
    """A signature, citation or the like. It takes no block, and is kept on the Turn."""

    kind: str
    data: Any


def arguments_text(arguments: object) -> str:
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else exact_text(arguments)


def merge_finish(earlier: Finish, later: Finish) -> Finish:
    return Finish(
        later.stop_reason or earlier.stop_reason,
        earlier.output_tokens if later.output_tokens is None else later.output_tokens,
        earlier.input_tokens if later.input_tokens is None else later.input_tokens,
    )
