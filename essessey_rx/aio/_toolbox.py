"""Runs one tool call. Whatever goes wrong becomes a result that the model can react to."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from inspect import isawaitable, iscoroutinefunction, signature
from typing import Any, NamedTuple

from reactivex import Observable

from .._chunks import ToolCall, ToolResult
from .._engine.loops import Worker
from .._engine.pipeline import Pipeline
from .._engine.sources import discard, is_async
from .._errors import PipelineError, ProtocolError
from .._json import content_text
from .._operators.message import error_text
from .._unicode import mend


class Outcome(NamedTuple):
    for_model: ToolResult
    for_client: ToolResult


async def call_off_loop(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    call = partial(function, *args, **kwargs)
    if iscoroutinefunction(function):
        return await call()
    running = Worker().call(call, last=True)
    try:
        await asyncio.wait([running])
    except asyncio.CancelledError:
        running.add_done_callback(_drop)
        raise
    value = running.result()
    # Observables and aiostream streams can be awaited too, but that would use them up.
    return await value if isawaitable(value) and not (isinstance(value, Observable) or is_async(value)) else value


def _drop(late: "asyncio.Future[Any]") -> None:
    """A thread cannot be stopped, and may yet return an open stream."""
    if late.exception() is None:
        value = late.result()
        discard(value._origin if isinstance(value, Pipeline) else value)


class Toolbox:
    def __init__(
        self,
        tools: Mapping[str, Callable[..., Any]],
        timeout: float | None,
        on_error: Callable[[Exception], str] | None,
    ) -> None:
        if not isinstance(tools, Mapping) or not all(map(callable, tools.values())):
            raise PipelineError("tools must map names to functions, as in {'get_weather': get_weather}.")
        self._tools, self._timeout, self._on_error = tools, timeout, on_error

    async def run(self, call: ToolCall) -> Outcome:
        if problem := self._problem(call):
            return _failed(call, problem)
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                value = await call_off_loop(self._tools[call.name], **call.input)
            result = ToolResult(call.id, content_text(value))
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return _failed(call, "The tool was cancelled.")
        except Exception as error:
            if deadline.expired():
                return _failed(call, f"The tool did not finish within {self._timeout} s.")
            # The model needs the cause to correct itself. The client gets only its type: exceptions hold secrets.
            kind = type(error).__name__
            shown = error_text(error, self._on_error, f"The tool failed with {kind}.")
            return _failed(call, shown, for_model=None if self._on_error else f"{kind}: {error}")
        return Outcome(result, result)

    def _problem(self, call: ToolCall) -> str | None:
        if call.name not in self._tools:
            return f"There is no tool named {call.name!r}. The tools are: {', '.join(self._tools)}."
        try:
            arguments = call.input
            with suppress(ValueError):  # some built-in functions have no signature
                signature(self._tools[call.name]).bind(**arguments)
        except ProtocolError:
            return "The arguments are not a JSON object. Call the tool again with valid JSON."
        except TypeError as error:
            return f"Invalid arguments: {error}."
        return None


def _failed(call: ToolCall, text: str, for_model: str | None = None) -> Outcome:
    return Outcome(ToolResult(call.id, mend(for_model or text), True), ToolResult(call.id, text, True))
