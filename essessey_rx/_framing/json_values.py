"""Cuts a body of JSON objects apart: one alone, an array of them, or one to a line. No byte is searched twice."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator

from .._util.errors import ProtocolError, cut_error, limit_error

_TOKENS = re.compile(rb'\\.?|["{}]', re.DOTALL)
_SEPARATORS = b" \t\r\n\0[,]null" + BOM_UTF8


class JsonSplitter:
    def __init__(self, limit: int, setting: str, owner: str) -> None:
        self._limit, self._setting, self._owner = limit, setting, owner
        self._buffer = bytearray()  # the open object so far
        self._depth = 0
        self._in_string = self._escaping = False
        self.has_junk = False  # between the objects

    @property
    def is_open(self) -> bool:
        return self._depth > 0

    def would_pass_whole(self, data: bytes) -> bool:
        """Whether `feed` would give just `data`, if that is one object."""
        return not self._depth and len(data) <= self._limit

    def feed(self, data: bytes) -> Iterator[bytes]:
        if not data:
            return
        # If the last piece ended in a backslash, the search starts at 1, after the escaped byte.
        start, search_from, self._escaping = 0, self._escaping, False
        for match in _TOKENS.finditer(data, search_from):
            token = match[0]
            if not self._depth:
                if token.endswith(b"{"):
                    self._skip(data[start : match.end() - 1])
                    start, self._depth = match.end() - 1, 1
            elif token == b'"':
                self._in_string = not self._in_string
            elif token == b"\\":
                self._escaping = True
            elif not self._in_string and len(token) == 1:
                self._depth += 1 if token == b"{" else -1
                if not self._depth:
                    self._append(data[start : match.end()])
                    start, value = match.end(), bytes(self._buffer)
                    self._buffer.clear()
                    yield value
        (self._append if self._depth else self._skip)(data[start:])

    def discard(self) -> None:
        """Forget the open object, which turned out not to be JSON."""
        self._buffer.clear()
        self._depth, self._in_string, self._escaping = 0, False, False

    def close(self) -> None:
        if self.has_junk:
            raise ProtocolError("The input has text outside its JSON objects. Remove any comment or Markdown fence.")
        if self._depth:
            raise cut_error("The input was cut in the middle of a JSON object")

    def _skip(self, between: bytes) -> None:
        self.has_junk |= bool(between.translate(None, _SEPARATORS))

    def _append(self, piece: bytes) -> None:
        self._buffer += piece
        if len(self._buffer) > self._limit:
            raise limit_error("A JSON object", self._setting, self._limit, self._owner)
