"""The UI message stream of the Vercel AI SDK."""

from functools import lru_cache
from typing import ClassVar

from ..._model.chunks import (
    CUT_OFF_REASONS,
    Approval,
    Citation,
    MessageMetadata,
    Note,
    TokenUsage,
    ToolProgress,
    default_arguments,
)
from ..._model.events import DONE, Block, MessageDelta, MessageError, MessageStart, MessageStop
from ..._model.kinds import FILE, NOTES, PROVIDER_RESULT, THINKING, TOOL_RESULT, TOOL_USE, Payload, block_kind
from ..._model.kinds.base import LIBRARY_KEY
from ..._model.usage import sum_usage, total_tokens
from ..._util.json import dumps, without_none
from .._base.buffered_dialect import Blockwise, Open

_START_STEP, _FINISH_STEP = dumps({"type": "start-step"}), dumps({"type": "finish-step"})
_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool-calls",
    "refusal": "content-filter",
}


class Vercel(Blockwise):
    name = "vercel"
    headers: ClassVar[dict[str, str]] = {"x-vercel-ai-ui-message-stream": "v1"}

    def __init__(self) -> None:
        super().__init__()
        # The client runs a call once it is available. Only a result or the ending tells "no arguments" from "cut off".
        self._empty_calls: list[Open] = []
        self._last: Block | None = None
        self._sources: set[str] = set()
        self._denied: set[str] = set()
        self._users_keys: set[str] = set()  # of the metadata

    def on_message_start(self, event: MessageStart) -> None:
        self._last, self._sources, self._denied, self._users_keys = None, set(), set(), set()
        self.send({"type": "start", "messageId": event.id})
        self.send(_START_STEP)

    def _step_after_results(self) -> None:
        if self._last and self._last.type == TOOL_RESULT.name:
            self._last = None
            self.send(_FINISH_STEP)
            self.send(_START_STEP)

    def on_opened(self, current: Open) -> None:
        block = current.block
        if current.kind is TOOL_RESULT:
            self._settle_empty_calls(cut_off=False)
        else:
            self._step_after_results()
        if current.kind is PROVIDER_RESULT and not (self._last and self._last.id == block.id):
            # The client puts a result in its call's part, but the provider wants it back in its own place.
            self.send({"type": f"data-{LIBRARY_KEY}", "data": {"result": block.id}})
        if current.kind.is_prose:
            self.send(_prose_edges(block.index, block.type)[0])
        else:
            self.send_all(current.kind.vercel_start(block))
        self._last = block

    def delta_of(self, current: Open) -> Payload | None:
        return current.kind.vercel_delta(current.block)

    def on_closed(self, current: Open) -> None:
        block = current.block
        if current.kind.is_prose and not current.data:
            self.send(_prose_edges(block.index, block.type)[1])
        elif current.kind is TOOL_USE and not (block.text or block.is_error):
            self._empty_calls.append(current)
        elif current.kind is TOOL_RESULT and block.id in self._denied:
            self.send({"type": "tool-output-denied", "toolCallId": block.id})
        else:
            self._send_stop(current)

    def _send_stop(self, current: Open) -> None:
        [payload] = current.kind.vercel_stop(current.block)
        if current.data or current.kind is FILE:
            kept = without_none(data=current.data or None, name=current.block.name if current.kind is FILE else None)
            payload |= {"providerMetadata": {LIBRARY_KEY: kept}} if any(kept.values()) else {}
        self.send(payload)

    def _settle_empty_calls(self, *, cut_off: bool) -> None:
        calls, self._empty_calls = self._empty_calls, []
        for call in calls:
            call.block.text = default_arguments(cut_off=cut_off)
            self._send_stop(call)

    def on_loose_data(self, data: Payload) -> None:
        if "call" in data or self.open_blocks:
            self.send({"type": f"data-{LIBRARY_KEY}", "data": {"data": [data]}})
            return
        # It is nearly always reasoning that cannot be read, which the AI SDK too keeps in an empty part.
        self._step_after_results()
        self._last = empty = Block(-1, THINKING.name, "")
        self.send_all(THINKING.vercel_start(empty))
        self._send_stop(Open(empty, THINKING, None, [data]))

    def on_client_note(self, note: Note, current: Open | None) -> None:
        payloads = NOTES[type(note)].vercel(note)
        if isinstance(note, Citation):
            if payloads[0]["sourceId"] in self._sources:
                return
            self._sources.add(payloads[0]["sourceId"])
        elif isinstance(note, MessageMetadata):
            self._users_keys.update(note.values)
        elif isinstance(note, ToolProgress | Approval):
            self._settle_empty_calls(cut_off=False)
            if isinstance(note, Approval) and note.approved is False:
                self._denied.add(note.call_id)
        self.send_all(payloads)

    def on_message_delta(self, event: MessageDelta) -> None:
        self._settle_empty_calls(cut_off=event.stop_reason in CUT_OFF_REASONS)
        self.send(_FINISH_STEP)
        self.send(
            {"type": "finish", "finishReason": _REASONS.get(event.stop_reason, "other"), **self._usage(event.usages)}
        )

    def on_message_stop(self, event: MessageStop) -> None:
        self.send(DONE)

    def on_error(self, event: MessageError) -> None:
        self._settle_empty_calls(cut_off=True)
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
        ours = without_none(usage=counts, model=usage.model)
        return {"messageMetadata": {key: value for key, value in ours.items() if key not in self._users_keys}}


@lru_cache(maxsize=256, typed=True)
def _prose_edges(index: int, type: str) -> list[bytes]:
    """Its start and its stop, which are the same in every stream."""
    kind, block = block_kind(type), Block(index, type, "")
    return [dumps(payload) for payload in kind.vercel_start(block) + kind.vercel_stop(block)]
