"""`fallback()` and `race()`: one response, chosen from several sources."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from .._engine.pipeline import Pipeline, Source
from .._engine.readers import Combination, Readers
from .._engine.sources import can_be_read_again
from .._model.chunks import Chunk, EndBlock, Finish, RichOutput, TokenUsage
from .._model.usage import Tally
from .._rules.buffer_size import estimate_size
from .._rules.numbering import is_content
from .._util.errors import MIB, LimitError, PipelineError, limit_error, require_positive
from .._util.log import log_failure, log_warning
from ._retry import MAX_WAIT, When, allows_retry, last_error, require_retry_settings, seconds_to_wait

_MAX_HELD = 64 * MIB


class _Candidate:
    """A source, and its items before its first content. Those are buffered, and sent only if it is chosen."""

    def __init__(self, readers: Readers, position: int, max_held: int, operator_name: str) -> None:
        self.reader, self._max_held, self._operator_name = readers.open(position), max_held, operator_name
        self.preamble: list[Any] = []
        self._buffered_size = self._reported_count = 0
        self._withheld_usage = readers.journal.withheld_usage
        self._withheld_usage[self] = self._unreported_usages  # the run may be stopped before the choice

    def has_content(self) -> bool:
        while self.reader.ready:
            if is_content(self.reader.ready[0]) and not isinstance(self.reader.ready[0], EndBlock):
                return True
            self.preamble.append(item := self.reader.take())
            self._buffered_size += estimate_size(item)
            if self._buffered_size > self._max_held:
                self.release()
                raise limit_error(
                    "What a source gave before any content", "max_held", self._max_held, self._operator_name
                )
        return False

    def release(self) -> None:
        """Keep only the usage, since the traceback of a failure keeps this object."""
        self._withheld_usage[self] = self._withheld_usage[self]().copy
        self.preamble.clear()
        self.reader.ready.clear()

    def new_usage(self) -> list[Finish]:
        """A provider's usage need not wait for the choice, since its later reports replace it."""
        unreported, self._reported_count = self.preamble[self._reported_count :], len(self.preamble)
        return [Finish(usage=item.usage, response=item.response) for item in unreported if _is_provider_usage(item)]

    def preamble_as_winner(self) -> list[Any]:
        del self._withheld_usage[self]
        return self.preamble

    def usage_as_loser(self) -> list[Chunk]:
        """The provider charges for a source that is not chosen, so it is in `usages`, though not in the counts."""
        del self._withheld_usage[self]
        self.preamble += self.reader.ready
        usages = _usages_in(item for item in self.preamble if not _is_provider_usage(item))
        # Only rich output shows usage. If every source fails, there is no winner to turn it on.
        marker = [RichOutput()] if any(isinstance(item, RichOutput) for item in self.preamble) else []
        return [*marker, *self.new_usage(), *(Finish(usage=usage, response=object()) for usage in usages)]

    def _unreported_usages(self) -> list[TokenUsage]:
        reported = {item.response for item in self.preamble[: self._reported_count] if _is_provider_usage(item)}
        items = [*self.preamble, *self.reader.ready]
        with suppress(PipelineError):  # a Finish with a wrong field, which must not keep the Turn from being read
            return _usages_in(item for item in items if not (_is_provider_usage(item) and item.response in reported))
        return []


def _usages_in(items: Iterable[object]) -> list[TokenUsage]:
    tally = Tally()
    for item in items:
        if isinstance(item, Finish):
            tally.add(item)
    return tally.usages


def _is_provider_usage(item: object) -> bool:
    return isinstance(item, Finish) and item.usage is not None and item.response is not None


async def _fallback(
    retries: int, when: When, backoff: float | None, max_held: int, readers: Readers
) -> AsyncGenerator[Any, None]:
    position, retried, errors = 0, 0, []
    async with readers:
        candidate = _Candidate(readers, position, max_held, "fallback()")
        yield None
        while True:
            reader = candidate.reader
            while not (candidate.has_content() or reader.is_exhausted):
                for finish in candidate.new_usage():
                    yield finish
                await readers.wait()
            if reader.ready or reader.error is None:
                break
            errors.append(reader.error)
            for chunk in candidate.usage_as_loser():
                yield chunk
            wait = 0 if backoff is None else seconds_to_wait(reader.error, backoff, retried)
            if retried < retries and wait <= MAX_WAIT and can_be_read_again(readers.sources[position]):
                retried += 1
            else:
                position, retried, wait = position + 1, 0, 0
            if position == len(readers.sources) or not await allows_retry(when, reader.error):
                raise last_error(errors)
            log_failure("source failed, so another is tried", reader.error, recovered=True)
            if wait:
                await asyncio.sleep(wait)
            candidate = _Candidate(readers, position, max_held, "fallback()")
        readers.keep_only(reader)
        for item in candidate.preamble_as_winner():
            yield item
        while await readers.has_more(reader):
            yield reader.take()


async def _winner(candidates: list[_Candidate], readers: Readers) -> _Candidate | None:
    try:
        while not (winner := next(filter(_Candidate.has_content, candidates), None)):
            if all(each.reader.is_exhausted for each in candidates):
                return next((each for each in candidates if each.reader.error is None), None)
            await readers.wait()
    except LimitError:
        for each in candidates:
            each.release()
        raise
    return winner


async def _race(max_held: int, readers: Readers) -> AsyncGenerator[Any, None]:
    async with readers:
        candidates = [_Candidate(readers, position, max_held, "race()") for position in range(len(readers.sources))]
        yield None
        winner = await _winner(candidates, readers)
        errors = [each.reader.error for each in candidates if each is not winner and each.reader.error is not None]
        readers.keep_only(winner.reader if winner else None)
        for error in errors if winner else errors[:-1]:
            log_failure("source failed in a race", error, recovered=True)
        for loser in [each for each in candidates if each is not winner]:
            for chunk in loser.usage_as_loser():
                yield chunk
        if winner is None:
            raise last_error(errors)
        for item in winner.preamble_as_winner():
            yield item
        while await readers.has_more(winner.reader):
            yield winner.reader.take()


def fallback(
    *sources: Source, retries: int = 0, when: When = None, backoff: float | None = None, max_held: int = _MAX_HELD
) -> Pipeline[Chunk]:
    """The first source that does not fail before its first content. After that, a failure is a failure.

    -    #
         -    a    b    |
    -    -    a    b    |

    Each is tried `retries` more times, if it can be read again. `when(error)` says whether to keep trying.
    With `backoff`, a retry waits as long as the provider asks, or else about that many seconds, doubled each time.
    """
    require_positive(max_held=max_held, backoff=backoff or None)
    require_retry_settings("retries", retries, when)
    combination = Combination("fallback", sources, partial(_fallback, retries, when, backoff, max_held))
    if retries and not all(map(can_be_read_again, sources)):
        log_warning(
            "fallback() cannot retry a source that can be read only once, such as an open stream or a coroutine. "
            "Pipe a function that makes the request, as in `(lambda: client.messages.stream(...)) | ...`."
        )
    return Pipeline(combination)


def race(*sources: Source, max_held: int = _MAX_HELD) -> Pipeline[Chunk]:
    """The first source to give content. The others are closed. A failure does not win, nor does usage.

    $::9    -    x
    -       a    b    |
    -       a    b    |
    """
    require_positive(max_held=max_held)
    return Pipeline(Combination("race", sources, partial(_race, max_held)))
