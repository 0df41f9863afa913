"""Finds the `output_index` of an event that has none. llama.cpp sends none, and ends all its items after the last."""

from .._base.fields import Fields, as_fields, as_text

# The type of the item that an event is about, by the first word of the event's own.
_ITEM_TYPES = {
    **dict.fromkeys(["output_text", "refusal", "audio"], "message"),
    **dict.fromkeys(["reasoning", "reasoning_text", "reasoning_summary_text"], "reasoning"),
    "function_call_arguments": "function_call",
}


class ItemIndexes:
    """Numbers one response's items. An event goes to the item with its id, or else to an open one of its type."""

    def __init__(self) -> None:
        self.known: set[int] = set()
        self._next = 0
        self._by_id: dict[tuple[str, str], int] = {}
        self._open: dict[str, dict[int, None]] = {}  # by type, each an ordered set
        self._last: dict[str, int] = {}  # by type

    def index_of(self, kind: str, event: Fields, given: int | None) -> int | None:
        """None for an event that is about no item."""
        item = as_fields(event["item"]) if kind in ("output_item.added", "output_item.done") else {}
        type = as_text(item.get("type")) or _ITEM_TYPES.get(kind.partition(".")[0])
        if not type:
            return given
        # Some servers give a call only its call_id, and use that as its item_id.
        ids = [id for id in (item.get("call_id"), item.get("id"), event.get("item_id")) if id and isinstance(id, str)]
        open = self._open.setdefault(type, {})
        index = self._find(kind, type, ids) if given is None else given
        if index not in open:
            self._by_id |= {(type, id): index for id in ids}
        self.known.add(index)
        self._next = max(self._next, index + 1)
        self._last[type], open[index] = index, None
        if kind == "output_item.done":
            del open[index]
        return index

    def _find(self, kind: str, type: str, ids: list[str]) -> int:
        open, new = self._open[type], self._next
        named = [self._by_id.get((type, id), new) for id in ids]
        if kind == "output_item.added":
            return named[0] if named and named[0] in open else new
        if known := [index for index in named if index != new]:
            return known[0]
        if kind == "output_item.done":
            return next(iter(open), new)
        last = self._last.get(type, new)
        return last if last in open or not ids else new
