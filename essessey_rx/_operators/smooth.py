"""`smooth()`: evens out text that comes in bursts."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .._engine.pipeline import Passing
from .._engine.plan import Step
from .._engine.readers import Combination, Readers
from .._model.chunks import (
    Citation,
    Finish,
    MessageLevel,
    ProviderData,
    Text,
    Thinking,
    ToolProgress,
    without_usage,
)
from .._model.events import ContentBlockDelta
from .._model.kinds import TEXT, THINKING
from .._model.usage import usage_in
from .._rules.buffer_size import estimate_size
from .._rules.numbering import is_content
from .._rules.words import WordSplitter
from .._util.errors import require_positive

_MAX_LAG = 1.0  # seconds
_MAX_BACKLOG = 64 * 1024  # as `estimate_size` counts; above it, reading stops and so do the pauses
_MIN_SLEEP = 0.001  # the loop's timers are no finer

_TextItem = Text | Thinking | ContentBlockDelta


@dataclass(slots=True)
class _Entry:
    """The words that one item brought, or else the item itself."""

    deadline: float
    item: Any
    words: deque[str] | None
    size: int


class _Backlog:
    def __init__(self) -> None:
        self.entries: deque[_Entry] = deque()
        self.size = self._word_count = self._progress_blockers = 0
        self._splitter = WordSplitter()
        self._template: _TextItem | None = None  # the pending word's item, with no text
        self._word_deadline = self._grapheme_deadline = 0.0

    def can_bypass(self, item: object) -> bool:
        """Usage and the application's notes need not wait for text, but progress must not overtake its call."""
        if isinstance(item, ToolProgress):
            return not self._progress_blockers
        if isinstance(item, Finish):
            return not item.stop_reason or self.is_empty
        return isinstance(item, MessageLevel)

    @property
    def is_empty(self) -> bool:
        return not (self.entries or self._splitter.pending)

    def add(self, item: Any, now: float) -> None:
        item, deadline = Text(item) if isinstance(item, str) else item, now + _MAX_LAG
        if not _is_text(item):
            if is_content(item) or isinstance(item, Citation | ProviderData | Finish):
                self.flush_word()
            self._progress_blockers += _blocks_progress(item)
            self._append(_Entry(deadline, item, None, estimate_size(item)))
        elif item.text:
            if (template := replace(item, text="")) != self._template:
                self.flush_word()
                self._template = template
            starts_word = not self._splitter.pending
            words = self._splitter.add(item.text)
            if words and not starts_word:
                self._add_words(words[:1], self._word_deadline)
            self._add_words(words if starts_word else words[1:], deadline)
            if words or starts_word:
                self._word_deadline = deadline
            self._grapheme_deadline = deadline

    @property
    def pending_deadline(self) -> float | None:
        """When the pending word must be sent, even if it is unfinished."""
        return self._word_deadline if self._splitter.pending else None

    def flush_overdue_word(self, now: float) -> None:
        if now + _MIN_SLEEP < self._grapheme_deadline:
            self._add_words([self._splitter.take_complete_graphemes()], self._word_deadline)
            self._word_deadline = self._grapheme_deadline
        else:
            self.flush_word()

    def flush_word(self) -> None:
        self._add_words([self._splitter.take_all()], self._word_deadline)

    def take(self) -> Any:
        head = self.entries[0]
        if head.words is None:
            item = head.item
            self._progress_blockers -= _blocks_progress(item)
        else:
            item = replace(head.item, text=head.words.popleft())
            self._word_count -= 1
        if not head.words:
            self.size -= self.entries.popleft().size
        return item

    def longest_pause(self, since: float) -> float:
        """The longest pause between words that still meets the oldest and the newest deadline."""
        head, last = self.entries[0], self.entries[-1]
        return min(
            (head.deadline - since) / (len(head.words) if head.words else 1), (last.deadline - since) / self._word_count
        )

    def _add_words(self, words: list[str], deadline: float) -> None:
        if any(words):
            self._word_count += len(words)
            self._append(_Entry(deadline, self._template, deque(words), estimate_size("") + sum(map(len, words))))

    def _append(self, entry: _Entry) -> None:
        self.entries.append(entry)
        self.size += entry.size


def _is_text(item: object) -> bool:
    if isinstance(item, ContentBlockDelta) and item.type not in (TEXT.name, THINKING.name):
        return False
    return isinstance(item, _TextItem) and isinstance(item.text, str)


def _blocks_progress(item: object) -> bool:
    """Whether a ToolProgress must wait behind this item, which is not text."""
    return is_content(item) or isinstance(item, ToolProgress)


async def _smooth(seconds: float, readers: Readers) -> AsyncGenerator[Any, None]:
    clock, backlog = asyncio.get_running_loop().time, _Backlog()
    last_word_at = -float("inf")
    async with readers:
        source = readers.open(0)
        yield None
        while not (backlog.is_empty and source.is_exhausted):
            now, wake_at = clock(), backlog.pending_deadline
            if source.ready and backlog.size < _MAX_BACKLOG:
                if backlog.can_bypass(item := source.take()):
                    yield item
                elif isinstance(item, Finish) and usage_in(item, None):
                    backlog.add(without_usage(item), now)
                    yield replace(item, stop_reason=None)  # now, as the run may be stopped before the text is out
                else:
                    backlog.add(item, now)
                continue
            if wake_at is not None and source.is_exhausted:
                backlog.flush_word()
                continue
            if wake_at is not None and wake_at < now + _MIN_SLEEP:
                backlog.flush_overdue_word(now)
                continue
            if backlog.entries:
                is_word, due = backlog.entries[0].words is not None, now
                if is_word and backlog.size < _MAX_BACKLOG and source.error is None:
                    due = last_word_at + min(seconds, backlog.longest_pause(max(last_word_at, now - seconds)))
                if due < now + min(_MIN_SLEEP, seconds) / 2:
                    if is_word:
                        last_word_at = max(due, now)
                    yield backlog.take()
                    continue
                wake_at = due if wake_at is None else min(due, wake_at)
            await readers.wait(wake_at)
        if source.error is not None:
            raise source.error


def smooth(seconds: float = 0.01) -> Passing[Text]:
    """Send text a word at a time, `seconds` apart, or faster if it would otherwise fall a second behind.

    'a b c'    -       -    |
    'a '       'b '    -    (c |)
    """
    require_positive(seconds=seconds)
    return Passing(Step("smooth", wrap=lambda source: Combination("smooth", [source], partial(_smooth, seconds))))
