"""Blocks for code that pushes text by hand. One thread or task feeds a streamer."""

from collections.abc import Callable
from io import StringIO
from typing import Self

from ._events import ContentBlockStart, ContentBlockStop, Write
from ._publisher import Publisher, require_publisher
from ._rules.numbering import Numbering
from ._rules.text import MAX_LINE, LineBlock, RewrittenBlock, TextBlock, check_line_settings


class _Output:
    def __init__(self, pub: Publisher | None) -> None:
        self._pub, self.text = pub, StringIO()

    def on_next(self, event: ContentBlockStart | ContentBlockStop) -> None:
        if self._pub:
            self._pub._send(event)

    def deltas(self, index: int, type: str) -> Write:
        def write(text: str) -> None:
            if self._pub:
                self._pub._send_delta(index, type, text)
            self.text.write(text)

        return write


class _Streamer:
    _block: TextBlock | RewrittenBlock

    def __init__(self, pub: Publisher | None, start_index: int) -> None:
        if pub is not None:
            require_publisher(pub)
        self._pub, self._start_index, self._output = pub, start_index, _Output(pub)
        self._numbering = Numbering(self._output, start_index)

    @property
    def block_index(self) -> int:
        """The index of the open block, or else of the next one."""
        return self._numbering.index if self._pub else self._start_index

    @property
    def block_started(self) -> bool:
        return self._pub is not None and self._block.started

    @property
    def text(self) -> str:
        """All that has gone out."""
        return self._output.text.getvalue()

    def write(self, chunk: str) -> None:
        """Send a delta, starting the block first if need be. An empty chunk does nothing."""
        self._block.write(chunk)

    def close(self) -> None:
        """Stop the open block, if there is one. A later write starts the next."""
        self._block.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or self._pub is None or error is not self._pub._sink_error:
            self.close()


class TextStreamer(_Streamer):
    """Writes text blocks. With `pub=None` it only gathers `text`."""

    def __init__(self, pub: Publisher | None, start_index: int = 0) -> None:
        super().__init__(pub, start_index)
        self._block = TextBlock(self._numbering, "text")


class ThinkingStreamer(_Streamer):
    """Writes thinking blocks. With `pub=None` it only gathers `text`."""

    def __init__(self, pub: Publisher | None, start_index: int = 0) -> None:
        super().__init__(pub, start_index)
        self._block = TextBlock(self._numbering, "thinking")


class LineStreamer(_Streamer):
    """Writes text blocks a whole line at a time, each line through `transform`."""

    def __init__(
        self,
        pub: Publisher | None,
        start_index: int = 0,
        transform: Callable[[str], str] | None = None,
        *,
        max_line: int = MAX_LINE,
    ) -> None:
        check_line_settings(transform, max_line)
        super().__init__(pub, start_index)
        self._block = LineBlock(self._numbering, transform, max_line)
