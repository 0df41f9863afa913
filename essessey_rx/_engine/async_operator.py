"""The source that an async generator function, or another async operator, makes of a pipeline."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack
from typing import Any

from .closing import aclose, close_unread
from .loops import primed
from .plan import Plan
from .sources import open_async
from .stage import Chain

Readings = list[tuple[Chain, Any]]  # each `async for` over a pipeline: its chain, and its generator
_Call = tuple[Any, Readings]  # what the function gave, and what it has opened of the pipeline


class Wrapped:
    """The function is called anew for each read. A plain `async for` in it closes nothing, so that is done here."""

    def __init__(self, upstream: Plan, call: Callable[[], _Call], first: _Call | None = None) -> None:
        self._upstream, self._call, self._unread = upstream, call, [first] if first else []

    def __aiter__(self) -> AsyncGenerator[Any, None]:
        return primed(self._items(*(self._unread.pop() if self._unread else self._call())))

    async def _items(self, source: Any, readings: Readings) -> AsyncGenerator[Any, None]:
        items: Any = None
        try:
            items = open_async(source, self._upstream.max_backlog)
            yield None
            taking = anext(items)
            while True:
                item = await taking
                try:
                    yield item
                    taking = anext(items)
                except asyncio.CancelledError as cancel:
                    if not hasattr(items, "athrow"):
                        raise
                    taking = items.athrow(cancel)
        except StopAsyncIteration:
            pass
        except asyncio.CancelledError as cancel:
            # It may be a timeout further up, which only that source can turn into its cause.
            for chain, upstream in readings:
                if not chain.tail.ended and not upstream.ag_running:
                    await upstream.athrow(cancel)
                    if chain.tail.error is not None:
                        raise chain.tail.error from chain.tail.error.__cause__
            raise
        finally:
            try:
                await aclose(items, source)
            finally:
                await self._close_upstream(readings)

    async def _close_upstream(self, readings: Readings) -> None:
        if not readings:
            await close_unread(self._upstream.origin)
        async with AsyncExitStack() as closing:
            for _, upstream in readings:
                closing.push_async_callback(upstream.aclose)
