"""What the Go library essessey sends, byte for byte, and our notes as events beside it."""

from ..._model.chunks import Note, ProviderData, TokenUsage
from ..._model.events import (
    Block,
    ContentBlockStart,
    ContentBlockStop,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Ping,
    Write,
    block_from_start,
)
from ..._model.kinds import FILE, block_kind
from ..._util.json import without_none
from ..._util.json_node import stored_fields
from .._base.dialect import StencilDialect
from .._base.payloads import Payload, is_needed_back, note_payload


class EssesseyDialect(StencilDialect):
    name = "essessey"

    def on_message_start(self, event: MessageStart) -> None:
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
        self.send({"type": "message_start", "message": message})

    def on_ping(self, event: Ping) -> None:
        self.send({"type": "ping"})

    def on_block_start(self, event: ContentBlockStart) -> None:
        block = block_from_start(event)
        block.is_json &= self.rich
        self.send(start_payload(event.index, content_block(block)))

    def text_writer(self, index: int, type: str) -> Write:
        return self.stencil(delta_payload(index, empty_delta(type)))

    def on_block_stop(self, event: ContentBlockStop) -> None:
        self.send(stop_payload(event.index, incomplete=event.incomplete))

    def on_note(self, note: Note) -> None:
        if not isinstance(note, ProviderData) or (self.rich and is_needed_back(note)):
            self.send_extra(note_payload(note))

    def send_extra(self, payload: Payload) -> None:
        """An event that the Go library does not have."""
        self.send(payload)

    def on_message_delta(self, event: MessageDelta) -> None:
        delta = {"stop_reason": event.stop_reason, "stop_sequence": self.stop_sequence(event)}
        self.send({"type": "message_delta", "delta": delta, "usage": self.usage(event), **self._usages(event.usages)})

    def stop_sequence(self, event: MessageDelta) -> str | None:
        """The Go library never names it."""
        return None

    def usage(self, event: MessageDelta) -> Payload:
        return {"output_tokens": event.output_tokens}

    def _usages(self, usages: tuple[TokenUsage, ...]) -> Payload:
        return {"usages": [stored_fields(usage) for usage in usages]} if self.rich and usages else {}

    def on_message_stop(self, event: MessageStop) -> None:
        self.send({"type": "message_stop"})

    def on_error(self, event: MessageError) -> None:
        error = {"type": "api_error", "message": event.message}
        self.send({"type": "error", "error": error, **self._usages(event.usages)})


def content_block(block: Block) -> Payload:
    """The `content_block` of a start event."""
    kind = block_kind(block.type)
    if kind.is_prose:
        return {"type": kind.name}
    if kind.is_call:
        return {"type": kind.name, "id": block.id, "name": block.name, "input": {}}
    if kind.is_result:
        flags = {flag: True for flag in ("is_error", "is_json") if getattr(block, flag)}
        return {
            "type": kind.name,
            "tool_use_id": block.id,
            **flags,
            **without_none(media_type=block.media_type or None),
        }
    named = without_none(type=block.type, name=block.name or None)
    return named | {"media_type": block.media_type} if kind is FILE else named


def empty_delta(type: str) -> Payload:
    """A delta for this type of block. The text goes in its last value."""
    kind = block_kind(type)
    if kind.is_call:
        return {"type": "input_json_delta", "partial_json": ""}
    return {"type": "json_partial" if kind.is_result else f"{type}_delta", "text": ""}


def start_payload(index: int, block: Payload) -> Payload:
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta_payload(index: int, delta: Payload) -> Payload:
    return {"type": "content_block_delta", "index": index, "delta": delta}


def stop_payload(index: int, *, incomplete: bool = False) -> Payload:
    return {"type": "content_block_stop", "index": index, **({"incomplete": True} if incomplete else {})}
