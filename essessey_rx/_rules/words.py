"""Splits streamed text into words, or into characters in scripts that have no spaces."""

import re
from unicodedata import category, combining

_MAX_WORD_LENGTH = 1024  # characters; a longer word is split

# Thai, Lao, Tibetan, Myanmar, Khmer, and Chinese and Japanese with their punctuation.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2e80-\u2fdf\u3001-\u312f\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff"
    "\uf900-\ufaff\uff01-\uff9f\U00020000-\U000323af]"
)
# Besides marks: joiners, Thai and Lao AM, Hangul's later jamo, voicing signs, skin tones, tags and surrogate halves.
_EXTENDING = re.compile(
    "[\u200c\u200d\u0e33\u0eb3\u1160-\u11ff\uff9e\uff9f\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f\ud800-\udfff]"
)
_FLAG_HALVES = re.compile("[\U0001f1e6-\U0001f1ff]{2}")
_VIRAMA = 9  # the combining class of a sign that joins two consonants


def _same_grapheme(before: str, char: str) -> bool:
    """Whether the two are parts of what a reader sees as one character. If in doubt, they are."""
    if before.isascii() and char.isascii():
        return before + char == "\r\n"
    return bool(
        category(char).startswith("M")
        or _EXTENDING.match(char)
        or before == "\u200d"
        or combining(before) == _VIRAMA
        or _FLAG_HALVES.match(before + char)
    )


class WordSplitter:
    """A word includes the spaces after it. The last word is `pending` until more text shows that it has ended."""

    def __init__(self) -> None:
        self.pending = ""
        self._last_grapheme = 0  # where it starts in `pending`

    def add(self, text: str) -> list[str]:
        words, start, first_new = [], 0, max(1, len(self.pending))
        text, last = self.pending + text, self._last_grapheme
        for position in range(first_new, len(text)):
            before, char = text[position - 1], text[position]
            is_too_long = position - start >= _MAX_WORD_LENGTH
            if _same_grapheme(before, char) and not (is_too_long and last == start):
                continue
            if is_too_long or (
                not char.isspace() and (text[last].isspace() or _UNSPACED.match(char) or _UNSPACED.match(text[last]))
            ):
                words.append(text[start:position])
                start = position
            last = position
        self.pending, self._last_grapheme = text[start:], last - start
        if self.pending[-1:].isspace() and not self.pending.endswith("\r"):
            words.append(self.take_all())
        return words

    def take_all(self) -> str:
        pending, self.pending, self._last_grapheme = self.pending, "", 0
        return pending

    def take_complete_graphemes(self) -> str:
        """All but the last grapheme, which a combining mark may still extend."""
        taken, self.pending = self.pending[: self._last_grapheme], self.pending[self._last_grapheme :]
        self._last_grapheme = 0
        return taken
