"""The tools that a run has started, and how those that its Turn lacks are added to it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeGuard

from .._model.chunks import INTERRUPTED, ProviderData, ToolCall, ToolResult, arguments_text
from .._model.events import Block
from .._model.kinds import TOOL_USE
from .._model.results import block_of_result
from .._model.turn import Part, Turn, answered_call_ids
from .calls import UniqueIds
from .server_calls import ServerCall, server_call_of


@dataclass(slots=True)
class ToolRun:
    call: ToolCall  # its id is plain if the call is in an earlier turn
    data: list[ProviderData]  # the call's, such as its signature
    result: ToolResult | None = None

    def ended(self) -> "ToolRun":
        return self if self.result else replace(self, result=ToolResult(self.call.id, INTERRUPTED, True))


@dataclass(slots=True)
class ToolLog:
    """Those of one `tool_rounds`. If all its chunks were delivered, an operator has dropped the missing on purpose."""

    source: object
    rounds: list[list[ToolRun]] = field(default_factory=list)
    # Each response of the model and each result, as they are before any operator. They are built only if stored.
    original: list[Callable[[], Turn]] = field(default_factory=list)
    is_delivered: bool = False
    has_failed: bool = False


def add_missing_runs(turn: Turn, rounds: Iterable[list[ToolRun]], sent_ids: Mapping[ServerCall, str]) -> None:
    """`sent_ids` has the id under which each call reached the Turn."""
    completion = _Completion(turn, sent_ids)
    for runs in rounds:
        ids = [completion.add_call(run.call, run.data) for run in runs]
        for run, id in zip(runs, ids, strict=True):
            if run.result:
                completion.add_result(replace(run.result, id=id))
    turn.parts = completion.parts


class _Completion:
    def __init__(self, turn: Turn, sent_ids: Mapping[ServerCall, str]) -> None:
        self._turn, self._sent_ids, self.parts = turn, sent_ids, turn.parts
        self._calls = {part.id: (position, part) for position, part in enumerate(self.parts) if _is_call(part)}
        known = set(sent_ids.values())
        self._unclaimed = {id: block for id, (_, block) in self._calls.items() if id not in known}
        self._ids, self._answered = UniqueIds(self._calls), answered_call_ids(turn)
        self._kinds = {(data.block, data.kind) for data in turn.provider_data}

    def add_call(self, call: ToolCall, data: list[ProviderData]) -> str:
        """Return its id on the Turn."""
        if (server_call := server_call_of(call.id)) is None:
            return call.id
        arguments = arguments_text(call.arguments)
        id = self._sent_ids.get(server_call) or self._claim_copy(call, arguments)
        if id is None or id not in self._calls:
            id = self._ids.take(str(call.id))
            self._append(block := Block(0, TOOL_USE.name, arguments, id, call.name))
        else:  # the ending may have cut its block short, or called it off
            position, block = self._calls[id]
            text = arguments if arguments.startswith(block.text) else block.text
            self.parts[position] = replace(block, text=text, is_error=False)
        self.parts += [replace(each, block=block.index) for each in data if (block.index, each.kind) not in self._kinds]
        return id

    def add_result(self, result: ToolResult) -> None:
        if result.id not in self._answered:
            self._append(block := block_of_result(result))
            self.parts += [replace(result.native, block=block.index)] if result.native else []

    def _claim_copy(self, call: ToolCall, arguments: str) -> str | None:
        """An operator of the user's may have given the call a plain id."""
        for id, block in self._unclaimed.items():
            if block.name == call.name and (id == call.id or block.text == arguments):
                return self._unclaimed.pop(id).id
        return None

    def _append(self, block: Block) -> None:
        block.index, self._turn.next_index = self._turn.next_index, self._turn.next_index + 1
        self.parts.append(block)


def _is_call(part: Part) -> TypeGuard[Block]:
    return isinstance(part, Block) and part.type == TOOL_USE.name
