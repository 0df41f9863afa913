"""Reasoning that a model writes inline, between tags."""

import re
from functools import partial
from typing import Any

from .._engine.pipeline import Operator, Step
from .._engine.stage import Stage, Tail
from .._model.chunks import Chunk, Text, Thinking
from .._model.events import ContentBlockStart
from .._rules.markdown import Code
from .._rules.misplaced import too_late
from .._rules.numbering import ends_text
from .._util.errors import PipelineError

_LONGEST_SPAN = 256  # how far past a tag the backtick that quotes it is looked for


class _ThinkTags(Stage):
    def __init__(self, tag: str, start_in_thinking: bool, out: Stage | Tail) -> None:
        super().__init__(out)
        self._opening, self._closing = f"<{tag}>", f"</{tag}>"
        self._thinking = start_in_thinking
        self._may_open = start_in_thinking  # such models sometimes send the opening tag after all
        self._held = ""  # may be the start of a tag, or a tag that may be quoted
        opening, closing = re.escape(self._opening), re.escape(self._closing)
        self._tags = {False: re.compile(opening), True: re.compile(f"{opening}|{closing}")}
        self._code = Code()
        self._quoting_fence = 0  # the number of the last one, in this thinking, to quote an opening tag

    def handle(self, item: Any) -> None:
        text = item.text if isinstance(item, Text) else item
        if isinstance(text, str):
            self._split(self._held + text)
            return
        if isinstance(item, ContentBlockStart) and item.type == "text":
            raise too_late("text")
        if ends_text(item):
            self.on_input_end(None)
        self.send(item)

    def on_input_end(self, error: Exception | None) -> None:
        held, self._held = self._held, ""
        if self._may_open:
            self._put(held)
        else:
            self._split(held, is_all=True)

    def _split(self, text: str, *, is_all: bool = False) -> None:
        if self._may_open:
            self._put(text[: len(text) - len(text.lstrip())])
            text = text.lstrip()
            if len(text) < len(self._opening) and self._opening.startswith(text):
                self._held = text
                return
            text, self._may_open = text.removeprefix(self._opening), False
        start, self._held = 0, ""
        while found := self._tags[self._thinking].search(text, start):
            self._put(text[start : found.start()])
            start = found.end()
            is_quoted = self._is_quoted(found[0], text[start : start + _LONGEST_SPAN], is_all)
            if is_quoted is None:
                self._held = text[found.start() :]
                return
            if is_quoted:
                self._put(found[0])
            else:
                self._thinking, self._code, self._quoting_fence = not self._thinking, Code(), 0
        cut = text.rfind("<", max(start, len(text) - len(self._closing)))
        tags = (self._opening, self._closing) if self._thinking else (self._opening,)
        if is_all or cut < 0 or not any(tag.startswith(text[cut:]) for tag in tags):
            cut = len(text)
        self._held = text[cut:]
        self._put(text[start:cut])

    def _is_quoted(self, tag: str, after: str, is_all: bool) -> bool | None:
        """None until more has come. It is stricter in thinking, where a stray backtick would cost the answer."""
        code = self._code
        code.end_run()
        if self._thinking and tag == self._opening:
            self._quoting_fence = code.fences if code.fence else 0
            return True
        if code.fence:
            return not self._thinking or self._quoting_fence == code.fences
        if not code.span:
            return False
        if self._thinking:
            return after.startswith("`") if after or is_all else None
        line, ended, _ = after.partition("\n")
        if "`" * code.span in line:
            return True
        return False if ended or is_all or len(after) == _LONGEST_SPAN else None

    def _put(self, text: str) -> None:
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
    return Operator(Step("think_tags", partial(_ThinkTags, tag, start_in_thinking)))
