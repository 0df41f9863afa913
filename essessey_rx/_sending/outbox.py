"""A buffer between a running job and the task that sends its output on."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from .._engine.loops import resolve

T = TypeVar("T")
_HIGH_WATER_MARK = 16 * 1024  # with more bytes than this in the buffer, the source is no longer pulled


class Outbox(Generic[T]):
    """A sink with one consumer, which takes all that is buffered at once.

    The consumer runs when the source next waits. So a burst makes one batch, and a lone event is not delayed.
    """

    def __init__(self, size_of: Callable[[T], int]) -> None:
        self._size_of = size_of
        self._loop = asyncio.get_running_loop()
        self._batch: list[T] = []
        self._size = 0
        self._woken = False
        self._batch_waiter: asyncio.Future[None] | None = None
        self._drain_waiter: asyncio.Future[None] | None = None

    def emit(self, item: T) -> None:
        self._batch.append(item)
        self._size += self._size_of(item)
        self.wake()

    def put_back(self, items: list[T]) -> None:
        """They begin the next batch, which is then due."""
        self._batch[:0] = items
        self.wake()

    def wake(self) -> None:
        """Make `next_batch` return, even with an empty batch."""
        self._woken = True
        resolve(self._batch_waiter)

    async def drain(self) -> None:
        if self._size > _HIGH_WATER_MARK:
            self._drain_waiter = self._loop.create_future()
            await self._drain_waiter

    async def next_batch(self) -> list[T]:
        """Wait for items, or for `wake()`."""
        if not self._woken:
            self._batch_waiter = self._loop.create_future()
            await self._batch_waiter
        batch, self._batch = self._batch, []
        self._size = 0
        self._woken = False
        resolve(self._drain_waiter)
        return batch
