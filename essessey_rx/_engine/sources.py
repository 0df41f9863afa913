"""Tells the kinds of source apart, and opens each."""

from asyncio import Future
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from inspect import Parameter, isasyncgenfunction, iscoroutinefunction, isgeneratorfunction, signature
from typing import Any

from reactivex import Observable

from .._util.errors import PipelineError
from .blocking import read_on_thread
from .closing import CompositeSource, aclose
from .http_body import body_of
from .loops import primed
from .plan import LoopUse, Planned, plan_of
from .push_buffer import receive, receive_async

OnOverflow = Callable[[Exception], object] | None


def checked(source: Any) -> Any:
    if isinstance(source, (str, bytes, bytearray, dict)) or _is_sdk_object(source):
        return [source]
    if not is_lazy(source) or isinstance(source, Awaitable | AbstractAsyncContextManager | AbstractContextManager):
        return source
    if body := body_of(source):
        return body
    if not callable(source):
        raise PipelineError(
            f"{type(source).__name__} is not a source. Pipe a list, an iterator, an async iterable or an Observable."
        )
    if any(each.default is each.empty and each.kind not in _STARRED for each in parameters_of(source).values()):
        raise PipelineError("A function that needs arguments is not a source. Call it, or wrap the call in a lambda.")
    return source


def _is_sdk_object(source: Any) -> bool:
    """A pydantic model iterates as its fields. One with a way of its own to be read is a stream, as is a mock."""
    iterate = getattr(type(source), "__iter__", None)
    return getattr(iterate, "__qualname__", "") == "BaseModel.__iter__" and not is_async(source)


_STARRED = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


def parameters_of(function: Any) -> Mapping[str, Parameter]:
    try:
        return signature(function).parameters
    except ValueError:  # some built-in functions have no signature
        return {}


def takes_argument(function: Callable[..., Any]) -> bool:
    """On the left of `|`, such a function is an operator. Any other gives a source."""
    return any(each.kind <= each.VAR_POSITIONAL for each in parameters_of(function).values())


def is_async(source: Any) -> bool:
    return hasattr(source, "__aiter__")


def is_lazy(source: Any) -> bool:
    """Whether it has to be called, awaited or entered, to give what can be read."""
    return not is_async(source) and (not isinstance(source, (Observable, Iterable)) or isinstance(source, Future))


def loop_use_of(source: Any) -> LoopUse:
    if is_async(source):
        is_sync_too = hasattr(source, "__iter__") and isinstance(_stream_inside(source), Iterable)
        return LoopUse.IF_RUNNING if is_sync_too else LoopUse.ALWAYS
    if not is_lazy(source):
        return LoopUse.NEVER
    if isinstance(source, AbstractContextManager):
        return LoopUse.IF_RUNNING if isinstance(source, AbstractAsyncContextManager) else LoopUse.NEVER
    if isinstance(source, Awaitable | AbstractAsyncContextManager):
        return LoopUse.ALWAYS
    if iscoroutinefunction(source) or isasyncgenfunction(source):
        return LoopUse.ALWAYS
    # What any other function gives is not known until it is called.
    return LoopUse.NEVER if isgeneratorfunction(source) else LoopUse.IF_RUNNING


def _stream_inside(source: Any) -> Any:
    """LiteLLM wraps sync and async streams in one class, which offers both ways of reading though only one works."""
    for name in "completion_stream", "streaming_response":
        inner = getattr(source, name, None)
        source = inner if isinstance(inner, Iterable | AsyncIterable) else source
    return source


def no_loop() -> PipelineError:
    return PipelineError(
        "An async source or a sink with drain() needs a running event loop. "
        "In a coroutine, `await` the run, subscribe, or use `async for`."
    )


def can_be_read_again(source: Any) -> bool:
    if isinstance(source, Planned):
        return can_be_read_again(plan_of(source).origin)
    if isinstance(source, CompositeSource):
        return all(map(can_be_read_again, source.sources))
    if is_lazy(source):
        return not isinstance(source, Awaitable | AbstractAsyncContextManager | AbstractContextManager)
    is_closable = hasattr(source, "close") or hasattr(source, "aclose")
    return not (is_closable or isinstance(source, Iterator | AsyncIterator))


def _require_unread(source: Any) -> None:
    """A spent generator is empty, which would pass for a whole answer."""
    if getattr(source, "ag_frame", True) is None or getattr(source, "gi_frame", True) is None:
        raise PipelineError(
            "This generator has been read already. To run again or retry, pipe a function that makes it."
        )


def open_sync(source: Any, max_backlog: int) -> Iterator[Any]:
    _require_unread(source)
    if isinstance(source, Observable):
        items = receive(source, max_backlog)
        next(items)
        return items
    return iter(source)  # type: ignore[no-any-return]


def open_async(source: Any, max_backlog: int, on_overflow: OnOverflow = None) -> AsyncIterator[Any]:
    _require_unread(source)
    if is_async(source) and (not hasattr(source, "__iter__") or is_async(_stream_inside(source))):
        items: Any = aiter(source)
        # An aiostream iterator cleans up only inside its context.
        return primed(_entered(items)) if items is not source and hasattr(items, "__aenter__") else items
    if isinstance(source, Observable):
        return primed(receive_async(source, max_backlog, on_overflow))
    return _listed(source) if isinstance(source, (list, tuple)) else primed(read_on_thread(source))


async def _listed(source: Iterable[Any]) -> AsyncGenerator[Any, None]:
    for item in source:
        yield item


async def _entered(context: Any) -> AsyncGenerator[Any, None]:
    try:
        yield None
        # Never left by __aexit__, which would throw our errors into the source.
        async for item in await context.__aenter__():
            yield item
    finally:
        await aclose(context, context)
