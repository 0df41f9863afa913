"""The calls that an earlier run has left without a result, and which approvals of them can be believed."""

from typing import NamedTuple

from .._model.chunks import INTERRUPTED, NOT_RUN, Approval, ToolCall
from .._model.conversation import Chat, HeldChat, last_turns
from .._model.turn import Turn
from .._rules.answers import open_calls
from .._rules.original import with_originals
from ._approvals import unanswered_calls


class ResumedCall(NamedTuple):
    call: ToolCall
    approval: Approval | None
    why_not_run: str = NOT_RUN  # what the model is told if it is the server's, and has no approval


def resumed_calls(chat: Chat, secret: bytes | None) -> list[ResumedCall]:
    if isinstance(chat, HeldChat):
        return _stored_calls(chat)
    turns = last_turns(chat.history)[-1:]
    return [ResumedCall(*each) for turn in turns for each in unanswered_calls(turn, secret)]


def _stored_calls(chat: HeldChat) -> list[ResumedCall]:
    """Under a claim, each tool that began has a result. Without one, we only know that of those approved just now."""
    turns = last_turns(chat.history)
    said = open_calls(with_originals(turns))  # with the model's own arguments, and none whose result was hidden
    added = {part.id for item in chat.added if isinstance(item, Turn) for part in item.parts if type(part) is Approval}
    calls = []
    for id, each in open_calls(turns).items():
        if id not in said:
            continue
        call, approval = said[id].call, each.approval
        may_have_run = not chat.claim and (approval is None or (approval.approved and approval.id not in added))
        is_spent = may_have_run or each.has_hidden_result
        calls.append(ResumedCall(call, None, INTERRUPTED) if is_spent else ResumedCall(call, approval))
    return calls
