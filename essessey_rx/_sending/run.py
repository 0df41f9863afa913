"""Starts a pipeline, and hands back a Run."""

import asyncio
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any, cast

from .._engine.drivers import Driver, driver_for
from .._engine.loops import as_failure, call_on, resolve, running_loop
from .._engine.pipeline import Pipeline, Terminal
from .._engine.plan import plan_of
from .._engine.stage import Chain
from .._model import html
from .._model.events import CANCELLED, MessageError
from .._model.turn import Turn
from .._util.errors import PipelineError
from .._util.log import log_failure
from .channel import Channel
from .publisher import Publisher, channel_of
from .writer import OnTurn, Writer, require_sync_callback

_ABORTED = MessageError(CANCELLED, aborted=True)


class Job:
    """One pipeline running into one channel. It holds no reference to its Run, so a dropped Run is noticed."""

    def __init__(
        self,
        pipeline: Pipeline[Any],
        channel: Channel,
        caller: str,
        *,
        owns_stream: bool = False,
        on_turn: OnTurn = None,
    ) -> None:
        self._plan, self._channel, self._on_turn = plan_of(pipeline), channel, on_turn
        self._chain = Chain([*self._plan.stages, partial(Writer, channel, caller, owns_stream)], _discard)
        self.writer = cast(Writer, self._chain.stages[0])
        self.done = False
        self.stop: Callable[[], None] = self._chain.stop
        self._callbacks: list[Callable[[], object]] = []
        self._driver: Driver | None = None
        self._holds_ending = self._chain.tail.holder is not None  # until the turn is stored
        self._held_ending: MessageError | None = None

    def start(self) -> None:
        drain = self.writer.drain
        drains = (partial(drain, flush=False), drain) if self._channel.needs_drain else (None, None)
        driver = self._driver = driver_for(self._plan, self._chain, self._finish, *drains)
        self.stop = driver.stop
        driver.start()

    @property
    def error(self) -> Exception | None:
        return self._chain.tail.error

    @property
    def ended(self) -> bool:
        """Whether the ending has been sent. The source may still be closing."""
        return self.writer.has_ended_message or (self._chain.tail.ended and not self._holds_ending)

    @property
    def turn(self) -> Turn:
        return self.writer.turn(self.error, self._chain.stopped)

    def when_done(self, callback: Callable[[], object]) -> None:
        """If this races with the end on another thread, the callback may run twice."""
        self._callbacks.append(callback)
        if self.done:
            callback()

    def abort(self, error: Exception | None = None) -> bool:
        """Stop, with `error` as the cause. Return whether the pipeline was still running."""
        was_running = not self._chain.tail.ended
        if was_running:
            self.stop()
        self._chain.tail.end(error)
        return was_running

    def cancel(self, ending: MessageError = _ABORTED) -> None:
        """Stop on request, and tell the client so."""
        if self.abort():
            if holder := self._chain.tail.holder:
                self._held_ending, holder.stop_text = ending, ending.message
            else:
                self.writer.send_ending(ending)

    def log_failure(self) -> None:
        if self.error is not None:
            log_failure("stream failed", self.error, self._channel.logger)

    async def wait(self) -> None:
        loop = self._driver.loop if self._driver else None
        if not self.done:
            future = (loop or asyncio.get_running_loop()).create_future()
            wake = partial(resolve, future)
            self.when_done(wake if loop else partial(call_on, future.get_loop(), wake))
            await future
        if self._driver and not loop:
            await self._driver.wait_for_upstream()

    def _finish(self) -> None:
        ending = _ABORTED if self._driver and self._driver.cancelled_from_outside else self._held_ending
        if ending:
            with suppress(Exception):  # the sink may be gone too, as the loop shuts down
                self.writer.send_ending(MessageError() if self._holds_ending and self.error else ending)
        self._holds_ending = False
        if self._on_turn:
            try:
                self._on_turn(self.turn)
            except BaseException as error:
                self._chain.end(as_failure(error))
        self.done = True
        for callback in self._callbacks:
            callback()


def _discard(item: object) -> None:
    """A writer to a sink passes nothing on."""


class Run:
    """A pipeline on its way to a sink. Await it, or call `result()`, for the Turn."""

    def __init__(self, job: Job) -> None:
        self._job, self._result_retrieved = job, False

    @property
    def done(self) -> bool:
        return self._job.done

    @property
    def turn(self) -> Turn:
        """What has been sent so far. It is there after a failure too."""
        return self._job.turn

    def result(self, timeout: float | None = None) -> Turn:
        """The Turn, or the run's exception. Waits for a source on another thread."""
        if not self._job.done:
            if running_loop():
                raise PipelineError("The run is not over, and waiting here would block the loop. Use `await run`.")
            finished = threading.Event()
            self._job.when_done(finished.set)
            if not finished.wait(timeout):
                raise TimeoutError(f"The run did not end within {timeout} s. It goes on until you dispose() it.")
        self._result_retrieved = True
        if self._job.error is not None:
            raise self._job.error
        return self._job.turn

    def dispose(self) -> None:
        """Send no more, and close the source. The Turn's `error` says that it was cancelled."""
        self._job.stop()

    def __await__(self) -> Generator[Any, None, Turn]:
        try:
            if not self._job.done:
                yield  # let the run's task go first: if its source never waits, that saves a loop iteration
            yield from self._job.wait().__await__()
        except asyncio.CancelledError:
            self._job.stop()
            yield from self._job.wait().__await__()
            raise
        return self.result()

    def __del__(self) -> None:
        if not self._result_retrieved:
            self._job.when_done(self._job.log_failure)

    def __repr__(self) -> str:
        turn = self.turn
        return f"<Run {self._state(turn)}, {len(turn.blocks)} blocks>"

    def _repr_html_(self) -> str:
        turn = self.turn
        return html.captioned(f"Run, {self._state(turn)}", turn._repr_html_())

    def _state(self, turn: Turn) -> str:
        if turn.exception is not None:
            return f"failed with {type(turn.exception).__name__}"
        return "running" if not self.done else "finished" if turn.error is None else "cancelled"


def to_sink(pub: Publisher, *, on_turn: OnTurn = None) -> Terminal[Run]:
    """Start the pipeline, sending it through `pub`. `on_turn` gets the Turn at the end, whole or partial.

    A synchronous source has finished, or raised, when the expression returns.
    """
    channel = channel_of(pub)
    require_sync_callback(on_turn)
    return Terminal(lambda pipeline: _start(Job(pipeline, channel, "to_sink()", on_turn=on_turn)))


def to_turn(*, on_turn: OnTurn = None) -> Terminal[Run]:
    """Start the pipeline only for its Turn. It is `to_sink` with no sink, so it checks the same rules."""
    require_sync_callback(on_turn)
    return Terminal(lambda pipeline: _start(Job(pipeline, Channel(_NullSink()), "to_turn()", on_turn=on_turn)))


class _NullSink:
    def emit(self, event: object) -> None:
        """Drop it."""


def _start(job: Job) -> Run:
    job.start()
    if job.done and job.error is not None:
        raise job.error
    return Run(job)
