"""The Anthropic Messages API. `ping`, and the extra events of the SDK's .stream() helper, are passed over."""

from collections import defaultdict
from functools import partial
from io import StringIO
from typing import Any

from .._chunks import SIGNATURE, WHOLE_BLOCK, Text, Thinking, ToolResult, absent_arguments
from .._engine.pipeline import Operator, Step
from .._engine.stage import Stage, Tail
from .._errors import require_positive
from .._json import parse_object
from .base import MAX_HELD, Provider
from .items import Fields, fields, plain

_BLOCK_COST = 1024  # so that empty blocks left open count against max_held too
_HELD = "A block that is kept to be sent back"
_CALL_FIELDS = ("type", "id", "name", "input")


class _Block:
    def __init__(self, start: dict[str, Any]) -> None:
        self.start, self.type = start, start["type"]
        self.grown: defaultdict[str, StringIO] = defaultdict(StringIO)
        self.size = _BLOCK_COST + len(str(start))
        self.has_content = False
        self.citations: list[Any] = []  # they come ahead of their text, and wait for its first piece

    def whole(self) -> dict[str, Any]:
        whole = self.start | {name: text.getvalue() for name, text in self.grown.items()}
        if written := whole.pop("partial_json", ""):
            parsed = parse_object(written)
            whole["input"] = written if parsed is None else parsed
        return whole


class _Anthropic(Provider):
    format = "anthropic"

    def __init__(self, rich: bool, max_held: int, out: Stage | Tail) -> None:
        super().__init__(rich, max_held, out)
        self._open: dict[object, _Block] = {}
        self._counts: dict[str, Any] = {}
        self._in_block = False  # a text or call block of ours may be open
        # A call that stopped with no arguments. Only a later block shows that it was not cut off.
        self._bare_call: object = None

    def take(self, item: Fields) -> None:
        match item.get("type"):
            case "content_block_delta":
                self._delta(item["index"], fields(item["delta"]))
            case "content_block_start":
                self._start(item["index"], item["content_block"])
            case "content_block_stop":
                self._stop(item["index"], incomplete=bool(item.get("incomplete")))
            case "message_start":
                message = fields(item["message"])
                self.model = message.get("model")
                for position, block in enumerate(message.get("content") or ()):
                    self._start(("given", position), block)
                    self._stop(("given", position))
                self._update(message, message)
            case "message_delta":
                self._update(fields(item["delta"]), item)
            case "message_stop":
                self.reason = self.reason or "end_turn"

    def _update(self, message: Fields, with_usage: Fields) -> None:
        self._count(fields(with_usage.get("usage")))
        if reason := message.get("stop_reason"):
            self.reason = str(reason)
        for name in ("stop_details", "stop_sequence"):
            if message.get(name):
                self.data(name, message[name])
        if message.get("container"):
            self.send(self.native("container", message["container"]))

    def _count(self, usage: Fields) -> None:
        counts = self._counts = self._counts | {name: count for name, count in usage.items() if count is not None}
        # Anthropic counts cached input apart from the rest, and compaction apart from the answer.
        steps = [counts, *(step for step in map(fields, counts.get("iterations", ())) if step["type"] == "compaction")]

        def summed(*names: str) -> int | None:
            given = [step[name] for step in steps for name in names if step.get(name) is not None]
            return sum(given) if given else None

        self.usage(
            usage.get("output_tokens"),
            usage.get("input_tokens"),
            input_tokens=summed("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
            output_tokens=summed("output_tokens"),
            cache_read_tokens=summed("cache_read_input_tokens"),
            cache_write_tokens=summed("cache_creation_input_tokens"),
            reasoning_tokens=fields(counts.get("output_tokens_details")).get("thinking_tokens"),
        )

    def _start(self, index: object, whole: Any) -> None:
        self._stop(index)
        if self._bare_call is not None:
            self.call(self._bare_call, absent_arguments(cut_off=False))
            self._bare_call = None
        block = self._open[index] = _Block(start := dict(plain(whole)))
        self.hold(block.size, _HELD)
        if block.type == "tool_use":
            self._in_block = True
            self.call(index, "", start.get("id"), start.get("name"))
            if more := {name: value for name, value in start.items() if value and name not in _CALL_FIELDS}:
                self.send_for_call(index, self.native("tool_call", more))
        elif block.type in ("text", "thinking"):
            block.citations += start.get("citations") or ()
            self._delta(index, {name: start.pop(name, None) for name in ("text", "thinking", "signature")})

    def _delta(self, index: object, delta: Fields) -> None:
        block = self._open[index]
        if block.type == "text":
            if text := delta.get("text"):
                block.has_content = self._in_block = True
                self.send(Text(text))
            elif citation := delta.get("citation"):
                block.citations.append(citation)
                self._grow(block, len(str(citation)))
            if block.citations and block.has_content:
                self._send_citations(block)
        elif block.type == "tool_use":
            if delta.get("partial_json"):
                block.has_content = True
                self.call(index, delta["partial_json"])
        else:
            if block.type == "thinking" and (thinking := delta.get("thinking") or delta.get("text")):
                block.has_content, self._in_block = True, False
                self.send(Thinking(thinking))
            for name, piece in delta.items():
                if name != "type" and isinstance(piece, str):
                    self._grow(block, block.grown[name].write(piece))

    def _grow(self, block: _Block, size: int) -> None:
        block.size += size
        self.hold(size, _HELD)

    def _send_citations(self, block: _Block) -> None:
        for citation in block.citations:
            self.send(self.native("citation", citation))
            self.cite(citation)
        block.citations.clear()

    def _stop(self, index: object, *, incomplete: bool = False) -> None:
        if (block := self._open.pop(index, None)) is None:
            return
        self.hold(-block.size)
        if block.type == "text":
            self._send_citations(block)
        elif block.type == "tool_use":
            if incomplete:
                self.call(index, incomplete=True)
            elif not block.has_content and block.start.get("input"):
                self.call(index, block.start["input"])
            elif not block.has_content:
                self._bare_call = index
        elif block.type == "tool_result":  # in a stream of our own
            self.called = False
            content = block.start.get("content") or block.grown["text"].getvalue()
            self.send(ToolResult(block.start["tool_use_id"], content, bool(block.start.get("is_error"))))
        else:
            if self._in_block:
                self._in_block = False
                self.end_block()
            self._send_whole(block.whole(), incomplete)

    def _send_whole(self, whole: dict[str, Any], incomplete: bool) -> None:
        kind = whole["type"]
        if kind == "fallback":
            self.model = fields(whole.get("to")).get("model") or self.model
        if kind == "thinking" and whole.get("signature") and not incomplete:
            self.send(self.native(SIGNATURE, whole["signature"]))
        if kind == "thinking" or incomplete:  # the first goes back by its signature, and the second not at all
            self.data(WHOLE_BLOCK, whole)
        elif self.rich and kind.endswith("_tool_use"):
            self.ran(whole["id"], whole["name"], whole.get("input"), self.native(WHOLE_BLOCK, whole))
        elif self.rich and kind.endswith("_tool_result"):
            self._send_result(whole)
        else:
            self.send(self.native(WHOLE_BLOCK, whole))

    def _send_result(self, whole: dict[str, Any]) -> None:
        content = whole.get("content")
        failed = whole.get("is_error") or (isinstance(content, dict) and str(content.get("type")).endswith("_error"))
        found = content if whole["type"] == "web_search_tool_result" and isinstance(content, list) else []
        readable = [{name: value for name, value in page.items() if name != "encrypted_content"} for page in found]
        self.got(whole["tool_use_id"], readable or content, bool(failed), self.native(WHOLE_BLOCK, whole))
        for page in found:
            self.cite(page)


def anthropic_messages(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Any]:
    """Turn a Messages API stream into chunks. Blocks other than text and calls are also kept whole, to send back."""
    require_positive(max_held=max_held)
    return Operator(Step("anthropic_messages", partial(_Anthropic, rich, max_held)))
