"""The UI message stream of the Vercel AI SDK."""

from hashlib import sha256
from typing import ClassVar

from ..._model.chunks import (
    CUT_OFF_REASONS,
    NOT_RUN,
    Approval,
    Citation,
    DataPart,
    MessageMetadata,
    Note,
    TokenUsage,
    ToolProgress,
    default_arguments,
    is_runnable,
)
from ..._model.conversation import HeldChat, chat_of, continued_turns
from ..._model.events import DONE, Block, MessageDelta, MessageError, MessageStart, MessageStop
from ..._model.kinds import (
    FILE,
    LIBRARY_KEY,
    PROVIDER_RESULT,
    TEXT,
    THINKING,
    TOOL_RESULT,
    TOOL_USE,
    BlockKind,
    block_kind,
    check_name,
)
from ..._model.results import content_of, is_parts_value, part_value
from ..._model.usage import sum_usage, total_tokens
from ..._rules.answers import FINAL_REASONS
from ..._util.json import dumps, json_text, loads, without_none
from ..._util.json_node import stored_fields
from ..._util.unicode import fix_surrogates
from .._base.buffered_dialect import BufferedDialect, OpenBlock
from .._base.javascript import as_value, comes_back_unchanged, kept_data
from .._base.payloads import Payload

_START_STEP, _FINISH_STEP = dumps({"type": "start-step"}), dumps({"type": "finish-step"})
PROSE_PARTS = {TEXT.name: "text", THINKING.name: "reasoning"}
_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool-calls",
    "refusal": "content-filter",
}


class VercelDialect(BufferedDialect):
    name = "vercel"
    headers: ClassVar[dict[str, str]] = {"x-vercel-ai-ui-message-stream": "v1"}

    def __init__(self) -> None:
        super().__init__()
        # The client runs a call once it is available. Only a result or the ending tells "no arguments" from "cut off".
        self._empty_calls: list[OpenBlock] = []
        self._last: Block | None = None
        self._sources: set[str] = set()
        self._denied: set[str] = set()
        self._calls: set[str] | None = None  # the ids of those in the client's message, if we know them all
        self._user_metadata_keys: set[str] = set()
        self._is_held = False

    def on_message_start(self, event: MessageStart) -> None:
        self._last, self._sources, self._denied, self._user_metadata_keys = None, set(), set(), set()
        earlier = (block for turn in continued_turns(event) for block in turn.blocks)
        self._calls = {block.id for block in earlier if block_kind(block.type).is_call} if chat_of(event) else None
        self._is_held = isinstance(chat_of(event), HeldChat)
        self.send_start(event)
        self.send(_START_STEP)

    def send_start(self, event: MessageStart) -> None:
        self.send({"type": "start", "messageId": event.id})

    def _add_call(self, id: str) -> None:
        if self._calls is not None:
            self._calls.add(id)

    def _lacks_call(self, id: str) -> bool:
        """The client throws on anything about a call that is not in this message."""
        return self._calls is not None and id not in self._calls

    def _start_step_after_results(self) -> None:
        if self._last and self._last.type == TOOL_RESULT.name:
            self._last = None
            self.send(_FINISH_STEP)
            self.send(_START_STEP)

    def _end_silent_step(self) -> None:
        """If its last step ends in results, the client posts again by itself, and a complete answer refuses that."""
        self._start_step_after_results()
        if self._last is None:  # the client takes no note of a step until something else comes
            self.send({"type": "message-metadata", "messageMetadata": {}})

    def on_block_open(self, current: OpenBlock) -> None:
        block = current.block
        if current.kind is TOOL_RESULT:
            self._flush_empty_calls(cut_off=False)
        else:
            self._start_step_after_results()
        if current.kind is PROVIDER_RESULT and not (self._last and self._last.id == block.id):
            # The client puts a result in its call's part, but the provider wants it back in its own place.
            self.send({"type": f"data-{LIBRARY_KEY}", "data": {"result": block.id}})
        if current.kind.is_prose:
            self.send(_prose_payload(block, "start"))
        elif current.kind.is_call:
            self._add_call(block.id)
            self.send({"type": "tool-input-start", **_call_fields(block), "toolName": block.name})
        self._last = block

    def delta_template(self, current: OpenBlock) -> Payload | None:
        if current.kind.is_prose:
            return _prose_payload(current.block, "delta") | {"delta": ""}
        if current.kind.is_call:
            return {"type": "tool-input-delta", "toolCallId": current.block.id, "inputTextDelta": ""}
        return None

    def on_block_close(self, current: OpenBlock) -> None:
        block = current.block
        if current.kind is TOOL_USE and not (block.text or block.is_error):
            self._empty_calls.append(current)
        elif current.kind.is_result and self._lacks_call(block.id):
            result = {"block": stored_fields(block), **kept_data(current.data)}
            self.send({"type": f"data-{LIBRARY_KEY}", "data": result})
        elif current.kind is TOOL_RESULT and block.id in self._denied:
            self.send({"type": "tool-output-denied", "toolCallId": block.id})
        else:
            self._send_stop(current)

    def _send_stop(self, current: OpenBlock) -> None:
        payload = _stop_payload(current.block, current.kind)
        block, kept = current.block, kept_data(current.data)
        if current.kind is FILE and block.name:
            kept["name"] = block.name
        is_json = block.is_json if current.kind.is_result else payload["type"] == "tool-input-available"
        may_change = is_json and ("errorText" in payload or _comes_back_changed(block))
        if self.rich and may_change and not current.kind.provider_executed:
            kept["json"] = block.text
        if "errorText" in payload and isinstance(content := content_of(block), list):
            kept["parts"] = [*map(part_value, content)]  # the client keeps no output with an error
        self.send(payload | {"providerMetadata": {LIBRARY_KEY: kept}} if kept else payload)

    def _flush_empty_calls(self, *, cut_off: bool) -> None:
        calls, self._empty_calls = self._empty_calls, []
        for call in calls:
            call.block.text = default_arguments(cut_off=cut_off)
            self._send_stop(call)

    def on_standalone_data(self, data: Payload) -> None:
        if "call" in data or self.open_blocks:
            self.send({"type": f"data-{LIBRARY_KEY}", "data": kept_data([data])})
            return
        # It is nearly always reasoning that cannot be read, which the AI SDK too keeps in an empty part.
        self._start_step_after_results()
        self._last = empty = Block(-1, THINKING.name, "")
        self.send(_prose_payload(empty, "start"))
        self._send_stop(OpenBlock(empty, THINKING, None, [data]))

    def on_client_note(self, note: Note) -> None:
        match note:
            case Citation():
                source = _source_payload(note)
                if source["sourceId"] not in self._sources:
                    self._sources.add(source["sourceId"])
                    self.send(source)
            case DataPart():
                marks = without_none(id=note.id, transient=note.transient or None)
                self.send({"type": f"data-{note.name}", **marks, "data": _sendable(note.value)})
            case MessageMetadata():
                self._user_metadata_keys.update(note.values)
                values = {name: _sendable(value) for name, value in note.values.items()}
                self.send({"type": "message-metadata", "messageMetadata": values})
            case ToolProgress() if not self._lacks_call(note.id):
                self._flush_empty_calls(cut_off=False)
                self.send(
                    {
                        "type": "tool-output-available",
                        "toolCallId": note.id,
                        "output": _sendable(note.value),
                        "preliminary": True,
                    }
                )
            case Approval():
                self._flush_empty_calls(cut_off=False)
                if note.approved is None:
                    self.send({"type": "tool-approval-request", "approvalId": note.id, "toolCallId": note.call_id})
                    return
                self._add_call(note.call_id)  # the client has it, since it answered
                if not note.approved:
                    self._denied.add(note.call_id)

    def on_message_delta(self, event: MessageDelta) -> None:
        self._flush_empty_calls(cut_off=event.stop_reason in CUT_OFF_REASONS)
        if self._is_held and event.stop_reason in FINAL_REASONS:
            self._end_silent_step()
        self.send(_FINISH_STEP)
        self.send(
            {"type": "finish", "finishReason": _REASONS.get(event.stop_reason, "other"), **self._usage(event.usages)}
        )

    def on_message_stop(self, event: MessageStop) -> None:
        self.send(DONE)

    def on_error(self, event: MessageError) -> None:
        self._flush_empty_calls(cut_off=True)
        if usage := self._usage(event.usages):
            self.send({"type": "message-metadata", **usage})
        self.send({"type": "abort"} if event.aborted else {"type": "error", "errorText": event.message})
        self.send(DONE)

    def _usage(self, usages: tuple[TokenUsage, ...]) -> Payload:
        """In the shape of the AI SDK's LanguageModelUsage."""
        if not (self.rich and usages):
            return {}
        usage = sum_usage(usages)
        counts = without_none(
            inputTokens=usage.input_tokens,
            inputTokenDetails=without_none(
                cacheReadTokens=usage.cache_read_tokens, cacheWriteTokens=usage.cache_write_tokens
            ),
            outputTokens=usage.output_tokens,
            outputTokenDetails=without_none(reasoningTokens=usage.reasoning_tokens),
            totalTokens=total_tokens(usage),
        )
        metadata = without_none(usage=counts, model=usage.model)
        return {
            "messageMetadata": {key: value for key, value in metadata.items() if key not in self._user_metadata_keys}
        }


def _sendable(value: object) -> object:
    return as_value(json_text(value)) if isinstance(value, dict | list) else value


def _comes_back_changed(block: Block) -> bool:
    """A value that only looks like parts must not come back as files."""
    return not comes_back_unchanged(block.text) or ('"mediaType"' in block.text and is_parts_value(loads(block.text)))


def _prose_payload(block: Block, phase: str) -> Payload:
    return {"type": f"{PROSE_PARTS[block.type]}-{phase}", "id": str(block.index)}


def _call_fields(block: Block) -> Payload:
    provider_executed = block_kind(block.type).provider_executed
    return without_none(toolCallId=fix_surrogates(block.id), providerExecuted=provider_executed or None)


def _stop_payload(block: Block, kind: BlockKind) -> Payload:
    if kind.is_prose:
        return _prose_payload(block, "end")
    if kind.is_call:
        call = {**_call_fields(block), "toolName": fix_surrogates(block.name)}
        if is_runnable(block.text, incomplete=block.is_error):
            return {"type": "tool-input-available", **call, "input": as_value(block.text)}
        problem = NOT_RUN if block.is_error else "The arguments are not a whole JSON object."
        return {"type": "tool-input-error", **call, "input": block.text, "errorText": problem}
    if kind.is_result:
        parts = content if isinstance(content := content_of(block), list) else None
        if block.is_error:
            text = "\n".join(part for part in parts if isinstance(part, str)) if parts else block.text
            return {"type": "tool-output-error", **_call_fields(block), "errorText": text}
        output = as_value(block.text) if block.is_json or parts else block.text
        return {"type": "tool-output-available", **_call_fields(block), "output": output}
    if kind is FILE:
        return {"type": "file", "url": block.text, "mediaType": block.media_type}
    name = check_name("This block type", block.type)
    return {"type": f"data-{name}", "data": {"name": block.name, "text": block.text}}


def _source_payload(note: Citation) -> Payload:
    id = sha256((note.url or note.title or note.quote).encode()).hexdigest()[:16]
    if note.url:
        return without_none(type="source-url", sourceId=id, url=note.url, title=note.title or None)
    return {"type": "source-document", "sourceId": id, "mediaType": "text/plain", "title": note.title or note.quote}
