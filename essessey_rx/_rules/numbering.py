"""Indexes count up by one, one block is open at a time, and every start has its stop."""

from collections.abc import Callable
from typing import Any

from .._chunks import Finish, ProviderData, Text, Thinking, ToolCallDelta
from .._errors import ProtocolError
from .._events import BlockEvent, ContentBlockDelta, ContentBlockStart, ContentBlockStop, Event, Ping


def is_content(item: object) -> bool:
    """Whether the item ends the block that is open before it."""
    if isinstance(item, str):
        return item != ""
    if isinstance(item, (Text, Thinking)):
        return item.text != ""
    if isinstance(item, ToolCallDelta):
        return bool(item.arguments or item.id or item.name)
    return not isinstance(item, (Finish, ProviderData, Ping, Event))


class Numbering:
    """Gives one run of indexes to a stage's own blocks and to those that pass through it."""

    def __init__(self, send: Callable[[Any], object], index: int = 0) -> None:
        self.send = send
        self.index = index  # of the open block, or else of the next one
        self.is_open = False
        self._upstream: int | None = None
        # The index of a passing block that kept its number. Its deltas need nothing from us.
        self.unchanged: int | None = None

    def open(self, type: str, id: str = "", name: str = "", is_error: bool = False) -> None:
        self.close()
        self.send(ContentBlockStart(self.index, type, id, name, is_error))
        self.is_open = True

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._upstream = self.unchanged = None
            self.index += 1
            self.send(ContentBlockStop(self.index - 1))

    def relay(self, item: Any) -> None:
        """Pass an item on, renumbered if it belongs to a block."""
        if not isinstance(item, BlockEvent):
            self.send(item)
        elif isinstance(item, ContentBlockStart):
            self.open(item.type, item.id, item.name, item.is_error)
            self._upstream = item.index
            self.unchanged = item.index if item.index == self.index else None
        elif item.index != self._upstream:
            raise ProtocolError(
                f"An event came for block {item.index}, which is not open. "
                "Merge or filter chunks before the block operators; after them, keep each block whole."
            )
        elif isinstance(item, ContentBlockDelta):
            self.send(ContentBlockDelta(self.index, item.type, item.text))
        else:
            self.close()
