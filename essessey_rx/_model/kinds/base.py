"""What a kind must say of itself. A dialect adds what spans blocks: steps, parents, and what a provider needs back."""

import re
from typing import Any, ClassVar, Generic, TypeVar

from ..._util.errors import PipelineError
from ..._util.json_node import stored_fields
from ..chunks import CustomBlock
from ..events import Block

N = TypeVar("N")
Payload = dict[str, Any]
RED, GREY = "#ef4444", "#8b949e"
# The key, and the name of the data part, under which we keep things of our own in a client's messages.
LIBRARY_KEY = "essessey"
_NAME = re.compile(r"[^\s\x00-\x1f\x7f]{1,200}")


def check_name(what: str, name: object) -> str:
    """It becomes part of a type on the wire."""
    if not (isinstance(name, str) and _NAME.fullmatch(name) and name.isprintable()) or name == LIBRARY_KEY:
        raise PipelineError(
            f"{what} cannot be sent. Use 1 to 200 characters with no space, other than {LIBRARY_KEY!r}."
        )
    return name


def block_event(block: Block) -> Payload:
    """For a dialect that has no place for the block."""
    return {"type": "block", "block": stored_fields(block)}


class BlockKind:
    """As it stands, a block of the user's own kind.

    A method for a start or a stop gives the payloads to send. One for a delta gives a payload whose last value is the
    place for the text, or None if the block goes whole at its stop. `own` is the block's id in that dialect.
    """

    name = ""
    short_name = ""
    colour = "#0891b2"
    operator = "custom_block()"
    chunks: ClassVar[dict[type, str]] = {CustomBlock: "["}  # each with its sign
    is_prose = is_call = is_result = provider_executed = False

    def describe(self, block: Block) -> str:
        return block.text

    def essessey_start(self, block: Block) -> Payload:
        return {"type": block.type, **({"name": block.name} if block.name else {})}

    def essessey_delta(self, type: str) -> Payload:
        return {"type": f"{type}_delta", "text": ""}

    def anthropic_start(self, block: Block) -> Payload:
        return self.essessey_start(block)

    def anthropic_delta(self, type: str) -> Payload | None:
        return self.essessey_delta(type)

    def vercel_start(self, block: Block) -> list[Payload]:
        return []

    def vercel_delta(self, block: Block) -> Payload | None:
        return None

    def vercel_stop(self, block: Block) -> list[Payload]:
        return [{"type": f"data-{check_name('This block type', block.type)}", "data": self.whole(block)}]

    def ag_ui_start(self, block: Block, own: str, parent: str) -> list[Payload]:
        return []

    def ag_ui_delta(self, block: Block, own: str) -> Payload | None:
        return None

    def ag_ui_stop(self, block: Block, own: str) -> list[Payload]:
        return [{"type": "CUSTOM", "name": block.type, "value": self.whole(block)}]

    def openai_chat_delta(self) -> Payload | None:
        return None

    def whole(self, block: Block) -> Payload:
        return {"name": block.name, "text": block.text}


class NoteKind(Generic[N]):
    """The essessey dialect sends a note's fields under its `name`, and a Turn stores them so."""

    name: str
    sign: str
    colour = GREY

    def checked(self, note: N) -> N:
        """A copy that holds only JSON, so that a later change to the user's value changes nothing."""
        raise NotImplementedError

    def describe(self, note: N) -> str:
        raise NotImplementedError

    def is_kept(self, note: N) -> bool:
        return True

    def identity(self, note: N) -> object:
        """A note replaces an earlier one with the same identity, unless that is None."""
        return None

    def vercel(self, note: N) -> list[Payload]:
        return []

    def ag_ui(self, note: N) -> list[Payload]:
        return []
