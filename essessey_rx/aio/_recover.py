"""`recover()`: goes on with an answer whose provider has failed."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from inspect import iscoroutine
from typing import Any

import reactivex

from .._engine.lazy import call_for_source
from .._engine.pipeline import Operator, Source
from .._engine.plan import Step
from .._engine.readers import Combination, Readers
from .._model.chunks import CUT_OFF_REASONS, Chunk, Finish, StopReason
from .._model.turn import Turn, answered_call_ids
from .._rules.server_calls import server_call_of
from .._util.errors import PipelineError, take_stop_reason
from .._util.log import log_failure
from ._joined import JoinedResponses
from ._retry import MAX_WAIT, When, allows_retry, last_error, require_retry_settings, seconds_to_wait, transient

_Again = Callable[[Turn, Exception], Source | Awaitable[Source]]


async def _recover(again: _Again, attempts: int, when: When, readers: Readers) -> AsyncGenerator[Any, None]:
    answer, errors = JoinedResponses(), list[Exception]()
    async with readers:
        reader = readers.open(0)
        yield None
        while True:
            while await readers.has_item(reader):
                for chunk in answer.add(reader.take()):
                    yield chunk
            if (failure := reader.error) is None:
                break
            errors.append(failure)
            given_reason, wait = take_stop_reason(failure), seconds_to_wait(failure)
            if len(errors) > attempts or answer.is_finished or wait > MAX_WAIT or not await allows_retry(when, failure):
                raise last_error(errors)
            for chunk in answer.break_off():
                yield chunk
            turn = answer.turn(failure)
            answered = answered_call_ids(turn)
            waiting = [call for call in turn.tool_calls if call.id not in answered]
            if any(server_call_of(call.id) for call in waiting):  # their tool_rounds has failed, and cannot run them
                raise last_error(errors)
            log_failure("source failed, so its answer is continued", failure, recovered=True)
            if reason := _reason_to_end(given_reason, has_whole_call=bool(waiting), has_cut_call=answer.has_cut_call):
                yield Finish(reason)
                break
            if wait:
                await asyncio.sleep(wait)
            reader = readers.open_another(await _next_source(partial(again, turn, failure)))
        for chunk in answer.flush():
            yield chunk


def _reason_to_end(given_reason: str | None, *, has_whole_call: bool, has_cut_call: bool) -> str | None:
    """None if the model is to go on."""
    if given_reason in CUT_OFF_REASONS:
        return given_reason
    if has_whole_call:  # no model goes on before it has the result, and one that began again would repeat the call
        return StopReason.TOOL_USE.value
    return None if has_cut_call else given_reason


async def _next_source(again: Callable[[], Any]) -> Any:
    """It is called here, and not left to the reader, so that `traced` sees what it gives."""
    try:
        source = await call_for_source(again)
        return await source if iscoroutine(source) else source
    except Exception as error:  # it may have made the request itself
        return reactivex.throw(error)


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
    read = partial(_recover, again, attempts, when)
    return Operator(Step("recover", wrap=lambda source: Combination("recover", [source], read)))
