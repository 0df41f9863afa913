"""AG-UI events. A message is a run there, and each block is a message with an id of its own."""

from collections.abc import Callable
from secrets import token_hex

from .._events import ContentBlockStart, Event, MessageDelta, MessageError, MessageStart, MessageStop
from .base import Payload
from .by_id import ById

_USUAL_ENDINGS = ("end_turn", "tool_use", "stop_sequence")


class AgUi(ById):
    def __init__(self, emit: Callable[[Event], object]) -> None:
        super().__init__(emit)
        self._run = self._thread = token_hex(12)
        self._parent = ""
        self._ending: Payload = {}

    def _id(self, index: int) -> str:
        return f"{self._run}-{index}"

    def message_start(self, event: MessageStart) -> None:
        self._run, self._thread = event.id, event.stream_id or event.id
        self._parent, self._ending = "", {}
        self.put({"type": "RUN_STARTED", "threadId": self._thread, "runId": self._run})

    def opened(self, start: ContentBlockStart) -> None:
        own = self._id(start.index)
        if start.type == "text":
            self._parent = self._parent if self.last_type == "tool_use" else own
            self.put({"type": "TEXT_MESSAGE_START", "messageId": own, "role": "assistant"})
        elif start.type == "thinking":
            self.put({"type": "REASONING_START", "messageId": own})
            self.put({"type": "REASONING_MESSAGE_START", "messageId": own, "role": "reasoning"})
        elif start.type == "tool_use":
            # A round's calls share one assistant message, as providers want them sent back.
            self._parent = self._parent or own
            call = {"toolCallId": start.id, "toolCallName": start.name, "parentMessageId": self._parent}
            self.put({"type": "TOOL_CALL_START", **call})
        else:
            self._parent = ""

    def empty_delta(self, index: int, type: str) -> Payload:
        start = self.start_of(index)
        if start.type == "tool_use":
            return {"type": "TOOL_CALL_ARGS", "toolCallId": start.id, "delta": ""}
        name = "TEXT_MESSAGE_CONTENT" if start.type == "text" else "REASONING_MESSAGE_CONTENT"
        return {"type": name, "messageId": self._id(index), "delta": ""}

    def closed(self, start: ContentBlockStart, content: str) -> None:
        own = self._id(start.index)
        if start.type == "text":
            self.put({"type": "TEXT_MESSAGE_END", "messageId": own})
        elif start.type == "thinking":
            self.put({"type": "REASONING_MESSAGE_END", "messageId": own})
            self.put({"type": "REASONING_END", "messageId": own})
        elif start.type == "tool_use":
            self.put({"type": "TOOL_CALL_END", "toolCallId": start.id})
        else:
            self.put({"type": "TOOL_CALL_RESULT", "messageId": own, "toolCallId": start.id, "content": content})

    def message_delta(self, event: MessageDelta) -> None:
        # AG-UI has no stop reason, and a turn that was cut off must not look whole.
        self._ending = {} if event.stop_reason in _USUAL_ENDINGS else {"result": {"stopReason": event.stop_reason}}

    def message_stop(self, event: MessageStop) -> None:
        self.put({"type": "RUN_FINISHED", "threadId": self._thread, "runId": self._run, **self._ending})

    def error(self, event: MessageError) -> None:
        self.put({"type": "RUN_ERROR", "message": event.message, **({"code": "abort"} if event.aborted else {})})
