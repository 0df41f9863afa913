"""`tool_call()`, and `blocks()`, which is every block operator in one."""

from contextvars import ContextVar
from functools import partial
from typing import Any

from .._engine.pipeline import Operator
from .._engine.plan import Step
from .._engine.stage import NumberedStage, Stage, Tail
from .._model.chunks import Chunk, EndBlock, Finish, Note, RichOutput, ToolCall, ToolCallDelta, ToolResult
from .._model.events import BlockEvent
from .._model.field_types import checked
from .._rules.tool_blocks import Limits, ToolBlocks
from .._util.errors import require_positive
from .files import MAX_FILE, CustomStage, FileStage
from .text import text_block, thinking_block

_LIMITS = Limits()
# Those of the user's tool_call(), for `tool_rounds` upstream, which has to join calls too.
LIMITS_DOWNSTREAM: ContextVar[Limits] = ContextVar("tool_call_limits", default=_LIMITS)


class ToolStage(NumberedStage):
    def __init__(self, limits: Limits, out: Stage | Tail) -> None:
        super().__init__(out)
        self._limits = limits
        self._tools: ToolBlocks | None = None  # most turns call no tool

    def handle(self, item: Any) -> None:
        if self._tools is None:
            if not isinstance(item, (ToolCallDelta, ToolCall, ToolResult)):
                self.numbering.relay(item)
                return
            self._tools = ToolBlocks(self.numbering, self._limits)
        try:
            self._tools.feed(item)
        except TypeError:
            if isinstance(item, Chunk):
                checked(item)  # names the field at fault. Fragments are too many to check beforehand.
            raise

    def on_input_end(self, error: Exception | None) -> None:
        if self._tools:
            self._tools.finish(cut_off=error is not None)


def _stage_sharing_limits(limits: Limits, out: Stage | Tail) -> Stage:
    stage = ToolStage(limits, out)
    if limits != _LIMITS:
        stage.context = {LIMITS_DOWNSTREAM: limits}
    return stage


def tool_call(
    *,
    max_arguments: int = _LIMITS.max_arguments,
    max_depth: int = _LIMITS.max_depth,
    max_held: int = _LIMITS.max_held,
    max_calls: int = _LIMITS.max_calls,
) -> Operator[Chunk | BlockEvent]:
    """Turn calls, their fragments and their results into blocks, one whole block for each.

    +0:'{':a:f                  +1:'{}':b:g    +0:'}'                              |
    (0<tool_use:a:f 0:'{')      -              (0:'}' 0> 1<tool_use:b:g 1:'{}')    (1> |)
    """
    limits = Limits(max_arguments, max_depth, max_held, max_calls)
    require_positive(**limits._asdict())
    return Operator(Step("tool_call", partial(_stage_sharing_limits, limits)))


def blocks() -> Operator[BlockEvent | Note | Finish | RichOutput | EndBlock]:
    """`thinking_block() | text_block() | tool_call() | file_block() | custom_block()`."""
    return _BLOCKS


def make_blocks(limits: Limits, max_file: int) -> Operator[Any]:
    """`blocks()`, with these limits."""

    # These three are one step, because a pipeline's repr and diagram show them as one.
    def tool_file_and_custom_stages(out: Stage | Tail) -> Stage:
        return ToolStage(limits, FileStage(max_file, CustomStage(out)))

    return thinking_block() | text_block() | Operator[Any](Step("tool_call", tool_file_and_custom_stages))


_BLOCKS = make_blocks(_LIMITS, MAX_FILE)
