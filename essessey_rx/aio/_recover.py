"""`recover()`: goes on with an answer whose provider has failed."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, cast

from .._engine.pipeline import Operator, Source, as_pipeline, async_step
from .._model.chunks import Chunk, Finish, StopReason
from .._model.turn import Turn, answered_call_ids
from .._rules.server_calls import server_call_of
from .._util.errors import PipelineError
from .._util.log import log_failure
from ._joined import JoinedResponses
from ._retry import MAX_WAIT, When, allows_retry, last_error, require_retry_settings, seconds_to_wait, transient

_Again = Callable[[Turn, Exception], Source | Awaitable[Source]]


async def _recover(again: _Again, attempts: int, when: When, items: AsyncIterator[Any]) -> AsyncGenerator[Any, None]:
    answer, errors, ready = JoinedResponses(), list[Exception](), deque[Any]()
    while True:
        async with aclosing(cast(AsyncGenerator[Any, None], items)) as response:
            next_item = anext(response)
            while True:
                try:
                    item = await next_item
                except Exception as error:
                    failure = error
                    break
                ready.extend(answer.add(item))
                try:
                    while ready:
                        yield ready.popleft()
                    next_item = anext(response)
                except asyncio.CancelledError as cancel:  # it may be the source's timeout, which only the source knows
                    next_item = response.athrow(cancel)
        if has_ended := isinstance(failure, StopAsyncIteration):
            ready.extend(answer.flush())
        while ready:
            yield ready.popleft()
        if has_ended:
            return
        errors.append(failure)
        wait = seconds_to_wait(failure)
        if len(errors) > attempts or answer.is_finished or wait > MAX_WAIT or not await allows_retry(when, failure):
            raise last_error(errors)
        for chunk in answer.break_off():
            yield chunk
        turn = answer.turn(failure)
        waiting = [call for call in turn.tool_calls if call.id not in answered_call_ids(turn)]
        if any(server_call_of(call.id) for call in waiting):  # their tool_rounds has failed, so nothing will run them
            raise last_error(errors)
        log_failure("source failed, so its answer is continued", failure, recovered=True)
        if waiting:  # no model goes on before it has their results, and one that began again would repeat them
            yield Finish(StopReason.TOOL_USE.value)
            return
        if wait:
            await asyncio.sleep(wait)
        items = aiter(as_pipeline(partial(again, turn, failure)))


def recover(again: _Again, *, attempts: int = 2, when: When = transient) -> Operator[Chunk]:
    """After a failure, go on with the source that `again(turn, error)` gives. The client sees one message.

    a    b    #
              c    |
    a    b    c    |

    `turn` is all that was said so far. A call that was cut is called off. If another is whole, the answer ends there
    with `tool_use`, and the model goes on once it has the result.
    """
    require_retry_settings("attempts", attempts, when)
    if not callable(again):
        raise PipelineError("again must be a function, which takes the turn so far and the error, and gives a source.")
    return Operator(async_step("recover", partial(_recover, again, attempts, when)))
