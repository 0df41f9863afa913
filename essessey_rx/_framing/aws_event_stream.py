"""The binary frames that AWS streams in. Each becomes JSON in the shape that boto3 gives: `{TYPE: PAYLOAD}`."""

from collections.abc import Callable, Iterator
from struct import Struct
from zlib import crc32

from .._util.errors import ProtocolError, cut_error, limit_error
from .._util.json import dumps

PRELUDE = Struct(">III")  # the frame's size, its headers' size, and a checksum of those two
_CHECKSUM_SIZE = 4
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # of a header's value, by its type


def is_event_stream(start: bytes | bytearray) -> bool:
    return len(start) >= PRELUDE.size and crc32(start[:8]) == PRELUDE.unpack_from(start)[2]


class EventStreamParser:
    def __init__(self, limit: int, operator: str) -> None:
        self._limit, self._operator, self._buffer = limit, operator, bytearray()
        self._headers, self._wrap = b"", _wrapper_for({})  # of the last frame, since most have the same

    def feed(self, data: bytes) -> Iterator[bytes]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= PRELUDE.size:
            size, headers_size, checksum = PRELUDE.unpack_from(buffer)
            payload_offset = PRELUDE.size + headers_size
            if crc32(buffer[:8]) != checksum or size < payload_offset + _CHECKSUM_SIZE:
                raise _damaged_error()
            if size > self._limit:
                raise limit_error("A frame", "max_held", self._limit, self._operator)
            if len(buffer) < size:
                return
            frame = bytes(buffer[: size - _CHECKSUM_SIZE])
            if crc32(frame) != int.from_bytes(buffer[size - _CHECKSUM_SIZE : size]):
                raise _damaged_error()
            del buffer[:size]
            if (headers := frame[PRELUDE.size : payload_offset]) != self._headers:
                self._headers, self._wrap = headers, _wrapper_for(_parse_headers(headers))
            yield self._wrap(frame[payload_offset:])

    def close(self) -> None:
        if self._buffer:
            raise cut_error("The stream was cut in the middle of a frame")


def _parse_headers(data: bytes) -> dict[bytes, str]:
    headers, offset = {}, 0
    try:
        while offset < len(data):
            name = data[offset + 1 : offset + 1 + data[offset]]
            offset += data[offset] + 2
            if (size := _FIXED_SIZES.get(data[offset - 1])) is None:
                size, offset = int.from_bytes(data[offset : offset + 2]), offset + 2
            headers[name] = data[offset : offset + size].decode(errors="replace")
            offset += size
    except IndexError:
        raise _damaged_error() from None
    return headers


def _wrapper_for(headers: dict[bytes, str]) -> Callable[[bytes], bytes]:
    """The function from a payload to its frame's JSON."""
    if kind := headers.get(b":exception-type") or headers.get(b":event-type"):
        name = dumps(kind)
        return lambda payload: b"{%b:%b}" % (name, payload or b"{}")
    return lambda _: dumps({"error": {"code": headers.get(b":error-code"), "message": headers.get(b":error-message")}})


def _damaged_error() -> ProtocolError:
    return ProtocolError(
        "The bytes are no AWS event stream, or are damaged. Pass the body unchanged; for JSON, use decode_sse()."
    )
