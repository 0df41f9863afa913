"""Signs and verifies tool approvals, so that the server need not store them.

An approval's id is an HMAC of the call's id, name and arguments. A client can neither forge one nor move it to another
call.
"""

import hmac
import json
from typing import Any

from .._model.chunks import Approval, ToolCall, is_runnable
from .._model.turn import Turn, answered_call_ids
from .._util.errors import ProtocolError


def approval_id(secret: bytes, call: ToolCall) -> str:
    try:
        arguments = _normalize_numbers(call.input)
    except RecursionError:
        raise ProtocolError("A call's arguments are nested too deeply to be approved, so nothing was run.") from None
    message = json.dumps(["essessey_rx approval", call.id, call.name, arguments], sort_keys=True)
    return hmac.new(secret, message.encode(), "sha256").hexdigest()


def _normalize_numbers(value: Any) -> Any:
    """A JavaScript client posts 2.0 back as 2, and the signature must still match."""
    if isinstance(value, dict):
        return {name: _normalize_numbers(field) for name, field in value.items()}
    if isinstance(value, list):
        return [_normalize_numbers(element) for element in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def unanswered_calls(turn: Turn, secret: bytes | None) -> list[tuple[ToolCall, Approval | None]]:
    """The calls of a posted turn that have no result, each with its approval if the signature is valid.

    An approval or a denial that matches no call raises ProtocolError, before any tool runs.
    """
    answered = answered_call_ids(turn)
    posted = {note.id: note for note in turn.parts if isinstance(note, Approval) and note.call_id not in answered}
    calls: list[tuple[ToolCall, Approval | None]] = []
    for call in turn.tool_calls:
        if call.id not in answered:
            answered.add(call.id)  # so that a call posted twice runs once
            valid_id = approval_id(secret, call) if secret and posted and is_runnable(str(call.arguments)) else None
            # A dict compares hashes first, so the lookup's timing does not reveal how close a guess was.
            calls.append((call, posted.pop(valid_id, None) if valid_id else None))
    if any(note.approved is not None for note in posted.values()):
        raise ProtocolError(
            "An approval does not fit any call of the last turn, so nothing was run. "
            "Post the call and its approval id unchanged, and give every worker the same secret."
        )
    return calls
