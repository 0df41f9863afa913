"""The binary frames that AWS streams in. Each is given as the JSON of what boto3 would give: `{TYPE: PAYLOAD}`."""

from collections.abc import Iterator
from struct import Struct
from zlib import crc32

from .._util.errors import ProtocolError, limit_error
from .._util.json import dumps

PRELUDE = Struct(">III")  # the frame's size, its headers' size, and a checksum of those two
_CHECKSUM = 4
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # of a header's value, by its type


def is_event_stream(start: bytes | bytearray) -> bool:
    return len(start) >= PRELUDE.size and crc32(start[:8]) == PRELUDE.unpack_from(start)[2]


class EventStream:
    def __init__(self, limit: int, operator: str) -> None:
        self._limit, self._operator, self._held = limit, operator, bytearray()

    def feed(self, data: bytes) -> Iterator[bytes]:
        held = self._held
        held += data
        while len(held) >= PRELUDE.size:
            size, headers_size, _ = PRELUDE.unpack_from(held)
            payload_at = PRELUDE.size + headers_size
            if not is_event_stream(held) or size < payload_at + _CHECKSUM:
                raise _damaged()
            if size > self._limit:
                raise limit_error("A frame", "max_held", self._limit, self._operator)
            if len(held) < size:
                return
            frame = bytes(held[: size - _CHECKSUM])
            if crc32(frame) != int.from_bytes(held[size - _CHECKSUM : size]):
                raise _damaged()
            del held[:size]
            yield _as_json(_headers(frame[PRELUDE.size : payload_at]), frame[payload_at:])

    def close(self) -> None:
        if self._held:
            raise ProtocolError("The stream was cut in the middle of a frame. Ask for it again.")


def _headers(data: bytes) -> dict[bytes, str]:
    headers, at = {}, 0
    try:
        while at < len(data):
            name = data[at + 1 : at + 1 + data[at]]
            at += data[at] + 2
            if (size := _FIXED_SIZES.get(data[at - 1])) is None:
                size, at = int.from_bytes(data[at : at + 2]), at + 2
            headers[name] = data[at : at + size].decode(errors="replace")
            at += size
    except IndexError:
        raise _damaged() from None
    return headers


def _as_json(headers: dict[bytes, str], payload: bytes) -> bytes:
    if kind := headers.get(b":exception-type") or headers.get(b":event-type"):
        return b"{%b:%b}" % (dumps(kind), payload or b"{}")
    return dumps({"error": {"code": headers.get(b":error-code"), "message": headers.get(b":error-message")}})


def _damaged() -> ProtocolError:
    return ProtocolError(
        "The bytes are no AWS event stream, or are damaged. Pass the body unchanged; for JSON, use decode_sse()."
    )
