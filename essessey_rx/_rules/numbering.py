"""Indexes count up by one, one block is open at a time, and every start has its stop."""

from collections.abc import Callable
from typing import Any, Protocol

from .._model.chunks import CustomBlock, Finish, Note, ProviderData, RichOutput, Text, Thinking, ToolCallDelta
from .._model.events import (
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    Ping,
    Write,
    start_event,
    stop_event,
)
from .._util.errors import PipelineError, not_open_error

_NO_CONTENT = Finish | Note | RichOutput | Ping


def is_content(item: object) -> bool:
    """Whether the item ends the block that is open before it."""
    if isinstance(item, str):
        return item != ""
    if isinstance(item, (Text, Thinking, CustomBlock)):
        return item.text != ""
    if isinstance(item, ToolCallDelta):
        return bool(item.arguments or item.id or item.name or item.incomplete)
    return not isinstance(item, _NO_CONTENT)


def ends_text(item: object) -> bool:
    """Whether an operator that buffers text must flush it before this item: other content, or the response's end."""
    return is_content(item) or (isinstance(item, Finish) and bool(item.stop_reason))


class Downstream(Protocol):
    @property
    def on_next(self) -> Callable[[Any], object]: ...

    def text_writer(self, index: int, type: str) -> Write:
        """Return the function that takes the text of the block that has just started."""


class Numbering:
    """Gives consecutive indexes to a stage's own blocks and to those that pass through it."""

    write: Write  # takes the open block's text

    def __init__(self, out: Downstream, index: int = 0) -> None:
        self._out, self.send = out, out.on_next
        self.index = index  # of the open block, or else of the next one
        self.is_open = False
        self.upstream_index: int | None = None  # of the open block, if it only passes through

    def open(self, type: str, id: str = "", name: str = "") -> None:
        self._start(ContentBlockStart(self.index, type, id, name), None)

    def send_whole(self, start: ContentBlockStart, text: str, native: ProviderData | None) -> None:
        self._start(start, None)
        self.write(text)
        if native:
            self.send(native)
        self.close()

    def _start(self, start: ContentBlockStart, upstream_index: int | None) -> None:
        if self.is_open:
            self.close()
        self.send(start if start.index == self.index else start_event(start, self.index))
        self.write = self._out.text_writer(self.index, start.type)
        self.is_open, self.upstream_index = True, upstream_index

    def close(self, *, incomplete: bool = False) -> None:
        if self.is_open:
            self._stop(stop_event(self.index, incomplete))

    def _stop(self, stop: ContentBlockStop) -> None:
        self.is_open, self.upstream_index = False, None
        self.index += 1
        self.send(stop)

    def relay(self, item: Any) -> None:
        """Pass an item on, renumbered if it belongs to a block."""
        kind = type(item)
        if kind is ContentBlockStart:
            self._start(item, item.index)
        elif kind is Event:
            raise PipelineError("An SSE event is not a chunk. Put your provider's operator after decode_sse().")
        elif kind is not ContentBlockDelta and kind is not ContentBlockStop:
            self.send(item)
        elif item.index != self.upstream_index:
            raise not_open_error(item.index)
        elif kind is ContentBlockDelta:
            self.write(item.text)
        else:
            self._stop(item if item.index == self.index else stop_event(self.index, item.incomplete))
