"""Tool use and tool result blocks.

All waits in one queue, in the order it came. The head goes out live. A call holds the queue until its JSON is whole,
and a result's place holds it until the result comes. The end of the stream lets both go.
"""

from collections import OrderedDict, deque
from collections.abc import Hashable
from dataclasses import dataclass

from .._chunks import CUT_OFF, Finish, ProviderData, ToolCall, ToolCallDelta, ToolResult, arguments_text
from .._errors import PipelineError, ProtocolError, over_limit
from .._json import content_text
from .calls import Call, Calls
from .numbering import Numbering, is_content

_ITEM_COST = 64  # so that empty items count against max_held too


@dataclass(slots=True)
class _Place:
    call: Call | None
    result: ToolResult | None = None
    given_up: bool = False


class ToolBlocks:
    def __init__(self, numbering: Numbering, max_arguments: int, max_depth: int, max_held: int) -> None:
        self._numbering, self._calls = numbering, Calls(max_arguments, max_depth)
        self._queue: deque[object] = deque()
        self._max_held, self._held = max_held, 0
        self._open: deque[Call] = deque()
        self._unplaced: OrderedDict[Call, None] = OrderedDict()  # calls whose result has no place yet
        self._places: dict[Call, _Place] = {}

    def feed(self, item: object) -> None:
        if isinstance(item, ToolCallDelta):
            if is_content(item):
                self._fragment(item.key, item)
        elif isinstance(item, ToolCall):
            if not item.name:
                raise PipelineError("A ToolCall has no name. Give it the name of the tool.")
            self._end(self._fragment(object(), item), cut_off=False)
        elif isinstance(item, ToolResult):
            self._result(item)
        elif isinstance(item, Finish):
            if item.stop_reason:
                self._end_calls(cut_off=item.stop_reason in CUT_OFF)
                self._advance()
            self._numbering.send(item)
        elif not self._queue or (len(self._queue) == 1 and not is_content(item)):
            self._numbering.relay(item)
        else:
            self._hold(item)
        self._advance()
        if self._held > self._max_held:
            raise over_limit("What waits behind an unfinished tool call", "max_held", self._max_held, "tool_call()")

    def finish(self, *, cut_off: bool) -> None:
        self._end_calls(cut_off=cut_off)
        while self._places:
            self._places.popitem()[1].given_up = True
        self._advance()

    def _fragment(self, key: Hashable, chunk: ToolCall | ToolCallDelta) -> Call:
        text = arguments_text(chunk.arguments)
        call, is_new = self._calls.find(key, chunk.id, chunk.name, text)
        if is_new:
            self._unplaced[call] = None
            self._open.append(call)
            self._hold(call)
        if not (call.closed or call.ended):
            self._add(call, call.arguments.add(text))
        elif text.strip():
            raise ProtocolError("Arguments came for a tool call that has ended. Give each call a key or id of its own.")
        return call

    def _result(self, result: ToolResult) -> None:
        self._end_calls(cut_off=False)
        call = self._calls.answered_by(result.id)
        while call in self._unplaced:
            earliest = self._unplaced.popitem(last=False)[0]
            self._places[earliest] = _Place(earliest)
            self._hold(self._places[earliest])
        place = self._places.pop(call, None) if call else None
        if place is None:
            self._hold(place := _Place(call))
        text = content_text(result.content)
        place.result = ToolResult(result.id or "", text, bool(result.is_error))
        self._held += len(text)

    def _end_calls(self, *, cut_off: bool) -> None:
        while self._open:
            self._end(self._open.popleft(), cut_off=cut_off)

    def _end(self, call: Call, *, cut_off: bool) -> None:
        call.ended = True
        if not call.name:
            self._unplaced.pop(call, None)  # it is never sent, so no result will come for it
        elif not call.closed:
            self._calls.give_id(call)
            self._add(call, call.arguments.rest(cut_off=cut_off))

    def _add(self, call: Call, text: str) -> None:
        if text:
            call.unsent.append(text)
            self._held += _ITEM_COST + len(text)

    def _hold(self, item: object) -> None:
        self._queue.append(item)
        self._held += _cost(item)

    def _advance(self) -> None:
        while self._queue:
            head = self._queue[0]
            if isinstance(head, Call):
                if not self._send_call(head):
                    return
            elif not isinstance(head, _Place):
                self._numbering.relay(head)
            elif head.result:
                id = (head.call and head.call.id) or head.result.id
                self._numbering.open("tool_result", id, is_error=head.result.is_error)
                self._numbering.write(head.result.content)
                self._numbering.close()
                self._held -= len(head.result.content)
            elif not head.given_up:
                return
            self._held -= _cost(self._queue.popleft())

    def _send_call(self, call: Call) -> bool:
        """Send what has come of the call, and say whether it is over."""
        if not call.name:
            if call.ended and call.unsent:
                raise ProtocolError("A tool call ended without a name. Give the name in one of its fragments.")
            return call.ended  # a stray id, with nothing to send
        if not call.opened:
            call.opened = True
            self._calls.give_id(call)
            self._numbering.open("tool_use", call.id, call.name)
        for text in call.unsent:
            self._numbering.write(text)
            self._held -= _ITEM_COST + len(text)
        call.unsent.clear()
        # Whole JSON stays open while nothing waits, so that what the model adds to it is not lost.
        call.closed = call.ended or (call.arguments.whole and len(self._queue) > 1)
        if call.closed:
            self._numbering.close()
        return call.closed


def _cost(item: object) -> int:
    """Roughly the bytes that holding it takes."""
    if isinstance(item, Call):
        return 16 * _ITEM_COST
    text = str(item.data) if isinstance(item, ProviderData) else getattr(item, "text", item)
    return _ITEM_COST + (len(text) if isinstance(text, str) else 0)
