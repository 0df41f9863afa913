"""Each kind of block and note: what it is called, how it is shown, and how each dialect sends it."""

from ..chunks import EndBlock, Finish, RichOutput
from ..events import Block, ContentBlockStart
from ..notes import NOTES
from .base import GREY, RED, BlockKind, NoteKind, Payload
from .files import FILE
from .prose import TEXT, THINKING
from .tools import PROVIDER_CALL, PROVIDER_RESULT, TOOL_RESULT, TOOL_USE

__all__ = [
    "BLOCKS",
    "CUSTOM",
    "FILE",
    "GREY",
    "NOTES",
    "PROVIDER_CALL",
    "PROVIDER_RESULT",
    "RED",
    "SIGNS",
    "TEXT",
    "THINKING",
    "TOOL_RESULT",
    "TOOL_USE",
    "BlockKind",
    "NoteKind",
    "Payload",
    "block_kind",
    "block_label",
]

CUSTOM = BlockKind()
BLOCKS = {kind.name: kind for kind in (TEXT, THINKING, TOOL_USE, TOOL_RESULT, PROVIDER_CALL, PROVIDER_RESULT, FILE)}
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


def block_label(block: Block | ContentBlockStart) -> str:
    words = [block.type, block.media_type, block.name, block.id and f"({block.id})", "failed" * block.is_error]
    return " ".join(filter(None, words))
