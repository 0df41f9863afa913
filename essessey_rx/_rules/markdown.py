"""Tracks whether streamed text is inside Markdown code. The text may be split anywhere."""

import re

_TOKENS = re.compile(r"`+|~+|\n|[^`~\n]+")
_MIN_FENCE_LENGTH = 3


class CodeTracker:
    def __init__(self) -> None:
        self.fence = ""  # the delimiter of the open fenced block
        self.span = 0  # the number of backticks that began the open code span
        self.fence_count = 0  # fenced blocks opened so far
        self._run_char, self._run_length = "", 0  # a run of backticks or tildes, which the next piece may lengthen
        self._line_is_blank = True
        self._fence_is_new = False  # it opened on this line

    def add(self, text: str) -> None:
        for piece in _TOKENS.findall(text):
            if piece[0] != self._run_char:
                self.end_run()
            if piece[0] in "`~":
                self._run_char, self._run_length = piece[0], self._run_length + len(piece)
            elif piece == "\n":
                self.span, self._line_is_blank, self._fence_is_new = 0, True, False
            elif self._line_is_blank:
                self._line_is_blank = piece.isspace()

    def end_run(self) -> None:
        if not self._run_length:
            return
        run, self._run_char, self._run_length = self._run_char * self._run_length, "", 0
        if self.fence:
            if run.startswith(self.fence) and (self._line_is_blank or self._fence_is_new):
                self.fence = ""
        elif self._line_is_blank and len(run) >= _MIN_FENCE_LENGTH:
            self.fence, self.fence_count, self._fence_is_new = run, self.fence_count + 1, True
        elif run[0] == "`" and self.span in (0, len(run)):
            self.span = 0 if self.span else len(run)
        self._line_is_blank = False
