"""A stage is one operator's state for one stream. Neighbours are joined by plain calls, with no Rx between them."""

from collections.abc import Callable, Sequence
from typing import Any

from .._model.events import CANCELLED, ContentBlockDelta, Write
from .._rules.numbering import Numbering
from .._util.errors import EssesseyError


class Tail:
    """What comes after the last stage. Any end or failure in a chain reaches it before that call returns."""

    def __init__(self, on_next: Callable[[Any], object]) -> None:
        self.on_next = on_next
        self.ended = False
        self.error: Exception | None = None

    def text_writer(self, index: int, type: str) -> Write:
        return lambda text: self.ended or self.on_next(ContentBlockDelta(index, type, text))

    def end(self, error: Exception | None = None) -> None:
        self.ended = True
        if self.error is None:
            self.error = error


class Stage:
    """Subclasses fill in `handle` and the `on_` hooks. What one raises ends the stream there, and goes downstream."""

    def __init__(self, out: "Stage | Tail") -> None:
        self.out = out
        self.send: Callable[[Any], object] = out.on_next
        self.ended = False

    def on_start(self) -> None:
        """The stream begins."""

    def handle(self, item: Any) -> None:
        self.send(item)

    def text_writer(self, index: int, type: str) -> Write:
        """Where the text of the block just started is to go. By default it comes to `handle`, as delta events."""
        return lambda text: self.on_next(ContentBlockDelta(index, type, text))

    def on_input_end(self, error: Exception | None) -> None:
        """The input has ended, well or badly: send what was held back. Skipped if this stage is what failed."""

    def on_close(self, error: Exception | None) -> None:
        """The last word, whatever happened."""

    def on_dispose(self) -> None:
        """The run was disposed. Nothing may be sent."""

    def on_next(self, item: Any) -> None:
        if not self.ended:
            try:
                self.handle(item)
            except Exception as error:
                self.close(error)

    def end(self, error: Exception | None = None) -> None:
        if not self.ended:
            try:
                self.on_input_end(error)
            except Exception as later:
                error = later if error is None else error
            self.close(error)

    def close(self, error: Exception | None) -> None:
        """End here, with or without an error, and end the stages after this one."""
        if not self.ended:
            self.ended = True
            try:
                self.on_close(error)
            except Exception as later:
                error = later if error is None else error
            self.out.end(error)


class NumberedStage(Stage):
    """A stage that puts out blocks. The text of one that only passes through skips it."""

    def __init__(self, out: Stage | Tail) -> None:
        super().__init__(out)
        self.numbering = Numbering(out)

    def text_writer(self, index: int, type: str) -> Write:
        return self.numbering.write if self.numbering.passing == index else super().text_writer(index, type)

    def on_close(self, error: Exception | None) -> None:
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

    @property
    def failure(self) -> Exception | None:
        """For a reader that did not ask for a stop. If there was one, the task or the source was cancelled."""
        return EssesseyError(CANCELLED) if self.stopped and self.tail.error is None else self.tail.error

    def start(self) -> None:
        for stage in self.stages:
            try:
                stage.on_start()
            except Exception as error:
                stage.close(error)

    def end(self, error: Exception | None = None) -> None:
        """The source has ended. An error that comes after the end is kept for the caller."""
        if not self.tail.ended:
            self._head.end(error)
        self.tail.end(error)

    def stop(self) -> None:
        if not self.tail.ended:
            self.stopped = self.tail.ended = True
            for stage in self.stages:
                stage.ended = True
            for stage in self.stages:
                stage.on_dispose()
