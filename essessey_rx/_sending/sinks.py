"""Where events go."""

import asyncio
import io
from collections import deque
from collections.abc import Iterable
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, Generic, Protocol, TypeVar

from .._engine.loops import Drain
from .._framing.sse import FrameSink
from .._model import html
from .._model.events import Event
from .._util.errors import MIB, PipelineError, limit_error, require_positive

T = TypeVar("T")
MAX_BUFFER = 256 * MIB


class Sink(Protocol):
    """Takes events. One on an async transport buffers in `emit`, and also has `async drain()`."""

    def emit(self, event: Event, /) -> object: ...


class _Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


def drain_of(sink: object) -> Drain | None:
    return getattr(sink, "drain", None)


class FlushingSink:
    """A sink whose `drain` waits for delivery, which is too slow to do for each item.

    Between items a run awaits `wait_for_room`, which only applies backpressure. It awaits `drain` at the end.
    """

    def __init__(self, wait_for_room: Drain | None) -> None:
        self._wait_for_room = wait_for_room


def backpressure_of(sink: object) -> Drain | None:
    """What to wait for between items. `drain_of` is for the end."""
    drain = drain_of(sink)
    # A user's subclass may override `drain` to do more, and then `wait_for_room` cannot stand in for it.
    drain_is_ours = getattr(drain, "__module__", "").startswith("essessey_rx.")
    return sink._wait_for_room if isinstance(sink, FlushingSink) and drain_is_ours else drain


def require_sink(sink: object) -> None:
    emit = getattr(sink, "emit", None)
    if emit is None or iscoroutinefunction(emit):
        raise PipelineError(
            f"{type(sink).__name__} is not a sink. Give it a plain emit(event), and send in an async drain()."
        )


class MemorySink:
    """Keeps every event in the list `events`."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    def emit(self, event: Event) -> None:
        self.events.append(event)

    def __repr__(self) -> str:
        return f"<MemorySink with {len(self.events)} events>"

    def _repr_html_(self) -> str:
        return html.event_table(self.events)


class SSESink(FrameSink):
    """Writes SSE frames to anything with a binary `write`. It uses the file's `flush` and `drain`, if it has them."""

    def __init__(self, file: _Writable) -> None:
        if isinstance(file, io.TextIOBase) or not hasattr(file, "write") or iscoroutinefunction(file.write):
            raise PipelineError("SSESink needs a plain, binary write(). Open the file with 'wb', or pass its .buffer.")
        write = partial(_write_all, file) if isinstance(file, io.RawIOBase) else file.write
        flush = getattr(file, "flush", None)

        def send(frame: bytes) -> None:
            write(frame)
            if flush:
                flush()

        super().__init__(send, drain_of(file))


def _write_all(file: io.RawIOBase, data: bytes) -> None:
    while data:
        written = file.write(data)
        if written is None:
            raise BlockingIOError("SSESink cannot wait for a non-blocking file. Pass an asyncio.StreamWriter.")
        data = data[written:]


class MultiSink(FlushingSink):
    """Gives each event to every sink. When one fails the rest are still served, and then its error is raised."""

    def __init__(self, *sinks: Sink) -> None:
        for sink in sinks:
            require_sink(sink)
        self._sinks = sinks
        self.drain = _gather_drains(map(drain_of, sinks))
        super().__init__(_gather_drains(map(backpressure_of, sinks)))

    def emit(self, event: Event) -> None:
        errors: list[BaseException] = []
        for sink in self._sinks:
            try:
                sink.emit(event)
            except Exception as error:
                errors.append(error)
        _raise_first(errors)


def _gather_drains(drains: Iterable[Drain | None]) -> Drain | None:
    """One drain that awaits all of these at once, or None if there are none."""
    present = [drain for drain in drains if drain]

    async def drain_all() -> None:
        _raise_first(await asyncio.gather(*(drain() for drain in present), return_exceptions=True))

    return drain_all if present else None


def _raise_first(outcomes: list[Any]) -> None:
    errors = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    for other in errors[1:]:
        errors[0].add_note(f"Another sink failed too, with {type(other).__name__}.")
    if errors:
        raise errors[0]


class MessageSink(Generic[T]):
    """The base of sinks that await one send for each event."""

    def __init__(self, max_buffer: int) -> None:
        require_positive(max_buffer=max_buffer)
        self._max_buffer = max_buffer
        self._buffered_bytes = 0
        self._buffer: deque[tuple[T, int]] = deque()  # each message, and the size of its payload
        self._send_lock = asyncio.Lock()

    def _encode(self, event: Event) -> T:
        raise NotImplementedError

    async def _send(self, message: T) -> None:
        raise NotImplementedError

    def emit(self, event: Event) -> None:
        size = len(event.data)
        if self._buffered_bytes + size > self._max_buffer:
            raise limit_error("What waits for `await pub.drain()`", "max_buffer", self._max_buffer, type(self).__name__)
        self._buffer.append((self._encode(event), size))
        self._buffered_bytes += size

    async def drain(self) -> None:
        async with self._send_lock:
            while self._buffer:
                message, size = self._buffer.popleft()
                self._buffered_bytes -= size
                await self._send(message)
