"""`decode_sse()` and `encode_sse()`: bytes to events, and protocol events to bytes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .._engine.pipeline import Operator
from .._engine.plan import Step
from .._engine.stage import Stage, Tail
from .._formats._base.dialect import Dialect
from .._formats.table import get_dialect
from .._framing.sse import MAX_EVENT, FrameSink, SSEParser
from .._model.events import Event
from .._sending.channel import Channel
from .._sending.writer import OnTurn, Writer, require_sync_callback
from .._util.errors import PipelineError, require_positive


class _DecodeStage(Stage):
    def __init__(self, max_event: int, out: Stage | Tail) -> None:
        super().__init__(out)
        self._parser, self._max_event = SSEParser(max_event, out.on_next), max_event
        # A provider's stage can read most frames without parsing them.
        self._read_if_alike: Callable[[bytes], bool] | None = getattr(out, "read_if_alike", None)

    def on_next(self, item: Any) -> None:
        # Every token passes here, so this overrides `on_next` to save the call to `handle`.
        if not self.ended:
            parser, read = self._parser, self._read_if_alike
            try:
                if type(item) is not bytes:
                    item = _as_bytes(item)
                if not (read and parser.is_between_frames and len(item) <= self._max_event and read(item)):
                    parser.feed(item)
            except Exception as error:
                self.close(error)

    def on_input_end(self, error: Exception | None) -> None:
        self._parser.close()


def _as_bytes(item: object) -> bytes:
    if not isinstance(item, bytes | bytearray | memoryview):
        raise PipelineError(f"decode_sse() takes bytes, not {type(item).__name__}. Read the body as bytes.")
    return bytes(item)


class _EncodeStage(Writer):
    def __init__(self, dialect: str | type[Dialect], on_turn: OnTurn, out: Stage | Tail) -> None:
        super().__init__(Channel(FrameSink(out.on_next), dialect), "encode_sse()", True, out)
        self._on_turn = on_turn
        if on_turn is None:  # nobody gets the Turn, and under `async for` a context has a cost for each item
            self.context = {}

    def on_close(self, error: Exception | None) -> None:
        try:
            super().on_close(error)
        finally:
            self._call_on_turn(error, stopped=False)

    def on_dispose(self) -> None:
        super().on_dispose()
        self._call_on_turn(None, stopped=True)

    def _call_on_turn(self, error: Exception | None, *, stopped: bool) -> None:
        on_turn, self._on_turn = self._on_turn, None
        if on_turn:
            on_turn(self.turn(error, stopped))


def decode_sse(*, max_event: int = MAX_EVENT) -> Operator[Event]:
    """Turn the bytes of an SSE body, cut anywhere, into `Event`s."""
    require_positive(max_event=max_event)
    return Operator(Step("decode_sse", partial(_DecodeStage, max_event)))


def encode_sse(dialect: str | type[Dialect] = "essessey", *, on_turn: OnTurn = None) -> Operator[bytes]:
    """Turn protocol events into SSE frames. `on_turn` gets the Turn at the end, whole or partial."""
    get_dialect(dialect)
    require_sync_callback(on_turn)
    return Operator(Step("encode_sse", partial(_EncodeStage, dialect, on_turn)))
