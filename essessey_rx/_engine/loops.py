"""Small bridges to the event loop."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import Future
from contextvars import copy_context
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar, cast

T = TypeVar("T")
Drain: TypeAlias = Callable[[], Awaitable[object]]  # waits until what comes after can take more
_Late: TypeAlias = Callable[[Future[T]], object]


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def is_cancelling() -> bool:
    """False when a CancelledError came from something that this task awaited, and was not meant for the task."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def as_failure(error: BaseException) -> Exception:
    """All that a source can raise fails its stream, a BaseExceptionGroup too, but for the signals to unwind."""
    if isinstance(error, KeyboardInterrupt | SystemExit | GeneratorExit):
        raise error
    return cast(Exception, error)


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
    try:  # noqa: SIM105 (every run passes here, and suppress() is slower)
        generator.asend(None).send(None)
    except StopIteration:
        pass
    return generator


class Worker:
    """A thread of its own for blocking calls. In the loop's small pool, a few slow streams would starve the rest."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        # A daemon, so that a call that never returns cannot keep the program from exiting.
        threading.Thread(target=copy_context().run, args=[self._work], name="essessey_rx", daemon=True).start()

    def call(self, action: Callable[[], T], *, last: bool = False, late: _Late[T] | None = None) -> "asyncio.Future[T]":
        """With `late`, the call is made even if its future is cancelled, and `late` then gets the outcome."""
        outcome: Future[T] = Future()
        if late:
            outcome.set_running_or_notify_cancel()
        # Through run_in_executor, so that a loop on virtual time knows to wait.
        future = asyncio.get_running_loop().run_in_executor(
            cast(Any, SimpleNamespace(submit=lambda _: outcome)), action
        )
        if late:
            future.add_done_callback(lambda _: outcome.add_done_callback(late) if future.cancelled() else None)
        self._calls.put((outcome, action))
        if last:
            self._calls.put(None)
        return future

    def _work(self) -> None:
        for outcome, action in iter(self._calls.get, None):
            if outcome.running() or outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(action())
                except StopIteration:
                    # An asyncio future cannot hold this one, and would never finish.
                    outcome.set_exception(RuntimeError("The function raised StopIteration."))
                except BaseException as error:
                    outcome.set_exception(error)
