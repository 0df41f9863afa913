"""What a provider's reader has said: its chunks on their way, its counts, and how much it holds back."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from secrets import token_hex
from typing import Any

from ..._model.chunks import Finish, TokenUsage, ToolCallDelta
from ..._model.events import Write
from ..._util.errors import limit_error

NO_ARGUMENTS = "{}"
_MOST_WRITTEN = 1024  # calls whose fragments may take turns


class Output:
    __slots__ = (
        "_held", "_max_held", "_owner", "_placeholder", "_written",
        "called", "last", "more", "onward", "response", "sent", "usage",
    )  # fmt: skip

    def __init__(self, send: Callable[[Any], object], max_held: int, owner: str) -> None:
        self.onward = send  # for `more`, before which nothing can be waiting
        self._max_held, self._owner, self._held = max_held, owner, 0
        self.response = token_hex(8)  # keeps its calls and its usage apart from those of any other
        self.usage: TokenUsage | None = None
        self.called = False
        self.sent = 0
        self.last: Any = None
        self.more: Write | None = None  # takes the text of an item that is this one but for its text
        self._placeholder: ToolCallDelta | None = None
        self._written: dict[Hashable, str | None] = {}  # the ids of the calls that have had arguments, by key

    def send(self, chunk: Any) -> None:
        if self._placeholder:
            self.release()
        self.sent += 1
        self.last = chunk
        self.onward(chunk)

    def call(self, fragment: ToolCallDelta, *, may_stand_in: bool) -> None:
        """Some servers open a call with `{}`, and then send its real arguments. So that waits for the next chunk."""
        self.called = self.called or (bool(fragment.name) and not fragment.incomplete)
        if (held := self._placeholder) and held.key == fragment.key:
            is_same_call = fragment.id == held.id if fragment.id else not fragment.name
            is_same_call &= not held.name or fragment.name in (None, held.name)
            if is_same_call and fragment.arguments.lstrip().startswith("{"):
                self._placeholder = None
                self._written.pop(held.key, None)
                fragment.id, fragment.name = held.id, held.name or fragment.name
            elif is_same_call and not (fragment.arguments or fragment.name or fragment.incomplete):
                return
        if self._opens_arguments(fragment) and may_stand_in and fragment.arguments == NO_ARGUMENTS:
            self.release()
            self.sent += 1
            self.last = self._placeholder = fragment
        else:
            self.send(fragment)

    def _opens_arguments(self, fragment: ToolCallDelta) -> bool:
        """Further in, `{}` is the model's own, and may be in a string."""
        written, key = self._written, fragment.key
        if fragment.name and not (fragment.id and fragment.id == written.get(key)):
            written.pop(key, None)
        if key in written or not fragment.arguments:
            return False
        written[key] = fragment.id
        if len(written) > _MOST_WRITTEN:
            del written[next(iter(written))]
        return True

    def release(self) -> None:
        if held := self._placeholder:
            self._placeholder = None
            self.onward(held)

    def finish(
        self, reason: str | None, model: str | None, output_tokens: int | None = None, input_tokens: int | None = None
    ) -> None:
        if reason:
            self.release()
        self.usage = replace(self.usage or TokenUsage(), model=str(model) if model else None)
        self.sent += 1
        self.last = Finish(reason, output_tokens, input_tokens, usage=self.usage, response=self.response)
        self.onward(self.last)

    def next_response(self) -> None:
        self.release()
        self._written.clear()
        self.response, self.usage = token_hex(8), None

    def key_of(self, call: Hashable) -> Hashable:
        return self.response, call

    def hold(self, size: int, what: str) -> None:
        self._held += size
        if self._held > self._max_held:
            raise limit_error(what, "max_held", self._max_held, self._owner)
