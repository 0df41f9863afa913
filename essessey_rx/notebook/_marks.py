"""How one item is shown in a diagram."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._marbles.notation import as_chunk
from .._model.chunks import Finish, ToolCallDelta
from .._model.events import (
    EVENT_NAMES,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    MessageDelta,
    MessageError,
)
from .._model.kinds import BLOCKS, CUSTOM, GREY, NOTES, RED, SIGNS, block_kind, block_label
from .._model.notes import describe_note
from .._util.errors import PipelineError

MAX_HOVER_LENGTH = 160  # characters
_COLOURS = {chunk: kind.colour for kind in (*BLOCKS.values(), CUSTOM) for chunk in kind.chunks}
_COLOURS |= {chunk: kind.colour for chunk, kind in NOTES.items()}


@dataclass(slots=True)
class Mark:
    """One marble. `label` is written on it, and `title` and `content` are shown on hovering."""

    shape: str  # chunk, start, delta, stop, message, completed, failed, closed or more
    colour: str  # empty for a block's stop, until the Trace looks up that of its start
    label: str
    title: str
    content: str = ""
    index: int | None = None  # of its block
    count: int = 1  # how many items it stands for
    chunk_class: type | None = None

    @staticmethod
    def for_item(item: object) -> "Mark":
        item = as_chunk(item)
        match item:
            case ContentBlockStart():
                kind, index = block_kind(item.type), item.index
                label = f"[{index} {kind.short_name or _short_label(item.type)}"
                return Mark("start", kind.colour, label, f"block {index} starts", block_label(item), index)
            case ContentBlockDelta():
                colour, text = block_kind(item.type).colour, str(item.text)
                return Mark("delta", colour, _short_label(text), f"delta of block {item.index}", text, item.index)
            case ContentBlockStop():
                return Mark("stop", "", f"{item.index}]", f"block {item.index} stops", "", item.index)
            case MessageDelta():
                return Mark("message", GREY, item.stop_reason, EVENT_NAMES[MessageDelta], repr(item))
            case MessageError():
                return Mark("message", RED, "error", EVENT_NAMES[MessageError], item.message)
        if name := EVENT_NAMES.get(type(item)):
            return Mark("message", GREY, name.removeprefix("message_"), name, repr(item))
        title = type(item).__name__
        if chunk_class := next((base for base in type(item).__mro__ if base in SIGNS), None):
            label, content = _label_and_content(item, chunk_class)
            label = SIGNS[chunk_class] + _short_label(label, 16 if chunk_class is Finish else 8)
            if isinstance(item, ToolCallDelta) and isinstance(item.key, str | int):
                title += f" {item.key}"
            return Mark("chunk", _COLOURS.get(chunk_class, GREY), label, title, content, chunk_class=chunk_class)
        return Mark("chunk", GREY, title[:10], title, repr(item))

    @staticmethod
    def for_ending(error: Exception | None) -> "Mark":
        if error is None:
            return Mark("completed", GREY, "", "completed")
        return Mark("failed", RED, "", type(error).__name__, str(error))

    @staticmethod
    def for_disposal() -> "Mark":
        return Mark("closed", GREY, "", "closed before its end")

    @property
    def group_key(self) -> tuple[str, str, int | None]:
        """Neighbours with the same key may be drawn as one."""
        return self.shape, self.title, self.index

    @property
    def hover(self) -> str:
        text = self.title
        if self.count > 1:
            text += f", {self.count:,} times"
        if self.content:
            text += f": {truncate(self.content, MAX_HOVER_LENGTH)}"
        return text


def truncate(text: str, length: int) -> str:
    return text[:length] + "…" if len(text) > length else text


def _label_and_content(item: Any, chunk_class: type) -> tuple[str, str]:
    """What to write on a chunk's marble, and what to show on hovering."""
    if chunk_class in NOTES:
        with suppress(PipelineError):  # a value that is not JSON is for a later step to refuse
            description = describe_note(item)
            return description, description
    if chunk_class is Finish:
        return item.stop_reason or "usage", repr(item)
    name = getattr(item, "name", None) or getattr(item, "media_type", "")
    for field in ("text", "content", "arguments"):
        if hasattr(item, field):
            content = str(getattr(item, field))
            is_whole_call = field == "arguments" and chunk_class is not ToolCallDelta
            return str(name if is_whole_call else content or name), content
    return str(name), repr(item)


def _short_label(text: str, max_length: int = 8) -> str:
    """At most `max_length` characters, with the ellipsis, and with its white space made visible."""
    text = text[: max_length + 1].replace("\n", "↵").replace(" ", "·")
    return text[: max_length - 1] + "…" if len(text) > max_length else text
