"""Text that is changed on its way, from chunks to chunks."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from inspect import isasyncgenfunction, isclass, iscoroutinefunction
from typing import Any

from .._engine.closing import aclose
from .._engine.loops import as_failure
from .._engine.pipeline import Operator, Step, async_step
from .._engine.stage import Stage, Tail
from .._model.chunks import Chunk, Text, Thinking
from .._rules.chunk_rewriting import ChunkRewriter, Rewriting, check_rewriter

_Make = Callable[[], ChunkRewriter]


class _RewriteStage(Stage):
    def __init__(self, make: _Make, takes: type[Text | Thinking], out: Stage | Tail) -> None:
        super().__init__(out)
        self._rewriting = Rewriting(make, takes)

    def handle(self, item: Any) -> None:
        self._send_all(self._rewriting.feed(item))

    def on_input_end(self, error: Exception | None) -> None:
        self._send_all(self._rewriting.flush())

    def _send_all(self, results: Iterator[Any]) -> None:
        for result in results:
            for chunk in self._rewriting.chunks_in(result):
                self.send(chunk)


async def _rewritten(make: _Make, takes: type[Text | Thinking], items: AsyncIterator[Any]) -> AsyncGenerator[Any, None]:
    rewriting, has_ended, failure = Rewriting(make, takes), False, None
    while not has_ended:
        try:
            results = rewriting.feed(await anext(items))
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            has_ended, results = True, rewriting.flush()
            failure = None if isinstance(error, StopAsyncIteration) else as_failure(error)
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
            if failure is None:  # which is the cause, if there is one
                raise
    if failure is not None:
        raise failure


def waits(function: object) -> bool:
    return any(iscoroutinefunction(each) or isasyncgenfunction(each) for each in (function, type(function).__call__))


def _has_async_method(make: _Make) -> bool:
    maker: Any = make.func if isinstance(make, partial) else make
    if not isclass(maker):
        with suppress(Exception):  # it will fail again in the run, where that can be told
            maker = make()
    return any(waits(getattr(maker, method, None)) for method in ("write", "flush"))


def rewrite(rewriter: _Make, *, takes: type[Text | Thinking] = Text) -> Operator[Chunk]:
    """Pass text through a class with `write(text)` and `flush()`, before the block operators. Any number chain.

    'a s'    'k-1 b'    ~hm       |
    'a '     '*** '     (b ~hm)   |

    Each block gets a new instance. Its methods may be async, and return or yield text or any chunk.
    """
    name = check_rewriter("rewrite", rewriter, takes)
    if _has_async_method(rewriter):
        return Operator(async_step(name, partial(_rewritten, rewriter, takes)))
    return Operator(Step(name, partial(_RewriteStage, rewriter, takes)))
