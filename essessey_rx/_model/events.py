"""Protocol events, which are the same in every dialect, and `Event`, which is encoded for a transport."""

from collections.abc import Callable
from copy import copy
from dataclasses import KW_ONLY, dataclass, field

from .._util.dataclass_compat import opens_older_pickles, shows_added_fields
from .._util.errors import PipelineError
from .chunks import TokenUsage
from .usage import Tally

FAILED = "The response could not be completed."
CANCELLED = "The response was cancelled."

# What SSE calls a frame with no `event:` line.
UNNAMED = "message"
DELTA = "content_block_delta"
# The name of a stored event that repeats part of the message which its stream continues.
RECAP = "essessey-recap"
DONE = b"[DONE]"


@dataclass(slots=True)
class Event:
    """A name, a JSON payload and an optional id."""

    event: str
    data: bytes
    id: str | None = None


class _HasLedger:
    """`message()` consumes each `Finish`, and sends no ending if the run is cancelled. So its MessageStart carries its
    live tally and its `max_notes` to the Transcript, past any operator.

    `_chat` is the Chat that the message answers, if that is known. Both are slots of this base class, so that they are
    not dataclass fields of the event.
    """

    __slots__ = ("_chat", "ledger")
    _chat: object
    ledger: tuple[Tally, int]


@dataclass(slots=True)
class MessageStart(_HasLedger):
    id: str
    stream_id: str = ""
    model: str = ""


def attach_chat(start: MessageStart, chat: object) -> MessageStart:
    start._chat = chat  # type: ignore[misc]  # mypy misses the inherited slot
    return start


def with_ledger_of(start: MessageStart, original: MessageStart) -> MessageStart:
    """A copy of `start` that carries all that `original` has beside its fields."""
    start = copy(start)
    for name in _HasLedger.__slots__:
        if hasattr(original, name):
            setattr(start, name, getattr(original, name))
    return start


def attached_chat(start: MessageStart) -> object:
    return getattr(start, "_chat", None)


@dataclass(slots=True)
class Ping:
    pass


@opens_older_pickles
@shows_added_fields
@dataclass(slots=True)
class ContentBlockStart:
    """`id` is the tool call's, in a call or a result. `is_json` says that a result was a JSON value."""

    index: int
    type: str
    id: str = ""
    name: str = ""
    is_error: bool = False
    _: KW_ONLY
    media_type: str = field(default="", repr=False)
    is_json: bool = field(default=False, repr=False, compare=False)


@dataclass(slots=True)
class ContentBlockDelta:
    """`type` is that of the block."""

    index: int
    type: str
    text: str


@opens_older_pickles
@shows_added_fields
@dataclass(slots=True)
class ContentBlockStop:
    """`incomplete` says that the block's call was cancelled, and must not be run."""

    index: int
    _: KW_ONLY
    incomplete: bool = field(default=False, repr=False)


@opens_older_pickles
@dataclass(slots=True)
class MessageDelta:
    stop_reason: str
    output_tokens: int = 0
    input_tokens: int | None = None
    _: KW_ONLY
    usages: tuple[TokenUsage, ...] = field(default=(), repr=False, compare=False)
    stop_sequence: str | None = field(default=None, repr=False, compare=False)


@dataclass(slots=True)
class MessageStop:
    pass


@opens_older_pickles
@dataclass(slots=True)
class MessageError:
    """The last event of a turn that failed, or that was `aborted` on request."""

    message: str = FAILED
    aborted: bool = False
    _: KW_ONLY
    usages: tuple[TokenUsage, ...] = field(default=(), repr=False, compare=False)


@opens_older_pickles
@shows_added_fields
@dataclass(slots=True)
class Block:
    """A block with its deltas joined. `text` holds a call's arguments, a result's content or a file's URL too.

    `is_error` marks a result that is a failure, and a call that was cancelled.
    """

    index: int
    type: str
    text: str
    id: str = ""
    name: str = ""
    is_error: bool = False
    _: KW_ONLY
    media_type: str = field(default="", repr=False)
    is_json: bool = field(default=False, repr=False, compare=False)


def block_from_start(start: ContentBlockStart) -> Block:
    block = Block(start.index, start.type, "", start.id, start.name, start.is_error)
    block.media_type, block.is_json = start.media_type, start.is_json
    return block


def start_event(block: Block | ContentBlockStart, index: int) -> ContentBlockStart:
    start = ContentBlockStart(index, block.type, block.id, block.name, block.is_error)
    start.media_type, start.is_json = block.media_type, block.is_json
    return start


def stop_event(index: int, incomplete: bool) -> ContentBlockStop:
    # A keyword argument doubles the cost of the constructor.
    return ContentBlockStop(index, incomplete=True) if incomplete else ContentBlockStop(index)


# Takes the text of one open block's deltas.
Write = Callable[[str], object]
BlockEvent = ContentBlockStart | ContentBlockDelta | ContentBlockStop
MessageEvent = MessageStart | Ping | MessageDelta | MessageStop | MessageError
ProtocolEvent = BlockEvent | MessageEvent

EVENT_NAMES: dict[type, str] = {
    MessageStart: "message_start",
    Ping: "ping",
    ContentBlockStart: "content_block_start",
    ContentBlockDelta: DELTA,
    ContentBlockStop: "content_block_stop",
    MessageDelta: "message_delta",
    MessageStop: "message_stop",
    MessageError: "error",
}


def check_delta(text: str) -> str:
    if not isinstance(text, str):
        raise PipelineError(f"A delta must be a str, not {type(text).__name__}. Convert it to text or JSON text first.")
    return text
