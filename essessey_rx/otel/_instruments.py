"""The tracer and the metrics, with the names, units and buckets of OpenTelemetry's conventions for generative AI."""

from functools import lru_cache

from opentelemetry.metrics import Histogram, MeterProvider, NoOpMeterProvider, get_meter_provider
from opentelemetry.trace import NoOpTracerProvider, TracerProvider, get_tracer_provider

from ._operation import logging_faults

_SCOPE = "essessey_rx"
_INFERENCE = "gen_ai.client.inference"
_CALL_SECONDS = [0.01 * 2**power for power in range(14)]
_TURN_SECONDS = [0.1 * 2**power for power in range(13)]
_TOKENS = [4**power for power in range(14)]

# The conventions' name for each count of a TokenUsage.
TOTALS = {"input_tokens": "input_tokens", "output_tokens": "output_tokens"}
COUNTS = TOTALS | {
    "cache_read_tokens": "cache_read.input_tokens",
    "cache_write_tokens": "cache_write.input_tokens",
    "reasoning_tokens": "reasoning.output_tokens",
}


class Instruments:
    def __init__(self, tracer_provider: TracerProvider, meter_provider: MeterProvider) -> None:
        self.tracer, meter = tracer_provider.get_tracer(_SCOPE), meter_provider.get_meter(_SCOPE)

        def histogram(name: str, unit: str, buckets: list[float] | list[int]) -> Histogram:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)

        self.response_seconds = histogram(f"{_INFERENCE}.duration", "s", _CALL_SECONDS)
        self.first_chunk_seconds = histogram(f"{_INFERENCE}.time_to_first_chunk", "s", _CALL_SECONDS)
        self.turn_seconds = histogram("gen_ai.invoke_agent.duration", "s", _TURN_SECONDS)
        self.tool_seconds = histogram("gen_ai.execute_tool.duration", "s", _CALL_SECONDS)
        self.tokens_per_response = {
            name: histogram(f"{_INFERENCE}.operation.{name}", "{token}", _TOKENS) for name in TOTALS.values()
        }
        self.tokens_used = {
            name: meter.create_counter(f"{_INFERENCE}.usage.{name}", "{token}") for name in COUNTS.values()
        }


def current_instruments(
    tracer_provider: TracerProvider | None, meter_provider: MeterProvider | None
) -> Instruments | None:
    """Those of the given providers, or else of the global ones. None if neither would record anything."""
    return _instruments_of(tracer_provider or get_tracer_provider(), meter_provider or get_meter_provider())


@lru_cache(maxsize=16)
def _instruments_of(tracer_provider: TracerProvider, meter_provider: MeterProvider) -> Instruments | None:
    if not (_belongs_to_api(tracer_provider) and _belongs_to_api(meter_provider)):
        with logging_faults():
            return Instruments(tracer_provider, meter_provider)
    return None


def stands_for_global(provider: object) -> bool:
    """Whether it is the proxy that the API gives until a global provider is set."""
    return _belongs_to_api(provider) and not isinstance(provider, NoOpTracerProvider | NoOpMeterProvider)


def _belongs_to_api(provider: object) -> bool:
    """The API's own providers record nothing. They are known by their module, as the meters' proxy is private."""
    return type(provider).__module__.startswith(("opentelemetry.trace", "opentelemetry.metrics"))
