"""LangChain's messages to chunks: from a chat model's `stream`, or from LangGraph's `stream_mode="messages"`.

A graph may run several models at once. One of their messages is live, and the others wait until it has ended.
"""

from collections import deque
from collections.abc import Hashable, Mapping
from io import StringIO
from typing import Any

from ..._engine.pipeline import Operator
from ..._model.chunks import SIGNATURE, WHOLE_BLOCK, Chunk, EndBlock, Text, Thinking
from .._base.fields import Fields, as_fields, as_int, as_list, as_text
from .._base.open_blocks import BLOCK_OVERHEAD, KEPT_BLOCK
from .._base.provider import MAX_HELD, Provider
from .._base.provider_errors import unfinished_error
from ..finish_reasons import check_finish_reason, cut_off_reason

_AI_TYPES, _TOOL_TYPES = ("AIMessageChunk", "ai"), ("tool", "ToolMessageChunk")
_OTHER_TYPES = ("human", "system", "remove", "HumanMessageChunk", "SystemMessageChunk")
# Each integration passes on its provider's own finish reason, under that provider's own key.
_REASON_KEYS = (
    "finish_reason",
    "stop_reason",
    "stopReason",
    "done_reason",
    "normalized_finish_reason",
    "native_finish_reason",
)
_KEPT_REASONS = {same: same for same in ("stop_sequence", "pause_turn")}
# The blocks that repeat what `tool_call_chunks` or `tool_calls` has.
_CALL_BLOCKS = ("tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use", "function_call", "input_json_delta")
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
        return {**message, "lane": (as_fields(item[1]).get("langgraph_checkpoint_ns"), message.get("id"))}
    message = as_fields(item)
    if message.get("type") in _AI_TYPES and isinstance(message.get("content"), list) and not isinstance(item, Mapping):
        return {**message, "content": item.content_blocks}  # LangChain's standard blocks, whichever the provider
    return message


def _whole_calls(message: Fields) -> list[Fields]:
    """LangChain repairs the JSON of a call that was cut off into a smaller, valid object."""
    calls = [{**call, "args": call.get("args") or {}} for call in as_list(message.get("tool_calls"))]
    invalid = [{**call, "incomplete": not call.get("args")} for call in as_list(message.get("invalid_tool_calls"))]
    words = _reasons_in(as_fields(message.get("response_metadata"))) if calls and not invalid else []
    if any(map(cut_off_reason, words)):
        calls[-1]["incomplete"] = True
    return [{**call, "index": position} for position, call in enumerate(calls + invalid)]


def _reasons_in(metadata: Fields) -> list[str]:
    words = [metadata.get(name) for name in _REASON_KEYS] + [
        as_fields(metadata.get("incomplete_details")).get("reason")
    ]
    reasons = list(filter(None, map(as_text, words)))
    status = metadata.get("status")
    return reasons + (["failed"] if status == "failed" else ["max_tokens"] if status == "incomplete" else [])


def _blocks_in(content: object) -> list[Fields]:
    blocks = [content] if isinstance(content, str) else as_list(content)
    return [{"type": "text", "text": block} if isinstance(block, str) else as_fields(block) for block in blocks]


class LangChainProvider(Provider):
    name, operator_name = "langchain", "langchain_messages"
    item_to_mapping = staticmethod(_message_in)
    _is_one_response = False  # a graph goes on after a model has finished

    def __init__(self) -> None:
        self._live_lane: Hashable = None  # a lane is one model call within the graph
        self._is_streaming = False
        self._queued: dict[Hashable, deque[tuple[Fields, int]]] = {}
        self._id: object = None  # of the model's last message
        self._reason = ""
        self._refused = False
        self._message_counts: dict[str, int] = {}
        self._total_counts: dict[str, int] = {}
        self._reasoning_index: object = None  # the index of the last reasoning block
        self._server_call: tuple[Fields, StringIO] | None = None  # a call of the provider's own, in pieces

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        return "content" in item and item.get("type") in (*_AI_TYPES, *_TOOL_TYPES, *_OTHER_TYPES)

    def on_item(self, item: Fields) -> None:
        if as_text(item.get("type")) not in (*_AI_TYPES, *_TOOL_TYPES):
            return
        if self._is_streaming and item.get("lane") != self._live_lane:
            size = BLOCK_OVERHEAD + len(
                str([item.get(name) for name in ("content", "tool_calls", "additional_kwargs")])
            )
            self.hold(size, "What waits behind a message that is under way")
            self._queued.setdefault(item.get("lane"), deque()).append((item, size))
            return
        self._read_message(item)
        while self._queued and not self._is_streaming:
            self._read_next_lane()

    def on_end(self) -> None:
        while self._queued:
            if self._is_streaming:
                raise unfinished_error("One of the graph's messages never finished, so it is cut short. Ask again.")
            self._read_next_lane()
        if self.stop_reason and self._refused:
            self.stop_reason = "refusal"

    def _read_next_lane(self) -> None:
        for item, size in self._queued.pop(next(iter(self._queued))):
            self.hold(-size)
            self._read_message(item)

    def _read_message(self, message: Fields) -> None:
        if message["type"] in _TOOL_TYPES:
            self._read_tool_message(message)
            return
        extras, metadata = as_fields(message.get("additional_kwargs")), as_fields(message.get("response_metadata"))
        calls = as_list(message.get("tool_call_chunks")) or _whole_calls(message)
        has_content = bool(message.get("content") or calls or extras.get("reasoning_content") or extras.get("refusal"))
        if not self._is_streaming:
            if self._id is not None and (message.get("id") or "") != self._id and (has_content or "lane" in message):
                self._next_message()
            if has_content or self._id is None:
                self._is_streaming, self._live_lane, self.stop_reason = True, message.get("lane"), None
        self._id = message.get("id") or ""
        self.set_model(metadata.get("model_name") or metadata.get("model"))
        self._read_content(message.get("content"), extras)
        for call in map(as_fields, calls):
            key = call.get("id") if call.get("index") is None else call["index"]
            incomplete = bool(call.get("incomplete"))
            self.send_call(key, call.get("args"), call.get("id"), call.get("name"), incomplete=incomplete)
        self._read_usage(as_fields(message.get("usage_metadata")))
        self._read_stop_reason(metadata)
        if self._reason or message["type"] == "ai" or as_text(message.get("chunk_position")) == "last":
            self._flush_server_call()
            self._is_streaming, self.stop_reason = False, self._reason or "end_turn"

    def _next_message(self) -> None:
        self.next_response(send_finish=True)
        self.forget_calls()
        self._reason, self._message_counts, self._reasoning_index, self._refused = "", {}, None, False
        self.send(EndBlock())

    def _read_tool_message(self, message: Fields) -> None:
        content = message["content"]
        parts = _blocks_in(content)
        if all(part.get("type") == "text" for part in parts):
            content = "".join(as_text(part["text"]) for part in parts)
        self.send_tool_result(message["tool_call_id"], content, as_text(message.get("status")) == "error")
        self.stop_reason = None if self._is_streaming else "end_turn"

    def _read_content(self, content: object, extras: Fields) -> None:
        blocks = _blocks_in(content)
        kinds = [block.get("type") for block in blocks]  # a block may repeat what `extras` has
        if "reasoning" not in kinds and (thinking := as_text(extras.get("reasoning_content"))):
            self.send(Thinking(thinking))
        for block in blocks:
            self._read_block(block)
        if "refusal" not in kinds and (refusal := as_text(extras.get("refusal"))):
            self._refused = True
            self.send(Text(refusal))

    def _read_block(self, block: Fields) -> None:
        kind = as_text(block.get("type"))
        if kind == "non_standard" and as_fields(block.get("value")).get("type") in (*_CALL_BLOCKS, "refusal"):
            return self._read_block(block["value"])
        if kind == "server_tool_call_chunk":
            if self._server_call is None or block.get("id") not in (None, self._server_call[0].get("id")):
                self._flush_server_call()
                self._server_call = block, StringIO()
            return self.hold(self._server_call[1].write(as_text(block.get("args"))), KEPT_BLOCK)
        if block.get("text") != "":  # the empty content of a chunk that has only a piece of a call
            self._flush_server_call()
        if kind in ("text", "refusal"):
            self._refused |= kind == "refusal"
            if text := as_text(block.get(kind)):
                self.send(Text(text))
            for citation in as_list(block.get("annotations")):
                self.send_data("citation", citation)
                self.send_citation(citation)
        elif kind in ("reasoning", "thinking"):
            self._read_reasoning(block, as_text(block.get(kind)))
        elif kind not in _CALL_BLOCKS:
            self._read_other_block(kind, block)
        return None

    def _read_reasoning(self, block: Fields, text: str) -> None:
        if text:
            if self._reasoning_index not in (None, block.get("index")):
                self.send(EndBlock())
            self._reasoning_index = block.get("index")
            self.send(Thinking(text))
        if signature := as_text(block.get("signature") or as_fields(block.get("extras")).get("signature")):
            self.keep(SIGNATURE, signature)

    def _read_other_block(self, kind: str, block: Fields) -> None:
        if self.rich and kind == "server_tool_call":
            self.send_server_call(block.get("id") or self.server_call_id(), block["name"], block.get("args"))
        elif self.rich and kind == "server_tool_result":
            self.send_server_result(
                block["tool_call_id"], block.get("output", ""), as_text(block.get("status")) == "error"
            )
        elif self.rich and kind in _FILES and (block.get("base64") or block.get("url")):
            media_type = block.get("mime_type") or (None if kind == "file" else f"{kind}/*")
            self.send_file(media_type, block.get("base64"), block.get("url"))
        else:
            self.send(EndBlock())
            self.send_data(WHOLE_BLOCK, block)

    def _flush_server_call(self) -> None:
        if self._server_call:
            (start, arguments), self._server_call = self._server_call, None
            self.hold(-arguments.tell())
            self._read_other_block(
                "server_tool_call", {**start, "type": "server_tool_call", "args": arguments.getvalue()}
            )

    def _read_usage(self, usage: Fields) -> None:
        """LangChain's counts add up over a message's chunks."""
        input_details = as_fields(usage.get("input_token_details"))
        output_details = as_fields(usage.get("output_token_details"))
        given = {
            "input_tokens": usage.get("input_tokens"),
            "output_tokens": usage.get("output_tokens"),
            "cache_read_tokens": input_details.get("cache_read"),
            "cache_write_tokens": input_details.get("cache_creation"),
            "reasoning_tokens": output_details.get("reasoning"),
        }
        for name, count in given.items():
            for counts in () if count is None else (self._message_counts, self._total_counts):
                counts[name] = counts.get(name, 0) + (as_int(count) or 0)
        if usage:
            self.update_usage(
                self._total_counts.get("output_tokens"), self._total_counts.get("input_tokens"), **self._message_counts
            )

    def _read_stop_reason(self, metadata: Fields) -> None:
        for word in _reasons_in(metadata):
            check_finish_reason(word)
            if self._reason in ("", "end_turn"):
                self._reason = cut_off_reason(word) or _KEPT_REASONS.get(word.lower(), "end_turn")
        if sequence := metadata.get("stop_sequence"):
            self.send_data("stop_sequence", sequence)


def langchain_messages(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn a LangChain model's stream, or LangGraph's stream of messages, into chunks. Tool results come too."""
    return LangChainProvider.operator(max_held=max_held, rich=rich)
