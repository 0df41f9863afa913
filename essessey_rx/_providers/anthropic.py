"""The Anthropic Messages API. `ping`, and the extra events of the SDK's .stream() helper, are passed over."""

from collections import defaultdict
from functools import partial
from io import StringIO
from typing import Any

from .._chunks import WHOLE_BLOCK, Text, Thinking, ToolResult
from .._engine.pipeline import Operator, Step
from .._engine.stage import Stage, Tail
from .._errors import MIB, over_limit, require_positive
from .._json import parse_object
from .base import Provider
from .items import Fields, fields, plain

_BLOCK_COST = 1024  # so that empty blocks left open count against max_held too


class _Block:
    def __init__(self, start: dict[str, Any]) -> None:
        self.start, self.type = start, start["type"]
        self.grown: defaultdict[str, StringIO] = defaultdict(StringIO)
        self.size = _BLOCK_COST + len(str(start))
        self.has_input = False


class _Anthropic(Provider):
    format = "anthropic"

    def __init__(self, max_held: int, out: Stage | Tail) -> None:
        super().__init__(out)
        self._open: dict[object, _Block] = {}
        self._limit, self._held = max_held, 0
        # A call that stopped with no arguments. Only a later block shows that it was not cut off.
        self._bare_call: object = None

    def take(self, item: Fields) -> None:
        match item.get("type"):
            case "content_block_delta":
                self._delta(item["index"], fields(item["delta"]))
            case "content_block_start":
                self._start(item["index"], item["content_block"])
            case "content_block_stop":
                self._stop(item["index"])
            case "message_start":
                message = fields(item["message"])
                for position, block in enumerate(message.get("content") or ()):
                    self._start(("given", position), block)
                    self._stop(("given", position))
                self._update(message, message)
            case "message_delta":
                self._update(fields(item["delta"]), item)
            case "message_stop":
                self.reason = self.reason or "end_turn"
        if self._held > self._limit:
            raise over_limit("A block that is kept to be sent back", "max_held", self._limit, "anthropic_messages()")

    def _update(self, message: Fields, with_usage: Fields) -> None:
        usage = fields(with_usage.get("usage"))
        self.usage(usage.get("output_tokens"), usage.get("input_tokens"))
        if reason := message.get("stop_reason"):
            self.reason = str(reason)
        for name in ("stop_details", "stop_sequence", "container"):
            if message.get(name):
                self.data(name, message[name])

    def _start(self, index: object, whole: Any) -> None:
        self._stop(index)
        if self._bare_call is not None:
            self.call(self._bare_call, "{}")
            self._bare_call = None
        block = self._open[index] = _Block(start := dict(plain(whole)))
        self._held += block.size
        if block.type == "tool_use":
            self.call(index, "", start.get("id"), start.get("name"))
        elif block.type in ("text", "thinking"):
            self._delta(index, {name: start.pop(name, None) for name in ("text", "thinking", "signature")})
            for citation in start.get("citations") or ():
                self.data("citation", citation)

    def _delta(self, index: object, delta: Fields) -> None:
        block = self._open[index]
        if delta.get("citation"):
            self.data("citation", delta["citation"])
        elif block.type == "text":
            if delta.get("text"):
                self.send(Text(delta["text"]))
        elif block.type == "tool_use":
            if delta.get("partial_json"):
                block.has_input = True
                self.call(index, delta["partial_json"])
        else:
            if block.type == "thinking" and (thinking := delta.get("thinking") or delta.get("text")):
                self.send(Thinking(thinking))
            for name, piece in delta.items():
                if name != "type" and isinstance(piece, str):
                    block.size += block.grown[name].write(piece)
                    self._held += len(piece)

    def _stop(self, index: object) -> None:
        if (block := self._open.pop(index, None)) is None:
            return
        self._held -= block.size
        if block.type == "tool_use":
            if not block.has_input and block.start.get("input"):
                self.call(index, block.start["input"])
            elif not block.has_input:
                self._bare_call = index
        elif block.type == "tool_result":  # in a stream of our own
            self.called = False
            content = block.start.get("content") or block.grown["text"].getvalue()
            self.send(ToolResult(block.start["tool_use_id"], content, bool(block.start.get("is_error"))))
        elif block.type != "text":
            whole = block.start | {name: text.getvalue() for name, text in block.grown.items()}
            if written := whole.pop("partial_json", ""):
                parsed = parse_object(written)
                whole["input"] = written if parsed is None else parsed
            if block.type == "thinking" and whole.get("signature"):
                self.data("signature", whole["signature"])
            self.data(WHOLE_BLOCK, whole)


def anthropic_messages(*, max_held: int = 64 * MIB) -> Operator[Any]:
    """Turn a Messages API stream into chunks. Blocks other than text and calls are also kept whole, to send back."""
    require_positive(max_held=max_held)
    return Operator(Step("anthropic_messages", partial(_Anthropic, max_held)))
