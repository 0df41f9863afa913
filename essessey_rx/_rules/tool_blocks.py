"""Turns tool calls and their results into blocks, one at a time, though their fragments may interleave.

Items wait in one queue, in the order that they came, and the head of the queue is sent as it arrives. A call blocks the
queue until its JSON is complete, and a result's slot blocks it until the result comes. The stream's end frees both.
"""

import sys
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._model.chunks import (
    CUT_OFF_REASONS,
    Approval,
    Citation,
    Finish,
    MessageLevel,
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
from .._model.events import ContentBlockStart, start_event
from .._model.field_types import checked
from .._model.kinds import PROVIDER_CALL, PROVIDER_RESULT, TOOL_RESULT, TOOL_USE, BlockKind
from .._model.results import block_of_result
from .._util.errors import MIB, PipelineError, ProtocolError, limit_error
from .._util.unicode import fix_surrogates
from .buffer_size import ITEM_OVERHEAD, estimate_size
from .calls import Call, CallRegistry
from .numbering import Numbering, is_content
from .server_calls import for_call_id, server_call_of


class Limits(NamedTuple):
    max_arguments: int = 16 * MIB
    max_depth: int = 200
    max_held: int = 64 * MIB
    max_calls: int = 250_000


NO_LIMITS = Limits(*[sys.maxsize] * 4)  # for a second look at calls whose limits are enforced elsewhere


@dataclass(slots=True)
class _CompleteBlock:
    start: ContentBlockStart
    text: str
    native: ProviderData | None


@dataclass(slots=True)
class _ResultSlot:
    """Keeps a place in the queue, so that results go out in the order of their calls."""

    call: Call | None
    result: _CompleteBlock | None = None
    abandoned: bool = False


class ToolBlocks:
    def __init__(self, numbering: Numbering, limits: Limits) -> None:
        self._numbering, self._calls = numbering, CallRegistry(limits.max_arguments, limits.max_depth, limits.max_calls)
        self._queue: deque[object] = deque()
        self._max_held, self._buffered_size = limits.max_held, 0
        self._open_calls: dict[Hashable, list[Call]] = {}  # by response
        self._calls_without_slot: deque[Call] = deque()  # in order; skip those with `has_result_slot`
        self._provider_call_ids: dict[str, None] = {}  # an ordered set: those with no result yet
        self._result_slots: dict[Call, _ResultSlot] = {}

    def feed(self, item: object) -> None:
        if isinstance(item, ToolCallDelta):
            if item.arguments or is_content(item):
                call = self._add_fragment((item.response, item.key), item)
                if item.incomplete:
                    self._cancel(call)
        elif isinstance(item, ToolCall):
            self._add_whole_call(checked(item))
        elif isinstance(item, ToolResult):
            self._add_result(checked(item))
        elif isinstance(item, Finish):
            if item.stop_reason:
                self._end_calls(item.response, cut_off=item.stop_reason in CUT_OFF_REASONS)
                self._send_ready()
            self._numbering.send(item)
        elif isinstance(item, Note | RichOutput):
            self._add_note(item)
        elif not self._queue or (len(self._queue) == 1 and not is_content(item)):
            self._numbering.relay(item)
        else:
            self._enqueue(item)
        self._send_ready()
        if self._buffered_size > self._max_held:
            raise limit_error("What waits behind an unfinished tool call", "max_held", self._max_held, "tool_call()")

    def finish(self, *, cut_off: bool) -> None:
        self._end_calls(None, cut_off=cut_off)
        while self._result_slots:
            self._result_slots.popitem()[1].abandoned = True
        self._send_ready()

    def _add_fragment(self, key: tuple[Hashable, Hashable], chunk: ToolCall | ToolCallDelta) -> Call:
        text = arguments_text(chunk.arguments)
        call, is_new = self._calls.find(key, chunk.id, chunk.name, text)
        if is_new:
            self._calls_without_slot.append(call)
            self._open_calls.setdefault(call.response, []).append(call)
            self._enqueue(call)
            if server_call_of(call.given_id):  # its result must find it even while it waits in the queue
                self._calls.assign_id(call)
        elif call.json_complete and call.is_repeated_by(text):
            return call
        if call.arguments and not call.ended:
            self._add_piece(call, call.arguments.add(text))
            call.json_complete = call.arguments.is_complete
            if call.may_duplicate and call.json_complete:
                return self._resolve_duplicate(key, call, call.may_duplicate)
        elif text.strip():
            raise ProtocolError("Arguments came for a tool call that has ended. Give each call a key or id of its own.")
        return call

    def _resolve_duplicate(self, key: tuple[Hashable, Hashable], call: Call, original: Call) -> Call:
        """Some servers end a call by sending it again. If the key, id, name and arguments match, it is one call."""
        call.may_duplicate = None
        if not call.has_same_arguments(original):
            return call
        self._calls.drop_duplicate(key, call, original)
        call.has_result_slot = True
        self._buffered_size -= sum(map(_queued_size, call.unsent))
        call.unsent.clear()
        return original

    def _add_whole_call(self, chunk: ToolCall) -> None:
        if not chunk.name:
            raise PipelineError("A ToolCall has no name. Give it the name of the tool.")
        if chunk.provider_executed:
            start = ContentBlockStart(0, PROVIDER_CALL.name, chunk.id, chunk.name)
            text = fix_surrogates(arguments_text(chunk.arguments)) or default_arguments(cut_off=False)
            self._provider_call_ids[start.id] = None
            self._enqueue(_CompleteBlock(start, text, chunk.native))
            return
        # Every earlier call under this key has ended, so this starts another.
        self._end_call(call := self._add_fragment((None, ToolCall), chunk), cut_off=False)
        if chunk.native:
            self._add_piece(call, chunk.native)

    def _cancel(self, call: Call) -> None:
        call.cancelled = True
        call.has_result_slot = True  # no result will come for it
        self._end_call(call, cut_off=True)

    def _add_result(self, result: ToolResult) -> None:
        if result.provider_executed:
            # Some gateways rewrite the one id and not the other, and a client fails on a result with no call.
            id = result.id if result.id in self._provider_call_ids else next(iter(self._provider_call_ids), result.id)
            self._provider_call_ids.pop(id, None)
            self._enqueue(_result_block(PROVIDER_RESULT, replace(result, id=id)))
            return
        self._end_calls(None, cut_off=False)
        call = self._calls.mark_answered(result.id)
        while call and not call.has_result_slot:
            if not (earliest := self._calls_without_slot.popleft()).has_result_slot:
                earliest.has_result_slot, self._result_slots[earliest] = True, _ResultSlot(earliest)
                self._enqueue(self._result_slots[earliest])
        slot = self._result_slots.pop(call, None) if call else None
        if slot is None:
            self._enqueue(slot := _ResultSlot(call))
        slot.result = _result_block(TOOL_RESULT, result)
        self._buffered_size += len(slot.result.text)

    def _add_note(self, note: Note | RichOutput) -> None:
        """A note is queued only if the block that it belongs to is still waiting."""
        if isinstance(note, ToolProgress | Approval):
            is_progress = isinstance(note, ToolProgress)
            call = self._calls.lookup(note.id if isinstance(note, ToolProgress) else note.call_id)
            if call is None:  # it may have gone out in an earlier response
                self._numbering.send(note)
            elif not (is_progress and call.answered):  # late progress would replace the result on screen
                self._end_call(call, cut_off=False)
                note = replace(note, id=call.id) if isinstance(note, ToolProgress) else for_call_id(note, call.id)
                if call.closed:
                    self._numbering.send(note)
                else:
                    self._enqueue(note)
        elif isinstance(note, ProviderData) and note.call is not None and (call := self._calls.lookup(note.call)):
            if call.closed:
                self._numbering.send(replace(note, call=call.id))
            else:
                self._add_piece(call, replace(note, call=None))
        elif len(self._queue) < 2 or isinstance(note, MessageLevel):
            self._numbering.send(note)
        else:
            follows_no_text = isinstance(note, Citation) and isinstance(self._queue[-1], Call | _ResultSlot)
            if follows_no_text:
                self._numbering.send(note)
            else:
                self._enqueue(note)

    def _end_calls(self, response: Hashable, *, cut_off: bool) -> None:
        """End the calls of this response, and those that name no response. If `response` is None, end all."""
        for each in list(self._open_calls) if response is None else (response, None):
            for call in self._open_calls.pop(each, ()):
                self._end_call(call, cut_off=cut_off)

    def _end_call(self, call: Call, *, cut_off: bool) -> None:
        was_ended, call.ended = call.ended, True
        if not call.name:
            call.has_result_slot = True  # it is never sent, so no result will come for it
        elif call.arguments and not was_ended:
            self._calls.assign_id(call)
            self._add_piece(call, call.arguments.flush(cut_off=cut_off))

    def _add_piece(self, call: Call, piece: str | ProviderData) -> None:
        if piece and call.opened and not call.closed and isinstance(piece, str) and not call.unsent:
            self._numbering.write(piece)
        elif piece:
            call.unsent.append(piece)
            self._buffered_size += _queued_size(piece)

    def _enqueue(self, item: object) -> None:
        self._queue.append(item)
        self._buffered_size += _queued_size(item)

    def _send_ready(self) -> None:
        while self._queue:
            head = self._queue[0]
            if isinstance(head, Call):
                if not self._send_call(head):
                    return
            elif isinstance(head, _CompleteBlock):
                self._numbering.send_whole(head.start, head.text, head.native)
            elif not isinstance(head, _ResultSlot):
                self._numbering.relay(head)
            elif result := head.result:
                result.start.id = (head.call and head.call.id) or result.start.id
                self._numbering.send_whole(result.start, result.text, result.native)
                self._buffered_size -= len(result.text)
            elif not head.abandoned:
                return
            self._buffered_size -= _queued_size(self._queue.popleft())

    def _send_call(self, call: Call) -> bool:
        """Send what has arrived of the call. Return whether it can leave the queue."""
        if not call.name:
            if call.ended and call.unsent and not call.cancelled:
                raise ProtocolError("A tool call ended without a name. Give the name in one of its fragments.")
            return call.ended  # a stray id, with nothing to send
        if call.may_duplicate and not call.ended:
            return False
        if not call.opened:
            call.opened = True
            self._calls.assign_id(call)
            self._numbering.open(TOOL_USE.name, call.id, call.name)
        for piece in call.unsent:
            if isinstance(piece, str):
                self._numbering.write(piece)
            else:
                self._numbering.send(piece)
            self._buffered_size -= _queued_size(piece)
        call.unsent.clear()
        # The block stays open while nothing waits behind it, in case the model adds to complete JSON.
        call.closed = call.ended or (call.json_complete and len(self._queue) > 1)
        if call.closed:
            call.drop_arguments()
            self._numbering.close(incomplete=call.cancelled)
        return call.closed


def _result_block(kind: BlockKind, result: ToolResult) -> _CompleteBlock:
    block = block_of_result(result, kind)
    return _CompleteBlock(start_event(block, 0), str(block.text), result.native)


def _queued_size(item: object) -> int:
    return 16 * ITEM_OVERHEAD if isinstance(item, Call) else estimate_size(item)
