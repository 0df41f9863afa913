"""Reasoning that a model writes inline, between tags."""

from functools import partial
from typing import Any

from .._chunks import Chunk, Finish, Text, Thinking
from .._engine.pipeline import Operator, Step
from .._engine.stage import Stage, Tail
from .._errors import PipelineError
from .._events import ContentBlockStart
from .._rules.numbering import is_content
from .._rules.unclaimed import too_late


class _ThinkTags(Stage):
    def __init__(self, tag: str, start_in_thinking: bool, out: Stage | Tail) -> None:
        super().__init__(out)
        self._opening, self._closing = f"<{tag}>", f"</{tag}>"
        self._thinking = start_in_thinking
        self._may_open = start_in_thinking  # such models sometimes send the opening tag after all
        self._held = ""  # may be the start of a tag

    def handle(self, item: Any) -> None:
        text = item.text if isinstance(item, Text) else item
        if isinstance(text, str):
            self._split(self._held + text)
            return
        if isinstance(item, ContentBlockStart) and item.type == "text":
            raise too_late("text")
        if is_content(item) or (isinstance(item, Finish) and item.stop_reason):
            self.on_input_end(None)
        self.send(item)

    def on_input_end(self, error: Exception | None) -> None:
        held, self._held = self._held, ""
        self._put(held)

    def _split(self, text: str) -> None:
        if self._may_open:
            self._put(text[: len(text) - len(text.lstrip())])
            text = text.lstrip()
            if len(text) < len(self._opening) and self._opening.startswith(text):
                self._held = text
                return
            text, self._may_open = text.removeprefix(self._opening), False
        start = 0
        while (found := text.find(tag := self._closing if self._thinking else self._opening, start)) >= 0:
            self._put(text[start:found])
            start, self._thinking = found + len(tag), not self._thinking
        cut = text.rfind("<", max(start, len(text) - len(tag)))
        if cut < 0 or not tag.startswith(text[cut:]):
            cut = len(text)
        self._held = text[cut:]
        self._put(text[start:cut])

    def _put(self, text: str) -> None:
        if text:
            self.send(Thinking(text) if self._thinking else Text(text))


def think_tags(tag: str = "think", start_in_thinking: bool = False) -> Operator[Chunk]:
    """Move the text between `<think>` and `</think>` to `Thinking`, wherever the tags are cut. Trims nothing.

    '<th'    'ink>a'    '</think>b'    |
    -        ~a         b              |
    """
    if not tag or "<" in tag or ">" in tag:
        raise PipelineError(f"Give the tag's name alone, such as 'think', not {tag!r}.")
    return Operator(Step("think_tags", partial(_ThinkTags, tag, start_in_thinking)))
