"""A Turn is what protocol events add up to."""

from dataclasses import dataclass, field
from io import StringIO

from . import _html
from ._chunks import Finish, ProviderData, ToolCall, merge_finish
from ._errors import ProtocolError
from ._events import (
    Block,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
)


@dataclass(slots=True, kw_only=True)
class Turn:
    """What was sent. `error` is None only if nothing failed or was cancelled.

    Equality leaves out the last three fields, which the wire does not carry.
    """

    blocks: list[Block] = field(default_factory=list)
    stop_reason: str | None = None
    output_tokens: int = 0
    next_index: int = 0
    error: str | None = None
    input_tokens: int | None = field(default=None, compare=False)
    provider_data: list[ProviderData] = field(default_factory=list, compare=False, repr=False)
    exception: Exception | None = field(default=None, compare=False, repr=False)

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.blocks if block.type == "text")

    @property
    def thinking(self) -> str:
        return "".join(block.text for block in self.blocks if block.type == "thinking")

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [ToolCall(block.id, block.name, block.text) for block in self.blocks if block.type == "tool_use"]

    def _repr_html_(self) -> str:
        return _html.cards(self.blocks, self.stop_reason, self.output_tokens, self.error)


def broken_rule(number: int, how: str) -> ProtocolError:
    return ProtocolError(f"The stream breaks rule {number}: {how}.")


class Transcript:
    """Adds events up, and refuses one that breaks rule 1, 2 or 5. A stream may be blocks alone, with no message."""

    def __init__(self, next_index: int | None = None) -> None:
        self.next_index = next_index
        self.open: ContentBlockStart | None = None
        self.text = StringIO()  # of the open block; far smaller than a list of its deltas
        self.started = self.ending = self.ended = False
        self._blocks: list[Block] = []
        self._finish = Finish()
        self._provider_data: list[ProviderData] = []
        self._error: str | None = None

    def add(self, item: object) -> None:
        if isinstance(item, ContentBlockStart):
            self.open_block(item)
        elif isinstance(item, (ContentBlockDelta, ContentBlockStop)):
            if self.open is None or item.index != self.open.index:
                raise broken_rule(2, f"a delta or stop came for block {item.index}, which is not open")
            if isinstance(item, ContentBlockDelta):
                self.text.write(item.text)
            else:
                self.close_block(self.open)
        elif isinstance(item, Finish):
            self._finish = merge_finish(self._finish, item)
        elif isinstance(item, ProviderData):
            self._provider_data.append(item)
        elif isinstance(item, (MessageStart, MessageDelta, MessageStop, MessageError)):
            self._message(item)

    def turn(self) -> Turn:
        return Turn(
            blocks=self._blocks + ([self._block(self.open)] if self.open else []),
            stop_reason=self._finish.stop_reason if self._error is None else None,
            output_tokens=self._finish.output_tokens or 0,
            next_index=self.next_index or 0,
            error=self._error,
            input_tokens=self._finish.input_tokens,
            provider_data=self._provider_data.copy(),
        )

    def open_block(self, start: ContentBlockStart) -> None:
        if self.ending or self.ended:
            raise broken_rule(5, f"block {start.index} starts after the message has ended")
        if self.open:
            raise broken_rule(2, f"block {start.index} starts while block {self.open.index} is open")
        if self.next_index not in (None, start.index):
            raise broken_rule(1, f"block {start.index} starts where block {self.next_index} is due")
        self.open, self.text, self.next_index = start, StringIO(), start.index + 1

    def close_block(self, start: ContentBlockStart) -> None:
        self._blocks.append(self._block(start))
        self.open = None

    def _block(self, start: ContentBlockStart) -> Block:
        return Block(start.index, start.type, self.text.getvalue(), start.id, start.name, start.is_error)

    def _message(self, event: MessageStart | MessageDelta | MessageStop | MessageError) -> None:
        if self.ended:
            raise broken_rule(5, "events follow the end of the message")
        if isinstance(event, MessageError):
            # Allowed in mid-block: a producer that died cannot close it.
            self._error, self.ended = event.message, True
        elif self.open:
            raise broken_rule(2, f"block {self.open.index} has no stop")
        elif isinstance(event, MessageStart):
            if self.started or self._blocks:
                raise broken_rule(5, "a message starts inside another")
            self.started, self.next_index = True, 0
        elif isinstance(event, MessageDelta):
            self.ending = True
            self.add(Finish(event.stop_reason, event.output_tokens, event.input_tokens))
        elif self.ending:
            self.ended = True
        else:
            raise broken_rule(5, "message_stop comes without message_delta")
