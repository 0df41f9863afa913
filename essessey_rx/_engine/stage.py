"""A stage is one operator's state for one run, and a chain is a run's stages. Every token passes through here.

Stages call each other directly, with no Rx between them. A stage that raises ends itself and the stages after it, and
the error never reaches those before it. Every ending has reached the chain's tail by the time that the call returns,
so a driver only has to check `tail.ended` after each item. The first error is the one that is kept.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import Context, ContextVar, Token, copy_context
from functools import partial
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE
from traceback import walk_tb
from typing import Any, TypeVar

from .._model.events import CANCELLED, ContentBlockDelta, Write
from .._rules.numbering import Numbering
from .._util.errors import EssesseyError, LimitError, PipelineError

T = TypeVar("T")


class Tail:
    """Follows the last stage. It passes items to the consumer, and records how the chain ended."""

    def __init__(self, on_next: Callable[[Any], object]) -> None:
        self.on_next = on_next
        self.ended = False
        self.error: Exception | None = None
        self.holder: HoldingStage | None = None  # while the stages after that one wait for their ending

    def text_writer(self, index: int, type: str) -> Write:
        return lambda text: self.ended or self.on_next(ContentBlockDelta(index, type, text))

    def end(self, error: Exception | None = None) -> None:
        self.ended = True
        if self.error is None:
            self.error = error


class Stage:
    """Subclasses override `handle`, `text_writer` and the hooks. `on_next`, `end` and `close` catch what they raise."""

    # The values that these variables have while the chain's source is read.
    context: Mapping[ContextVar[Any], object] = {}

    def __init__(self, out: "Stage | Tail") -> None:
        self.out = out
        self.send: Callable[[Any], object] = out.on_next
        self.ended = False

    def on_start(self) -> None:
        """Called before the first item, on the last stage first."""

    def handle(self, item: Any) -> None:
        self.send(item)

    def text_writer(self, index: int, type: str) -> Write:
        """Return the callback for the text of the block just started. The default passes delta events to `handle`."""
        return lambda text: self.on_next(ContentBlockDelta(index, type, text))

    def on_input_end(self, error: Exception | None) -> None:
        """The input has ended or failed, so flush what is buffered. Not called if this stage itself failed."""

    def on_close(self, error: Exception | None) -> None:
        """Called last, even if this stage itself failed. It may still send."""

    def on_dispose(self) -> None:
        """Called in place of the two above when the run is stopped. It must not send."""

    def on_run_end(self) -> None:
        """Called once the source is closed, however the run has ended. If a later stage ended it, no other hook is."""

    def release(self) -> None:
        """The run has failed and is over, so drop all state. The error's traceback would keep it in a cycle."""
        vars(self).clear()
        self.ended = True

    def on_next(self, item: Any) -> None:
        if not self.ended:
            try:
                self.handle(item)
            except Exception as error:
                self.close(error)

    def end(self, error: Exception | None = None) -> None:
        if not self.ended:
            try:
                self.on_input_end(error)
            except Exception as hook_error:
                error = hook_error if error is None else error
            self.close(error)

    def close(self, error: Exception | None) -> None:
        """End here, with or without an error, and end the stages after this one."""
        if not self.ended:
            self.ended = True
            try:
                self.on_close(error)
            except Exception as hook_error:
                error = hook_error if error is None else error
            self.out.end(error)


class NumberedStage(Stage):
    """A stage that sends blocks of its own. The text of a block that only passes through skips this stage."""

    def __init__(self, out: Stage | Tail) -> None:
        super().__init__(out)
        self.numbering = Numbering(out)

    def text_writer(self, index: int, type: str) -> Write:
        return self.numbering.write if self.numbering.upstream_index == index else super().text_writer(index, type)

    def on_close(self, error: Exception | None) -> None:
        self.numbering.close()


class HoldingStage(Stage):
    """A stage with async work to do before the stages after it may end. A chain has at most one.

    When it closes, the driver sees an ended chain and closes the source. However the run has ended, the driver then
    awaits `finish`, which is to end `out`.
    """

    def __init__(self, out: Stage | Tail) -> None:
        super().__init__(out)
        self.later_stages: list[Stage] = []
        while isinstance(out, Stage):
            self.later_stages.append(out)
            out = out.out
        if out.holder:
            raise PipelineError("A pipeline has record() twice. Use it once, after message().")
        self.tail, out.holder = out, self
        self.error: Exception | None = None
        self.stop_text = CANCELLED  # what the client is to be told if the chain is stopped
        self.wake_driver: Callable[[], object] = lambda: None  # for a close that comes while the source is awaited

    def close(self, error: Exception | None) -> None:
        if not self.ended:
            self.ended = self.tail.ended = True
            self.error = error

    async def finish(self) -> None:
        raise NotImplementedError


MakeStage = Callable[[Stage | Tail], Stage]


class Chain:
    """A driver calls `start`, then `push` for each item, then `end`, or `stop` to cancel."""

    def __init__(self, factories: Sequence[MakeStage], on_next: Callable[[Any], object]) -> None:
        head: Stage | Tail
        self.tail = head = Tail(on_next)
        self.stages: list[Stage] = []  # last first
        self.context: dict[ContextVar[Any], object] = {}
        for make in reversed(factories):
            self.stages.append(head := make(head))
            if head.context:
                self.context.update(head.context)
        self.push: Callable[[Any], object] = head.on_next
        self._head = head
        self.stopped = False

    @property
    def failure(self) -> Exception | None:
        """The error for a consumer that did not stop the chain itself, to whom a stop means a cancel."""
        return EssesseyError(CANCELLED) if self.stopped and self.tail.error is None else self.tail.error

    def new_context(self) -> Context:
        """A copy of the current context, with the stages' values in it."""
        context = copy_context()
        for variable, value in self.context.items():
            context.run(variable.set, value)
        return context

    def enter_context(self) -> Callable[[], None]:
        """For a source that is read in its consumer's context. Call the result before returning to the consumer."""
        return partial(_reset, [variable.set(value) for variable, value in self.context.items()])

    def in_context(self, function: Callable[..., T]) -> Callable[..., T]:
        """For a sync source: the function that reads it, with the context entered for each call."""
        return partial(self._call_in_context, function) if self.context else function

    def _call_in_context(self, function: Callable[..., T], *args: object) -> T:
        leave_context = self.enter_context()
        try:
            return function(*args)
        finally:
            leave_context()

    def start(self) -> None:
        for stage in self.stages:
            try:
                stage.on_start()
            except Exception as error:
                stage.close(error)

    def end(self, error: Exception | None = None) -> None:
        """The source has ended. An error that comes after the end is kept for the caller."""
        if not self.tail.ended:
            self._head.end(error)
        self.tail.end(error)

    def stop(self) -> None:
        """Cancel: no stage flushes, and nothing more is sent."""
        if not self.tail.ended:
            self.stopped = self.tail.ended = True
            for stage in self.stages:
                stage.ended = True
            for stage in self.stages:
                stage.on_dispose()

    def release(self) -> None:
        """The driver calls it last, once the source is closed. It frees the buffers of a chain that has failed."""
        for stage in self.stages:
            stage.on_run_end()
        if (error := self.tail.error) is None:
            return
        for stage in self.stages:
            stage.release()
        if isinstance(error, LimitError):  # its frames hold the buffer that overflowed
            for frame, _ in walk_tb(error.__traceback__):
                if not frame.f_code.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR):  # clear() would close those
                    with suppress(RuntimeError):  # it is still running
                        frame.clear()


def _reset(tokens: list[Token[Any]]) -> None:
    for token in tokens:
        with suppress(ValueError):  # the collector is closing an abandoned generator, in another context
            token.var.reset(token)
