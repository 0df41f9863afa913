"""The format that a request is being written for, and what has been dropped or marked on the way to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .._formats._base.attachments import file_as_text, normalize_part
from .._formats._base.draft import CacheMark
from .._formats._base.posted_item import PostedItem
from .._formats.table import BODY_WRITERS, BodyWriter
from .._model.chunks import Attachment
from .._model.events import Block
from .._model.files import base64_text, url_of


@dataclass(slots=True)
class Target:
    format: str
    strict: bool = False
    is_own: bool = False  # the client asked in this format, and is not held to `strict`
    names: dict[str, str] = field(default_factory=dict)  # of the tools whose own it would refuse
    marks: list[CacheMark] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)

    @property
    def writer(self) -> BodyWriter:
        return BODY_WRITERS[self.format]

    def take_over(self, source: PostedItem, area: str, parts: Sequence[Any]) -> None:
        """Its losses and its marks. `parts` is what it has now: if an edit has left fewer, a mark goes on the last."""
        self.dropped += [loss.node.place for loss in source.losses if self.strict or loss.kept_by != self.format]
        self.dropped += [] if self.writer.MARKS_ERRORS else [node.place for node in source.error_flags]
        for node, position in source.marks:
            anchor = _spellings(parts[min(position, len(parts) - 1)]) if parts else ()
            self.marks.append(CacheMark(area, anchor, str(node.key), node.value, node.place))


def _spellings(part: str | Attachment | Block) -> tuple[str | bytes, ...]:
    """What a format may have written for it."""
    if isinstance(part, Block):
        return (part.id,) if part.id else (part.text, part.text.rstrip())
    if isinstance(file := normalize_part(part), str):
        return (file,)
    return (file.url,) if file.url else (file.data, base64_text(file.data), url_of(file), file_as_text(file))
