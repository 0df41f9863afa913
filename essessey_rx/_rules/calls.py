"""Decides which tool call a fragment or a result belongs to, and gives each call a unique id."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from secrets import token_hex

from .._model.chunks import ProviderData, ToolCall
from .._util.errors import PipelineError, ProtocolError, limit_error
from .._util.unicode import fix_surrogates
from .arguments import ArgumentsScanner, fingerprint_of
from .server_calls import ServerCall, id_of, server_call_of

MADE_UP_ID = re.compile(r"call_[0-9a-f]{24}(_\d+)?")  # what `made_up_id` gives, with any suffix from UniqueIds


def made_up_id(hex_digits: str) -> str:
    return f"call_{hex_digits[:24]}"


@dataclass(slots=True, eq=False)
class Call:
    arguments: ArgumentsScanner | None  # dropped once its block has stopped, since a stream may have very many calls
    response: Hashable
    given_id: str = ""  # as the source sent it
    id: str = ""  # unique; set by the time its block opens
    name: str = ""
    unsent: list[str | ProviderData] = field(default_factory=list)
    json_complete: bool = False  # so far; the model may still add to it
    cancelled: bool = False  # the source marked it `incomplete`, so it must not run
    ended: bool = False  # the source can add no more
    opened: bool = False  # its block has started
    closed: bool = False  # its block has stopped
    has_result_slot: bool = False  # also set if no result will come
    answered: bool = False
    name_repeated: bool = False  # its name came again after its JSON was complete
    id_repeated: bool = False  # and its id came with that name
    fingerprint: int | None = None  # of its arguments, once those are dropped or may have come again
    may_duplicate: "Call | None" = None  # an earlier call that this may repeat; known once its JSON is complete

    def drop_arguments(self) -> None:
        if self.arguments and not self.ended:
            self.fingerprint = self.arguments.fingerprint()
        self.arguments = None

    def is_repeated_by(self, text: str) -> bool:
        """Whether a fragment only gives the finished arguments again, as some servers do at a call's end."""
        if self.ended or not text.lstrip().startswith("{"):
            return False
        if self.fingerprint is None and self.arguments:
            self.fingerprint = self.arguments.fingerprint()
        return fingerprint_of(text) == self.fingerprint

    def has_same_arguments(self, other: "Call") -> bool:
        other_fingerprint = other.arguments.fingerprint() if other.arguments else other.fingerprint
        return self.arguments is not None and self.arguments.fingerprint() == other_fingerprint


class UniqueIds:
    """An id that is already in use gets a suffix."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(taken, 1)

    def take(self, wanted: str) -> str:
        id = wanted
        while id in self._uses:
            self._uses[wanted] += 1
            id = f"{wanted}_{self._uses[wanted]}"
        self._uses[id] = 1
        return id_of(server_call_of(wanted), id)


class CallRegistry:
    def __init__(self, max_arguments: int, max_depth: int, max_calls: int) -> None:
        self._limits, self._max_calls, self._count = (max_arguments, max_depth), max_calls, 0
        self._latest: dict[Hashable, Call] = {}
        # A stream may have very many calls, so these two hold only what `_latest` and `_by_id` cannot tell.
        self._by_key_and_id: dict[tuple[Hashable, str], Call] = {}
        self._unanswered: dict[str, list[Call]] = {}
        self._by_id: dict[str, Call] = {}
        self._by_server_call: dict[ServerCall | None, Call] = {}
        self._ids = UniqueIds()

    def find(
        self, key: tuple[Hashable, Hashable], given_id: object, given_name: object, arguments: str
    ) -> tuple[Call, bool]:
        """The call that a fragment belongs to, and whether that is new. The key starts with the response."""
        call = self._latest.get(key)
        if call and not (given_id or given_name or call.name_repeated):
            return call, False
        id, name = _checked_str("id", given_id), _checked_str("name", given_name)
        latest = call
        if not (call and id and call.given_id == id):
            call = self._by_key_and_id.get((key, id)) or call
        if call is None or _starts_new_call(call, id, name, arguments.lstrip()[:1]):
            repeated_name = call.name if call and call.name_repeated else ""
            self._count += 1
            if self._count > self._max_calls:
                raise limit_error("The number of tool calls", "max_calls", self._max_calls, "tool_call()")
            earlier, is_new = call, True
            call = Call(ArgumentsScanner(*self._limits), key[0], name=name or repeated_name)
            if earlier and earlier.json_complete and not earlier.ended and call.name == earlier.name:
                id = id or (earlier.given_id if earlier.id_repeated else "")
                call.may_duplicate = earlier if id and id == earlier.given_id else None
        else:
            is_new = False
            if name and call.json_complete:
                call.name_repeated, call.id_repeated = True, bool(id) and id == call.given_id
            call.name = call.name or name
        if (is_new or id) and not call.given_id:
            call.given_id = id
            self._unanswered.setdefault(id, self._unanswered_by_id(id)).append(call)
        # Whole ToolCalls all have the class as their key, and get no later fragments.
        if latest and latest is not call and latest.given_id and key[1] is not ToolCall:
            self._by_key_and_id[key, latest.given_id] = latest
        if id and id != call.given_id:
            self._by_key_and_id[key, id] = call
        self._latest[key] = call
        return call, is_new

    def _unanswered_by_id(self, id: str) -> list[Call]:
        call = self._by_id.get(id)
        return [call] if call and call.given_id == id and not call.answered else []

    def drop_duplicate(self, key: tuple[Hashable, Hashable], call: Call, original: Call) -> None:
        """The call only repeated `original`. It loses its name, which keeps it from being sent."""
        call.name, call.arguments, call.ended = "", None, True
        original.name_repeated = original.id_repeated = False
        self._latest[key] = original
        self._unanswered[call.given_id].pop()

    def assign_id(self, call: Call) -> None:
        if not call.id:
            call.id = self._ids.take(call.given_id or made_up_id(token_hex(12)))
            self._by_id[call.id] = call
            if server_call := server_call_of(call.id):
                self._by_server_call[server_call] = call
            if self._unanswered.get(call.id) == [call]:
                del self._unanswered[call.id]

    def lookup(self, key_or_id: Hashable) -> Call | None:
        """For an id, prefer the earliest unanswered call that came with it, since providers reuse ids."""
        if not isinstance(key_or_id, str):
            return self._latest.get(key_or_id)
        if (server_call := server_call_of(key_or_id)) in self._by_server_call:
            return self._by_server_call[server_call]
        waiting = self._unanswered.get(key_or_id, [])
        for call in waiting:
            if call.name and call.given_id == key_or_id and not call.answered:
                return call
        return self._by_id.get(key_or_id)

    def mark_answered(self, result_id: object) -> Call | None:
        id = _checked_str("id", result_id)
        if call := self.lookup(id):
            if call in (waiting := self._unanswered.get(id, [])):
                del waiting[: waiting.index(call) + 1]
                if not waiting:
                    del self._unanswered[id]
            if call.answered:
                raise ProtocolError("A tool call got a second result. Send one ToolResult for each call.")
            call.answered = True
        return call


def _starts_new_call(call: Call, id: str, name: str, first_char: str) -> bool:
    """Providers reuse keys, drop ids, repeat names, and change ids in mid-call, so no one field decides."""
    if call.ended:
        return bool(id or name)
    if id and call.given_id and id != call.given_id:
        return call.json_complete or (bool(name) and first_char in ("", "{"))
    if name and call.name and name != call.name:
        if call.given_id and not call.json_complete:
            raise ProtocolError("A tool call changed its name in mid-stream. Give each call a key or id of its own.")
        return True
    return call.json_complete and first_char == "{" and (bool(name) or call.name_repeated)


def _checked_str(field_name: str, value: object) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        raise PipelineError(f"A tool call's {field_name} must be a str, not {type(value).__name__}. Convert it.")
    return fix_surrogates(value)
