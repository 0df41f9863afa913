"""What the model said between two requests, with the results of its calls, as a request's writer is given it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..._model.chunks import (
    Attachment,
    ProviderData,
    ToolResult,
)
from ..._model.conversation import User
from ..._model.events import Block
from ..._model.files import attachment_from_url
from ..._model.kinds import FILE, BlockKind
from ..._model.results import Parts, content_of, parts_in
from ..._util.json import loads_writable
from .attachments import file_as_text, is_text_file, normalize_part

_MADE_BY_THE_MODEL = "[The assistant made this file.]"
_FILE_FOLLOWS = "[A file of this result follows the results.]"
_GIVEN_BY = "[The tool {} gave this file.]"


@dataclass(slots=True, eq=False)
class Piece:
    """A block with what the provider needs back for it, or such data that stands alone."""

    block: Block | None
    data: list[ProviderData] = field(default_factory=list)

    @property
    def type(self) -> str:
        return self.block.type if self.block else ""

    @property
    def text(self) -> str:
        return self.block.text if self.block else ""

    def data_of(self, kind: str) -> list[Any]:
        return [each.data for each in self.data if each.kind == kind]


@dataclass(slots=True, eq=False)
class Call:
    """Its arguments are a JSON object, and its id is unique in the history."""

    id: str
    name: str
    arguments: str
    piece: Piece
    result: ToolResult | None = None  # None only in the history's last reply; its content is text or a JsonText
    result_parts: Parts = field(default_factory=list)  # the same content with its files, if any stay in the result
    files_after: list[Attachment] = field(default_factory=list)  # those that the format takes only from the user

    @property
    def input(self) -> dict[str, Any]:
        return loads_writable(self.arguments)  # type: ignore[no-any-return]

    def sanitized_name(self, max_length: int = 64, also_allowed: str = "") -> str:
        """A model can make up a name that its own provider then refuses."""
        return re.sub(rf"[^\w{also_allowed}-]", "_", self.name[:max_length], flags=re.ASCII) or "_"

    def answer(self, block: Block, takes_file: "TakesFile") -> None:
        """Claude refuses a file in an error, so those always follow the result."""
        if isinstance(content := content_of(block), list):
            parts: Parts = []
            for part in map(normalize_part, content):
                if isinstance(part, Attachment) and is_text_file(part):
                    part = file_as_text(part)
                elif isinstance(part, Attachment) and (block.is_error or not takes_file(self, part)):
                    self.files_after.append(part)
                    part = _FILE_FOLLOWS
                parts += [part] if isinstance(part, Attachment) or part.strip() else []
            self.result_parts = parts_in(parts) or []
            content = "\n".join(part for part in parts if isinstance(part, str))
        self.result = ToolResult(self.id, content, block.is_error)


TakesFile = Callable[[Call, Attachment], object]


@dataclass(slots=True)
class Reply:
    """What the model said between two requests. No text in it is blank."""

    pieces: list[Piece] = field(default_factory=list)
    calls: dict[int, Call] = field(default_factory=dict)  # by the position of their piece

    def __iter__(self) -> Iterator[tuple[Piece, Call | None]]:
        return ((piece, self.calls.get(position)) for position, piece in enumerate(self.pieces))

    def text_of(self, kind: BlockKind) -> str:
        return "".join(piece.text for piece in self.pieces if piece.type == kind.name)

    def data_of(self, kind: str) -> list[Any]:
        return [data for piece in self.pieces for data in piece.data_of(kind)]

    @property
    def results(self) -> list[tuple[Call, ToolResult]]:
        return [(call, call.result) for call in self.calls.values() if call.result]

    def put_calls_last(self) -> None:
        """Claude refuses text between a call and its result. Only a provider's own reply must keep its order."""
        others = [piece for piece, call in self if call is None]
        self.pieces = others + [call.piece for call in self.calls.values()]
        self.calls = dict(enumerate(self.calls.values(), len(others)))

    def files_as_user(self, takes_file_back: Callable[[Piece], object]) -> User:
        """Most providers take files only from the user. Nothing may come between a call and its result."""
        made = [attachment_of(piece) for piece in self.pieces if piece.type == FILE.name and not takes_file_back(piece)]
        parts = [part for file in made for part in (_MADE_BY_THE_MODEL, normalize_part(file))]
        for call in self.calls.values():
            parts += [part for file in call.files_after for part in (_GIVEN_BY.format(call.sanitized_name()), file)]
        return User(*parts) if len(self.results) == len(self.calls) else User()


def text_of_result(result: ToolResult) -> str:
    """For the APIs that refuse a result with no text."""
    return result.content if result.content.strip() else "(nothing)"


def attachment_of(piece: Piece) -> Attachment:
    assert piece.block
    return attachment_from_url(piece.text, piece.block.media_type, piece.block.name)
