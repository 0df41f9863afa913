"""Server-Sent Events by the WHATWG rules, with no I/O. Bytes may be cut anywhere, and none is searched twice."""

from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Iterator

from ._errors import MIB, ProtocolError, over_limit
from ._events import DONE, UNNAMED, Event
from ._json import loads, parse_object

MAX_EVENT = 32 * MIB
_MOST_JUNK = 16 * 1024
_LF, _CR = b"\n\r"


def one_line(what: str, value: str) -> str:
    if not value.isprintable():
        raise ProtocolError(f"An event's {what} holds a line break or control character. Remove or escape it.")
    return value


class _Templates(dict[str, bytes]):
    """A frame for each event name, with a place for the data. A plain look-up beats lru_cache by half."""

    def __missing__(self, name: str) -> bytes:
        field = "" if name in ("", UNNAMED) else f"event: {one_line('name', name)}\n"
        template = field.encode().replace(b"%", b"%%") + b"data: %b\n\n"
        if len(self) < 256:
            self[name] = template
        return template


_TEMPLATES = _Templates()


def frame(event: Event) -> bytes:
    data = event.data
    if _LF in data or _CR in data:
        data = b"\ndata: ".join((data + b"\r\n").splitlines())
    if event.id is None:
        return _TEMPLATES[event.event] % data
    return b"id: %b\n" % one_line("id", event.id).encode() + _TEMPLATES[event.event] % data


class Frames:
    """A sink that takes ready-made frames. All our SSE output goes through one."""

    def __init__(self, send: Callable[[bytes], object], drain: Callable[[], Awaitable[object]] | None = None) -> None:
        self._send, self.drain = send, drain

    def emit(self, event: Event) -> None:
        self._send(frame(event))


def frame_sender(sink: object) -> Callable[[bytes], object] | None:
    """Where frames may go straight. A sink that has an `emit` of its own wants to see each event."""
    takes_frames = isinstance(sink, Frames) and getattr(sink.emit, "__func__", None) is Frames.emit
    return sink._send if isinstance(sink, Frames) and takes_frames else None


class Lines:
    """Cuts bytes at CRLF, LF or CR, and drops a leading BOM."""

    def __init__(self, max_event: int, owner: str) -> None:
        self._limit, self._owner = max_event, owner
        self._line = bytearray()
        self._first = True
        self._after_cr = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        for piece in data.splitlines(keepends=True):
            ends_crlf = self._after_cr and piece == b"\n"
            self._after_cr = piece[-1] == _CR
            if ends_crlf:
                continue
            self._line += piece.rstrip(b"\r\n")
            if len(self._line) > self._limit:
                raise over_limit("A line", "max_event", self._limit, self._owner)
            if piece[-1] in b"\r\n":
                yield self.rest()

    def rest(self) -> bytes:
        line = bytes(self._line)
        self._line.clear()
        if self._first:
            self._first = False
            return line.removeprefix(BOM_UTF8)
        return line


class Parser:
    def __init__(self, max_event: int) -> None:
        self._limit = max_event
        self._lines = Lines(max_event, "decode_sse()")
        self._name, self._data = "", bytearray()
        self._id: str | None = None
        self._saw_data = False
        self._junk = bytearray()  # the start of the lines that are no field

    def feed(self, data: bytes) -> Iterator[Event]:
        for line in self._lines.feed(data):
            if line:
                self._field(line)
            elif event := self._take():
                yield event

    def close(self) -> Iterator[Event]:
        """Providers leave off the last blank line, so a last frame counts if it is whole."""
        self._field(self._lines.rest())
        if event := self._take():
            try:
                if event.data != DONE:
                    loads(event.data)
            except ValueError:
                raise ProtocolError("The stream was cut in the middle of a frame. Ask for it again.") from None
            yield event
        if self._is_bare_error():
            yield Event("error", bytes(self._junk))
        elif self._junk and not self._saw_data:
            raise ProtocolError("The input is not an SSE stream: no line starts with 'data:'. Pass a streamed body.")

    def _field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._saw_data = True
            if len(self._data) + len(value) > self._limit:
                raise over_limit("An event", "max_event", self._limit, "decode_sse()")
            self._data += value + b"\n"
        elif name == b"event":
            self._name = value.decode(errors="replace")
        elif name == b"id":
            if b"\0" not in value:
                self._id = value.decode(errors="replace")
        elif name.strip() not in (b"", b"retry"):
            self._junk += line[: _MOST_JUNK - len(self._junk)]

    def _is_bare_error(self) -> bool:
        """An HTTP error's body has no framing, and nor has Gemini's error in mid-stream."""
        return "error" in (parse_object(self._junk.decode(errors="replace")) or ())

    def _take(self) -> Event | None:
        event = Event(self._name or UNNAMED, bytes(self._data[:-1]), self._id) if self._data else None
        self._name, self._id = "", None
        self._data.clear()
        return event
