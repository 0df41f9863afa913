"""Joins fragments into calls, and gives each call an id of its own."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from secrets import token_hex

from .._model.chunks import ProviderData, ToolCall
from .._util.errors import PipelineError, ProtocolError, limit_error
from .._util.unicode import fix_surrogates
from .arguments import Arguments


@dataclass(slots=True, eq=False)
class Call:
    arguments: Arguments | None  # dropped once its block has stopped, since a stream may have very many calls
    response: Hashable
    given_id: str = ""
    id: str = ""  # unique; set by the time its block opens
    name: str = ""
    unsent: list[str | ProviderData] = field(default_factory=list)
    whole: bool = False  # its JSON, so far
    incomplete: bool = False
    ended: bool = False  # the source can add no more
    opened: bool = False  # its block has started
    closed: bool = False  # and stopped
    placed: bool = False  # its result has a place in the queue, or needs none
    answered: bool = False
    named_again: bool = False  # its name came once more after its JSON was whole
    id_again: bool = False  # and its id with that
    fingerprint: int | None = None  # of its arguments, once those are dropped
    original: "Call | None" = None  # what this may only say again, which is not known until its JSON is whole

    def drop_arguments(self) -> None:
        if self.arguments and self.given_id and not self.ended:
            self.fingerprint = self.arguments.fingerprint()
        self.arguments = None

    def has_arguments_of(self, other: "Call") -> bool:
        theirs = other.arguments.fingerprint() if other.arguments else other.fingerprint
        return self.arguments is not None and self.arguments.fingerprint() == theirs


class UniqueIds:
    """An id that comes again gets a suffix."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(taken, 1)

    def take(self, wanted: str) -> str:
        id = wanted
        while id in self._uses:
            self._uses[wanted] += 1
            id = f"{wanted}_{self._uses[wanted]}"
        self._uses[id] = 1
        return id


class Calls:
    def __init__(self, max_arguments: int, max_depth: int, max_calls: int) -> None:
        self._limits, self._max_calls, self._count = (max_arguments, max_depth), max_calls, 0
        self._latest: dict[Hashable, Call] = {}
        # A stream may have very many calls, so these two hold only what `_latest` and `_by_id` cannot tell.
        self._by_key_and_id: dict[tuple[Hashable, str], Call] = {}
        self._unanswered: dict[str, list[Call]] = {}
        self._by_id: dict[str, Call] = {}
        self._ids = UniqueIds()

    def find(
        self, key: tuple[Hashable, Hashable], given_id: object, given_name: object, arguments: str
    ) -> tuple[Call, bool]:
        """The call that a fragment belongs to, and whether that is new. The key starts with the response."""
        call = self._latest.get(key)
        if call and not (given_id or given_name or call.named_again):
            return call, False
        id, name = _label("id", given_id), _label("name", given_name)
        latest = call
        if not (call and id and call.given_id == id):
            call = self._by_key_and_id.get((key, id)) or call
        if call is None or _starts_another(call, id, name, arguments.lstrip()[:1]):
            announced = call.name if call and call.named_again else ""
            self._count += 1
            if self._count > self._max_calls:
                raise limit_error("The number of tool calls", "max_calls", self._max_calls, "tool_call()")
            earlier, call, is_new = call, Call(Arguments(*self._limits), key[0], name=name or announced), True
            if earlier and earlier.whole and not earlier.ended and call.name == earlier.name:
                id = id or earlier.given_id * earlier.id_again
                call.original = earlier if id and id == earlier.given_id else None
        else:
            is_new = False
            if name and call.whole:
                call.named_again, call.id_again = True, bool(id) and id == call.given_id
            call.name = call.name or name
        if (is_new or id) and not call.given_id:
            call.given_id = id
            self._unanswered.setdefault(id, self._alone_with(id)).append(call)
        if latest and latest is not call and latest.given_id and key[1] is not ToolCall:
            self._by_key_and_id[key, latest.given_id] = latest
        if id and id != call.given_id:
            self._by_key_and_id[key, id] = call
        self._latest[key] = call
        return call, is_new

    def _alone_with(self, id: str) -> list[Call]:
        call = self._by_id.get(id)
        return [call] if call and call.given_id == id and not call.answered else []

    def take_back(self, key: tuple[Hashable, Hashable], call: Call, original: Call) -> None:
        """The call only said its original again, so it is left with no name, and is never sent."""
        call.name, call.arguments, call.ended = "", None, True
        original.named_again = original.id_again = False
        self._latest[key] = original
        self._unanswered[call.given_id].pop()

    def give_id(self, call: Call) -> None:
        if not call.id:
            call.id = self._ids.take(call.given_id or f"call_{token_hex(12)}")
            self._by_id[call.id] = call
            if self._unanswered.get(call.id) == [call]:
                del self._unanswered[call.id]

    def known_as(self, key_or_id: Hashable) -> Call | None:
        """By an id, it is the earliest call that came with it, or was given it, and has no result yet."""
        if not isinstance(key_or_id, str):
            return self._latest.get(key_or_id)
        waiting = self._unanswered.get(key_or_id, [])
        for call in waiting:
            if call.name and call.given_id == key_or_id and not call.answered:
                return call
        return self._by_id.get(key_or_id)

    def answered_by(self, result_id: object) -> Call | None:
        id = _label("id", result_id)
        if call := self.known_as(id):
            if call in (waiting := self._unanswered.get(id, [])):
                del waiting[: waiting.index(call) + 1]
                if not waiting:
                    del self._unanswered[id]
            if call.answered:
                raise ProtocolError("A tool call got a second result. Send one ToolResult for each call.")
            call.answered = True
        return call


def _starts_another(call: Call, id: str, name: str, first: str) -> bool:
    """Providers reuse keys, drop ids, repeat names, and change ids in mid-call, so no one field decides."""
    if call.ended:
        return bool(id or name)
    whole = call.whole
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
    return fix_surrogates(value)
