"""What the Go library essessey sends, byte for byte."""

from .._events import ContentBlockStart, ContentBlockStop, MessageDelta, MessageError, MessageStart, MessageStop, Ping
from .base import Dialect, Payload


class Essessey(Dialect):
    def message_start(self, event: MessageStart) -> None:
        message: Payload = {
            "id": event.id,
            "stream_id": event.stream_id,
            "type": "message",
            "role": "assistant",
            "content": [],
            "model": event.model,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }
        self.put({"type": "message_start", "message": message})

    def ping(self, event: Ping) -> None:
        self.put({"type": "ping"})

    def content_block_start(self, event: ContentBlockStart) -> None:
        self.put({"type": "content_block_start", "index": event.index, "content_block": self.block(event)})

    def block(self, event: ContentBlockStart) -> Payload:
        if event.type == "tool_use":
            return {"type": "tool_use", "id": event.id, "name": event.name, "input": {}}
        if event.type == "tool_result":
            return {"type": "tool_result", "tool_use_id": event.id, **({"is_error": True} if event.is_error else {})}
        return {"type": event.type}

    def empty_delta(self, index: int, type: str) -> Payload:
        return {"type": "content_block_delta", "index": index, "delta": self.delta(type)}

    def delta(self, type: str) -> Payload:
        if type == "tool_use":
            return {"type": "input_json_delta", "partial_json": ""}
        return {"type": "json_partial" if type == "tool_result" else f"{type}_delta", "text": ""}

    def content_block_stop(self, event: ContentBlockStop) -> None:
        self.put({"type": "content_block_stop", "index": event.index})

    def message_delta(self, event: MessageDelta) -> None:
        delta = {"stop_reason": event.stop_reason, "stop_sequence": None}
        self.put({"type": "message_delta", "delta": delta, "usage": self.usage(event)})

    def usage(self, event: MessageDelta) -> Payload:
        return {"output_tokens": event.output_tokens}

    def message_stop(self, event: MessageStop) -> None:
        self.put({"type": "message_stop"})

    def error(self, event: MessageError) -> None:
        self.put({"type": "error", "error": {"type": "api_error", "message": event.message}})
