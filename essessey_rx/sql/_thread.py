"""One conversation's rows, within one transaction. Whoever writes any of them has first locked its own row.

Its items are a tree that only grows: each names the one before it, and `head` is the end of the current branch.
"""

import json
import time
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from .._formats.reconcile import held_chat
from .._model.conversation import Chat, HeldChat, User, last_turns
from .._model.events import FAILED
from .._model.turn import Turn
from .._sending.store_errors import BEING_ANSWERED
from .._util.errors import AccessError, ConflictError
from ._database import insert_or_lock, now
from ._steps import last_turn_of
from ._tables import conversations, encode, items, reading, steps

_MAX_TITLE = 80


class Place(NamedTuple):
    """Where the next item goes."""

    number: int = 1
    parent: int = 0


class _State(NamedTuple):
    branch: dict[int, str]  # the bodies, by number
    next_place: Place = Place()
    claim: str | None = None
    has_lapsed: bool = False

    def history(self) -> list[User | Turn]:
        """This is most of the cost of a read, and a post that waits for the claim does without it."""
        with reading():
            return [_load_item(json.loads(body)) for body in self.branch.values()]


class Thread:
    def __init__(self, connection: Connection, key: str) -> None:
        self._connection, self._key = connection, key
        self._is_this = conversations.c.key == key

    def accept(
        self, chat: Chat, owner: str, claim: str, lease: float, *, has_waited: bool
    ) -> tuple[HeldChat, Place] | None:
        """Return the reconciled chat and the place of its answer, or None if another answer has the claim.

        A post that `has_waited` for that answer must have stopped it, or have it.
        """
        insert_or_lock(self._connection, conversations, key=self._key, owner=owner, summary="", updated=0, head=0)
        state = self._recovered(owner)
        if state.claim:
            return None
        stored = state.history()
        if has_waited:
            seen = {item.id for item in chat.history[:-1]} - {""}
            if not any(turn.error or turn.id in seen for turn in last_turns(stored)[-1:]):
                raise ConflictError(BEING_ANSWERED)
        held = held_chat(chat, stored)
        place = Place(state.next_place.number, [0, *state.branch][len(held.history) - len(held.added)])
        place = self._add_items(place, [encode(item.to_dict()) for item in held.added])
        title = next((item.text[:_MAX_TITLE] for item in held.history if isinstance(item, User)), "")
        summary = encode({"thread_id": chat.thread_id, "title": title})
        expires = now(self._connection) + lease
        self._update(head=place.parent, updated=_microseconds(), summary=summary, claim=claim, claim_expires=expires)
        return held, place

    def history(self, owner: str) -> list[User | Turn]:
        if (state := self._read(owner)).has_lapsed:
            self._lock()
            state = self._recovered(owner)
        return state.history()

    def delete(self, owner: str) -> bool:
        if exists := self._lock():
            _check_owner(self._connection.scalar(select(conversations.c.owner).where(self._is_this)), owner)
            for table in steps, items, conversations:
                self._connection.execute(table.delete().where(table.c.key == self._key))
        return exists

    def renew(self, claim: str, lease: float) -> bool:
        """False if the claim is lost. One that has lapsed is lost only once another has noticed."""
        return self._update(conversations.c.claim == claim, claim_expires=now(self._connection) + lease)

    def add_step(self, claim: str, lease: float, number: int, body: str) -> bool:
        """It is safe to repeat."""
        if has_claim := self.renew(claim, lease):
            insert_or_lock(self._connection, steps, key=self._key, number=number, body=body)
        return has_claim

    def finish(self, claim: str, place: Place, body: str, *, has_steps: bool, is_recovery: bool = False) -> bool:
        """Store the turn and free the claim. False if that is lost. It is safe to repeat."""
        changes = {"head": place.number, "updated": _microseconds(), "claim": None, "claim_expires": None}
        if not self._update(conversations.c.claim == claim, **changes):
            stored_by = select(items.c.claim).where(items.c.key == self._key, items.c.number == place.number)
            return bool(self._connection.scalar(stored_by) == claim)
        self._add_items(place, [body], None if is_recovery else claim)
        if has_steps:
            self._connection.execute(steps.delete().where(steps.c.key == self._key))
        return True

    def _recovered(self, owner: str) -> _State:
        """Read the locked conversation. If its worker has died, first store the turn as far as it got."""
        state = self._read(owner)
        if not (state.claim and state.has_lapsed):
            return state
        bodies = self._connection.scalars(select(steps.c.body).where(steps.c.key == self._key).order_by("number")).all()
        with reading():
            turn = last_turn_of([*map(json.loads, bodies)]) if bodies else Turn(error=FAILED)
        self.finish(state.claim, state.next_place, encode(turn.to_dict()), has_steps=True, is_recovery=True)
        return self._read(owner)

    def _read(self, owner: str) -> _State:
        """It is one statement, so it needs no lock."""
        has_lapsed = (conversations.c.claim_expires < now(self._connection)).label("has_lapsed")
        own = conversations.c.owner, conversations.c.head, conversations.c.claim, has_lapsed
        joined = conversations.outerjoin(items, items.c.key == conversations.c.key)
        query = select(*own, items.c.number, items.c.parent, items.c.body).select_from(joined).where(self._is_this)
        if not (rows := self._connection.execute(query).all()):
            return _State({})
        _check_owner((first := rows[0]).owner, owner)
        by_number, number, branch = {row.number or 0: row for row in rows}, first.head, []
        place = Place(max(by_number) + 1, first.head)
        with reading():
            while number:
                branch.append(row := by_number.pop(number))
                number = row.parent
        return _State({row.number: row.body for row in reversed(branch)}, place, first.claim, bool(first.has_lapsed))

    def _add_items(self, place: Place, bodies: list[str], claim: str | None = None) -> Place:
        rows = []
        for body in bodies:
            rows.append({"key": self._key, **place._asdict(), "claim": claim, "body": body})
            place = Place(place.number + 1, place.number)
        if rows:
            self._connection.execute(items.insert(), rows)
        return place

    def _lock(self) -> bool:
        """Return whether the conversation exists. SQLite has no FOR UPDATE."""
        return self._update(head=conversations.c.head)

    def _update(self, *conditions: Any, **values: Any) -> bool:
        update = conversations.update().where(self._is_this, *conditions).values(**values)
        return bool(self._connection.execute(update).rowcount)


def _microseconds() -> int:
    """For the order of a list, SQLite's clock is too coarse."""
    return time.time_ns() // 1000


def _check_owner(owner: str | None, asker: str) -> None:
    if owner != asker:
        raise AccessError("This chat is someone else's. Begin a new one.")


def _load_item(stored: Any) -> User | Turn:
    return User.from_dict(stored) if "role" in stored else Turn.from_dict(stored)
