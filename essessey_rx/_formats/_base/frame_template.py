"""Most frames are the one before but for their text. Cutting that out of the bytes is quicker than parsing them."""

import re
from collections.abc import Callable
from typing import NamedTuple

import orjson

from ..._framing.sse import frame
from ..._model.events import Event, Write
from ..._util.unicode import fix_surrogates

# OpenAI and Anthropic end each frame with padding of a random length, to hide that of its text.
_PADDING = rb'(?:,"obfuscation":"\w*+")? *+\} *+'
_DATA_END, _FRAME_END = re.compile(_PADDING + rb"\Z"), re.compile(_PADDING + rb"\n\n\Z")
_LONGEST = 2048
_MOST_PADDING = 96


class Likeness(NamedTuple):
    head: bytes  # up to and with the text's opening quote
    tail: bytes  # from its closing quote, up to the padding
    is_end: Callable[[bytes, int], object]
    write: Write


def likenesses_of(event: Event, text: str, write: Write) -> tuple[Likeness, Likeness] | None:
    """That of its data, and that of its frame.

    There are none unless the text's place is certain: it stands once, and nothing else is escaped, so it cannot stand
    elsewhere in another spelling.
    """
    data = event.data
    if (
        len(data) > _LONGEST
        or fix_surrogates(text) != text
        or not event.event.isprintable()
        or len(data.splitlines()) > 1
    ):
        return None
    head, quoted, rest = data.partition(orjson.dumps(text))
    end = _DATA_END.search(rest, max(0, len(rest) - _MOST_PADDING))
    if not (quoted and end) or data.rfind(quoted) != len(head) or b"\\" in head + rest:
        return None
    head, tail = head + b'"', b'"' + rest[: end.start()]
    framed = frame(Event(event.event, head)).removesuffix(b"\n\n")
    return Likeness(head, tail, _DATA_END.match, write), Likeness(framed, tail, _FRAME_END.match, write)
