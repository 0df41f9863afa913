"""Tells the kinds of source apart. Nothing here calls, opens or reads one."""

from asyncio import Future
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from inspect import Parameter, isasyncgenfunction, iscoroutinefunction, isgeneratorfunction, signature
from typing import Any

from reactivex import Observable

from .._util.errors import PipelineError
from .http_body import body_of
from .plan import CompositeSource, HasPlan, LoopUse, plan_of

_SINGLE_USE = Awaitable, AbstractAsyncContextManager, AbstractContextManager  # the lazy sources other than functions
VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


def normalize_source(source: Any) -> Any:
    """Put a single item in a list, take the body of an HTTP response, and refuse what is not a source."""
    if isinstance(source, (str, bytes, bytearray, dict)) or _is_pydantic_item(source):
        return [source]
    if not is_lazy(source) or isinstance(source, _SINGLE_USE):
        return source
    if body := body_of(source):
        return body
    if not callable(source):
        raise PipelineError(
            f"{type(source).__name__} is not a source. Pipe a list, an iterator, an async iterable or an Observable."
        )
    if any(each.default is each.empty and each.kind not in VARIADIC for each in parameters_of(source).values()):
        raise PipelineError("A function that needs arguments is not a source. Call it, or wrap the call in a lambda.")
    return source


def _is_pydantic_item(source: Any) -> bool:
    """A pydantic model iterates over its fields. One with its own `__iter__` or `__aiter__` is a stream."""
    iterate = getattr(type(source), "__iter__", None)
    return getattr(iterate, "__qualname__", "") == "BaseModel.__iter__" and not is_async(source)


def parameters_of(function: Any) -> Mapping[str, Parameter]:
    try:
        return signature(function).parameters
    except ValueError:  # some built-in functions have no signature
        return {}


def is_async(source: Any) -> bool:
    return hasattr(source, "__aiter__")


def is_lazy(source: Any) -> bool:
    """Whether it must be called, awaited or entered before it can be read."""
    return not is_async(source) and (not isinstance(source, (Observable, Iterable)) or isinstance(source, Future))


def loop_use_of(source: Any) -> LoopUse:
    if is_async(source):
        is_sync_too = hasattr(source, "__iter__") and isinstance(inner_stream(source), Iterable)
        return LoopUse.IF_RUNNING if is_sync_too else LoopUse.ALWAYS
    if not is_lazy(source):
        return LoopUse.NEVER
    if isinstance(source, AbstractContextManager):
        return LoopUse.IF_RUNNING if isinstance(source, AbstractAsyncContextManager) else LoopUse.NEVER
    if isinstance(source, _SINGLE_USE) or iscoroutinefunction(source) or isasyncgenfunction(source):
        return LoopUse.ALWAYS
    # What any other function returns is not known until it is called.
    return LoopUse.NEVER if isgeneratorfunction(source) else LoopUse.IF_RUNNING


def inner_stream(source: Any) -> Any:
    """Some SDKs' wrappers have both `__iter__` and `__aiter__`, and only the stream inside tells which one works."""
    for name in "completion_stream", "streaming_response":
        inner = getattr(source, name, None)
        source = inner if isinstance(inner, Iterable | AsyncIterable) else source
    return source


def can_be_read_again(source: Any) -> bool:
    if isinstance(source, HasPlan):
        return can_be_read_again(plan_of(source).origin)
    if isinstance(source, CompositeSource):
        return all(map(can_be_read_again, source.sources))
    if is_lazy(source):
        return not isinstance(source, _SINGLE_USE)
    is_closable = hasattr(source, "close") or hasattr(source, "aclose")
    return not (is_closable or isinstance(source, Iterator | AsyncIterator))


def no_loop_error() -> PipelineError:
    return PipelineError(
        "An async source or a sink with drain() needs a running event loop. "
        "In a coroutine, `await` the run, subscribe, or use `async for`."
    )
