"""The one point where protocol events are encoded, emitted and logged."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ._chunks import ProviderData
from ._dialects import dialect_named
from ._errors import PipelineError, ProtocolError
from ._events import (
    DELTA,
    EVENT_NAMES,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageDelta,
    MessageError,
    MessageEvent,
    MessageStart,
    MessageStop,
    Ping,
    Write,
)
from ._log import debug_method
from ._sinks import MultiSink, Sink, drain_of, require_sink


class _Custom(NamedTuple):
    event: str
    data: object


_SENT = "event sent"
_Sendable = ContentBlockStart | ContentBlockStop | MessageEvent | ProviderData | Event | _Custom


class Publisher:
    """Sends one stream's events to a sink, in a dialect: essessey, anthropic, vercel or ag-ui."""

    def __init__(self, sink: Sink, *, dialect: str = "essessey", logger: Any = None) -> None:
        require_sink(sink)
        self._dialect = dialect_named(dialect)(sink.emit)
        self._drain, self._has_many_sinks = drain_of(sink), type(sink) is MultiSink
        self._logger, self._debug = logger, debug_method(logger)
        self._next_index = 0
        self._by_hand: tuple[tuple[int, str], Write] | None = None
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
                self._blame(error, "buffered events")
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
        self._send_delta(index, "text", text)

    def send_content_block_start_thinking(self, index: int) -> None:
        self._send(ContentBlockStart(index, "thinking"))

    def send_content_block_delta_thinking(self, index: int, text: str) -> None:
        self._send_delta(index, "thinking", text)

    def send_tool_use_start(self, index: int, tool_use_id: str, name: str) -> None:
        self._send(ContentBlockStart(index, "tool_use", tool_use_id, name))

    def send_tool_input_delta(self, index: int, input_json: str) -> None:
        self._send_delta(index, "tool_use", input_json)

    def send_tool_result_start(self, index: int, tool_use_id: str, is_error: bool = False) -> None:
        self._send(ContentBlockStart(index, "tool_result", tool_use_id, is_error=is_error))

    def send_tool_result_delta(self, index: int, text: str) -> None:
        self._send_delta(index, "tool_result", text)

    def send_content_block_stop(self, index: int) -> None:
        self._send(ContentBlockStop(index))

    def send_tool_use_block(self, index: int, tool_use_id: str, name: str, input_json: str) -> None:
        _checked(input_json)
        self.send_tool_use_start(index, tool_use_id, name)
        self.send_tool_input_delta(index, input_json)
        self.send_content_block_stop(index)

    def send_tool_result_block(self, index: int, tool_use_id: str, result_text: str, is_error: bool = False) -> None:
        _checked(result_text)
        self.send_tool_result_start(index, tool_use_id, is_error)
        self.send_tool_result_delta(index, result_text)
        self.send_content_block_stop(index)

    def _send(self, event: _Sendable) -> None:
        self._by_hand = None
        try:
            if name := EVENT_NAMES.get(type(event)):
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
            self._blame(error, fields["event_type"], fields.get("index"))
            raise
        if self._debug:
            self._debug(_SENT, **_describe(event))

    def _deltas(self, index: int, type: str) -> Write:
        """`_send` for the deltas of one block. The caller hands what it raises to `_blame`."""
        send, debug = self._dialect.deltas(index, type), self._debug
        if debug is None:
            return send

        def send_and_log(text: str) -> None:
            send(text)
            debug(_SENT, event_type=DELTA, index=index, delta_len=len(text))

        return send_and_log

    def _send_delta(self, index: int, type: str, text: str) -> None:
        if self._by_hand is None or self._by_hand[0] != (index, type):
            self._by_hand = (index, type), self._deltas(index, type)
        try:
            self._by_hand[1](_checked(text))
        except Exception as error:
            self._blame(error, DELTA, index)
            raise

    def _blame(self, error: Exception, event_type: str, index: int | None = None) -> None:
        error.add_note(f"Raised while sending {event_type}{'' if index is None else f' at index {index}'}.")
        if not isinstance(error, PipelineError | ProtocolError):
            self._sink_error = error


def require_publisher(pub: object) -> None:
    if not isinstance(pub, Publisher):
        raise PipelineError(f"A Publisher is needed here, not {type(pub).__name__}. Write Publisher(sink).")


def _checked(text: str) -> str:
    if not isinstance(text, str):
        raise PipelineError(f"A delta must be a str, not {type(text).__name__}. Convert it to text or JSON text first.")
    return text


def _describe(event: _Sendable) -> dict[str, Any]:
    """All that a log may know of an event."""
    if isinstance(event, Event | _Custom):
        index = event.data.get("index") if isinstance(event.data, Mapping) else None
        return {"event_type": event.event, **({"index": index} if isinstance(index, int) else {})}
    if isinstance(event, ProviderData):
        return {"event_type": DELTA}
    fields: dict[str, Any] = {"event_type": EVENT_NAMES[type(event)]}
    match event:
        case ContentBlockStart():
            fields.update(index=event.index, block_type=event.type)
        case ContentBlockStop():
            fields.update(index=event.index)
        case MessageDelta():
            fields.update(stop_reason=str(event.stop_reason), output_tokens=event.output_tokens)
    return fields
