"""Acts on the signals that stop a server, and passes them on to the server's own handlers."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def on_exit_signal(callback: Callable[[], object]) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    # Only the main thread may set a handler.
    signums = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    # A signal with no handler is left alone: it is ignored, or it ends the process at once.
    previous_handlers = {signum: handler for signum in signums if callable(handler := signal.getsignal(signum))}

    def handle(signum: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(callback)
        previous_handlers[signal.Signals(signum)](signum, frame)

    for signum in previous_handlers:
        signal.signal(signum, handle)
    try:
        yield
    finally:
        for signum, handler in previous_handlers.items():
            if signal.getsignal(signum) is handle:
                signal.signal(signum, handler)
