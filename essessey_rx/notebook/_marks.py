"""How one item is shown in a diagram."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._model.chunks import Finish, Text, ToolCallDelta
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

HOVER = 160  # characters
_COLOURS = {chunk: kind.colour for kind in (*BLOCKS.values(), CUSTOM) for chunk in kind.chunks}
_COLOURS |= {chunk: kind.colour for chunk, kind in NOTES.items()}


@dataclass(slots=True)
class Mark:
    shape: str  # chunk, start, delta, stop, message, completed, failed, closed or more
    colour: str  # a stop has none until its block's is looked up
    label: str
    title: str
    content: str = ""
    index: int | None = None
    count: int = 1
    chunk: type | None = None

    @staticmethod
    def expect(item: object) -> "Mark":
        item = Text(item) if isinstance(item, str) else item
        match item:
            case ContentBlockStart():
                kind, index = block_kind(item.type), item.index
                words = f"[{index} {kind.short_name or _short(item.type)}"
                return Mark("start", kind.colour, words, f"block {index} starts", block_label(item), index)
            case ContentBlockDelta():
                colour, text = block_kind(item.type).colour, str(item.text)
                return Mark("delta", colour, _short(text), f"delta of block {item.index}", text, item.index)
            case ContentBlockStop():
                return Mark("stop", "", f"{item.index}]", f"block {item.index} stops", "", item.index)
            case MessageDelta():
                return Mark("message", GREY, item.stop_reason, EVENT_NAMES[MessageDelta], repr(item))
            case MessageError():
                return Mark("message", RED, "error", EVENT_NAMES[MessageError], item.message)
        if name := EVENT_NAMES.get(type(item)):
            return Mark("message", GREY, name.removeprefix("message_"), name, repr(item))
        title = type(item).__name__
        if chunk := next((base for base in type(item).__mro__ if base in SIGNS), None):
            words, content = _words(item, chunk)
            title += f" {item.key}" if isinstance(item, ToolCallDelta) and isinstance(item.key, str | int) else ""
            words = _short(words, 16 if chunk is Finish else 8)
            return Mark("chunk", _COLOURS.get(chunk, GREY), SIGNS[chunk] + words, title, content, chunk=chunk)
        return Mark("chunk", GREY, title[:10], title, repr(item))

    @staticmethod
    def ending(error: Exception | None) -> "Mark":
        if error is None:
            return Mark("completed", GREY, "", "completed")
        return Mark("failed", RED, "", type(error).__name__, str(error))

    @staticmethod
    def closed() -> "Mark":
        return Mark("closed", GREY, "", "closed before its end")

    @property
    def run(self) -> tuple[str, str, int | None]:
        return self.shape, self.title, self.index

    @property
    def hover(self) -> str:
        content = self.content[:HOVER] + "…" * (len(self.content) > HOVER)
        return self.title + f", {self.count:,} times" * (self.count > 1) + f": {content}" * bool(content)


def _words(item: Any, chunk: type) -> tuple[str, str]:
    """What to write on a chunk's marble, and what to show on hovering."""
    if chunk in NOTES:
        with suppress(PipelineError):  # a value that is not JSON is for a later step to refuse
            return (words := describe_note(item)), words
    if chunk is Finish:
        return item.stop_reason or "usage", repr(item)
    name = getattr(item, "name", None) or getattr(item, "media_type", "")
    for field in ("text", "content", "arguments"):
        if hasattr(item, field):
            content = str(getattr(item, field))
            is_whole_call = field == "arguments" and chunk is not ToolCallDelta
            return str(name if is_whole_call else content or name), content
    return str(name), repr(item)


def _short(text: str, most: int = 8) -> str:
    text = text[: most + 1].replace("\n", "↵").replace(" ", "·")
    return text[: most - 1] + "…" if len(text) > most else text
