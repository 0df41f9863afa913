"""Gemini's Interactions API, and a history as its `input`."""

import re
from collections.abc import Sequence
from io import BytesIO, StringIO
from typing import Any

from ..._engine.pipeline import Operator
from ..._model.chunks import SIGNATURE, Attachment, Chunk, Text, Thinking, ToolResult
from ..._model.conversation import User
from ..._model.files import base64_bytes, base64_text
from ..._model.kinds import FILE, TEXT, THINKING
from ..._util.json import without_none
from .._base.fields import Fields, fields, flag_of, list_of, number_of, plain, sum_of, text_of
from .._base.history import Call, History, Message, Piece, Reply, exchanges, file_in, in_words, media_type_of
from .._base.message_tracker import BLOCK_COST, KEPT_BLOCK, Ours, as_json
from .._base.provider import MAX_HELD
from .._base.provider_errors import failed_with, reported

_REASONS = {
    **dict.fromkeys(["completed", "requires_action", "idle"], "end_turn"),
    **dict.fromkeys(["incomplete", "budget_exceeded", "requires_continuation"], "max_tokens"),
}
_MEDIA = ("image", "audio", "video", "document")
_STEP = "step"  # a kind of ProviderData: a whole step of a tool that Gemini runs
_NOT_SIGNED = "skip_thought_signature_validator"  # Google's word for a call that Gemini did not make itself
_RUN_STEP = re.compile(r"(?!function_)\w+_(call|result)")


def _read(value: Any) -> Fields:
    """The SDK wraps what it has no class for."""
    given = fields(value)
    return fields(given["raw"]) if given.get("is_unknown") else given


class _Step:
    def __init__(self, start: Fields) -> None:
        self.type = text_of(start["type"])
        self.whole: dict[str, Any] = {}
        self.signature, self.audio = StringIO(), BytesIO()
        self.audio_type = ""
        self.has_content = False
        self.size = 0


class _Interactions(Ours):
    name, _function = "gemini-interactions", "gemini_interactions"

    def __init__(self) -> None:
        self._open: dict[object, _Step] = {}
        self._last: type | None = None  # what our open block is of, once its step has stopped
        self._id = ""

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        if isinstance(kind := item.get("event_type"), str):
            return kind.startswith(("interaction.", "step."))
        return "steps" in item and "status" in item

    @classmethod
    def write_messages(cls, history: History) -> list[Message]:
        return as_json(_steps(exchanges(history, cls.name)))

    def on_item(self, item: Fields) -> None:
        item = _read(item)
        match text_of(item.get("event_type")):
            case "step.delta":
                self._delta(number_of(item["index"]), _read(item["delta"]))
                self._count(fields(item.get("metadata")).get("total_usage"))
            case "step.start":
                self._start(number_of(item["index"]), _read(item["step"]))
            case "step.stop":
                self._stop(number_of(item["index"]))
                self._count(item.get("usage"))
            case "interaction.created":
                self.start_message(fields(item["interaction"]).get("id"))
                self._name(fields(item["interaction"]))
            case "interaction.status_update":
                self._count(item.get("usage"))
                self._status(item)
            case "interaction.completed":
                self._complete(fields(item.get("interaction")) or item)
            case "interaction.cancelled":
                self._complete({**item, "status": "cancelled"})
            case "" if "status" in item and "steps" in item:
                if self.is_another(item.get("id")):
                    self.start_message(item["id"])
                self._complete(item)
            case "error" if not item.get("error"):
                raise reported("no reason given")

    def _name(self, interaction: Fields) -> None:
        self.name_model(interaction.get("model") or interaction.get("agent"))
        if (id := text_of(interaction.get("id"))) and id != self._id:
            self._id = id
            self.data("interaction_id", id)

    def _complete(self, interaction: Fields) -> None:
        for index in list(self._open):
            self._stop(index)
        self._name(interaction)
        for position, step in enumerate(() if self.has_blocks else list_of(interaction.get("steps"))):
            self._start(position, _read(step))
            self._stop(position)
        self._count(interaction.get("usage"))
        if token := interaction.get("continuation_token"):
            self.data("continuation_token", token)
        self._status({**interaction, "status": interaction.get("status") or "completed"})

    def _status(self, interaction: Fields) -> None:
        status = text_of(interaction["status"])
        if status in ("failed", "cancelled"):
            errors = list_of(interaction.get("errors"))
            raise reported(errors[0]) if errors else failed_with(status)
        self.stop_reason = None if status in ("in_progress", "queued") else _REASONS.get(status, status)

    def _count(self, given: object) -> None:
        usage = fields(given)
        self.usage(
            sum_of(usage.get("total_output_tokens"), usage.get("total_thought_tokens")),
            usage.get("total_input_tokens"),
            input_tokens=sum_of(usage.get("total_input_tokens"), usage.get("total_tool_use_tokens")),
            cache_read_tokens=usage.get("total_cached_tokens"),
            reasoning_tokens=usage.get("total_thought_tokens"),
        )

    def _start(self, index: object, start: Fields) -> None:
        self._stop(index)
        self.start_block(index)
        step = self._open[index] = _Step(start)
        self.stop_reason = None
        self._grow(step, BLOCK_COST)
        if start.get("error"):
            raise reported(start["error"])
        if step.type in ("thought", "model_output"):
            if self._last is (Thinking if step.type == "thought" else Text):
                self.end_block()
            self._grow(step, step.signature.write(text_of(start.get("signature"))))
            for content in map(_read, list_of(start.get("summary") or start.get("content"))):
                self._content(step, content)
            return
        self._merge(step, start)
        if step.type == "function_call":
            self.send_call(index, "", start.get("id"), start.get("name"))

    def _delta(self, index: object, delta: Fields) -> None:
        step, kind = self._open[index], text_of(delta.get("type"))
        if kind == "thought_signature":
            self._grow(step, step.signature.write(text_of(delta.get("signature"))))
        elif kind == "thought_summary":
            self._content(step, _read(delta.get("content")))
        elif kind == "arguments_delta":
            if step.type != "function_call":
                raise ValueError("arguments came for a step that is no call")
            if arguments := text_of(delta.get("arguments")):
                step.has_content = True
                self.send_call(index, arguments)
        elif step.type in ("thought", "model_output") or kind == "text":
            self._content(step, delta)
        else:
            self._merge(step, delta)

    def _content(self, step: _Step, content: Fields) -> None:
        kind = text_of(content.get("type"))
        if text := text_of(content.get("text")):
            chunk = self._last = Thinking if step.type == "thought" else Text
            step.has_content |= step.type != "function_call"
            self.send(chunk(text))
        elif kind == "audio" and self.rich and content.get("data"):  # which comes in pieces
            rate = number_of(content.get("sample_rate") or content.get("rate"))
            media_type = text_of(content.get("mime_type")) or "audio/l16"
            step.audio_type = step.audio_type or (f"{media_type};rate={rate}" if rate else media_type)
            self._grow(step, step.audio.write(base64_bytes(text_of(content["data"]))))
        elif kind in _MEDIA and self.rich and step.type != "thought":
            self.file(content.get("mime_type"), content.get("data"), content.get("uri"), content.get("name"))
        elif kind != "text" and not kind.endswith("annotation_delta") and content:
            self.end_block()
            self.data("content", dict(content))
        for annotation in map(_read, list_of(content.get("annotations"))):
            self.data("citation", without_none(**annotation))
            title = annotation.get("title") or annotation.get("file_name") or annotation.get("name")
            self.cite({"url": annotation.get("url") or annotation.get("document_uri"), "title": title})

    def _merge(self, step: _Step, more: Fields) -> None:
        given = {name: value for name, value in plain(without_none(**more)).items() if value or name not in step.whole}
        self._grow(step, len(str(given)))
        step.whole |= given | {"type": step.type}

    def _grow(self, step: _Step, size: int) -> None:
        step.size += size
        self.hold(size, KEPT_BLOCK)

    def _stop(self, index: object) -> None:
        if (step := self._open.pop(index, None)) is None:
            return
        self.hold(-step.size)
        whole, signature = step.whole, step.signature.getvalue()
        if audio := step.audio.getvalue():
            self.file(step.audio_type, audio)
        if step.type == "function_call":
            self._last = ToolResult
            if signature := signature or text_of(whole.get("signature")):
                self.keep("tool_call", {"signature": signature}, call=index)
            if whole.get("arguments") and not step.has_content:
                self.send_call(index, whole["arguments"])
            elif not step.has_content:
                self.bare_call = index
        elif step.type == "function_result":
            self.answer(whole["call_id"], whole.get("result"), flag_of(whole.get("is_error")))
        elif step.type == "thought" and signature:
            if self._last and not step.has_content:
                self.end_block()
            self._last = None
            self.keep(SIGNATURE, signature)
        elif whole and not step.type.endswith("_input"):  # a stored interaction lists what it was asked, too
            self._last = None
            self._send_run(whole)

    def _send_run(self, whole: Fields) -> None:
        if not _RUN_STEP.fullmatch(kind := whole["type"]):
            self.end_block()
            self.data(_STEP, whole)
        elif not self.rich:
            self.end_block()
            self.keep(_STEP, whole)
        elif kind.endswith("_call"):
            name = whole.get("name") or kind.removesuffix("_call")
            self.ran(whole["id"], name, whole.get("arguments"), self.native(_STEP, whole))
        else:
            failed = flag_of(whole.get("is_error"))
            self.got(whole["call_id"], whole.get("result", ""), failed, self.native(_STEP, whole))


def gemini_interactions(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn a stream of Gemini's Interactions API into chunks."""
    return _Interactions.operator(max_held=max_held, rich=rich)


def _steps(items: Sequence[User | Reply]) -> list[Message]:
    steps: list[Message] = []
    last_user = max((position for position, item in enumerate(items) if isinstance(item, User)), default=-1)
    for position, item in enumerate(items):
        if isinstance(item, User):
            steps.append({"type": "user_input", "content": [_content(part) for part in item.parts]})
            continue
        said = _said(item)
        # Only the turn that is under way is checked for signatures.
        if item.calls and position > last_user and not any(step.get("signature") for step in said):
            steps.append({"type": "thought", "signature": _NOT_SIGNED})
        steps += said + [_result(call, result) for call, result in item.results]
    return steps


def _said(reply: Reply) -> list[Message]:
    steps = [step for piece, call in reply for step in _steps_of(piece, call)]
    run = [step for step in steps if _RUN_STEP.fullmatch(step["type"])]
    finished = {step.get("id") for step in run} & {step.get("call_id") for step in run} - {None}
    steps = [s for s in steps if not _RUN_STEP.fullmatch(s["type"]) or (s.get("call_id") or s.get("id")) in finished]
    return steps if any(step["type"] != "thought" for step in steps) else []


def _steps_of(piece: Piece, call: Call | None) -> list[Message]:
    steps: list[Message] = []
    if call:
        signature = next((text_of(data["signature"]) for data in piece.of_kind("tool_call")), None)
        steps.append(
            without_none(type="function_call", id=call.id, name=call.name, arguments=call.input, signature=signature)
        )
    elif piece.type in (TEXT.name, FILE.name):
        said = piece.text if piece.type == TEXT.name else file_in(piece)
        steps.append({"type": "model_output", "content": [_content(said)]})
    summary = [{"type": "text", "text": piece.text}] if piece.type == THINKING.name else None
    for data in piece.data:
        if data.kind == SIGNATURE and data.data:  # a thought with none is refused
            steps.append(without_none(type="thought", signature=text_of(data.data), summary=summary))
            summary = None
        elif data.kind == _STEP and _RUN_STEP.fullmatch(data.data["type"]):
            steps.append(data.data)
    return steps


def _result(call: Call, result: ToolResult) -> Message:
    content = [{"type": "text", "text": result.content or "(nothing)"}]
    return without_none(
        type="function_result", call_id=call.id, name=call.name, result=content, is_error=result.is_error or None
    )


def _content(part: str | Attachment) -> Message:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    media_type = media_type_of(part)
    kind = "document" if media_type == "application/pdf" else media_type.partition("/")[0]
    if kind not in _MEDIA or media_type.startswith(("image/svg", "document/")):
        return {"type": "text", "text": in_words(part)}
    where = {"uri": part.url} if part.url else {"data": base64_text(part.data)}
    return without_none(type=kind, mime_type=None if media_type.endswith("*") else media_type, **where)
