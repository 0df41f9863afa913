"""A history as every provider's rules want it. Each provider's writer gives it that provider's shape.

It may have come from a client, so a writer takes from ProviderData only what a provider could have said.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256
from mimetypes import guess_type
from typing import Any

from ..._model.chunks import (
    SIGNATURE,
    WHOLE_BLOCK,
    Attachment,
    ProviderData,
    ToolResult,
    default_arguments,
    is_runnable,
)
from ..._model.conversation import Round, User, turn_of
from ..._model.events import Block
from ..._model.files import attachment_from_url
from ..._model.kinds import FILE, TEXT, TOOL_RESULT, TOOL_USE
from ..._model.turn import Turn
from ..._rules.calls import UniqueIds
from ..._util.errors import PipelineError
from ..._util.json import JsonText, parse_object, to_json_value

History = Iterable[User | Turn | Round]
Message = dict[str, Any]
NO_RESULT = "This call has no result. It may not have run."
MADE_BY_THE_MODEL = "[The assistant made this file.]"
SAID_NOTHING = "[This message is empty.]"
PLAIN_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


@dataclass(slots=True)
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

    def of_kind(self, kind: str) -> list[Any]:
        return [each.data for each in self.data if each.kind == kind]


@dataclass(slots=True, eq=False)
class Call:
    """Its arguments are a JSON object, and its id is the only one such in the history."""

    id: str
    name: str
    arguments: str
    piece: Piece
    result: ToolResult | None = None  # None only in the history's last reply; JSON content is a JsonText

    @property
    def input(self) -> dict[str, Any]:
        return parse_object(self.arguments) or {}

    @property
    def plain_name(self) -> str:
        return self.name_within(64)

    def name_within(self, length: int, others: str = "") -> str:
        """A model can make up a name that its own provider then refuses. `others` are more characters to allow."""
        return re.sub(rf"[^\w{others}-]", "_", self.name[:length], flags=re.ASCII) or "_"


@dataclass(slots=True)
class Reply:
    """What the model said between two requests. No text in it is blank."""

    pieces: list[Piece] = field(default_factory=list)
    calls: dict[int, Call] = field(default_factory=dict)  # by the position of their piece

    def __iter__(self) -> Iterator[tuple[Piece, Call | None]]:
        return ((piece, self.calls.get(position)) for position, piece in enumerate(self.pieces))

    @property
    def results(self) -> list[tuple[Call, ToolResult]]:
        return [(call, call.result) for call in self.calls.values() if call.result]

    def files_as_user(self, goes_back_itself: Callable[[Piece], object] = lambda _: False) -> User:
        """Most providers take files only from the user. Nothing may come between a call and its result."""
        made = [file_in(piece) for piece in self.pieces if piece.type == FILE.name and not goes_back_itself(piece)]
        is_answered = len(self.results) == len(self.calls)
        return User(*[part for file in made if is_answered for part in (MADE_BY_THE_MODEL, plain_part(file))])


def file_in(piece: Piece) -> Attachment:
    assert piece.block
    return attachment_from_url(piece.text, piece.block.media_type, piece.block.name)


def add_content(messages: list[Message], role: str, content: list[Message]) -> None:
    """For a provider that wants the roles in turn, and no empty message."""
    if messages and messages[-1]["role"] == role:
        messages[-1]["content"] += content
    elif content:
        messages.append({"role": role, "content": content})


def trim_last_answer(messages: list[Message]) -> None:
    """Claude goes on from an answer that ends the request, and may not do so from white space."""
    if messages and messages[-1]["role"] == "assistant" and "text" in (last := messages[-1]["content"][-1]):
        last["text"] = last["text"].rstrip()


def media_type_of(file: Attachment) -> str:
    return file.media_type.partition(";")[0].strip().lower()


def plain_part(part: str | Attachment) -> str | Attachment:
    """A file with its bytes out of any data URL and its type as providers spell it, or words if none takes it."""
    if isinstance(part, str):
        return part
    file = attachment_from_url(part.url, part.media_type, part.name) if part.url else part
    kind = media_type_of(file)
    if kind.endswith(("/*", "/octet-stream")):
        kind = guess_type(file.name or file.url.partition("?")[0].rpartition("/")[2])[0] or kind
    if not (file.url or (file.data and "*" not in kind)):
        return in_words(file)
    has_its_rate = kind.startswith("audio/") and "rate=" in file.media_type
    return file if has_its_rate else replace(file, media_type="image/jpeg" if kind == "image/jpg" else kind)


def in_words(file: Attachment) -> str:
    """For a file that a provider does not take: its text if it has any, or else a line that tells the model of it."""
    kind = media_type_of(file)
    title = " ".join(filter(None, [file.name, f"({kind})", file.url]))
    if not file.url and (kind.startswith("text/") or kind.endswith(("json", "xml", "yaml"))):
        return f"[The file {title}]\n{file.data.decode('utf-8-sig', 'replace')}"
    return f"[The file {title} is left out, since this model cannot be given it.]"


def exchanges(history: History, format: str, good_id: re.Pattern[str] = PLAIN_ID) -> list[User | Reply]:
    """Each user's message and each reply, with only the ProviderData of this format."""
    builder = _Builder(format, good_id)
    for item in history:
        if isinstance(item, User):
            builder.add_user(item)
        else:
            builder.add_turn(as_turn(item))
    return builder.finish()


def stretches(
    items: list[User | Reply], goes_back_itself: Callable[[Piece], object] = lambda _: False
) -> Iterator[tuple[list[Reply], User | None]]:
    """The replies before each user's message, and last those that none follows. A provider's tool runs within one."""
    replies: list[Reply] = []
    for item in items:
        replies += [item] if isinstance(item, Reply) else []
        if (user := item if isinstance(item, User) else item.files_as_user(goes_back_itself)).parts:
            yield replies, user
            replies = []
    yield replies, None


def plain_messages(messages: list[Message]) -> list[Message]:
    """A copy that shares nothing with the history, and holds no half of a character."""
    return to_json_value(messages)  # type: ignore[no-any-return]


def as_turn(item: object) -> Turn:
    if not isinstance(item, Turn | Round):
        raise PipelineError(f"A history holds Users, Turns and Rounds, not {type(item).__name__}. Wrap text in User().")
    return turn_of(item) if isinstance(item, Round) else item


class _Builder:
    def __init__(self, format: str, good_id: re.Pattern[str]) -> None:
        self._format, self._good_id, self._ids = format, good_id, UniqueIds()
        self._all: list[User | Reply] = []
        self._reply: Reply | None = None  # while it can take more
        self._unanswered: dict[str, tuple[Reply, deque[Call]]] = {}  # by the id that the history has
        self._damaged: set[Call] = set()

    def add_user(self, user: User) -> None:
        """With a blank one left out, the model would go on with its last answer."""
        parts = [plain_part(part) for part in user.parts if not isinstance(part, str) or part.strip()]
        self._all.append(User(*parts or [SAID_NOTHING]))
        self._reply = None

    def add_turn(self, turn: Turn) -> None:
        if self._reply and self._reply.calls:  # else this may go on from a pause
            self._reply = None
        by_index: dict[int | None, Piece] = {}
        answered = {block.id for block in turn.blocks if block.type == TOOL_RESULT.name}
        for part in turn.parts:
            if isinstance(part, ProviderData) and self._is_for_us(part):
                (by_index.get(part.block) or self._add(Piece(None))).data.append(part)
            elif not isinstance(part, Block):
                continue
            elif part.type == TOOL_RESULT.name:
                self._answer(part)
            elif part.type == TOOL_USE.name and part.is_error and part.id not in answered:
                by_index[part.index] = Piece(None)  # the provider called it off, and left it out itself
            else:
                by_index[part.index] = self._add(
                    Piece(None if part.type == TEXT.name and not part.text.strip() else part)
                )

    def _is_for_us(self, data: ProviderData) -> bool:
        if data.format or self._format != "anthropic":
            return data.format == self._format
        # A signature made by hand is Anthropic's, as in its dialect. So is the thinking as it was before any rewriter.
        is_thinking = data.kind == WHOLE_BLOCK and isinstance(data.data, dict) and data.data.get("type") == "thinking"
        return data.kind == SIGNATURE or is_thinking

    def _add(self, piece: Piece) -> Piece:
        if self._reply is None:
            self._all.append(reply := Reply())
            self._reply = reply
        if piece.block and piece.type == TOOL_USE.name:
            is_whole = is_runnable(piece.text)
            arguments = piece.text if is_whole else default_arguments(cut_off=False)
            call = Call(self._id_for(piece.block.id), piece.block.name, arguments, piece)
            self._reply.calls[len(self._reply.pieces)] = call
            if self._unanswered.get(piece.block.id, [None])[0] is not self._reply:  # an earlier reply's is past hope
                self._unanswered[piece.block.id] = self._reply, deque()
            self._unanswered[piece.block.id][1].append(call)
            self._damaged |= set() if is_whole else {call}
        self._reply.pieces.append(piece)
        return piece

    def _id_for(self, given: str) -> str:
        """The same for the same history, so that a provider's cache of it holds."""
        id = self._ids.take(given)
        if self._good_id.fullmatch(id):
            return id
        return self._ids.take("call_" + sha256(id.encode(errors="replace")).hexdigest()[:24])

    def _answer(self, block: Block) -> None:
        """A result whose call is not in the history is left out, as every provider refuses it."""
        reply, calls = self._unanswered.get(block.id, (None, None))
        if calls:
            call = calls.popleft()
            call.result = ToolResult(call.id, JsonText(block.text) if block.is_json else block.text, block.is_error)
            self._reply = None if reply is self._reply else self._reply

    def finish(self) -> list[User | Reply]:
        for reply in self._all:
            for call in reply.calls.values() if isinstance(reply, Reply) else ():
                if call.result is None and (reply is not self._all[-1] or call in self._damaged):
                    call.result = ToolResult(call.id, NO_RESULT, True)
        return self._all
