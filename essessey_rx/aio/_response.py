"""One response of the model in `tool_rounds()`, which is both forwarded as chunks and recorded as a Turn."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .._engine.pipeline import Operator
from .._engine.plan import Step
from .._formats.table import is_bound_thinking, needs_its_reasoning
from .._model.chunks import Approval, Finish, ProviderData, ToolCall, ToolCallDelta, ToolResult
from .._model.events import ContentBlockDelta, ContentBlockStart, ContentBlockStop, MessageEvent
from .._model.kinds import THINKING, TOOL_RESULT, TOOL_USE
from .._model.turn import Turn
from .._model.usage import TallyGroup
from .._operators.tools import LIMITS_DOWNSTREAM, ToolStage
from .._rules.calls import UniqueIds
from .._rules.server_calls import ServerCall, id_of
from .._rules.thinking_binding import Prefix
from .._util.errors import PipelineError
from ._turn_builder import TurnBuilder


@dataclass(slots=True)
class _ProviderExecuted:
    """Hides a chunk from ToolStage, so that it passes unchanged."""

    chunk: ToolCall | ToolResult


class _CallJoiner(ToolStage):
    """Makes blocks of the calls that we must answer, so that each has its id before the client sees it."""

    def handle(self, item: Any) -> None:
        is_provider_executed = isinstance(item, ToolCall | ToolResult) and item.provider_executed
        super().handle(_ProviderExecuted(item) if is_provider_executed else item)


join_calls: Operator[Any] = Operator(Step("tool_call", lambda out: _CallJoiner(LIMITS_DOWNSTREAM.get(), out)))


class ResponseRecorder:
    """Takes the output of `join_calls`. `tallies` has the counts of all rounds so far."""

    def __init__(self, tallies: TallyGroup, ids: UniqueIds, prefix: Prefix, is_clients: Callable[[str], bool]) -> None:
        self._tallies, self._ids, self._prefix = tallies, ids, prefix
        self._is_clients = is_clients  # of a tool's name
        self.client_ids: dict[str, str] = {}  # by the model's id, which an earlier round may have used
        self.stop_sequence: str | None = None
        self._stream = object()  # its key in `tallies`
        self._builder = TurnBuilder(on_block=prefix.add)
        self._transcript, self._push = self._builder.transcript, self._builder.add

    def record(self, item: Any) -> Any:
        """Return the chunk to forward, if there is one."""
        if isinstance(item, Approval) or (isinstance(item, ContentBlockStart) and item.type == TOOL_RESULT.name):
            given = "an Approval" if isinstance(item, Approval) else "a ToolResult"
            raise PipelineError(
                f"ask() gave {given}, but tool_rounds answers the calls itself. "
                "Do not nest it, or any other agent loop, in ask(): give one loop all the tools."
            )
        if isinstance(item, MessageEvent) or (isinstance(item, ContentBlockStart) and item.type != TOOL_USE.name):
            raise PipelineError(
                "ask() must give the model's chunks alone. Put blocks() and message() after the rounds."
            )
        if isinstance(item, ContentBlockStart):
            self._push(ToolCallDelta(item.index, "", item.id, item.name))
            server_call = None if self._is_clients(item.name) else ServerCall()
            self.client_ids[item.id] = id_of(server_call, self._ids.take(item.id))
            return ToolCallDelta((self, item.index), "", self.client_ids[item.id], item.name)
        if isinstance(item, ContentBlockDelta):
            self._push(ToolCallDelta(item.index, item.text))
            return ToolCallDelta((self, item.index), item.text)
        if isinstance(item, ContentBlockStop):
            self._push(ToolCallDelta(item.index, incomplete=item.incomplete))
            return ToolCallDelta((self, item.index), incomplete=True) if item.incomplete else None
        self._push(item := item.chunk if isinstance(item, _ProviderExecuted) else item)
        if isinstance(item, Finish):
            self.stop_sequence = item.stop_sequence or self.stop_sequence
            return self._tallies.report(self._stream, item)
        if isinstance(item, ProviderData) and isinstance(item.call, str):
            return replace(item, call=self.client_ids.get(item.call))
        if isinstance(item, ProviderData) and is_bound_thinking(item):
            return self._bind(item)
        return item

    def turn(self) -> Turn:
        self._builder.end()
        return self._transcript.turn()

    def call_data(self) -> dict[str, list[ProviderData]]:
        """What the provider needs back with each call, by the client's id, even if all else of the response is lost."""
        turn, by_call = self.said_so_far(), defaultdict(list)
        ids: dict[int | None, str] = {block.index: block.id for block in turn.blocks if block.type == TOOL_USE.name}
        for data in turn.provider_data:
            if data.block in ids and not needs_its_reasoning(data):
                by_call[ids[data.block]].append(data)
        return by_call

    def said_so_far(self) -> Turn:
        """With the calls under the ids that the client has."""
        turn = self._transcript.turn()
        blocks = [
            replace(block, id=str(self.client_ids.get(block.id, block.id))) if block.type == TOOL_USE.name else block
            for block in turn.blocks
        ]
        return Turn(parts=replace(turn, blocks=blocks).parts)

    def _bind(self, signature: ProviderData) -> ProviderData:
        block = self._transcript.open
        thinking = self._transcript.text.getvalue() if block and block.type == THINKING.name else ""
        return self._prefix.bind(signature, block.index if block else None, thinking)
