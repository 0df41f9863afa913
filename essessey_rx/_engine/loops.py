"""Small asyncio helpers that the rest of the engine shares."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeAlias, TypeVar, cast

T = TypeVar("T")
Drain: TypeAlias = Callable[[], Awaitable[object]]  # waits until the consumer can take more
BACKGROUND_TASKS: set[asyncio.Task[None]] = set()  # strong references, since the loop holds tasks only weakly


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def is_cancelling() -> bool:
    """Whether this task was asked to cancel. If not, a CancelledError came from something that it awaited."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def as_failure(error: BaseException) -> Exception:
    """Return the error to end a stream with, which may be a BaseExceptionGroup. Re-raise an interrupt or an exit."""
    if isinstance(error, KeyboardInterrupt | SystemExit | GeneratorExit):
        raise error
    return cast(Exception, error)


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """Run the callback on the loop's thread: at once, if that is this thread."""
    if running_loop() is loop:
        callback()
    elif not loop.is_closed():
        loop.call_soon_threadsafe(callback)


def resolve(future: "asyncio.Future[None] | None") -> None:
    """Wake whoever awaits the future, if anyone still does."""
    if future and not future.done():
        future.set_result(None)


def primed(generator: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    """Run a generator to its first `yield`, which gives no item and must come before any `await`.

    A generator that never started would skip its `finally` when it is closed.
    """
    try:  # noqa: SIM105 (every run passes here, and suppress() is slower)
        generator.asend(None).send(None)
    except StopIteration:
        pass
    return generator
