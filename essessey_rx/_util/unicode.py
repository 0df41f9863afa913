"""Providers cut text in UTF-16 units, so half of a character can end a chunk. UTF-8 cannot carry a half."""

import re

from .errors import PipelineError

_SURROGATE = re.compile("[\ud800-\udfff]")


def fix_surrogates(text: str) -> str:
    """Join surrogate pairs, and put U+FFFD for each half that stands alone."""
    if not str.isascii(text) and _SURROGATE.search(text):
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text


def join_surrogates(half: str, text: str) -> tuple[str, str]:
    """`half` is the high surrogate that ended the last chunk. Returns the whole characters, and the new `half`."""
    if not isinstance(text, str):
        raise PipelineError(f"A chunk's text must be a str, not {type(text).__name__}. Convert it, or leave it out.")
    text = half + text
    if text.isprintable():  # so it has no surrogate
        return text, ""
    if "\ud800" <= text[-1:] <= "\udbff":
        return fix_surrogates(text[:-1]), text[-1]
    return fix_surrogates(text), ""
