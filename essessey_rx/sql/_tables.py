"""The tables, and the text in them. They are a stored format: `docs/reference/sql.md` describes it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    false,
    inspect,
    select,
)
from sqlalchemy.schema import CreateTable

from .._sending.store_errors import StoreError
from .._util.errors import ProtocolError

FORMAT = 1
_METADATA = MetaData()

format_table = Table("essessey_format", _METADATA, Column("version", Integer, primary_key=True, autoincrement=False))
conversations = Table(
    "essessey_conversations",
    _METADATA,
    Column("key", String(64), primary_key=True),
    Column("owner", String(64), nullable=False),
    Column("summary", Text, nullable=False),  # the id and the title
    Column("updated", BigInteger, nullable=False),  # microseconds since 1970
    Column("head", Integer, nullable=False),  # the number of the current branch's last item, or 0
    Column("claim", String(32)),
    Column("claim_expires", Double),  # seconds since 1970, by the database's clock
    Index("essessey_conversations_by_owner", "owner", "updated", "key"),
)
items = Table(
    "essessey_items",
    _METADATA,
    Column("key", String(64), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("parent", Integer, nullable=False),  # the number of the item before it, or 0
    Column("claim", String(32)),  # of the run that stored it, which must know whether a lost commit went through
    Column("body", Text, nullable=False),
)
steps = Table(
    "essessey_steps",
    _METADATA,
    Column("key", String(64), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("body", Text, nullable=False),
)


class _LaterFormatError(StoreError):
    """A log has an error's type, and never its text."""


def create_tables(connection: Connection) -> None:
    """Tables of a later format are left as they are."""
    if not inspect(connection).has_table(format_table.name):
        connection.execute(CreateTable(format_table, if_not_exists=True))
    connection.execute(format_table.delete().where(false()))  # which takes SQLite's lock
    version = connection.scalar(select(format_table.c.version))
    if version is None:
        _METADATA.create_all(connection)
        connection.execute(format_table.insert().values(version=FORMAT))
    elif version != FORMAT:
        raise _LaterFormatError(f"The tables have format {version}, and we read {FORMAT}. Upgrade essessey-rx.")


def key_of(name: str) -> str:
    """An id or an owner may be any text, of any length. Its hash suits an index."""
    return sha256(name.encode(errors="surrogatepass")).hexdigest()


class _Unlogged(str):
    """SQLAlchemy and aiosqlite log the `repr` of a statement's values."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<{len(self)} characters>"


def encode(value: Any) -> str:
    """A text column holds neither NUL nor half a character. JSON has an escape for both."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return _Unlogged(text.encode(errors="backslashreplace").decode())


@contextmanager
def reading() -> Iterator[None]:
    """A row that we cannot read is no fault of the client's."""
    try:
        yield
    except (ProtocolError, LookupError, TypeError, ValueError) as error:
        cause = error if isinstance(error, ProtocolError) else "Its rows are damaged. Restore them, or delete it."
        raise StoreError(f"A conversation cannot be read. {cause}") from error
