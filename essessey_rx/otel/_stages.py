"""The stages that follow a response or a turn. Each passes its items on unchanged."""

import asyncio
import re
from collections.abc import Sequence
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from opentelemetry.context import Context, attach
from opentelemetry.trace import SpanKind

from .._engine.hooks import AROUND_TOOL, SOURCE_TAP, RunTool
from .._engine.loops import is_cancelling
from .._engine.stage import Stage, Tail
from .._model.chunks import STOPPED_BY_USER, EndBlock, Finish, TokenUsage, ToolResult
from .._model.usage import Tally, by_model, sum_usage
from .._rules.numbering import is_content
from .._util.json import without_none
from ._instruments import COUNTS, TOTALS, Instruments
from ._operation import Attributes, Operation, error_type_of, logging_faults

# `Stage.context` needs the variable that holds the current span, and a token is the public way to it.
_CURRENT: ContextVar[Context] = copy_context().run(attach, Context()).var
# Set while a source is read that may hide a pipeline with a `traced()` of its own.
_OUTER_RESPONSE: "ContextVar[ResponseStage | None]" = ContextVar("outer_response", default=None)

# The conventions name a provider by its API, whoever serves that. Any other format goes by its own name.
_PROVIDER_NAMES = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gen_ai",
    "gemini-interactions": "gcp.gen_ai",
    "langchain": None,
}
_NAME = re.compile(r"[\w.:/@+-]{1,200}", re.ASCII)
_MAX_COUNT = 2**63 - 1  # the most that an exporter can encode


class _SpanStage(Stage):
    """Its span is current while the source is read, and not while an item goes downstream.

    `tails` are those of its own chain and of any chain that reads it, where an error after this stage is found.
    """

    def __init__(self, instruments: Instruments, operation: Operation, tails: Sequence[Tail], out: Stage | Tail):
        super().__init__(out)
        self._instruments, self._operation, self._tails, self._tally = instruments, operation, tails, Tally()
        self.context = {_CURRENT: operation.context, SOURCE_TAP: None, AROUND_TOOL: partial(_run_tool, instruments)}

    def handle(self, item: Any) -> None:
        if isinstance(item, Finish):
            with logging_faults():  # a Finish with a wrong field
                self._tally.add(item)
        token = _CURRENT.set(self._operation.parent_context)
        try:
            self.send(item)
        finally:
            _CURRENT.reset(token)

    def on_close(self, error: Exception | None) -> None:
        self._end(error, self._tally.stop_reason)

    def on_run_end(self) -> None:
        self._end(next((tail.error for tail in self._tails if tail.error is not None), None), STOPPED_BY_USER)

    def _end(self, error: Exception | None, stop_reason: str | None) -> None:
        if _CURRENT.get() is self._operation.context:  # what follows, such as `on_turn`, is no part of the span
            _CURRENT.set(self._operation.parent_context)
        if not self._operation.is_over:
            reason = _as_name(stop_reason) if error is None else "error"
            ending = {"gen_ai.response.finish_reasons": [reason]} if reason else {}
            with logging_faults():
                self._report(None if error is None else error_type_of(error), ending)

    def _report(self, error_type: str | None, attributes: Attributes) -> None:
        """End the span, with these attributes among its own, and record the metrics."""
        raise NotImplementedError


class ResponseStage(_SpanStage):
    """`format` is that of the provider's operator before it, if there is one."""

    def __init__(self, instruments: Instruments, format: str | None, tails: Sequence[Tail], out: Stage | Tail) -> None:
        self._name = "generate_content" if format == "gemini" else "chat"
        provider = format and _PROVIDER_NAMES.get(format, format)
        self._labels = without_none(**{"gen_ai.operation.name": self._name, "gen_ai.provider.name": provider})
        super().__init__(
            instruments, Operation(instruments.tracer, self._name, SpanKind.CLIENT, self._labels), tails, out
        )
        self._first_chunk_seconds: float | None = None
        self.is_counted_inside = False
        if outer := _OUTER_RESPONSE.get():
            outer.is_counted_inside = True
        if format is None:
            self.context = {**self.context, _OUTER_RESPONSE: self}

    def handle(self, item: Any) -> None:
        if self._first_chunk_seconds is None and is_content(item) and not isinstance(item, EndBlock):
            self._first_chunk_seconds = self._operation.seconds()
        super().handle(item)

    def _report(self, error_type: str | None, attributes: Attributes) -> None:
        seconds, usage = self._operation.seconds(), sum_usage(self._tally.usages)
        model = _as_name(usage.model)
        attributes |= _usage_attributes(usage, COUNTS) | {
            "gen_ai.request.stream": True,
            "gen_ai.response.model": model,
            "gen_ai.response.time_to_first_chunk": self._first_chunk_seconds,
        }
        self._operation.end(error_type, attributes, model and f"{self._name} {model}")
        if not self.is_counted_inside:
            self._record_histograms(seconds, usage, error_type)
            for of_one_model in by_model(self._tally.usages):
                self._count_tokens(of_one_model)

    def _record_histograms(self, seconds: float, usage: TokenUsage, error_type: str | None) -> None:
        instruments, context, labels = self._instruments, self._operation.context, self._labels_for(usage)
        if self._first_chunk_seconds is not None:
            instruments.first_chunk_seconds.record(self._first_chunk_seconds, labels, context)
        labels = labels | _error_label(error_type)
        instruments.response_seconds.record(seconds, labels, context)
        for name, count in _known_counts(usage, TOTALS).items():
            instruments.tokens_per_response[name].record(count, labels, context)

    def _count_tokens(self, usage: TokenUsage) -> None:
        labels = self._labels_for(usage) | {"gen_ai.token.modality": "unknown"}
        for name, count in _known_counts(usage, COUNTS).items():
            if count:
                self._instruments.tokens_used[name].add(count, labels, self._operation.context)

    def _labels_for(self, usage: TokenUsage) -> Attributes:
        return self._labels | without_none(**{"gen_ai.response.model": _as_name(usage.model)})


class TurnStage(_SpanStage):
    """It counts no tokens in the metrics, since a `traced()` in `ask` does."""

    def __init__(self, instruments: Instruments, tails: Sequence[Tail], out: Stage | Tail) -> None:
        attributes = {"gen_ai.operation.name": "invoke_agent"}
        super().__init__(
            instruments, Operation(instruments.tracer, "invoke_agent", SpanKind.INTERNAL, attributes), tails, out
        )

    def _report(self, error_type: str | None, attributes: Attributes) -> None:
        seconds = self._operation.seconds()
        self._operation.end(error_type, attributes | _usage_attributes(sum_usage(self._tally.usages), TOTALS))
        self._instruments.turn_seconds.record(seconds, _error_label(error_type), self._operation.context)


async def _run_tool(instruments: Instruments, name: str, run: RunTool) -> ToolResult:
    """Only a tool that exists is run, so its name is the program's. The call's id is left out: a model may write it."""
    labels = {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
    attributes = {"gen_ai.operation.name": "execute_tool", **labels}
    operation = Operation(instruments.tracer, f"execute_tool {name}", SpanKind.INTERNAL, attributes)
    token, error_type = _CURRENT.set(operation.context), None
    try:
        result = await run()
        error_type = "tool_error" if result.is_error else None
        return result
    except BaseException as error:
        if not (isinstance(error, asyncio.CancelledError) and is_cancelling()):
            error_type = error_type_of(error)
        raise
    finally:
        seconds = operation.seconds()
        operation.end(error_type, {})
        with logging_faults():
            instruments.tool_seconds.record(seconds, labels | _error_label(error_type), operation.context)
            _CURRENT.reset(token)


def _as_name(value: str | None) -> str | None:
    """The provider writes a model's name and a stop reason. One that reads like prose may quote content."""
    return value if value is None else str(value) if _NAME.fullmatch(value) else "_OTHER"


def _known_counts(usage: TokenUsage, names: dict[str, str]) -> dict[str, int]:
    counts = {name: getattr(usage, field) for field, name in names.items()}
    return {name: count for name, count in counts.items() if count is not None and 0 <= count <= _MAX_COUNT}


def _usage_attributes(usage: TokenUsage, names: dict[str, str]) -> Attributes:
    return {f"gen_ai.usage.{name}": count for name, count in _known_counts(usage, names).items()}


def _error_label(error_type: str | None) -> Attributes:
    return {"error.type": error_type} if error_type else {}
