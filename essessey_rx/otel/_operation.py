"""One span, from its start to its ending. A fault in the SDK, or in a processor or exporter, is only logged."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from opentelemetry.context import get_current
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode, Tracer, set_span_in_context

from .._formats._base.sdk_errors import report_of
from .._util.json import without_none
from .._util.log import log_failure

Attributes = dict[str, Any]


@contextmanager
def logging_faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log_failure("telemetry failed", error, recovered=True)


def error_type_of(error: BaseException) -> str:
    """Never its text or its code, which the provider wrote. Every error in mid-stream has the same class."""
    with logging_faults():
        if status := report_of(error).status:
            return str(int(status))
    return type(error).__name__


class Operation:
    """It starts as a child of the current span. Work that runs in `context` is a child of its own."""

    def __init__(self, tracer: Tracer, name: str, kind: SpanKind, attributes: Attributes) -> None:
        self.parent_context = self.context = get_current()
        self.is_over, self._started_at = False, perf_counter()
        self._span: Span = INVALID_SPAN
        with logging_faults():
            self._span = tracer.start_span(name, kind=kind, attributes=attributes)
        if self._span.get_span_context().is_valid:
            self.context = set_span_in_context(self._span)

    def seconds(self) -> float:
        return perf_counter() - self._started_at

    def end(self, error_type: str | None, attributes: Attributes, name: str | None = None) -> None:
        self.is_over = True
        with logging_faults():
            if name:
                self._span.update_name(name)
            if error_type:
                self._span.set_status(StatusCode.ERROR)
            self._span.set_attributes(without_none(**attributes, **{"error.type": error_type}))
        with logging_faults():
            self._span.end()
