"""A stage is one operator's state for one stream. Neighbours are joined by plain calls, with no Rx between them."""

from collections.abc import Callable, Sequence
from typing import Any

from .._events import ContentBlockDelta, Write
from .._rules.numbering import Numbering


class Tail:
    """What comes after the last stage. Any end or failure in a chain reaches it before that call returns."""

    def __init__(self, on_next: Callable[[Any], object]) -> None:
        self.on_next = on_next
        self.ended = False
        self.error: Exception | None = None

    def deltas(self, index: int, type: str) -> Write:
        return lambda text: self.ended or self.on_next(ContentBlockDelta(index, type, text))

    def end(self, error: Exception | None = None) -> None:
        self.ended = True
        if self.error is None:
            self.error = error


class Stage:
    """Subclasses fill in the hooks. What a hook raises ends the stream there, and never travels upstream."""

    def __init__(self, out: "Stage | Tail") -> None:
        self.out = out
        self.send: Callable[[Any], object] = out.on_next
        self.ended = False

    def start(self) -> None:
        """The stream begins."""

    def feed(self, item: Any) -> None:
        self.send(item)

    def deltas(self, index: int, type: str) -> Write:
        """Where the text of the block just started is to go. By default it comes to `feed`, as delta events."""
        return lambda text: self.on_next(ContentBlockDelta(index, type, text))

    def flush(self, error: Exception | None) -> None:
        """The input has ended, well or badly: send what was held back. Skipped if this stage is what failed."""

    def close(self, error: Exception | None) -> None:
        """The last word, whatever happened."""

    def stop(self) -> None:
        """The run was disposed. Nothing may be sent."""
        self.ended = True

    def on_next(self, item: Any) -> None:
        if not self.ended:
            try:
                self.feed(item)
            except Exception as error:
                self.fail(error)

    def end(self, error: Exception | None = None) -> None:
        if not self.ended:
            try:
                self.flush(error)
            except Exception as later:
                error = later if error is None else error
            self.fail(error)

    def fail(self, error: Exception | None) -> None:
        if not self.ended:
            self.ended = True
            try:
                self.close(error)
            except Exception as later:
                error = later if error is None else error
            self.out.end(error)


class NumberedStage(Stage):
    """A stage that puts out blocks. The text of one that only passes through skips it."""

    def __init__(self, out: Stage | Tail) -> None:
        super().__init__(out)
        self.numbering = Numbering(out)

    def deltas(self, index: int, type: str) -> Write:
        return self.numbering.write if self.numbering.passing == index else super().deltas(index, type)

    def close(self, error: Exception | None) -> None:
        self.numbering.close()


MakeStage = Callable[[Stage | Tail], Stage]


class Chain:
    def __init__(self, makers: Sequence[MakeStage], on_next: Callable[[Any], object]) -> None:
        head: Stage | Tail
        self.tail = head = Tail(on_next)
        self.stages: list[Stage] = []  # last first
        for make in reversed(makers):
            self.stages.append(head := make(head))
        self.push: Callable[[Any], object] = head.on_next
        self._head = head
        self.stopped = False

    def start(self) -> None:
        for stage in self.stages:
            try:
                stage.start()
            except Exception as error:
                stage.fail(error)

    def end(self, error: Exception | None = None) -> None:
        """The source has ended. An error that comes after the end is kept for the caller."""
        if not self.tail.ended:
            self._head.end(error)
        self.tail.end(error)

    def stop(self) -> None:
        if not self.tail.ended:
            self.stopped = self.tail.ended = True
            for stage in self.stages:
                stage.stop()
