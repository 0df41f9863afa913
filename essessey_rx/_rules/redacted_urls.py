"""A URL that a rewriter takes out of the text must not reach the client in a citation."""

from collections.abc import Mapping

from .._model.chunks import Citation, ProviderData

_WINDOW = 64 * 1024  # characters; a citation comes soon after its text


class RecentText:
    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._length = 0

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._length += len(text)
        if self._length > 2 * _WINDOW:
            self._pieces, self._length = ["".join(self._pieces)[-_WINDOW:]], _WINDOW

    def __contains__(self, text: str) -> bool:
        self._pieces = ["".join(self._pieces)]
        return text in self._pieces[0]


class RedactedUrls:
    """Is told what goes into a rewriter and what comes out."""

    def __init__(self) -> None:
        self.written, self.returned = RecentText(), RecentText()

    def are_in(self, note: Citation | ProviderData) -> bool:
        """Whether the note has a URL that went in and has not come out. A provider's own citation counts too."""
        if isinstance(note, Citation):
            url: object = note.url
        else:
            url = note.data.get("url") if isinstance(note.data, Mapping) else None
        return isinstance(url, str) and url in self.written and url not in self.returned
