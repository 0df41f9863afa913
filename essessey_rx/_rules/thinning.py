"""When to send a whole copy of something that grows. A copy after each token would cost the square of its size."""

_GROWTH = 16  # each copy is a sixteenth larger than the last, so all of them are at most 17 times the whole


class Thinning:
    def __init__(self) -> None:
        self._copied = 0

    def is_due(self, size: int) -> bool:
        return size - self._copied > self._copied // _GROWTH

    def note_copy(self, size: int) -> None:
        self._copied = size
