"""Chunks through a rewriter of the user's, with no I/O: the caller awaits whatever the rewriter's methods give."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from inspect import iscoroutine
from math import inf
from typing import Any, Protocol, TypeAlias

from .._model.chunks import (
    CUT_OFF_REASONS,
    SIGNATURE,
    WHOLE_BLOCK,
    Chunk,
    Citation,
    EndBlock,
    Finish,
    ProviderData,
    Text,
    Thinking,
)
from .._model.events import ContentBlockStart
from .._model.kinds import TEXT, THINKING
from .._util.errors import PipelineError
from .._util.unicode import fix_surrogates, join_surrogates
from .misplaced import too_late
from .numbering import is_content

BLOCK_TYPES: dict[type, str] = {Text: TEXT.name, Thinking: THINKING.name}
MOST_WAITING_NOTES = 1024  # past that they go ahead of their text
_DECLARE_ASYNC = "Declare the method with `async def`, and give rewrite() the class or a functools.partial of it."

_Pieces: TypeAlias = str | Chunk | Iterable[str | Chunk]
_Result: TypeAlias = _Pieces | Awaitable[_Pieces] | AsyncIterable[str | Chunk]


class ChunkRewriter(Protocol):
    """Changes one block's text, and may hold some back until a later `write`, or `flush`."""

    def write(self, text: str, /) -> _Result: ...

    def flush(self) -> _Result: ...


def check_rewriter(operator: str, rewriter: object, takes: object) -> str:
    """Gives the name of the step."""
    if takes not in BLOCK_TYPES or not callable(rewriter):
        raise PipelineError(f"{operator}() needs a class, not an instance, and takes=Text or takes=Thinking.")
    name = getattr(rewriter, "__name__", "")
    return name if name.isidentifier() else operator


def refuse_async(result: object, fix: str) -> None:
    if iscoroutine(result):
        result.close()
    if isinstance(result, Awaitable | AsyncIterable):
        raise PipelineError(f"A function of yours gave {type(result).__name__}, where nothing can wait for it. {fix}")


class Rewriting:
    """`feed` and `flush` give results. Each must go through `chunks_in` before the next is asked for."""

    def __init__(self, make: Callable[[], ChunkRewriter], takes: type[Text | Thinking]) -> None:
        self._make, self._takes = make, takes
        self._rewriter: ChunkRewriter | None = None
        self._half = ""
        self._owed: float = 0  # characters taken less those given, which is all that we can know of what is held back
        self._has_given = False  # any text, of this block
        self._stop_reason: str | None = None  # the rewriter's own
        self._notes: list[Citation | ProviderData] = []
        self._owed_after_notes = 0  # the part of `_owed` that came after the latest of them

    def feed(self, item: Any) -> Iterator[Any]:
        if isinstance(item, self._takes) or (isinstance(item, str) and self._takes is Text):
            text, self._half = join_surrogates(self._half, item if isinstance(item, str) else item.text)
            if text:
                yield self._write(text)
        elif isinstance(item, ContentBlockStart) and item.type == BLOCK_TYPES[self._takes]:
            raise too_late(item.type)
        elif is_content(item) or (isinstance(item, Finish) and item.stop_reason):
            yield from self.flush()
            if self._stop_reason and isinstance(item, Finish) and item.stop_reason not in CUT_OFF_REASONS:
                item = replace(item, stop_reason=self._stop_reason)
            yield _AsItCame([item])
        elif isinstance(item, Citation | ProviderData) and self._rewriter is not None:
            self._notes.append(item)
            self._owed_after_notes = 0
            if self._takes is Thinking and isinstance(item, ProviderData) and item.kind in (SIGNATURE, WHOLE_BLOCK):
                yield from self.flush()
        else:
            yield _AsItCame([item])
        if self._notes and (self._owed <= self._owed_after_notes or len(self._notes) > MOST_WAITING_NOTES):
            yield self.take_notes()

    def flush(self) -> Iterator[Any]:
        if self._half:
            half, self._half = self._half, ""
            yield self._write(fix_surrogates(half))
        if self._rewriter is not None:
            rewriter, self._rewriter = self._rewriter, None
            yield rewriter.flush()
            yield self.take_notes()
            self._owed, self._has_given = 0, False

    def chunks_in(self, result: Any) -> Iterator[Any]:
        if type(result) is _AsItCame:
            yield from result
            return
        if type(result) is not str:
            refuse_async(result, _DECLARE_ASYNC)
        for piece in result if isinstance(result, Iterable) and not isinstance(result, str) else [result]:
            if not isinstance(piece, str | Chunk):
                raise PipelineError(
                    f"write() and flush() must return or yield str or chunks, not {type(piece).__name__}."
                )
            chunk = self._takes(piece) if isinstance(piece, str) else piece
            if isinstance(chunk, self._takes):
                if not chunk.text:
                    continue
                # Once it has added text, the count says nothing, so notes wait for the end of the block.
                self._owed = self._owed - len(chunk.text) if len(chunk.text) <= self._owed else inf
                self._has_given = True
            elif isinstance(chunk, Finish):
                self._stop_reason = chunk.stop_reason or self._stop_reason
            elif self._has_given and is_content(chunk):  # it ends the block that the notes belong to
                yield from self.take_notes()
                self._has_given = False
            yield chunk

    def take_notes(self) -> list[Any]:
        notes, self._notes = self._notes, []
        # With their text gone, they must not join the block that was open before it.
        return _AsItCame([EndBlock(), *notes] if notes and not self._has_given else notes)

    def _write(self, text: str) -> Any:
        if self._rewriter is None:
            self._rewriter = self._make()
        self._owed += len(text)
        self._owed_after_notes += len(text)
        return self._rewriter.write(text)


class _AsItCame(list[Any]):
    """Items that only pass through."""
