"""The rewriters behind `line_block()` and `LineStreamer`: whole lines, each through the user's transform."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from io import StringIO

from .._util.errors import MIB, PipelineError, limit_error, require_positive
from .rewriter import reject_async

MAX_LINE = 16 * MIB


def check_line_settings(transform: object, max_line: int) -> None:
    require_positive(max_line=max_line)
    if transform is not None and not callable(transform):
        raise PipelineError(f"transform must be a function from str to str, not {type(transform).__name__}.")


class _LineBuffer:
    """Splits text into lines. Each is yielded with its ending apart, since a transform never sees that."""

    def __init__(self, max_line: int) -> None:
        self._max_line = max_line
        self._line, self._size = StringIO(), 0

    def write(self, text: str) -> Iterator[tuple[str, str]]:
        *complete, rest = text.split("\n")
        for piece in complete:
            self._append(piece)
            yield self._take(), "\n"
        self._append(rest)

    def flush(self) -> Iterator[tuple[str, str]]:
        if self._size:
            yield self._take(), ""

    def _append(self, piece: str) -> None:
        self._size += self._line.write(piece)
        if self._size > self._max_line:
            raise limit_error("A line", "max_line", self._max_line, "line_block() or LineStreamer")

    def _take(self) -> str:
        line = self._line.getvalue()
        self._line, self._size = StringIO(), 0
        return line


class LineRewriter:
    def __init__(self, transform: Callable[[str], str] | None, max_line: int) -> None:
        self._transform, self._buffer = transform, _LineBuffer(max_line)

    def write(self, text: str) -> Iterator[str]:
        return self._transformed(self._buffer.write(text))

    def flush(self) -> Iterator[str]:
        return self._transformed(self._buffer.flush())

    def _transformed(self, lines: Iterator[tuple[str, str]]) -> Iterator[str]:
        for line, ending in lines:
            if self._transform is not None:
                with _noting_transform_errors():
                    line = self._transform(line)
            yield _checked_line(line) + ending


class AsyncLineRewriter:
    def __init__(self, transform: Callable[[str], Awaitable[str]], max_line: int) -> None:
        self._transform, self._buffer = transform, _LineBuffer(max_line)

    # These two are `async def` because that is how rewrite() knows to await them.
    async def write(self, text: str) -> AsyncIterator[str]:
        for line, ending in self._buffer.write(text):
            yield await self._transformed(line) + ending

    async def flush(self) -> AsyncIterator[str]:
        for line, ending in self._buffer.flush():
            yield await self._transformed(line) + ending

    async def _transformed(self, line: str) -> str:
        with _noting_transform_errors():
            result = await self._transform(line)
        return _checked_line(result)


@contextmanager
def _noting_transform_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note("Raised by the line transform, so the line was not sent. Handle the error inside it.")
        raise


def _checked_line(result: object) -> str:
    if not isinstance(result, str):
        reject_async(result, "For line_block(), declare it with `async def`. A LineStreamer needs a plain function.")
        raise PipelineError(f"The line transform returned {type(result).__name__}. It must return a str.")
    return result
