"""The last stage: protocol events into a Publisher, and into the Turn."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any

from .._chunks import Finish, ProviderData
from .._engine.stage import Stage, Tail
from .._errors import PipelineError
from .._events import (
    CANCELLED,
    FAILED,
    BlockEvent,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageError,
    MessageEvent,
)
from .._publisher import Publisher
from .._turn import Transcript, Turn, broken_rule
from .unclaimed import refuse_content

OnTurn = Callable[[Turn], object] | None


def require_plain(on_turn: OnTurn) -> None:
    if on_turn and iscoroutinefunction(on_turn):
        raise PipelineError("This on_turn is never awaited. Pass a plain function, or await the run for its Turn.")


class Writer(Stage):
    """With `owns_stream`, nobody else writes to the Publisher, so a failure is told even outside a message."""

    def __init__(self, pub: Publisher, place: str, owns_stream: bool, out: Stage | Tail) -> None:
        super().__init__(out)
        self._pub, self._place, self._owns_stream = pub, place, owns_stream
        self._transcript = Transcript(pub.next_index)
        self._upstream: int | None = None  # the open block's index as it reaches us
        self._index = 0  # and as we send it
        pub._sink_error = None

    def on_next(self, item: Any) -> None:
        if self.ended:
            return
        try:
            if type(item) is ContentBlockDelta and item.index == self._upstream:
                if item.index != self._index:
                    item = ContentBlockDelta(self._index, item.type, item.text)
                self._pub._send(item)
                self._transcript.text.write(item.text)
            else:
                self.feed(item)
        except Exception as error:
            self.fail(error)

    def feed(self, item: Any) -> None:
        if isinstance(item, ContentBlockStart):
            # Others may have sent blocks on this Publisher since our last.
            index = self._transcript.next_index = self._pub.next_index
            self._put(ContentBlockStart(index, item.type, item.id, item.name, item.is_error))
            self._upstream, self._index = item.index, index
        elif isinstance(item, BlockEvent):
            if item.index != self._upstream:
                raise broken_rule(2, f"a delta or stop came for block {item.index}, which is not open")
            self._close_block()
        elif isinstance(item, (MessageEvent, ProviderData, Event)):
            if isinstance(item, MessageError):
                self._close_block()
            self._put(item)
        elif isinstance(item, Finish):
            self._transcript.add(item)
        else:
            refuse_content(item, self._place)

    def flush(self, error: Exception | None) -> None:
        if error is None and self._transcript.started and not self._transcript.ended:
            raise broken_rule(5, "it ends inside the message. Put operators that cut it short before message()")

    def close(self, error: Exception | None) -> None:
        if self._pub._sink_error is None:
            self.conclude(None if error is None else MessageError())

    def conclude(self, failure: MessageError | None) -> None:
        transcript = self._transcript
        if not transcript.ended:
            self._close_block()
            if failure and (transcript.started or self._owns_stream):
                self._put(failure)

    async def drain(self) -> None:
        if self._pub._sink_error is None:
            try:
                await self._pub.drain()
            except Exception as error:
                self.fail(error)
                self.out.end(error)

    def turn(self, error: Exception | None, stopped: bool) -> Turn:
        turn = self._transcript.turn()
        turn.exception = error
        if turn.error is None and (error is not None or stopped):
            turn.error = CANCELLED if error is None else FAILED
        return turn

    def _close_block(self) -> None:
        if self._upstream is not None:
            self._upstream = None
            self._put(ContentBlockStop(self._index))

    def _put(self, event: BlockEvent | MessageEvent | ProviderData | Event) -> None:
        self._transcript.add(event)
        self._pub._send(event)
