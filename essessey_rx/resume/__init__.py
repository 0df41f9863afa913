"""Streams that outlive a connection: resume, many readers and Stop."""

from .._sending.store_errors import ResumeGapError, StoreError, StreamRunningError
from ._memory import MemoryStore
from ._redis.store import RedisStore
from ._streams import Streams

__all__ = ["MemoryStore", "RedisStore", "ResumeGapError", "StoreError", "StreamRunningError", "Streams"]
