"""What an item counts for against a limit on what waits."""

from .._model.chunks import Note
from .._model.notes import note_size

ITEM_COST = 64  # so that empty items count too


def cost_of(item: object) -> int:
    """Roughly the bytes that holding it takes."""
    if isinstance(item, Note):
        return note_size(item)
    for name in "text", "data", "arguments", "content":
        if isinstance(content := getattr(item, name, item), str | bytes):
            return ITEM_COST + len(content)
    return ITEM_COST
