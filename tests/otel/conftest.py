import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from essessey_rx.otel import traced


class Telemetry(SpanProcessor):
    """The real SDK, exporting to memory."""

    def __init__(self):
        self.started, self.exporter, self.reader = [], InMemorySpanExporter(), InMemoryMetricReader()
        self.tracer_provider = TracerProvider(shutdown_on_exit=False)
        self.tracer_provider.add_span_processor(self)
        self.tracer_provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meter_provider = MeterProvider([self.reader], shutdown_on_exit=False)
        self.span = self.tracer_provider.get_tracer("test").start_as_current_span
        self.traced = traced(self.tracer_provider, self.meter_provider)

    def on_start(self, span, parent_context=None):
        self.started.append(span)

    @property
    def spans(self):
        return sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)

    def mark(self, name):
        with self.span(name):
            pass

    def tree(self, parent=None):
        """Each span's name, or else its name and its children."""
        spans = [span for span in self.spans if (span.parent and span.parent.span_id) == parent]
        return [(span.name, inner) if (inner := self.tree(span.context.span_id)) else span.name for span in spans]

    def endings(self):
        """Each span's name, finish reason and error type."""
        for span in self.spans:
            assert span.status.is_ok == ("error.type" not in span.attributes)
        return [
            (
                span.name,
                *span.attributes.get("gen_ai.response.finish_reasons", [None]),
                span.attributes.get("error.type"),
            )
            for span in self.spans
        ]

    def metrics(self):
        data = self.reader.get_metrics_data()
        scopes = [scope for resource in (data.resource_metrics if data else ()) for scope in resource.scope_metrics]
        return {metric.name: metric for scope in scopes for metric in scope.metrics}

    def points(self, name):
        return list(metric.data.data_points) if (metric := self.metrics().get(name)) else []

    def tokens(self, name):
        return sum(point.value for point in self.points(f"gen_ai.client.inference.usage.{name}"))

    def exported_text(self):
        return "".join(span.to_json() for span in self.spans) + self.reader.get_metrics_data().to_json()


@pytest.fixture
def otel(caplog):
    """Every span that a test starts must end, and OpenTelemetry must have nothing to warn of."""
    yield (telemetry := Telemetry())
    assert [span.name for span in telemetry.started if span.end_time is None] == []
    assert [each.getMessage() for each in caplog.get_records("call") if each.name.startswith("opentelemetry")] == []
