"""Chunks: what a model says, before it has a block or an index.

They are not frozen, which would triple their cost. Treat them as values all the same: streams may share them.
"""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import StrEnum
from typing import Any

from .._util.dataclass_compat import opens_older_pickles, shows_added_fields
from .._util.errors import ProtocolError
from .._util.json import json_text, parse_object


class StopReason(StrEnum):
    """The usual reasons for a turn to end. The set is open: any other string is carried too."""

    END_TURN = "end_turn"
    TOOL_USE = "tool_use"
    MAX_TOKENS = "max_tokens"
    REFUSAL = "refusal"
    STOP_SEQUENCE = "stop_sequence"


STOPPED_BY_USER = "cancelled"  # the server may have started the calls, so no client should run them
# The model was stopped from outside, so its calls are not safe to run.
CUT_OFF_REASONS = frozenset(
    {
        "max_tokens",
        "refusal",
        STOPPED_BY_USER,
        "model_context_window_exceeded",
        "server_timeout",
        "schema_enforcement_failed",
        "steered",
        "max_messages",
        "reasoning_deadline_exceeded",
    }
)
UNFINISHED_REASONS = CUT_OFF_REASONS | {"max_rounds", "pause_turn"}
PAUSE_REASONS = ("pause_turn", "compaction")  # the provider needs another request to go on
NOT_RUN = "The call was cut off, so it was not run."
INTERRUPTED = "This call was interrupted. It may have run, and is not run again."

# Two kinds of ProviderData: a thinking block's signature, and a finished block in the provider's own form.
SIGNATURE, WHOLE_BLOCK = "signature", "content_block"
# Four that no client is sent, or may post.
TOOL_ERROR = "tool_error"  # what the model was told of a tool's exception
ORIGINAL = "essessey_original"  # a piece of the turn, from before operators changed it
UNSEEN = "essessey_unseen"  # marks a call or result that has not passed the operators, which might have hidden it
ANSWERED = "essessey_answered"  # marks a call that the server has answered, if an operator hid the result
SERVER_ONLY = (TOOL_ERROR, ORIGINAL, UNSEEN, ANSWERED)


@dataclass(slots=True)
class Text:
    """A piece of the answer. A bare `str` means the same."""

    text: str


@dataclass(slots=True)
class Thinking:
    """A piece of reasoning."""

    text: str


@opens_older_pickles
@dataclass(slots=True)
class ProviderData:
    """A signature or the like. It is kept on the Turn, where `block` is the index of the block that it belongs to.

    `format` names the provider that needs it back. `repeats` names the keys of `data` that repeat its block's content.
    A client gets those blank, since an operator may have redacted the block. `call` ties it to a call, open or not.
    `binding` is what `tool_rounds` saw ahead of a signature.
    """

    kind: str
    data: Any
    _: KW_ONLY
    format: str = field(default="", repr=False, compare=False)
    repeats: tuple[str, ...] = field(default=(), repr=False, compare=False)
    block: int | None = field(default=None, repr=False, compare=False)
    call: Hashable = field(default=None, repr=False, compare=False)
    binding: str = field(default="", repr=False, compare=False)


@opens_older_pickles
@shows_added_fields
@dataclass(slots=True)
class ToolCall:
    """A whole tool call, its arguments as JSON text or a mapping. `native` is the provider's own form of it."""

    id: str
    name: str
    arguments: str | Mapping[str, Any] = ""
    _: KW_ONLY
    provider_executed: bool = field(default=False, repr=False)
    native: ProviderData | None = field(default=None, repr=False, compare=False)

    @property
    def input(self) -> dict[str, Any]:
        """The arguments, parsed. Raises ProtocolError if they are not a whole JSON object."""
        value = parse_object(arguments_text(self.arguments))
        if value is None:
            raise ProtocolError("The arguments of this call are not a JSON object. Do not run it; ask the model again.")
        return value


@opens_older_pickles
@shows_added_fields
@dataclass(slots=True)
class ToolCallDelta:
    """A fragment of a tool call. Those with the same key and `response` are one call. `incomplete` cancels it."""

    key: Hashable
    arguments: str = ""
    id: str | None = None
    name: str | None = None
    _: KW_ONLY
    incomplete: bool = field(default=False, repr=False)
    response: Hashable = field(default=None, repr=False, compare=False)


@opens_older_pickles
@shows_added_fields
@dataclass(slots=True)
class ToolResult:
    """What the call with this id gave. Its content is a `str`, an `Attachment`, a list that has one, or else JSON."""

    id: str
    content: Any
    is_error: bool = False
    _: KW_ONLY
    provider_executed: bool = field(default=False, repr=False)
    native: ProviderData | None = field(default=None, repr=False, compare=False)


@dataclass(slots=True)
class Attachment:
    """A file, given by its bytes or by a URL."""

    media_type: str
    data: bytes = b""
    url: str = ""
    name: str = ""
    _: KW_ONLY
    native: ProviderData | None = field(default=None, repr=False, compare=False)


@dataclass(slots=True)
class CustomBlock:
    """A piece of a block of your own kind. Neighbours with the same type and name are one block."""

    type: str
    text: str
    name: str = ""


@dataclass(slots=True)
class EndBlock:
    """Ends the open block, so that more of its kind starts another."""


@dataclass(slots=True)
class Citation:
    """A source of the answer. On a Turn, `block` is the index of the text that it came with."""

    url: str = ""
    title: str = ""
    quote: str = ""
    _: KW_ONLY
    block: int | None = field(default=None, repr=False, compare=False)


@dataclass(slots=True)
class DataPart:
    """A JSON value of the application's. One with the same name and id replaces it. A transient one is not kept."""

    name: str
    value: Any
    id: str | None = None
    transient: bool = False


@dataclass(slots=True)
class MessageMetadata:
    """JSON values about the whole message. Later keys replace earlier ones."""

    values: Mapping[str, Any]


@dataclass(slots=True)
class ToolProgress:
    """How far the call with this id has come. It is not kept."""

    id: str
    value: Any


@dataclass(slots=True)
class Approval:
    """The request that the user allow a call or, once `approved` is set, the answer."""

    id: str
    call_id: str
    approved: bool | None = None
    reason: str = ""


@dataclass(slots=True)
class RichOutput:
    """The marker that `rich=True` sends first, which turns on the dialect's rich output."""


@opens_older_pickles
@shows_added_fields
@dataclass(slots=True)
class TokenUsage:
    """Input includes cached tokens, and output includes reasoning. Unknown is None.

    It is `partial` until the provider's last count has come. If it stays so, the provider may bill for more.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    model: str | None = None
    _: KW_ONLY
    partial: bool = field(default=False, repr=False)


@opens_older_pickles
@dataclass(slots=True)
class Finish:
    """How the turn ends. Later values replace earlier ones, but the `usage` of each `response` is kept."""

    stop_reason: str | None = None
    output_tokens: int | None = None
    input_tokens: int | None = None
    _: KW_ONLY
    usage: TokenUsage | None = field(default=None, repr=False, compare=False)
    response: Hashable = field(default=None, repr=False, compare=False)
    stop_sequence: str | None = field(default=None, repr=False, compare=False)


Note = Citation | DataPart | MessageMetadata | ToolProgress | Approval | ProviderData
MessageLevel = DataPart | MessageMetadata | RichOutput  # these belong to no block, so they never wait for one
Chunk = (
    Text
    | Thinking
    | ToolCall
    | ToolCallDelta
    | ToolResult
    | Attachment
    | CustomBlock
    | EndBlock
    | Note
    | RichOutput
    | Finish
)


def without_usage(finish: Finish) -> Finish:
    """For an operator that sends the usage at once, while the stop reason waits for the content before it."""
    return replace(finish, output_tokens=None, input_tokens=None, usage=None)


def arguments_text(arguments: object) -> str:
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else json_text(arguments)


def default_arguments(*, cut_off: bool) -> str:
    """For a call that ends with no arguments. A cut-off call must not look like a call that takes none."""
    return "" if cut_off else "{}"


def denial_text(reason: str) -> str:
    return f"The user denied this call. {reason}".rstrip()


def is_runnable(arguments: str, *, incomplete: bool = False) -> bool:
    return not incomplete and parse_object(arguments) is not None
