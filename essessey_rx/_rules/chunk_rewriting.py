"""Runs a stream of chunks through a user's rewriter. There is no I/O here: the caller awaits async results."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from math import inf
from typing import Any

from .._model.chunks import CUT_OFF_REASONS, Chunk, Citation, EndBlock, Finish, ProviderData, Text, Thinking
from .._model.events import ContentBlockStart
from .._util.errors import PipelineError
from .misplaced import misplaced_rewriter_error
from .numbering import ends_text, is_content
from .pending_notes import PendingNotes, thinking_end_kind
from .rewriter import BLOCK_TYPES, ChunkRewriter, RewriterRunner, reject_async

_DECLARE_ASYNC = "Declare the method with `async def`, and give rewrite() the class or a functools.partial of it."


class _PassThrough(list[Any]):
    """A result that is ours and not the rewriter's, so `chunks_in` yields its items unchecked."""


class ChunkRewriting:
    """`feed` and `flush` yield results. Pass each through `chunks_in` before asking for the next.

    We cannot see what a rewriter buffers, so it is estimated as the characters written less those returned.
    A note is sent once the text that came before it seems to have left that buffer.
    """

    def __init__(self, factory: Callable[[], ChunkRewriter], takes: type[Text | Thinking]) -> None:
        self._runner, self._takes = RewriterRunner(factory), takes
        self._notes = PendingNotes(self._runner.redacted)
        self._buffered: float = 0
        self._written_since_note = 0
        self._block_has_output = False
        self._stop_reason: str | None = None  # from a Finish that the rewriter returned

    def feed(self, item: Any) -> Iterator[Any]:
        if isinstance(item, self._takes) or (isinstance(item, str) and self._takes is Text):
            if text := self._runner.whole_characters(item if isinstance(item, str) else item.text):
                self._buffered += len(text)
                self._written_since_note += len(text)
                yield self._runner.write(text)
        elif isinstance(item, ContentBlockStart) and item.type == BLOCK_TYPES[self._takes]:
            raise misplaced_rewriter_error(item.type)
        elif ends_text(item):
            yield from self.flush()
            if self._stop_reason and isinstance(item, Finish) and item.stop_reason not in CUT_OFF_REASONS:
                item = replace(item, stop_reason=self._stop_reason)
            yield _PassThrough([item])
        elif isinstance(item, Citation | ProviderData) and self._runner.has_rewriter:
            self._notes.add(item)
            self._written_since_note = 0
            if thinking_end_kind(item, self._takes):
                yield from self.flush()
        elif not (isinstance(item, Citation | ProviderData) and self._runner.redacted.are_in(item)):
            yield _PassThrough([item])
        if self._notes and (self._buffered <= self._written_since_note or self._notes.is_full):
            yield self.take_notes()

    def flush(self) -> Iterator[Any]:
        yield from self._runner.flush()
        if notes := self._notes.take_last():
            yield self._in_their_block(notes)
        self._buffered, self._block_has_output = 0, False

    def chunks_in(self, result: Any) -> Iterator[Any]:
        if type(result) is _PassThrough:
            yield from result
            return
        if type(result) is not str:
            reject_async(result, _DECLARE_ASYNC)
        pieces = result if isinstance(result, Iterable) and not isinstance(result, str) else [result]
        for piece in pieces:
            if not isinstance(piece, str | Chunk):
                raise PipelineError(
                    f"write() and flush() must return or yield str or chunks, not {type(piece).__name__}."
                )
            chunk = self._takes(piece) if isinstance(piece, str) else piece
            if isinstance(chunk, self._takes):
                if not chunk.text:
                    continue
                self._count_output(len(chunk.text))
                self._runner.redacted.returned.add(chunk.text)
            elif isinstance(chunk, Finish):
                self._stop_reason = chunk.stop_reason or self._stop_reason
            elif self._block_has_output and is_content(chunk):  # it ends the block that the notes belong to
                yield from self.take_notes()
                self._block_has_output = False
            yield chunk

    def take_notes(self) -> list[Any]:
        return self._in_their_block(self._notes.take())

    def _in_their_block(self, notes: list[Citation | ProviderData]) -> list[Any]:
        if notes and not self._block_has_output:
            # The rewriter removed their text, and they must not join the block that was open before it.
            return _PassThrough([EndBlock(), *notes])
        return _PassThrough(notes)

    def _count_output(self, length: int) -> None:
        self._block_has_output = True
        if length <= self._buffered:
            self._buffered -= length
        else:
            # The rewriter adds text, so the estimate is useless. Notes now wait for the end of the block.
            self._buffered = inf
