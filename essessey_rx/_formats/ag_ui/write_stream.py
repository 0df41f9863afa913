"""AG-UI events. A message is a run there, and each block is a message with an id of its own.

Its client keeps no CUSTOM event, and moves results next to their calls. So what must last, and each block's place when
rich, go in the `metadata` of messages.
"""

from secrets import token_hex

from ..._model.chunks import (
    CUT_OFF_REASONS,
    NOT_RUN,
    STOPPED_BY_USER,
    Approval,
    Citation,
    MessageMetadata,
    Note,
    TokenUsage,
)
from ..._model.events import Block, MessageDelta, MessageError, MessageStart, MessageStop
from ..._model.kinds import NOTES, TEXT, THINKING, TOOL_RESULT, TOOL_USE, Payload
from ..._model.kinds.base import LIBRARY_KEY
from ..._model.notes import cited
from ..._model.usage import by_model, total_tokens
from ..._util.json import without_none
from .._base.buffered_dialect import Blockwise, Open

_USUAL_ENDINGS = ("end_turn", "tool_use", "stop_sequence")
_ANSWER = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class AgUi(Blockwise):
    name = "ag-ui"

    def __init__(self) -> None:
        super().__init__()
        self._reset(token_hex(12), "")

    def _reset(self, run: str, thread: str) -> None:
        self._run, self._thread = run, thread or run
        self._parent = self._last_type = ""
        self._places = 0
        self._has_client_call = False  # in the parent, when rich
        self._unanswered: dict[str, bool] = {}  # when rich, or the provider's; whether each call is the client's
        self._last_text: Block | None = None
        self._citations: list[Payload] = []  # of the last text, and then those that wait for the next
        self._citations_sent = 0
        self._interrupts: list[Payload] = []
        self._metadata: Payload = {}
        self._ending: Payload = {}

    def _id(self, block: Block) -> str:
        return f"{self._run}-{block.index}"

    def on_message_start(self, event: MessageStart) -> None:
        self._reset(event.id, event.stream_id)
        self.send({"type": "RUN_STARTED", "threadId": self._thread, "runId": self._run})

    def on_opened(self, current: Open) -> None:
        block, kind, own = current.block, current.kind, self._id(current.block)
        if kind is TEXT:
            self._parent = self._parent if self._last_type == TOOL_USE.name else own
            self._last_text, self._citations, self._citations_sent = block, self._citations[self._citations_sent :], 0
        elif kind.is_call:
            # A round's calls share one assistant message, as providers want them sent back.
            self._parent = self._parent or own
            if self.rich or kind.provider_executed:
                self._unanswered[block.id] = kind is TOOL_USE
            self._has_client_call |= self.rich and kind is TOOL_USE
        elif kind is TOOL_RESULT or (kind.is_result and not self._has_client_call):
            self._parent, self._has_client_call = "", False
        self.send_all(kind.ag_ui_start(block, own, self._parent))
        self._last_type = block.type

    def delta_of(self, current: Open) -> Payload | None:
        return current.kind.ag_ui_delta(current.block, self._id(current.block))

    def on_closed(self, current: Open) -> None:
        block, kind = current.block, current.kind
        payloads, metadata = kind.ag_ui_stop(block, self._id(block)), self._kept(current)
        if kind is TEXT and self._citations:
            metadata["citations"], self._citations_sent = self._citations, len(self._citations)
        if metadata:
            payloads[0]["metadata"] = metadata
        self.send_all(payloads)
        if kind.is_result:
            self._unanswered.pop(block.id, None)
        elif kind.is_call and block.is_error:
            self._call_off(block.id)

    def _kept(self, current: Open) -> Payload:
        if not (self.rich or current.kind.provider_executed):
            return {}
        self._places += 1
        block = current.block
        flags = {"providerExecuted": current.kind.provider_executed, "isError": block.is_error, "isJson": block.is_json}
        kept = {"run": self._run, "place": self._places, **without_none(data=current.data or None)}
        return {LIBRARY_KEY: kept | {flag: True for flag, is_set in flags.items() if is_set}}

    def _call_off(self, id: str) -> None:
        """The client takes a call with no result for one that it is to run."""
        provider_executed = not self._unanswered.pop(id, True)
        result = {"messageId": f"{self._run}-{id}-cut", "toolCallId": id, "content": NOT_RUN}
        flags = without_none(isError=True, providerExecuted=provider_executed or None)
        self.send({"type": "TOOL_CALL_RESULT", **result, "metadata": {LIBRARY_KEY: flags}})

    def _leave_to_provider(self) -> None:
        """The client takes an empty list of pending calls for no list, so even a call that goes on needs a result."""
        for id in self._unanswered:
            result = {"messageId": f"{self._run}-{id}-running", "toolCallId": id, "content": ""}
            flags = {"providerExecuted": True, "isRunning": True}
            self.send({"type": "TOOL_CALL_RESULT", **result, "metadata": {LIBRARY_KEY: flags}})
        self._unanswered = {}

    def on_loose_data(self, data: Payload) -> None:
        """An empty reasoning message is the one thing that the client posts back and does not show as an answer."""
        empty, own = Block(-1, THINKING.name, ""), f"{self._run}-data{self._places}"
        payloads = THINKING.ag_ui_stop(empty, own)
        payloads[0]["metadata"] = self._kept(Open(empty, THINKING, None, [data]))
        self.send_all(THINKING.ag_ui_start(empty, own, "") + payloads)

    def on_client_note(self, note: Note, current: Open | None) -> None:
        if isinstance(note, MessageMetadata):
            self._metadata |= note.values
        elif isinstance(note, Citation):
            self._citations.append(cited(note))
        elif isinstance(note, Approval) and note.approved is None:
            interrupt = {"id": note.id, "reason": "tool_call", "toolCallId": note.call_id, "responseSchema": _ANSWER}
            self._interrupts.append(interrupt)
        self.send_all(NOTES[type(note)].ag_ui(note))

    def _tie_up(self, *, cut_off: bool) -> None:
        if len(self._citations) > self._citations_sent:
            own = self._id(self._last_text) if self._last_text else f"{self._run}-citations"
            self.send({"type": "TEXT_MESSAGE_START", "messageId": own, "role": "assistant"})
            self.send({"type": "TEXT_MESSAGE_END", "messageId": own, "metadata": {"citations": self._citations}})
            self._citations_sent = len(self._citations)
        for id in list(self._unanswered) if cut_off else ():
            self._call_off(id)

    def on_message_delta(self, event: MessageDelta) -> None:
        self._tie_up(cut_off=event.stop_reason in CUT_OFF_REASONS)
        outcome: Payload | None = None
        if self._interrupts:
            outcome = {"type": "interrupt", "interrupts": self._interrupts}
        elif self.rich and event.stop_reason == STOPPED_BY_USER:
            outcome = {"type": "cancelled"}
        elif pending := [id for id, is_the_clients in self._unanswered.items() if is_the_clients]:
            outcome = {"type": "success", "pendingToolCallIds": pending}
        else:
            self._leave_to_provider()
        # AG-UI has no stop reason, and a turn that was cut off must not look whole.
        result = None if event.stop_reason in _USUAL_ENDINGS else {"stopReason": event.stop_reason}
        self._ending = without_none(result=result, outcome=outcome) | self._totals(event.usages)

    def on_message_stop(self, event: MessageStop) -> None:
        self.send({"type": "RUN_FINISHED", "threadId": self._thread, "runId": self._run, **self._ending})

    def on_error(self, event: MessageError) -> None:
        self._tie_up(cut_off=True)
        if event.aborted and self.rich:
            self._ending = {"outcome": {"type": "cancelled"}, **self._totals(event.usages)}
            self.on_message_stop(MessageStop())
        else:
            error = without_none(message=event.message, code="abort" if event.aborted else None)
            self.send({"type": "RUN_ERROR", **error, **self._totals(event.usages)})

    def _totals(self, usages: tuple[TokenUsage, ...]) -> Payload:
        counts = [_counts(usage) for usage in by_model(usages)] if self.rich else []
        return without_none(usage=counts or None, metadata=self._metadata or None)


def _counts(usage: TokenUsage) -> Payload:
    return without_none(
        model=usage.model,
        inputTokens=usage.input_tokens,
        outputTokens=usage.output_tokens,
        totalTokens=total_tokens(usage),
        reasoningTokens=usage.reasoning_tokens,
        cachedInputTokens=usage.cache_read_tokens,
        cacheWriteInputTokens=usage.cache_write_tokens,
    )
