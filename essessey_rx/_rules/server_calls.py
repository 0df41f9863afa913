"""A call that the server answers stays recognisable downstream, even if a merge renames it.

Its id carries that knowledge, because the id is all that its fragments, block, result and notes have in common.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._model.chunks import STOPPED_BY_USER, Approval


class ServerCall:
    """One such call, under any of its ids."""

    sign: Callable[[str], str] | None = None  # if it needs approval: gives the approval's id for an id of the call


class ServerCallId(str):
    call: ServerCall

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)  # `sign` holds the secret


def server_call_of(id: object) -> ServerCall | None:
    return id.call if isinstance(id, ServerCallId) else None


def is_left_to_client(id: str, stop_reason: str) -> bool:
    """Whether a client may run this call, which has no result at the end of its message."""
    return stop_reason != STOPPED_BY_USER and server_call_of(id) is None


def id_of(call: ServerCall | None, text: str) -> str:
    """This text as an id of the call, or as a plain id if there is none."""
    if call is None:
        return str(text)
    id = ServerCallId(text)
    id.call = call
    return id


def for_call_id(approval: Approval, id: str) -> Approval:
    """The client will post the call under its new id, so a request is signed again."""
    call = server_call_of(approval.call_id)
    if call and call.sign and approval.approved is None and id != approval.call_id:
        approval = replace(approval, id=call.sign(id))
    return replace(approval, call_id=id)
