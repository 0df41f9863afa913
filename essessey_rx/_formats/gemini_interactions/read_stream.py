"""An Interactions API stream to chunks."""

import re
from collections.abc import Hashable
from io import BytesIO, StringIO
from typing import Any

from ..._engine.pipeline import Operator
from ..._model.chunks import SIGNATURE, Chunk, EndBlock, Text, Thinking, ToolResult
from ..._model.files import base64_bytes
from ..._util.json import rough_size, without_none
from .._base.fields import Fields, as_bool, as_fields, as_int, as_list, as_plain, as_text, sum_counts
from .._base.message_tracker import MessageTracker
from .._base.open_blocks import BlockBuffer, OpenBlocks
from .._base.provider import MAX_HELD, Provider
from .._base.provider_errors import finish_reason_error, reported_error

_REASONS = {
    **dict.fromkeys(["completed", "requires_action", "idle"], "end_turn"),
    **dict.fromkeys(["incomplete", "budget_exceeded", "requires_continuation"], "max_tokens"),
}
MEDIA_TYPES = ("image", "audio", "video", "document")
WHOLE_STEP = "step"  # a kind of ProviderData: a whole step of a tool that Gemini runs
SERVER_STEP = re.compile(r"(?!function_)\w+_(call|result)")


def _unwrap(value: Any) -> Fields:
    """The SDK wraps what it has no class for."""
    given = as_fields(value)
    return as_fields(given["raw"]) if given.get("is_unknown") else given


class _Step(BlockBuffer):
    def __init__(self, start: Fields) -> None:
        self.type = as_text(start["type"])
        self.whole: dict[str, Any] = {}
        self.signature, self.audio = StringIO(), BytesIO()
        self.audio_type = ""


class InteractionsProvider(Provider):
    name, operator_name = "gemini-interactions", "gemini_interactions"
    item_to_mapping = staticmethod(as_fields)

    def __init__(self) -> None:
        self._message = MessageTracker(self)
        self._blocks = OpenBlocks(self, self._message, _Step, self._on_stop)
        self._last_chunk_type: type | None = None  # of the block that is open downstream
        self._id = ""

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        if isinstance(kind := item.get("event_type"), str):
            return kind.startswith(("interaction.", "step."))
        return "steps" in item and "status" in item

    def on_item(self, item: Fields) -> None:
        item = _unwrap(item)
        match as_text(item.get("event_type")):
            case "step.delta":
                self._read_delta(as_int(item["index"]), _unwrap(item["delta"]))
                self._read_usage(as_fields(item.get("metadata")).get("total_usage"))
            case "step.start":
                self._start_step(as_int(item["index"]), _unwrap(item["step"]))
            case "step.stop":
                self._blocks.stop(as_int(item["index"]))
                self._read_usage(item.get("usage"))
            case "interaction.created":
                self._message.start(as_fields(item["interaction"]).get("id"))
                self._read_identity(as_fields(item["interaction"]))
            case "interaction.status_update":
                self._read_usage(item.get("usage"))
                self._read_status(item)
            case "interaction.completed":
                self._read_completed(as_fields(item.get("interaction")) or item)
            case "interaction.cancelled":
                self._read_completed({**item, "status": "cancelled"})
            case "" if "status" in item and "steps" in item:
                if self._message.is_next_response(item.get("id")):
                    self._message.start(item["id"])
                self._read_completed(item)
            case "error" if not item.get("error"):
                raise reported_error("no reason given")

    def _read_identity(self, interaction: Fields) -> None:
        self.set_model(interaction.get("model") or interaction.get("agent"))
        if (id := as_text(interaction.get("id"))) and id != self._id:
            self._id = id
            self.send_data("interaction_id", id)

    def _read_completed(self, interaction: Fields) -> None:
        self._blocks.stop_all()
        self._read_identity(interaction)
        for position, step in enumerate(() if self._message.has_blocks else as_list(interaction.get("steps"))):
            self._start_step(position, _unwrap(step))
            self._blocks.stop(position)
        self._read_usage(interaction.get("usage"))
        if token := interaction.get("continuation_token"):
            self.send_data("continuation_token", token)
        self._read_status({**interaction, "status": interaction.get("status") or "completed"})

    def _read_status(self, interaction: Fields) -> None:
        status = as_text(interaction["status"])
        if status in ("failed", "cancelled"):
            errors = as_list(interaction.get("errors"))
            raise reported_error(errors[0]) if errors else finish_reason_error(status)
        self.stop_reason = None if status in ("in_progress", "queued") else _REASONS.get(status, status)

    def _read_usage(self, given: object) -> None:
        usage = as_fields(given)
        self.update_usage(
            sum_counts(usage.get("total_output_tokens"), usage.get("total_thought_tokens")),
            usage.get("total_input_tokens"),
            input_tokens=sum_counts(usage.get("total_input_tokens"), usage.get("total_tool_use_tokens")),
            cache_read_tokens=usage.get("total_cached_tokens"),
            reasoning_tokens=usage.get("total_thought_tokens"),
        )

    def _start_step(self, index: Hashable, start: Fields) -> None:
        step = self._blocks.start(index, start)
        self.stop_reason = None
        if start.get("error"):
            raise reported_error(start["error"])
        if step.type in ("thought", "model_output"):
            if self._last_chunk_type is (Thinking if step.type == "thought" else Text):
                self.send(EndBlock())
            self._blocks.grow(step, step.signature.write(as_text(start.get("signature"))))
            for content in map(_unwrap, as_list(start.get("summary") or start.get("content"))):
                self._read_content(step, content)
            return
        self._merge(step, start)
        if step.type == "function_call":
            self.send_call(index, "", start.get("id"), start.get("name"))

    def _read_delta(self, index: Hashable, delta: Fields) -> None:
        step, kind = self._blocks.by_index[index], as_text(delta.get("type"))
        if kind == "thought_signature":
            self._blocks.grow(step, step.signature.write(as_text(delta.get("signature"))))
        elif kind == "thought_summary":
            self._read_content(step, _unwrap(delta.get("content")))
        elif kind == "arguments_delta":
            if step.type != "function_call":
                raise ValueError("arguments came for a step that is no call")
            if arguments := as_text(delta.get("arguments")):
                step.has_content = True
                self.send_call(index, arguments)
        elif step.type in ("thought", "model_output") or kind == "text":
            self._read_content(step, delta)
        else:
            self._merge(step, delta)

    def _read_content(self, step: _Step, content: Fields) -> None:
        kind = as_text(content.get("type"))
        if text := as_text(content.get("text")):
            chunk = self._last_chunk_type = Thinking if step.type == "thought" else Text
            step.has_content |= step.type != "function_call"
            self.send(chunk(text))
        elif kind == "audio" and self.rich and content.get("data"):  # which comes in pieces
            rate = as_int(content.get("sample_rate") or content.get("rate"))
            media_type = as_text(content.get("mime_type")) or "audio/l16"
            step.audio_type = step.audio_type or (f"{media_type};rate={rate}" if rate else media_type)
            self._blocks.grow(step, step.audio.write(base64_bytes(as_text(content["data"]))))
        elif kind in MEDIA_TYPES and self.rich and step.type != "thought":
            self.send_file(content.get("mime_type"), content.get("data"), content.get("uri"), content.get("name"))
        elif kind != "text" and not kind.endswith("annotation_delta") and content:
            self.send(EndBlock())
            self.send_data("content", dict(content))
        for annotation in map(_unwrap, as_list(content.get("annotations"))):
            self.send_data("citation", without_none(**annotation))
            title = annotation.get("title") or annotation.get("file_name") or annotation.get("name")
            self.send_citation({"url": annotation.get("url") or annotation.get("document_uri"), "title": title})

    def _merge(self, step: _Step, more: Fields) -> None:
        given = {
            name: value for name, value in as_plain(without_none(**more)).items() if value or name not in step.whole
        }
        self._blocks.grow(step, rough_size(given))
        step.whole |= given | {"type": step.type}

    def _on_stop(self, index: Hashable, step: _Step) -> None:
        whole, signature = step.whole, step.signature.getvalue()
        if audio := step.audio.getvalue():
            self.send_file(step.audio_type, audio)
        if step.type == "function_call":
            self._last_chunk_type = ToolResult
            if signature := signature or as_text(whole.get("signature")):
                self.keep("tool_call", {"signature": signature}, call=index)
            if whole.get("arguments") and not step.has_content:
                self.send_call(index, whole["arguments"])
            elif not step.has_content:
                self._message.empty_call = index
        elif step.type == "function_result":
            self.send_tool_result(whole["call_id"], whole.get("result"), as_bool(whole.get("is_error")))
        elif step.type == "thought" and signature:
            if self._last_chunk_type and not step.has_content:
                self.send(EndBlock())
            self._last_chunk_type = None
            self.keep(SIGNATURE, signature)
        elif whole and not step.type.endswith("_input"):  # a stored interaction lists what it was asked, too
            self._last_chunk_type = None
            self._send_server_step(whole)

    def _send_server_step(self, whole: Fields) -> None:
        if not SERVER_STEP.fullmatch(kind := whole["type"]):
            self.send(EndBlock())
            self.send_data(WHOLE_STEP, whole)
        elif not self.rich:
            self.send(EndBlock())
            self.keep(WHOLE_STEP, whole)
        elif kind.endswith("_call"):
            name = whole.get("name") or kind.removesuffix("_call")
            self.send_server_call(whole["id"], name, whole.get("arguments"), self.native_data(WHOLE_STEP, whole))
        else:
            failed = as_bool(whole.get("is_error"))
            self.send_server_result(
                whole["call_id"], whole.get("result", ""), failed, self.native_data(WHOLE_STEP, whole)
            )


def gemini_interactions(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn a stream of Gemini's Interactions API into chunks."""
    return InteractionsProvider.operator(max_held=max_held, rich=rich)
