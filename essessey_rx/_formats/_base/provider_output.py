"""Where a provider's chunks go, and the state of its response: its usage, its calls, and how much it buffers."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from secrets import token_hex
from typing import Any

from ..._model.chunks import Finish, TokenUsage, ToolCallDelta
from ..._util.errors import limit_error

NO_ARGUMENTS = "{}"
_MAX_TRACKED_CALLS = 1024  # how many calls may have their fragments interleaved


class ProviderOutput:
    def __init__(self, send: Callable[[Any], object], max_held: int, operator: str) -> None:
        self._downstream, self._max_held, self._operator, self._held = send, max_held, operator, 0
        self.response = token_hex(8)  # keeps its calls and its usage apart from those of any other
        self.usage: TokenUsage | None = None
        self.has_pending_calls = False
        self.count = 0  # of chunks
        self.last_chunk: Any = None
        self._placeholder: ToolCallDelta | None = None
        self._ids_with_arguments: dict[Hashable, str | None] = {}  # of the calls that have had some, by key

    def send(self, chunk: Any) -> None:
        if self._placeholder:
            self.flush_placeholder()
        self.count += 1
        self.last_chunk = chunk
        self._downstream(chunk)

    def send_call(self, fragment: ToolCallDelta, *, may_be_placeholder: bool) -> None:
        """Some servers open a call with `{}`, and then send its real arguments. So a `{}` waits for the next chunk."""
        self.has_pending_calls |= bool(fragment.name) and not fragment.incomplete
        if (placeholder := self._placeholder) and placeholder.key == fragment.key:
            is_same_call = fragment.id == placeholder.id if fragment.id else not fragment.name
            is_same_call &= not placeholder.name or fragment.name in (None, placeholder.name)
            if is_same_call and fragment.arguments.lstrip().startswith("{"):
                self._placeholder = None
                self._ids_with_arguments.pop(placeholder.key, None)
                fragment.id, fragment.name = placeholder.id, placeholder.name or fragment.name
            elif is_same_call and not (fragment.arguments or fragment.name or fragment.incomplete):
                return
        if self._track_first_arguments(fragment) and may_be_placeholder and fragment.arguments == NO_ARGUMENTS:
            self.flush_placeholder()
            self.count += 1
            self.last_chunk = self._placeholder = fragment
        else:
            self.send(fragment)

    def _track_first_arguments(self, fragment: ToolCallDelta) -> bool:
        """Returns whether these are the call's first arguments. A later `{}` is the model's own text."""
        ids, key = self._ids_with_arguments, fragment.key
        if fragment.name and not (fragment.id and fragment.id == ids.get(key)):
            ids.pop(key, None)
        if key in ids or not fragment.arguments:
            return False
        ids[key] = fragment.id
        if len(ids) > _MAX_TRACKED_CALLS:
            del ids[next(iter(ids))]
        return True

    def flush_placeholder(self) -> None:
        if placeholder := self._placeholder:
            self._placeholder = None
            self._downstream(placeholder)

    def send_finish(
        self, reason: str | None, model: str | None, output_tokens: int | None = None, input_tokens: int | None = None
    ) -> None:
        if reason:
            self.flush_placeholder()
        self.usage = replace(self.usage or TokenUsage(), model=str(model) if model else None)
        self.count += 1
        self.last_chunk = Finish(reason, output_tokens, input_tokens, usage=self.usage, response=self.response)
        self._downstream(self.last_chunk)

    def next_response(self) -> None:
        self.flush_placeholder()
        self._ids_with_arguments.clear()
        self.response, self.usage = token_hex(8), None

    def hold(self, size: int, what: str) -> None:
        self._held += size
        if self._held > self._max_held:
            raise limit_error(what, "max_held", self._max_held, self._operator)

    def disconnect(self) -> None:
        """A provider and its helpers refer to one another, and that cycle must not keep the whole run in memory."""
        self._downstream, self.last_chunk = lambda chunk: None, None
