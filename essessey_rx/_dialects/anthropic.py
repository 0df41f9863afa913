"""The essessey dialect, changed just enough for the official Anthropic SDKs to read it."""

from .._chunks import ProviderData
from .._events import ContentBlockStart, ContentBlockStop, MessageDelta, Write
from .base import Payload
from .essessey import Essessey

_EMPTY = {"text": {"text": ""}, "thinking": {"thinking": "", "signature": ""}}


class Anthropic(Essessey):
    _thinking: int | None = None
    # The SDKs drop a result's deltas, so its start waits for the whole content.
    _result: tuple[ContentBlockStart, list[str]] | None = None

    def content_block_start(self, event: ContentBlockStart) -> None:
        self._thinking = event.index if event.type == "thinking" else None
        if event.type == "tool_result":
            self._result = event, []
        else:
            super().content_block_start(event)

    def block(self, event: ContentBlockStart) -> Payload:
        return super().block(event) | _EMPTY.get(event.type, {})

    def text_writer(self, index: int, type: str) -> Write:
        return self._result[1].append if self._result and type == "tool_result" else super().text_writer(index, type)

    def delta(self, type: str) -> Payload:
        return {"type": "thinking_delta", "thinking": ""} if type == "thinking" else super().delta(type)

    def provider_data(self, item: ProviderData) -> bool:
        if item.kind != "signature" or self._thinking is None:
            return False
        delta = {"type": "signature_delta", "signature": item.data}
        self.put({"type": "content_block_delta", "index": self._thinking, "delta": delta})
        return True

    def content_block_stop(self, event: ContentBlockStop) -> None:
        result, self._result, self._thinking = self._result, None, None
        if result:
            start, parts = result
            block = self.block(start) | {"content": "".join(parts)}
            self.put({"type": "content_block_start", "index": start.index, "content_block": block})
        super().content_block_stop(event)

    def usage(self, event: MessageDelta) -> Payload:
        return super().usage(event) | ({} if event.input_tokens is None else {"input_tokens": event.input_tokens})
