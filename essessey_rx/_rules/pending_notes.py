"""A note belongs to the block that is open when it passes, so it has to wait while its text is buffered."""

from .._model.chunks import SIGNATURE, WHOLE_BLOCK, Citation, ProviderData, Text, Thinking

_MAX_PENDING = 1024


class PendingNotes:
    """Citations and provider data that wait for their text. The owner decides when that text has gone out."""

    def __init__(self) -> None:
        self._notes: list[Citation | ProviderData] = []

    def __bool__(self) -> bool:
        return bool(self._notes)

    @property
    def is_full(self) -> bool:
        """If so, send them ahead of their text, or the buffer could grow without end."""
        return len(self._notes) > _MAX_PENDING

    def add(self, note: Citation | ProviderData) -> None:
        self._notes.append(note)

    def take(self) -> list[Citation | ProviderData]:
        notes, self._notes = self._notes, []
        return notes


def thinking_end_kind(note: Citation | ProviderData, takes: type[Text | Thinking]) -> str | None:
    """SIGNATURE or WHOLE_BLOCK, if the note says that the thinking before it is complete. Otherwise None."""
    if takes is Thinking and isinstance(note, ProviderData) and note.kind in (SIGNATURE, WHOLE_BLOCK):
        return note.kind
    return None
