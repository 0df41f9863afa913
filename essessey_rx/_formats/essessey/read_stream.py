"""The essessey and anthropic dialects, read back: a payload to the protocol events and notes that it holds."""

from collections.abc import Mapping
from typing import Any

from ..._model.chunks import SIGNATURE, WHOLE_BLOCK, ProviderData, TokenUsage
from ..._model.events import (
    Block,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Ping,
)
from ..._model.kinds import LIBRARY_KEY, NOTES, PROVIDER_CALL, PROVIDER_RESULT, TOOL_USE, block_kind
from ..._model.notes import checked_note
from ..._util.errors import ProtocolError
from ..._util.json import json_text
from ..._util.json_node import JsonNode
from .._base.fields import citation_from

UNREADABLE = (ValueError, KeyError, TypeError, AttributeError, OverflowError, ProtocolError)
_ANTHROPIC = "anthropic"
_NOTE_TYPES = {kind.name: note for note, kind in NOTES.items()}


def items_in(payload: Any) -> list[Any]:
    """Raises one of UNREADABLE. A Block is one that the anthropic dialect sent whole, with no index of the wire's."""
    match payload.get("type") if isinstance(payload, Mapping) else None:
        case "message_start":
            message = payload["message"]
            return [MessageStart(*(str(message.get(name) or "") for name in ("id", "stream_id", "model")))]
        case "content_block_start":
            return _start(_index(payload), payload["content_block"])
        case "content_block_delta":
            return _delta(_index(payload), payload["delta"])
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
            return _extra(payload.get("event") if name == "ping" else name, payload)
    return [Ping()]


def _node(value: Any) -> JsonNode:
    return JsonNode(value, "event", "")


def _index(payload: Mapping[str, Any]) -> int:
    return _node(payload)["index"].expect(int)  # type: ignore[no-any-return]


def _extra(name: Any, payload: Mapping[str, Any]) -> list[Any]:
    """Event names are an open set, and an application may have published one of these with fields of its own."""
    try:
        if name == "block":
            return [_node(payload)["block"].build(Block)]
        note: Any = _node(payload).build(_NOTE_TYPES[name])
        if isinstance(note, ProviderData):
            note.call = _node(payload)["call"].expect(str, None)
        return [checked_note(note)] if payload.keys() & vars(type(note))["__slots__"] else [Ping()]
    except UNREADABLE:
        return [Ping()]


def _usages(payload: Mapping[str, Any]) -> tuple[TokenUsage, ...]:
    return tuple(usage.build(TokenUsage) for usage in _node(payload)["usages"])


def _start(index: int, block: Mapping[str, Any]) -> list[Any]:
    type = theirs = str(block["type"])
    if type.endswith("_tool_use") and "id" in block:
        type = (TOOL_USE if block.get("server_name") == LIBRARY_KEY else PROVIDER_CALL).name
    elif type.endswith("_tool_result") and "tool_use_id" in block:
        type = PROVIDER_RESULT.name
    id, name = str(block.get("id") or block.get("tool_use_id") or ""), str(block.get("name") or "")
    start = ContentBlockStart(index, type, id, name, bool(block.get("is_error")))
    start.media_type, start.is_json = str(block.get("media_type") or ""), bool(block.get("is_json"))
    items: list[Any] = [start]
    content = _text(block) or block.get("url") or block.get("content") or block.get("input")
    if theirs == "mcp_tool_use" and type == TOOL_USE.name:
        content = json_text(block["input"])
    elif theirs == "mcp_tool_result" and isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    if content:
        start.is_json |= block_kind(type).is_result and not isinstance(content, str)
        items.append(ContentBlockDelta(index, "", content if isinstance(content, str) else json_text(content)))
    if theirs in ("redacted_thinking", "compaction") or (type != theirs and not theirs.startswith("mcp_")):
        items.append(ProviderData(WHOLE_BLOCK, dict(block), format=_ANTHROPIC))
    return items


def _delta(index: int, delta: Mapping[str, Any]) -> list[Any]:
    items: list[Any] = [ContentBlockDelta(index, "", _text(delta))]
    if signature := delta.get("signature"):
        items.append(ProviderData(SIGNATURE, signature))
    elif citation := delta.get("citation"):
        items += [ProviderData("citation", citation, format=_ANTHROPIC), citation_from(citation)]
    return items


def _text(fields: Mapping[str, Any]) -> str:
    return _node(fields.get("text") or fields.get("thinking") or fields.get("partial_json")).text("")
