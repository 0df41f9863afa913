"""A stream in the essessey dialect, or in the anthropic dialect that extends it, read back to events and a Turn."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..._model.chunks import (
    SIGNATURE,
    WHOLE_BLOCK,
    EndBlock,
    Finish,
    Note,
    ProviderData,
    RichOutput,
    TokenUsage,
    default_arguments,
)
from ..._model.events import (
    Block,
    BlockEvent,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Ping,
    ProtocolEvent,
    start_event,
)
from ..._model.kinds import LIBRARY_KEY, NOTES, PROVIDER_CALL, PROVIDER_RESULT, TOOL_RESULT, TOOL_USE, block_kind
from ..._model.notes import checked_note
from ..._model.transcript import Transcript
from ..._model.turn import Turn
from ..._util.errors import PipelineError, ProtocolError, rule_error
from ..._util.json import json_text, loads
from ..._util.json_node import JsonNode
from .._base.fields import citation_from

PAYLOAD_ERRORS = (ValueError, KeyError, TypeError, AttributeError, OverflowError, ProtocolError)
_ANTHROPIC = "anthropic"
_ALREADY_DECODED = ProtocolEvent | Note | Finish | RichOutput | EndBlock
_NOTE_TYPES = {kind.name: note for note, kind in NOTES.items()}


def reassemble(events: Iterable[Any], *, partial: bool = False) -> Turn:
    """Build a Turn from Events, WebSocket frames, NATS messages or payloads. A ProtocolError names any broken rule.

    With `partial`, the stream may stop anywhere.
    """
    if isinstance(events, str | bytes):
        raise PipelineError("reassemble() takes events. For an SSE body, pass `body | decode_sse()`.")
    reader = Reassembler()
    for event in events:
        reader.read(event)
    transcript = reader.transcript
    turn = transcript.turn()
    if reader.count and not (turn.blocks or transcript.started or transcript.ending or transcript.ended or partial):
        raise ProtocolError("No event is of the essessey or anthropic dialect. Convert the stream to one of them.")
    if not (partial or transcript.ended):
        if transcript.open:
            raise rule_error(2, f"it ends while block {transcript.open.index} is open")
        if transcript.started or transcript.ending:
            raise rule_error(5, "it ends without message_stop or error")
    _check_result_order(turn.blocks)
    return turn


class Reassembler:
    """Adds one event at a time to a Transcript, and checks the rules of the protocol."""

    def __init__(self) -> None:
        self.transcript = Transcript()
        self.count = 0
        self._has_content = False
        self._unnumbered = 0  # blocks that came without an index
        self._app_call_ids: set[str] = set()  # the anthropic dialect sends their results as the provider's own

    def read(self, item: Any) -> None:
        self.count += 1
        try:
            items = [item] if isinstance(item, _ALREADY_DECODED) else events_from_payload(_payload(item))
        except PAYLOAD_ERRORS as error:
            raise ProtocolError(
                f"Event {self.count} is not a JSON event of the essessey or anthropic dialect. "
                "Convert the stream to one of them."
            ) from error
        for each in items:
            self._add(each)

    def _add(self, item: Any) -> None:
        transcript, block = self.transcript, self.transcript.open
        if isinstance(item, ContentBlockStart) and item.type == TOOL_USE.name:
            self._app_call_ids.add(item.id)
        elif (
            isinstance(item, ContentBlockStart) and item.type == PROVIDER_RESULT.name and item.id in self._app_call_ids
        ):
            item = replace(item, type=TOOL_RESULT.name)
        elif isinstance(item, Block):
            index, self._unnumbered = transcript.next_index or 0, self._unnumbered + 1
            for event in start_event(item, index), ContentBlockDelta(index, "", item.text), ContentBlockStop(index):
                transcript.add(event)
            return
        if self._unnumbered and isinstance(item, BlockEvent):
            item = replace(item, index=item.index + self._unnumbered)
        if isinstance(item, ContentBlockStop) and block and block.type == PROVIDER_CALL.name:
            transcript.text.write("" if transcript.text.tell() else default_arguments(cut_off=item.incomplete))
        transcript.add(checked_note(item) if type(item) in NOTES else item)
        if isinstance(item, ContentBlockStop) and block and not self._has_content:
            raise rule_error(3, f"{block.type} block {block.index} has no content")
        if isinstance(item, ContentBlockStart | ContentBlockDelta):
            self._has_content = isinstance(item, ContentBlockDelta) or not block_kind(item.type).is_prose


def _payload(item: Any) -> Any:
    item = getattr(item, "data", item)
    payload = item if isinstance(item, Mapping) else loads(item)
    is_websocket_frame = isinstance(payload, Mapping) and "type" not in payload and "event" in payload
    return payload.get("data") if is_websocket_frame else payload


def _check_result_order(blocks: list[Block]) -> None:
    calls: dict[str, int] = {}
    last_answered = -1
    for block in blocks:
        if block.type == TOOL_USE.name:
            calls[block.id] = block.index
        if block.type != TOOL_RESULT.name:
            last_answered = -1
        elif block.id in calls:
            if calls[block.id] < last_answered:
                raise rule_error(4, f"the result in block {block.index} is out of call order")
            last_answered = calls[block.id]


def events_from_payload(payload: Any) -> list[Any]:
    """Raises one of PAYLOAD_ERRORS. A Block in the result came whole from the anthropic dialect, with no index."""
    match payload.get("type") if isinstance(payload, Mapping) else None:
        case "message_start":
            message = payload["message"]
            return [MessageStart(*(str(message.get(name) or "") for name in ("id", "stream_id", "model")))]
        case "content_block_start":
            return _read_block_start(_index(payload), payload["content_block"])
        case "content_block_delta":
            return _read_delta(_index(payload), payload["delta"])
        case "content_block_stop":
            return [ContentBlockStop(_index(payload), incomplete=payload.get("incomplete") is True)]
        case "message_delta":
            usage, reason = payload.get("usage") or {}, str(payload["delta"]["stop_reason"] or "")
            tokens = int(usage.get("output_tokens") or 0)
            return [
                MessageDelta(reason, tokens, _node(usage)["input_tokens"].expect(int, None), usages=_usages(payload))
            ]
        case "message_stop":
            return [MessageStop()]
        case "error":
            return [MessageError(str(payload["error"]["message"]), usages=_usages(payload))]
        case str(name):
            return _read_extra(payload.get("event") if name == "ping" else name, payload)
    return [Ping()]


def _node(value: Any) -> JsonNode:
    return JsonNode(value, "event", "")


def _index(payload: Mapping[str, Any]) -> int:
    return _node(payload)["index"].expect(int)  # type: ignore[no-any-return]


def _read_extra(name: Any, payload: Mapping[str, Any]) -> list[Any]:
    """Event names are an open set, and an application may have published one of these with fields of its own."""
    try:
        if name == "block":
            return [_node(payload)["block"].to_dataclass(Block)]
        note: Any = _node(payload).to_dataclass(_NOTE_TYPES[name])
        if isinstance(note, ProviderData):
            note.call = _node(payload)["call"].expect(str, None)
        return [checked_note(note)] if payload.keys() & vars(type(note))["__slots__"] else [Ping()]
    except PAYLOAD_ERRORS:
        return [Ping()]


def _usages(payload: Mapping[str, Any]) -> tuple[TokenUsage, ...]:
    return tuple(usage.to_dataclass(TokenUsage) for usage in _node(payload)["usages"])


def _read_block_start(index: int, block: Mapping[str, Any]) -> list[Any]:
    type = wire_type = str(block["type"])
    if type.endswith("_tool_use") and "id" in block:
        type = (TOOL_USE if block.get("server_name") == LIBRARY_KEY else PROVIDER_CALL).name
    elif type.endswith("_tool_result") and "tool_use_id" in block:
        type = PROVIDER_RESULT.name
    id, name = str(block.get("id") or block.get("tool_use_id") or ""), str(block.get("name") or "")
    start = ContentBlockStart(index, type, id, name, bool(block.get("is_error")))
    start.media_type, start.is_json = str(block.get("media_type") or ""), bool(block.get("is_json"))
    items: list[Any] = [start]
    content = _text(block) or block.get("url") or block.get("content") or block.get("input")
    if wire_type == "mcp_tool_use" and type == TOOL_USE.name:
        content = json_text(block["input"])
    elif wire_type == "mcp_tool_result" and isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    if content:
        start.is_json |= block_kind(type).is_result and not isinstance(content, str)
        items.append(ContentBlockDelta(index, "", content if isinstance(content, str) else json_text(content)))
    if wire_type in ("redacted_thinking", "compaction") or (type != wire_type and not wire_type.startswith("mcp_")):
        items.append(ProviderData(WHOLE_BLOCK, dict(block), format=_ANTHROPIC))
    return items


def _read_delta(index: int, delta: Mapping[str, Any]) -> list[Any]:
    items: list[Any] = [ContentBlockDelta(index, "", _text(delta))]
    if signature := delta.get("signature"):
        items.append(ProviderData(SIGNATURE, signature))
    elif citation := delta.get("citation"):
        items += [ProviderData("citation", citation, format=_ANTHROPIC), citation_from(citation)]
    return items


def _text(fields: Mapping[str, Any]) -> str:
    return _node(fields.get("text") or fields.get("thinking") or fields.get("partial_json")).text("")
