"""The kinds of block and note, each a row of data. How a client is sent one is up to its format."""

import re
from dataclasses import dataclass, field

from .._util.errors import PipelineError
from .chunks import (
    Approval,
    Attachment,
    Citation,
    CustomBlock,
    DataPart,
    EndBlock,
    Finish,
    MessageMetadata,
    ProviderData,
    RichOutput,
    Text,
    Thinking,
    ToolCall,
    ToolCallDelta,
    ToolProgress,
    ToolResult,
)
from .events import Block, ContentBlockStart
from .files import base64_in

BLUE, PURPLE, AMBER, GREEN, PINK, CYAN = "#3b82f6", "#a855f7", "#d97706", "#16a34a", "#db2777", "#0891b2"
TEAL, INDIGO, RED, GREY = "#0d9488", "#6366f1", "#ef4444", "#8b949e"
# The key, and the name of the data part, under which this library keeps its own data in a client's messages.
LIBRARY_KEY = "essessey"
_VALID_NAME = re.compile(r"[^\s\x00-\x1f\x7f]{1,200}")


@dataclass(frozen=True, slots=True, eq=False)
class BlockKind:
    name: str  # the block's `type`
    short_name: str  # in diagrams
    colour: str
    operator: str  # the one that makes such blocks
    chunks: dict[type, str] = field(default_factory=dict)  # what it makes them from, each with its sign in marbles
    is_prose: bool = False
    is_call: bool = False
    is_result: bool = False
    provider_executed: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class NoteKind:
    name: str  # its type on the wire, and in a stored Turn
    sign: str  # in marbles
    colour: str = GREY


TEXT = BlockKind("text", "text", BLUE, "text_block()", {Text: ""}, is_prose=True)
THINKING = BlockKind("thinking", "think", PURPLE, "thinking_block()", {Thinking: "~"}, is_prose=True)
TOOL_USE = BlockKind("tool_use", "call", AMBER, "tool_call()", {ToolCall: "@", ToolCallDelta: "+"}, is_call=True)
TOOL_RESULT = BlockKind("tool_result", "result", GREEN, "tool_call()", {ToolResult: "="}, is_result=True)
# What the provider ran has types of its own, so that no client takes it for work to do.
PROVIDER_CALL = BlockKind("server_tool_use", "ran", AMBER, "tool_call()", is_call=True, provider_executed=True)
PROVIDER_RESULT = BlockKind(
    "server_tool_result", "result", GREEN, "tool_call()", is_result=True, provider_executed=True
)
FILE = BlockKind("file", "file", PINK, "file_block()", {Attachment: "/"})  # its text is the file's URL
CUSTOM = BlockKind("", "", CYAN, "custom_block()", {CustomBlock: "["})  # any type that is none of the above

BLOCKS = {kind.name: kind for kind in (TEXT, THINKING, TOOL_USE, TOOL_RESULT, PROVIDER_CALL, PROVIDER_RESULT, FILE)}
NOTES: dict[type, NoteKind] = {
    Citation: NoteKind("citation", "?", TEAL),
    DataPart: NoteKind("data", "%", INDIGO),
    MessageMetadata: NoteKind("metadata", "%%"),
    ToolProgress: NoteKind("tool_progress", "..", GREEN),
    Approval: NoteKind("approval", "??", AMBER),
    ProviderData: NoteKind("provider_data", "&"),
}
# What stands for each chunk in marbles and diagrams.
SIGNS: dict[type, str] = {
    **{chunk: sign for kind in (*BLOCKS.values(), CUSTOM) for chunk, sign in kind.chunks.items()},
    **{chunk: kind.sign for chunk, kind in NOTES.items()},
    Finish: "$",
    RichOutput: "$$",
    EndBlock: ";",
}


def block_kind(type: str) -> BlockKind:
    return BLOCKS.get(type, CUSTOM)


def check_name(what: str, name: object) -> str:
    """For a name of the user's that becomes part of a type on the wire."""
    if not (isinstance(name, str) and _VALID_NAME.fullmatch(name) and name.isprintable()) or name == LIBRARY_KEY:
        raise PipelineError(
            f"{what} cannot be sent. Use 1 to 200 characters with no space, other than {LIBRARY_KEY!r}."
        )
    return name


def block_label(block: Block | ContentBlockStart) -> str:
    media_type = "" if block_kind(block.type).is_result else block.media_type
    words = [block.type, media_type, block.name, block.id and f"({block.id})", "failed" if block.is_error else ""]
    return " ".join(filter(None, words))


def describe_block(block: Block) -> str:
    """Its content for a person to read: the text, or the size of a file that is inline."""
    if block.type == FILE.name and (content := base64_in(block.text)) is not None:
        return f"{len(content.rstrip('=')) * 3 // 4:,} bytes"
    return block.text
