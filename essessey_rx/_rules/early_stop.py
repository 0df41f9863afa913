"""What a stream that is cut short still owes: word that its unfinished calls are not to be run."""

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
from .calls import Call, Calls
from .numbering import is_content
from .tool_blocks import Limits

_NO_LIMIT = 2**62  # tool_call() has the user's limits, and no text is kept here


class Unfinished:
    """Follows chunks, or block events, to know what is open."""

    def __init__(self) -> None:
        self._calls: Calls | None = None
        self._open: dict[Call, Hashable] = {}  # with the key of each
        self._block: ContentBlockStart | None = None
        self._unanswered = 0

    def follow(self, item: object) -> None:
        block_type = item.type if isinstance(item, ContentBlockStart) else None
        if isinstance(item, ToolCall) or block_type == TOOL_USE.name:
            self._unanswered += 1
        elif isinstance(item, ToolResult) or block_type == TOOL_RESULT.name:
            self._unanswered = max(0, self._unanswered - 1)
        if isinstance(item, ToolCallDelta):
            if is_content(item):
                self._fragment(item)
        elif isinstance(item, ContentBlockStart):
            self._block = item
        elif isinstance(item, ContentBlockStop):
            self._block = None
        elif isinstance(item, ToolResult) and not item.provider_executed:
            self._end_calls(None)
        elif isinstance(item, Finish) and item.stop_reason:
            self._end_calls(item.response)

    def cut(self, reason: str, *, spare_whole_calls: bool) -> Iterator[Any]:
        whole_calls = self._unanswered - sum(not call.whole for call in self._open)
        if self._block:
            yield (stop := ContentBlockStop(self._block.index, incomplete=self._block.type == TOOL_USE.name))
            whole_calls -= stop.incomplete
        for call, key in self._open.items():
            if not (call.whole and spare_whole_calls):
                yield ToolCallDelta(key, id=call.given_id or None, incomplete=True, response=call.response)
        # Under any other reason, message() would ask the client to run a call that the server may have begun.
        yield Finish(reason if spare_whole_calls or whole_calls <= 0 or reason in CUT_OFF_REASONS else STOPPED_BY_USER)

    def _fragment(self, delta: ToolCallDelta) -> None:
        self._calls = self._calls or Calls(_NO_LIMIT, _NO_LIMIT, Limits().max_calls)
        text = arguments_text(delta.arguments)
        call, _ = self._calls.find((delta.response, delta.key), delta.id, delta.name, text)
        if call.arguments and not call.ended:
            call.arguments.add(text)
            call.whole = call.arguments.whole
            self._unanswered += call not in self._open
            self._open[call] = delta.key

    def _end_calls(self, response: Hashable) -> None:
        for call in [call for call in self._open if response is None or call.response in (response, None)]:
            call.ended = True
            del self._open[call]
        if not self._open:
            self._calls = None
