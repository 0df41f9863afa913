"""The one point where protocol events are encoded, emitted and logged."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ._chunks import ProviderData
from ._dialects import dialect_named
from ._errors import PipelineError, ProtocolError
from ._events import (
    EVENT_NAMES,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Ping,
    ProtocolEvent,
)
from ._log import debug_method
from ._sinks import Sink, drain_of, require_sink


class _Custom(NamedTuple):
    event: str
    data: object


_Sendable = ProtocolEvent | ProviderData | Event | _Custom


class Publisher:
    """Sends one stream's events to a sink, in a dialect: essessey, anthropic, vercel or ag-ui."""

    def __init__(self, sink: Sink, *, dialect: str = "essessey", logger: Any = None) -> None:
        require_sink(sink)
        self._dialect = dialect_named(dialect)(sink.emit)
        self._drain = drain_of(sink)
        self._logger, self._debug = logger, debug_method(logger)
        self._next_index = 0
        # Lets those who catch an error tell that the sink is broken, and send it no more.
        self._sink_error: Exception | None = None

    @property
    def next_index(self) -> int:
        """One past the highest block started in this message."""
        return self._next_index

    async def drain(self) -> None:
        """Wait until the sink has sent what it holds."""
        if self._drain:
            try:
                await self._drain()
            except Exception as error:
                self._blame_sink(error, "draining")
                raise

    def publish(self, event_type: str, data: object) -> None:
        """Send any event, with `data` as JSON."""
        self._send(_Custom(event_type, data))

    def send_stream_preamble(self, msg_id: str, stream_id: str, model: str) -> None:
        self.send_message_start(msg_id, stream_id, model)
        self.send_ping()

    def send_stream_epilogue(self, stop_reason: str, output_tokens: int) -> None:
        self.send_message_delta(stop_reason, output_tokens)
        self.send_message_stop()

    def send_message_start(self, msg_id: str, stream_id: str, model: str) -> None:
        self._send(MessageStart(msg_id, stream_id, model))

    def send_ping(self) -> None:
        self._send(Ping())

    def send_message_delta(self, stop_reason: str, output_tokens: int) -> None:
        self._send(MessageDelta(stop_reason, output_tokens))

    def send_message_stop(self) -> None:
        self._send(MessageStop())

    def send_error(self, message: str) -> None:
        self._send(MessageError(message))

    def send_content_block_start_text(self, index: int) -> None:
        self._send(ContentBlockStart(index, "text"))

    def send_content_block_delta_text(self, index: int, text: str) -> None:
        self._send(_delta(index, "text", text))

    def send_content_block_start_thinking(self, index: int) -> None:
        self._send(ContentBlockStart(index, "thinking"))

    def send_content_block_delta_thinking(self, index: int, text: str) -> None:
        self._send(_delta(index, "thinking", text))

    def send_tool_use_start(self, index: int, tool_use_id: str, name: str) -> None:
        self._send(ContentBlockStart(index, "tool_use", tool_use_id, name))

    def send_tool_input_delta(self, index: int, input_json: str) -> None:
        self._send(_delta(index, "tool_use", input_json))

    def send_tool_result_start(self, index: int, tool_use_id: str, is_error: bool = False) -> None:
        self._send(ContentBlockStart(index, "tool_result", tool_use_id, is_error=is_error))

    def send_tool_result_delta(self, index: int, text: str) -> None:
        self._send(_delta(index, "tool_result", text))

    def send_content_block_stop(self, index: int) -> None:
        self._send(ContentBlockStop(index))

    def send_tool_use_block(self, index: int, tool_use_id: str, name: str, input_json: str) -> None:
        delta = _delta(index, "tool_use", input_json)
        self.send_tool_use_start(index, tool_use_id, name)
        self._send(delta)
        self.send_content_block_stop(index)

    def send_tool_result_block(self, index: int, tool_use_id: str, result_text: str, is_error: bool = False) -> None:
        delta = _delta(index, "tool_result", result_text)
        self.send_tool_result_start(index, tool_use_id, is_error)
        self._send(delta)
        self.send_content_block_stop(index)

    def _send(self, event: _Sendable) -> None:
        try:
            if type(event) is ContentBlockDelta:
                self._dialect.content_block_delta(event)
            elif name := EVENT_NAMES.get(type(event)):
                getattr(self._dialect, name)(event)
                if type(event) is ContentBlockStart:
                    self._next_index = max(self._next_index, event.index + 1)
                elif type(event) is MessageStart:
                    self._next_index = 0
            elif isinstance(event, _Custom):
                self._dialect.publish(event.event, event.data)
            elif isinstance(event, Event):
                self._dialect.emit(event)
            elif not (isinstance(event, ProviderData) and self._dialect.provider_data(event)):
                return
        except Exception as error:
            fields = _describe(event)
            place = f" at index {fields['index']}" if "index" in fields else ""
            self._blame_sink(error, f"sending {fields['event_type']}{place}")
            raise
        if self._debug:
            self._debug("event sent", **_describe(event))

    def _blame_sink(self, error: Exception, doing: str) -> None:
        error.add_note(f"Raised while {doing}.")
        if not isinstance(error, PipelineError | ProtocolError):
            self._sink_error = error


def _delta(index: int, block_type: str, text: str) -> ContentBlockDelta:
    if not isinstance(text, str):
        raise PipelineError(f"A delta must be a str, not {type(text).__name__}. Convert it to text or JSON text first.")
    return ContentBlockDelta(index, block_type, text)


def _describe(event: _Sendable) -> dict[str, Any]:
    """All that a log may know of an event."""
    if isinstance(event, Event | _Custom):
        index = event.data.get("index") if isinstance(event.data, Mapping) else None
        return {"event_type": event.event, **({"index": index} if isinstance(index, int) else {})}
    if isinstance(event, ProviderData):
        return {"event_type": "content_block_delta"}
    fields: dict[str, Any] = {"event_type": EVENT_NAMES[type(event)]}
    match event:
        case ContentBlockStart():
            fields.update(index=event.index, block_type=event.type)
        case ContentBlockDelta():
            fields.update(index=event.index, delta_len=len(event.text))
        case ContentBlockStop():
            fields.update(index=event.index)
        case MessageDelta():
            fields.update(stop_reason=str(event.stop_reason), output_tokens=event.output_tokens)
    return fields
