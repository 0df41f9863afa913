"""The life cycle of a user's rewriter: an object with `write(text)` and `flush()` that changes one block's text."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from inspect import iscoroutine
from typing import Any, Protocol, TypeAlias

from .._model.chunks import Chunk, Text, Thinking
from .._model.kinds import TEXT, THINKING
from .._util.errors import PipelineError
from .._util.unicode import fix_surrogates, join_surrogates
from .redacted_urls import RedactedUrls

# The chunks that can be rewritten, and the type of block that each becomes.
BLOCK_TYPES: dict[type, str] = {Text: TEXT.name, Thinking: THINKING.name}

_Pieces: TypeAlias = str | Chunk | Iterable[str | Chunk]
_Result: TypeAlias = _Pieces | Awaitable[_Pieces] | AsyncIterable[str | Chunk]


class Rewriter(Protocol):
    """Changes one block's text on its way out. It may hold text back until a later `write`, or `flush`."""

    def write(self, text: str, /) -> str | Iterable[str]: ...

    def flush(self) -> str | Iterable[str]: ...


class ChunkRewriter(Protocol):
    """Changes one block's text, and may hold some back until a later `write`, or `flush`."""

    def write(self, text: str, /) -> _Result: ...

    def flush(self) -> _Result: ...


class RewriterRunner:
    """Creates a rewriter for the first text of each block, and flushes and drops it when the block ends.

    The rewriter's results are returned untouched, because what they may be depends on the operator.
    """

    def __init__(self, factory: Callable[[], ChunkRewriter]) -> None:
        self._factory = factory
        self._rewriter: ChunkRewriter | None = None
        self._high_surrogate = ""
        self.redacted = RedactedUrls()  # the operator adds what is returned

    @property
    def has_rewriter(self) -> bool:
        return self._rewriter is not None

    def whole_characters(self, text: str) -> str:
        """The part of `text` to pass to `write`. Half a character at its end is kept for the next call."""
        text, self._high_surrogate = join_surrogates(self._high_surrogate, text)
        return text

    def write(self, text: str) -> Any:
        if self._rewriter is None:
            self._rewriter = self._factory()
        self.redacted.written.add(text)
        return self._rewriter.write(text)

    def flush(self) -> Iterator[Any]:
        """Yield the block's last results. Each may be lazy, so consume it before asking for the next."""
        if self._high_surrogate:
            half, self._high_surrogate = self._high_surrogate, ""
            yield self.write(fix_surrogates(half))
        if self._rewriter is not None:
            rewriter, self._rewriter = self._rewriter, None
            yield rewriter.flush()

    def reset(self) -> None:
        """Drop the rewriter without flushing it."""
        self._rewriter, self._high_surrogate = None, ""


def check_rewriter(operator: str, rewriter: object, takes: object) -> None:
    if takes not in BLOCK_TYPES or not callable(rewriter):
        raise PipelineError(f"{operator}() needs a class, not an instance, and takes=Text or takes=Thinking.")


def step_name(rewriter: object, default: str) -> str:
    """What a pipeline's repr and diagram call the operator: the rewriter's class, if it has a usable name."""
    name = getattr(rewriter, "__name__", "")
    return name if name.isidentifier() else default


def reject_async(result: object, advice: str) -> None:
    if iscoroutine(result):
        result.close()  # or Python warns that it was never awaited
    if isinstance(result, Awaitable | AsyncIterable):
        raise PipelineError(
            f"A function of yours gave {type(result).__name__}, where nothing can wait for it. {advice}"
        )
