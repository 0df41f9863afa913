"""The objects on either side of `|`: Pipeline, Operator and Terminal.

`|` never changes its operands, and reads nothing from the source. Our own operators become stages that run in one
chain. Any other operator is called with the pipeline so far, and its result is the source of the next chain.
"""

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
from .async_operator import AsyncOperatorSource, OpenIterators
from .closing import log_close_error
from .drivers import driver_for
from .plan import CompositeSource, HasPlan, LoopUse, Plan, Step, apply_watcher, plan_of
from .pulling import AsyncPull, iterate_sync
from .sources import is_async, loop_use_of, normalize_source, parameters_of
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
        return Pipeline(_add_steps(_plan_for(source), self._steps))

    @overload
    def __ror__(self, left: Source) -> "Pipeline[T_co]": ...
    @overload
    def __ror__(self, left: RxOperator[Any]) -> "Operator[T_co]": ...
    def __ror__(self, left: Any) -> Any:
        if type(left) is FunctionType and _is_operator_function(left):
            return Operator(_external_step(left), *self._steps)
        return Pipeline(_add_steps(_plan_for(left), self._steps))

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
        return Operator(*self._steps, *(right._steps if isinstance(right, Operator) else [_external_step(right)]))

    def __repr__(self) -> str:
        return f"<Operator {' | '.join(step.name for step in self._steps)}>"


class Passing(Operator[Any], Generic[T_co]):
    """An operator whose output has its input's types as well as its own. It differs only for a type checker."""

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


class Pipeline(HasPlan, Observable[T_co]):
    """A source and its operators. Nothing runs until it is subscribed, iterated or given to `to_sink`."""

    def __init__(self, source: Any, max_backlog: int = MAX_BACKLOG) -> None:
        self._plan = source if type(source) is Plan else _plan_for(source, max_backlog)

    @cached_property
    def lock(self) -> threading.RLock:  # type: ignore[override]
        """Observable.__init__ is skipped, since every `|` would pay for a lock that few operators use."""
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
            return Pipeline(_add_steps(self._plan, right._steps))
        if isinstance(right, Terminal):
            return right._start(self)
        return Pipeline(_add_steps(self._plan, (_external_step(right),)))

    def _subscribe_core(
        self, observer: abc.ObserverBase[T_co], scheduler: abc.SchedulerBase | None = None
    ) -> abc.DisposableBase:
        plan = apply_watcher(self._plan)
        chain = Chain(plan.stages, observer.on_next)

        def on_finished() -> None:
            if chain.stopped:  # the observer has most likely unsubscribed, and would not hear of it
                log_close_error(chain.tail.error)
            if (failure := chain.failure) is not None:
                observer.on_error(failure)
            else:
                observer.on_completed()

        driver = driver_for(plan, chain, on_finished, subscribed=True, scheduler=scheduler)
        driver.start()
        return Disposable(driver.stop)

    def __iter__(self) -> Generator[T_co, None, None]:
        if self._plan.needs_loop:
            # The source stays open: callers such as Django try `for` first, then `async for`.
            raise PipelineError("This pipeline has an async source. Read it with `async for`, in a coroutine.")
        return iterate_sync(self._plan)

    def __aiter__(self) -> AsyncGenerator[T_co, None]:
        return AsyncPull.for_iteration(apply_watcher(self._plan)).start()

    def _names(self) -> list[str]:
        origin = self._plan.origin
        return [
            origin.name if isinstance(origin, CompositeSource) else type(origin).__name__,
            *(step.name for step in self._plan.steps),
        ]

    def __repr__(self) -> str:
        return f"<Pipeline {' | '.join(self._names())}>"

    def _repr_html_(self) -> str:
        return html.operator_chain(self._names())


class _TrackedPipeline(Pipeline[T_co]):
    """The argument of a function after `|`. It is an async iterator too, and lists each iterator that it opens."""

    def __init__(self, plan: Plan, opened: OpenIterators) -> None:
        super().__init__(plan)
        self._opened = opened
        self._own_iterator: AsyncGenerator[T_co, None] | None = None  # set once `anext` is called on the pipeline

    def __aiter__(self) -> AsyncGenerator[T_co, None]:
        if self._own_iterator:
            return self._own_iterator
        pull = AsyncPull.for_iteration(self._plan)
        iterator = pull.start()
        self._opened.append((pull.chain, iterator))
        return iterator

    def __anext__(self) -> Awaitable[T_co]:
        self._own_iterator = self.__aiter__()
        return anext(self._own_iterator)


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
    return Pipeline(_add_steps(_plan_for(origin, max_backlog), steps))


def async_step(name: str, transform: Callable[[AsyncIterator[Any]], AsyncIterable[Any]]) -> Step:
    """The step for one of our async operators. Its input is opened when the run starts, and always closed."""

    def wrap(upstream: Pipeline[Any]) -> AsyncOperatorSource:
        plan = plan_of(upstream)
        return AsyncOperatorSource(plan, partial(_call_operator, lambda tracked: transform(aiter(tracked)), plan))

    return Step(name, wrap=wrap)


def on_loop(source: Observable[T]) -> Pipeline[T]:
    """Mark the result of an Rx operator as needing the event loop, whatever its source is."""
    return Pipeline(Plan(source, (), source, (), LoopUse.ALWAYS, MAX_BACKLOG))


def _plan_for(source: Any, max_backlog: int = MAX_BACKLOG) -> Plan:
    if type(source) is AsyncGeneratorType:  # the usual source, which needs no check
        return Plan(source, (), source, (), LoopUse.ALWAYS, max_backlog)
    if isinstance(source, HasPlan):
        return plan_of(source)
    source = normalize_source(source)
    return Plan(source, (), source, (), loop_use_of(source), max_backlog)


def _add_steps(plan: Plan, steps: Iterable[Step]) -> Plan:
    for step in steps:
        if step.make:
            source, stages, loop_use = plan.source, (*plan.stages, step.make), plan.loop_use
        else:
            wrapped = _plan_for(_wrap_source(plan, step))
            source, stages, loop_use = wrapped.source, wrapped.stages, max(plan.loop_use, wrapped.loop_use)
        plan = Plan(plan.origin, (*plan.steps, step), source, stages, loop_use, plan.max_backlog)
    return plan


def _call_operator(operator: Any, plan: Plan) -> tuple[Any, OpenIterators]:
    opened: OpenIterators = []
    return operator(_TrackedPipeline(plan, opened)), opened


def _wrap_source(plan: Plan, step: Step) -> Any:
    """Call a `wrap` step on the pipeline so far, and check that the result is a source."""
    source, opened = _call_operator(step.wrap, plan)
    if isinstance(source, ConnectableObservable):
        raise PipelineError(f"`|` would hide the connect() of {step.name}. Use .pipe() for it, or use share().")
    if isinstance(source, Observable | AsyncOperatorSource | CompositeSource):
        return source
    if is_async(source):
        return AsyncOperatorSource(plan, partial(_call_operator, step.wrap, plan), first_call=(source, opened))
    raise PipelineError(f"{step.name} is not an operator. Call it if it makes one, as in `| text_block()`.")


def _is_operator_function(function: FunctionType) -> bool:
    """On the left of `|`, a plain function with a positional parameter is an operator. Any other is a lazy source."""
    if isgeneratorfunction(function) or isasyncgenfunction(function):
        return False
    return _takes_a_positional(function) or _is_ours(function)


def _takes_a_positional(function: FunctionType) -> bool:
    return any(each.kind <= each.VAR_POSITIONAL for each in parameters_of(function).values())


def _is_ours(function: object) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] == "essessey_rx"


def _not_called_error(function: Any, name: str) -> PipelineError:
    parameters = parameters_of(function).values()
    spellings = [f"`{name}()`"] * all(each.default is not each.empty for each in parameters)
    spellings += [f"`{name}(...)`"] * bool(parameters)
    return PipelineError(f"{name} must be called to make an operator. Write {' or '.join(spellings)}.")


def _external_step(operator: Any) -> Step:
    """The step for an operator that is not ours: reactivex's, aiostream's or a user's function."""
    if not callable(operator):
        raise PipelineError(f"{type(operator).__name__} is not an operator. End a pipeline with `| to_sink(pub)`.")
    name = getattr(operator, "__name__", type(operator).__name__)
    if _is_ours(operator) or (type(operator) is FunctionType and not _takes_a_positional(operator)):
        raise _not_called_error(operator, name)
    if name == "_wrap_curried":  # reactivex keeps the real function in a closure
        name = getclosurevars(operator).nonlocals.get("fun", operator).__name__.strip("_")
    return Step(name, wrap=operator, is_external=True)
