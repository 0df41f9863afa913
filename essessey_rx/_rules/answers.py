"""Which calls of a stored answer still wait for the client, and what a post may say to them.

Each function takes the Turns of one answer: those between two of the user's messages.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

from .._model.chunks import ANSWERED, Approval, ProviderData, StopReason, ToolCall, ToolResult, denial_text
from .._model.events import Block
from .._model.kinds import TOOL_RESULT, TOOL_USE
from .._model.results import block_of_result
from .._model.turn import Part, Turn, answered_call_ids
from .._util.errors import ConflictError

# After any other ending, the model may go on without a new message.
FINAL_REASONS = (StopReason.END_TURN, StopReason.STOP_SEQUENCE, StopReason.REFUSAL)
_PASSED_OVER = "The user sent another message, so this call was not run."


@dataclass(slots=True)
class OpenCall:
    """A call with no result. It is `for_client` only if a run has ended by waiting for it: no other was cut off."""

    call: ToolCall
    approval: Approval | None = None
    for_client: bool = False
    has_hidden_result: bool = False


def mark_hidden_results(turn: Turn, server_ids: Collection[str]) -> None:
    """In a turn that waits for the client, a call of the server's with no result would pass for the client's."""
    if turn.stop_reason == StopReason.TOOL_USE:
        shown = answered_call_ids(turn) | {approval.call_id for approval in _approvals([turn])}
        hidden = [block for block in turn.blocks if block.id in server_ids and block.id not in shown]
        turn.parts = [*turn.parts, *(ProviderData(ANSWERED, None, block=block.index) for block in hidden)]


def open_calls(turns: list[Turn]) -> dict[str, OpenCall]:
    calls: dict[str, OpenCall] = {}
    for turn in turns:
        hidden = {data.block for data in turn.provider_data if data.kind == ANSWERED}
        for part in turn.parts:
            if isinstance(part, Approval) and part.call_id in calls:
                calls[part.call_id].approval = part
            elif isinstance(part, Block) and part.type == TOOL_USE.name and not part.is_error:
                calls[part.id] = OpenCall(
                    ToolCall(part.id, part.name, part.text), has_hidden_result=part.index in hidden
                )
            elif isinstance(part, Block) and part.type == TOOL_RESULT.name:
                calls.pop(part.id, None)
        for id, each in list(calls.items()) if turn.stop_reason and turn.error is None else ():
            if each.approval is None:
                each.for_client |= turn.stop_reason == StopReason.TOOL_USE and not each.has_hidden_result
            elif each.approval.approved is not None:
                del calls[id]  # this run has dealt with it, even if an operator has hidden the result
    return calls


def new_answers(posted: list[Turn], stored: list[Turn], *, moves_on: bool) -> Turn | None:
    """The approvals and results that are the client's to give, as a Turn that continues the stored ones.

    If the user `moves_on` with a new message, no run will answer the approved and denied calls, so that is done here.
    """
    waiting = open_calls(stored)
    approvals = _new_approvals(posted, stored, waiting)
    results = _new_results(posted, stored, waiting) + [_not_run(approval) for approval in approvals if moves_on]
    parts: list[Part] = [*approvals, *(replace(block, index=index) for index, block in enumerate(results))]
    return Turn(id=stored[-1].id, parts=parts, next_index=len(results)) if parts else None


def _new_approvals(posted: list[Turn], stored: list[Turn], waiting: dict[str, OpenCall]) -> list[Approval]:
    known, new = {approval.id: approval for approval in _approvals(stored)}, []
    for answer in _approvals(posted):
        earlier = known.get(answer.id)
        if answer.approved is None or (earlier and earlier.approved == answer.approved):
            continue
        if not earlier or earlier.approved is not None or earlier.call_id not in waiting:
            raise ConflictError("This call no longer waits for an answer. Reload the chat to see what happened.")
        known[answer.id] = replace(answer, call_id=earlier.call_id)
        new.append(known[answer.id])
    return new


def _new_results(posted: list[Turn], stored: list[Turn], waiting: dict[str, OpenCall]) -> list[Block]:
    given, earlier = results_by_id(posted), results_by_id(stored)

    def is_new(id: str) -> bool:
        """If a model uses an id again, a client either keeps both results or overwrites the first."""
        return bool(given[id]) and (len(given[id]) > len(earlier[id]) or given[id][-1].text != earlier[id][-1].text)

    return [given[id][-1] for id, each in waiting.items() if each.for_client and is_new(id)]


def _not_run(approval: Approval) -> Block:
    text = _PASSED_OVER if approval.approved else denial_text(approval.reason)
    return block_of_result(ToolResult(approval.call_id, text, True))


def _approvals(turns: list[Turn]) -> list[Approval]:
    return [part for turn in turns for part in turn.parts if isinstance(part, Approval)]


def results_by_id(turns: list[Turn]) -> defaultdict[str, list[Block]]:
    results = defaultdict(list)
    for block in (block for turn in turns for block in turn.blocks if block.type == TOOL_RESULT.name):
        results[block.id].append(block)
    return results
