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


class _LiveSink:
    def __init__(self, interval: float) -> None:
        self._interval, self._reader = interval, Reassembler()
        self._progress: dict[str, ToolProgress] = {}  # the latest of each call, which a Turn does not keep
        self._lock = threading.Lock()
        self._drawn_at, self._redraw_pending = -interval, False
        self._display_handle = display(self._render(), display_id=True)  # type: ignore[no-untyped-call]

    def emit(self, event: Event) -> None:
        with self._lock:
            if self._reader.transcript.ended:
                self._reader, self._progress = Reassembler(), {}
            self._reader.read(event)
            if event.event == NOTES[ToolProgress].name:
                self._progress |= {note.id: note for note in events_from_payload(loads(event.data))}
        delay = self._drawn_at + self._interval - monotonic()
        if delay <= 0 or self._reader.transcript.ended:
            self._draw()
        elif not self._redraw_pending:
            # No more events may come, so the latest are drawn when the interval is up.
            self._redraw_pending = True
            if loop := running_loop():
                loop.call_later(delay, self._draw_if_pending)
            else:
                threading.Timer(delay, self._draw_if_pending).start()

    def _draw_if_pending(self) -> None:
        if self._redraw_pending:
            self._draw()

    def _draw(self) -> None:
        with self._lock:
            self._drawn_at, self._redraw_pending = monotonic(), False
            if self._display_handle:
                self._display_handle.update(self._render())

    def _render(self) -> HTML:
        turn = self._reader.transcript.turn()
        answered = {block.id for block in turn.blocks if block_kind(block.type).is_result}
        turn.parts += [note for id, note in self._progress.items() if id not in answered]
        return HTML(turn._repr_html_())  # type: ignore[no-untyped-call]


def live(*, interval: float = 0.25) -> Sink:
    """A sink that shows the turn in this cell, redrawn at most once each `interval` seconds, and at its end.

    It reads the essessey and anthropic dialects.
    """
    require_positive(interval=interval)
    return _LiveSink(interval)
