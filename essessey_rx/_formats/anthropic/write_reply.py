"""The answer to a client of the Messages API, as that API would give it."""

from ..._model.chunks import (
    SIGNATURE,
    UNFINISHED_REASONS,
    WHOLE_BLOCK,
    Citation,
    ProviderData,
    StopReason,
    TokenUsage,
    arguments_text,
)
from ..._model.events import Block, Write
from ..._model.kinds import TEXT, THINKING, TOOL_USE
from ..._util.json import loads_writable, parse_object
from .._base.failures import Failure
from .._base.fields import citation_from
from .._base.payloads import Payload
from .._base.reply_dialect import Item, ReplyDialect
from .._base.seals import seal
from ..essessey.write_stream import delta_payload, start_payload, stop_payload
from .write_stream import usage_payload

_ERROR_TYPES = {
    **dict.fromkeys([400, 422], "invalid_request_error"),
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    **dict.fromkeys([408, 504], "timeout_error"),
    **dict.fromkeys([503, 529], "overloaded_error"),
}
_TOO_LONG = "prompt is too long"
_REASONS = {*StopReason, "pause_turn", "compaction", "model_context_window_exceeded", "schema_enforcement_failed"}
_TEXT_FIELDS = {TEXT: "text", THINKING: "thinking", TOOL_USE: "partial_json"}
_MESSAGE_FIELDS = ("container", "stop_details")


class AnthropicReply(ReplyDialect):
    format = "anthropic"
    keep_alive = b'event: ping\ndata: {"type":"ping"}\n\n'

    def start(self, id: str, model: str) -> None:
        self._index = -1
        self._call_fields: Payload = {}  # of the call that is about to open
        self._message_fields: Payload = {}
        self._citations: list[Payload] = []  # of the text that is about to open
        self._native_citation: Citation | None = None  # the last, which follows again in our own form
        message: Payload = {"id": id, "type": "message", "role": "assistant", "content": [], "model": model}
        message |= {"stop_reason": None, "stop_sequence": None, "usage": {"input_tokens": 0, "output_tokens": 0}}
        self.send({"type": "message_start", "message": message})

    def _start_block(self, block: Payload) -> None:
        self._index += 1
        self.send(start_payload(self._index, block))

    def open_item(self, item: Item) -> Write:
        field = _TEXT_FIELDS[item.kind]
        if item.kind is TOOL_USE:
            own, self._call_fields = self._call_fields, {}
            self._start_block({"type": "tool_use", "id": item.id, "name": item.name, "input": {}} | own)
        else:
            self._start_block({"type": field, field: ""} | ({"signature": ""} if item.kind is THINKING else {}))
        kind = "input_json" if item.kind is TOOL_USE else field
        return self.stencil(delta_payload(self._index, {"type": f"{kind}_delta", field: ""}))

    def close_item(self, item: Item) -> None:
        if item.kind is THINKING:
            self.send(delta_payload(self._index, {"type": "signature_delta", "signature": self._signature(item.data)}))
        while item.kind is TEXT and self._citations:
            self.send(delta_payload(self._index, {"type": "citations_delta", "citation": self._citations.pop(0)}))
        self.send(stop_payload(self._index))

    def _signature(self, data: list[Payload]) -> str:
        """Claude's own goes as it is, so the client can take its conversation straight to Anthropic."""
        if len(data) == 1 and data[0]["kind"] == SIGNATURE and data[0]["format"] in (self.format, ""):
            return seal(data) if "binding" in data[0] else data[0]["data"]
        return seal(data)

    def take_native(self, note: ProviderData, item: Item | None) -> bool:
        if note.kind == "stop_details" and isinstance(note.data, dict) and note.data.get("type") == "refusal":
            self._message_fields[note.kind] = note.data
        if note.format != self.format or note.kind == SIGNATURE:
            return False
        if note.kind in _MESSAGE_FIELDS:
            self._message_fields[note.kind] = note.data
        elif note.kind == "tool_call" and item and item.write is None:
            self._call_fields = note.data
        elif note.kind == "citation":
            self._citations.append(note.data)
            self._native_citation = citation_from(note.data)
        elif note.kind == WHOLE_BLOCK:
            self._send_whole(note.data)
        return True

    def _send_whole(self, block: Payload) -> None:
        self.end_item()
        self.has_content = True
        self._start_block(block | {"input": {}} if "input" in block else block)
        if "input" in block:  # some clients read it only from the deltas
            arguments = arguments_text(block["input"])
            self.send(delta_payload(self._index, {"type": "input_json_delta", "partial_json": arguments}))
        self.send(stop_payload(self._index))

    def send_image(self, block: Block) -> bool:
        return False

    def cite(self, citation: Citation) -> None:
        if citation.url and citation != self._native_citation and self.item and self.item.kind is TEXT:
            cited = {"url": citation.url, "title": citation.title, "cited_text": citation.quote, "encrypted_index": ""}
            self._citations.append({"type": "web_search_result_location", **cited})

    def finish(self, reason: str, usage: TokenUsage, stop_sequence: str | None) -> None:
        reason = reason if reason in _REASONS else "max_tokens" if reason in UNFINISHED_REASONS else "end_turn"
        delta = {"stop_reason": reason, "stop_sequence": stop_sequence if reason == "stop_sequence" else None}
        self.send({"type": "message_delta", "delta": delta | self._message_fields, "usage": usage_payload(usage)})
        self.send({"type": "message_stop"})

    def fail(self, failure: Failure) -> None:
        self.send(self.error_body(failure))

    @staticmethod
    def error_body(failure: Failure) -> Payload:
        needs_its_words = failure.is_too_long and _TOO_LONG not in failure.message
        message = f"{_TOO_LONG}: {failure.message}" if needs_its_words else failure.message
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(failure.status, "api_error"), "message": message}}

    def whole_reply(self, payloads: list[Payload]) -> Payload:
        (start, *events, ending, _), texts = payloads, dict[tuple[int, str], list[str]]()
        blocks = [event["content_block"] for event in events if "content_block" in event]
        for index, delta in ((event["index"], event["delta"]) for event in events if "delta" in event):
            [name] = delta.keys() - {"type"}
            texts.setdefault((index, name), []).append(delta[name])
        for (index, name), pieces in texts.items():
            if name == "partial_json":
                blocks[index]["input"] = _input_of("".join(pieces))
            else:
                blocks[index] |= {"citations": pieces} if name == "citation" else {name: "".join(pieces)}
        blocks = [block for block in blocks if block.get("id") not in self.withdrawn]
        first_call = next((at for at, block in enumerate(blocks) if block["type"] == "tool_use"), None)
        if first_call is not None and blocks[-1].get("thinking") == "":  # programs look for a call in the last block
            blocks.insert(first_call, blocks.pop())
        usage = start["message"]["usage"] | ending["usage"]
        return start["message"] | ending["delta"] | {"content": blocks, "usage": usage}  # type: ignore[no-any-return]


def _input_of(arguments: str) -> Payload:
    """It must be an object. This is the form that Anthropic suggests for arguments that are not one."""
    return {"INVALID_JSON": arguments} if parse_object(arguments) is None else loads_writable(arguments)
