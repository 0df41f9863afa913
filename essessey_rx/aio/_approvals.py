"""Signs and verifies tool approvals, so that the server need not store them.

An approval's id is an HMAC of the call's id, name and arguments. A client can neither forge one nor move it to another
call.

JavaScript rounds large numbers, and the tool must not get those. So a call that has any gets a longer id: an HMAC by
which the rounded call is found, then the usual one, then the exact numbers.
"""

import hmac
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .._model.chunks import Approval, ToolCall, is_runnable
from .._model.turn import Turn, answered_call_ids
from .._rules.server_calls import server_call_of
from .._util.errors import ProtocolError
from .._util.unicode import fix_surrogates

_EXACT, _ROUNDED = "essessey_rx approval", "essessey_rx rounded call"
_SEPARATOR = "_"


def approval_request(secret: bytes, call: ToolCall) -> Approval:
    if server_call := server_call_of(call.id):
        unnamed = replace(call, id="")  # its id refers to `server_call`, which would make a cycle
        server_call.sign = lambda id: approval_id(secret, replace(unnamed, id=id))
    return Approval(approval_id(secret, call), call.id)


def approval_id(secret: bytes, call: ToolCall) -> str:
    call, numbers = _with_whole_characters(call), list[float]()
    _map_numbers(call.input, numbers.append)
    large = [repr(number) for number in numbers if _is_large(number)]
    exact = _sign(secret, _EXACT, call)
    return _SEPARATOR.join([_sign(secret, _ROUNDED, call), exact, *large]) if large else exact


def unanswered_calls(turn: Turn, secret: bytes | None) -> list[tuple[ToolCall, Approval | None]]:
    """The calls of a posted turn that have no result. Where a signature is valid: the call as signed, and its approval.

    An approval or a denial that matches no call raises ProtocolError, before any tool runs.
    """
    answered = answered_call_ids(turn)
    approvals = [note for note in turn.parts if isinstance(note, Approval) and note.call_id not in answered]
    posted = {note.id.partition(_SEPARATOR)[0]: note for note in approvals}
    calls: list[tuple[ToolCall, Approval | None]] = []
    for call in turn.tool_calls:
        if call.id not in answered:
            answered.add(call.id)  # so that a call posted twice runs once
            found = _take_approval(secret, call, posted) if secret and posted else None
            calls.append(found or (call, None))
    if any(note.approved is not None for note in posted.values()):
        raise ProtocolError(
            "An approval does not fit any call of the last turn, so nothing was run. "
            "Post the call and its approval id unchanged, and give every worker the same secret."
        )
    return calls


def _take_approval(secret: bytes, call: ToolCall, posted: dict[str, Approval]) -> tuple[ToolCall, Approval] | None:
    # A dict compares hashes first, so a lookup's timing does not reveal how close a guess was.
    if not is_runnable(str(call.arguments)):
        return None
    mended = _with_whole_characters(call)
    for each in call, mended:  # 0.2 signed half a character as it was
        if (key := _sign(secret, _EXACT, each)) in posted and posted[key].id == key:
            return each, posted.pop(key)
    if approval := posted.get(key := _sign(secret, _ROUNDED, mended)):
        with suppress(ValueError, RecursionError):
            restored = _with_large_numbers(mended, iter(approval.id.split(_SEPARATOR)[2:]))
            if hmac.compare_digest(approval_id(secret, restored).encode(), approval.id.encode()):
                return restored, posted.pop(key)
    return None


def _sign(secret: bytes, purpose: str, call: ToolCall) -> str:
    def normalize(number: float) -> float:
        """A JavaScript client posts 2.0 back as 2, and the signature must still match."""
        number = float(number) if purpose == _ROUNDED and _is_large(number) else number
        return int(number) if isinstance(number, float) and number.is_integer() else number

    message = json.dumps([purpose, call.id, call.name, _map_numbers(call.input, normalize)], sort_keys=True)
    return hmac.new(secret, message.encode(), "sha256").hexdigest()


def _with_whole_characters(call: ToolCall) -> ToolCall:
    """Half a surrogate pair comes back from a client as U+FFFD."""
    arguments = _map_numbers(call.input, lambda number: number)  # which refuses what is nested too deeply
    text = json.dumps(arguments, ensure_ascii=False)
    return call if (mended := fix_surrogates(text)) == text else replace(call, arguments=mended)


def _with_large_numbers(call: ToolCall, numbers: Iterator[str]) -> ToolCall:
    exact = _map_numbers(call.input, lambda number: json.loads(next(numbers, "")) if _is_large(number) else number)
    return replace(call, arguments=json.dumps(exact, ensure_ascii=False))


def _is_large(number: float) -> bool:
    return 2**53 <= abs(number) < 1e308


def _map_numbers(arguments: dict[str, Any], convert: Callable[[Any], Any]) -> Any:
    """Numbers are visited in the order of their keys' names, since JavaScript may change that of an object."""

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return value | {name: walk(value[name]) for name in sorted(value)}
        if isinstance(value, list):
            return [walk(element) for element in value]
        return convert(value) if type(value) in (int, float) else value

    try:
        return walk(arguments)
    except RecursionError:
        raise ProtocolError("A call's arguments are nested too deeply to be approved, so nothing was run.") from None
