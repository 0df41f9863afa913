"""Conversations that the server holds, in SQLite or Postgres.

`_conversations` has the public methods, and `_record` the operator. Between an `accept` and the end of its answer, a
`_claim` alone may write. `_thread` has the SQL for one conversation, and `_database` runs it in transactions.
"""

from .._sending.store_errors import StoreError
from .._util.errors import needs_extra

with needs_extra("sql"):
    from ._conversations import Conversations

__all__ = ["Conversations", "StoreError"]
