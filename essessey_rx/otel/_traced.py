"""`traced()`: chooses for each run whether to follow a response, a turn, each of several sources, or nothing."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Never

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from .._engine.hooks import SOURCE_TAP, ToolLoop
from .._engine.pipeline import Passing, Pipeline
from .._engine.plan import CompositeSource, Plan, Step, plan_of
from .._engine.stage import MakeStage, Stage, Tail
from .._formats._base.provider import DEFINED_PROVIDERS
from .._formats._base.provider_stage import ProviderStage
from .._formats.table import PROVIDERS
from .._util.errors import PipelineError
from ._instruments import Instruments, current_instruments, stands_for_global
from ._stages import ResponseStage, TurnStage

_NAME = "traced"


class _Bypass(Stage):
    """The stage before it calls the next one directly, so it costs nothing for an item."""

    def __init__(self, out: Stage | Tail) -> None:
        super().__init__(out)
        self.on_next, self.text_writer = out.on_next, out.text_writer  # type: ignore[method-assign, assignment]


class _Misplaced(Stage):
    def on_start(self) -> None:
        raise PipelineError("traced() reads chunks, and not a provider's items. Put it after the provider's operator.")


def _make_stage(
    tracer_provider: TracerProvider | None, meter_provider: MeterProvider | None, upstream: Plan, out: Stage | Tail
) -> Stage:
    # With or without an SDK, so that setting one up never breaks a program. decode_sse() may stand between.
    if isinstance(out, ProviderStage) or isinstance(getattr(out, "out", None), ProviderStage):
        return _Misplaced(out)
    instruments = current_instruments(tracer_provider, meter_provider)
    return _stage_for(instruments, (), upstream, out) if instruments else _Bypass(out)


def _stage_for(instruments: Instruments, outer_tails: Sequence[Tail], upstream: Plan, out: Stage | Tail) -> Stage:
    tails, is_turn = (_tail_of(out), *outer_tails), isinstance(upstream.origin, ToolLoop)
    after_source = upstream.steps[len(upstream.steps) - len(upstream.stages) :]
    if isinstance(upstream.source, CompositeSource) and not (is_turn or _format_of(after_source)):
        # The chunks of `fallback` and its like do not tell one response from the next, or why one has failed.
        stage = _Bypass(out)
        stage.context = {SOURCE_TAP: partial(_stage_for, instruments, tails)}
    elif any(step.name == _NAME for step in upstream.steps):
        stage = _Bypass(out)
        stage.context = {SOURCE_TAP: None}
    elif is_turn:
        return TurnStage(instruments, tails, out)
    else:
        return ResponseStage(instruments, _format_of(upstream.steps), tails, out)
    return stage


def _tail_of(stage: Stage | Tail) -> Tail:
    return _tail_of(stage.out) if isinstance(stage, Stage) else stage


def _format_of(steps: Iterable[Step]) -> str | None:
    """That of the provider's operator among these steps."""
    names, providers = {step.name for step in steps}, (*PROVIDERS.values(), *DEFINED_PROVIDERS.values())
    return next((each.name for each in providers if (each.operator_name or each.name) in names), None)


def _add_stage(
    tracer_provider: TracerProvider | None, meter_provider: MeterProvider | None, upstream: Pipeline[Any]
) -> Pipeline[Any]:
    plan = plan_of(upstream)
    for step in plan.steps:
        if step.name == "message":
            raise PipelineError("message() takes the usage that traced() reads. Put traced() before message().")
    make: MakeStage = partial(_make_stage, tracer_provider, meter_provider, plan)
    # Not dataclasses.replace, which would cost as much as all the rest.
    return Pipeline(Plan(plan.origin, plan.steps, plan.source, (*plan.stages, make), plan.loop_use, plan.max_backlog))


def _checked_provider(provider: Any, base: type) -> Any:
    if not isinstance(provider, base):
        given = type(provider).__name__
        raise PipelineError(f"traced() takes a TracerProvider and then a MeterProvider, or None for each, not {given}.")
    return None if stands_for_global(provider) else provider


def traced(
    tracer_provider: TracerProvider | None = None, meter_provider: MeterProvider | None = None
) -> Passing[Never]:
    """Report each response to OpenTelemetry or, after `tool_rounds`, the turn and its tools. Items pass unchanged.

    A provider that is None means the global one, as it is when a run starts.
    """
    if tracer_provider is not None:
        tracer_provider = _checked_provider(tracer_provider, TracerProvider)
    if meter_provider is not None:
        meter_provider = _checked_provider(meter_provider, MeterProvider)
    return Passing(Step(_NAME, wrap=partial(_add_stage, tracer_provider, meter_provider)))
