"""Cuts a body of JSON objects apart: one alone, an array of them, or one to a line. No byte is searched twice."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator

from .._util.errors import ProtocolError, limit_error

_MARKS = re.compile(rb'\\.?|["{}]', re.DOTALL)
_BETWEEN = b" \t\r\n\0[,]null" + BOM_UTF8


class JsonValues:
    def __init__(self, limit: int, setting: str, owner: str) -> None:
        self._limit, self._setting, self._owner = limit, setting, owner
        self._start = bytearray()  # of the object that is open
        self._depth = 0
        self._in_string = self._escaping = False
        self.has_junk = False  # between the objects

    @property
    def is_open(self) -> bool:
        return self._depth > 0

    def feed(self, data: bytes) -> Iterator[bytes]:
        if not data:
            return
        start, first, self._escaping = 0, self._escaping, False
        for found in _MARKS.finditer(data, first):
            mark = found[0]
            if not self._depth:
                if mark.endswith(b"{"):
                    self._skip(data[start : found.end() - 1])
                    start, self._depth = found.end() - 1, 1
            elif mark == b'"':
                self._in_string = not self._in_string
            elif mark == b"\\":
                self._escaping = True
            elif not self._in_string and len(mark) == 1:
                self._depth += 1 if mark == b"{" else -1
                if not self._depth:
                    self._gather(data[start : found.end()])
                    start, value = found.end(), bytes(self._start)
                    self._start.clear()
                    yield value
        (self._gather if self._depth else self._skip)(data[start:])

    def drop(self) -> None:
        """What is open was no JSON after all."""
        self._start.clear()
        self._depth, self._in_string, self._escaping = 0, False, False

    def close(self) -> None:
        if self.has_junk:
            raise ProtocolError("The input has text outside its JSON objects. Remove any comment or Markdown fence.")
        if self._depth:
            raise ProtocolError("The input was cut in the middle of a JSON object. Ask for it again.")

    def _skip(self, between: bytes) -> None:
        self.has_junk |= bool(between.translate(None, _BETWEEN))

    def _gather(self, piece: bytes) -> None:
        self._start += piece
        if len(self._start) > self._limit:
            raise limit_error("A JSON object", self._setting, self._limit, self._owner)
