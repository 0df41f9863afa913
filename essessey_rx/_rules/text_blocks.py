"""A text or thinking block opens on its first character, and closes once."""

from collections.abc import Callable, Iterable
from functools import partial

from .._model.kinds import TEXT
from .._util.errors import PipelineError
from .._util.unicode import fix_surrogates, join_surrogates
from .lines import LineRewriter
from .numbering import Numbering
from .rewriter import Rewriter, RewriterRunner, reject_async


class TextBlock:
    """Writes one block after another, all of one type. It never sends half a character."""

    def __init__(self, numbering: Numbering, type: str, name: str = "") -> None:
        self._numbering, self._type, self._name = numbering, type, name
        self._high_surrogate = ""
        self.started = False

    def write(self, text: str) -> None:
        # Every token passes here, and ASCII has no surrogates to join.
        if type(text) is not str or not text.isascii() or self._high_surrogate:
            text, self._high_surrogate = join_surrogates(self._high_surrogate, text)
        if text:
            if not self.started:
                self.start()
            self._numbering.write(text)

    def start(self) -> None:
        self._numbering.open(self._type, name=self._name)
        self.started = True

    def flush(self) -> None:
        """Send what is buffered, because no more text is coming. The block stays open."""
        if self._high_surrogate:
            half, self._high_surrogate = self._high_surrogate, ""
            self.write(fix_surrogates(half))

    def close(self) -> None:
        if self._high_surrogate:
            self.flush()
        if self.started:
            self.started = False
            self._numbering.close()


class RewrittenBlock:
    """A TextBlock whose text passes through a rewriter. After a failure, no more of that block is sent."""

    def __init__(self, numbering: Numbering, type: str, factory: Callable[[], Rewriter]) -> None:
        self._block, self._runner = TextBlock(numbering, type), RewriterRunner(factory)
        self._failed = False
        self.redacted = self._runner.redacted

    @property
    def started(self) -> bool:
        return self._block.started

    def write(self, text: str) -> None:
        if self._failed:
            raise PipelineError("An earlier write to this block failed. Call close() before writing again.")
        if text := self._runner.whole_characters(text):
            self._failed = True  # stays set if the next line raises
            self._send_result(self._runner.write(text))
            self._failed = False

    def flush(self) -> None:
        try:
            if not self._failed:
                for result in self._runner.flush():
                    self._send_result(result)
        finally:
            self._runner.reset()
            self._failed = False

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._block.close()

    def _send_result(self, result: str | Iterable[str]) -> None:
        if not isinstance(result, Iterable):
            reject_async(result, "For async methods, use rewrite() before the block operators.")
            raise PipelineError(f"write() and flush() must return or yield str, not {type(result).__name__}.")
        for piece in [result] if isinstance(result, str) else result:
            self._send_piece(piece)
            self.redacted.returned.add(piece)

    def _send_piece(self, piece: str) -> None:
        self._block.write(piece)


class LineBlock(RewrittenBlock):
    """A text block that is sent a whole line at a time."""

    def __init__(self, numbering: Numbering, transform: Callable[[str], str] | None, max_line: int) -> None:
        super().__init__(numbering, TEXT.name, partial(LineRewriter, transform, max_line))
        self._numbering = numbering

    def _send_piece(self, piece: str) -> None:
        # A line opens its block even when the transform left nothing of it.
        if not piece and not self.started:
            self._block.start()
            self._numbering.write("")
        self._block.write(piece)
