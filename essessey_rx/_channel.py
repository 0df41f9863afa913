"""The one way to the wire. It owns the block index, the log and the sink's failure."""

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
    MessageEvent,
    MessageStart,
    Write,
)
from ._log import debug_method
from ._sinks import MultiSink, Sink, drain_of, require_sink


class _Custom(NamedTuple):
    event: str
    data: object


_SENT = "event sent"
_Sendable = ContentBlockStart | ContentBlockStop | MessageEvent | ProviderData | Event | _Custom


class Channel:
    def __init__(self, sink: Sink, dialect: str, logger: Any) -> None:
        require_sink(sink)
        self._dialect = dialect_named(dialect)(sink.emit)
        self._drain, self._has_many_sinks = drain_of(sink), type(sink) is MultiSink
        self.needs_drain = self._drain is not None
        self.logger, self._debug = logger, debug_method(logger)
        self.next_index = 0
        self._by_hand: tuple[tuple[int, str], Write] | None = None
        self.sink_error: Exception | None = None

    @property
    def has_listener(self) -> bool:
        """False once the only sink has failed."""
        return self.sink_error is None or self._has_many_sinks

    async def drain(self) -> None:
        if self._drain:
            try:
                await self._drain()
            except Exception as error:
                self.note_failure(error, "buffered events")
                raise

    def publish(self, name: str, data: object) -> None:
        self.send(_Custom(name, data))

    def send(self, event: _Sendable) -> None:
        self._by_hand = None
        try:
            if name := EVENT_NAMES.get(type(event)):
                getattr(self._dialect, name)(event)
                if type(event) is ContentBlockStart:
                    self.next_index = max(self.next_index, event.index + 1)
                elif type(event) is MessageStart:
                    self.next_index = 0
            elif isinstance(event, _Custom):
                self._dialect.publish(event.event, event.data)
            elif isinstance(event, Event):
                self._dialect.emit(event)
            elif not (isinstance(event, ProviderData) and self._dialect.provider_data(event)):
                return
        except Exception as error:
            fields = _describe(event)
            self.note_failure(error, fields["event_type"], fields.get("index"))
            raise
        if self._debug:
            self._debug(_SENT, **_describe(event))

    def text_writer(self, index: int, type: str) -> Write:
        """`send` for the deltas of one block. The caller hands what it raises to `note_failure`."""
        send, debug = self._dialect.text_writer(index, type), self._debug
        if debug is None:
            return send

        def send_and_log(text: str) -> None:
            send(text)
            debug(_SENT, event_type=DELTA, index=index, delta_len=len(text))

        return send_and_log

    def send_delta(self, index: int, type: str, text: str) -> None:
        if self._by_hand is None or self._by_hand[0] != (index, type):
            self._by_hand = (index, type), self.text_writer(index, type)
        try:
            self._by_hand[1](checked_delta(text))
        except Exception as error:
            self.note_failure(error, DELTA, index)
            raise

    def note_failure(self, error: Exception, event_type: str, index: int | None = None) -> None:
        error.add_note(f"Raised while sending {event_type}{'' if index is None else f' at index {index}'}.")
        if not isinstance(error, PipelineError | ProtocolError):
            self.sink_error = error


def checked_delta(text: str) -> str:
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
