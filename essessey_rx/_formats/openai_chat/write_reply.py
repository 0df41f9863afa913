"""The answer to a client of Chat Completions, as that API would give it.

Thinking is in `reasoning_content`, as most other servers have it. Seals are in OpenRouter's `reasoning_details`.
"""

from io import StringIO

from ..._model.chunks import UNFINISHED_REASONS, Citation, ProviderData, TokenUsage
from ..._model.events import DONE, Block, Write
from ..._model.kinds import THINKING, TOOL_USE
from ..._util.json import without_none
from .._base.call_ids import OWN_ID
from .._base.failures import Failure
from .._base.payloads import Payload
from .._base.posted_request import posted_request_of
from .._base.reply_dialect import Item, ReplyDialect
from .._base.seals import seal
from .shared_fields import custom_input, error_body
from .write_stream import TEXT_FIELDS, Completion, OpenAiChatDialect, usage_payload


class OpenAiChatReply(ReplyDialect):
    format = "openai-chat"
    names_events, keep_alive = False, OpenAiChatDialect.keep_alive
    error_body = staticmethod(error_body)

    def start(self, id: str, model: str) -> None:
        self._completion = Completion(id, model)
        body = posted_request_of(self.request).body
        self._has_functions = bool(body["functions"].value and not body["tools"].value)  # the older form of tools
        self._wants_usage_apart = bool(body["stream_options"]["include_usage"].value)
        self._indexes: dict[object, int] = {}  # of the calls
        self._seals: list[str] = []
        self._own_fields: dict[Item, Payload] = {}
        self._send_delta({"role": "assistant", "content": ""})

    def _send_delta(self, delta: Payload) -> None:
        self.send(self._completion.chunk(delta))

    def _call_delta(self, key: object, **fields: object) -> Payload:
        index = self._indexes.setdefault(key, len(self._indexes))
        return (
            {"function_call": fields["function"]}
            if self._has_functions
            else {"tool_calls": [{"index": index, **fields}]}
        )

    def open_item(self, item: Item) -> Write:
        if item.kind is not TOOL_USE:
            return self.stencil(self._completion.chunk({TEXT_FIELDS[item.kind]: ""}))
        if self._has_functions and self._indexes:  # that form has room for one call
            return len
        if item.tool.get("custom"):  # its input is a string inside the arguments
            return len
        function = {"name": item.name, "arguments": ""}
        self._send_delta(self._call_delta(item, id=item.id, type="function", function=function))
        return self.stencil(self._completion.chunk(self._call_delta(item, function={"arguments": ""})))

    def close_item(self, item: Item) -> None:
        if item.kind is THINKING and item.data:
            self._seals.append(seal(item.data, item.text.getvalue()))
        elif item.tool.get("custom"):
            custom = {"name": item.name, "input": custom_input(item.text.getvalue())}
            self._send_delta(self._call_delta(item, id=item.id, type="custom", custom=custom))

    def seal_late(self, data: list[Payload]) -> None:
        self._seals.append(seal(data))

    def wants_empty_thoughts(self) -> bool:
        return True  # here they are in nobody's way

    def take_native(self, note: ProviderData, item: Item | None) -> bool:
        if note.kind == "tool_call" and not note.format and isinstance(note.data, dict) and note.data.get("custom"):
            fields = without_none(**{name: note.data.get(name) for name in ("id", "type", "custom")})
            self.has_content = True
            self._send_delta(self._call_delta(note.data.get("index", fields.get("id")), **fields))
        elif note.format != self.format:
            return False
        elif (note.kind, note.data) == ("reasoning_field", "reasoning_content"):
            if not (item and item.text.tell()):  # DeepSeek wants it back even if it was empty
                self._send_delta({"reasoning_content": ""})
        elif note.kind == "tool_call" and item and note.data.get("extra_content") and not self._has_functions:
            self._own_fields[item] = {"extra_content": note.data["extra_content"]}  # clients that know Gemini keep it
            return False
        else:
            return note.kind == OWN_ID
        return True

    def send_image(self, block: Block) -> bool:
        self.send(self._completion.image_chunk(block.text))
        return True

    def cite(self, citation: Citation) -> None:
        if citation.url:
            self._completion.cite(citation)

    def finish(self, reason: str, usage: TokenUsage, stop_sequence: str | None) -> None:
        for item, fields in self._own_fields.items():
            self._send_delta(self._call_delta(item, **fields))
        # Each list goes once and whole, since the SDKs do not add them up alike.
        details = [{"type": "reasoning.encrypted", "data": each, "index": at} for at, each in enumerate(self._seals)]
        annotations = [*self._completion.annotations.values()]
        if lists := without_none(reasoning_details=details or None, annotations=annotations or None):
            self._send_delta(lists)
        if reason in UNFINISHED_REASONS:
            reason = "content_filter" if reason == "refusal" else "length"
        elif len(self._indexes) > len(self.withdrawn):
            reason = "function_call" if self._has_functions else "tool_calls"
        else:
            reason = "stop"
        counts = {"usage": usage_payload(usage) or usage_payload(TokenUsage(0, 0))}
        # A client that has not asked for a chunk of usage may expect a choice in each.
        self.send(self._completion.chunk({}, reason) | ({} if self._wants_usage_apart else counts))
        if self._wants_usage_apart:
            self.send(self._completion.envelope | {"choices": []} | counts)
        self.send(DONE)

    def fail(self, failure: Failure) -> None:
        self.send(error_body(failure))

    def whole_reply(self, payloads: list[Payload]) -> Payload:
        choices = [choice for payload in payloads for choice in payload["choices"]]
        message: Payload = {}
        for choice in choices:
            _add_delta(message, choice["delta"])
        message = _finished(message)
        calls = [call for call in message.pop("tool_calls", ()) if call.get("id") not in self.withdrawn]
        message |= without_none(tool_calls=[{k: v for k, v in call.items() if k != "index"} for call in calls] or None)
        message |= {"content": message["content"] or (None if self._indexes else ""), "refusal": None}
        choice = {"index": 0, "message": message, "finish_reason": choices[-1]["finish_reason"], "logprobs": None}
        whole = {"object": "chat.completion", "choices": [choice], "usage": payloads[-1]["usage"]}
        return self._completion.envelope | whole


def _add_delta(whole: Payload, delta: Payload) -> None:
    for key, value in delta.items():
        if key == "tool_calls":
            for fragment in value:
                calls = whole.setdefault(key, [])
                calls += [{}] if fragment["index"] == len(calls) else []
                _add_delta(calls[fragment["index"]], fragment)
        elif key in ("function", "function_call", "custom"):
            _add_delta(whole.setdefault(key, {}), value)
        elif key in ("content", "reasoning_content", "arguments", "input"):
            whole.setdefault(key, StringIO()).write(value or "")
        elif value is not None:
            whole[key] = whole.get(key, []) + value if isinstance(value, list) else value


def _finished(value: Payload) -> Payload:
    def finished(each: object) -> object:
        if isinstance(each, list):
            return [*map(finished, each)]
        return each.getvalue() if isinstance(each, StringIO) else _finished(each) if isinstance(each, dict) else each

    return {key: finished(each) for key, each in value.items()}
