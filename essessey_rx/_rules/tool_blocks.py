"""Tool use and tool result blocks.

All waits in one queue, in the order it came. The head goes out live. A call holds the queue until its JSON is whole,
and a result's place holds it until the result comes. The end of the stream lets both go.
"""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._model.chunks import (
    CUT_OFF_REASONS,
    Approval,
    Citation,
    DataPart,
    Finish,
    MessageMetadata,
    Note,
    ProviderData,
    RichOutput,
    ToolCall,
    ToolCallDelta,
    ToolProgress,
    ToolResult,
    arguments_text,
    default_arguments,
)
from .._model.events import ContentBlockStart
from .._model.kinds import PROVIDER_CALL, PROVIDER_RESULT, TOOL_RESULT, TOOL_USE, BlockKind
from .._util.errors import MIB, PipelineError, ProtocolError, limit_error
from .._util.json import JsonText, content_text
from .._util.unicode import fix_surrogates
from .buffer_size import ITEM_COST, cost_of
from .calls import Call, Calls
from .numbering import Numbering, is_content


class Limits(NamedTuple):
    max_arguments: int = 16 * MIB
    max_depth: int = 200
    max_held: int = 64 * MIB
    max_calls: int = 250_000


@dataclass(slots=True)
class _Whole:
    """A block that has all come."""

    start: ContentBlockStart
    text: str
    native: ProviderData | None


@dataclass(slots=True)
class _Place:
    call: Call | None
    result: _Whole | None = None
    given_up: bool = False


class ToolBlocks:
    def __init__(self, numbering: Numbering, limits: Limits) -> None:
        self._numbering, self._calls = numbering, Calls(limits.max_arguments, limits.max_depth, limits.max_calls)
        self._queue: deque[object] = deque()
        self._max_held, self._held = limits.max_held, 0
        self._open: dict[Hashable, list[Call]] = {}  # by response
        self._unplaced: deque[Call] = deque()  # in order; one that is `placed` is passed over
        self._running: dict[str, None] = {}  # the ids of calls that the provider has yet to answer
        self._places: dict[Call, _Place] = {}

    def feed(self, item: object) -> None:
        if isinstance(item, ToolCallDelta):
            if is_content(item):
                call = self._fragment((item.response, item.key), item)
                if item.incomplete:
                    self._call_off(call)
        elif isinstance(item, ToolCall):
            self._whole_call(item)
        elif isinstance(item, ToolResult):
            self._result(item)
        elif isinstance(item, Finish):
            if item.stop_reason:
                self._end_calls(item.response, cut_off=item.stop_reason in CUT_OFF_REASONS)
                self._advance()
            self._numbering.send(item)
        elif isinstance(item, Note | RichOutput):
            self._note(item)
        elif not self._queue or (len(self._queue) == 1 and not is_content(item)):
            self._numbering.relay(item)
        else:
            self._hold(item)
        self._advance()
        if self._held > self._max_held:
            raise limit_error("What waits behind an unfinished tool call", "max_held", self._max_held, "tool_call()")

    def finish(self, *, cut_off: bool) -> None:
        self._end_calls(None, cut_off=cut_off)
        while self._places:
            self._places.popitem()[1].given_up = True
        self._advance()

    def _fragment(self, key: tuple[Hashable, Hashable], chunk: ToolCall | ToolCallDelta) -> Call:
        text = arguments_text(chunk.arguments)
        call, is_new = self._calls.find(key, chunk.id, chunk.name, text)
        if is_new:
            self._unplaced.append(call)
            self._open.setdefault(call.response, []).append(call)
            self._hold(call)
        if call.arguments and not call.ended:
            self._add(call, call.arguments.add(text))
            call.whole = call.arguments.whole
            if call.original and call.whole:
                return self._settle(key, call, call.original)
        elif text.strip():
            raise ProtocolError("Arguments came for a tool call that has ended. Give each call a key or id of its own.")
        return call

    def _settle(self, key: tuple[Hashable, Hashable], call: Call, original: Call) -> Call:
        """Some servers end a call by sending all of it again. With its key, id, name and arguments, it is one call."""
        call.original = None
        if not call.has_arguments_of(original):
            return call
        self._calls.take_back(key, call, original)
        call.placed = True
        self._held -= sum(map(_cost, call.unsent))
        call.unsent.clear()
        return original

    def _whole_call(self, chunk: ToolCall) -> None:
        if not chunk.name:
            raise PipelineError("A ToolCall has no name. Give it the name of the tool.")
        if chunk.provider_executed:
            start = ContentBlockStart(0, PROVIDER_CALL.name, fix_surrogates(chunk.id), fix_surrogates(chunk.name))
            text = fix_surrogates(arguments_text(chunk.arguments)) or default_arguments(cut_off=False)
            self._running[start.id] = None
            self._hold(_Whole(start, text, chunk.native))
            return
        # Every earlier call under this key has ended, so this starts another.
        self._end(call := self._fragment((None, ToolCall), chunk), cut_off=False)
        if chunk.native:
            self._add(call, chunk.native)

    def _call_off(self, call: Call) -> None:
        call.incomplete = True
        call.placed = True  # no result will come for it
        self._end(call, cut_off=True)

    def _result(self, result: ToolResult) -> None:
        if result.provider_executed:
            # Some gateways rewrite the one id and not the other, and a client fails on a result with no call.
            id = result.id if result.id in self._running else next(iter(self._running), result.id)
            self._running.pop(id, None)
            self._hold(_result_block(PROVIDER_RESULT, replace(result, id=id)))
            return
        self._end_calls(None, cut_off=False)
        call = self._calls.answered_by(result.id)
        while call and not call.placed:
            if not (earliest := self._unplaced.popleft()).placed:
                earliest.placed, self._places[earliest] = True, _Place(earliest)
                self._hold(self._places[earliest])
        place = self._places.pop(call, None) if call else None
        if place is None:
            self._hold(place := _Place(call))
        place.result = _result_block(TOOL_RESULT, result)
        self._held += len(place.result.text)

    def _note(self, note: Note | RichOutput) -> None:
        """A note waits only for what it belongs to."""
        if isinstance(note, ToolProgress | Approval):
            is_progress = isinstance(note, ToolProgress)
            call = self._calls.known_as(note.id if isinstance(note, ToolProgress) else note.call_id)
            if call is None:  # it may have gone out in an earlier response
                self._numbering.send(note)
            elif not (is_progress and call.answered):  # which would show in place of the result
                self._end(call, cut_off=False)
                note = replace(note, id=call.id) if isinstance(note, ToolProgress) else replace(note, call_id=call.id)
                (self._numbering.send if call.closed else self._hold)(note)
        elif isinstance(note, ProviderData) and note.call is not None and (call := self._calls.known_as(note.call)):
            if call.closed:
                self._numbering.send(replace(note, call=call.id))
            else:
                self._add(call, replace(note, call=None))
        elif len(self._queue) < 2 or isinstance(note, DataPart | MessageMetadata | RichOutput):
            self._numbering.send(note)
        else:
            follows_no_text = isinstance(note, Citation) and isinstance(self._queue[-1], Call | _Place)
            (self._numbering.send if follows_no_text else self._hold)(note)

    def _end_calls(self, response: Hashable, *, cut_off: bool) -> None:
        """End those of one response, and those of none. With no response, end all."""
        for each in list(self._open) if response is None else (response, None):
            for call in self._open.pop(each, ()):
                self._end(call, cut_off=cut_off)

    def _end(self, call: Call, *, cut_off: bool) -> None:
        was_ended, call.ended = call.ended, True
        if not call.name:
            call.placed = True  # it is never sent, so no result will come for it
        elif call.arguments and not was_ended:
            self._calls.give_id(call)
            self._add(call, call.arguments.rest(cut_off=cut_off))

    def _add(self, call: Call, piece: str | ProviderData) -> None:
        if piece:
            call.unsent.append(piece)
            self._held += _cost(piece)

    def _hold(self, item: object) -> None:
        self._queue.append(item)
        self._held += _cost(item)

    def _advance(self) -> None:
        while self._queue:
            head = self._queue[0]
            if isinstance(head, Call):
                if not self._send_call(head):
                    return
            elif isinstance(head, _Whole):
                self._numbering.send_whole(head.start, head.text, head.native)
            elif not isinstance(head, _Place):
                self._numbering.relay(head)
            elif result := head.result:
                result.start.id = (head.call and head.call.id) or result.start.id
                self._numbering.send_whole(result.start, result.text, result.native)
                self._held -= len(result.text)
            elif not head.given_up:
                return
            self._held -= _cost(self._queue.popleft())

    def _send_call(self, call: Call) -> bool:
        """Send what has come of the call, and say whether it is over."""
        if not call.name:
            if call.ended and call.unsent and not call.incomplete:
                raise ProtocolError("A tool call ended without a name. Give the name in one of its fragments.")
            return call.ended  # a stray id, with nothing to send
        if call.original and not call.ended:
            return False
        if not call.opened:
            call.opened = True
            self._calls.give_id(call)
            self._numbering.open(TOOL_USE.name, call.id, call.name)
        for piece in call.unsent:
            (self._numbering.write if isinstance(piece, str) else self._numbering.send)(piece)  # type: ignore[arg-type]
            self._held -= _cost(piece)
        call.unsent.clear()
        # Whole JSON stays open while nothing waits, so that what the model adds to it is not lost.
        call.closed = call.ended or (call.whole and len(self._queue) > 1)
        if call.closed:
            call.drop_arguments()
            self._numbering.close(incomplete=call.incomplete)
        return call.closed


def _result_block(kind: BlockKind, result: ToolResult) -> _Whole:
    text = content_text(result.content)
    start = ContentBlockStart(0, kind.name, result.id or "", "", bool(result.is_error))
    start.is_json = isinstance(text, JsonText)
    return _Whole(start, str(text), result.native)


def _cost(item: object) -> int:
    return 16 * ITEM_COST if isinstance(item, Call) else cost_of(item)
