"""A URL that a rewriter takes out of the text must not reach the client in a citation."""

import re
from collections.abc import Mapping

from .._model.chunks import Citation, ProviderData

_WINDOW = 64 * 1024  # characters; a citation comes soon after its text
_URL = re.compile(r"""https?://[^\s<>"'\\]*[\w/]""")  # without the punctuation after it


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
        return any(url in self.written and url not in self.returned for url in _urls_in(note))


def _urls_in(note: Citation | ProviderData) -> list[str]:
    """A title or a quote may hold one too, and each provider's citation has fields of its own."""
    if isinstance(note, Citation):
        url, others = note.url, f"{note.title} {note.quote}"
    else:
        url = note.data.get("url", "") if isinstance(note.data, Mapping) else ""
        others = str(note.data) if note.kind == "citation" else ""
    return [*([url] if url and isinstance(url, str) else []), *_URL.findall(others)]
