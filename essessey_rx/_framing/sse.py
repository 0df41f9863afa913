"""Server-Sent Events by the WHATWG rules, with no I/O. Bytes may be cut anywhere, and the time stays linear."""

import re
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable

from .._model.events import DONE, UNNAMED, Event
from .._util.errors import MIB, ProtocolError, cut_error, limit_error
from .._util.json import loads, parse_object
from .json_values import JsonSplitter

MAX_EVENT = 32 * MIB
_PADDING = b" \t\0" + BOM_UTF8
_JSON_STARTS = (b"{", b"[", b",", b"]", b"null")
_LF, _CR = b"\n\r"  # as ints
# Nearly every frame is a line of data, with or without a name, and needs none of the parser's state.
_PLAIN_FRAME = re.compile(rb"(?:event: (.*+)\n)?data: (.*+)\n\n")


def check_single_line(what: str, value: str) -> str:
    if not value.isprintable():
        raise ProtocolError(f"An event's {what} holds a line break or control character. Remove or escape it.")
    return value


class _FrameFormats(dict[str, bytes]):
    """A `%` format of the frame for each event name. A dict look-up takes half the time of lru_cache."""

    def __missing__(self, name: str) -> bytes:
        field = "" if name in ("", UNNAMED) else f"event: {check_single_line('name', name)}\n"
        template = field.encode().replace(b"%", b"%%") + b"data: %b\n\n"
        if len(self) < 256:
            self[name] = template
        return template


_FRAME_FORMATS = _FrameFormats()


def encode_frame(event: Event) -> bytes:
    data = event.data
    if _LF in data or _CR in data:
        data = b"\ndata: ".join((data + b"\r\n").splitlines())
    if event.id is None:
        return _FRAME_FORMATS[event.event] % data
    return b"id: %b\n" % check_single_line("id", event.id).encode() + _FRAME_FORMATS[event.event] % data


class FrameSink:
    """A sink that takes ready-made frames. All our SSE output goes through one."""

    def __init__(self, send: Callable[[bytes], object], drain: Callable[[], Awaitable[object]] | None = None) -> None:
        self._send, self.drain = send, drain

    def emit(self, event: Event) -> None:
        self._send(encode_frame(event))


def frame_sender(sink: object) -> Callable[[bytes], object] | None:
    """The sink's function for encoded frames. None if it has none, or overrides `emit` and so wants each Event."""
    takes_frames = isinstance(sink, FrameSink) and getattr(sink.emit, "__func__", None) is FrameSink.emit
    return sink._send if isinstance(sink, FrameSink) and takes_frames else None


class SSEParser:
    """It also reads what providers send outside the rules: an `error` field, and JSON with no frame around it."""

    def __init__(self, max_event: int, send: Callable[[Event], object]) -> None:
        self._limit, self._send = max_event, send
        self._line = bytearray()
        self._after_cr = False
        self._name, self._data = "", bytearray()
        self._id: str | None = None
        self._json = JsonSplitter(max_event, "max_event", "decode_sse()")
        self._saw_data = self._saw_json = self._saw_junk = False
        self.is_between_frames = True

    def feed(self, data: bytes) -> None:
        lines = data.replace(b"\r\n", b"\n") if _CR in data else data
        if _CR in lines or self._after_cr or len(data) > self._limit:
            self._feed_lines(data)
            return
        start = 0
        while start < len(lines):
            if self.is_between_frames and (frame := _PLAIN_FRAME.match(lines, start)):
                start, self._saw_data = frame.end(), True
                self._send(Event(name.decode(errors="replace") if (name := frame[1]) else UNNAMED, frame[2]))
            else:
                end = len(lines) if (blank_line := lines.find(b"\n\n", start)) < 0 else blank_line + 2
                self._feed_lines(lines[start:end])
                start = end

    def close(self) -> None:
        """Providers may omit the final blank line, so the last frame counts if its JSON is complete."""
        self._end_line()
        if self._data:
            try:
                if self._data.strip() != DONE:
                    loads(bytes(self._data))
            except ValueError:
                raise cut_error("The stream was cut in the middle of a frame") from None
            self._end_frame()
        if not self._saw_data:
            self._json.has_junk |= self._saw_junk
            if self._json.has_junk and not self._saw_json:
                raise ProtocolError(
                    "The input is not an SSE stream: no line starts with 'data:'. Pass a streamed body."
                )
            self._json.close()

    def _feed_lines(self, data: bytes) -> None:
        for piece in data.splitlines(keepends=True):
            ends_crlf = self._after_cr and piece == b"\n"
            self._after_cr = piece[-1] == _CR
            if ends_crlf:
                continue
            self._line += piece.rstrip(b"\r\n")
            if len(self._line) > self._limit:
                raise limit_error("A line", "max_event", self._limit, "decode_sse()")
            if piece[-1] in b"\r\n":
                if self._line:
                    self._end_line()
                else:
                    self._end_frame()
        is_inside = self._line or self._data or self._name or self._id is not None or self._json.is_open
        self.is_between_frames = not is_inside

    def _end_line(self) -> None:
        line = bytes(self._line).lstrip(_PADDING)
        self._line.clear()
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._saw_data = True
            self._json.discard()
            if len(self._data) + len(value) > self._limit:
                raise limit_error("An event", "max_event", self._limit, "decode_sse()")
            self._data += value + b"\n"
        elif name == b"event":
            self._name = value.decode(errors="replace")
        elif name == b"id":
            if b"\0" not in value:
                self._id = value.decode(errors="replace")
        elif name == b"error":
            if value.strip() not in (b"", b"null"):
                self._send(Event("error", value))
        elif line.rstrip() == DONE:
            self._send(Event(UNNAMED, DONE))
        elif self._json.is_open or line.startswith(_JSON_STARTS):
            for text in self._json.feed(line):
                self._read_json(text)
        elif name.endswith(b"data") and not name.translate(None, b"-_").isalnum():  # so it is not another field's name
            raise ProtocolError("A 'data:' line has other text in front of it. Pass the provider's body unchanged.")
        elif name.strip() not in (b"", b"retry"):
            self._saw_junk = True

    def _read_json(self, text: bytes) -> None:
        """A body that was not streamed, or is JSON Lines, has no frames. Some errors in mid-stream have none either."""
        self._saw_json = True
        value = parse_object(text.decode(errors="replace")) if self._saw_data or b'"error"' in text else {}
        if value is not None or not self._saw_data:
            self._send(Event("error" if value and value.get("error") else UNNAMED, text))

    def _end_frame(self) -> None:
        event = Event(self._name or UNNAMED, bytes(self._data[:-1]), self._id) if self._data else None
        self._name, self._id = "", None
        self._data.clear()
        if event:
            self._send(event)
