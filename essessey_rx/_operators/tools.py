"""Tool use and tool result blocks."""

from functools import partial
from typing import Any

from .._engine.pipeline import Operator, Step
from .._engine.stage import Stage, Tail
from .._errors import MIB, require_positive
from .._events import ContentBlockDelta
from .._rules.numbering import Numbering
from .._rules.tools import ToolBlocks
from .blocks import text_block, thinking_block


class _ToolStage(Stage):
    def __init__(self, limits: tuple[int, int, int], out: Stage | Tail) -> None:
        super().__init__(out)
        self._numbering = Numbering(self.send)
        self._tools = ToolBlocks(self._numbering, *limits)

    def on_next(self, item: Any) -> None:
        if self.ended:
            return
        try:
            if type(item) is ContentBlockDelta and item.index == self._numbering.unchanged:
                self.send(item)
            else:
                self._tools.feed(item)
        except Exception as error:
            self.fail(error)

    def flush(self, error: Exception | None) -> None:
        self._tools.finish(cut_off=error is not None)

    def close(self, error: Exception | None) -> None:
        self._numbering.close()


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
