"""The rule by which a post joins a stored conversation. Ids place it, and nothing else that it repeats is believed.

It is here because it knows how the clients' formats name their messages, and how they ask to edit one.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from secrets import token_hex

from .._model.chunks import StopReason
from .._model.conversation import Chat, HeldChat, User, last_turns
from .._model.events import CANCELLED
from .._model.kinds import TEXT, TOOL_RESULT, TOOL_USE, block_kind
from .._model.turn import Turn
from .._rules.answers import FINAL_REASONS, new_answers, open_calls, results_by_id
from .._rules.original import as_shown
from .._util.errors import ConflictError, PipelineError, ProtocolError
from ._base.message_ids import MessageIds
from .vercel.read_request import REGENERATE

_Items = list[User | Turn]
_OUT_OF_DATE = "This chat has changed since the page was loaded. Reload it, and try again."
_ACCEPTED_BEFORE = "This has been sent already. Reload the chat to see the answer."


def reconcile(chat: Chat, stored: Iterable[User | Turn]) -> Chat:
    """The chat, with `stored` as its history, plus only what is new and is the client's to say.

    Raises ConflictError if the post is out of date, or has been accepted before.
    """
    return held_chat(chat, list(stored))


def held_chat(chat: Chat, stored: _Items) -> HeldChat:
    if not isinstance(chat, Chat) or not all(isinstance(item, User | Turn) for item in stored):
        raise PipelineError("Pass what read_chat() gave, and the stored Users and Turns. from_dict() loads those.")
    kept, added = _Post(chat, stored).join() if stored else ([], _with_ids(chat.history))
    if not (stored or added):
        raise ProtocolError("A conversation begins with a message of the user's, and this post has none.")
    posted = {field.name: getattr(chat, field.name) for field in fields(Chat)}
    return replace(HeldChat(**posted), history=kept + added, added=added)


class _Post:
    """Each outcome is a pair: the start of the stored history that stays, and what follows it."""

    def __init__(self, chat: Chat, stored: _Items) -> None:
        self._posted, self._stored = chat.history, stored
        # useChat says these in its body. AG-UI has no word for them, so its pages use the same in forwardedProps.
        said = props if isinstance(props := chat.extra.get("forwardedProps"), Mapping) else chat.extra
        self._regenerates = said.get("trigger") == REGENERATE
        self._named_id = id if isinstance(id := said.get("messageId"), str) else ""
        # Such a post cannot show what the client has.
        has_last_alone = "message" in chat.extra and len(chat.history) <= 1
        self._is_blind = has_last_alone or not any(item.id for item in chat.history)
        self._positions: dict[tuple[type, str], list[int]] = defaultdict(list)
        page_ids = MessageIds(stored)
        for position, item in enumerate(stored):
            for id in {item.id, page_ids.take(item, position)} - {""}:
                self._positions[type(item), id].append(position)

    def join(self) -> tuple[_Items, _Items]:
        return self._edit() or self._regenerate() or self._go_on()

    def _edit(self) -> tuple[_Items, _Items] | None:
        """An edit that changes nothing cannot be told from one that is posted twice."""
        position, last = self._find(User, self._named_id), self._posted[-1] if self._posted else None
        if position is None or self._regenerates or not isinstance(last, User):
            return None
        is_same = last == self._stored[position] and last.id == self._named_id
        return None if is_same else (self._stored[:position], _with_ids([last]))

    def _regenerate(self) -> tuple[_Items, _Items] | None:
        if not self._regenerates:
            return None
        if (position := self._find(User, self._named_id)) is not None:
            kept = self._stored[: position + 1]
        elif (position := self._find(Turn, self._named_id)) is not None:
            kept = _without_last_turns(self._stored[:position])
        else:
            position, unknown = self._place()
            if any(isinstance(item, User) for item in unknown):
                return None  # a retry of a post that never arrived
            kept = _without_last_turns(self._stored)
            if self._named_id or (self._posted and position < len(kept) - 1):
                raise ConflictError(_OUT_OF_DATE)
        self._check_question(self._posted, len(kept) - 1)
        return kept, []

    def _go_on(self) -> tuple[_Items, _Items]:
        position, unknown = self._place()
        answer, users = last_turns(self._stored), _with_ids(unknown)
        has_answer = position >= len(self._stored) - len(answer)
        known = self._posted[: len(self._posted) - len(unknown)]
        copy = last_turns(known) if has_answer else []
        answers = new_answers(copy, answer, moves_on=bool(users)) if copy else None
        missed = [] if has_answer or (position < 0 and self._is_blind) else self._stored[position + 1 :]
        is_behind = any(map(_must_be_seen, missed)) or _has_another_answer(unknown, missed)
        if users and (is_behind or _lacks_a_later_run(copy, answer)):
            raise ConflictError(_OUT_OF_DATE)
        if not (users or answers) and (is_behind or not _may_go_on(copy, answer)):
            raise ConflictError(_ACCEPTED_BEFORE)
        self._check_question(known, position)
        return self._stored, [answers, *users] if answers else users

    def _check_question(self, posted: _Items, position: int) -> None:
        """A page must not go on from another version of a question than the model has."""
        asked, stored = posted[-1] if posted else None, self._stored[position]
        if isinstance(asked, User) and asked.id == stored.id and asked.text != stored.text:
            raise ConflictError("This question is not as it was stored. Reload the chat, and edit it again.")

    def _place(self) -> tuple[int, _Items]:
        """The stored position of the last posted message that is known, or -1, and the posted ones after it."""
        position, count = -1, 0
        for number, item in enumerate(self._posted, 1):
            if (found := self._find(type(item), item.id, after=position)) is not None:
                position, count = found, number
        if position < 0 and self._is_blind:  # its new messages are those after the last answer that it repeats
            count = max((number for number, item in enumerate(self._posted, 1) if isinstance(item, Turn)), default=0)
        return position, self._posted[count:]

    def _find(self, role: type, id: str, after: int = -1) -> int | None:
        if role is Turn and (role, id) not in self._positions:
            id = id.rpartition("-")[0]  # an AG-UI client's messages have the turn's id and a suffix
        positions = self._positions.get((role, id), [])
        index = bisect_right(positions, after)
        return positions[index] if index < len(positions) else None


def _with_ids(items: _Items) -> _Items:
    return [User(*item.parts, id=item.id or f"msg_{token_hex(12)}") for item in items if isinstance(item, User)]


def _without_last_turns(items: _Items) -> _Items:
    return items[: len(items) - len(last_turns(items))]


def _must_be_seen(item: User | Turn) -> bool:
    """A page may lack a turn that has nothing to show, or only words that the user stopped before they arrived."""
    if isinstance(item, User):
        return True
    shown = [block for block in as_shown(item).blocks if block.text or block.id]
    return any(block.id or (block_kind(block.type).is_prose and item.error != CANCELLED) for block in shown)


def _has_another_answer(unknown: _Items, missed: _Items) -> bool:
    """The page has an answer that was regenerated since, though the new one has nothing to show."""
    return bool(unknown and missed and isinstance(unknown[0], Turn) and missed[-1].id)


def _lacks_a_later_run(copy: list[Turn], answer: list[Turn]) -> bool:
    """A run that continues a message keeps its id, so only what it adds can tell that a client has missed it."""
    if not copy or len(answer) < 2:
        return False
    if answer[-1].error is None and _length(copy) <= _length(answer[:-1]) < _length(answer):
        return True
    finished = results_by_id([turn for turn in answer[1:] if turn.error is None])
    failed = results_by_id([turn for turn in answer[1:] if turn.error not in (None, CANCELLED)])
    waiting = open_calls(answer)
    # A failure may keep a result from the page that allowed the call, but that page has at least its own answer.
    return any(
        id not in waiting and (id in finished or (id in failed and each.approval and each.approval.approved is None))
        for id, each in open_calls(copy).items()
    )


def _length(turns: list[Turn]) -> int:
    """Of what the model said. It does not depend on how a client splits that, so a reload always has it all."""
    shown = [*map(as_shown, turns)]
    return sum(len(turn.text) + len(turn.tool_calls) for turn in shown)


def _may_go_on(copy: list[Turn], answer: list[Turn]) -> bool:
    """Whether a post with nothing new asks again after an answer that is not complete, all of which the client has."""
    is_complete = (
        answer and answer[-1].error is None and answer[-1].stop_reason in (*FINAL_REASONS, StopReason.TOOL_USE)
    )
    return not is_complete and _count_blocks(copy) >= _count_blocks(answer)


def _count_blocks(turns: list[Turn]) -> int:
    kinds = (TEXT.name, TOOL_USE.name, TOOL_RESULT.name)  # those that every client posts back
    return sum(block.type in kinds and bool(block.text) for turn in turns for block in as_shown(turn).blocks)
