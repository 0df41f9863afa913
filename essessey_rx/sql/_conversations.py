"""The public methods. Each checks its arguments, and runs one transaction."""

import asyncio
import builtins
import json
import os
import re
from datetime import UTC, datetime
from secrets import token_hex
from time import monotonic
from typing import Any
from uuid import UUID

from sqlalchemy import Connection, select, tuple_
from sqlalchemy.ext.asyncio import AsyncEngine

from .._engine.pipeline import Passing
from .._model.conversation import Chat, HeldChat, User
from .._model.events import MessageError
from .._model.turn import Turn
from .._sending.store_errors import BEING_ANSWERED
from .._util.errors import ConflictError, PipelineError, ProtocolError, require_positive
from ._claim import Claim
from ._database import Database
from ._record import record
from ._tables import conversations, key_of, reading
from ._thread import Place, Thread

_Owner = str | int | UUID
_CURSOR = re.compile(r"([0-9]{1,18})-([0-9a-f]{64})")
_MAX_ROWS = 2**31 - 1  # the largest limit that both databases take
# A client may post the moment that it has hung up, and its answer's source then gets a second to close.
_MAX_WAIT, _POLL_INTERVAL = 1.5, 0.1


class Conversations:
    """Conversations in SQLite, given a path, or in Postgres, given a SQLAlchemy `AsyncEngine`.

    A worker that is silent for `timeout` seconds counts as dead, and a database that is, as away.
    """

    def __init__(self, database: "str | os.PathLike[str] | AsyncEngine", *, timeout: float = 15.0) -> None:
        require_positive(timeout=timeout)
        self._database, self._timeout = Database(database, timeout), timeout

    async def accept(self, chat: Chat, *, owner: _Owner = "") -> Chat:
        """Reconcile the post, store what is new, and claim the conversation for an answer that ends in `record`."""
        if not isinstance(chat, Chat):
            raise PipelineError(f"accept() takes a Chat, not {type(chat).__name__}. Pass what read_chat() gave.")
        if not chat.thread_id:
            raise ProtocolError("The post does not name its conversation. Give it an id.")
        key, owner_key, lease = _thread_key(chat.thread_id), _owner_key(owner), self._timeout
        token, deadline, has_waited = token_hex(16), monotonic() + min(_MAX_WAIT, lease / 10), False
        accepted: tuple[HeldChat, Place] | None = None

        def try_to_accept(connection: Connection) -> tuple[HeldChat, Place] | None:
            nonlocal accepted
            thread = Thread(connection, key)
            if not (accepted and thread.renew(token, lease)):  # a commit may go through, and its answer be lost
                accepted = thread.accept(chat, owner_key, token, lease, has_waited=has_waited)
            return accepted

        while (accepted := await self._database.run(try_to_accept)) is None:
            if monotonic() >= deadline:
                raise ConflictError(BEING_ANSWERED)
            await asyncio.sleep(_POLL_INTERVAL)
            has_waited = True
        held, place = accepted
        held.claim = Claim(self._database, key, token, lease, place)
        return held

    def record(self, chat: Chat) -> Passing[MessageError]:
        """An operator, after `message()`. It stores the turn however the run ends, and only then sends the ending."""
        if not (isinstance(chat, HeldChat) and isinstance(chat.claim, Claim)):
            raise PipelineError("record() takes the Chat that accept() gave. Write `chat = await accept(chat)`.")
        return record(chat, chat.claim)

    async def history(self, thread_id: str, *, owner: _Owner = "") -> builtins.list[User | Turn]:
        """The current branch, without an answer that is under way. It is empty for an unknown id."""
        key, owner_key = _thread_key(thread_id), _owner_key(owner)
        return await self._database.run(lambda sql: Thread(sql, key).history(owner_key))

    async def list(
        self, owner: _Owner = "", *, limit: int = 50, before: str | None = None
    ) -> builtins.list[dict[str, Any]]:
        """Each has `thread_id`, `title`, `updated` and `cursor`. The last cursor, as `before`, gives the next page."""
        if not (isinstance(limit, int) and isinstance(before, str | None)):
            raise PipelineError("Pass an int as limit, and a conversation's cursor as before.")
        require_positive(limit=limit)
        columns = conversations.c
        query = select(columns.summary, columns.updated, columns.key).where(columns.owner == _owner_key(owner))
        if before:
            if not (cursor := _CURSOR.fullmatch(before)):
                raise ProtocolError("This is not the cursor of a conversation. Begin again with the first page.")
            query = query.where(tuple_(columns.updated, columns.key) < (int(cursor[1]), cursor[2]))
        query = query.order_by(columns.updated.desc(), columns.key.desc()).limit(min(limit, _MAX_ROWS))
        rows = await self._database.run(lambda sql: sql.execute(query).all())
        with reading():
            return [_listed(*row) for row in rows]

    async def delete(self, thread_id: str, *, owner: _Owner = "") -> bool:
        """Erase it, with all its branches. An answer that is under way then fails. False for an unknown id."""
        key, owner_key = _thread_key(thread_id), _owner_key(owner)
        return await self._database.run(lambda sql: Thread(sql, key).delete(owner_key))

    async def aclose(self) -> None:
        """Wait for the writes that have begun, and close the connections. An engine that was passed in stays open."""
        await self._database.aclose()


def _listed(summary: str, updated: int, key: str) -> dict[str, Any]:
    return {**json.loads(summary), "updated": datetime.fromtimestamp(updated / 1e6, UTC), "cursor": f"{updated}-{key}"}


def _thread_key(thread_id: str) -> str:
    if not isinstance(thread_id, str):
        raise PipelineError(f"A conversation's id must be a str, not {type(thread_id).__name__}. Convert it.")
    return key_of(thread_id)


def _owner_key(owner: _Owner) -> str:
    """None is refused, since it would give one owner to all who are not signed in."""
    if not isinstance(owner, _Owner):
        raise PipelineError(
            f"An owner must be a str, an int or a UUID, not {type(owner).__name__}. Pass the user's id."
        )
    return key_of(str(owner))
