"""Where a provider's chunks go, and the state of its response: its usage, its calls, and how much it buffers."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from secrets import token_hex
from typing import Any

from ..._model.chunks import Finish, ProviderData, TokenUsage, ToolCallDelta
from ..._rules.journal import Journal, current_journal
from ..._util.errors import limit_error
from .call_ids import OWN_ID, SAFE_ID

NO_ARGUMENTS = "{}"
_MAX_TRACKED_CALLS = 1024  # how many calls may have their fragments interleaved
_MAX_PLACEHOLDER_DATA = 2  # the mark of its id, and its extra fields


class ProviderOutput:
    def __init__(self, send: Callable[[Any], object], max_held: int, operator: str) -> None:
        self._downstream, self._max_held, self._operator, self._held = send, max_held, operator, 0
        self.response = token_hex(8)  # keeps its calls and its usage apart from those of any other
        self._usage_key = self.response
        self._first_other_usage: TokenUsage | None = None
        self.usage: TokenUsage | None = None
        self._journal: Journal | None = None  # while it holds this response's usage
        self.has_pending_calls = False
        self.count = 0  # of chunks
        self.shortcut: tuple[Any, ...] | None = None  # the fields of the Shortcut of the item that is being read
        self._last_call: tuple[Hashable, str | None] | None = None  # its key and id
        self._last_call_is_empty = False
        self._odd_id: tuple[Hashable, str] | None = None  # with its call's key
        self._marked_id: tuple[Hashable, str] | None = None
        self._placeholder: ToolCallDelta | None = None
        self._placeholder_data: list[ProviderData] = []  # of its call, which must not get ahead of it
        self._ids_with_arguments: dict[Hashable, str | None] = {}  # of the calls that have had some, by key

    def send(self, chunk: Any) -> None:
        if self._placeholder:
            self.flush_placeholder()
        self.count += 1
        self._downstream(chunk)

    def send_call_data(self, key: Hashable, data: ProviderData) -> None:
        data = replace(data, call=(self.response, key))
        if self._placeholder and self._placeholder.key == key and len(self._placeholder_data) < _MAX_PLACEHOLDER_DATA:
            self._placeholder_data.append(data)
        else:
            self.send(data)

    def send_call(self, fragment: ToolCallDelta, *, may_be_placeholder: bool) -> None:
        """Some servers open a call with `{}`, and then send its real arguments. So a `{}` waits for the next chunk."""
        has_begun = fragment.key in self._ids_with_arguments and not (self._placeholder or self._last_call_is_empty)
        if has_begun and not fragment.name:  # as most fragments are
            self.send(fragment)
            return
        self.has_pending_calls |= bool(fragment.name) and not fragment.incomplete
        if fragment.name and (fragment.key, fragment.id) != self._last_call:
            self._last_call, self._last_call_is_empty = (fragment.key, fragment.id), True
        if self._last_call_is_empty and self._last_call and fragment.key == self._last_call[0]:
            self._last_call_is_empty = not (fragment.arguments or fragment.incomplete)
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
            self._placeholder = fragment
        else:
            self.send(fragment)
            self._flush_placeholder_data()

    def mark_own_id(self, fragment: ToolCallDelta, format: str) -> None:
        """Say who made an id that a request's writer would otherwise replace. A call has no block until it is named."""
        if fragment.id and not SAFE_ID.fullmatch(fragment.id):
            self._odd_id = fragment.key, fragment.id
        if fragment.name and self._odd_id and self._odd_id[0] == fragment.key and self._odd_id != self._marked_id:
            self._marked_id = self._odd_id
            self.send_call_data(fragment.key, ProviderData(OWN_ID, True, format=format))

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
            self._flush_placeholder_data()

    def _flush_placeholder_data(self) -> None:
        while self._placeholder_data:
            self._downstream(self._placeholder_data.pop(0))

    def begin(self, model: str | None) -> None:
        """A response is billed even if it is stopped before any count. Until it sends a usage, the Journal has one."""
        (journal := current_journal()).latest_response = self.response
        if self.usage is None:
            usage, self._journal = TokenUsage(model=str(model) if model else None, partial=True), journal
            journal.withheld_usage[self.response] = lambda: [usage]

    def _take_back_usage(self) -> None:
        if self._journal and not self._journal.is_over:  # or else no later usage will reach the Turn
            del self._journal.withheld_usage[self.response]
        self._journal = None

    def send_finish(
        self, reason: str | None, model: str | None, output_tokens: int | None = None, input_tokens: int | None = None
    ) -> None:
        if reason:
            self.flush_placeholder()
            if self._first_other_usage:  # it has the key that the calls have, and they must end too
                self.send(Finish(reason, usage=self._first_other_usage, response=self.response))
        self._take_back_usage()
        usage, model = self.usage or TokenUsage(partial=True), str(model) if model else None
        if usage.model != model or (usage.partial and reason):
            usage = replace(usage, model=model, partial=usage.partial and not reason)
        self.usage = usage
        self.count += 1
        self._downstream(Finish(reason, output_tokens, input_tokens, usage=self.usage, response=self._usage_key))

    def send_other_usage(self, usage: TokenUsage) -> None:
        """Of another model that worked on this response. Send the response's own again afterwards.

        A Turn's model is that of its last usage, so this takes the place of the response's own, which moves behind it.
        """
        self.send(Finish(usage=usage, response=self._usage_key))
        self._usage_key, self._first_other_usage = token_hex(8), self._first_other_usage or usage

    def cut_off_calls(self) -> None:
        """Cancel a call that was cut off before its arguments, or a later response's ending would give it `{}`."""
        self.has_pending_calls = False
        if self._last_call and self._last_call_is_empty:
            self.send(ToolCallDelta(self._last_call[0], incomplete=True, response=self.response))

    def next_response(self, model: str | None) -> None:
        self.flush_placeholder()
        self._take_back_usage()
        if self.usage and self.usage.partial:  # its last count came ahead of its stop reason
            self.usage = replace(self.usage, partial=False)
            self.send_finish(None, self.usage.model)
        self._last_call = self._odd_id = self._marked_id = None
        self._ids_with_arguments.clear()
        self.response = self._usage_key = token_hex(8)
        self.usage = self._first_other_usage = None
        self.begin(model)

    def hold(self, size: int, what: str) -> None:
        self._held += size
        if self._held > self._max_held:
            raise limit_error(what, "max_held", self._max_held, self._operator)

    def disconnect(self) -> None:
        """A provider and its helpers refer to one another, and that cycle must not keep the whole run in memory."""
        self._downstream, self.shortcut = lambda chunk: None, None
