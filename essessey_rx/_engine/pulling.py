"""The two loops that pull a source through a chain: one that blocks, and one that awaits.

Each ends the chain with whatever the source raises, and closes the source however it is left.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Generator
from contextlib import AsyncExitStack, ExitStack, closing
from types import AsyncGeneratorType
from typing import Any

from .._util.errors import EssesseyError
from .closing import aclose, close
from .lazy import resolve_async, resolve_sync
from .loops import Drain, as_failure, is_cancelling, primed
from .plan import Plan
from .sources import OnOverflow, is_lazy, open_async, open_sync
from .stage import Chain

_ITEMS_BETWEEN_PAUSES = 1024  # so that a source that never waits lets other tasks run


def pull(plan: Plan, chain: Chain) -> Generator[bool, None, None]:
    """Yields once the chain has started, and again after each item."""
    source, items, managers = plan.source, None, None
    tail, push = chain.tail, chain.push
    try:
        chain.start()
        if not is_lazy(source):
            items = open_sync(source, plan.max_backlog)
        yield True
        if not tail.ended:
            if items is None:
                source = resolve_sync(source, managers := ExitStack())
                items = open_sync(source, plan.max_backlog)
            for item in items:
                push(item)
                if tail.ended:
                    break
                yield True
        chain.end()
    except BaseException as error:
        chain.end(as_failure(error))
    finally:
        try:
            chain.stop()
        finally:
            try:
                with managers or ExitStack():
                    close(items, source)
            except BaseException as error:
                chain.end(as_failure(error))


def items_of(plan: Plan) -> Generator[Any, None, None]:
    """What `for` reads."""

    def read() -> Generator[Any, None, None]:
        ready: deque[Any] = deque()
        chain = Chain(plan.stages, ready.append)
        with closing(pull(plan, chain)) as pulls:
            yield next(pulls, None)
            pulling = True
            while ready or pulling:
                if ready:
                    yield ready.popleft()
                else:
                    pulling = next(pulls, False)
        if chain.tail.error is not None:
            raise chain.tail.error

    next(items := read())
    return items


class _Resumed:
    """Lets `async for` go on with an iterator. Its own `__aiter__` might start it afresh."""

    def __init__(self, items: AsyncIterator[Any]) -> None:
        self._items = items

    def __aiter__(self) -> AsyncIterator[Any]:
        return self._items


class AsyncPull:
    """Between pulls it awaits `keep_up`, for a sink or a subscriber, or yields what is `ready`, for `async for`."""

    def __init__(self, plan: Plan, chain: Chain, keep_up: Drain | None = None, ready: deque[Any] | None = None) -> None:
        self._plan, self.chain, self._keep_up, self._ready = plan, chain, keep_up, ready
        self.is_closing = False

    @classmethod
    def for_reader(cls, plan: Plan) -> "AsyncPull":
        ready: deque[Any] = deque()
        return cls(plan, Chain(plan.stages, ready.append), ready=ready)

    def start(self, on_overflow: OnOverflow = None) -> AsyncGenerator[Any, None]:
        return primed(self._run(on_overflow))

    async def _run(self, on_overflow: OnOverflow) -> AsyncGenerator[Any, None]:
        chain, keep_up, ready, max_backlog = self.chain, self._keep_up, self._ready, self._plan.max_backlog
        source, managers = self._plan.source, None
        items: Any = None
        hands_over = keep_up is not None or ready is not None
        tail, push, until_pause = chain.tail, chain.push, _ITEMS_BETWEEN_PAUSES
        try:
            try:
                chain.start()
                if type(source) is AsyncGeneratorType and source.ag_frame:  # the usual source needs no opening
                    items = source
                elif not is_lazy(source):
                    items = open_async(source, max_backlog, on_overflow)
            except BaseException as error:
                chain.end(as_failure(error))
            yield None
            while True:
                try:
                    while ready:
                        yield ready.popleft()
                    if keep_up and not tail.ended:
                        await keep_up()
                    if not until_pause:
                        until_pause = _ITEMS_BETWEEN_PAUSES
                        await asyncio.sleep(0)
                except asyncio.CancelledError as cancel:
                    await self._hand_back(cancel, items)
                    continue
                except (Exception, BaseExceptionGroup) as error:
                    if ready is not None:
                        raise  # the reader threw it in
                    chain.end(as_failure(error))
                if tail.ended:
                    break
                try:
                    if items is None:
                        lazy, source, managers = source, None, AsyncExitStack()
                        source = await resolve_async(lazy, managers)
                        items = open_async(source, max_backlog, on_overflow)
                    async for item in items if type(items) is AsyncGeneratorType else _Resumed(items):
                        push(item)
                        until_pause -= 1
                        if hands_over or tail.ended or not until_pause:
                            break
                    else:
                        chain.end()
                except BaseException as error:
                    self._end_with(error)
        finally:
            self.is_closing = True
            try:
                chain.stop()
            finally:
                try:
                    if managers is not None:
                        async with managers:
                            await aclose(items, source)
                    elif items is not source or getattr(source, "ag_frame", True):
                        await aclose(items, source)
                except BaseException as error:
                    if ready is not None and (tail.error is None or isinstance(error, asyncio.CancelledError)):
                        raise
                    self._end_with(error)
                finally:
                    self.is_closing = False
        if ready is not None and tail.error is not None:
            raise tail.error

    def _end_with(self, error: BaseException) -> None:
        if isinstance(error, StopAsyncIteration):
            self.chain.end()
        elif not isinstance(error, asyncio.CancelledError):
            self.chain.end(as_failure(error))
        elif is_cancelling():
            raise error
        else:
            self.chain.end(
                EssesseyError("Something that the source was waiting for was cancelled, so it is cut short.")
            )

    async def _hand_back(self, cancel: asyncio.CancelledError, items: Any) -> None:
        """A source's own timeout or TaskGroup cancels the task that reads it, wherever that task is waiting.

        Only the source can tell whether this cancel is such a one, and turn it into its cause.
        """
        if hasattr(items, "athrow") and not self.chain.tail.ended:
            try:
                self.chain.push(await items.athrow(cancel))
                return
            except asyncio.CancelledError:
                pass
            except BaseException as error:
                return self._end_with(error)
        if not self.chain.tail.ended:
            self.chain.end(
                EssesseyError(
                    "The run was cancelled while it waited to send, perhaps by a timeout in a generator inside the "
                    "source. Put such a timeout in the generator that you pipe, or use idle_timeout()."
                )
            )
        raise cancel
