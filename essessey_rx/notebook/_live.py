"""A sink that redraws its cards as events arrive."""

import threading
from time import monotonic

from IPython.display import HTML, display

from .._engine.loops import running_loop
from .._formats.essessey.read_stream import Reassembler, events_from_payload
from .._model.chunks import ToolProgress
from .._model.events import Event
from .._model.kinds import NOTES, block_kind
from .._sending.sinks import Sink
from .._util.errors import require_positive
from .._util.json import loads


class _Live:
    def __init__(self, interval: float) -> None:
        self._interval, self._reader = interval, Reassembler()
        self._progress: dict[str, ToolProgress] = {}  # the latest of each call, which a Turn does not keep
        self._lock = threading.Lock()
        self._drawn_at, self._due = -interval, False
        self._handle = display(self._cards(), display_id=True)  # type: ignore[no-untyped-call]

    def emit(self, event: Event) -> None:
        with self._lock:
            if self._reader.transcript.ended:
                self._reader, self._progress = Reassembler(), {}
            self._reader.read(event)
            if event.event == NOTES[ToolProgress].name:
                self._progress |= {note.id: note for note in events_from_payload(loads(event.data))}
        wait = self._drawn_at + self._interval - monotonic()
        if wait <= 0 or self._reader.transcript.ended:
            self._draw()
        elif not self._due:
            # No more events may come, so the latest are drawn when the interval is up.
            self._due = True
            if loop := running_loop():
                loop.call_later(wait, self._catch_up)
            else:
                threading.Timer(wait, self._catch_up).start()

    def _catch_up(self) -> None:
        if self._due:
            self._draw()

    def _draw(self) -> None:
        with self._lock:
            self._drawn_at, self._due = monotonic(), False
            if self._handle:
                self._handle.update(self._cards())

    def _cards(self) -> HTML:
        turn = self._reader.transcript.turn()
        answered = {block.id for block in turn.blocks if block_kind(block.type).is_result}
        turn.parts += [note for id, note in self._progress.items() if id not in answered]
        return HTML(turn._repr_html_())  # type: ignore[no-untyped-call]


def live(*, interval: float = 0.25) -> Sink:
    """A sink that shows the turn in this cell, redrawn at most once each `interval` seconds, and at its end.

    It reads the essessey and anthropic dialects.
    """
    require_positive(interval=interval)
    return _Live(interval)
