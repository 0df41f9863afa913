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
    DataPart,
    MessageMetadata,
    Note,
    TokenUsage,
    ToolProgress,
)
from ..._model.conversation import chat_of
from ..._model.events import Block, MessageDelta, MessageError, MessageStart, MessageStop
from ..._model.kinds import FILE, LIBRARY_KEY, TEXT, THINKING, TOOL_RESULT, TOOL_USE, block_kind
from ..._model.results import content_of
from ..._model.usage import by_model, total_tokens
from ..._util.json import without_none
from .._base.buffered_dialect import BufferedDialect, OpenBlock
from .._base.javascript import kept_data
from .._base.payloads import Payload
from .parts import write_part

_VERSION = "1.0"
_NORMAL_STOP_REASONS = ("end_turn", "tool_use", "stop_sequence")
_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class AgUiDialect(BufferedDialect):
    name = "ag-ui"

    def __init__(self) -> None:
        super().__init__()
        self._reset(token_hex(12), "")

    def _reset(self, run: str, thread: str) -> None:
        self._run, self._ids = run, {"threadId": thread or run, "runId": run}
        self._parent_id = self._last_type = ""
        self._position = 0
        self._has_client_call = False  # in the parent message; tracked only when rich
        # By call id: whether the client is to run it. Unless rich, only the provider's calls are tracked.
        self._unanswered: dict[str, bool] = {}
        self._last_text: Block | None = None
        self._citations: list[Payload] = []  # of the last text, and then those that wait for the next
        self._citations_sent = 0
        self._interrupts: list[Payload] = []
        self._metadata: Payload = {}
        self._ending: Payload = {}

    def _message_id(self, block: Block) -> str:
        return f"{self._run}-{block.index}"

    def _send_all(self, payloads: list[Payload]) -> None:
        for payload in payloads:
            self.send(payload)

    def on_message_start(self, event: MessageStart) -> None:
        self._reset(event.id, event.stream_id)
        posted = chat.extra if (chat := chat_of(event)) else {}
        if isinstance(posted.get("runId"), str):
            self._ids["runId"] = posted["runId"]
        # A client that gives no version is older than that field, and may refuse it.
        version = {"protocolVersion": _VERSION} if "protocolVersion" in posted else {}
        self.send({"type": "RUN_STARTED", **self._ids, **version})

    def on_block_open(self, current: OpenBlock) -> None:
        block, kind, message_id = current.block, current.kind, self._message_id(current.block)
        if kind is TEXT:
            self._parent_id = self._parent_id if self._last_type == TOOL_USE.name else message_id
            self._last_text, self._citations, self._citations_sent = block, self._citations[self._citations_sent :], 0
        elif kind.is_call:
            # A round's calls share one assistant message, as providers want them sent back.
            self._parent_id = self._parent_id or message_id
            if self.rich or kind.provider_executed:
                self._unanswered[block.id] = kind is TOOL_USE
            self._has_client_call |= self.rich and kind is TOOL_USE
        elif kind is TOOL_RESULT or (kind.is_result and not self._has_client_call):
            self._parent_id, self._has_client_call = "", False
        self._send_all(_start_payloads(block, message_id, self._parent_id))
        self._last_type = block.type

    def delta_template(self, current: OpenBlock) -> Payload | None:
        if current.kind.is_prose:
            type = "TEXT_MESSAGE_CONTENT" if current.kind is TEXT else "REASONING_MESSAGE_CONTENT"
            return {"type": type, "messageId": self._message_id(current.block), "delta": ""}
        if current.kind.is_call:
            return {"type": "TOOL_CALL_ARGS", "toolCallId": current.block.id, "delta": ""}
        return None

    def on_block_close(self, current: OpenBlock) -> None:
        block, kind = current.block, current.kind
        payloads, metadata = _stop_payloads(block, self._message_id(block)), self._library_metadata(current)
        if kind is TEXT and self._citations:
            metadata["citations"], self._citations_sent = self._citations, len(self._citations)
        if metadata:
            payloads[0]["metadata"] = metadata
        self._send_all(payloads)
        if kind.is_result:
            self._unanswered.pop(block.id, None)
        elif kind.is_call and block.is_error:
            self._send_not_run(block.id)

    def _library_metadata(self, current: OpenBlock) -> Payload:
        if not (self.rich or current.kind.provider_executed):
            return {}
        self._position += 1
        block = current.block
        flags = {"providerExecuted": current.kind.provider_executed, "isError": block.is_error, "isJson": block.is_json}
        kept = {"run": self._run, "place": self._position, **kept_data(current.data)}
        return {LIBRARY_KEY: kept | {flag: True for flag, is_set in flags.items() if is_set}}

    def _send_not_run(self, id: str) -> None:
        """The client takes a call with no result for one that it is to run."""
        provider_executed = not self._unanswered.pop(id, True)
        result = {"messageId": f"{self._run}-{id}-cut", "toolCallId": id, "content": NOT_RUN}
        flags = without_none(isError=True, providerExecuted=provider_executed or None)
        self.send({"type": "TOOL_CALL_RESULT", **result, "metadata": {LIBRARY_KEY: flags}})

    def _mark_calls_running(self) -> None:
        """The client runs any call that has no result, so one that the provider still runs gets an empty result."""
        for id in self._unanswered:
            result = {"messageId": f"{self._run}-{id}-running", "toolCallId": id, "content": ""}
            flags = {"providerExecuted": True, "isRunning": True}
            self.send({"type": "TOOL_CALL_RESULT", **result, "metadata": {LIBRARY_KEY: flags}})
        self._unanswered = {}

    def on_standalone_data(self, data: Payload) -> None:
        """An empty reasoning message is the one thing that the client posts back and does not show as an answer."""
        empty, message_id = Block(-1, THINKING.name, ""), f"{self._run}-data{self._position}"
        payloads = _stop_payloads(empty, message_id)
        payloads[0]["metadata"] = self._library_metadata(OpenBlock(empty, THINKING, None, [data]))
        self._send_all(_start_payloads(empty, message_id, "") + payloads)

    def on_client_note(self, note: Note) -> None:
        match note:
            case Citation():
                self._citations.append(source := {"url": note.url, "title": note.title, "quote": note.quote})
                self.send({"type": "CUSTOM", "name": "citation", "value": source})
            case DataPart():
                marks = without_none(id=note.id, transient=note.transient or None)
                metadata = without_none(metadata=marks or None)
                self.send({"type": "CUSTOM", "name": note.name, "value": note.value, **metadata})
            case MessageMetadata():
                self._metadata |= note.values
            case ToolProgress():
                activity = {"activityType": "tool_progress", "content": {"toolCallId": note.id, "value": note.value}}
                self.send({"type": "ACTIVITY_SNAPSHOT", "messageId": f"{note.id}-progress", **activity})
            case Approval(approved=None):
                self._interrupts.append(
                    {
                        "id": note.id,
                        "reason": "tool_call",
                        "toolCallId": note.call_id,
                        "responseSchema": _APPROVAL_SCHEMA,
                    }
                )

    def _flush_pending(self, *, cut_off: bool) -> None:
        if len(self._citations) > self._citations_sent:
            message_id = self._message_id(self._last_text) if self._last_text else f"{self._run}-citations"
            self.send({"type": "TEXT_MESSAGE_START", "messageId": message_id, "role": "assistant"})
            self.send({"type": "TEXT_MESSAGE_END", "messageId": message_id, "metadata": {"citations": self._citations}})
            self._citations_sent = len(self._citations)
        for id in list(self._unanswered) if cut_off else ():
            self._send_not_run(id)

    def on_message_delta(self, event: MessageDelta) -> None:
        self._flush_pending(cut_off=event.stop_reason in CUT_OFF_REASONS)
        outcome: Payload | None = None
        if self._interrupts:
            outcome = {"type": "interrupt", "interrupts": self._interrupts}
        elif self.rich and event.stop_reason == STOPPED_BY_USER:
            outcome = {"type": "cancelled"}
        elif pending := [id for id, runs_on_client in self._unanswered.items() if runs_on_client]:
            outcome = {"type": "success", "pendingToolCallIds": pending}
        else:
            self._mark_calls_running()
        # AG-UI has no stop reason, and a turn that was cut off must not look whole.
        result = None if event.stop_reason in _NORMAL_STOP_REASONS else {"stopReason": event.stop_reason}
        self._ending = without_none(result=result, outcome=outcome) | self._usage_and_metadata(event.usages)

    def on_message_stop(self, event: MessageStop) -> None:
        self.send({"type": "RUN_FINISHED", **self._ids, **self._ending})

    def on_error(self, event: MessageError) -> None:
        self._flush_pending(cut_off=True)
        if event.aborted and self.rich:
            self._ending = {"outcome": {"type": "cancelled"}, **self._usage_and_metadata(event.usages)}
            self.on_message_stop(MessageStop())
        else:
            error = without_none(message=event.message, code="abort" if event.aborted else None)
            self.send({"type": "RUN_ERROR", **error, **self._usage_and_metadata(event.usages)})

    def _usage_and_metadata(self, usages: tuple[TokenUsage, ...]) -> Payload:
        counts = [_usage_payload(usage) for usage in by_model(usages)] if self.rich else []
        return without_none(usage=counts or None, metadata=self._metadata or None)


def _start_payloads(block: Block, message_id: str, parent: str) -> list[Payload]:
    kind = block_kind(block.type)
    if kind is TEXT:
        return [{"type": "TEXT_MESSAGE_START", "messageId": message_id, "role": "assistant"}]
    if kind is THINKING:
        return [
            {"type": "REASONING_START", "messageId": message_id},
            {"type": "REASONING_MESSAGE_START", "messageId": message_id, "role": "reasoning"},
        ]
    if kind.is_call:
        return [
            {"type": "TOOL_CALL_START", "toolCallId": block.id, "toolCallName": block.name, "parentMessageId": parent}
        ]
    return []


def _stop_payloads(block: Block, message_id: str) -> list[Payload]:
    kind = block_kind(block.type)
    if kind is TEXT:
        return [{"type": "TEXT_MESSAGE_END", "messageId": message_id}]
    if kind is THINKING:
        return [
            {"type": "REASONING_MESSAGE_END", "messageId": message_id},
            {"type": "REASONING_END", "messageId": message_id},
        ]
    if kind.is_call:
        return [{"type": "TOOL_CALL_END", "toolCallId": block.id}]
    if kind.is_result:
        result = [*map(write_part, parts)] if isinstance(parts := content_of(block), list) else block.text
        return [{"type": "TOOL_CALL_RESULT", "messageId": message_id, "toolCallId": block.id, "content": result}]
    content = {"mediaType": block.media_type, "url": block.text} if kind is FILE else {"text": block.text}
    return [{"type": "CUSTOM", "name": block.type, "value": {"name": block.name, **content}}]


def _usage_payload(usage: TokenUsage) -> Payload:
    return without_none(
        model=usage.model,
        inputTokens=usage.input_tokens,
        outputTokens=usage.output_tokens,
        totalTokens=total_tokens(usage),
        reasoningTokens=usage.reasoning_tokens,
        cachedInputTokens=usage.cache_read_tokens,
        cacheWriteInputTokens=usage.cache_write_tokens,
    )
