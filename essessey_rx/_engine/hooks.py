"""How a stage watches work inside its source, of which the items say too little. It sets these in `Stage.context`."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from .._model.chunks import ToolResult
from .plan import Plan
from .stage import Stage, Tail

RunTool = Callable[[], Awaitable[ToolResult]]

# Makes a last stage for each source that a Reader opens, such as each try of a `fallback`.
SOURCE_TAP: ContextVar[Callable[[Plan, Stage | Tail], Stage] | None] = ContextVar("source_tap", default=None)

# Runs each tool of a ToolLoop, given its name. It sees the tool's exception or timeout before that becomes a result.
AROUND_TOOL: ContextVar[Callable[[str, RunTool], Awaitable[ToolResult]]] = ContextVar(
    "around_tool", default=lambda name, run: run()
)


class ToolLoop:
    """The base of the source that `tool_rounds` makes, by which the other optional parts know it."""

    __slots__ = ()
