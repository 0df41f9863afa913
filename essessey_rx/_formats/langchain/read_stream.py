"""LangChain's messages: from a chat model's `stream`, or from LangGraph's `stream_mode="messages"`.

A graph may run several models at once. One of their messages is live, and the others wait until it has ended.
"""

from collections import deque
from collections.abc import Hashable, Mapping
from io import StringIO
from typing import Any

from ..._engine.pipeline import Operator
from ..._model.chunks import CUT_OFF_REASONS, SIGNATURE, WHOLE_BLOCK, Chunk, Text, Thinking
from ..._util.errors import ProviderError
from .._base.fields import Fields, fields, list_of, number_of, text_of
from .._base.message_tracker import BLOCK_COST, KEPT_BLOCK, Ours
from .._base.provider import MAX_HELD
from .._base.provider_errors import FAILED_REASONS, failed_with

_MODELS, _TOOLS = ("AIMessageChunk", "ai"), ("tool", "ToolMessageChunk")
_OTHERS = ("human", "system", "remove", "HumanMessageChunk", "SystemMessageChunk")
# Each integration passes on its provider's own word, under that provider's own name.
_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "normalized_finish_reason")
_REFUSALS = (
    "refusal content_filter content_filtered guardrail_intervened sensitive safety recitation language blocklist "
    "prohibited_content spii model_armor image_safety image_prohibited_content image_recitation"
)
_REASONS = {
    **dict.fromkeys(["length", "max_tokens", "max_output_tokens", "model_length"], "max_tokens"),
    **dict.fromkeys(_REFUSALS.split(), "refusal"),
    **{same: same for same in ("stop_sequence", "pause_turn", "model_context_window_exceeded")},
}
# The blocks that say again what `tool_call_chunks` or `tool_calls` has.
_CALLS = ("tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use", "function_call", "input_json_delta")
_FILES = ("image", "audio", "video", "file")


def _message_in(item: Any) -> Fields:
    """A graph gives `(message, metadata)`, and may put a namespace, a mode or both in front of that."""
    if isinstance(item, Mapping) and "data" in item:
        return _message_in(item["data"]) if "ns" not in item or item["type"] == "messages" else {}
    if isinstance(item, tuple | list):
        if isinstance(item[-2], str):
            return _message_in(item[-1]) if item[-2] == "messages" else {}
        if isinstance(item[0], tuple | list):
            return _message_in(item[-1])
        message = _message_in(item[0])
        return {**message, "lane": (fields(item[1]).get("langgraph_checkpoint_ns"), message.get("id"))}
    message = fields(item)
    if message.get("type") in _MODELS and isinstance(message.get("content"), list) and not isinstance(item, Mapping):
        return {**message, "content": item.content_blocks}  # in LangChain's own words, whoever the provider is
    return message


def _whole_calls(message: Fields) -> list[Fields]:
    """LangChain mends the JSON of a call that was cut off into a smaller, valid object."""
    calls = [{**call, "args": call.get("args") or {}} for call in list_of(message.get("tool_calls"))]
    invalid = [{**call, "incomplete": not call.get("args")} for call in list_of(message.get("invalid_tool_calls"))]
    words = _reasons_in(fields(message.get("response_metadata"))) if calls and not invalid else []
    if any(_REASONS.get(word.lower()) in CUT_OFF_REASONS for word in words):
        calls[-1]["incomplete"] = True
    return [{**call, "index": position} for position, call in enumerate(calls + invalid)]


def _reasons_in(about: Fields) -> list[str]:
    words = [about.get(name) for name in _REASON_KEYS] + [fields(about.get("incomplete_details")).get("reason")]
    return [*filter(None, map(text_of, words)), *["failed"] * (about.get("status") == "failed")]


def _blocks_in(content: object) -> list[Fields]:
    blocks = [content] if isinstance(content, str) else list_of(content)
    return [{"type": "text", "text": block} if isinstance(block, str) else fields(block) for block in blocks]


class _LangChain(Ours):
    name, _function = "langchain", "langchain_messages"
    _fields = staticmethod(_message_in)

    def __init__(self) -> None:
        self._live: Hashable = None  # the lane of the message that is under way
        self._is_under_way = False
        self._waiting: dict[Hashable, deque[tuple[Fields, int]]] = {}
        self._id: object = None  # of the model's last message
        self._reason = ""
        self._counts: dict[str, int] = {}  # of that message
        self._totals: dict[str, int] = {}
        self._reasoning: object = None  # the index of the last reasoning block
        self._running: tuple[Fields, StringIO] | None = None  # a call of the provider's own, in pieces

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        return "content" in item and item.get("type") in (*_MODELS, *_TOOLS, *_OTHERS)

    def on_item(self, item: Fields) -> None:
        if text_of(item.get("type")) not in (*_MODELS, *_TOOLS):
            return
        if self._is_under_way and item.get("lane") != self._live:
            size = BLOCK_COST + len(str([item.get(name) for name in ("content", "tool_calls", "additional_kwargs")]))
            self.hold(size, "What waits behind a message that is under way")
            self._waiting.setdefault(item.get("lane"), deque()).append((item, size))
            return
        self._take(item)
        while self._waiting and not self._is_under_way:
            self._take_lane()

    def on_end(self) -> None:
        while self._waiting:
            if self._is_under_way:
                raise ProviderError("One of the graph's messages never finished, so it is cut short. Ask again.")
            self._take_lane()
        super().on_end()

    def _take_lane(self) -> None:
        for item, size in self._waiting.pop(next(iter(self._waiting))):
            self.hold(-size)
            self._take(item)

    def _take(self, message: Fields) -> None:
        if message["type"] in _TOOLS:
            self._result(message)
            return
        more, about = fields(message.get("additional_kwargs")), fields(message.get("response_metadata"))
        calls = list_of(message.get("tool_call_chunks")) or _whole_calls(message)
        has_content = bool(message.get("content") or calls or more.get("reasoning_content") or more.get("refusal"))
        if not self._is_under_way:
            if self._id is not None and (message.get("id") or "") != self._id and (has_content or "lane" in message):
                self._next_message()
            if has_content or self._id is None:
                self._is_under_way, self._live, self.stop_reason = True, message.get("lane"), None
        self._id = message.get("id") or ""
        self.name_model(about.get("model_name") or about.get("model"))
        self._say(message.get("content"), more)
        for call in map(fields, calls):
            key = call.get("id") if call.get("index") is None else call["index"]
            incomplete = bool(call.get("incomplete"))
            self.send_call(key, call.get("args"), call.get("id"), call.get("name"), incomplete=incomplete)
        self._count(fields(message.get("usage_metadata")))
        self._note_reason(about)
        if self._reason or message["type"] == "ai" or text_of(message.get("chunk_position")) == "last":
            self._send_running()
            self._is_under_way, self.stop_reason = False, self._reason or "end_turn"

    def _next_message(self) -> None:
        self._output.finish(self.stop_reason, self.model)
        self._output.next_response()
        self._output.called = False
        self._reason, self._counts, self._reasoning, self.refused = "", {}, None, False
        self.end_block()

    def _result(self, message: Fields) -> None:
        content = message["content"]
        parts = _blocks_in(content)
        if all(part.get("type") == "text" for part in parts):
            content = "".join(text_of(part["text"]) for part in parts)
        self.answer(message["tool_call_id"], content, text_of(message.get("status")) == "error")
        self.stop_reason = None if self._is_under_way else "end_turn"

    def _say(self, content: object, more: Fields) -> None:
        blocks = _blocks_in(content)
        kinds = [block.get("type") for block in blocks]  # a block may say again what `more` has
        if "reasoning" not in kinds and (thinking := text_of(more.get("reasoning_content"))):
            self.send(Thinking(thinking))
        for block in blocks:
            self._block(block)
        if "refusal" not in kinds and (refusal := text_of(more.get("refusal"))):
            self.refused = True
            self.send(Text(refusal))

    def _block(self, block: Fields) -> None:
        kind = text_of(block.get("type"))
        if kind == "non_standard" and fields(block.get("value")).get("type") in (*_CALLS, "refusal"):
            return self._block(block["value"])
        if kind == "server_tool_call_chunk":
            if self._running is None or block.get("id") not in (None, self._running[0].get("id")):
                self._send_running()
                self._running = block, StringIO()
            return self.hold(self._running[1].write(text_of(block.get("args"))), KEPT_BLOCK)
        if block.get("text") != "":  # the empty content of a chunk that has only a piece of a call
            self._send_running()
        if kind in ("text", "refusal"):
            self.refused |= kind == "refusal"
            if text := text_of(block.get(kind)):
                self.send(Text(text))
            for citation in list_of(block.get("annotations")):
                self.data("citation", citation)
                self.cite(citation)
        elif kind in ("reasoning", "thinking"):
            self._think(block, text_of(block.get(kind)))
        elif kind not in _CALLS:
            self._other(kind, block)
        return None

    def _think(self, block: Fields, text: str) -> None:
        if text:
            if self._reasoning not in (None, block.get("index")):
                self.end_block()
            self._reasoning = block.get("index")
            self.send(Thinking(text))
        if signature := text_of(block.get("signature") or fields(block.get("extras")).get("signature")):
            self.keep(SIGNATURE, signature)

    def _other(self, kind: str, block: Fields) -> None:
        if self.rich and kind == "server_tool_call":
            self.ran(block.get("id") or self.made_up_id(self._output.sent), block["name"], block.get("args"))
        elif self.rich and kind == "server_tool_result":
            self.got(block["tool_call_id"], block.get("output", ""), text_of(block.get("status")) == "error")
        elif self.rich and kind in _FILES and (block.get("base64") or block.get("url")):
            media_type = block.get("mime_type") or (None if kind == "file" else f"{kind}/*")
            self.file(media_type, block.get("base64"), block.get("url"))
        else:
            self.end_block()
            self.data(WHOLE_BLOCK, block)

    def _send_running(self) -> None:
        if self._running:
            (start, arguments), self._running = self._running, None
            self.hold(-arguments.tell())
            self._other("server_tool_call", {**start, "type": "server_tool_call", "args": arguments.getvalue()})

    def _count(self, usage: Fields) -> None:
        """LangChain's counts add up over a message's chunks."""
        cached, spent = fields(usage.get("input_token_details")), fields(usage.get("output_token_details"))
        given = {
            "input_tokens": usage.get("input_tokens"),
            "output_tokens": usage.get("output_tokens"),
            "cache_read_tokens": cached.get("cache_read"),
            "cache_write_tokens": cached.get("cache_creation"),
            "reasoning_tokens": spent.get("reasoning"),
        }
        for name, count in given.items():
            for counts in () if count is None else (self._counts, self._totals):
                counts[name] = counts.get(name, 0) + (number_of(count) or 0)
        if usage:
            self.usage(self._totals.get("output_tokens"), self._totals.get("input_tokens"), **self._counts)

    def _note_reason(self, about: Fields) -> None:
        for word in _reasons_in(about):
            if word.lower() in (*FAILED_REASONS, "failed") or word.lower().startswith("malformed_"):
                raise failed_with(word)
            if self._reason in ("", "end_turn"):
                self._reason = _REASONS.get(word.lower(), "end_turn")


def langchain_messages(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn a LangChain model's stream, or LangGraph's stream of messages, into chunks. Tool results come too."""
    return _LangChain.operator(max_held=max_held, rich=rich)
