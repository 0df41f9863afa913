"""Pipelines, and the operators that `|` joins to them."""

import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from contextlib import closing
from functools import cached_property
from inspect import getclosurevars, isasyncgenfunction, isfunction, isgeneratorfunction
from typing import Any, Generic, TypeAlias, TypeVar, overload

from reactivex import ConnectableObservable, Observable, abc
from reactivex.disposable import Disposable

from .. import _html
from .._errors import EssesseyError, PipelineError, require_positive
from .._events import CANCELLED
from .drivers import pull, subscribe
from .loops import primed
from .sources import aclose, checked, is_async, open_async
from .stage import Chain, MakeStage

T = TypeVar("T")
R = TypeVar("R")
T_co = TypeVar("T_co", covariant=True)
Source: TypeAlias = Iterable[Any] | AsyncIterable[Any] | Observable[Any]
RxOperator: TypeAlias = Callable[[Observable[Any]], Observable[T]]
MAX_BACKLOG = 100_000


class Step:
    """One named link: either a stage to fuse with its neighbours, or a function from source to source."""

    __slots__ = ("make", "name", "wrap")

    def __init__(self, name: str, make: MakeStage | None = None, wrap: Callable[[Any], Any] | None = None) -> None:
        self.name, self.make, self.wrap = name, make, wrap


class Operator(Generic[T_co]):
    """One or more steps with no source yet. It holds no state, so it serves any number of streams."""

    __slots__ = ("_steps",)

    def __init__(self, *steps: Step) -> None:
        self._steps = steps

    def __call__(self, source: Source) -> "Pipeline[T_co]":
        return as_pipeline(source)._then(self._steps)

    @overload
    def __ror__(self, left: Source) -> "Pipeline[T_co]": ...
    @overload
    def __ror__(self, left: RxOperator[Any]) -> "Operator[T_co]": ...
    def __ror__(self, left: Any) -> Any:
        is_operator = isfunction(left) and not (isgeneratorfunction(left) or isasyncgenfunction(left))
        return Operator(_stock(left), *self._steps) if is_operator else self(left)

    @overload
    def __or__(self, right: "Terminal[R]") -> "Terminal[R]": ...  # type: ignore[overload-overlap]
    @overload
    def __or__(self, right: RxOperator[T]) -> "Operator[T]": ...
    def __or__(self, right: Any) -> Any:
        if isinstance(right, Terminal):
            return Terminal(lambda pipeline: right(self(pipeline)))
        return Operator(*self._steps, *(right._steps if isinstance(right, Operator) else [_stock(right)]))

    def __repr__(self) -> str:
        return f"<Operator {' | '.join(step.name for step in self._steps)}>"


class Terminal(Generic[T_co]):
    """The end of a pipeline, which starts it."""

    __slots__ = ("_start",)

    def __init__(self, start: Callable[["Pipeline[Any]"], T_co]) -> None:
        self._start = start

    def __call__(self, source: Source) -> T_co:
        return self._start(as_pipeline(source))

    def __ror__(self, source: Source) -> T_co:
        return self(source)


class Pipeline(Observable[T_co]):
    """A source and its operators. Nothing runs until it is subscribed, iterated or given to `to_sink`."""

    def __init__(self, source: Any, max_backlog: int = MAX_BACKLOG, stages: tuple[MakeStage, ...] = ()) -> None:
        self._origin = self._source = source
        self._max_backlog = max_backlog
        self._steps: tuple[Step, ...] = ()  # all since `_origin`
        self._stages = stages  # those since `_source`
        self._is_async = is_async(source)

    @cached_property
    def lock(self) -> threading.RLock:  # type: ignore[override]
        """All that Observable.__init__ would set up for us. Few operators need it, and every `|` would pay."""
        return threading.RLock()

    def _then(self, steps: tuple[Step, ...]) -> "Pipeline[Any]":
        pipeline: Pipeline[Any] = self
        for step in steps:
            before = pipeline
            if step.make:
                pipeline = Pipeline(before._source, self._max_backlog, (*before._stages, step.make))
            elif step.wrap:
                pipeline = _wrapping(step.wrap(before), step.name, self._max_backlog)
            pipeline._origin, pipeline._steps = self._origin, (*before._steps, step)
            pipeline._is_async |= before._is_async
        return pipeline

    @overload
    def __or__(self, right: Terminal[R]) -> R: ...  # type: ignore[overload-overlap]
    @overload
    def __or__(self, right: RxOperator[T]) -> "Pipeline[T]": ...
    def __or__(self, right: Any) -> Any:
        if isinstance(right, Operator):
            return self._then(right._steps)
        return right._start(self) if isinstance(right, Terminal) else self._then((_stock(right),))

    def _subscribe_core(
        self, observer: abc.ObserverBase[T_co], scheduler: abc.SchedulerBase | None = None
    ) -> abc.DisposableBase:
        chain = Chain(self._stages, observer.on_next)

        def finished() -> None:
            if chain.tail.error is not None:
                observer.on_error(chain.tail.error)
            elif chain.stopped:
                # Heard only if the stop was not the observer's own: the task or the source was cancelled.
                observer.on_error(EssesseyError(CANCELLED))
            else:
                observer.on_completed()

        return Disposable(subscribe(self._source, chain, self._max_backlog, scheduler, finished))

    def __iter__(self) -> Generator[T_co, None, None]:
        if self._is_async:
            # The source stays open: callers such as Django try `for` first, then `async for`.
            raise PipelineError("This pipeline has an async source. Read it with `async for`, in a coroutine.")
        items = self._items()
        next(items)
        return items

    def _items(self) -> Generator[Any, None, None]:
        ready: deque[Any] = deque()
        chain = Chain(self._stages, ready.append)
        with closing(pull(self._source, chain, self._max_backlog)) as steps:
            yield next(steps, None)
            pulling = True
            while ready or pulling:
                if ready:
                    yield ready.popleft()
                else:
                    pulling = next(steps, False)
        if chain.tail.error is not None:
            raise chain.tail.error

    def __aiter__(self) -> AsyncGenerator[T_co, None]:
        return primed(self._async_items())

    async def _async_items(self) -> AsyncGenerator[Any, None]:
        ready: deque[Any] = deque()
        chain, items = Chain(self._stages, ready.append), None
        try:
            chain.start()
            items = open_async(self._source, self._max_backlog)
            yield None
            while ready or not chain.tail.ended:
                if ready:
                    yield ready.popleft()
                    continue
                try:
                    chain.push(await anext(items))
                except StopAsyncIteration:
                    chain.end()
                except Exception as error:
                    chain.end(error)
        finally:
            try:
                chain.stop()
            finally:
                await aclose(items, self._source)
        if chain.tail.error is not None:
            raise chain.tail.error

    def _names(self) -> list[str]:
        return [type(self._origin).__name__, *(step.name for step in self._steps)]

    def __repr__(self) -> str:
        return f"<Pipeline {' | '.join(self._names())}>"

    def _repr_html_(self) -> str:
        return _html.chain(self._names())


def as_pipeline(source: Source) -> Pipeline[Any]:
    return source if type(source) is Pipeline else Pipeline(checked(source))


def from_chunks(source: Source, *, max_backlog: int = MAX_BACKLOG) -> Pipeline[Any]:
    """A pipeline with no operator yet. `max_backlog` is how many pushed items may wait for a slow reader."""
    require_positive(max_backlog=max_backlog)
    if isinstance(source, Pipeline):
        return Pipeline(source._origin, max_backlog)._then(source._steps)
    return Pipeline(checked(source), max_backlog)


def _wrapping(source: Any, name: str, max_backlog: int) -> Pipeline[Any]:
    if isinstance(source, Pipeline):
        pipeline: Pipeline[Any] = Pipeline(source._source, max_backlog, source._stages)
        pipeline._is_async = source._is_async
        return pipeline
    if isinstance(source, ConnectableObservable):
        raise PipelineError(f"`|` would hide the connect() of {name}. Use .pipe() for it, or use share().")
    if isinstance(source, Observable) or is_async(source):
        return Pipeline(source, max_backlog)
    raise PipelineError(f"{name} is not an operator. Call it if it makes one, as in `| text_block()`.")


def _stock(operator: Any) -> Step:
    if not callable(operator):
        raise PipelineError(f"{type(operator).__name__} is not an operator. End a pipeline with `| to_sink(pub)`.")
    name = getattr(operator, "__name__", type(operator).__name__)
    if str(getattr(operator, "__module__", "")).startswith("essessey_rx"):
        raise PipelineError(f"{name} must be called to make an operator. Write `| {name}(...)`.")
    if name == "_wrap_curried":  # reactivex keeps the real function in a closure
        name = getclosurevars(operator).nonlocals.get("fun", operator).__name__.strip("_")
    return Step(name, wrap=operator)
