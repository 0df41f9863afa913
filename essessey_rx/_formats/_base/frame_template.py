"""Most frames differ from the one before only in their text. Cutting that out of the bytes is quicker than parsing."""

import re
from collections.abc import Callable
from typing import NamedTuple

import orjson

from ..._framing.sse import encode_frame
from ..._model.chunks import Text, Thinking
from ..._model.events import Event
from ..._util.unicode import fix_surrogates

# A provider sets one on an item that only added text. An item that differs from that one only in its text is then not
# given to the provider: it goes out as a chunk of this type, and the callback, if there is one, gets its text.
TextShortcut = tuple[type[Text | Thinking], Callable[[str], object] | None]

# Some providers end each frame with padding of a random length, to hide the length of its text.
_PADDING = rb'(?:,"obfuscation":"\w*+")? *+\} *+'
_DATA_END, _FRAME_END = re.compile(_PADDING + rb"\Z"), re.compile(_PADDING + rb"\n\n\Z")
_MAX_FRAME = 2048
_MAX_PADDING = 96
_MAX_BACKOFF = 255


class FrameTemplate(NamedTuple):
    head: bytes  # up to and with the text's opening quote
    tail: bytes  # from its closing quote, up to the padding
    match_end: Callable[[bytes, int], object]
    chunk_type: type[Text | Thinking]
    on_text: Callable[[str], object] | None


class FrameTemplates(NamedTuple):
    event: str
    data: FrameTemplate  # for the data of an event with that name
    frame: FrameTemplate  # for a whole SSE frame


def templates_of(event: Event, text: str, shortcut: TextShortcut) -> FrameTemplates | None:
    """None unless the text's place is certain.

    It must occur once, and nothing else may be escaped, or it could occur elsewhere in another spelling.
    """
    data = event.data
    if len(data) > _MAX_FRAME or len(data.splitlines()) > 1:
        return None
    if fix_surrogates(text) != text or not event.event.isprintable():
        return None
    head, quoted, rest = data.partition(orjson.dumps(text))
    end = _DATA_END.search(rest, max(0, len(rest) - _MAX_PADDING))
    if not (quoted and end) or data.rfind(quoted) != len(head) or b"\\" in head + rest:
        return None
    head, tail = head + b'"', b'"' + rest[: end.start()]
    framed_head = encode_frame(Event(event.event, head)).removesuffix(b"\n\n")
    return FrameTemplates(
        event.event,
        FrameTemplate(head, tail, _DATA_END.match, *shortcut),
        FrameTemplate(framed_head, tail, _FRAME_END.match, *shortcut),
    )


class TemplateBackoff:
    """Making a template costs more than parsing, so a server whose frames never match is tried ever more rarely."""

    def __init__(self) -> None:
        self.next_try = 0  # the number of an item
        self._delay = 0

    def tried(self, item_number: int, *, learned: bool) -> None:
        self.next_try = item_number
        if not learned:
            self.missed(item_number)

    def missed(self, item_number: int) -> None:
        has_matched = item_number > self.next_try + 1
        self._delay = 0 if has_matched else min(2 * self._delay + 1, _MAX_BACKOFF)
        self.next_try = item_number + self._delay // 2
