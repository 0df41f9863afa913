"""The id that each call has in a request. A longer history gives a call the same one, so the prompt cache matches."""

import re
from hashlib import sha256

from ..._rules.calls import UniqueIds, made_up_id

# The kind of ProviderData that says a server made its call's id. It is kept only for an id that a format may refuse.
OWN_ID = "own_id"
SAFE_ID = re.compile(r"[\w-]{1,40}", re.ASCII)


class CallIds:
    def __init__(self, valid: re.Pattern[str]) -> None:
        self._valid, self._ids = valid, UniqueIds()
        self._roots: dict[str, str] = {}  # of each id so far, without the suffix that made it unique

    def take(self, given: str, *, is_own: bool) -> str:
        """A server may tie a signature to an id of its own, so that one is replaced only if it has come before."""
        id = self._ids.take(root := self._root_of(given))
        self._roots[id] = root
        if is_own or self._valid.fullmatch(id):
            return id
        return self._ids.take(made_up_id(sha256(id.encode(errors="replace")).hexdigest()))

    def _root_of(self, id: str) -> str:
        """`a_2` in a Turn was `a` in its Round, and must get the same id as it did then."""
        if id not in self._roots:
            return id
        stem, _, number = id.rpartition("_")
        return stem if number.isdecimal() and stem in self._roots else self._roots[id]
