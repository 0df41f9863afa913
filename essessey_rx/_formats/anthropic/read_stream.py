"""A Messages API stream to chunks. `ping`, and the extra events of the SDK's .stream() helper, are passed over."""

from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from io import StringIO
from typing import Any

from ..._engine.pipeline import Operator
from ..._model.chunks import CUT_OFF_REASONS, SIGNATURE, WHOLE_BLOCK, Chunk, EndBlock, TokenUsage
from ..._model.results import PARTS_TYPE, parse_parts
from ..._model.usage import by_model
from ..._util.json import loads_writable, parse_object, rough_size
from .._base.fields import Fields, as_bool, as_fields, as_list, as_plain, as_text, sum_counts
from .._base.message_tracker import MessageTracker
from .._base.open_blocks import BlockBuffer, OpenBlocks
from .._base.provider import MAX_HELD, Provider

_EVENT_TYPES = ("message_start", "message_delta", "message_stop", "content_block_")
_CALL_FIELDS = ("type", "id", "name", "input")


class _Block(BlockBuffer):
    def __init__(self, start: Any) -> None:
        self.start = dict(as_fields(as_plain(start)))
        self.type = as_text(self.start["type"])
        self.deltas: defaultdict[str, StringIO] = defaultdict(StringIO)  # joined, by the name of their field
        self.citations: list[Any] = []  # they come ahead of their text, and wait for its first piece

    def whole(self) -> dict[str, Any]:
        whole = self.start | {name: text.getvalue() for name, text in self.deltas.items()}
        if arguments := whole.pop("partial_json", ""):
            whole["input"] = arguments if parse_object(arguments) is None else loads_writable(arguments)
        return whole


class AnthropicProvider(Provider):
    name, operator_name = "anthropic", "anthropic_messages"
    item_to_mapping = staticmethod(as_fields)

    def __init__(self) -> None:
        self._message = MessageTracker(self)
        self._blocks = OpenBlocks(self, self._message, _Block, self._on_stop)
        self._counts: dict[str, Any] = {}
        self._last_call: Hashable = None
        self._in_block = False  # whether a text or call block may be open downstream

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        kind = item.get("type")
        is_whole = kind == "message" and ("stop_reason" in item or isinstance(item.get("content"), list))
        return is_whole or (isinstance(kind, str) and kind.startswith(_EVENT_TYPES))

    def on_item(self, item: Fields) -> None:
        match as_text(item.get("type")):
            case "content_block_delta":
                self._read_delta(item["index"], as_fields(item["delta"]), is_new=not as_bool(item.get("replayed")))
            case "content_block_start":
                self._start_block(item["index"], item["content_block"])
            case "content_block_stop":
                self._blocks.stop(item["index"], incomplete=as_bool(item.get("incomplete")))
            case "message_start":
                self._start_message(as_fields(item["message"]))
            case "message_delta":
                delta = as_fields(item["delta"])
                self._read_message_fields(delta, item if item.get("usage") else delta)
            case "message_stop":
                self._read_message_fields({}, item)
                self.stop_reason = self.stop_reason or "end_turn"
            case "message" if self._message.has_blocks and not self._message.is_next_response(item.get("id")):
                self._read_message_fields(item, item)  # it only repeats what was streamed
            case "message":
                self._start_message(item)
                self.stop_reason = self.stop_reason or ("end_turn" if item.get("content") else None)

    def _start_message(self, message: Fields) -> None:
        if self._message.start(message.get("id")):
            self._counts, self._last_call = {}, None
        if not self._message.has_blocks:
            self.set_model(message.get("model"))
            content = as_list(message.get("content"))
            is_cut_off = as_text(message.get("stop_reason")) in CUT_OFF_REASONS
            for position, block in enumerate(content, 1):
                self._start_block(("given", position), block)
                # What there is of a call that was cut off comes as a smaller, valid object.
                is_last_call = position == len(content) and self._last_call == ("given", position)
                self._blocks.stop(("given", position), incomplete=is_cut_off and is_last_call)
            self._read_message_fields(message, message)

    def _read_message_fields(self, message: Fields, with_usage: Fields) -> None:
        self.stop_reason = as_text(message.get("stop_reason")) or self.stop_reason
        self._read_usage(as_fields(with_usage.get("usage")))
        for name in ("stop_details", "stop_sequence"):
            if message.get(name):
                self.send_data(name, message[name])
        if message.get("container"):
            self.keep("container", message["container"])

    def _read_usage(self, usage: Fields) -> None:
        if not usage:
            return
        earlier = self._counts
        counts = self._counts = earlier | {name: count for name, count in usage.items() if count is not None}
        steps = _steps(counts)
        reported = counts if steps and self._send_other_models_usage(steps, _steps(earlier)) else usage
        self.update_usage(
            reported.get("output_tokens"),
            reported.get("input_tokens"),
            **_totals([counts, *(step for step in steps if step["type"] == "compaction")]),
            reasoning_tokens=as_fields(counts.get("output_tokens_details")).get("thinking_tokens"),
        )

    def _send_other_models_usage(self, steps: list[Fields], earlier: list[Fields]) -> bool:
        """Each report lists the earlier steps again. Returns whether there were new ones."""
        new = _other_models_steps(steps)[len(_other_models_steps(earlier)) :]
        for usage in by_model([TokenUsage(**_totals([step]), model=step["model"]) for step in new]):
            self._output.send_other_usage(usage)
        return bool(new)

    def _start_block(self, index: Hashable, whole: Any) -> None:
        block = self._blocks.start(index, whole)
        self._blocks.grow(block, rough_size(start := block.start))
        if block.type == "tool_use":
            self._in_block, self._last_call = True, index
            self.send_call(index, "", start.get("id"), start.get("name"))
            if extra_fields := {name: value for name, value in start.items() if value and name not in _CALL_FIELDS}:
                self.send_call_data(index, self.native_data("tool_call", extra_fields))
        elif block.type == "fallback" and self._last_call is not None:  # the model that refused gets no result
            self.send_call(self._last_call, incomplete=True)
            self.forget_calls()
            self._last_call = None
        elif block.type in ("text", "thinking"):
            block.citations += as_list(start.get("citations"))
            first = {name: start.pop(name, None) for name in ("text", "thinking", "signature")}
            if block.type == "thinking" or any(first.values()):
                self._read_delta(index, first)
                self._withdraw_shortcut()

    def _read_delta(self, index: Hashable, delta: Fields, *, is_new: bool = True) -> None:
        """A delta that is not new was shown by the response that this one resumes, but its block still needs it."""
        block = self._blocks.by_index[index]
        text, thinking = as_text(delta.get("text")), as_text(delta.get("thinking"))
        arguments = as_text(delta.get("partial_json"))
        is_alone = len(delta) - ("type" in delta) == 1
        if block.type == "thinking":
            if is_new and (thinking or text):
                block.has_content, self._in_block = True, False
                self._send_thinking(thinking or text)
                if thinking and is_alone:
                    self._offer_shortcut(thinking, partial(self._add_thinking, block))
        elif block.type in ("text", "tool_use"):
            if is_new:
                self._send_text(block, text, thinking, delta.get("citation"))
            if arguments:
                if block.type == "text":
                    raise ValueError("arguments came for a block that is no call")
                block.has_content = True
                self._send_fragment(index, arguments)
                if is_alone and not block.citations:
                    self._offer_shortcut(arguments, partial(self._send_fragment, index))
            return
        elif arguments and is_alone:
            self._offer_shortcut(arguments, partial(self._buffer, block, "partial_json"), chunks=0)
        for name, piece in delta.items():
            if name != "type" and (isinstance(piece, str) or (name == "signature" and as_text(piece))):
                self._buffer(block, name, piece)

    def _send_text(self, block: _Block, text: str, thinking: str, citation: object) -> None:
        """Some gateways put any kind of delta into the block that happens to be open."""
        if thinking:
            self._send_thinking(thinking)
        if text:
            block.has_content |= block.type == "text"
            self._in_block = True
            self._send_answer(text)
            self._offer_shortcut(text, self._send_answer)
        elif citation:
            block.citations.append(citation)
            self._blocks.grow(block, rough_size(citation))
        if block.citations and block.has_content:
            self._send_citations(block)

    def _add_thinking(self, block: _Block, thinking: str) -> None:
        self._send_thinking(thinking)
        self._buffer(block, "thinking", thinking)

    def _buffer(self, block: _Block, name: str, piece: str) -> None:
        self._blocks.grow(block, block.deltas[name].write(piece))

    def _send_citations(self, block: _Block) -> None:
        for citation in block.citations:
            self.keep("citation", citation)
            self.send_citation(citation)
        block.citations.clear()

    def _on_stop(self, index: Hashable, block: _Block) -> None:
        if block.type == "text":
            self._send_citations(block)
        elif block.type == "tool_use":
            if block.incomplete:
                self.send_call(index, incomplete=True)
            elif not block.has_content and block.start.get("input"):
                self.send_call(index, block.start["input"])
            elif not block.has_content:
                self._message.empty_call = index
        elif block.type == "tool_result":  # in a stream of this library's anthropic dialect
            content = block.start.get("content") or block.deltas["text"].getvalue()
            if block.start.get("media_type") == PARTS_TYPE:
                content = parse_parts(as_text(content)) or content
            self.send_tool_result(block.start["tool_use_id"], content, as_bool(block.start.get("is_error")))
        else:
            if self._in_block:
                self._in_block = False
                self.send(EndBlock())
            self._send_whole(block.whole(), block.incomplete)

    def _send_whole(self, whole: dict[str, Any], incomplete: bool) -> None:
        kind = whole["type"]
        if kind == "fallback":
            self.set_model(as_fields(whole.get("to")).get("model"))
        if kind == "thinking" and whole.get("signature") and not incomplete:
            self.keep(SIGNATURE, whole["signature"])
        if kind == "thinking" or incomplete:  # thinking goes back by its signature, and a cut block never does
            self.send_data(WHOLE_BLOCK, whole)
        elif self.rich and kind.endswith("_tool_use"):
            self.send_server_call(whole["id"], whole["name"], whole.get("input"), self.native_data(WHOLE_BLOCK, whole))
        elif self.rich and kind.endswith("_tool_result"):
            self._send_result(whole)
        else:
            self.keep(WHOLE_BLOCK, whole)

    def _send_result(self, whole: dict[str, Any]) -> None:
        content = whole.get("content")
        failed = as_bool(whole.get("is_error")) or (
            isinstance(content, dict) and as_text(content.get("type")).endswith("_error")
        )
        pages = content if whole["type"] == "web_search_tool_result" and isinstance(content, list) else []
        readable = [{name: value for name, value in page.items() if name != "encrypted_content"} for page in pages]
        self.send_server_result(whole["tool_use_id"], readable or content, failed, self.native_data(WHOLE_BLOCK, whole))
        for page in pages:
            self.send_citation(page)


def _steps(usage: Fields) -> list[Fields]:
    """Compaction, and what other models did, are counted only here."""
    steps = map(as_fields, as_list(usage.get("iterations")))
    return [{**step, "type": as_text(step["type"]), "model": as_text(step.get("model")) or None} for step in steps]


def _other_models_steps(steps: list[Fields]) -> list[Fields]:
    """Those of an advisor, and of each model that declined before a fallback answered."""
    fallback = next((step["model"] for step in steps if step["type"] == "fallback_message"), None)
    return [
        step
        for step in steps
        if step["type"] == "advisor_message"
        or (step["type"] == "message" and fallback and step["model"] not in (None, fallback))
    ]


def _totals(steps: list[Fields]) -> dict[str, Any]:
    """Anthropic counts cached input apart from the rest."""

    def summed(*names: str) -> int | None:
        return sum_counts(*[step.get(name) for step in steps for name in names])

    return {
        "input_tokens": summed("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        "output_tokens": summed("output_tokens"),
        "cache_read_tokens": summed("cache_read_input_tokens"),
        "cache_write_tokens": summed("cache_creation_input_tokens"),
    }


def anthropic_messages(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn a Messages API stream into chunks. Blocks other than text and calls are also kept whole, to send back."""
    return AnthropicProvider.operator(max_held=max_held, rich=rich)
