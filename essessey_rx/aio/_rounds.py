"""The agent loop: ask, run the tools, ask again, all as one stream of chunks."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .._engine.pipeline import Pipeline, Source, as_pipeline
from .._model.chunks import (
    CUT_OFF_REASONS,
    NOT_RUN,
    Approval,
    Chunk,
    EndBlock,
    Finish,
    RichOutput,
    ToolCall,
    ToolResult,
    denial_text,
)
from .._model.conversation import Chat, Round, round_of
from .._model.turn import Turn
from .._model.usage import TallyGroup
from .._rules.calls import UniqueIds
from .._util.errors import PipelineError, require_positive
from ._approvals import approval_id, open_calls
from ._response import Answer, join_calls
from ._tool import Tool
from ._toolbox import Outcome, Toolbox, failed

_Ask = Callable[[list[Round]], Source | Awaitable[Source]]
_PAUSES = ("pause_turn", "compaction")  # the provider has more to say, and wants to be asked again


class _Work:
    """What to do about one round's calls, and what came of it."""

    def __init__(self) -> None:
        self.calls: list[ToolCall | Outcome] = []  # to run, or answered without running
        self.before: list[Approval] = []
        self.after: list[Approval] = []
        self.waits_for_client = False
        self.results: list[ToolResult] = []

    async def chunks(self, toolbox: Toolbox) -> AsyncGenerator[Any, None]:
        for answer in self.before:
            yield answer
        async with aclosing(toolbox.run_all(self.calls)) as items:
            async for item in items:
                if isinstance(item, Outcome):
                    self.results.append(item.for_model)
                yield item.blank_repeats if isinstance(item, Outcome) else item
        for request in self.after:
            yield request


@dataclass(slots=True)
class _Rounds:
    ask: _Ask
    toolbox: Toolbox
    max_rounds: int
    resume: Chat | None
    secret: bytes | None

    async def __aiter__(self) -> AsyncGenerator[Any, None]:
        rounds: list[Round] = []
        tallies, history = TallyGroup(), self.resume.history if self.resume else []
        ids = UniqueIds(call.id for turn in history if isinstance(turn, Turn) for call in turn.tool_calls)
        if self.resume:
            yield RichOutput()  # the conversation lives in the client
            work = self._work_left(history[-1] if history else None)
            async with aclosing(work.chunks(self.toolbox)) as chunks:
                async for chunk in chunks:
                    yield chunk
            if work.waits_for_client:
                yield Finish("tool_use")
                return
            rounds += [round_of(Turn(), work.results)] if work.results else []
        for _ in range(self.max_rounds):
            answer = Answer(tallies, ids)
            async with aclosing(aiter(join_calls(partial(self.ask, rounds.copy())))) as items:
                async for item in items:
                    if (chunk := answer.chunk_for(item)) is not None:
                        yield chunk
            turn = answer.turn()
            calls = turn.tool_calls
            if turn.stop_reason in CUT_OFF_REASONS or not (calls or turn.stop_reason in _PAUSES):
                yield Finish(turn.stop_reason or "end_turn")
                return
            # Ends the calls now, so that the client need not wait for a result to see the last one close.
            yield Finish("tool_use") if calls else EndBlock()
            work = await self._work_for([replace(call, id=answer.shown_ids[call.id]) for call in calls])
            async with aclosing(work.chunks(self.toolbox)) as chunks:
                async for chunk in chunks:
                    yield chunk
            if work.waits_for_client:
                return
            rounds.append(
                round_of(turn, [replace(result, id=call.id) for call, result in zip(calls, work.results, strict=True)])
            )
        yield Finish("max_rounds")

    async def _work_for(self, calls: list[ToolCall]) -> _Work:
        work = _Work()
        for call in calls:
            verdict = await self.toolbox.needs_approval(call)
            if verdict is True:
                work.after.append(Approval(approval_id(_required(self.secret), call), call.id))
            elif not self.toolbox.is_the_clients(call):
                work.calls.append(verdict or call)
        work.waits_for_client = len(work.calls) < len(calls)
        return work

    def _work_left(self, last: object) -> _Work:
        """Of a posted turn's calls, only one with a genuine approval is run, and none is ever given a new request."""
        work = _Work()
        for call, approval in open_calls(last, self.secret) if isinstance(last, Turn) else ():
            if self.toolbox.is_the_clients(call) or (approval and approval.approved is None):
                work.waits_for_client = True
            elif approval is None:
                work.calls.append(failed(call, NOT_RUN))
            else:
                work.before.append(replace(approval, call_id=call.id))
                work.calls.append(call if approval.approved else failed(call, denial_text(approval.reason)))
        return work


def _required(secret: bytes | None) -> bytes:
    if not secret:
        raise PipelineError(
            "A client could forge an approval. Pass tool_rounds() a secret that all your workers share."
        )
    return secret


def tool_rounds(
    ask: _Ask,
    tools: Mapping[str, Callable[..., Any] | Tool],
    *,
    max_rounds: int = 8,
    max_concurrency: int = 8,
    timeout: float | None = None,
    on_error: Callable[[Exception], str] | None = None,
    resume: Chat | None = None,
    secret: str | bytes | None = None,
) -> Pipeline[Chunk]:
    """An async source of chunks that calls `ask(rounds)`, runs the tools it calls, and asks again.

    `ask` gets the finished rounds and gives the next source of chunks. `timeout` is in seconds, for each tool.
    If the model still calls tools in round `max_rounds`, they run and the stop reason is "max_rounds".
    With `resume`, the calls that the user has approved since the last response run first. `secret` signs approvals.
    """
    require_positive(max_rounds=max_rounds, max_concurrency=max_concurrency, timeout=timeout)
    if not isinstance(resume, Chat | None) or not isinstance(secret, str | bytes | None):
        raise PipelineError("resume must be what read_chat() gave, and secret a str or bytes.")
    toolbox, key = (
        Toolbox(tools, timeout, max_concurrency, on_error),
        secret.encode() if isinstance(secret, str) else secret,
    )
    if toolbox.asks_approval:
        _required(key)
    return as_pipeline(_Rounds(ask, toolbox, max_rounds, resume, key))
