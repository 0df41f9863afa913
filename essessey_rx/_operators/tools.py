"""Tool use and tool result blocks."""

from functools import partial
from typing import Any

from .._chunks import ToolCall, ToolCallDelta, ToolResult
from .._engine.pipeline import Operator, Step
from .._engine.stage import NumberedStage, Stage, Tail
from .._errors import MIB, require_positive
from .._rules.tools import ToolBlocks
from .blocks import text_block, thinking_block


class _ToolStage(NumberedStage):
    def __init__(self, limits: tuple[int, int, int], out: Stage | Tail) -> None:
        super().__init__(out)
        self._limits = limits
        self._tools: ToolBlocks | None = None  # most turns call no tool

    def handle(self, item: Any) -> None:
        if self._tools is None:
            if not isinstance(item, (ToolCallDelta, ToolCall, ToolResult)):
                self.numbering.relay(item)
                return
            self._tools = ToolBlocks(self.numbering, *self._limits)
        self._tools.feed(item)

    def on_input_end(self, error: Exception | None) -> None:
        if self._tools:
            self._tools.finish(cut_off=error is not None)


def tool_call(*, max_arguments: int = 16 * MIB, max_depth: int = 200, max_held: int = 64 * MIB) -> Operator[Any]:
    """Turn calls, their fragments and their results into blocks, one whole block for each.

    +0:'{':a:f                  +1:'{}':b:g    +0:'}'                              |
    (0<tool_use:a:f 0:'{')      -              (0:'}' 0> 1<tool_use:b:g 1:'{}')    (1> |)
    """
    require_positive(max_arguments=max_arguments, max_depth=max_depth, max_held=max_held)
    return Operator(Step("tool_call", partial(_ToolStage, (max_arguments, max_depth, max_held))))


def blocks() -> Operator[Any]:
    """`thinking_block() | text_block() | tool_call()`."""
    return thinking_block() | text_block() | tool_call()
