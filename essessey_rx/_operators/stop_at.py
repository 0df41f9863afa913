"""`stop_at()`: ends the response at a stop sequence."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from .._engine.pipeline import Operator
from .._engine.plan import Step
from .._engine.stage import Stage, Tail
from .._model.chunks import Chunk, Finish, StopReason, Text
from .._rules.chunk_rewriting import ChunkRewriting
from .._rules.early_stop import OpenItemTracker
from .._rules.journal import current_journal
from .._util.errors import PipelineError


class _SequenceSearch:
    """A rewriter that returns the text before the sequence that starts first."""

    def __init__(self, sequences: tuple[str, ...]) -> None:
        self._sequences, self._buffer = sequences, ""
        self.found: str | None = None

    def write(self, text: str) -> str:
        text = self._buffer + text
        # A partial match may turn out to start before a complete one, so the complete one has to wait.
        return self._text_before_match(text, min(_partial_match_start(text, sequence) for sequence in self._sequences))

    def flush(self) -> str:
        return self._text_before_match(self._buffer, len(self._buffer))

    def _text_before_match(self, text: str, partial_start: int) -> str:
        # Of two that start together, the shorter sorts first. It is the one found however the text is cut.
        matches = [(start, each) for each in self._sequences if 0 <= (start := text.find(each)) <= partial_start]
        (end, self.found), self._buffer = min(matches) if matches else (partial_start, None), text[partial_start:]
        return text[:end]


def _partial_match_start(text: str, sequence: str) -> int:
    start = text.find(sequence[0], max(0, len(text) - len(sequence) + 1))
    while start >= 0 and not sequence.startswith(text[start:]):
        start = text.find(sequence[0], start + 1)
    return len(text) if start < 0 else start


class _StopAtStage(Stage):
    def __init__(self, sequences: tuple[str, ...], out: Stage | Tail) -> None:
        super().__init__(out)
        self._search, self._open_items = _SequenceSearch(sequences), OpenItemTracker()
        self._rewriting = ChunkRewriting(lambda: self._search, Text)

    def handle(self, item: Any) -> None:
        if self._send_until_found(self._rewriting.feed(item)):
            if isinstance(item, Finish):  # keep its usage, since the provider charges for it
                self.send(replace(item, stop_reason=None))
            self._send_ending()
            self.close(None)
        else:
            self._open_items.track(item)

    def on_input_end(self, error: Exception | None) -> None:
        if self._send_until_found(self._rewriting.flush()) and error is None:
            self._send_ending()

    def _send_until_found(self, results: Iterator[Any]) -> bool:
        for result in results:
            for chunk in self._rewriting.chunks_in(result):
                self.send(chunk)
            if self._search.found:
                return True
        return False

    def _send_ending(self) -> None:
        current_journal().note_early_end()
        finish = Finish(StopReason.STOP_SEQUENCE.value, stop_sequence=self._search.found)
        for item in *self._rewriting.take_notes(), *self._open_items.closing_items(finish, keep_complete_calls=True):
            self.send(item)


def stop_at(*sequences: str) -> Operator[Chunk]:
    """End the answer before the first of `sequences`, wherever it is cut, and close the source.

    'a E'    'ND b'                    c
    'a '     ($stop_sequence |)
    """
    if not sequences or not all(isinstance(sequence, str) and sequence for sequence in sequences):
        raise PipelineError("stop_at() takes one or more strings that are not empty, as in stop_at('END', '###').")
    return Operator(Step("stop_at", partial(_StopAtStage, sequences)))
