"""The UI message stream of the Vercel AI SDK."""

from collections.abc import Callable
from typing import ClassVar

import orjson

from .._chunks import CUT_OFF
from .._events import DONE, UNNAMED, ContentBlockStart, Event, MessageDelta, MessageError, MessageStart, MessageStop
from .._json import parse_object
from .._unicode import mend
from .base import Payload
from .by_id import ById

_PARTS = {"text": "text", "thinking": "reasoning"}
_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool-calls",
    "refusal": "content-filter",
}


class Vercel(ById):
    headers: ClassVar[dict[str, str]] = {"x-vercel-ai-ui-message-stream": "v1"}

    def __init__(self, emit: Callable[[Event], object]) -> None:
        super().__init__(emit)
        # The client runs a call once it is available. Only a result or the ending tells "no arguments" from "cut off".
        self._empty_calls: list[ContentBlockStart] = []

    def message_start(self, event: MessageStart) -> None:
        self.last_type = ""
        self.put({"type": "start", "messageId": event.id})
        self.put({"type": "start-step"})

    def opened(self, start: ContentBlockStart) -> None:
        if start.type == "tool_result":
            self._settle_empty_calls(cut_off=False)
        if self.last_type == "tool_result" != start.type:
            self.put({"type": "finish-step"})
            self.put({"type": "start-step"})
        if start.type == "tool_use":
            self.put({"type": "tool-input-start", "toolCallId": start.id, "toolName": start.name})
        elif start.type in _PARTS:
            self.put({"type": f"{_PARTS[start.type]}-start", "id": str(start.index)})

    def empty_delta(self, index: int, type: str) -> Payload:
        start = self.start_of(index)
        if start.type in _PARTS:
            return {"type": f"{_PARTS[start.type]}-delta", "id": str(index), "delta": ""}
        return {"type": "tool-input-delta", "toolCallId": start.id, "inputTextDelta": ""}

    def closed(self, start: ContentBlockStart, content: str) -> None:
        if start.type in _PARTS:
            self.put({"type": f"{_PARTS[start.type]}-end", "id": str(start.index)})
        elif start.type == "tool_use" and content:
            self._input(start, content)
        elif start.type == "tool_use":
            self._empty_calls.append(start)
        elif start.is_error:
            self.put({"type": "tool-output-error", "toolCallId": start.id, "errorText": content})
        else:
            self.put({"type": "tool-output-available", "toolCallId": start.id, "output": content})

    def _input(self, start: ContentBlockStart, arguments: str) -> None:
        call = {"toolCallId": mend(start.id), "toolName": mend(start.name)}
        if parse_object(arguments) is None:
            problem = "The arguments are not a whole JSON object."
            self.put({"type": "tool-input-error", **call, "input": arguments, "errorText": problem})
        else:
            # As written, so numbers keep their digits. A line break in valid JSON is only white space.
            written = mend(arguments).replace("\r", " ").replace("\n", " ")
            self.put({"type": "tool-input-available", **call, "input": orjson.Fragment(written)})

    def _settle_empty_calls(self, *, cut_off: bool) -> None:
        calls, self._empty_calls = self._empty_calls, []
        for start in calls:
            self._input(start, "" if cut_off else "{}")

    def message_delta(self, event: MessageDelta) -> None:
        self._settle_empty_calls(cut_off=event.stop_reason in CUT_OFF)
        self.put({"type": "finish-step"})
        self.put({"type": "finish", "finishReason": _REASONS.get(event.stop_reason, "other")})

    def message_stop(self, event: MessageStop) -> None:
        self.emit(Event(UNNAMED, DONE))

    def error(self, event: MessageError) -> None:
        self._settle_empty_calls(cut_off=True)
        self.put({"type": "abort"} if event.aborted else {"type": "error", "errorText": event.message})
        self.emit(Event(UNNAMED, DONE))
