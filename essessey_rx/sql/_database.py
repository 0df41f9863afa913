"""Runs transactions, each to its end and within a time limit. All that differs between SQLite and Postgres is here."""

import asyncio
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import lru_cache
from typing import Any, TypeVar

from sqlalchemy import URL, ColumnElement, Connection, Double, Table, cast, extract, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from .._sending.store_errors import StoreError
from .._util.errors import EssesseyError, PipelineError
from ._tables import create_tables

T = TypeVar("T")
_ISOLATION = {"postgresql": "READ COMMITTED", "sqlite": "SERIALIZABLE"}
_MIN_TIMEOUT = 2.0  # seconds; a first transaction also connects, and makes the tables
_SCHEMA_LOCK = int.from_bytes(b"essessey")  # any number would do
_JULIAN_DAY_OF_1970, _DAY = 2440587.5, 24 * 60 * 60


class UnreachableError(StoreError):
    """The transaction failed, or its answer was lost. It may work if it is tried again."""


class Database:
    def __init__(self, database: "str | os.PathLike[str] | AsyncEngine", timeout: float) -> None:
        self._timeout = timeout = max(timeout, _MIN_TIMEOUT)
        self._owns_engine = not isinstance(database, AsyncEngine)
        self._engine = _isolated(database) if isinstance(database, AsyncEngine) else _sqlite_engine(database, timeout)
        # SQLite has one writer, and makes the others poll. Those on one event loop can simply queue.
        make_queue = asyncio.Lock if self._engine.name == "sqlite" else nullcontext
        self._queue_on: Callable[[object], AbstractAsyncContextManager[Any]] = lru_cache(1)(lambda loop: make_queue())
        self._has_tables = False
        self._tasks: set[asyncio.Task[Any]] = set()

    async def run(self, work: Callable[[Connection], T]) -> T:
        """Call `work` in a transaction, twice if the connection breaks. A cancel must not cut that short."""
        self._tasks.add(task := asyncio.ensure_future(self._run(work)))
        task.add_done_callback(self._forget)
        timer = asyncio.get_running_loop().call_later(self._timeout, task.cancel)
        task.add_done_callback(lambda _: timer.cancel())
        await asyncio.wait([task], timeout=self._timeout)  # not for the clean-up of a connection that hangs
        if not task.done() or task.cancelled():
            raise UnreachableError(f"The database did not answer for {self._timeout} s. Check that it can be reached.")
        return task.result()

    async def aclose(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._owns_engine:
            await self._engine.dispose()

    def _forget(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.remove(task)
        _ = task.cancelled() or task.exception()  # or asyncio logs it, if its caller has left

    async def _run(self, work: Callable[[Connection], T]) -> T:
        try:
            async with self._queue_on(asyncio.get_running_loop()):
                if not self._has_tables:
                    await self._transact(self._set_up)
                    self._has_tables = True
                return await self._transact(work)
        except EssesseyError:
            raise
        except Exception as error:  # a driver's errors on connecting have no common base
            cause = error.orig if isinstance(error, DBAPIError) else error  # without the statement's values
            raise UnreachableError(f"The database failed with {cause!r}. Check that it can be used.") from cause

    async def _transact(self, work: Callable[[Connection], T]) -> T:
        try:
            return await self._transact_once(work)
        except DBAPIError as error:
            if not error.connection_invalidated:
                raise
        return await self._transact_once(work)  # after a restart, every connection in the pool is dead

    async def _transact_once(self, work: Callable[[Connection], T]) -> T:
        async with self._engine.begin() as connection:
            if connection.dialect.name == "postgresql":
                # A worker that freezes while it has a row locked must not keep it for ever.
                limit = f"{self._timeout * 1000:.0f}"
                await connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = {limit}")
            return await connection.run_sync(work)

    def _set_up(self, connection: Connection) -> None:
        if connection.dialect.name == "postgresql":  # workers that start together take turns
            connection.execute(select(func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
        create_tables(connection)


def _isolated(engine: AsyncEngine) -> AsyncEngine:
    """Our locks need transactions in which each statement sees what others have committed."""
    if engine.name not in _ISOLATION:
        raise PipelineError(f"Conversations are kept in SQLite or Postgres, not {engine.name}. Use one of those.")
    return engine.execution_options(isolation_level=_ISOLATION[engine.name])


def _sqlite_engine(path: object, timeout: float) -> AsyncEngine:
    if not isinstance(path, str | os.PathLike) or "://" in os.fspath(path) or not os.fspath(path):
        raise PipelineError("Pass the path of a SQLite file, or else create_async_engine(url).")
    url = URL.create("sqlite+aiosqlite", database=os.fspath(path))
    return create_async_engine(url, connect_args={"timeout": timeout})


def now(connection: Connection) -> ColumnElement[Any]:
    """In seconds, by the one clock that all workers share."""
    if connection.dialect.name == "postgresql":
        return cast(extract("epoch", func.clock_timestamp()), Double)
    return (func.julianday("now", type_=Double) - _JULIAN_DAY_OF_1970) * _DAY


def insert_or_lock(connection: Connection, table: Table, **values: Any) -> None:
    """If the row exists, it is left as it is, and locked."""
    insert = (postgresql if connection.dialect.name == "postgresql" else sqlite).insert(table)
    unchanged = {"key": table.c.key}
    connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=unchanged), values)
