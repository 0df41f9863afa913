"""Hears the signals that stop a server, without taking them from it."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def on_exit_signal(action: Callable[[], object]) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    # Only the main thread may set a handler. With none to pass the signal on to, the process ends at once anyway.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    theirs = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}

    def ours(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(action)
        theirs[signal.Signals(number)](number, frame)

    for number in theirs:
        signal.signal(number, ours)
    try:
        yield
    finally:
        for number, handler in theirs.items():
            if signal.getsignal(number) is ours:
                signal.signal(number, handler)
