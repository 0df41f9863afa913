"""Ends the answer at a piece of text."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from .._engine.pipeline import Operator, Step
from .._engine.stage import Stage, Tail
from .._model.chunks import Chunk, Finish, StopReason, Text
from .._rules.chunk_rewriting import ChunkRewriting
from .._rules.early_stop import Unfinished
from .._util.errors import PipelineError


class _Search:
    """A rewriter that gives the text before the sequence that starts first."""

    def __init__(self, sequences: tuple[str, ...]) -> None:
        self._sequences, self._held, self.found = sequences, "", False

    def write(self, text: str) -> str:
        text = self._held + text
        # A sequence that has begun may yet turn out to start before one that is whole.
        return self._up_to(text, min(_begun_at(text, sequence) for sequence in self._sequences))

    def flush(self) -> str:
        return self._up_to(self._held, len(self._held))

    def _up_to(self, text: str, begun: int) -> str:
        starts = [start for sequence in self._sequences if 0 <= (start := text.find(sequence)) <= begun]
        self.found, self._held = bool(starts), text[begun:]
        return text[: min(starts, default=begun)]


def _begun_at(text: str, sequence: str) -> int:
    start = text.find(sequence[0], max(0, len(text) - len(sequence) + 1))
    while start >= 0 and not sequence.startswith(text[start:]):
        start = text.find(sequence[0], start + 1)
    return len(text) if start < 0 else start


class _StopAt(Stage):
    def __init__(self, sequences: tuple[str, ...], out: Stage | Tail) -> None:
        super().__init__(out)
        self._search, self._unfinished = _Search(sequences), Unfinished()
        self._rewriting = ChunkRewriting(lambda: self._search, Text)

    def handle(self, item: Any) -> None:
        if self._send_until_found(self._rewriting.feed(item)):
            if isinstance(item, Finish):  # its counts are billed all the same
                self.send(replace(item, stop_reason=None))
            self._cut()
            self.close(None)
        else:
            self._unfinished.follow(item)

    def on_input_end(self, error: Exception | None) -> None:
        if self._send_until_found(self._rewriting.flush()) and error is None:
            self._cut()

    def _send_until_found(self, results: Iterator[Any]) -> bool:
        for result in results:
            for chunk in self._rewriting.chunks_in(result):
                self.send(chunk)
            if self._search.found:
                return True
        return False

    def _cut(self) -> None:
        ending = self._unfinished.cut(StopReason.STOP_SEQUENCE.value, spare_whole_calls=True)
        for item in *self._rewriting.take_notes(), *ending:
            self.send(item)


def stop_at(*sequences: str) -> Operator[Chunk]:
    """End the answer before the first of `sequences`, wherever it is cut, and close the source.

    'a E'    'ND b'                    c
    'a '     ($stop_sequence |)
    """
    if not sequences or not all(isinstance(sequence, str) and sequence for sequence in sequences):
        raise PipelineError("stop_at() takes one or more strings that are not empty, as in stop_at('END', '###').")
    return Operator(Step("stop_at", partial(_StopAt, sequences)))
