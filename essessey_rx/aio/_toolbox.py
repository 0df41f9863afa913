"""Checks and runs one tool call.

Every call gets exactly one result. A bad call, an exception or a timeout becomes an error result that the model can
react to, and does not fail the stream. Plain functions run on threads, so they may block.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import isawaitable, iscoroutinefunction, signature
from typing import Any, NamedTuple

from reactivex import Observable

from .._engine.blocking import WorkerThread
from .._engine.hooks import AROUND_TOOL
from .._engine.loops import is_cancelling
from .._engine.sources import is_async
from .._model.chunks import TOOL_ERROR, ProviderData, ToolCall, ToolResult
from .._model.tool import Tool, Tools, ValidatingTool, require_tools
from .._operators.message import error_text
from .._util.errors import ArgumentsError, ProtocolError
from .._util.unicode import fix_surrogates
from ._binding import CheckedCall
from ._sub_agents import SendNote, SubAgents
from ._tool_output import ToolOutput


class Outcome(NamedTuple):
    """A call's result, which after an exception says more to the model than to the client."""

    for_model: ToolResult
    for_client: ToolResult


def error_outcome(call: ToolCall, text: str, for_model: str | None = None) -> Outcome:
    told = fix_surrogates(for_model or text)
    kept = ProviderData(TOOL_ERROR, told) if for_model else None  # so that later requests tell the model the same
    return Outcome(ToolResult(call.id, told, True), ToolResult(call.id, text, True, native=kept))


class Toolbox:
    def __init__(self, tools: Tools, timeout: float | None, on_error: Callable[[Exception], str] | None) -> None:
        require_tools(tools)
        self._tools, self._timeout, self._on_error = tools, timeout, on_error

    def _tool(self, name: str) -> Tool:
        # Looked up at each call, since a program may add tools between rounds.
        return tool if isinstance(tool := self._tools[name], Tool) else Tool(tool)

    @property
    def uses_approvals(self) -> bool:
        return any(self._tool(name).approval for name in self._tools)

    def is_clients(self, name: str) -> bool:
        return name in self._tools and self._tool(name).client

    def check(self, call: ToolCall) -> CheckedCall | Outcome:
        """An Outcome answers a call that cannot run."""
        if call.name not in self._tools:
            tools = ", ".join(self._tools)
            return error_outcome(call, f"There is no tool named {call.name!r}. The tools are: {tools}.")
        try:
            arguments, tool = call.input, self._tool(call.name)
        except ProtocolError:
            return error_outcome(call, "The arguments are not a JSON object. Call the tool again with valid JSON.")
        try:
            if isinstance(tool, ValidatingTool):
                return CheckedCall(call, tool, tool.validate(arguments))
            _require_fit(checked := CheckedCall(call, tool, None))
        except ArgumentsError as error:
            return error_outcome(call, f"Invalid arguments: {error}.")
        except Exception as error:  # from a validator of the user's
            return self._outcome_of_error(call, error)
        return checked

    async def needs_approval(self, checked: CheckedCall) -> bool | Outcome:
        """If the approval function fails, its error is returned as the call's outcome, and the tool must not run."""
        if not callable(approval := checked.tool.approval):
            return bool(approval)
        try:
            async with asyncio.timeout(checked.tool.timeout or self._timeout):
                return bool(await _call_without_blocking(checked.bind_approval(approval)))
        except Exception as error:
            return self._outcome_of_error(checked.call, error)

    async def run(self, checked: CheckedCall, sub_agents: SubAgents, send_note: SendNote) -> Outcome:
        call, timeout = checked.call, checked.tool.timeout or self._timeout
        deadline = asyncio.timeout(timeout)

        async def run_tool() -> ToolResult:
            async with deadline:
                value = await _call_without_blocking(checked.bind_function())
                return await ToolOutput(checked, sub_agents, send_note).result_of(value)

        try:
            result = await AROUND_TOOL.get()(call.name, run_tool)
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


def _require_fit(checked: CheckedCall) -> None:
    try:
        bound = checked.bind_function()
        with suppress(ValueError):  # some built-in functions have no signature
            signature(bound.func).bind(*bound.args, **bound.keywords)
    except TypeError as error:
        raise ArgumentsError(error) from None


async def _call_without_blocking(call: partial[Any]) -> Any:
    if iscoroutinefunction(call):
        return await call()
    value = await WorkerThread().submit(call, last=True)
    # Observables and aiostream streams can be awaited too, but that would use them up.
    is_stream = isinstance(value, Observable) or is_async(value)
    return await value if isawaitable(value) and not is_stream else value
