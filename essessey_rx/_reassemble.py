"""Reads essessey or anthropic events back into a Turn."""

from collections.abc import Iterable, Mapping
from typing import Any

from ._errors import PipelineError, ProtocolError
from ._events import (
    Block,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Ping,
    ProtocolEvent,
)
from ._json import exact_text, loads
from ._turn import Transcript, Turn, broken_rule


def reassemble(events: Iterable[Any], *, partial: bool = False) -> Turn:
    """Add up Events, WebSocket frames, NATS messages or payloads. Raises ProtocolError, naming the rule broken.

    With `partial`, the stream may stop anywhere.
    """
    if isinstance(events, str | bytes):
        raise PipelineError("reassemble() takes events. For an SSE body, pass `body | decode_sse()`.")
    reader = Reader()
    for event in events:
        reader.read(event)
    transcript = reader.transcript
    turn = transcript.turn()
    if reader.count and not (turn.blocks or transcript.started or transcript.ending or transcript.ended or partial):
        raise ProtocolError("No event is of the essessey or anthropic dialect. Convert the stream to one of them.")
    if not (partial or transcript.ended):
        if transcript.open:
            raise broken_rule(2, f"it ends while block {transcript.open.index} is open")
        if transcript.started or transcript.ending:
            raise broken_rule(5, "it ends without message_stop or error")
    _check_result_order(turn.blocks)
    return turn


class Reader:
    def __init__(self) -> None:
        self.transcript = Transcript()
        self.count = 0
        self._has_content = False

    def read(self, item: Any) -> None:
        self.count += 1
        try:
            for event in [item] if isinstance(item, ProtocolEvent) else _parse(_payload(item)):
                block = self.transcript.open
                self.transcript.add(event)
                if isinstance(event, ContentBlockStop) and block and not self._has_content:
                    raise broken_rule(3, f"{block.type} block {block.index} has no content")
                if isinstance(event, ContentBlockStart | ContentBlockDelta):
                    self._has_content = isinstance(event, ContentBlockDelta) or event.type not in ("text", "thinking")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ProtocolError(
                f"Event {self.count} is not a JSON event of the essessey or anthropic dialect. "
                "Convert the stream to one of them."
            ) from error


def _payload(item: Any) -> Any:
    item = getattr(item, "data", item)
    payload = item if isinstance(item, Mapping) else loads(item)
    is_websocket_frame = isinstance(payload, Mapping) and "type" not in payload and "event" in payload
    return payload.get("data") if is_websocket_frame else payload


def _parse(payload: Any) -> list[ProtocolEvent]:
    match payload.get("type") if isinstance(payload, Mapping) else None:
        case "message_start":
            return [MessageStart(payload["message"].get("id", ""))]
        case "content_block_start":
            return _start(payload["index"], payload["content_block"])
        case "content_block_delta":
            return [ContentBlockDelta(payload["index"], "", _text(payload["delta"]))]
        case "content_block_stop":
            return [ContentBlockStop(payload["index"])]
        case "message_delta":
            usage = payload.get("usage") or {}
            tokens = int(usage.get("output_tokens") or 0)
            return [MessageDelta(str(payload["delta"]["stop_reason"] or ""), tokens, usage.get("input_tokens"))]
        case "message_stop":
            return [MessageStop()]
        case "error":
            return [MessageError(str(payload["error"]["message"]))]
    return [Ping()]  # event names are an open set


def _start(index: int, block: Mapping[str, Any]) -> list[ProtocolEvent]:
    id, name = str(block.get("id") or block.get("tool_use_id") or ""), str(block.get("name") or "")
    events: list[ProtocolEvent] = [ContentBlockStart(index, str(block["type"]), id, name, bool(block.get("is_error")))]
    if content := _text(block) or block.get("content") or block.get("input"):
        events.append(ContentBlockDelta(index, "", content if isinstance(content, str) else exact_text(content)))
    return events


def _text(fields: Mapping[str, Any]) -> Any:
    return fields.get("text") or fields.get("thinking") or fields.get("partial_json") or ""


def _check_result_order(blocks: list[Block]) -> None:
    calls: dict[str, int] = {}
    last_answered = -1
    for block in blocks:
        if block.type == "tool_use":
            calls[block.id] = block.index
        if block.type != "tool_result":
            last_answered = -1
        elif block.id in calls:
            if calls[block.id] < last_answered:
                raise broken_rule(4, f"the result in block {block.index} is out of call order")
            last_answered = calls[block.id]
