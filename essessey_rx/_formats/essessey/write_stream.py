"""What the Go library essessey sends, byte for byte, and our notes as events beside it."""

from functools import lru_cache

from ..._model.chunks import Note, ProviderData, TokenUsage
from ..._model.events import (
    DELTA,
    Block,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Ping,
    Write,
    block_from_start,
)
from ..._model.kinds import TEXT, THINKING, Payload, block_kind
from ..._model.notes import as_event, is_needed_back
from ..._util.json import dumps
from ..._util.json_node import stored_fields
from .._base.dialect import Stenciled

_PROSE = (TEXT.name, THINKING.name)


class Essessey(Stenciled):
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
        if event.type in _PROSE:
            self.wire.emit(Event("content_block_start", _prose_start(event.index, event.type)))
            return
        block = block_from_start(event)
        block.is_json &= self.rich
        self.send(start_payload(event.index, block_kind(event.type).essessey_start(block)))

    def text_writer(self, index: int, type: str) -> Write:
        return self.wire.stencil(Event(DELTA, _empty_delta(index, type)))

    def on_block_stop(self, event: ContentBlockStop) -> None:
        self.wire.emit(Event("content_block_stop", _stop(event.index, event.incomplete)))

    def on_note(self, note: Note) -> None:
        if not isinstance(note, ProviderData) or (self.rich and is_needed_back(note)):
            self.send_extra(as_event(note))

    def send_extra(self, payload: Payload) -> None:
        """An event that the Go library does not have."""
        self.send(payload)

    def on_message_delta(self, event: MessageDelta) -> None:
        delta = {"stop_reason": event.stop_reason, "stop_sequence": None}
        self.send({"type": "message_delta", "delta": delta, "usage": self.usage(event), **self._usages(event.usages)})

    def usage(self, event: MessageDelta) -> Payload:
        return {"output_tokens": event.output_tokens}

    def _usages(self, usages: tuple[TokenUsage, ...]) -> Payload:
        return {"usages": [stored_fields(usage) for usage in usages]} if self.rich and usages else {}

    def on_message_stop(self, event: MessageStop) -> None:
        self.send({"type": "message_stop"})

    def on_error(self, event: MessageError) -> None:
        error = {"type": "api_error", "message": event.message}
        self.send({"type": "error", "error": error, **self._usages(event.usages)})


# These are the same in every stream, and encoding them is much of what a short one costs.
@lru_cache(maxsize=256, typed=True)
def _prose_start(index: int, type: str) -> bytes:
    return dumps(start_payload(index, block_kind(type).essessey_start(Block(index, type, ""))))


@lru_cache(maxsize=256, typed=True)
def _empty_delta(index: int, type: str) -> bytes:
    return dumps(delta_payload(index, block_kind(type).essessey_delta(type)))


@lru_cache(maxsize=256, typed=True)
def _stop(index: int, incomplete: bool) -> bytes:
    return dumps(stop_payload(index, incomplete=incomplete))


def start_payload(index: int, block: Payload) -> Payload:
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta_payload(index: int, delta: Payload) -> Payload:
    return {"type": "content_block_delta", "index": index, "delta": delta}


def stop_payload(index: int, *, incomplete: bool = False) -> Payload:
    return {"type": "content_block_stop", "index": index, **({"incomplete": True} if incomplete else {})}
