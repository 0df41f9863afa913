"""For a format that may end by repeating the whole of what it has streamed."""

from collections.abc import Callable

from ..._model.chunks import Chunk, Text, Thinking


class SentText:
    """A response's text, or its thinking. It keeps just enough to tell what a whole copy adds."""

    __slots__ = ("_chunk_type", "_last", "_send", "length")

    def __init__(self, chunk_type: type[Text | Thinking], send: Callable[[Chunk], None]) -> None:
        self._chunk_type, self._send, self.length, self._last = chunk_type, send, 0, ""

    def send(self, text: str) -> None:
        self.length += len(text)
        self._last = text
        self._send(self._chunk_type(text))

    def rest_of(self, whole: str) -> str | None:
        """None if `whole` does not go on from what was sent."""
        return whole[self.length :] if whole.endswith(self._last, 0, self.length) else None
