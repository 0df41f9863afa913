"""Scans a tool call's JSON as it arrives, to know when it is complete. Each character is read once."""

import re
from io import StringIO

from .._model.chunks import default_arguments
from .._util.errors import limit_error
from .._util.json import parse_object
from .._util.unicode import fix_surrogates, join_surrogates

_JSON_TOKENS = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)
_MAX_PREFIX = 64


def fingerprint_of(text: str) -> int:
    """The same for the same value, however it is spaced or escaped."""
    return hash(repr(value) if (value := parse_object(text)) is not None else text)


class ArgumentsScanner:
    def __init__(self, max_arguments: int, max_depth: int) -> None:
        self._max_size, self._max_depth = max_arguments, max_depth
        self._size = self._depth = 0
        self._in_string = self._escaping = False
        self._high_surrogate = ""
        # Providers write "no arguments" as nothing or as null, so a prefix that may be either is buffered.
        self._prefix: str | None = ""
        self._text = StringIO()
        self.is_complete = False

    def add(self, text: str) -> str:
        """Take a fragment, and return the text that can be sent now."""
        if self._high_surrogate or not text.isascii():
            text, self._high_surrogate = join_surrogates(self._high_surrogate, text)
        self._size += len(text)
        if self._size > self._max_size:
            raise limit_error("A tool call's JSON", "max_arguments", self._max_size, "tool_call()")
        if self._prefix is not None:
            text = self._prefix + text
            if text.strip() == "null":
                text = default_arguments(cut_off=False)
            elif "null".startswith(text.strip()) and len(text) < _MAX_PREFIX:
                self._prefix = text
                return ""
            self._prefix = None
        if text:
            self._scan(text)
            self._text.write(text)
        return text

    def fingerprint(self) -> int:
        return fingerprint_of(self._text.getvalue())

    def flush(self, *, cut_off: bool) -> str:
        """Return the text that is still buffered, or the default arguments if none came."""
        rest = (self._prefix or "") + fix_surrogates(self._high_surrogate)
        is_blank = self._prefix is not None and not rest.strip()
        self._prefix, self._high_surrogate = None, ""
        return (default_arguments(cut_off=cut_off) or rest) if is_blank else rest

    def _scan(self, text: str) -> None:
        tokens = _JSON_TOKENS.findall(text, self._escaping)  # True skips the escaped first character
        self._escaping = bool(tokens) and tokens[-1] == "\\"
        for token in tokens:
            if token == '"':
                self._in_string = not self._in_string
            elif self._in_string:
                continue
            elif token in "{[":
                self._depth += 1
                self.is_complete = False
                if self._depth > self._max_depth:
                    raise limit_error("The nesting of a tool call's JSON", "max_depth", self._max_depth, "tool_call()")
            elif token in "}]":
                self._depth -= 1
                self.is_complete = self._depth <= 0
