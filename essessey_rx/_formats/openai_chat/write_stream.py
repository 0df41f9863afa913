"""Chat Completions chunks. What they have no field for goes under a key of our own, which clients pass over."""

from time import time

from ..._model.chunks import (
    CUT_OFF_REASONS,
    UNFINISHED_REASONS,
    Approval,
    Citation,
    Note,
    TokenUsage,
    default_arguments,
)
from ..._model.events import DONE, MessageDelta, MessageError, MessageStart, MessageStop
from ..._model.kinds import FILE, LIBRARY_KEY, TEXT, THINKING, TOOL_USE
from ..._model.usage import sum_usage
from ..._rules.server_calls import is_left_to_client
from ..._util.json import without_none
from .._base.buffered_dialect import BufferedDialect, OpenBlock
from .._base.payloads import Payload, block_payload, note_payload

TEXT_FIELDS = {TEXT: "content", THINKING: "reasoning_content"}


class Completion:
    """Makes the chunks of one answer, for this dialect and for the gateway's."""

    def __init__(self, id: str, model: str) -> None:
        self.envelope = {"id": id, "object": "chat.completion.chunk", "created": int(time()), "model": model}
        self.annotations: dict[str, Payload] = {}  # by URL
        self._image_count = 0

    def chunk(self, delta: Payload, reason: str | None = None) -> Payload:
        return {**self.envelope, "choices": [{"index": 0, "finish_reason": reason, "delta": delta}]}

    def image_chunk(self, url: str) -> Payload:
        image = {"index": self._image_count, "type": "image_url", "image_url": {"url": url}}
        self._image_count += 1
        return self.chunk({"images": [image]})

    def cite(self, citation: Citation) -> None:
        cited = {"url": citation.url, "title": citation.title, "start_index": 0, "end_index": 0}
        self.annotations.setdefault(citation.url, {"type": "url_citation", "url_citation": cited})


class OpenAiChatDialect(BufferedDialect):
    name = "openai-chat"
    # With no blank line: some releases of the openai SDK take one after an `id:` for an event, and fail to parse it.
    keep_alive = b": keep-alive\n"

    def __init__(self) -> None:
        super().__init__()
        self._reset(MessageStart(""))

    def _reset(self, start: MessageStart) -> None:
        self._completion = Completion(start.id, start.model)
        # A client runs every call that it is sent, and only the ending tells which ones the server has left for it.
        self._pending_calls: dict[str, OpenBlock] = {}

    def _send_extra(self, payload: Payload) -> None:
        self.send({**self._completion.chunk({}), LIBRARY_KEY: payload})

    def on_message_start(self, event: MessageStart) -> None:
        self._reset(event)
        self.send(self._completion.chunk({"role": "assistant", "content": ""}))

    def on_block_open(self, current: OpenBlock) -> None:
        """This protocol has no event for the start of a block."""

    def delta_template(self, current: OpenBlock) -> Payload | None:
        field = TEXT_FIELDS.get(current.kind)
        return self._completion.chunk({field: ""}) if field else None

    def on_block_close(self, current: OpenBlock) -> None:
        block, kind = current.block, current.kind
        if kind is TOOL_USE and not block.is_error:
            self._pending_calls[block.id] = current
            return
        if kind.is_result:
            self._send_call_as_extra(block.id)
        if kind is FILE and block.media_type.startswith("image/"):
            self.send(self._completion.image_chunk(block.text))
        elif not kind.is_prose:
            self._send_extra(block_payload(block))
        for data in current.data:
            self.on_standalone_data(data)

    def _send_call_as_extra(self, id: str) -> None:
        if call := self._pending_calls.pop(id, None):
            self._send_extra(block_payload(call.block))
            self._send_data_of(call)

    def _send_calls_as_extras(self) -> None:
        for id in list(self._pending_calls):
            self._send_call_as_extra(id)

    def _send_data_of(self, call: OpenBlock) -> None:
        for data in call.data:
            self.on_standalone_data(data | {"call": call.block.id})

    def on_standalone_data(self, data: Payload) -> None:
        self._send_extra({"type": "provider_data", **data})

    def on_client_note(self, note: Note) -> None:
        if isinstance(note, Citation) and note.url:
            self._completion.cite(note)
            return
        if isinstance(note, Approval):
            self._send_call_as_extra(note.call_id)
        self._send_extra(note_payload(note))

    def on_message_delta(self, event: MessageDelta) -> None:
        for call in list(self._pending_calls.values()):
            if not is_left_to_client(call.block.id, event.stop_reason):
                self._send_call_as_extra(call.block.id)
        cut_off, calls = event.stop_reason in CUT_OFF_REASONS, list(self._pending_calls.values())
        self._pending_calls = {}
        for index, call in enumerate(calls):
            function = {"name": call.block.name, "arguments": call.block.text or default_arguments(cut_off=cut_off)}
            # Gemini's server wants `extra_content` back, which clients that know it keep.
            native = [data["data"] for data in call.data if (data["format"], data["kind"]) == (self.name, "tool_call")]
            extras = [each["extra_content"] for each in native if each.get("extra_content")]
            more = {"extra_content": extras[-1]} if extras else {}
            fragment = {"index": index, "id": call.block.id, "type": "function", "function": function, **more}
            self.send(self._completion.chunk({"tool_calls": [fragment]}))
            self._send_data_of(call)
        self._send_annotations()
        reason = "length" if event.stop_reason in UNFINISHED_REASONS else "tool_calls" if calls else "stop"
        chunk = self._completion.chunk({}, "content_filter" if event.stop_reason == "refusal" else reason)
        usage = sum_usage(event.usages) if event.usages else TokenUsage(event.input_tokens, event.output_tokens or None)
        self.send(chunk | without_none(model=usage.model, usage=usage_payload(usage)))

    def _send_annotations(self) -> None:
        """All at once: the SDKs do not add up a list whose entries have no index."""
        annotations, self._completion.annotations = self._completion.annotations, {}
        if annotations:
            self.send(self._completion.chunk({"annotations": list(annotations.values())}))

    def on_message_stop(self, event: MessageStop) -> None:
        self.send(DONE)

    def on_error(self, event: MessageError) -> None:
        self._send_calls_as_extras()
        self._send_annotations()
        error = {"message": event.message, "type": "server_error", "code": "cancelled" if event.aborted else None}
        self.send(without_none(error=error, usage=usage_payload(sum_usage(event.usages))))
        self.send(DONE)


def usage_payload(usage: TokenUsage) -> Payload | None:
    if usage.input_tokens is None and usage.output_tokens is None:
        return None
    cached = without_none(cached_tokens=usage.cache_read_tokens, cache_write_tokens=usage.cache_write_tokens)
    return without_none(
        prompt_tokens=usage.input_tokens or 0,
        completion_tokens=usage.output_tokens or 0,
        total_tokens=(usage.input_tokens or 0) + (usage.output_tokens or 0),
        prompt_tokens_details=cached or None,
        completion_tokens_details=without_none(reasoning_tokens=usage.reasoning_tokens) or None,
    )
