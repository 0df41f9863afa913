"""One answer from several sources: the first that works, or the first to speak."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from functools import partial
from inspect import isawaitable
from typing import Any

from .._engine.pipeline import Pipeline, Source
from .._engine.readers import Combination, Reader, Readers
from .._engine.sources import can_be_read_again
from .._model.chunks import Chunk, EndBlock, Finish, RichOutput
from .._model.usage import Tally
from .._rules.buffer_size import cost_of
from .._rules.numbering import is_content
from .._util.errors import MIB, PipelineError, limit_error, require_positive
from .._util.log import log_failure

_When = Callable[[Exception], bool | Awaitable[bool]] | None
_MAX_HELD = 64 * MIB


class _Candidate:
    """A source, and what it gave before its first content. Nobody sees that unless it is chosen."""

    def __init__(self, reader: Reader, max_held: int, owner: str) -> None:
        self.reader, self._max_held, self._owner = reader, max_held, owner
        self.opening: list[Any] = []
        self._cost = self._told = 0

    def has_content(self) -> bool:
        while self.reader.ready:
            if is_content(self.reader.ready[0]) and not isinstance(self.reader.ready[0], EndBlock):
                return True
            self.opening.append(item := self.reader.take())
            self._cost += cost_of(item)
            if self._cost > self._max_held:
                raise limit_error("What a source gave before any content", "max_held", self._max_held, self._owner)
        return False

    def new_reports(self) -> list[Finish]:
        """A provider's usage need not wait for the choice, since its later reports replace it."""
        unheard, self._told = self.opening[self._told :], len(self.opening)
        return [Finish(usage=item.usage, response=item.response) for item in unheard if _is_report(item)]

    def bill(self) -> list[Chunk]:
        """Its usage is billed though it is not chosen. The counts that a client sees leave it out."""
        self.opening += self.reader.ready
        by_hand = Tally()
        for item in self.opening:
            if isinstance(item, Finish) and not _is_report(item):
                by_hand.add(item)
        # Only rich output shows usage, and no source may be chosen to ask for it.
        marker = [RichOutput()] if any(isinstance(item, RichOutput) for item in self.opening) else []
        return [*marker, *self.new_reports(), *(Finish(usage=usage, response=object()) for usage in by_hand.usages)]


def _is_report(item: object) -> bool:
    return isinstance(item, Finish) and item.usage is not None and item.response is not None


def _final_error(errors: list[Exception]) -> Exception:
    if len(errors) > 1:
        errors[-1].add_note(f"Earlier tries failed with {', '.join(type(error).__name__ for error in errors[:-1])}.")
    return errors[-1]


def _tries(sources: Iterable[Source], retries: int) -> Iterator[int]:
    for position, source in enumerate(sources):
        for _ in range(1 + retries * can_be_read_again(source)):
            yield position


async def _first_that_works(retries: int, when: _When, max_held: int, readers: Readers) -> AsyncGenerator[Any, None]:
    tries, errors = _tries(readers.sources, retries), []
    async with readers:
        reader = readers.open(next(tries))
        yield None
        while True:
            candidate = _Candidate(reader, max_held, "fallback()")
            while not (candidate.has_content() or reader.is_spent):
                for finish in candidate.new_reports():
                    yield finish
                await readers.wait()
            if reader.ready or reader.error is None:
                break
            errors.append(reader.error)
            for chunk in candidate.bill():
                yield chunk
            if (position := next(tries, None)) is None or not await _allows(when, reader.error):
                raise _final_error(errors)
            log_failure("source failed, so another is tried", reader.error, recovered=True)
            reader = readers.open(position)
        readers.keep_only(reader)
        for item in candidate.opening:
            yield item
        while await readers.has_more(reader):
            yield reader.take()


async def _allows(when: _When, error: Exception) -> bool:
    answer = when is None or when(error)
    return await answer if isawaitable(answer) else answer


async def _first_to_speak(max_held: int, readers: Readers) -> AsyncGenerator[Any, None]:
    async with readers:
        field = [_Candidate(readers.open(position), max_held, "race()") for position in range(len(readers.sources))]
        yield None
        while not (winner := next(filter(_Candidate.has_content, field), None)):
            if all(each.reader.is_spent for each in field):
                winner = next((each for each in field if each.reader.error is None), None)
                break
            await readers.wait()
        errors = [each.reader.error for each in field if each is not winner and each.reader.error is not None]
        readers.keep_only(winner.reader if winner else None)
        for error in errors if winner else errors[:-1]:
            log_failure("source failed in a race", error, recovered=True)
        for chunk in [chunk for each in field if each is not winner for chunk in each.bill()]:
            yield chunk
        if winner is None:
            raise _final_error(errors)
        for item in winner.opening:
            yield item
        while await readers.has_more(winner.reader):
            yield winner.reader.take()


def fallback(*sources: Source, retries: int = 0, when: _When = None, max_held: int = _MAX_HELD) -> Pipeline[Chunk]:
    """The first source that does not fail before its first content. After that, a failure is a failure.

    -    #
         -    a    b    |
    -    -    a    b    |

    Each is tried `retries` more times, if it can be read again. `when(error)` says whether to try on.
    """
    require_positive(max_held=max_held)
    if not isinstance(retries, int) or retries < 0:
        raise PipelineError(f"retries must be a whole number, 0 or more, not {retries!r}.")
    if when is not None and (not callable(when) or isinstance(when, type)):
        raise PipelineError(
            "when must be a function of the error, as in when=lambda error: isinstance(error, OSError)."
        )
    return Pipeline(Combination("fallback", sources, partial(_first_that_works, retries, when, max_held)))


def race(*sources: Source, max_held: int = _MAX_HELD) -> Pipeline[Chunk]:
    """The first source to give content. The others are closed. A failure does not win, nor does usage.

    $::9    -    x
    -       a    b    |
    -       a    b    |
    """
    require_positive(max_held=max_held)
    return Pipeline(Combination("race", sources, partial(_first_to_speak, max_held)))
