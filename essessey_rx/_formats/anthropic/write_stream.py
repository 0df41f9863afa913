"""The essessey dialect, changed just enough for Anthropic's SDKs to read it.

When rich, it sends only what Anthropic's API could, since `@ai-sdk/anthropic` refuses all else. So it adds and leaves
out blocks, and numbers them itself.
"""

from io import StringIO

from ..._model.chunks import SIGNATURE, WHOLE_BLOCK, Approval, Citation, Note, ProviderData, StopReason, TokenUsage
from ..._model.events import (
    Block,
    ContentBlockStart,
    ContentBlockStop,
    MessageDelta,
    MessageError,
    MessageStart,
    Write,
    block_from_start,
)
from ..._model.kinds import FILE, LIBRARY_KEY, PROVIDER_CALL, TEXT, THINKING, TOOL_USE, block_kind
from ..._model.usage import sum_usage
from ..._rules.server_calls import is_left_to_client
from ..._util.json import parse_object, to_json_value, without_none
from .._base.fields import citation_from
from .._base.payloads import Payload, block_payload
from ..essessey.write_stream import (
    EssesseyDialect,
    content_block,
    delta_payload,
    empty_delta,
    start_payload,
    stop_payload,
)


class AnthropicDialect(EssesseyDialect):
    name = "anthropic"

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._open: Block | None = None
        self._buffer: StringIO | None = None  # the open block's text, if it is all sent at the stop
        self._native: Payload = {}  # Anthropic's own form of the open block
        self._last_citation: Citation | None = None  # what has just gone as a citations_delta
        self._index_offset = 0  # added to an event's index, since blocks are inserted and left out
        self._next_index = 0  # the next that is sent
        # Only its result, or the ending, tells whether a call is the client's to run.
        self._pending_calls: dict[str, tuple[Block, Payload]] = {}
        self._to_approve: set[str] = set()
        self._mcp_calls: set[str] = set()
        self._providers_stop_sequence: str | None = None

    def on_message_start(self, event: MessageStart) -> None:
        self._reset()
        super().on_message_start(event)

    def on_block_start(self, event: ContentBlockStart) -> None:
        kind, block = block_kind(event.type), block_from_start(event)
        block.is_json &= self.rich
        self._open, self._native, self._buffer = block, {}, None
        self._next_index = event.index + self._index_offset
        if kind.is_result or kind is FILE or (self.rich and not kind.is_prose):
            self._buffer = StringIO()  # the SDKs would drop its deltas
        else:
            self.send(start_payload(self._next_index, _content_block(block)))
            self._next_index += 1

    def text_writer(self, index: int, type: str) -> Write:
        if self._buffer and self._open and self._open.index == index:
            return self._buffer.write
        delta = {"type": "thinking_delta", "thinking": ""} if type == THINKING.name else empty_delta(type)
        return self.stencil(delta_payload(index + self._index_offset, delta))

    def on_block_stop(self, event: ContentBlockStop) -> None:
        block, buffer, self._open, self._buffer = self._open, self._buffer, None, None
        if not (block and buffer):
            self.send(stop_payload(event.index + self._index_offset, incomplete=event.incomplete))
            return
        self._index_offset -= 1
        block.text, block.is_error = buffer.getvalue(), block.is_error or event.incomplete
        if self.rich:
            self._send_as_native_block(block)
        else:
            self._send_whole(_content_block(block))

    def _send_as_native_block(self, block: Block) -> None:
        kind = block_kind(block.type)
        if kind is TOOL_USE and not block.is_error:
            self._pending_calls[block.id] = block, self._native
        elif kind.provider_executed and self._native:
            self._send_whole(self._native)
        elif kind is PROVIDER_CALL:
            self._send_as_mcp_call(block, "provider")
        elif kind.is_result and (block.id in self._pending_calls or block.id in self._mcp_calls):
            if waiting := self._pending_calls.pop(block.id, None):
                self._send_as_mcp_call(waiting[0], LIBRARY_KEY)
            self._mcp_calls.discard(block.id)
            content = [{"type": "text", "text": block.text}]
            result = {"tool_use_id": block.id, "is_error": block.is_error, "content": content}
            self._send_whole({"type": "mcp_tool_result", **result, **without_none(media_type=block.media_type or None)})
        else:
            self.send_extra(block_payload(block))

    def _send_as_mcp_call(self, call: Block, server: str) -> None:
        """The one block for a tool of any name that is not the client's to run."""
        self._mcp_calls.add(call.id)
        named = {"id": call.id, "name": call.name, "server_name": server}
        self._send_whole({"type": "mcp_tool_use", **named, "input": parse_object(call.text) or {}})

    def _send_pending_calls(self, stop_reason: str | None) -> None:
        """A client runs every tool_use block that it is sent. After a failure there is no stop reason."""
        calls, self._pending_calls = self._pending_calls, {}
        for call, native in calls.values():
            if stop_reason is not None and is_left_to_client(call.id, stop_reason) and call.id not in self._to_approve:
                delta = empty_delta(call.type) | {"partial_json": call.text}
                self._send_whole(native | _content_block(call), delta)
            else:
                self.send_extra(block_payload(call))

    def _send_whole(self, block: Payload, delta: Payload | None = None) -> None:
        index, self._next_index, self._index_offset = self._next_index, self._next_index + 1, self._index_offset + 1
        self.send(start_payload(index, block))
        if delta:
            self.send(delta_payload(index, delta))
        self.send(stop_payload(index))

    def on_note(self, note: Note) -> None:
        last_citation, self._last_citation = self._last_citation, None
        if isinstance(note, Approval):
            self._to_approve.add(note.call_id)
        elif isinstance(note, ProviderData) and note.kind == "stop_sequence" and isinstance(note.data, str):
            self._providers_stop_sequence = note.data
        if note != last_citation and not (isinstance(note, ProviderData) and self._send_natively(note)):
            super().on_note(note)

    def _send_natively(self, note: ProviderData) -> bool:
        """Send it in the field that Anthropic's API has for it. Returns False if there is none."""
        block, is_native = self._open, self.rich and note.format == self.name
        if note.call is not None and is_native:  # its call is not the open block
            return False
        if note.kind == SIGNATURE:
            delta = {"type": "signature_delta", "signature": note.data}
            if block and block.type == THINKING.name:
                self.send(delta_payload(block.index + self._index_offset, delta))
            elif is_native and block is None:
                self._send_whole(_content_block(Block(0, THINKING.name, "")), delta)
            else:
                return False
        elif is_native and note.kind == "citation" and block and block.type == TEXT.name:
            self.send(
                delta_payload(block.index + self._index_offset, {"type": "citations_delta", "citation": note.data})
            )
            self._last_citation = citation_from(note.data)
        elif is_native and block and self._buffer and note.kind == _native_kind(block):
            self._native = dict(to_json_value(note.data))
        elif is_native and note.kind == WHOLE_BLOCK and block is None:
            self._send_whole(note.data)
        else:
            return False
        return True

    def send_extra(self, payload: Payload) -> None:
        """Disguised as a ping, which a client that reads the payload's type ignores. The event keeps its real name."""
        self.send({**payload, "type": "ping", "event": payload["type"]}, payload["type"])

    def on_message_delta(self, event: MessageDelta) -> None:
        self._send_pending_calls(event.stop_reason)
        super().on_message_delta(event)

    def on_error(self, event: MessageError) -> None:
        self._send_pending_calls(None)
        super().on_error(event)

    def stop_sequence(self, event: MessageDelta) -> str | None:
        is_the_reason = event.stop_reason == StopReason.STOP_SEQUENCE
        return (event.stop_sequence or self._providers_stop_sequence) if is_the_reason else None

    def usage(self, event: MessageDelta) -> Payload:
        if not (self.rich and event.usages):
            return without_none(output_tokens=event.output_tokens, input_tokens=event.input_tokens)
        return usage_payload(sum_usage(event.usages))


def usage_payload(usage: TokenUsage) -> Payload:
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    return without_none(
        output_tokens=usage.output_tokens or 0,
        input_tokens=usage.input_tokens and max(0, usage.input_tokens - cached),  # Anthropic counts them apart
        cache_read_input_tokens=usage.cache_read_tokens,
        cache_creation_input_tokens=usage.cache_write_tokens,
        output_tokens_details=without_none(thinking_tokens=usage.reasoning_tokens) or None,
    )


def _content_block(block: Block) -> Payload:
    """The `content_block` of a start event. For a result or a file, it holds the whole content."""
    kind = block_kind(block.type)
    if kind is TEXT:
        return {"type": "text", "text": ""}
    if kind is THINKING:
        return {"type": "thinking", "thinking": "", "signature": ""}
    if kind.is_result:
        return content_block(block) | {"content": block.text}
    return content_block(block) | {"url": block.text} if kind is FILE else content_block(block)


def _native_kind(block: Block) -> str | None:
    """The kind of ProviderData that holds Anthropic's own form of such a block."""
    kind = block_kind(block.type)
    return WHOLE_BLOCK if kind.provider_executed else "tool_call" if kind is TOOL_USE else None
