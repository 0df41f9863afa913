"""Reads essessey or anthropic events back into a Turn."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..._model.chunks import EndBlock, Finish, Note, RichOutput, default_arguments
from ..._model.events import (
    Block,
    BlockEvent,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    ProtocolEvent,
    start_event,
)
from ..._model.kinds import NOTES, PROVIDER_CALL, PROVIDER_RESULT, TOOL_RESULT, TOOL_USE, block_kind
from ..._model.notes import checked_note
from ..._model.transcript import Transcript
from ..._model.turn import Turn
from ..._util.errors import PipelineError, ProtocolError, rule_error
from ..._util.json import loads
from .read_stream import UNREADABLE, items_in

_NOT_ENCODED = ProtocolEvent | Note | Finish | RichOutput | EndBlock


def reassemble(events: Iterable[Any], *, partial: bool = False) -> Turn:
    """Add up Events, WebSocket frames, NATS messages or payloads. Raises ProtocolError, naming the rule broken.

    With `partial`, the stream may stop anywhere.
    """
    if isinstance(events, str | bytes):
        raise PipelineError("reassemble() takes events. For an SSE body, pass `body | decode_sse()`.")
    reader = Reader()
    for event in events:
        reader.read(event)
    transcript = reader.transcript
    turn = transcript.turn()
    if reader.count and not (turn.blocks or transcript.started or transcript.ending or transcript.ended or partial):
        raise ProtocolError("No event is of the essessey or anthropic dialect. Convert the stream to one of them.")
    if not (partial or transcript.ended):
        if transcript.open:
            raise rule_error(2, f"it ends while block {transcript.open.index} is open")
        if transcript.started or transcript.ending:
            raise rule_error(5, "it ends without message_stop or error")
    _check_result_order(turn.blocks)
    return turn


class Reader:
    def __init__(self) -> None:
        self.transcript = Transcript()
        self.count = 0
        self._has_content = False
        self._unnumbered = 0  # blocks that came with no index of the wire's
        self._own_calls: set[str] = set()  # the anthropic dialect sends their results as if the provider had run them

    def read(self, item: Any) -> None:
        self.count += 1
        try:
            items = [item] if isinstance(item, _NOT_ENCODED) else items_in(_payload(item))
        except UNREADABLE as error:
            raise ProtocolError(
                f"Event {self.count} is not a JSON event of the essessey or anthropic dialect. "
                "Convert the stream to one of them."
            ) from error
        for each in items:
            self._add(each)

    def _add(self, item: Any) -> None:
        transcript, block = self.transcript, self.transcript.open
        if isinstance(item, ContentBlockStart) and item.type == TOOL_USE.name:
            self._own_calls.add(item.id)
        elif isinstance(item, ContentBlockStart) and item.type == PROVIDER_RESULT.name and item.id in self._own_calls:
            item = replace(item, type=TOOL_RESULT.name)
        elif isinstance(item, Block):
            index, self._unnumbered = transcript.next_index or 0, self._unnumbered + 1
            for event in start_event(item, index), ContentBlockDelta(index, "", item.text), ContentBlockStop(index):
                transcript.add(event)
            return
        if self._unnumbered and isinstance(item, BlockEvent):
            item = replace(item, index=item.index + self._unnumbered)
        if isinstance(item, ContentBlockStop) and block and block.type == PROVIDER_CALL.name:
            transcript.text.write("" if transcript.text.tell() else default_arguments(cut_off=item.incomplete))
        transcript.add(checked_note(item) if type(item) in NOTES else item)
        if isinstance(item, ContentBlockStop) and block and not self._has_content:
            raise rule_error(3, f"{block.type} block {block.index} has no content")
        if isinstance(item, ContentBlockStart | ContentBlockDelta):
            self._has_content = isinstance(item, ContentBlockDelta) or not block_kind(item.type).is_prose


def _payload(item: Any) -> Any:
    item = getattr(item, "data", item)
    payload = item if isinstance(item, Mapping) else loads(item)
    is_websocket_frame = isinstance(payload, Mapping) and "type" not in payload and "event" in payload
    return payload.get("data") if is_websocket_frame else payload


def _check_result_order(blocks: list[Block]) -> None:
    calls: dict[str, int] = {}
    last_answered = -1
    for block in blocks:
        if block.type == TOOL_USE.name:
            calls[block.id] = block.index
        if block.type != TOOL_RESULT.name:
            last_answered = -1
        elif block.id in calls:
            if calls[block.id] < last_answered:
                raise rule_error(4, f"the result in block {block.index} is out of call order")
            last_answered = calls[block.id]
