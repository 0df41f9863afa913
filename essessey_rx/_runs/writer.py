"""The last stage: protocol events into a Publisher, and into the Turn."""

from collections.abc import Callable
from contextlib import suppress
from inspect import iscoroutinefunction
from typing import Any

from .._channel import Channel
from .._chunks import Finish, ProviderData
from .._engine.stage import Stage, Tail
from .._errors import PipelineError
from .._events import (
    CANCELLED,
    DELTA,
    FAILED,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageError,
    MessageEvent,
    Write,
)
from .._rules.numbering import moved
from .._rules.unclaimed import refuse_content
from .._turn import Transcript, Turn, broken_rule

OnTurn = Callable[[Turn], object] | None


def require_plain(on_turn: OnTurn) -> None:
    if on_turn and iscoroutinefunction(on_turn):
        raise PipelineError("This on_turn is never awaited. Pass a plain function, or await the run for its Turn.")


class Writer(Stage):
    """With `owns_stream`, nobody else writes to the Publisher, so a failure is told even outside a message."""

    def __init__(self, channel: Channel, place: str, owns_stream: bool, out: Stage | Tail) -> None:
        super().__init__(out)
        self._channel, self._place, self._owns_stream = channel, place, owns_stream
        self._transcript = Transcript(channel.next_index)
        self._open: dict[int, Write] = {}  # at most one block, by its index as it reaches us
        channel.sink_error = None

    def handle(self, item: Any) -> None:
        kind = type(item)
        if kind is ContentBlockStart:
            self._open_block(item)
        elif kind is ContentBlockDelta or kind is ContentBlockStop:
            if item.index not in self._open:
                raise broken_rule(2, f"a delta or stop came for block {item.index}, which is not open")
            if kind is ContentBlockDelta:
                self._open[item.index](item.text)
            else:
                self._close_block()
        elif kind is MessageError:
            self._close_block()
            self._put(item)
        elif isinstance(item, (MessageEvent, ProviderData, Event)):
            self._put(item)
        elif isinstance(item, Finish):
            self._transcript.add(item)
        else:
            refuse_content(item, self._place)

    def text_writer(self, index: int, type: str) -> Write:
        return self._open.get(index) or super().text_writer(index, type)

    def on_input_end(self, error: Exception | None) -> None:
        if error is None and self._transcript.started and not self._transcript.ended:
            raise broken_rule(5, "it ends inside the message. Put operators that cut it short before message()")

    def on_close(self, error: Exception | None) -> None:
        if self._channel.sink_error is None:
            self.conclude(None if error is None else MessageError())
        elif self._channel.has_listener:  # the others still need an ending
            with suppress(Exception):
                self._close_block()
            with suppress(Exception):
                self.conclude(MessageError())

    def conclude(self, failure: MessageError | None) -> None:
        transcript = self._transcript
        if not transcript.ended:
            self._close_block()
            if failure and (transcript.started or self._owns_stream):
                self._put(failure)

    async def drain(self) -> None:
        if self._channel.has_listener:
            try:
                await self._channel.drain()
            except Exception as error:
                self.close(error)
                self.out.end(error)

    def turn(self, error: Exception | None, stopped: bool) -> Turn:
        turn = self._transcript.turn()
        turn.exception = error
        if turn.error is None and (error is not None or stopped):
            turn.error = CANCELLED if error is None else FAILED
        return turn

    def _open_block(self, start: ContentBlockStart) -> None:
        # Others may have sent blocks on this Publisher since our last.
        index = self._transcript.next_index = self._channel.next_index
        ours = start if start.index == index else moved(start, index)
        self._transcript.open_block(ours)
        self._channel.send(ours)
        send, keep = self._channel.text_writer(index, start.type), self._transcript.text.write

        def write(text: str) -> None:
            if not self.ended:
                try:
                    send(text)
                    keep(text)
                except Exception as error:
                    self._channel.note_failure(error, DELTA, index)
                    self.close(error)

        self._open[start.index] = write

    def _close_block(self) -> None:
        if start := self._transcript.open:
            self._open.clear()
            self._transcript.close_block(start)
            self._channel.send(ContentBlockStop(start.index))

    def _put(self, event: MessageEvent | ProviderData | Event) -> None:
        self._transcript.add(event)
        self._channel.send(event)
