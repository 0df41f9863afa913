"""The Anthropic Messages API. `ping`, and the extra events of the SDK's .stream() helper, are passed over."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from io import StringIO
from typing import Any

from ..._engine.pipeline import Operator
from ..._model.chunks import CUT_OFF_REASONS, SIGNATURE, WHOLE_BLOCK, Chunk, Text, Thinking
from ..._util.json import parse_object
from .._base.fields import Fields, fields, flag_of, list_of, plain, sum_of, text_of
from .._base.history import History, Message
from .._base.message_tracker import BLOCK_COST, KEPT_BLOCK, Ours, as_json
from .._base.provider import MAX_HELD
from .write_request import write_messages

_TYPES = ("message_start", "message_delta", "message_stop", "content_block_")
_CALL_FIELDS = ("type", "id", "name", "input")


class _Block:
    def __init__(self, start: dict[str, Any]) -> None:
        self.start, self.type = start, text_of(start["type"])
        self.grown: defaultdict[str, StringIO] = defaultdict(StringIO)
        self.size = BLOCK_COST + len(str(start))
        self.has_content = False
        self.citations: list[Any] = []  # they come ahead of their text, and wait for its first piece

    def whole(self) -> dict[str, Any]:
        whole = self.start | {name: text.getvalue() for name, text in self.grown.items()}
        if written := whole.pop("partial_json", ""):
            parsed = parse_object(written)
            whole["input"] = written if parsed is None else parsed
        return whole


class _Anthropic(Ours):
    name, _function = "anthropic", "anthropic_messages"

    def __init__(self) -> None:
        self._open: dict[object, _Block] = {}
        self._counts: dict[str, Any] = {}
        self._last_call: object = None
        self._in_block = False  # a text or call block of ours may be open

    @classmethod
    def write_messages(cls, history: History) -> list[Message]:
        return as_json(write_messages(history))

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        kind = item.get("type")
        return isinstance(kind, str) and (kind.startswith(_TYPES) or (kind == "message" and "stop_reason" in item))

    def on_item(self, item: Fields) -> None:
        match text_of(item.get("type")):
            case "content_block_delta":
                self._delta(item["index"], fields(item["delta"]), is_new=not flag_of(item.get("replayed")))
            case "content_block_start":
                self._start(item["index"], item["content_block"])
            case "content_block_stop":
                self._stop(item["index"], incomplete=flag_of(item.get("incomplete")))
            case "message_start":
                self._start_message(fields(item["message"]))
            case "message_delta":
                delta = fields(item["delta"])
                self._update(delta, item if item.get("usage") else delta)
            case "message_stop":
                self._update({}, item)
                self.stop_reason = self.stop_reason or "end_turn"
            case "message" if self.has_blocks and not self.is_another(item.get("id")):  # the whole of what was streamed
                self._update(item, item)
            case "message":
                self._start_message(item)

    def _start_message(self, message: Fields) -> None:
        self.start_message(message.get("id"))
        if not self.has_blocks:
            self.name_model(message.get("model"))
            if self._output.usage is None:  # so it is a new response
                self._counts, self._last_call = {}, None
            content, is_cut = list_of(message.get("content")), text_of(message.get("stop_reason")) in CUT_OFF_REASONS
            for position, block in enumerate(content, 1):
                self._start(("given", position), block)
                # What there is of a call that was cut off comes as a smaller, valid object.
                is_last_call = position == len(content) and self._last_call == ("given", position)
                self._stop(("given", position), incomplete=is_cut and is_last_call)
            self._update(message, message)

    def _update(self, message: Fields, with_usage: Fields) -> None:
        self._count(fields(with_usage.get("usage")))
        self.stop_reason = text_of(message.get("stop_reason")) or self.stop_reason
        for name in ("stop_details", "stop_sequence"):
            if message.get(name):
                self.data(name, message[name])
        if message.get("container"):
            self.keep("container", message["container"])

    def _count(self, usage: Fields) -> None:
        counts = self._counts = self._counts | {name: count for name, count in usage.items() if count is not None}
        # Anthropic counts cached input apart from the rest, and compaction apart from the answer.
        steps = map(fields, list_of(counts.get("iterations")))
        billed = [counts, *(step for step in steps if text_of(step["type"]) == "compaction")]

        def summed(*names: str) -> int | None:
            return sum_of(*(step.get(name) for step in billed for name in names))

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
        self.start_block(index)
        block = self._open[index] = _Block(start := dict(fields(plain(whole))))
        self.hold(block.size, KEPT_BLOCK)
        if block.type == "tool_use":
            self._in_block, self._last_call = True, index
            self.send_call(index, "", start.get("id"), start.get("name"))
            if more := {name: value for name, value in start.items() if value and name not in _CALL_FIELDS}:
                self.send_for_call(index, self.native("tool_call", more))
        elif block.type == "fallback" and self._last_call is not None:  # the model that refused gets no result
            self.send_call(self._last_call, incomplete=True)
            self._output.called, self._last_call = False, None
        elif block.type in ("text", "thinking"):
            block.citations += list_of(start.get("citations"))
            self._delta(index, {name: start.pop(name, None) for name in ("text", "thinking", "signature")})
            self._output.more = None

    def _delta(self, index: object, delta: Fields, *, is_new: bool = True) -> None:
        """What is not new was shown by the response that this one resumes. A call and a signature still need it."""
        block = self._open[index]
        text, thinking = text_of(delta.get("text")), text_of(delta.get("thinking"))
        arguments = text_of(delta.get("partial_json"))
        if block.type == "thinking":
            if is_new and (thinking or text):
                block.has_content, self._in_block = True, False
                self.send(Thinking(thinking or text))
                is_alone = delta.keys() <= {"type", "thinking"}
                self._output.more = partial(self._think_on, block) if is_alone else None
        elif block.type in ("text", "tool_use"):
            if is_new:
                self._say(block, text, thinking, delta.get("citation"))
            if arguments:
                if block.type == "text":
                    raise ValueError("arguments came for a block that is no call")
                block.has_content = True
                self.send_call(index, arguments)
            return
        for name, piece in delta.items():
            if name != "type" and (isinstance(piece, str) or (name == "signature" and text_of(piece))):
                self._grow(block, block.grown[name].write(piece))

    def _say(self, block: _Block, text: str, thinking: str, citation: object) -> None:
        """Some gateways put any kind of delta into the block that happens to be open."""
        if thinking:
            self.send(Thinking(thinking))
        if text:
            block.has_content |= block.type == "text"
            self._in_block = True
            self.send(Text(text))
            self._output.more = partial(_send_text, self._output.onward)
        elif citation:
            block.citations.append(citation)
            self._grow(block, len(str(citation)))
        if block.citations and block.has_content:
            self._send_citations(block)

    def _think_on(self, block: _Block, thinking: str) -> None:
        self.send(Thinking(thinking))
        self._grow(block, block.grown["thinking"].write(thinking))

    def _grow(self, block: _Block, size: int) -> None:
        block.size += size
        self.hold(size, KEPT_BLOCK)

    def _send_citations(self, block: _Block) -> None:
        for citation in block.citations:
            self.keep("citation", citation)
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
                self.send_call(index, incomplete=True)
            elif not block.has_content and block.start.get("input"):
                self.send_call(index, block.start["input"])
            elif not block.has_content:
                self.bare_call = index
        elif block.type == "tool_result":  # in a stream of our own
            content = block.start.get("content") or block.grown["text"].getvalue()
            self.answer(block.start["tool_use_id"], content, flag_of(block.start.get("is_error")))
        else:
            if self._in_block:
                self._in_block = False
                self.end_block()
            self._send_whole(block.whole(), incomplete)

    def _send_whole(self, whole: dict[str, Any], incomplete: bool) -> None:
        kind = whole["type"]
        if kind == "fallback":
            self.name_model(fields(whole.get("to")).get("model"))
        if kind == "thinking" and whole.get("signature") and not incomplete:
            self.keep(SIGNATURE, whole["signature"])
        if kind == "thinking" or incomplete:  # the first goes back by its signature, and the second not at all
            self.data(WHOLE_BLOCK, whole)
        elif self.rich and kind.endswith("_tool_use"):
            self.ran(whole["id"], whole["name"], whole.get("input"), self.native(WHOLE_BLOCK, whole))
        elif self.rich and kind.endswith("_tool_result"):
            self._send_result(whole)
        else:
            self.keep(WHOLE_BLOCK, whole)

    def _send_result(self, whole: dict[str, Any]) -> None:
        content = whole.get("content")
        failed = flag_of(whole.get("is_error")) or (
            isinstance(content, dict) and text_of(content.get("type")).endswith("_error")
        )
        found = content if whole["type"] == "web_search_tool_result" and isinstance(content, list) else []
        readable = [{name: value for name, value in page.items() if name != "encrypted_content"} for page in found]
        self.got(whole["tool_use_id"], readable or content, failed, self.native(WHOLE_BLOCK, whole))
        for page in found:
            self.cite(page)


def _send_text(send: Callable[[Text], object], text: str) -> None:
    send(Text(text))


def anthropic_messages(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn a Messages API stream into chunks. Blocks other than text and calls are also kept whole, to send back."""
    return _Anthropic.operator(max_held=max_held, rich=rich)
