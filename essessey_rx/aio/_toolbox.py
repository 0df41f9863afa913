"""Checks and runs tool calls.

Every call gets exactly one result. A bad call, an exception or a timeout becomes an error result that the model can
react to, and does not fail the stream. Plain functions run on threads, so they may block.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from inspect import isasyncgen, isawaitable, iscoroutinefunction, isgenerator, signature
from typing import Any, NamedTuple

from reactivex import Observable

from .._engine.blocking import WorkerThread
from .._engine.loops import is_cancelling
from .._engine.pipeline import as_pipeline
from .._engine.sources import is_async
from .._model.chunks import (
    TOOL_ERROR,
    Citation,
    DataPart,
    MessageMetadata,
    Note,
    ProviderData,
    ToolCall,
    ToolProgress,
    ToolResult,
)
from .._model.notes import checked_note
from .._operators.message import error_text
from .._util.errors import PipelineError, ProtocolError
from .._util.json import content_text
from .._util.unicode import fix_surrogates
from ._binding import bind_approval_arguments, bind_tool_arguments
from ._tool import Tool

SendNote = Callable[[Note], Awaitable[None]]


class Outcome(NamedTuple):
    """A call's result, which after an exception says more to the model than to the client."""

    for_model: ToolResult
    for_client: ToolResult


RunTool = Callable[[ToolCall, SendNote], Awaitable[Outcome]]


def error_outcome(call: ToolCall, text: str, for_model: str | None = None) -> Outcome:
    told = fix_surrogates(for_model or text)
    kept = ProviderData(TOOL_ERROR, told) if for_model else None  # so that later requests tell the model the same
    return Outcome(ToolResult(call.id, told, True), ToolResult(call.id, text, True, native=kept))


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

    def _timeout_for(self, tool: Tool) -> float | None:
        return tool.timeout or self._timeout

    @property
    def uses_approvals(self) -> bool:
        return any(self._tool(name).approval for name in self._tools)

    def is_clients(self, name: str) -> bool:
        return name in self._tools and self._tool(name).client

    def runs_on_client(self, call: ToolCall) -> bool:
        return self._validation_error(call) is None and self._tool(call.name).client

    async def needs_approval(self, call: ToolCall) -> bool | Outcome:
        """If the approval function fails, its error is returned as the call's outcome, and the tool must not run."""
        if self._validation_error(call):
            return False
        tool = self._tool(call.name)
        if not callable(tool.approval):
            return bool(tool.approval)
        try:
            async with asyncio.timeout(self._timeout_for(tool)):
                return bool(await _call_without_blocking(bind_approval_arguments(tool.approval, tool.function, call)))
        except Exception as error:
            return self._outcome_of_error(call, error)

    async def run_all(
        self, calls: list[ToolCall | Outcome], run_with: Callable[[RunTool, ToolCall, SendNote], Awaitable[Outcome]]
    ) -> AsyncGenerator[Outcome | Note, None]:
        """Run the calls concurrently. Yield their outcomes in call order, and their notes as they come.

        Each tool that is to run is started through `run_with`.

        Not aiostream's `map` and `merge`, which start no more tools while a result waits for a slow client.
        """
        slots = asyncio.Semaphore(self._max_concurrency)
        # Each note comes with a future that its tool waits on. None only says that a tool has finished.
        notes: asyncio.Queue[tuple[Note, asyncio.Future[None]] | None] = asyncio.Queue()

        async def send_note(note: Note) -> None:
            notes.put_nowait((note, taken := asyncio.get_running_loop().create_future()))
            await taken

        async def run(call: ToolCall | Outcome) -> Outcome:
            async with slots:
                if isinstance(call, Outcome):
                    return call
                if message := self._validation_error(call):
                    return error_outcome(call, message)
                return await run_with(self._run, call, send_note)

        tasks = [asyncio.create_task(run(call)) for call in calls]
        try:
            for task in tasks:
                task.add_done_callback(lambda _: notes.put_nowait(None))
            for task in tasks:
                while not task.done():
                    # A note from a tool that has since timed out is dropped, since its result may have been sent.
                    if (item := await notes.get()) and not item[1].cancelled():
                        note, taken = item
                        yield note
                        if not taken.cancelled():
                            taken.set_result(None)
                yield task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, call: ToolCall, send_note: SendNote) -> Outcome:
        tool = self._tool(call.name)
        timeout = self._timeout_for(tool)
        try:
            async with asyncio.timeout(timeout) as deadline:
                value = await _call_without_blocking(bind_tool_arguments(tool.function, call))
                if isgenerator(value) or isasyncgen(value):
                    value = await _consume_generator(value, call.id, send_note)
            content, is_error = (value.content, value.is_error) if isinstance(value, ToolResult) else (value, False)
            result = ToolResult(call.id, content_text(content), bool(is_error))
        except asyncio.CancelledError:
            if is_cancelling():
                raise
            return error_outcome(call, "The tool was cancelled.")
        except Exception as error:
            if deadline.expired():
                return error_outcome(call, f"The tool did not finish within {timeout} s.")
            return self._outcome_of_error(call, error)
        return Outcome(result, result)

    def _outcome_of_error(self, call: ToolCall, error: Exception) -> Outcome:
        # The model needs the cause to correct itself. The client gets only its type: exceptions hold secrets.
        kind = type(error).__name__
        client_text = error_text(error, self._on_error, f"The tool failed with {kind}.")
        return error_outcome(call, client_text, for_model=None if self._on_error else f"{kind}: {error}")

    def _validation_error(self, call: ToolCall) -> str | None:
        if call.name not in self._tools:
            return f"There is no tool named {call.name!r}. The tools are: {', '.join(self._tools)}."
        try:
            bound = bind_tool_arguments(self._tool(call.name).function or dict, call)
            with suppress(ValueError):  # some built-in functions have no signature
                signature(bound.func).bind(*bound.args, **bound.keywords)
        except ProtocolError:
            return "The arguments are not a JSON object. Call the tool again with valid JSON."
        except TypeError as error:
            return f"Invalid arguments: {error}."
        return None


async def _call_without_blocking(call: partial[Any]) -> Any:
    if iscoroutinefunction(call):
        return await call()
    value = await WorkerThread().submit(call, last=True)
    # Observables and aiostream streams can be awaited too, but that would use them up.
    is_stream = isinstance(value, Observable) or is_async(value)
    return await value if isawaitable(value) and not is_stream else value


async def _consume_generator(generator: Any, id: str, send_note: SendNote) -> Any:
    """Send what a generator tool yields as notes. Its result is what it returns, or else the last value it yields."""

    def with_return_value() -> Any:
        if (returned := (yield from generator)) is not None:
            yield returned if isinstance(returned, ToolResult) else ToolResult(id, returned)

    last = None
    source = generator if isasyncgen(generator) else with_return_value()
    async with aclosing(aiter(as_pipeline(source))) as values:
        async for value in values:
            if isinstance(value, ToolProgress):
                value = ToolProgress(id, value.value)
            elif not isinstance(value, Citation | DataPart | MessageMetadata):
                if isinstance(last := value, ToolResult):
                    continue
                value = ToolProgress(id, value)
            await send_note(checked_note(value))
    return last
