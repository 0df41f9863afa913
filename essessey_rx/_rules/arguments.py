"""Follows one call's JSON as it arrives, to know when it is whole. Each character is looked at once."""

import re
from io import StringIO

from .._model.chunks import default_arguments
from .._util.errors import limit_error
from .._util.json import parse_object
from .._util.unicode import fix_surrogates, join_surrogates

_MARKS = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)
_LONGEST_BLANK = 64


class Arguments:
    def __init__(self, max_arguments: int, max_depth: int) -> None:
        self._max_size, self._max_depth = max_arguments, max_depth
        self._size = self._depth = 0
        self._in_string = self._escaping = False
        self._half = ""
        # Providers write "no arguments" as nothing or as null, so a start that may be either is held back.
        self._lead: str | None = ""
        self._text = StringIO()
        self.whole = False

    def add(self, text: str) -> str:
        """Take a fragment, and give what can be sent now."""
        text, self._half = join_surrogates(self._half, text)
        self._size += len(text)
        if self._size > self._max_size:
            raise limit_error("A tool call's JSON", "max_arguments", self._max_size, "tool_call()")
        if self._lead is not None:
            text = self._lead + text
            if text.strip() == "null":
                text = default_arguments(cut_off=False)
            elif "null".startswith(text.strip()) and len(text) < _LONGEST_BLANK:
                self._lead = text
                return ""
            self._lead = None
        if text:
            self._scan(text)
            self._text.write(text)
        return text

    def fingerprint(self) -> int:
        """The same for the same value, however it is spaced or escaped."""
        text = self._text.getvalue()
        return hash(repr(value) if (value := parse_object(text)) is not None else text)

    def rest(self, *, cut_off: bool) -> str:
        """What is left to send at the end."""
        rest = (self._lead or "") + fix_surrogates(self._half)
        blank = self._lead is not None and not rest.strip()
        self._lead, self._half = None, ""
        return default_arguments(cut_off=cut_off) or rest if blank else rest

    def _scan(self, text: str) -> None:
        marks = _MARKS.findall(text, self._escaping)
        self._escaping = bool(marks) and marks[-1] == "\\"
        for mark in marks:
            if mark == '"':
                self._in_string = not self._in_string
            elif self._in_string:
                continue
            elif mark in "{[":
                self._depth += 1
                self.whole = False
                if self._depth > self._max_depth:
                    raise limit_error("The nesting of a tool call's JSON", "max_depth", self._max_depth, "tool_call()")
            elif mark in "}]":
                self._depth -= 1
                self.whole = self._depth <= 0
