"""Ends a stream that is stopped early, so that no client runs a tool call that was cut off."""

from collections.abc import Hashable, Iterator
from typing import Any

from .._model.chunks import (
    CUT_OFF_REASONS,
    STOPPED_BY_USER,
    Finish,
    ToolCall,
    ToolCallDelta,
    ToolResult,
    arguments_text,
)
from .._model.events import ContentBlockStart, ContentBlockStop
from .._model.kinds import TOOL_RESULT, TOOL_USE
from .calls import Call, CallRegistry
from .numbering import is_content
from .server_calls import server_call_of
from .tool_blocks import NO_LIMITS

_TRACKED = ToolCall, ToolCallDelta, ToolResult, ContentBlockStart, ContentBlockStop, Finish


class OpenItemTracker:
    """Watches chunks or block events go by, to know which block and which calls are open."""

    def __init__(self) -> None:
        self._calls: CallRegistry | None = None
        self._open_calls: dict[Call, Hashable] = {}  # with the key of each
        self._open_block: ContentBlockStart | None = None
        self._unanswered = 0
        self._unanswered_by_server: set[object] = set()

    def track(self, item: object) -> None:
        if not isinstance(item, _TRACKED):
            return
        block_type = item.type if isinstance(item, ContentBlockStart) else None
        if isinstance(item, ToolCall) or block_type == TOOL_USE.name:
            self._unanswered += 1
        is_result = isinstance(item, ToolResult) or block_type == TOOL_RESULT.name
        self._unanswered = max(0, self._unanswered - is_result)
        if call := server_call_of(getattr(item, "id", None)):
            (self._unanswered_by_server.discard if is_result else self._unanswered_by_server.add)(call)
        if isinstance(item, ToolCallDelta):
            if is_content(item):
                self._track_fragment(item)
        elif isinstance(item, ContentBlockStart):
            self._open_block = item
        elif isinstance(item, ContentBlockStop):
            self._open_block = None
        elif isinstance(item, ToolResult) and not item.provider_executed:
            self._end_calls(None)
        elif isinstance(item, Finish) and item.stop_reason:
            self._end_calls(item.response)

    def closing_items(self, finish: Finish, *, keep_complete_calls: bool) -> Iterator[Any]:
        """Stop the open block, cancel the open calls, and finish."""
        keep_complete_calls &= not self._unanswered_by_server
        complete_calls = self._unanswered - sum(not call.json_complete for call in self._open_calls)
        if self._open_block:
            yield (stop := ContentBlockStop(self._open_block.index, incomplete=self._open_block.type == TOOL_USE.name))
            complete_calls -= stop.incomplete
        yield from self.cancel_calls(keep_complete=keep_complete_calls)
        # Under a reason that is not a cut-off, message() would ask the client to run a call that the server may have
        # begun. Only this cut-off tells every client that it must not.
        is_cut_off = finish.stop_reason in CUT_OFF_REASONS and not self._unanswered_by_server
        is_reason_safe = keep_complete_calls or complete_calls <= 0 or is_cut_off
        yield finish if is_reason_safe else Finish(STOPPED_BY_USER)

    def cancel_calls(self, *, keep_complete: bool) -> list[ToolCallDelta]:
        return [
            ToolCallDelta(key, id=call.given_id or None, incomplete=True, response=call.response)
            for call, key in self._open_calls.items()
            if not (call.json_complete and keep_complete)
        ]

    def _track_fragment(self, delta: ToolCallDelta) -> None:
        self._calls = self._calls or CallRegistry(NO_LIMITS.max_arguments, NO_LIMITS.max_depth, NO_LIMITS.max_calls)
        text = arguments_text(delta.arguments)
        call, _ = self._calls.find((delta.response, delta.key), delta.id, delta.name, text)
        if call.arguments and not call.ended:
            call.arguments.add(text)
            call.json_complete = call.arguments.is_complete
            self._unanswered += call not in self._open_calls
            self._open_calls[call] = delta.key

    def _end_calls(self, response: Hashable) -> None:
        for call in [call for call in self._open_calls if response is None or call.response in (response, None)]:
            call.ended = True
            del self._open_calls[call]
        if not self._open_calls:
            self._calls = None
