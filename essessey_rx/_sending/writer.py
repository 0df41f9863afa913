"""The last stage of a run. It sends each protocol event to the channel, and records it for the Turn."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from inspect import iscoroutinefunction
from typing import Any

from .._engine.stage import Stage, Tail
from .._model.chunks import EndBlock, Finish, Note, RichOutput
from .._model.events import (
    CANCELLED,
    DELTA,
    FAILED,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Ping,
    Write,
    start_event,
    stop_event,
)
from .._model.field_types import checked
from .._model.notes import checked_note
from .._model.transcript import Transcript
from .._model.turn import Turn
from .._rules.journal import JOURNAL, Journal
from .._rules.misplaced import reject_content
from .._util.errors import PipelineError, not_open_error, rule_error
from .channel import Channel, add_error_context

OnTurn = Callable[[Turn], object] | None


def require_sync_callback(on_turn: OnTurn) -> None:
    if on_turn and iscoroutinefunction(on_turn):
        raise PipelineError("This on_turn is never awaited. Pass a plain function, or await the run for its Turn.")


class Writer(Stage):
    """With `owns_stream`, nobody else writes to the channel, so an error is sent even outside a message."""

    def __init__(self, channel: Channel, caller: str, owns_stream: bool, out: Stage | Tail) -> None:
        super().__init__(out)
        self._channel, self._caller, self._owns_stream = channel, caller, owns_stream
        self._transcript = Transcript(channel.next_index)
        self._journal = Journal()
        self.context = {JOURNAL: self._journal}
        self._text_writers: dict[int, Write] = {}  # for the open block, by its index before renumbering
        channel.clear_sink_error()

    def handle(self, item: Any) -> None:
        kind = type(item)
        if kind is ContentBlockStart:
            self._open_block(checked(item))
        elif kind is ContentBlockDelta or kind is ContentBlockStop:
            if item.index not in self._text_writers:
                raise not_open_error(item.index)
            if kind is ContentBlockDelta:
                self._text_writers[item.index](item.text)
            else:
                self._close_block(incomplete=item.incomplete)
        elif kind is MessageDelta or kind is MessageError:
            self._end_message(checked(item))
        elif kind is MessageStart:
            self._transcript.add(start := self._journal.restore(item))
            self._channel.send(start)
        elif kind is MessageStop:
            self._stop_message(item)
        elif kind is Ping or kind is Event or kind is RichOutput:
            self._channel.send(item)
        elif isinstance(item, Note):
            if self._transcript.ending or self._transcript.ended:
                raise rule_error(5, "a note follows the end of the message")
            self._transcript.add(note := checked_note(item))
            self._channel.send(note)
        elif isinstance(item, Finish):
            self._transcript.add(item)
        elif kind is not EndBlock:
            reject_content(item, self._caller)

    def text_writer(self, index: int, type: str) -> Write:
        return self._text_writers.get(index) or super().text_writer(index, type)

    def on_input_end(self, error: Exception | None) -> None:
        if error is None and self._transcript.started and not self._transcript.ended:
            raise rule_error(5, "it ends inside the message. Put operators that cut it short before message()")

    def on_close(self, error: Exception | None) -> None:
        self._journal.is_over = True
        if self._channel.sink_error is None:
            self.send_ending(None if error is None else MessageError())
        elif self._channel.has_working_sink:  # the other sinks still need an ending
            with suppress(Exception):
                self.send_ending(MessageError())

    def on_dispose(self) -> None:
        self._journal.is_over = True

    def release(self) -> None:
        """Keep the transcript, which the Turn is read from."""

    def send_ending(self, failure: MessageError | None) -> None:
        transcript = self._transcript
        if not transcript.ended:
            if failure and (transcript.started or self._owns_stream):
                self._end_message(failure)
            else:
                self._close_block()

    @property
    def has_ended_message(self) -> bool:
        return self._transcript.ended

    async def drain(self, *, flush: bool = True) -> None:
        if self._channel.has_working_sink:
            try:
                await self._channel.drain(flush=flush)
            except Exception as error:
                self.close(error)
                self.out.end(error)

    def turn(self, error: Exception | None, stopped: bool) -> Turn:
        turn = self._transcript.turn()
        turn.exception = error
        if turn.error is None and (error is not None or stopped):
            turn.error = CANCELLED if error is None else FAILED
        if self._journal.is_over:
            self._journal.complete(turn)
        return turn

    def _open_block(self, start: ContentBlockStart) -> None:
        # Others may have sent blocks on this channel since our last.
        index = self._transcript.next_index = self._channel.next_index
        renumbered = start if start.index == index else start_event(start, index)
        self._transcript.check_start(index)
        try:
            self._channel.send(renumbered)
        except Exception:
            if self._channel.sink_error:  # the dialect accepted the block, so other sinks may have it
                self._transcript.open_block(self._journal.note_start(renumbered))
            raise
        self._transcript.open_block(self._journal.note_start(renumbered))
        send, record = self._channel.text_writer(index, start.type), self._transcript.text.write

        def write(text: str) -> None:
            if not self.ended:
                try:
                    send(text)
                    record(text)
                except Exception as error:
                    add_error_context(error, DELTA, index)
                    self.close(error)

        self._text_writers[start.index] = write

    def _close_block(self, *, incomplete: bool = False) -> None:
        if block := self._transcript.open:
            self._text_writers.clear()
            self._transcript.close_block(incomplete=incomplete)
            self._channel.send(stop_event(block.index, incomplete))

    def _end_message(self, ending: MessageDelta | MessageError) -> None:
        try:
            if isinstance(ending, MessageError):
                self._close_block()
        except Exception:
            if not self._channel.has_working_sink:
                raise  # otherwise go on: the error event matters more than the block's stop
        self._transcript.add(ending)
        usages = self._journal.with_withheld(self._transcript.usages, has_failed=isinstance(ending, MessageError))
        try:
            self._channel.send(replace(ending, usages=tuple(usages)) if usages else ending)
        except Exception:
            if self._channel.sink_error or not (usages and isinstance(ending, MessageError)):
                raise
            self._channel.send(replace(ending, usages=()))  # the usage may be what the dialect rejected

    def _stop_message(self, stop: MessageStop) -> None:
        self._transcript.add(stop)
        try:
            self._channel.send(stop)
        except Exception:
            self._transcript.ended = self._channel.sink_error is not None  # if the dialect failed, an error is due
            raise
