"""Most frames differ from the one before only in their text. Cutting that out of the bytes is quicker than parsing."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import orjson

from ..._framing.sse import encode_frame
from ..._model.events import Event
from ..._util.unicode import fix_surrogates

# Fields that change from frame to frame, and that no reader looks at: padding, a frame's number, and its time.
_NOISE = re.compile(rb'"(?:obfuscation|p|sequence_number|created|created_at)":(?:"[-+.:0-9A-Z_a-z]*+"|[0-9]++)')
_TEXT = rb'(?P<text>"(?!")[^"\\]*+(?:\\.[^"\\]*+)*+")'
_LAST_BRACE = rb" *+\}[ \r\n]*+"  # some providers pad with spaces ahead of it
_MAX_FRAME = 2048
_MAX_BACKOFF = 255
_MATCHES_TO_PAY = 4


class Shortcut(NamedTuple):
    """What a reader says of an item that only added a piece of text."""

    text: str
    add_text: Callable[[str], object]  # does for another such piece what the item did
    chunks: int  # that it sends
    copies: int  # of the text in the item


class FrameTemplate:
    """`parts` are the bytes around each copy of the text. Each is a list of literals, which have noise between them."""

    __slots__ = ("add_text", "fullmatch", "literal_groups", "literals")

    def __init__(self, parts: list[list[bytes]], end: bytes, add_text: Callable[[str], object]) -> None:
        pattern, self.literal_groups = _pattern(tuple([tuple(map(len, part)) for part in parts]), end)
        self.fullmatch, self.literals, self.add_text = pattern.fullmatch, tuple(chain(*parts)), add_text


@lru_cache(maxsize=256)
def _pattern(lengths: tuple[tuple[int, ...], ...], end: bytes) -> tuple[re.Pattern[bytes], tuple[int, ...]]:
    """It has only the literals' lengths, and not their ids, so it is compiled once for all of a server's responses."""
    first, *others = (_NOISE.pattern.join(b"(.{%d}+)" % length for length in part) for part in lengths)
    pattern = re.compile(first + _TEXT + b"(?P=text)".join(others) + _LAST_BRACE + end, re.DOTALL)
    return pattern, tuple(group for group in range(1, pattern.groups + 1) if group != pattern.groupindex["text"])


def templates_of(event: Event, shortcut: Shortcut) -> tuple[FrameTemplate, FrameTemplate] | None:
    """One for the data of an event with this name, and one for a whole SSE frame. None unless the text's place is sure.

    It must occur as often as its reader says, and nothing else may be escaped, or it could occur in another spelling.
    """
    data, (text, add_text, _, copies) = event.data.rstrip(), shortcut
    if len(data) > _MAX_FRAME or len(data.splitlines()) > 1 or not data.endswith(b"}"):
        return None
    if fix_surrogates(text) != text or not event.event.isprintable():
        return None
    body, quoted = data[:-1].rstrip(), orjson.dumps(text)
    around = body.split(quoted)
    if len(around) != copies + 1 or around != body.rsplit(quoted) or b"\\" in b"".join(around):
        return None
    first, *others = map(_NOISE.split, around)
    framed = [encode_frame(Event(event.event, first[0])).removesuffix(b"\n\n"), *first[1:]]
    return FrameTemplate([first, *others], b"", add_text), FrameTemplate([framed, *others], rb"(?<=\n\n)", add_text)


class TemplateBackoff:
    """Making a template costs more than parsing, so one that soon stops matching is made again ever more rarely."""

    def __init__(self) -> None:
        self.next_try = 0  # the number of an item
        self._delay = 0

    def tried(self, item_number: int, *, learned: bool) -> None:
        self.next_try = item_number
        if not learned:
            self.missed(item_number)

    def missed(self, item_number: int) -> None:
        has_paid = item_number > self.next_try + _MATCHES_TO_PAY
        self._delay = 0 if has_paid else min(2 * self._delay + 1, _MAX_BACKOFF)
        self.next_try = item_number + self._delay // 2
