"""Reads a file of SSE, JSON or AWS frames as events, as its bytes arrive."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

from .._formats._base.provider import MAX_HELD
from .._formats.bedrock.read_stream import BedrockProvider
from .._framing.aws_event_stream import PRELUDE, is_event_stream
from .._model.events import UNNAMED, Event
from .._operators.sse import decode_sse
from .._util.errors import ProtocolError

_READ_SIZE = 64 * 1024


def read_events(file: IO[Any]) -> Iterator[Event]:
    pieces: Iterator[bytes] = iter(lambda: file.read1(_READ_SIZE), b"")  # type: ignore[attr-defined]
    head = b""  # enough of the start to tell the format by
    for piece in pieces:
        head = (head + piece).removeprefix(BOM_UTF8).lstrip()
        if len(head) >= PRELUDE.size:
            break
    if not head:
        raise ProtocolError("The input is empty. Pass a streamed response, as SSE or JSON Lines.")
    if is_event_stream(head):
        frames = BedrockProvider.make_framing(MAX_HELD)
        yield from (Event(UNNAMED, data) for piece in chain([head], pieces) for data in frames.feed(piece))
        frames.close()
    elif b"\0" in head[:64]:
        raise ProtocolError("The input is not UTF-8 text. Pass a streamed response, saved as UTF-8.")
    else:
        yield from chain([head], pieces) | decode_sse()
