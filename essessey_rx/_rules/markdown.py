"""Follows text as it arrives, to know whether it is inside Markdown code. The text may be cut anywhere."""

import re

_MARKS = re.compile(r"`+|~+|\n|[^`~\n]+")
_SHORTEST_FENCE = 3


class Code:
    def __init__(self) -> None:
        self.fence = ""  # what opened the fenced block that we are in
        self.span = 0  # the number of backticks that opened the span that we are in
        self.fences = 0  # how many have opened
        self._mark, self._length = "", 0  # a run of backticks or tildes, which the next piece may lengthen
        self._line_is_blank = True
        self._fence_is_new = False  # it opened on this line

    def add(self, text: str) -> None:
        for piece in _MARKS.findall(text):
            if piece[0] != self._mark:
                self.end_run()
            if piece[0] in "`~":
                self._mark, self._length = piece[0], self._length + len(piece)
            elif piece == "\n":
                self.span, self._line_is_blank, self._fence_is_new = 0, True, False
            elif self._line_is_blank:
                self._line_is_blank = piece.isspace()

    def end_run(self) -> None:
        if not self._length:
            return
        run, self._mark, self._length = self._mark * self._length, "", 0
        if self.fence:
            if run.startswith(self.fence) and (self._line_is_blank or self._fence_is_new):
                self.fence = ""
        elif self._line_is_blank and len(run) >= _SHORTEST_FENCE:
            self.fence, self.fences, self._fence_is_new = run, self.fences + 1, True
        elif run[0] == "`" and self.span in (0, len(run)):
            self.span = 0 if self.span else len(run)
        self._line_is_blank = False
