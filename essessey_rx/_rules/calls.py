"""Joins fragments into calls, and gives each call an id of its own."""

from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from secrets import token_hex

from .._errors import PipelineError, ProtocolError
from .._unicode import mend
from .arguments import Arguments


@dataclass(slots=True, eq=False)
class Call:
    arguments: Arguments
    given_id: str = ""
    id: str = ""  # unique; set by the time its block opens
    name: str = ""
    unsent: list[str] = field(default_factory=list)
    ended: bool = False  # the source can add no more
    opened: bool = False  # its block has started
    closed: bool = False  # and stopped
    answered: bool = False
    named_again: bool = False  # its name came once more after its JSON was whole


class Calls:
    def __init__(self, max_arguments: int, max_depth: int) -> None:
        self._limits = max_arguments, max_depth
        self._latest: dict[Hashable, Call] = {}
        self._by_key_and_id: dict[tuple[Hashable, str], Call] = {}
        self._unanswered: dict[str, deque[Call]] = {}
        self._by_id: dict[str, Call] = {}
        self._repeats: defaultdict[str, int] = defaultdict(int)

    def find(self, key: Hashable, given_id: object, given_name: object, arguments: str) -> tuple[Call, bool]:
        """The call that a fragment belongs to, and whether that is new."""
        call = self._latest.get(key)
        if call and not (given_id or given_name or call.named_again):
            return call, False
        id, name = _label("id", given_id), _label("name", given_name)
        call = self._by_key_and_id.get((key, id)) or call
        if call is None or _starts_another(call, id, name, arguments.lstrip()[:1]):
            announced = call.name if call and call.named_again else ""
            call, is_new = Call(Arguments(*self._limits), name=name or announced), True
        else:
            is_new = False
            call.named_again |= bool(name) and call.arguments.whole
            call.name = call.name or name
        if (is_new or id) and not call.given_id:
            call.given_id = id
            self._unanswered.setdefault(id, deque()).append(call)
        if id:
            self._by_key_and_id[key, id] = call
        self._latest[key] = call
        return call, is_new

    def give_id(self, call: Call) -> None:
        if not call.id:
            call.id = wanted = call.given_id or f"call_{token_hex(12)}"
            while call.id in self._by_id:
                self._repeats[wanted] += 1
                call.id = f"{wanted}_{self._repeats[wanted] + 1}"
            self._by_id[call.id] = call

    def answered_by(self, result_id: object) -> Call | None:
        """The earliest call that came with this id, or was given it, and has no result yet."""
        id = _label("id", result_id)
        waiting = self._unanswered.get(id, deque())
        while waiting and (waiting[0].answered or not waiting[0].name or waiting[0].given_id != id):
            waiting.popleft()
        call = waiting[0] if waiting else self._by_id.get(id)
        if call:
            if call.answered:
                raise ProtocolError("A tool call got a second result. Send one ToolResult for each call.")
            call.answered = True
        return call


def _starts_another(call: Call, id: str, name: str, first: str) -> bool:
    """Providers reuse keys, drop ids, repeat names, and change ids in mid-call, so no one field decides."""
    if call.ended:
        return bool(id or name)
    whole = call.arguments.whole
    if id and call.given_id and id != call.given_id:
        return whole or (bool(name) and first in ("", "{"))
    if name and call.name and name != call.name:
        if call.given_id and not whole:
            raise ProtocolError("A tool call changed its name in mid-stream. Give each call a key or id of its own.")
        return True
    return whole and first == "{" and (bool(name) or call.named_again)


def _label(what: str, value: object) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        raise PipelineError(f"A tool call's {what} must be a str, not {type(value).__name__}. Convert it.")
    return mend(value)
