"""Protocol events, which no dialect has touched yet, and `Event`, which is one ready for a transport."""

from collections.abc import Callable
from dataclasses import dataclass

FAILED = "The response could not be completed."
CANCELLED = "The response was cancelled."

# What SSE calls a frame with no `event:` line.
UNNAMED = "message"
DELTA = "content_block_delta"
DONE = b"[DONE]"


@dataclass(slots=True)
class Event:
    """A name, a JSON payload and an optional id."""

    event: str
    data: bytes
    id: str | None = None


@dataclass(slots=True)
class MessageStart:
    id: str
    stream_id: str = ""
    model: str = ""


@dataclass(slots=True)
class Ping:
    pass


@dataclass(slots=True)
class ContentBlockStart:
    """`type` is text, thinking, tool_use or tool_result. `id` is the tool call's, in the last two."""

    index: int
    type: str
    id: str = ""
    name: str = ""
    is_error: bool = False


@dataclass(slots=True)
class ContentBlockDelta:
    """`type` is that of the block."""

    index: int
    type: str
    text: str


@dataclass(slots=True)
class ContentBlockStop:
    index: int


@dataclass(slots=True)
class MessageDelta:
    stop_reason: str
    output_tokens: int = 0
    input_tokens: int | None = None


@dataclass(slots=True)
class MessageStop:
    pass


@dataclass(slots=True)
class MessageError:
    """The last event of a turn that failed, or that was `aborted` on request."""

    message: str = FAILED
    aborted: bool = False


@dataclass(slots=True)
class Block:
    """A block with its deltas joined. `text` holds a call's arguments, or a result's content, too."""

    index: int
    type: str
    text: str
    id: str = ""
    name: str = ""
    is_error: bool = False


def label(block: Block | ContentBlockStart) -> str:
    return " ".join(filter(None, [block.type, block.name, block.id and f"({block.id})", "failed" * block.is_error]))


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
