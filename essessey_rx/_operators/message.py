"""The preamble, and the one ending."""

from collections.abc import Callable
from functools import partial
from io import StringIO
from secrets import token_hex
from typing import Any

from .._chunks import CUT_OFF, Finish, merge_finish
from .._engine.pipeline import Operator, Step
from .._engine.stage import NumberedStage, Stage, Tail
from .._errors import PipelineError, ProtocolError
from .._events import (
    FAILED,
    BlockEvent,
    ContentBlockDelta,
    ContentBlockStart,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Ping,
    Write,
)
from .._json import parse_object
from .._rules.unclaimed import refuse_content

_OnError = Callable[[Exception], str] | None


class _MessageStage(NumberedStage):
    def __init__(self, id: str | None, stream_id: str, model: str, on_error: _OnError, out: Stage | Tail) -> None:
        super().__init__(out)
        self._start = MessageStart(f"msg_{token_hex(12)}" if id is None else id, stream_id, model)
        self._on_error = on_error
        self._finish = Finish()
        self._unanswered: dict[str, StringIO] = {}
        self._arguments = StringIO()

    def on_start(self) -> None:
        self.send(self._start)
        self.send(Ping())

    def handle(self, item: Any) -> None:
        if isinstance(item, Finish):
            self._finish = merge_finish(self._finish, item)
            return
        if isinstance(item, ContentBlockDelta) and item.type == "tool_use":
            self._arguments.write(item.text)
        elif isinstance(item, ContentBlockStart) and item.type == "tool_use":
            self._arguments = self._unanswered[item.id] = StringIO()
        elif isinstance(item, ContentBlockStart) and item.type == "tool_result":
            self._unanswered.pop(item.id, None)
        elif isinstance(item, MessageStart):
            raise PipelineError("A stream is one message. Use message() once, after the block operators.")
        elif not isinstance(item, BlockEvent):
            refuse_content(item, "message()")
        self.numbering.relay(item)

    def text_writer(self, index: int, type: str) -> Write:
        return Stage.text_writer(self, index, type) if type == "tool_use" else super().text_writer(index, type)

    def on_input_end(self, error: Exception | None) -> None:
        cut_off = error is not None or self._finish.stop_reason in CUT_OFF
        if not cut_off and any(parse_object(text.getvalue()) is None for text in self._unanswered.values()):
            raise ProtocolError(
                "The model finished, but a tool call's arguments are not a JSON object. "
                "Ask again, or answer the call with a ToolResult that has is_error=True."
            )

    def on_close(self, error: Exception | None) -> None:
        super().on_close(error)
        finish = self._finish
        if error is None:
            wants_tools = self._unanswered and finish.stop_reason not in CUT_OFF
            reason = "tool_use" if wants_tools else finish.stop_reason or "end_turn"
            self.send(MessageDelta(reason, finish.output_tokens or 0, finish.input_tokens))
            self.send(MessageStop())
            return
        if finish.output_tokens is not None or finish.input_tokens is not None:
            self.send(Finish(None, finish.output_tokens, finish.input_tokens))  # they are billed all the same
        self.send(MessageError(error_text(error, self._on_error, FAILED)))


def error_text(error: Exception, on_error: _OnError, default: str) -> str:
    """What the client is told. A broken `on_error` must not cost it the ending, nor the caller the cause."""
    if on_error:
        try:
            if isinstance(text := on_error(error), str):
                return text
            error.add_note(f"on_error returned {type(text).__name__}. It must return a str.")
        except Exception as later:
            error.add_note(f"on_error raised {type(later).__name__}.")
    return default


def message(id: str | None = None, stream_id: str = "", model: str = "", on_error: _OnError = None) -> Operator[Any]:
    """Wrap blocks in a message: the preamble at once, and at the end the epilogue or `error`.

    -            (0<text 0:a)    0>    |
    (<<:m *)     (0<text 0:a)    0>    (>>:end_turn >> |)

    Exceptions hold secrets, so the error's text is generic unless `on_error(exception)` gives another.
    """
    return Operator(Step("message", partial(_MessageStage, id, stream_id, model, on_error)))
