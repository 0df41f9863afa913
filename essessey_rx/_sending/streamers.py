"""Blocks for code that pushes text by hand. One thread or task feeds a streamer."""

from collections.abc import Callable
from io import StringIO
from typing import Self

from .._model.events import ContentBlockStart, ContentBlockStop, Write
from .._model.kinds import TEXT, THINKING
from .._rules.lines import MAX_LINE, check_line_settings
from .._rules.numbering import Numbering
from .._rules.text_blocks import LineBlock, RewrittenBlock, TextBlock
from .channel import Channel
from .publisher import Publisher, channel_of


class _ChannelOutput:
    """Sends a streamer's blocks to the channel, if there is one, and keeps their text."""

    def __init__(self, channel: Channel | None) -> None:
        self._channel, self.text = channel, StringIO()

    def on_next(self, event: ContentBlockStart | ContentBlockStop) -> None:
        if self._channel:
            self._channel.send(event)

    def text_writer(self, index: int, type: str) -> Write:
        def write(text: str) -> None:
            if self._channel:
                self._channel.send_delta(index, type, text)
            self.text.write(text)

        return write


class _Streamer:
    _block: TextBlock | RewrittenBlock

    def __init__(self, pub: Publisher | None, start_index: int) -> None:
        self._channel = None if pub is None else channel_of(pub)
        self._start_index, self._output = start_index, _ChannelOutput(self._channel)
        self._numbering = Numbering(self._output, start_index)

    @property
    def block_index(self) -> int:
        """The index of the open block, or else of the next one."""
        return self._numbering.index if self._channel else self._start_index

    @property
    def block_started(self) -> bool:
        return self._channel is not None and self._block.started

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
        if error is None or self._channel is None or error is not self._channel.sink_error:
            self.close()


class TextStreamer(_Streamer):
    """Writes text blocks. With `pub=None` it only gathers `text`."""

    def __init__(self, pub: Publisher | None, start_index: int = 0) -> None:
        super().__init__(pub, start_index)
        self._block = TextBlock(self._numbering, TEXT.name)


class ThinkingStreamer(_Streamer):
    """Writes thinking blocks. With `pub=None` it only gathers `text`."""

    def __init__(self, pub: Publisher | None, start_index: int = 0) -> None:
        super().__init__(pub, start_index)
        self._block = TextBlock(self._numbering, THINKING.name)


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
