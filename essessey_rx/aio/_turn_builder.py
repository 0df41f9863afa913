"""Builds a Turn of chunks that are on their way to the user's own block operators."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from .._engine.pipeline import from_chunks
from .._engine.plan import plan_of
from .._engine.stage import Chain
from .._model.chunks import Note
from .._model.events import Block, ContentBlockStart
from .._model.notes import checked_note
from .._model.transcript import Transcript
from .._operators.tools import make_blocks
from .._rules.tool_blocks import NO_LIMITS

# The user's own operators enforce the limits.
_BLOCK_STAGES = plan_of(from_chunks([]) | make_blocks(NO_LIMITS, max_file=sys.maxsize)).stages


class TurnBuilder:
    """`on_block` gets each block as it opens."""

    def __init__(self, on_block: Callable[[Block], object] = lambda block: None) -> None:
        self.transcript = Transcript(max_notes=sys.maxsize)
        self._chain = Chain(_BLOCK_STAGES, partial(_record, self.transcript, on_block))

    def add(self, chunk: object) -> None:
        self._chain.push(chunk)
        self._raise_if_failed()

    def end(self) -> None:
        self._chain.end()
        self._raise_if_failed()

    def _raise_if_failed(self) -> None:
        if self._chain.tail.error:
            raise self._chain.tail.error


def _record(transcript: Transcript, on_block: Callable[[Block], object], item: Any) -> None:
    transcript.add(checked_note(item) if isinstance(item, Note) else item)
    if isinstance(item, ContentBlockStart) and transcript.open:
        on_block(transcript.open)
