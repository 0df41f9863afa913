"""What `Streams.follow` returns and `SSEResponse` accepts. It is here because neither may import the other."""

from collections.abc import AsyncGenerator, Coroutine
from typing import Any, NamedTuple

from .._formats._base.dialect import Dialect
from .._formats.table import get_dialect
from .._model.events import Event
from .._util.errors import PipelineError
from .store_errors import StoreError


class StreamInfo(NamedTuple):
    dialect: str
    exhausted: bool  # the stream is over, and the cursor is at its last event


class Follower(AsyncGenerator[Event, None]):
    """A generator of stored events, which can tell a response what status to send before any event is read.

    `items` yields a StreamInfo and then the events. Those who iterate see only the events.
    """

    def __init__(self, items: AsyncGenerator[Any, None]) -> None:
        self._items = items
        self._info: StreamInfo | None = None

    async def open(self) -> StreamInfo:
        if self._info is None:
            self._info = await anext(self._items)
        return self._info

    def __anext__(self) -> Coroutine[Any, Any, Event]:
        if self._info is None:
            return self.asend(None)
        return self._items.asend(None)  # directly, to save a coroutine for each event

    async def asend(self, value: None) -> Event:
        await self.open()
        return await self._items.asend(value)  # type: ignore[no-any-return]

    async def athrow(self, *error: Any) -> Event:
        return await self._items.athrow(*error)  # type: ignore[no-any-return]

    async def aclose(self) -> None:
        await self._items.aclose()


def get_stored_dialect(name: str) -> type[Dialect]:
    """The name comes from a store and not from the caller, so an unknown one is a StoreError."""
    try:
        return get_dialect(name)
    except PipelineError:
        raise StoreError(
            f"The stream is in the dialect {name!r}, which this process does not know. "
            "Import the module that defines it on every worker, or upgrade essessey-rx."
        ) from None
