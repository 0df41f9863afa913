"""Every event reaches its sink through a Channel, which owns the block index, the debug log and the sink's error."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from .._formats._base.dialect import Dialect
from .._formats._base.reply_dialect import ReplyDialect
from .._formats._base.wire import Wire
from .._formats.essessey.read_stream import PAYLOAD_ERRORS, events_from_payload
from .._formats.table import get_dialect
from .._framing.sse import frame_sender
from .._model.chunks import SERVER_ONLY, SIGNATURE, Note, ProviderData, RichOutput
from .._model.events import (
    DELTA,
    EVENT_NAMES,
    UNNAMED,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageDelta,
    MessageEvent,
    MessageStart,
    ProtocolEvent,
    Write,
    check_delta,
)
from .._model.kinds import NOTES
from .._util.json import dumps, loads, without_none
from .._util.log import debug_method
from .sinks import MultiSink, Sink, backpressure_of, drain_of, require_sink

Sendable = ContentBlockStart | ContentBlockStop | MessageEvent | Note | RichOutput | Event
Publish = Callable[[str, object], object]
_SENT = "event sent"
_DIALECT_METHODS = {kind: f"on_{name.removeprefix('content_')}" for kind, name in EVENT_NAMES.items()}


class Channel:
    """`publish_override` is a Publisher subclass's `publish`. It gets each event, and calls back into `publish`."""

    def __init__(
        self,
        sink: Sink,
        dialect: str | type[Dialect] | ReplyDialect = "essessey",
        logger: Any = None,
        publish_override: Publish | None = None,
    ) -> None:
        require_sink(sink)
        self._wire = Wire(sink.emit, frame_sender(sink))
        # The events that are inside the override now, each with its JSON as it would come back unchanged.
        self._in_override: list[tuple[Event, bytes]] = []
        self._dialect = dialect if isinstance(dialect, ReplyDialect) else get_dialect(dialect)()
        self._dialect.wire = Wire(partial(self._call_override, publish_override)) if publish_override else self._wire
        self._drain, self._has_many_sinks = drain_of(sink), type(sink) is MultiSink
        self._wait_for_room = backpressure_of(sink)
        self.needs_drain = self._drain is not None
        self.logger, self._debug = logger, debug_method(logger)
        self.next_index = 0
        self._last_delta_writer: tuple[tuple[int, str], Write] | None = None

    @property
    def sink_error(self) -> Exception | None:
        return self._wire.error

    @property
    def has_working_sink(self) -> bool:
        """False once the only sink has failed."""
        return self._wire.error is None or self._has_many_sinks

    def clear_sink_error(self) -> None:
        self._wire.error = None

    async def drain(self, *, flush: bool = True) -> None:
        """Wait until the sink has sent everything or, between items, until its buffer has room."""
        if wait := self._drain if flush else self._wait_for_room:
            try:
                await wait()
            except Exception as error:
                self._wire.record_failure(error)
                add_error_context(error, "buffered events")
                raise

    def send(self, item: Sendable) -> None:
        self._last_delta_writer, dialect = None, self._dialect
        try:
            if method := _DIALECT_METHODS.get(type(item)):
                if type(item) is MessageStart:
                    dialect.rich = False
                getattr(dialect, method)(item)
                if type(item) is not ContentBlockStop:
                    self._update_next_index(item)
            elif isinstance(item, Event):
                dialect.wire.emit(item)
            elif isinstance(item, RichOutput):
                dialect.rich = True
                return
            elif isinstance(item, Note):
                count = dialect.wire.count
                if not (isinstance(item, ProviderData) and item.kind in SERVER_ONLY):
                    dialect.on_note(item)
                if count == dialect.wire.count:
                    return
        except Exception as error:
            fields = _log_fields(item)
            add_error_context(error, fields["event_type"], fields.get("index"))
            raise
        if self._debug:
            self._debug(_SENT, **_log_fields(item))

    def text_writer(self, index: int, type: str) -> Write:
        """`send` for the deltas of one block. The caller hands what it raises to `add_error_context`."""
        send, debug = self._dialect.text_writer(index, type), self._debug
        if debug is None:
            return send

        def send_and_log(text: str) -> None:
            send(text)
            debug(_SENT, **_log_fields(ContentBlockDelta(index, type, text)))

        return send_and_log

    def send_delta(self, index: int, type: str, text: str) -> None:
        if self._last_delta_writer is None or self._last_delta_writer[0] != (index, type):
            self._last_delta_writer = (index, type), self.text_writer(index, type)
        try:
            self._last_delta_writer[1](check_delta(text))
        except Exception as error:
            add_error_context(error, DELTA, index)
            raise

    def publish(self, name: str, data: object) -> None:
        if self._in_override:  # `send` has this event, and counts and logs it
            (original, unchanged), encoded = self._in_override[-1], dumps(data)
            name = UNNAMED if original.event == UNNAMED else name
            self._wire.emit(Event(name, original.data if encoded == unchanged else encoded, original.id))
            return
        self._last_delta_writer, item = None, _as_protocol_event(name, data)
        index = data.get("index") if isinstance(data, Mapping) else None
        fields = (
            _log_fields(item) if item else without_none(event_type=name, index=index if type(index) is int else None)
        )
        try:
            self._wire.emit(Event(name if self._dialect.names_events else UNNAMED, dumps(data)))
        except Exception as error:
            add_error_context(error, name, fields.get("index"))
            raise
        self._update_next_index(item)
        if self._debug:
            self._debug(_SENT, **fields)

    def _call_override(self, publish_override: Publish, event: Event) -> None:
        try:
            data = loads(event.data)
        except ValueError:  # such as [DONE]
            data = event.data.decode(errors="replace")
        name = data.get("type", UNNAMED) if event.event == UNNAMED and isinstance(data, dict) else event.event
        self._in_override.append((event, dumps(data)))
        try:
            publish_override(name, data)
        finally:
            self._in_override.pop()

    def _update_next_index(self, item: object) -> None:
        if type(item) is ContentBlockStart:
            self.next_index = max(self.next_index, item.index + 1)
        elif type(item) is MessageStart:
            self.next_index = 0


def add_error_context(error: Exception, event_type: str, index: int | None = None) -> None:
    error.add_note(f"Raised while sending {event_type}{'' if index is None else f' at index {index}'}.")


def _as_protocol_event(name: str, data: object) -> object:
    """The protocol event that a payload made by hand is, if it is one."""
    with suppress(*PAYLOAD_ERRORS):
        if name in EVENT_NAMES.values() and isinstance(data, Mapping):
            item = events_from_payload({**data, "type": name})[0]
            return item if isinstance(item, ProtocolEvent) else None
    return None


def _log_fields(item: object) -> dict[str, Any]:
    """What is logged about an event. It never includes content."""
    if isinstance(item, Event):
        return {"event_type": item.event}
    if kind := NOTES.get(type(item)):
        return {"event_type": DELTA if isinstance(item, ProviderData) and item.kind == SIGNATURE else kind.name}
    fields: dict[str, Any] = {"event_type": EVENT_NAMES[type(item)]}
    match item:
        case ContentBlockStart():
            fields.update(index=item.index, block_type=item.type)
        case ContentBlockDelta():
            fields.update(index=item.index, delta_len=len(item.text))
        case ContentBlockStop():
            fields.update(index=item.index)
        case MessageDelta():
            fields.update(stop_reason=str(item.stop_reason), output_tokens=item.output_tokens)
    return fields
