"""`message()`: wraps blocks in a message, which ends exactly once, even after a failure."""

from collections.abc import Callable
from functools import partial
from io import StringIO
from secrets import token_hex
from typing import Any

from .._engine.pipeline import Operator
from .._engine.plan import Step
from .._engine.stage import NumberedStage, Stage, Tail
from .._model.chunks import CUT_OFF_REASONS, EndBlock, Finish, Note, ProviderData, RichOutput, StopReason, is_runnable
from .._model.conversation import Chat, start_of_answer
from .._model.events import (
    FAILED,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Ping,
    ProtocolEvent,
    Write,
)
from .._model.kinds import TOOL_RESULT, TOOL_USE
from .._model.transcript import MAX_NOTES
from .._model.usage import Tally
from .._rules.journal import JOURNAL
from .._rules.misplaced import reject_content
from .._util.errors import PipelineError, ProtocolError, require_positive

_OnError = Callable[[Exception], str] | None


class _MessageStage(NumberedStage):
    def __init__(
        self,
        id: str | Chat | None,
        stream_id: str,
        model: str,
        on_error: _OnError,
        rich: bool,
        max_notes: int,
        out: Stage | Tail,
    ) -> None:
        super().__init__(out)
        self._start = _start_event(id, stream_id, model)
        self._on_error, self._rich, self._tally = on_error, rich or isinstance(id, Chat), Tally()
        self._start.ledger = self._tally, max_notes  # type: ignore[misc]  # mypy misses the inherited slot
        self._stop_sequence: str | None = None
        self._unanswered: dict[str, bool] = {}  # by call id: whether its arguments are valid
        self._open_call: tuple[str, StringIO] | None = None  # its id and arguments

    def on_start(self) -> None:
        if (journal := JOURNAL.get()) and journal.start is None:  # any later one is inside a source
            journal.start = self._start
        self.send(self._start)
        self.send(Ping())
        if self._rich:
            self.send(RichOutput())

    def handle(self, item: Any) -> None:
        if type(item) is ProviderData:  # some providers send one for each token
            return self.numbering.relay(item)
        if isinstance(item, ContentBlockStart):
            self._end_call()
            if item.type == TOOL_USE.name:
                self._open_call = item.id, StringIO()
            elif item.type == TOOL_RESULT.name:
                self._unanswered.pop(item.id, None)
        elif isinstance(item, ContentBlockDelta):
            if self._open_call:
                self._open_call[1].write(item.text)
        elif isinstance(item, ContentBlockStop):
            self._end_call(incomplete=item.incomplete)
        elif isinstance(item, Finish):
            self._tally.add(item)
            self._stop_sequence = item.stop_sequence or self._stop_sequence
            return None
        elif isinstance(item, EndBlock):
            return None
        elif isinstance(item, MessageStart):
            raise PipelineError("A stream is one message. Use message() once, after the block operators.")
        else:
            reject_content(item, "message()")
        return self.numbering.relay(item)

    def text_writer(self, index: int, type: str) -> Write:
        write = super().text_writer(index, type)
        if not (self._open_call and self.numbering.upstream_index == index):
            return write
        collect_arguments = self._open_call[1].write
        return lambda text: (collect_arguments(text), write(text))

    def _end_call(self, *, incomplete: bool = False) -> None:
        if self._open_call and not incomplete:
            self._unanswered[self._open_call[0]] = is_runnable(self._open_call[1].getvalue())
        self._open_call = None

    def on_input_end(self, error: Exception | None) -> None:
        self._end_call()
        if error is None:
            self.check_arguments()

    def check_arguments(self) -> None:
        if self._tally.stop_reason not in CUT_OFF_REASONS and not all(self._unanswered.values()):
            raise ProtocolError(
                "The model finished, but a tool call's arguments are not a JSON object. "
                "Ask again, or answer the call with a ToolResult that has is_error=True."
            )

    def on_close(self, error: Exception | None) -> None:
        super().on_close(error)
        tally, usages = self._tally, tuple(self._tally.usages)
        if error is None:
            wants_tools = self._unanswered and tally.stop_reason not in CUT_OFF_REASONS
            reason = "tool_use" if wants_tools else tally.stop_reason or "end_turn"
            ending = MessageDelta(reason, tally.output_tokens or 0, tally.input_tokens, usages=usages)
            ending.stop_sequence = self._stop_sequence if reason == StopReason.STOP_SEQUENCE else None
            self.send(ending)
            self.send(MessageStop())
            return
        if tally.output_tokens is not None or tally.input_tokens is not None:
            self.send(Finish(None, tally.output_tokens, tally.input_tokens))  # a failure is charged for too
        self.send(MessageError(error_text(error, self._on_error, FAILED), usages=usages))


class _RelayingStage(_MessageStage):
    def check_arguments(self) -> None:
        """A gateway's client answers a malformed call itself, as it would one from its own provider."""


def relaying_message(model: str, on_error: _OnError) -> Operator[Any]:
    return Operator(Step("message", partial(_RelayingStage, None, "", model, on_error, True, MAX_NOTES)))


def _start_event(id: str | Chat | None, stream_id: str, model: str) -> MessageStart:
    if not isinstance(id, Chat | None):
        return MessageStart(id, stream_id, model)
    continued, thread_id = (id.message_id, id.thread_id) if id else (None, "")
    return start_of_answer(id, continued or f"msg_{token_hex(12)}", stream_id or thread_id, model)


def error_text(error: Exception, on_error: _OnError, default: str) -> str:
    """The error text for the client. If `on_error` is broken, the stream still ends and `error` stays the cause."""
    if on_error:
        try:
            if isinstance(text := on_error(error), str):
                return text
            error.add_note(f"on_error returned {type(text).__name__}. It must return a str.")
        except Exception as later:
            error.add_note(f"on_error raised {type(later).__name__}.")
    return default


def message(
    id: str | Chat | None = None,
    stream_id: str = "",
    model: str = "",
    on_error: _OnError = None,
    *,
    rich: bool = False,
    max_notes: int = MAX_NOTES,
) -> Operator[ProtocolEvent | Note | Finish | RichOutput]:
    """Wrap blocks in a message: the preamble at once, and at the end the epilogue or `error`.

    -            (0<text 0:a)    0>    |
    (<<:m *)     (0<text 0:a)    0>    (>>:end_turn >> |)

    In place of `id`, pass the Chat that the message answers. It then has the ids that the client expects, and is rich.
    Exceptions hold secrets, so the error's text is generic unless `on_error(exception)` gives another.
    `rich` does for a source of your own what it does on a provider's operator.
    """
    require_positive(max_notes=max_notes)
    return Operator(Step("message", partial(_MessageStage, id, stream_id, model, on_error, rich, max_notes)))
