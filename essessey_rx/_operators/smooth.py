"""Evens out text that comes in bursts."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .._engine.pipeline import Passing, Step
from .._engine.readers import Combination, Readers
from .._model.chunks import (
    Citation,
    DataPart,
    Finish,
    MessageMetadata,
    ProviderData,
    RichOutput,
    Text,
    Thinking,
    ToolProgress,
)
from .._model.events import ContentBlockDelta
from .._model.kinds import TEXT, THINKING
from .._model.usage import usage_in
from .._rules.buffer_size import cost_of
from .._rules.numbering import is_content
from .._rules.words import Words
from .._util.errors import require_positive

_MOST_BEHIND = 1.0  # seconds
_MOST_WAITING = 64 * 1024  # as `cost_of` counts; past that nothing is read, and there are no pauses
_SHORTEST_SLEEP = 0.001  # the loop's timers are no finer

_Prose = Text | Thinking | ContentBlockDelta


@dataclass(slots=True)
class _Arrival:
    """The words that one item brought, or else the item itself."""

    deadline: float
    item: Any
    words: deque[str] | None
    cost: int


class _Backlog:
    def __init__(self) -> None:
        self.arrivals: deque[_Arrival] = deque()
        self.cost = self._word_count = self._other_count = 0
        self._words = Words()
        self._kind: _Prose | None = None  # of the held word
        self._word_deadline = self._character_deadline = 0.0

    def can_skip(self, item: object) -> bool:
        """Counts and notes wait behind no text, though progress must not pass its call."""
        if isinstance(item, ToolProgress):
            return not self._other_count
        if isinstance(item, Finish):
            return not item.stop_reason or self.is_empty
        return isinstance(item, DataPart | MessageMetadata | RichOutput)

    @property
    def is_empty(self) -> bool:
        return not (self.arrivals or self._words.held)

    def add(self, item: Any, now: float) -> None:
        item, deadline = Text(item) if isinstance(item, str) else item, now + _MOST_BEHIND
        if not _is_prose(item):
            if is_content(item) or isinstance(item, Citation | ProviderData | Finish):
                self.end_word()
            self._other_count += _keeps_order(item)
            self._append(_Arrival(deadline, item, None, cost_of(item)))
        elif item.text:
            if (kind := replace(item, text="")) != self._kind:
                self.end_word()
                self._kind = kind
            starts_word = not self._words.held
            words = self._words.add(item.text)
            if words and not starts_word:
                self._add_words(words[:1], self._word_deadline)
            self._add_words(words[not starts_word :], deadline)
            if words or starts_word:
                self._word_deadline = deadline
            self._character_deadline = deadline

    @property
    def held_until(self) -> float | None:
        """When the word that may be unfinished has to go out all the same."""
        return self._word_deadline if self._words.held else None

    def give_up_on_word(self, now: float) -> None:
        if now + _SHORTEST_SLEEP < self._character_deadline:
            self._add_words([self._words.take_whole_characters()], self._word_deadline)
            self._word_deadline = self._character_deadline
        else:
            self.end_word()

    def end_word(self) -> None:
        self._add_words([self._words.take_all()], self._word_deadline)

    def take(self) -> Any:
        head = self.arrivals[0]
        if head.words is None:
            item = head.item
            self._other_count -= _keeps_order(item)
        else:
            item = replace(head.item, text=head.words.popleft())
            self._word_count -= 1
        if not head.words:
            self.cost -= self.arrivals.popleft().cost
        return item

    def longest_pause(self, since: float) -> float:
        """Between words, if the oldest and the newest are to be out in time."""
        head, last = self.arrivals[0], self.arrivals[-1]
        return min((head.deadline - since) / len(head.words or " "), (last.deadline - since) / self._word_count)

    def _add_words(self, words: list[str], deadline: float) -> None:
        if any(words):
            self._word_count += len(words)
            self._append(_Arrival(deadline, self._kind, deque(words), cost_of("") + sum(map(len, words))))

    def _append(self, arrival: _Arrival) -> None:
        self.arrivals.append(arrival)
        self.cost += arrival.cost


def _is_prose(item: object) -> bool:
    if isinstance(item, ContentBlockDelta) and item.type not in (TEXT.name, THINKING.name):
        return False
    return isinstance(item, _Prose) and isinstance(item.text, str)


def _keeps_order(item: object) -> bool:
    return is_content(item) or isinstance(item, ToolProgress)


async def _smoothed(seconds: float, readers: Readers) -> AsyncGenerator[Any, None]:
    clock, backlog = asyncio.get_running_loop().time, _Backlog()
    last_word_at = -float("inf")
    async with readers:
        source = readers.open(0)
        yield None
        while not (backlog.is_empty and source.is_spent):
            now, wake_at = clock(), backlog.held_until
            if source.ready and backlog.cost < _MOST_WAITING:
                if backlog.can_skip(item := source.take()):
                    yield item
                elif isinstance(item, Finish) and usage_in(item, None):
                    backlog.add(Finish(item.stop_reason, response=item.response), now)
                    yield replace(item, stop_reason=None)  # now, as the run may be stopped before the text is out
                else:
                    backlog.add(item, now)
                continue
            if wake_at is not None and source.is_spent:
                backlog.end_word()
                continue
            if wake_at is not None and wake_at < now + _SHORTEST_SLEEP:
                backlog.give_up_on_word(now)
                continue
            if backlog.arrivals:
                is_word, due = backlog.arrivals[0].words is not None, now
                if is_word and backlog.cost < _MOST_WAITING and source.error is None:
                    due = last_word_at + min(seconds, backlog.longest_pause(max(last_word_at, now - seconds)))
                if due < now + min(_SHORTEST_SLEEP, seconds) / 2:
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
    return Passing(Step("smooth", wrap=lambda source: Combination("smooth", [source], partial(_smoothed, seconds))))
