"""The source that results when an async generator function, or an aiostream operator, follows `|`.

The operator is called afresh for each run. A plain `async for` inside it closes nothing, so every iterator that it
opened on the pipeline upstream is closed here.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack
from typing import Any

from .closing import aclose, close_unread
from .loops import primed
from .opening import open_async
from .plan import Plan
from .stage import Chain

OpenIterators = list[tuple[Chain, Any]]  # the chain and the generator of each `async for` over the pipeline upstream
_Call = tuple[Any, OpenIterators]  # what the operator returned, and what it has opened


class AsyncOperatorSource:
    """`first_call` is the one that `|` made to see what the operator returns. The first run uses it."""

    def __init__(self, upstream: Plan, call_operator: Callable[[], _Call], first_call: _Call | None = None) -> None:
        self._upstream, self._call_operator = upstream, call_operator
        self._unused_calls = [first_call] if first_call else []

    def __aiter__(self) -> AsyncGenerator[Any, None]:
        source, opened = self._unused_calls.pop() if self._unused_calls else self._call_operator()
        return primed(self._read(source, opened))

    async def _read(self, source: Any, opened: OpenIterators) -> AsyncGenerator[Any, None]:
        iterator: Any = None
        try:
            iterator = open_async(source, self._upstream.max_backlog)
            yield None
            next_item = anext(iterator)
            while True:
                item = await next_item
                try:
                    yield item
                    next_item = anext(iterator)
                except asyncio.CancelledError as cancel:  # thrown in by AsyncPull, which says why
                    if not hasattr(iterator, "athrow"):
                        raise
                    next_item = iterator.athrow(cancel)
        except StopAsyncIteration:
            pass
        except asyncio.CancelledError as cancel:
            # The cancel may come from a timeout in the source upstream, which alone can turn it into a TimeoutError.
            for chain, upstream in opened:
                if not chain.tail.ended and not upstream.ag_running:
                    await upstream.athrow(cancel)
                    if chain.tail.error is not None:
                        raise chain.tail.error from chain.tail.error.__cause__
            raise
        finally:
            try:
                await aclose(iterator, source)
            finally:
                await self._close_upstream(opened)

    async def _close_upstream(self, opened: OpenIterators) -> None:
        if not opened:
            await close_unread(self._upstream.origin)
        async with AsyncExitStack() as stack:
            for _, upstream in opened:
                stack.push_async_callback(upstream.aclose)
