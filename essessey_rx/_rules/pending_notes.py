"""A note belongs to the block that is open when it passes, so it has to wait while its text is buffered."""

from .._model.chunks import SIGNATURE, WHOLE_BLOCK, Citation, ProviderData, Text, Thinking
from .redacted_urls import RedactedUrls

_MAX_PENDING = 1024


class PendingNotes:
    """Citations and provider data that wait for their text. The owner decides when that text has gone out."""

    def __init__(self, redacted: RedactedUrls | None = None) -> None:
        self._notes: list[Citation | ProviderData] = []
        self._redacted = redacted
        self._in_doubt: list[Citation | ProviderData] = []  # the rewriter has either buffered or redacted their URLs

    def __bool__(self) -> bool:
        return bool(self._notes)

    @property
    def is_full(self) -> bool:
        """If so, send them ahead of their text, or the buffer could grow without end."""
        return len(self._notes) > _MAX_PENDING

    @property
    def has_doubts(self) -> bool:
        return bool(self._in_doubt)

    def add(self, note: Citation | ProviderData) -> None:
        self._notes.append(note)

    def take(self) -> list[Citation | ProviderData]:
        notes, self._notes = self._notes, []
        ready: list[Citation | ProviderData] = []
        for note in notes:
            (self._in_doubt if self._redacted and self._redacted.are_in(note) else ready).append(note)
        return ready + (self._settle() if len(self._in_doubt) > _MAX_PENDING else [])

    def take_last(self) -> list[Citation | ProviderData]:
        """For when the rewriter has been flushed. A note with a URL that it has redacted is dropped."""
        return self.take() + self._settle()

    def _settle(self) -> list[Citation | ProviderData]:
        notes, self._in_doubt = self._in_doubt, []
        return [note for note in notes if not (self._redacted and self._redacted.are_in(note))]


def thinking_end_kind(note: Citation | ProviderData, takes: type[Text | Thinking]) -> str | None:
    """SIGNATURE or WHOLE_BLOCK, if the note says that the thinking before it is complete. Otherwise None."""
    if takes is Thinking and isinstance(note, ProviderData) and note.kind in (SIGNATURE, WHOLE_BLOCK):
        return note.kind
    return None
