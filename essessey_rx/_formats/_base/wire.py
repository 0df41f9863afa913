"""A sink, as a dialect sees it. It tells the sink's own failure from an event that was refused."""

from collections.abc import Callable

import orjson

from ..._framing.sse import encode_frame
from ..._model.events import Event, Write
from ..._util.errors import PipelineError, ProtocolError
from ..._util.json import dumps


class Wire:
    def __init__(self, emit: Callable[[Event], object], send_frame: Callable[[bytes], object] | None = None) -> None:
        self._emit, self._send_frame = emit, send_frame
        self.count = 0
        self.error: Exception | None = None

    def emit(self, event: Event) -> None:
        self.count += 1
        try:
            self._emit(event)
        except Exception as error:
            self.record_failure(error)
            raise

    def record_failure(self, error: Exception) -> None:
        if not isinstance(error, PipelineError | ProtocolError):
            self.error = error

    def stencil(self, sample: Event) -> Write:
        """Returns a function that sends `sample` with text in its last empty string. The rest is encoded only once."""
        name, emit, send_frame = sample.event, self._emit, self._send_frame
        # Our JSON has no line break, so framing the sample gives the same bytes as framing each event.
        head, _, tail = (encode_frame(sample) if send_frame else sample.data).rpartition(b'""')
        send = send_frame or (lambda data: emit(Event(name, data)))

        def write(text: str) -> None:
            try:
                quoted = orjson.dumps(text)
            except TypeError:
                quoted = dumps(text)
            try:
                send(head + quoted + tail)
            except Exception as error:
                self.record_failure(error)
                raise

        return write
