"""How much an item counts against a buffer's size limit."""

from .._model.chunks import Note
from .._model.notes import note_size

ITEM_OVERHEAD = 64  # so that empty items count too


def estimate_size(item: object) -> int:
    """Roughly the bytes that it takes in memory."""
    if isinstance(item, Note):
        return note_size(item)
    for name in "text", "data", "arguments", "content":
        if isinstance(content := getattr(item, name, item), str | bytes):
            return ITEM_OVERHEAD + len(content)
    return ITEM_OVERHEAD
