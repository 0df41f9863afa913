"""One response of the model in `tool_rounds()`, which is both forwarded as chunks and recorded as a Turn."""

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
from .._operators.tools import ToolStage, make_blocks
from .._rules.calls import UniqueIds
from .._rules.tool_blocks import Limits
from .._util.errors import PipelineError


@dataclass(slots=True)
class _ProviderExecuted:
    """Hides a chunk from ToolStage, so that it passes unchanged."""

    chunk: ToolCall | ToolResult


class _CallJoiner(ToolStage):
    """Makes blocks of the calls that we must answer, so that each has its id before the client sees it."""

    def handle(self, item: Any) -> None:
        is_provider_executed = isinstance(item, ToolCall | ToolResult) and item.provider_executed
        super().handle(_ProviderExecuted(item) if is_provider_executed else item)


join_calls: Operator[Any] = Operator(Step("tool_call", partial(_CallJoiner, Limits())))
# The user's own file_block() enforces the size limit.
_BLOCK_STAGES = plan_of(from_chunks([]) | make_blocks(max_file=sys.maxsize)).stages


class ResponseRecorder:
    """Takes the output of `join_calls`. `tallies` has the counts of all rounds so far."""

    def __init__(self, tallies: TallyGroup, ids: UniqueIds) -> None:
        self._tallies, self._tally, self._ids = tallies, tallies.new_tally(), ids
        self.client_ids: dict[str, str] = {}  # by the model's id, which an earlier round may have used
        self._response_id = token_hex(8)
        self._usage_from_counts: TokenUsage | None = None
        self._transcript = Transcript()
        self._chain = Chain(_BLOCK_STAGES, self._add_to_transcript)

    def record(self, item: Any) -> Any:
        """Return the chunk to forward, if there is one."""
        if isinstance(item, MessageEvent) or (isinstance(item, ContentBlockStart) and item.type != TOOL_USE.name):
            raise PipelineError(
                "ask() must give the model's chunks alone. Put blocks() and message() after the rounds."
            )
        if isinstance(item, ContentBlockStart):
            self._push(ToolCallDelta(item.index, "", item.id, item.name))
            self.client_ids[item.id] = self._ids.take(item.id)
            return ToolCallDelta((self, item.index), "", self.client_ids[item.id], item.name)
        if isinstance(item, ContentBlockDelta):
            self._push(ToolCallDelta(item.index, item.text))
            return ToolCallDelta((self, item.index), item.text)
        if isinstance(item, ContentBlockStop):
            self._push(ToolCallDelta(item.index, incomplete=item.incomplete))
            return ToolCallDelta((self, item.index), incomplete=True) if item.incomplete else None
        self._push(item := item.chunk if isinstance(item, _ProviderExecuted) else item)
        if isinstance(item, Finish):
            return self._with_totals(item)
        if isinstance(item, ProviderData) and isinstance(item.call, str):
            return replace(item, call=self.client_ids.get(item.call))
        return item

    def turn(self) -> Turn:
        self._chain.end()
        self._raise_if_failed()
        return self._transcript.turn()

    def _push(self, chunk: object) -> None:
        self._chain.push(chunk)
        self._raise_if_failed()

    def _raise_if_failed(self) -> None:
        if self._chain.tail.error:
            raise self._chain.tail.error

    def _add_to_transcript(self, item: Any) -> None:
        self._transcript.add(checked_note(item) if type(item) in NOTES else item)

    def _with_totals(self, finish: Finish) -> Finish:
        usage = finish.usage
        if usage is None:
            usage = self._usage_from_counts = usage_in(finish, self._usage_from_counts) or self._usage_from_counts
        self._tally.add(finish)
        return self._tallies.report(usage, f"{self._response_id} {finish.response}")
