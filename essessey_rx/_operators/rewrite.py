"""`rewrite()`: changes text while it is still chunks, before the block operators."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from inspect import isasyncgenfunction, isclass, iscoroutinefunction
from typing import Any

from .._engine.closing import aclose
from .._engine.loops import as_failure
from .._engine.pipeline import Operator, async_step
from .._engine.plan import Step
from .._engine.stage import Stage, Tail
from .._model.chunks import Chunk, Text, Thinking
from .._rules.chunk_rewriting import ChunkRewriting
from .._rules.rewriter import ChunkRewriter, check_rewriter, step_name

_Factory = Callable[[], ChunkRewriter]


class _RewriteStage(Stage):
    def __init__(self, factory: _Factory, takes: type[Text | Thinking], out: Stage | Tail) -> None:
        super().__init__(out)
        self._rewriting = ChunkRewriting(factory, takes)

    def handle(self, item: Any) -> None:
        self._send_all(self._rewriting.feed(item))

    def on_input_end(self, error: Exception | None) -> None:
        self._send_all(self._rewriting.flush())

    def _send_all(self, results: Iterator[Any]) -> None:
        for result in results:
            for chunk in self._rewriting.chunks_in(result):
                self.send(chunk)


async def _rewrite_async(
    factory: _Factory, takes: type[Text | Thinking], items: AsyncIterator[Any]
) -> AsyncGenerator[Any, None]:
    """`_RewriteStage` for a rewriter with async methods. If the source fails, buffered text is still flushed."""
    rewriting = ChunkRewriting(factory, takes)
    has_ended, source_error = False, None
    while not has_ended:
        try:
            results = rewriting.feed(await anext(items))
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            has_ended, results = True, rewriting.flush()
            source_error = None if isinstance(error, StopAsyncIteration) else as_failure(error)
        try:
            for result in results:
                if isinstance(result, AsyncIterable):
                    try:
                        async for piece in result:
                            for chunk in rewriting.chunks_in(piece):
                                yield chunk
                    finally:
                        await aclose(result, result)
                else:
                    for chunk in rewriting.chunks_in(await result if isinstance(result, Awaitable) else result):
                        yield chunk
        except Exception:
            if source_error is None:  # otherwise the source's error is the cause, and is raised below
                raise
    if source_error is not None:
        raise source_error


def is_async_callable(function: object) -> bool:
    return any(iscoroutinefunction(each) or isasyncgenfunction(each) for each in (function, type(function).__call__))


def _has_async_method(factory: _Factory) -> bool:
    class_or_instance: Any = factory.func if isinstance(factory, partial) else factory
    if not isclass(class_or_instance):
        with suppress(Exception):  # it will fail again in the run, which can report it
            class_or_instance = factory()
    return any(is_async_callable(getattr(class_or_instance, method, None)) for method in ("write", "flush"))


def rewrite(rewriter: _Factory, *, takes: type[Text | Thinking] = Text) -> Operator[Chunk]:
    """Pass text through a class with `write(text)` and `flush()`, before the block operators. Any number chain.

    'a s'    'k-1 b'    ~hm       |
    'a '     '*** '     (b ~hm)   |

    Each block gets a new instance. Its methods may be async, and return or yield text or any chunk.
    """
    check_rewriter("rewrite", rewriter, takes)
    name = step_name(rewriter, "rewrite")
    if _has_async_method(rewriter):
        return Operator(async_step(name, partial(_rewrite_async, rewriter, takes)))
    return Operator(Step(name, partial(_RewriteStage, rewriter, takes)))
