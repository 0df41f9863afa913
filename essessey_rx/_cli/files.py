"""Reads a file of SSE or of JSON Lines as events, live."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

from .._errors import ProtocolError
from .._events import UNNAMED, Event
from .._operators.sse import decode_sse
from .._sse import MAX_EVENT, Lines

_PIECE = 64 * 1024


def read_events(file: IO[Any]) -> Iterator[Event]:
    pieces: Iterator[bytes] = iter(lambda: file.read1(_PIECE), b"")  # type: ignore[attr-defined]
    start = b""
    for piece in pieces:
        start = (start + piece).removeprefix(BOM_UTF8).lstrip()
        if not BOM_UTF8.startswith(start):
            break
    if not start:
        raise ProtocolError("The input is empty. Pass a streamed response, as SSE or JSON Lines.")
    if b"\0" in start[:64]:
        raise ProtocolError("The input is not UTF-8 text. Pass a streamed response, saved as UTF-8.")
    # A brace alone on its line starts an indented document, such as an error's body, and no JSON Lines.
    if not start.startswith(b"{") or start[1:2] in (b"\r", b"\n"):
        yield from chain([start], pieces) | decode_sse()
        return
    lines = Lines(MAX_EVENT, "decode_sse()")
    for piece in chain([start], pieces, [b"\n"]):
        yield from (Event(UNNAMED, line) for line in lines.feed(piece) if line.strip())
