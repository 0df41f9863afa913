"""One answer of the model in the agent loop: passed on as chunks, and kept as a Turn."""

import sys
from dataclasses import dataclass, replace
from functools import partial
from secrets import token_hex
from typing import Any

from .._engine.pipeline import Operator, from_chunks
from .._engine.plan import Step, plan_of
from .._engine.stage import Chain
from .._model.chunks import Finish, ProviderData, TokenUsage, ToolCall, ToolCallDelta, ToolResult
from .._model.events import ContentBlockDelta, ContentBlockStart, ContentBlockStop, MessageEvent
from .._model.kinds import NOTES, TOOL_USE
from .._model.notes import checked_note
from .._model.transcript import Transcript
from .._model.turn import Turn
from .._model.usage import TallyGroup, usage_in
from .._operators.files import custom_block, file_block
from .._operators.text import text_block, thinking_block
from .._operators.tools import ToolStage, tool_call
from .._rules.calls import UniqueIds
from .._rules.tool_blocks import Limits
from .._util.errors import PipelineError


@dataclass(slots=True)
class _Aside:
    chunk: ToolCall | ToolResult


class _CallJoiner(ToolStage):
    """Makes blocks of the calls that are ours to answer, so that each has its id before the client sees it."""

    def handle(self, item: Any) -> None:
        is_the_providers = isinstance(item, ToolCall | ToolResult) and item.provider_executed
        super().handle(_Aside(item) if is_the_providers else item)


join_calls: Operator[Any] = Operator(Step("tool_call", partial(_CallJoiner, Limits())))
# The user's own file_block() has the say on a file's size.
_BLOCKS = thinking_block() | text_block() | tool_call() | file_block(max_file=sys.maxsize) | custom_block()
_RECORDING = plan_of(from_chunks([]) | _BLOCKS).stages


class Answer:
    """Takes what `join_calls` gives. `tallies` has the counts of all rounds so far."""

    def __init__(self, tallies: TallyGroup, ids: UniqueIds) -> None:
        self._tallies, self._tally, self._ids = tallies, tallies.new_tally(), ids
        self.shown_ids: dict[str, str] = {}  # a call's id for the client, which must differ from all earlier ones
        self._token = token_hex(8)
        self._usage_by_hand: TokenUsage | None = None
        self._transcript = Transcript()
        self._chain = Chain(_RECORDING, self._keep)

    def chunk_for(self, item: Any) -> Any:
        """None if there is nothing to pass on."""
        if isinstance(item, MessageEvent) or (isinstance(item, ContentBlockStart) and item.type != TOOL_USE.name):
            raise PipelineError(
                "ask() must give the model's chunks alone. Put blocks() and message() after the rounds."
            )
        if isinstance(item, ContentBlockStart):
            self._record(ToolCallDelta(item.index, "", item.id, item.name))
            self.shown_ids[item.id] = self._ids.take(item.id)
            return ToolCallDelta((self, item.index), "", self.shown_ids[item.id], item.name)
        if isinstance(item, ContentBlockDelta):
            self._record(ToolCallDelta(item.index, item.text))
            return ToolCallDelta((self, item.index), item.text)
        if isinstance(item, ContentBlockStop):
            self._record(ToolCallDelta(item.index, incomplete=item.incomplete))
            return ToolCallDelta((self, item.index), incomplete=True) if item.incomplete else None
        self._record(item := item.chunk if isinstance(item, _Aside) else item)
        if isinstance(item, Finish):
            return self._with_totals(item)
        if isinstance(item, ProviderData) and isinstance(item.call, str):
            return replace(item, call=self.shown_ids.get(item.call))
        return item

    def turn(self) -> Turn:
        self._chain.end()
        self._check()
        return self._transcript.turn()

    def _record(self, chunk: object) -> None:
        self._chain.push(chunk)
        self._check()

    def _check(self) -> None:
        if self._chain.tail.error:
            raise self._chain.tail.error

    def _keep(self, item: Any) -> None:
        self._transcript.add(checked_note(item) if type(item) in NOTES else item)

    def _with_totals(self, finish: Finish) -> Finish:
        usage = finish.usage
        if usage is None:
            usage = self._usage_by_hand = usage_in(finish, self._usage_by_hand) or self._usage_by_hand
        self._tally.add(finish)
        return self._tallies.report(usage, f"{self._token} {finish.response}")
