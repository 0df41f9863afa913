"""Runs tool calls. Whatever goes wrong in one becomes a result that the model can react to."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from inspect import isasyncgen, isawaitable, iscoroutinefunction, isgenerator, signature
from typing import Any, NamedTuple

from reactivex import Observable

from .._engine.loops import Worker
from .._engine.pipeline import as_pipeline
from .._model.chunks import Citation, DataPart, MessageMetadata, Note, ToolCall, ToolProgress, ToolResult
from .._model.notes import checked_note
from .._operators.message import error_text
from .._util.errors import PipelineError, ProtocolError
from .._util.json import content_text
from .._util.unicode import fix_surrogates
from ._binding import asking, bound
from ._tool import Tool

_Tell = Callable[[Note], Awaitable[None]]


class Outcome(NamedTuple):
    for_model: ToolResult
    blank_repeats: ToolResult


def failed(call: ToolCall, text: str, for_model: str | None = None) -> Outcome:
    return Outcome(ToolResult(call.id, fix_surrogates(for_model or text), True), ToolResult(call.id, text, True))


class Toolbox:
    def __init__(
        self,
        tools: Mapping[str, Callable[..., Any] | Tool],
        timeout: float | None,
        max_concurrency: int,
        on_error: Callable[[Exception], str] | None,
    ) -> None:
        if not isinstance(tools, Mapping) or not all(
            callable(tool) or isinstance(tool, Tool) for tool in tools.values()
        ):
            raise PipelineError("tools must map names to functions or Tools, as in {'get_weather': get_weather}.")
        self._tools, self._timeout, self._max_concurrency, self._on_error = tools, timeout, max_concurrency, on_error

    def _tool(self, name: str) -> Tool:
        # Looked up at each call, since a program may add tools between rounds.
        return tool if isinstance(tool := self._tools[name], Tool) else Tool(tool)

    @property
    def asks_approval(self) -> bool:
        return any(self._tool(name).approval for name in self._tools)

    def is_the_clients(self, call: ToolCall) -> bool:
        return self._problem(call) is None and self._tool(call.name).client

    async def needs_approval(self, call: ToolCall) -> bool | Outcome:
        """A failure to decide is the call's outcome, so it does not run."""
        if self._problem(call):
            return False
        tool = self._tool(call.name)
        if not callable(tool.approval):
            return bool(tool.approval)
        try:
            async with asyncio.timeout(tool.timeout or self._timeout):
                return bool(await _call_off_loop(asking(tool.approval, tool.function, call)))
        except Exception as error:
            return self._raised(call, error)

    async def run_all(self, calls: list[ToolCall | Outcome]) -> AsyncGenerator[Outcome | Note, None]:
        """Outcomes come in call order, and what the tools yield as it happens."""
        slots = asyncio.Semaphore(self._max_concurrency)
        told: asyncio.Queue[tuple[Note, asyncio.Future[None]] | None] = asyncio.Queue()

        async def tell(note: Note) -> None:
            told.put_nowait((note, taken := asyncio.get_running_loop().create_future()))
            await taken

        async def run(call: ToolCall | Outcome) -> Outcome:
            async with slots:
                return call if isinstance(call, Outcome) else await self._run(call, tell)

        tasks = [asyncio.create_task(run(call)) for call in calls]
        try:
            for task in tasks:
                task.add_done_callback(lambda _: told.put_nowait(None))
            for task in tasks:
                while not task.done():
                    # What a tool said just before it timed out is dropped, since its result may have been sent.
                    if (item := await told.get()) and not item[1].cancelled():
                        note, taken = item
                        yield note
                        if not taken.cancelled():
                            taken.set_result(None)
                yield task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, call: ToolCall, tell: _Tell) -> Outcome:
        if problem := self._problem(call):
            return failed(call, problem)
        tool = self._tool(call.name)
        timeout = tool.timeout or self._timeout
        try:
            async with asyncio.timeout(timeout) as deadline:
                value = await _call_off_loop(bound(tool.function, call))
                if isgenerator(value) or isasyncgen(value):
                    value = await _last_of(value, call.id, tell)
            content, is_error = (value.content, value.is_error) if isinstance(value, ToolResult) else (value, False)
            result = ToolResult(call.id, content_text(content), bool(is_error))
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return failed(call, "The tool was cancelled.")
        except Exception as error:
            if deadline.expired():
                return failed(call, f"The tool did not finish within {timeout} s.")
            return self._raised(call, error)
        return Outcome(result, result)

    def _raised(self, call: ToolCall, error: Exception) -> Outcome:
        # The model needs the cause to correct itself. The client gets only its type: exceptions hold secrets.
        kind = type(error).__name__
        shown = error_text(error, self._on_error, f"The tool failed with {kind}.")
        return failed(call, shown, for_model=None if self._on_error else f"{kind}: {error}")

    def _problem(self, call: ToolCall) -> str | None:
        if call.name not in self._tools:
            return f"There is no tool named {call.name!r}. The tools are: {', '.join(self._tools)}."
        try:
            ready = bound(self._tool(call.name).function or dict, call)
            with suppress(ValueError):  # some built-in functions have no signature
                signature(ready.func).bind(*ready.args, **ready.keywords)
        except ProtocolError:
            return "The arguments are not a JSON object. Call the tool again with valid JSON."
        except TypeError as error:
            return f"Invalid arguments: {error}."
        return None


async def _call_off_loop(call: partial[Any]) -> Any:
    if iscoroutinefunction(call):
        return await call()
    value = await Worker().call(call, last=True)
    # Observables and aiostream streams can be awaited too, but that would use them up.
    is_stream = isinstance(value, Observable) or hasattr(value, "__aiter__")
    return await value if isawaitable(value) and not is_stream else value


async def _last_of(generator: Any, id: str, tell: _Tell) -> Any:
    def with_its_return() -> Any:
        if (returned := (yield from generator)) is not None:
            yield returned if isinstance(returned, ToolResult) else ToolResult(id, returned)

    last = None
    async with aclosing(aiter(as_pipeline(generator if isasyncgen(generator) else with_its_return()))) as values:
        async for value in values:
            if isinstance(value, ToolProgress):
                value = ToolProgress(id, value.value)
            elif not isinstance(value, Citation | DataPart | MessageMetadata):
                if isinstance(last := value, ToolResult):
                    continue
                value = ToolProgress(id, value)
            await tell(checked_note(value))
    return last
