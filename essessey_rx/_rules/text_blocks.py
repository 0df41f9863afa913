"""A text or thinking block opens on its first character, and closes once."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from io import StringIO
from typing import Protocol

from .._model.kinds import TEXT
from .._util.errors import MIB, PipelineError, limit_error, require_positive
from .._util.unicode import fix_surrogates, join_surrogates
from .chunk_rewriting import refuse_async
from .numbering import Numbering

MAX_LINE = 16 * MIB
_LINE_NOT_SENT = "Raised by the line transform, so the line was not sent. Handle the error inside it."


class TextBlock:
    def __init__(self, numbering: Numbering, type: str, name: str = "") -> None:
        self._numbering, self._type, self._name = numbering, type, name
        self._half = ""
        self.started = False

    def write(self, text: str) -> None:
        if type(text) is not str or not text.isascii() or self._half:
            text, self._half = join_surrogates(self._half, text)
        if text:
            if not self.started:
                self.start()
            self._numbering.write(text)

    def start(self) -> None:
        self._numbering.open(self._type, name=self._name)
        self.started = True

    def flush(self) -> None:
        """Send all that is held back, as no more text is coming."""
        if self._half:
            half, self._half = self._half, ""
            self.write(fix_surrogates(half))

    def close(self) -> None:
        if self._half:
            self.flush()
        if self.started:
            self.started = False
            self._numbering.close()


class Rewriter(Protocol):
    """Changes one block's text on its way out. It may hold text back until a later `write`, or `flush`."""

    def write(self, text: str, /) -> str | Iterable[str]: ...

    def flush(self) -> str | Iterable[str]: ...


class RewrittenBlock:
    """A block whose text passes a Rewriter, made anew for each block. Once that fails, nothing more gets out."""

    def __init__(self, numbering: Numbering, type: str, make: Callable[[], Rewriter]) -> None:
        self._block, self._make = TextBlock(numbering, type), make
        self._rewriter: Rewriter | None = None
        self._half = ""
        self._failed = False

    @property
    def started(self) -> bool:
        return self._block.started

    def write(self, text: str) -> None:
        if self._failed:
            raise PipelineError("An earlier write to this block failed. Call close() before writing again.")
        text, self._half = join_surrogates(self._half, text)
        if text:
            self._failed = True
            if self._rewriter is None:
                self._rewriter = self._make()
            self._put(self._rewriter.write(text))
            self._failed = False

    def flush(self) -> None:
        try:
            if self._half and not self._failed:
                half, self._half = self._half, ""
                self.write(fix_surrogates(half))
            if self._rewriter is not None and not self._failed:
                self._put(self._rewriter.flush())
        finally:
            self._rewriter, self._half, self._failed = None, "", False

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._block.close()

    def _put(self, pieces: str | Iterable[str]) -> None:
        if not isinstance(pieces, Iterable):
            refuse_async(pieces, "For async methods, use rewrite() before the block operators.")
            raise PipelineError(f"write() and flush() must return or yield str, not {type(pieces).__name__}.")
        for piece in [pieces] if isinstance(pieces, str) else pieces:
            self._piece(piece)

    def _piece(self, piece: str) -> None:
        self._block.write(piece)


class LineBlock(RewrittenBlock):
    def __init__(self, numbering: Numbering, transform: Callable[[str], str] | None, max_line: int) -> None:
        super().__init__(numbering, TEXT.name, lambda: _Lines(transform, max_line))
        self._numbering = numbering

    def _piece(self, piece: str) -> None:
        # A line is sent even when the transform left nothing of it.
        if not piece and not self.started:
            self._block.start()
            self._numbering.write("")
        self._block.write(piece)


def check_line_settings(transform: object, max_line: int) -> None:
    require_positive(max_line=max_line)
    if transform is not None and not callable(transform):
        raise PipelineError(f"transform must be a function from str to str, not {type(transform).__name__}.")


class _Lines:
    def __init__(self, transform: Callable[[str], str] | None, max_line: int) -> None:
        self._transform, self._limit = transform, max_line
        self._line, self._size = StringIO(), 0

    def write(self, text: str) -> Iterator[str]:
        *ended, rest = text.split("\n")
        for piece in ended:
            self._add(piece)
            yield self._take() + "\n"
        self._add(rest)

    def flush(self) -> Iterator[str]:
        if self._size:
            yield self._take()

    def _add(self, piece: str) -> None:
        self._size += self._line.write(piece)
        if self._size > self._limit:
            raise limit_error("A line", "max_line", self._limit, "line_block() or LineStreamer")

    def _take(self) -> str:
        line = self._line.getvalue()
        self._line, self._size = StringIO(), 0
        if self._transform is None:
            return line
        try:
            result = self._transform(line)
        except Exception as error:
            error.add_note(_LINE_NOT_SENT)
            raise
        return _checked_line(result)


class AwaitedLines:
    """`_Lines`, for a transform that is async."""

    def __init__(self, transform: Callable[[str], Awaitable[str]], max_line: int) -> None:
        self._transform, self._lines = transform, _Lines(None, max_line)

    async def write(self, text: str) -> AsyncIterator[str]:
        for line in self._lines.write(text):
            yield await self._transformed(line[:-1]) + "\n"

    async def flush(self) -> AsyncIterator[str]:
        for line in self._lines.flush():
            yield await self._transformed(line)

    async def _transformed(self, line: str) -> str:
        try:
            result = await self._transform(line)
        except Exception as error:
            error.add_note(_LINE_NOT_SENT)
            raise
        return _checked_line(result)


def _checked_line(result: object) -> str:
    if not isinstance(result, str):
        refuse_async(result, "For line_block(), declare it with `async def`. A LineStreamer needs a plain function.")
        raise PipelineError(f"The line transform returned {type(result).__name__}. It must return a str.")
    return result
