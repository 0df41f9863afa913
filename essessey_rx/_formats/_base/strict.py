"""Cuts a history down to what every server of a format takes, including one whose model has a strict template."""

from collections.abc import Iterator
from hashlib import sha256

from ..._model.chunks import Attachment, ToolCall, ToolResult
from ..._model.conversation import Round, User
from ..._model.kinds import TEXT
from ..._rules.calls import UniqueIds
from .history import CONVERSATION_BEGINS, History, group_by_user_message
from .reply import Reply

_NO_ANSWER = "[The assistant did not answer.]"
_ID_LENGTH = 9  # Mistral's templates take no other


def strict_history(history: History) -> list[User | Round]:
    """The roles take turns from the user's on, each message has one text, and no provider's own data is left."""
    items: list[User | Round] = []
    ids = UniqueIds()
    for entry in _entries(history):
        last = items[-1] if items else None
        if isinstance(entry, User):
            if isinstance(last, Round) and last.calls:
                items.append(_round([_NO_ANSWER], [], []))
            earlier = items.pop().parts if isinstance(last, User) else []  # type: ignore[union-attr]
            items.append(User(*earlier, *entry.parts))
            continue
        texts = [piece.text for piece in entry.pieces if piece.type == TEXT.name]
        if not (texts or entry.calls):
            continue
        if last is None:
            items.append(User(CONVERSATION_BEGINS))
        short = {call.id: _short_id(call.id, ids) for call in entry.calls.values()}
        calls = [ToolCall(short[call.id], call.name, call.arguments) for call in entry.calls.values()]
        results = [ToolResult(short[call.id], result.content, result.is_error) for call, result in entry.results]
        items.append(_round(texts, calls, results))
    return [_with_one_text(item) if isinstance(item, User) else item for item in items]


def _entries(history: History) -> Iterator[Reply | User]:
    for replies, user in group_by_user_message(history, None):
        yield from replies
        yield from [user] if user else []


def _round(texts: list[str], calls: list[ToolCall], results: list[ToolResult]) -> Round:
    return Round(text="".join(texts), thinking="", calls=calls, results=results, provider_data=[])


def _short_id(id: str, taken: UniqueIds) -> str:
    """The same for the same history. Two ids may begin their digests alike, and the later is then hashed again."""
    while taken.take(short := sha256(id.encode(errors="replace")).hexdigest()[:_ID_LENGTH]) != short:
        id = short
    return short


def _with_one_text(user: User) -> User:
    """Some servers take a list of parts only if it has a file."""
    has_file = any(isinstance(part, Attachment) for part in user.parts)
    return user if has_file else User("\n\n".join(map(str, user.parts)))
