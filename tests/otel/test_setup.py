"""With no SDK, half of one or a broken one, and with `traced()` in the wrong place."""

import gc
import sys

import pytest
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.trace import NoOpTracerProvider

from essessey_rx import *
from essessey_rx.otel import traced
from tests.aio.agents import agent, run
from tests.helpers import TURN, send
from tests.test_package import python

from .helpers import events

NO_SDK = traced(NoOpTracerProvider(), NoOpMeterProvider())


@pytest.fixture(params=["with an SDK", "with none"])
def operator(request, otel):
    return otel.traced if request.param == "with an SDK" else NO_SDK


def test_every_item_passes_as_it_is(operator):
    items = [*TURN, Finish("end_turn", 1), object(), None]
    assert list(map(id, items | operator)) == list(map(id, items))


def test_it_may_follow_blocks(otel, operator):
    source = [*TURN, Finish("end_turn", 7)] | blocks()
    assert send(source | operator | message("m"))[1] == send(source | message("m"))[1]
    assert otel.tokens("output_tokens") == (0 if operator is NO_SDK else 7)


def test_after_message_it_says_where_to_go(operator):
    with pytest.raises(PipelineError, match=r"Put traced\(\) before message\(\)"):
        ["Hi"] | blocks() | message() | operator


@pytest.mark.parametrize("reader", [anthropic_messages(), decode_sse() | anthropic_messages()], ids=repr)
def test_before_the_providers_operator_it_says_where_to_go(operator, reader):
    with pytest.raises(PipelineError, match="Put it after the provider's operator"):
        list(events() | operator | reader)


def test_providers_in_the_wrong_order_are_refused(otel):
    with pytest.raises(PipelineError, match="a TracerProvider and then a MeterProvider"):
        traced(otel.meter_provider, otel.tracer_provider)


def calls_in(pipeline):
    calls, before = [], sys.getprofile()
    gc.collect()
    gc.disable()  # or the finalizers of other tests' objects would be counted
    sys.setprofile(lambda frame, event, _: calls.append(event))
    try:
        pipeline()
    finally:
        sys.setprofile(before)
        gc.enable()
    return len(calls)


@pytest.mark.parametrize(
    "place", [lambda source: source | NO_SDK | blocks(), lambda source: source | blocks() | NO_SDK]
)
def test_with_no_sdk_a_token_makes_no_call(place):
    def calls_for_100_more(build):
        _, few, many = (calls_in(lambda size=size: build(["a"] * size) | to_turn()) for size in (1, 100, 200))
        return many - few

    assert calls_for_100_more(place) == calls_for_100_more(lambda source: source | blocks())


@pytest.mark.parametrize("arguments", ["", "trace.get_tracer_provider(), metrics.get_meter_provider()"])
@pytest.mark.parametrize(
    ("first", "printed"), [("metrics", "0 False\n0 True\n1 True\n"), ("trace", "0 False\n1 False\n2 True\n")]
)
def test_global_providers_are_used_from_when_each_is_set(arguments, first, printed):
    """In a process of its own, since they can be set only once."""
    done = python(f"""
from opentelemetry import metrics, trace
from essessey_rx.otel import traced
from tests.otel.conftest import Telemetry

otel, pipeline = Telemetry(), ["Hi"] | traced({arguments})
steps = dict(
    metrics=lambda: metrics.set_meter_provider(otel.meter_provider),
    trace=lambda: trace.set_tracer_provider(otel.tracer_provider),
)
for step in lambda: None, steps.pop({first!r}), *steps.values():
    step()
    list(pipeline)
    print(len(otel.spans), bool(otel.metrics()))
""")
    assert (done.stdout, done.stderr) == (printed, "")


def test_with_only_metrics_the_sources_spans_keep_their_parent(otel):
    with otel.span("request"):
        list((lambda: otel.mark("read") or ["Hi"]) | traced(NoOpTracerProvider(), otel.meter_provider))
    assert otel.tree() == [("request", ["read"])]
    assert otel.points("gen_ai.client.inference.duration")[0].count == 1


def fail(*args, **options):
    raise OSError("secret")


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
async def test_a_broken_processor_costs_neither_the_answer_nor_the_metrics(otel, hook, caplog):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(type("Broken", (SpanProcessor,), {hook: fail})())
    outcome = await run(agent({"f": lambda: "Ran"}, [ToolCall("a", "f")]) | traced(provider, otel.meter_provider))
    assert (outcome.turn.text, outcome.shown[0].text) == ("Done", "Ran")
    assert set(otel.metrics()) == {"gen_ai.invoke_agent.duration", "gen_ai.execute_tool.duration"}
    assert "OSError" in caplog.text
    caplog.clear()  # newer SDKs log it themselves


def test_a_provider_that_gives_no_tracer_does_not_cost_the_answer(caplog):
    provider = type("Broken", (TracerProvider,), {"get_tracer": fail})(shutdown_on_exit=False)
    assert list(["Hi"] | traced(provider)) == ["Hi"]
    assert "telemetry failed: OSError" in caplog.text and "secret" not in caplog.text


@pytest.mark.parametrize("count", ["many", -1, 10**400])
def test_a_bad_count_is_passed_on_and_the_span_ends(otel, count):
    items = ["Hi", Finish(None, count), Finish("end_turn")]
    assert list(items | otel.traced) == items
    assert otel.endings() == [("chat", "end_turn", None)]
    assert (otel.tokens("output_tokens"), otel.spans[0].attributes.get("gen_ai.usage.output_tokens")) == (0, None)
