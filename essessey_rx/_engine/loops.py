"""Small bridges to the event loop."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def call_on(loop: asyncio.AbstractEventLoop, action: Callable[[], object]) -> None:
    if running_loop() is loop:
        action()
    elif not loop.is_closed():
        loop.call_soon_threadsafe(action)


def resolve(future: "asyncio.Future[None] | None") -> None:
    if future and not future.done():
        future.set_result(None)


def primed(generator: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    """Run a generator to its first, empty `yield`. One that never started would skip its `finally` when closed."""
    with suppress(StopIteration):
        generator.asend(None).send(None)
    return generator


class Worker:
    """A thread of its own for blocking calls. In the loop's small pool, a few slow streams would starve the rest."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        # A daemon, so that a call that never returns cannot keep the program from exiting.
        threading.Thread(target=copy_context().run, args=[self._work], name="essessey_rx", daemon=True).start()

    def call(self, action: Callable[[], T], *, last: bool = False) -> "asyncio.Future[T]":
        future: Future[T] = Future()
        self._calls.put((future, action))
        if last:
            self._calls.put(None)
        return asyncio.wrap_future(future)

    def _work(self) -> None:
        for future, action in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(action())
                except StopIteration:
                    # An asyncio future cannot hold this one, and would never finish.
                    future.set_exception(RuntimeError("The function raised StopIteration."))
                except BaseException as error:
                    future.set_exception(error)
