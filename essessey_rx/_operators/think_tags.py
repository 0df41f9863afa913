"""`think_tags()`: finds the reasoning that a model writes inline, between tags."""

import re
from functools import partial
from typing import Any

from .._engine.pipeline import Operator
from .._engine.plan import Step
from .._engine.stage import Stage, Tail
from .._model.chunks import Chunk, Text, Thinking
from .._model.events import ContentBlockStart
from .._rules.markdown import CodeTracker
from .._rules.misplaced import misplaced_rewriter_error
from .._rules.numbering import ends_text
from .._util.errors import PipelineError

_MAX_LOOKAHEAD = 256  # characters after a tag, in which to look for the backtick that closes its code span


class _ThinkTagsStage(Stage):
    def __init__(self, tag: str, start_in_thinking: bool, out: Stage | Tail) -> None:
        super().__init__(out)
        self._opening, self._closing = f"<{tag}>", f"</{tag}>"
        self._thinking = start_in_thinking
        self._may_skip_opening = start_in_thinking  # such models sometimes send the opening tag after all
        self._buffer = ""  # may be the start of a tag, or a tag that may be quoted
        opening, closing = re.escape(self._opening), re.escape(self._closing)
        self._tag_patterns = {False: re.compile(opening), True: re.compile(f"{opening}|{closing}")}
        self._code = CodeTracker()
        self._quoting_fence = 0  # the `fence_count` of the last fenced block in this thinking to quote an opening tag

    def handle(self, item: Any) -> None:
        text = item.text if isinstance(item, Text) else item
        if isinstance(text, str):
            self._split(self._buffer + text)
            return
        if isinstance(item, ContentBlockStart) and item.type == "text":
            raise misplaced_rewriter_error("text")
        if ends_text(item):
            self.on_input_end(None)
        self.send(item)

    def on_input_end(self, error: Exception | None) -> None:
        buffered, self._buffer = self._buffer, ""
        if self._may_skip_opening:
            self._send_text(buffered)
        else:
            self._split(buffered, is_final=True)

    def _split(self, text: str, *, is_final: bool = False) -> None:
        if self._may_skip_opening:
            self._send_text(text[: len(text) - len(text.lstrip())])
            text = text.lstrip()
            if len(text) < len(self._opening) and self._opening.startswith(text):
                self._buffer = text
                return
            text, self._may_skip_opening = text.removeprefix(self._opening), False
        start, self._buffer = 0, ""
        while match := self._tag_patterns[self._thinking].search(text, start):
            self._send_text(text[start : match.start()])
            start = match.end()
            is_quoted = self._is_quoted(match[0], text[start : start + _MAX_LOOKAHEAD], is_final)
            if is_quoted is None:
                self._buffer = text[match.start() :]
                return
            if is_quoted:
                self._send_text(match[0])
            else:
                self._thinking, self._code, self._quoting_fence = not self._thinking, CodeTracker(), 0
        cut = text.rfind("<", max(start, len(text) - len(self._closing)))
        tags = (self._opening, self._closing) if self._thinking else (self._opening,)
        if is_final or cut < 0 or not any(tag.startswith(text[cut:]) for tag in tags):
            cut = len(text)
        self._buffer = text[cut:]
        self._send_text(text[start:cut])

    def _is_quoted(self, tag: str, after: str, is_final: bool) -> bool | None:
        """None if more text is needed. It is stricter in thinking, where a stray backtick would hide the answer."""
        code = self._code
        code.end_run()
        if self._thinking and tag == self._opening:
            self._quoting_fence = code.fence_count if code.fence else 0
            return True
        if code.fence:
            return not self._thinking or self._quoting_fence == code.fence_count
        if not code.span:
            return False
        if self._thinking:
            return after.startswith("`") if after or is_final else None
        line, ended, _ = after.partition("\n")
        if "`" * code.span in line:
            return True
        return False if ended or is_final or len(after) == _MAX_LOOKAHEAD else None

    def _send_text(self, text: str) -> None:
        if text:
            self._code.add(text)
            self.send(Thinking(text) if self._thinking else Text(text))


def think_tags(tag: str = "think", start_in_thinking: bool = False) -> Operator[Chunk]:
    """Move the text between `<think>` and `</think>` to `Thinking`, wherever the tags are cut. Trims nothing.

    A tag in Markdown code is only quoted, and stays.

    '<th'    'ink>a'    '</think>b'    |
    -        ~a         b              |
    """
    if not tag or "<" in tag or ">" in tag:
        raise PipelineError(f"Give the tag's name alone, such as 'think', not {tag!r}.")
    return Operator(Step("think_tags", partial(_ThinkTagsStage, tag, start_in_thinking)))
