"""Most frames are the one before but for their text. Cutting that out of the bytes is quicker than parsing them."""

import re
from typing import NamedTuple

import orjson

from .._events import Event, Write
from .._unicode import mend

# OpenAI and Anthropic end each frame with padding of a random length, to hide that of its text.
_PADDING = re.compile(rb'(?:,"obfuscation":"\w*")? *\} *\Z')
_LONGEST = 2048
is_padding = _PADDING.match


class Likeness(NamedTuple):
    event: str
    head: bytes  # up to and with the text's opening quote
    tail: bytes  # from its closing quote, up to the padding
    write: Write


def likeness_of(event: Event, text: str, write: Write) -> Likeness | None:
    """None unless the text's place is certain: it stands once, and nothing else is escaped, so it is not there too."""
    data = event.data
    if len(data) > _LONGEST or mend(text) != text:
        return None
    head, quoted, rest = data.partition(orjson.dumps(text))
    if not quoted or data.rfind(quoted) != len(head) or b"\\" in head + rest or not (padding := _PADDING.search(rest)):
        return None
    return Likeness(event.event, head + b'"', b'"' + rest[: padding.start()], write)
