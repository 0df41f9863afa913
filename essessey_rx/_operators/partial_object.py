"""`partial_object()`: a structured answer as drafts, and then as one validated value."""

import re
from contextlib import suppress
from functools import partial
from io import StringIO
from typing import Any

from .._engine.pipeline import Passing
from .._engine.plan import Step
from .._engine.stage import Stage, Tail
from .._model.chunks import (
    CUT_OFF_REASONS,
    PAUSE_REASONS,
    STOPPED_BY_USER,
    DataPart,
    Finish,
    StopReason,
    Text,
    ToolCall,
    ToolCallDelta,
    ToolResult,
)
from .._model.events import ContentBlockStart
from .._model.kinds import TEXT, check_name
from .._rules.numbering import is_content
from .._rules.thinning import Thinning
from .._util.errors import PipelineError, ProtocolError, needs_extra
from .._util.json import to_json_value
from .._util.unicode import join_surrogates

_FENCE = re.compile(r"\A\s*```\w*|```\s*\Z")  # a model that is only asked for JSON often writes Markdown
# After these the answer is not over, or is not wanted.
_NEED_NO_OBJECT = (StopReason.TOOL_USE, *PAUSE_REASONS, STOPPED_BY_USER)
_MAX_PROBLEMS = 5


class _Reader:
    """All the use of pydantic, which is loaded only once the operator is made."""

    def __init__(self, type: Any) -> None:
        with needs_extra("pydantic"):
            import pydantic
            import pydantic_core

            from .._model.typed_signature import schema_of
        self._from_json, self._invalid = pydantic_core.from_json, pydantic.ValidationError
        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(type)
            self._schema = str(schema_of(self._adapter))
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
            raise PipelineError(
                "partial_object() takes a type that has a JSON Schema, such as a BaseModel or a list."
            ) from error

    def draft(self, text: str) -> Any:
        """None if no value has begun."""
        with suppress(ValueError, PipelineError):
            return to_json_value(self._from_json(_FENCE.sub("", text), allow_partial="trailing-strings"))
        return None

    def value(self, text: str, stop_reason: str | None) -> Any:
        if stop_reason in CUT_OFF_REASONS or stop_reason == "max_rounds":  # 12 is valid, though 123 was meant
            fix = "Change the request" if stop_reason == StopReason.REFUSAL else "Allow more, or ask again"
            raise ProtocolError(f"The answer ended with {stop_reason} before its object was whole. {fix}.")
        try:
            value = self._adapter.validate_json(_FENCE.sub("", text))
        except self._invalid as error:
            problems = [f"{each['type']} at {self._path(each['loc'])}" for each in error.errors()[:_MAX_PROBLEMS]]
            raise ProtocolError(
                f"The answer is not the object that was asked for: {', '.join(problems)}. "
                "Give the model the type's schema, or ask again."
            ) from None
        return self._adapter.dump_python(value, mode="json", by_alias=True)

    def _path(self, location: tuple[int | str, ...]) -> str:
        """A key that is not in the schema is the model's own text, which must not reach a log."""
        keys = [str(key) if isinstance(key, int) or repr(key) in self._schema else "*" for key in location]
        return ".".join(keys) or "the top"


class _ObjectStage(Stage):
    def __init__(self, reader: _Reader, name: str, out: Stage | Tail) -> None:
        super().__init__(out)
        self._reader, self._name = reader, name
        self._stop_reason: str | None = None
        self._start_again()
        self._follows_call = False

    def _start_again(self) -> None:
        self._text, self._half, self._thinning = StringIO(), "", Thinning()
        self._last_draft: Any = None

    def handle(self, item: Any) -> None:
        if isinstance(item, ContentBlockStart) and item.type == TEXT.name:
            raise PipelineError("partial_object() reads text chunks. Put it before blocks() or text_block().")
        self.send(item)
        if isinstance(item, str | Text):
            self._add(item if isinstance(item, str) else item.text)
        elif isinstance(item, ToolCall | ToolCallDelta | ToolResult) and is_content(item):
            self._start_again()  # what a model says before it uses a tool is not its answer
            self._follows_call = not (isinstance(item, ToolResult) or getattr(item, "provider_executed", False))
        elif isinstance(item, Finish):
            self._stop_reason = item.stop_reason or self._stop_reason

    def _add(self, text: str) -> None:
        text, self._half = join_surrogates(self._half, text)
        if self._text.write(text) and self._stop_reason in _NEED_NO_OBJECT:
            self._stop_reason = None  # it was that of an earlier response
        if self._thinning.is_due(size := self._text.tell()):
            self._thinning.note_copy(size)
            if (draft := self._reader.draft(self._text.getvalue())) not in (None, self._last_draft):
                self._last_draft = draft
                self.send(DataPart(self._name, draft, transient=True))

    def on_input_end(self, error: Exception | None) -> None:
        waits_for_tools = self._follows_call and self._stop_reason not in CUT_OFF_REASONS
        if error is None and not waits_for_tools and self._stop_reason not in _NEED_NO_OBJECT:
            self.send(DataPart(self._name, self._reader.value(self._text.getvalue(), self._stop_reason)))


def partial_object(type: Any, name: str = "object") -> Passing[DataPart]:
    """Read the text as JSON. Give drafts as transient `DataPart`s, and at the end the value as `type` validates it.

    '{"n":1'                          '2}'                              |
    ('{"n":1' %object:'{"n":1}'::!)   ('2}' %object:'{"n":12}'::!)      (%object:'{"n":12}' |)

    The text passes on. An answer that is not valid fails with a ProtocolError. It needs pydantic.
    """
    return Passing(Step("partial_object", partial(_ObjectStage, _Reader(type), check_name("This name", name))))
