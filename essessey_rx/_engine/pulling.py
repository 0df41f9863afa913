"""The two loops that pull items from a source and push them into a chain: one sync, one async.

Both take an item only when the last has gone through. Both end the chain with whatever the source raises, and close
the source however they are left. They run for every token, so each is one function with its state in local variables.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Generator
from contextlib import AsyncExitStack, ExitStack, closing
from types import AsyncGeneratorType
from typing import Any

from .._util.errors import EssesseyError
from .closing import aclose, await_shielded, close
from .deferred_cancel import defer_cancel
from .lazy import resolve_async, resolve_sync
from .loops import Drain, as_failure, is_cancelling, primed
from .opening import open_async, open_sync
from .plan import Plan
from .push_buffer import OnOverflow
from .sources import is_lazy
from .stage import Chain

_ITEMS_BETWEEN_PAUSES = 1024  # so that a source that never waits lets other tasks run


def pull_sync(plan: Plan, chain: Chain) -> Generator[bool, None, None]:
    """Yield True once the chain has started, and again after each item. A lazy source is resolved after the first."""
    source, iterator, stack = plan.source, None, None
    tail, push = chain.tail, chain.push
    try:
        chain.start()
        if not is_lazy(source):
            iterator = open_sync(source, plan.max_backlog)
        yield True
        if not tail.ended:
            if iterator is None:
                source = resolve_sync(source, stack := ExitStack())
                iterator = open_sync(source, plan.max_backlog)
            for item in iterator:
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
                with stack or ExitStack():
                    close(iterator, source)
            except BaseException as error:
                chain.end(as_failure(error))
            chain.release()


def iterate_sync(plan: Plan) -> Generator[Any, None, None]:
    """The iterator for `for item in pipeline`."""

    def read() -> Generator[Any, None, None]:
        output: deque[Any] = deque()
        chain = Chain(plan.stages, output.append)
        pull = chain.in_context(next)
        with closing(pull_sync(plan, chain)) as pulls:
            yield pull(pulls, None)
            has_more = True
            while output or has_more:
                if output:
                    yield output.popleft()
                else:
                    has_more = pull(pulls, False)
        if chain.tail.error is not None:
            raise chain.tail.error

    next(iterator := read())  # primed, so that closing it unread closes the source
    return iterator


class _SameIterator:
    """Lets a new `async for` continue an iterator, whose own `__aiter__` might restart it."""

    def __init__(self, iterator: AsyncIterator[Any]) -> None:
        self._iterator = iterator

    def __aiter__(self) -> AsyncIterator[Any]:
        return self._iterator


class AsyncPull:
    """The async loop, which serves two kinds of consumer.

    For a driver it awaits `before_pull`, if any, between items. It yields nothing, and leaves errors in the chain.
    For `async for` it yields what the chain has put in `output`, and raises the chain's error at the end.
    """

    def __init__(
        self, plan: Plan, chain: Chain, before_pull: Drain | None = None, output: deque[Any] | None = None
    ) -> None:
        self._plan, self.chain, self._before_pull, self._output = plan, chain, before_pull, output
        self.is_closing = False  # a driver must not cancel it then

    @classmethod
    def for_iteration(cls, plan: Plan) -> "AsyncPull":
        output: deque[Any] = deque()
        return cls(plan, Chain(plan.stages, output.append), output=output)

    def start(self, on_overflow: OnOverflow = None) -> AsyncGenerator[Any, None]:
        """Start the chain now, and open the source unless it is lazy."""
        return primed(self._run(on_overflow))

    async def _run(self, on_overflow: OnOverflow) -> AsyncGenerator[Any, None]:
        chain, before_pull, output, max_backlog = self.chain, self._before_pull, self._output, self._plan.max_backlog
        source, stack = self._plan.source, None
        iterator: Any = None
        has_backpressure = before_pull is not None or output is not None
        tail, push, until_pause = chain.tail, chain.push, _ITEMS_BETWEEN_PAUSES
        shares_context = output is not None and bool(chain.context)  # a driver's task has a context of its own
        try:
            leave_context = chain.enter_context() if shares_context else None
            try:
                chain.start()
                if type(source) is AsyncGeneratorType and source.ag_frame:  # the usual source needs no opening
                    iterator = source
                elif not is_lazy(source):
                    iterator = open_async(source, max_backlog, on_overflow)
            except BaseException as error:
                chain.end(as_failure(error))
            finally:
                if leave_context:
                    leave_context()
            yield None
            while True:
                # First wait for the consumer.
                try:
                    while output:
                        yield output.popleft()
                    if before_pull and not tail.ended:
                        await before_pull()
                    if not until_pause:
                        until_pause = _ITEMS_BETWEEN_PAUSES
                        await asyncio.sleep(0)
                except asyncio.CancelledError as cancel:
                    await self._forward_cancel(cancel, iterator)
                    continue
                except (Exception, BaseExceptionGroup) as error:
                    if output is not None:
                        raise  # the consumer threw it in
                    chain.end(as_failure(error))
                if tail.ended:
                    break
                # Then read the source: one item if there is backpressure, and else until the next pause.
                if shares_context:
                    leave_context = chain.enter_context()
                try:
                    if iterator is None:
                        lazy, source, stack = source, None, AsyncExitStack()  # if this fails, there is none to close
                        source = await resolve_async(lazy, stack)
                        iterator = open_async(source, max_backlog, on_overflow)
                    async for item in iterator if type(iterator) is AsyncGeneratorType else _SameIterator(iterator):
                        push(item)
                        until_pause -= 1
                        if has_backpressure or tail.ended or not until_pause:
                            break
                    else:
                        chain.end()
                except BaseException as error:
                    self._on_source_error(error)
                finally:
                    if leave_context:
                        leave_context()
        finally:
            self.is_closing = True
            try:
                chain.stop()
            finally:
                try:
                    if stack is not None:
                        stack.push_async_callback(aclose, iterator, source)
                        await defer_cancel(stack.aclose())
                    elif iterator is not source or getattr(source, "ag_frame", True):  # not an exhausted generator
                        await defer_cancel(aclose(iterator, source))
                except BaseException as error:
                    # `async for` gets an error in closing, unless that would hide an earlier one.
                    if output is not None and (tail.error is None or isinstance(error, asyncio.CancelledError)):
                        raise
                    self._on_source_error(error)
                finally:
                    try:
                        if tail.holder:
                            await await_shielded(tail.holder.finish())
                    finally:
                        self.is_closing, tail.holder = False, None
                        chain.release()
        while output:  # the ending that was held
            yield output.popleft()
        if output is not None and tail.error is not None:
            raise tail.error

    def _on_source_error(self, error: BaseException) -> None:
        """End the chain, unless this task is being cancelled."""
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

    async def _forward_cancel(self, cancel: asyncio.CancelledError, iterator: Any) -> None:
        """Throw into the source a cancel that came while we waited for the consumer.

        A timeout or TaskGroup inside the source cancels the task that reads it, wherever that task is waiting. Only the
        source can recognise such a cancel, and then raise the real error or carry on.
        """
        if hasattr(iterator, "athrow") and not self.chain.tail.ended:
            try:
                self.chain.push(await iterator.athrow(cancel))
                return
            except asyncio.CancelledError:
                pass
            except BaseException as error:
                return self._on_source_error(error)
        if not self.chain.tail.ended:
            self.chain.end(
                EssesseyError(
                    "The run was cancelled while it waited to send, perhaps by a timeout in a generator inside the "
                    "source. Put such a timeout in the generator that you pipe, or use idle_timeout()."
                )
            )
        raise cancel
