"""Pipelines, and the operators that `|` joins to them."""

import threading
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Generator, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import cached_property, partial
from inspect import getclosurevars, isasyncgenfunction, isgeneratorfunction
from types import AsyncGeneratorType, FunctionType
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeVar, overload

from reactivex import ConnectableObservable, Observable, abc
from reactivex.disposable import Disposable

from .._model import html
from .._util.errors import PipelineError, require_positive
from .async_operator import Readings, Wrapped
from .closing import CompositeSource, log_late_failure
from .drivers import driver_for
from .plan import LoopUse, Plan, Planned, plan_of, watched
from .plan import Step as Step
from .pulling import AsyncPull, items_of
from .sources import checked, is_async, loop_use_of, takes_argument
from .stage import Chain

T = TypeVar("T")
R = TypeVar("R")
T_co = TypeVar("T_co", covariant=True)


class _HttpResponse(Protocol):
    def iter_bytes(self) -> object: ...


class _SdkObject(Protocol):
    def model_dump(self) -> object: ...


_Items: TypeAlias = Iterable[T] | AsyncIterable[T] | Observable[T]
_Lazy: TypeAlias = Awaitable[Any] | AbstractContextManager[Any] | AbstractAsyncContextManager[Any] | Callable[[], Any]
Source: TypeAlias = _Items[Any] | _Lazy | _HttpResponse | _SdkObject
RxOperator: TypeAlias = Callable[[Observable[Any]], Observable[T]]
MAX_BACKLOG = 100_000


class Operator(Generic[T_co]):
    """One or more steps with no source yet. It holds no state, so it serves any number of streams."""

    __slots__ = ("_steps",)

    def __init__(self, *steps: Step) -> None:
        self._steps = steps

    def __call__(self, source: Source) -> "Pipeline[T_co]":
        return Pipeline(_extended(_plan_for(source), self._steps))

    @overload
    def __ror__(self, left: Source) -> "Pipeline[T_co]": ...
    @overload
    def __ror__(self, left: RxOperator[Any]) -> "Operator[T_co]": ...
    def __ror__(self, left: Any) -> Any:
        if (
            type(left) is FunctionType
            and not (isgeneratorfunction(left) or isasyncgenfunction(left))
            and takes_argument(left)
        ):
            return Operator(_foreign_step(left), *self._steps)
        return Pipeline(_extended(_plan_for(left), self._steps))

    @overload
    def __or__(self, right: "Terminal[R]") -> "Terminal[R]": ...  # type: ignore[overload-overlap]
    @overload
    def __or__(self, right: "Passing[R]") -> "Operator[T_co | R]": ...
    @overload
    def __or__(self, right: "Operator[R]") -> "Operator[R]": ...
    @overload
    def __or__(self, right: Callable[[Observable[T_co]], Observable[R]]) -> "Operator[R]": ...
    @overload
    def __or__(
        self, right: Callable[["_TrackedPipeline[T_co]"], Observable[R] | AsyncIterable[R]]
    ) -> "Operator[R]": ...
    def __or__(self, right: Any) -> Any:
        if isinstance(right, Terminal):
            return Terminal(lambda pipeline: right(self(pipeline)))
        return Operator(*self._steps, *(right._steps if isinstance(right, Operator) else [_foreign_step(right)]))

    def __repr__(self) -> str:
        return f"<Operator {' | '.join(step.name for step in self._steps)}>"


class Passing(Operator[Any], Generic[T_co]):
    """An operator that gives the kinds of item that it takes, and adds its own. Only a type checker can tell."""

    __slots__ = ()

    if TYPE_CHECKING:

        @overload  # type: ignore[override]
        def __ror__(self, left: _Items[T]) -> "Pipeline[T | T_co]": ...
        @overload
        def __ror__(self, left: Source) -> "Pipeline[Any]": ...
        @overload
        def __ror__(self, left: RxOperator[T]) -> "Operator[T | T_co]": ...
        def __ror__(self, left: Any) -> Any: ...


class Terminal(Generic[T_co]):
    """The end of a pipeline, which starts it."""

    __slots__ = ("_start",)

    def __init__(self, start: Callable[["Pipeline[Any]"], T_co]) -> None:
        self._start = start

    def __call__(self, source: Source) -> T_co:
        return self._start(as_pipeline(source))

    def __ror__(self, source: Source) -> T_co:
        return self(source)


class Pipeline(Planned, Observable[T_co]):
    """A source and its operators. Nothing runs until it is subscribed, iterated or given to `to_sink`."""

    def __init__(self, source: Any, max_backlog: int = MAX_BACKLOG) -> None:
        self._plan = source if type(source) is Plan else _plan_for(source, max_backlog)

    @cached_property
    def lock(self) -> threading.RLock:  # type: ignore[override]
        """All that Observable.__init__ would set up for us. Few operators need it, and every `|` would pay."""
        return threading.RLock()

    @overload
    def __or__(self, right: Terminal[R]) -> R: ...  # type: ignore[overload-overlap]
    @overload
    def __or__(self, right: Passing[R]) -> "Pipeline[T_co | R]": ...
    @overload
    def __or__(self, right: Operator[R]) -> "Pipeline[R]": ...
    @overload
    def __or__(self, right: Callable[[Observable[T_co]], Observable[R]]) -> "Pipeline[R]": ...
    @overload
    def __or__(
        self, right: Callable[["_TrackedPipeline[T_co]"], Observable[R] | AsyncIterable[R]]
    ) -> "Pipeline[R]": ...
    def __or__(self, right: Any) -> Any:
        if isinstance(right, Operator):
            return Pipeline(_extended(self._plan, right._steps))
        if isinstance(right, Terminal):
            return right._start(self)
        return Pipeline(_extended(self._plan, (_foreign_step(right),)))

    def _subscribe_core(
        self, observer: abc.ObserverBase[T_co], scheduler: abc.SchedulerBase | None = None
    ) -> abc.DisposableBase:
        plan = watched(self._plan)
        chain = Chain(plan.stages, observer.on_next)

        def finished() -> None:
            if chain.stopped:  # so the observer has most likely gone
                log_late_failure(chain.tail.error)
            if (failure := chain.failure) is not None:
                observer.on_error(failure)
            else:
                observer.on_completed()

        driver = driver_for(plan, chain, finished, subscribed=True, scheduler=scheduler)
        driver.start()
        return Disposable(driver.stop)

    def __iter__(self) -> Generator[T_co, None, None]:
        if self._plan.needs_loop:
            # The source stays open: callers such as Django try `for` first, then `async for`.
            raise PipelineError("This pipeline has an async source. Read it with `async for`, in a coroutine.")
        return items_of(self._plan)

    def __aiter__(self) -> AsyncGenerator[T_co, None]:
        return AsyncPull.for_reader(watched(self._plan)).start()

    def _names(self) -> list[str]:
        origin = self._plan.origin
        return [
            origin.name if isinstance(origin, CompositeSource) else type(origin).__name__,
            *(step.name for step in self._plan.steps),
        ]

    def __repr__(self) -> str:
        return f"<Pipeline {' | '.join(self._names())}>"

    def _repr_html_(self) -> str:
        return html.chain(self._names())


class _TrackedPipeline(Pipeline[T_co]):
    """What a function after `|` is given: a pipeline that is an async iterator too, and that notes each reading."""

    def __init__(self, plan: Plan, readings: Readings) -> None:
        super().__init__(plan)
        self._readings = readings
        self._begun: AsyncGenerator[T_co, None] | None = None

    def __aiter__(self) -> AsyncGenerator[T_co, None]:
        if self._begun:
            return self._begun
        pull = AsyncPull.for_reader(self._plan)
        items = pull.start()
        self._readings.append((pull.chain, items))
        return items

    def __anext__(self) -> Awaitable[T_co]:
        self._begun = self.__aiter__()
        return anext(self._begun)


def as_pipeline(source: Source) -> Pipeline[Any]:
    return source if isinstance(source, Pipeline) else Pipeline(source)


@overload
def from_chunks(
    source: bytes | bytearray | dict[Any, Any] | _SdkObject, *, max_backlog: int = ...
) -> Pipeline[Any]: ...
@overload
def from_chunks(source: _Items[T], *, max_backlog: int = ...) -> Pipeline[T]: ...
@overload
def from_chunks(source: Callable[[], _Items[T]], *, max_backlog: int = ...) -> Pipeline[T]: ...
@overload
def from_chunks(source: Source, *, max_backlog: int = ...) -> Pipeline[Any]: ...
def from_chunks(source: Source, *, max_backlog: int = MAX_BACKLOG) -> Pipeline[Any]:
    """A pipeline with no operator yet. `max_backlog` is how many pushed items may wait for a slow reader."""
    require_positive(max_backlog=max_backlog)
    if isinstance(source, Pipeline):
        return assemble(plan_of(source).origin, plan_of(source).steps, max_backlog)
    return Pipeline(source, max_backlog)


def assemble(origin: Source, steps: Iterable[Step], max_backlog: int = MAX_BACKLOG) -> Pipeline[Any]:
    return Pipeline(_extended(_plan_for(origin, max_backlog), steps))


def async_step(name: str, transform: Callable[[AsyncIterator[Any]], AsyncIterable[Any]]) -> Step:
    """A step that waits. What `transform` reads is opened when the run starts, and closed however it ends."""

    def wrap(upstream: Pipeline[Any]) -> Wrapped:
        plan = plan_of(upstream)
        return Wrapped(plan, partial(_lend, lambda lent: transform(aiter(lent)), plan))

    return Step(name, wrap=wrap)


def on_loop(source: Observable[T]) -> Pipeline[T]:
    """For an Rx operator that needs the event loop, whatever its source is."""
    return Pipeline(Plan(source, (), source, (), LoopUse.ALWAYS, MAX_BACKLOG))


def _plan_for(source: Any, max_backlog: int = MAX_BACKLOG) -> Plan:
    if type(source) is AsyncGeneratorType:  # the usual source, which needs no check
        return Plan(source, (), source, (), LoopUse.ALWAYS, max_backlog)
    if isinstance(source, Planned):
        return plan_of(source)
    source = checked(source)
    return Plan(source, (), source, (), loop_use_of(source), max_backlog)


def _extended(plan: Plan, steps: Iterable[Step]) -> Plan:
    for step in steps:
        if step.make:
            source, stages, loop_use = plan.source, (*plan.stages, step.make), plan.loop_use
        else:
            wrapped = _plan_for(_wrapped(plan, step))
            source, stages, loop_use = wrapped.source, wrapped.stages, max(plan.loop_use, wrapped.loop_use)
        plan = Plan(plan.origin, (*plan.steps, step), source, stages, loop_use, plan.max_backlog)
    return plan


def _lend(wrap: Any, plan: Plan) -> tuple[Any, Readings]:
    readings: Readings = []
    return wrap(_TrackedPipeline(plan, readings)), readings


def _wrapped(plan: Plan, step: Step) -> Any:
    source, readings = _lend(step.wrap, plan)
    if isinstance(source, ConnectableObservable):
        raise PipelineError(f"`|` would hide the connect() of {step.name}. Use .pipe() for it, or use share().")
    if isinstance(source, Observable | Wrapped | CompositeSource):
        return source
    if is_async(source):
        return Wrapped(plan, partial(_lend, step.wrap, plan), first=(source, readings))
    raise PipelineError(f"{step.name} is not an operator. Call it if it makes one, as in `| text_block()`.")


def _foreign_step(operator: Any) -> Step:
    if not callable(operator):
        raise PipelineError(f"{type(operator).__name__} is not an operator. End a pipeline with `| to_sink(pub)`.")
    name = getattr(operator, "__name__", type(operator).__name__)
    if str(getattr(operator, "__module__", "")).partition(".")[0] == "essessey_rx":
        raise PipelineError(f"{name} must be called to make an operator. Write `| {name}(...)`.")
    if name == "_wrap_curried":  # reactivex keeps the real function in a closure
        name = getclosurevars(operator).nonlocals.get("fun", operator).__name__.strip("_")
    return Step(name, wrap=operator)
