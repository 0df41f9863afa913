"""Tells apart a repeated start, the next response, and a second message that begins before the first has ended."""

from collections.abc import Hashable

from ..._model.chunks import CUT_OFF_REASONS
from .provider import Provider
from .provider_errors import second_message_error

_NO_BLOCK = object()


class MessageTracker:
    """For a format that marks the start of a message and of each block."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._id: object = None
        self._first_block = _NO_BLOCK
        self._start_was_repeated = False
        # The key of a call that stopped with no arguments. Only a later block shows that it was not cut off.
        self.empty_call: Hashable = None

    @property
    def has_blocks(self) -> bool:
        return self._first_block is not _NO_BLOCK

    def start(self, id: object) -> bool:
        """Returns whether it follows a finished response. Raises if it would replace one that is under way."""
        provider, is_same = self._provider, bool(id) and id == self._id
        is_next = bool(provider.stop_reason) and not is_same
        if is_next:
            self._finish_empty_call(incomplete=provider.stop_reason in CUT_OFF_REASONS)
            provider.next_response()
        if provider.stop_reason or not self.has_blocks:
            self._id, self._first_block, self._start_was_repeated, provider.stop_reason = id, _NO_BLOCK, False, None
        elif is_same:
            self._start_was_repeated = True
        else:
            raise second_message_error()
        return is_next

    def is_next_response(self, id: object) -> bool:
        """Whether a whole response follows a finished one, and does not just repeat it."""
        self._id = self._id or id
        return bool(self._provider.stop_reason and id and id != self._id)

    def start_block(self, index: object) -> None:
        if not self.has_blocks:
            self._first_block = index
        elif self._start_was_repeated and index == self._first_block:
            raise second_message_error()
        self._finish_empty_call(incomplete=False)

    def _finish_empty_call(self, *, incomplete: bool) -> None:
        if self.empty_call is not None:
            self._provider.send_call(self.empty_call, "" if incomplete else {}, incomplete=incomplete)
            self.empty_call = None


class IdTracker:
    """For a format with no start, but an id on each item. Some servers change it every time, which tells nothing."""

    __slots__ = ("_id", "_repeats", "stable_id")

    def __init__(self) -> None:
        self._id: object = None
        self._repeats = 0  # below 0 once it has changed
        self.stable_id: object = None  # while it has come at least twice, and no other has

    def is_other(self, id: object) -> bool:
        """Whether it differs from the only id so far."""
        return bool(id) and self._repeats > 0 and id != self._id

    def changes_to(self, id: object) -> bool:
        """Whether an id that was stable has now changed."""
        if not id or self._repeats < 0:
            return False
        was_stable, is_same = self._repeats > 1, self._id in (None, id)
        self._id, self._repeats = id, self._repeats + 1 if is_same else -1
        self.stable_id = id if self._repeats > 1 else None
        return was_stable and not is_same
