"""The agent loop: ask, run the tools, ask again, all as one stream of chunks."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from secrets import token_hex
from typing import Any

from .._engine.hooks import ToolLoop
from .._engine.pipeline import Pipeline, Source, as_pipeline
from .._model.chunks import (
    CUT_OFF_REASONS,
    PAUSE_REASONS,
    Approval,
    Chunk,
    EndBlock,
    Finish,
    RichOutput,
    ToolCall,
    denial_text,
)
from .._model.conversation import Chat, HeldChat, Round, round_of
from .._model.tool import Tools
from .._model.turn import Turn
from .._model.usage import TallyGroup
from .._rules.calls import UniqueIds
from .._rules.journal import JOURNAL
from .._rules.thinking_binding import Prefix
from .._util.errors import PipelineError, require_positive
from ._approvals import approval_request
from ._batch import ToolBatch
from ._binding import CheckedCall
from ._response import ResponseRecorder, join_calls
from ._resumed import resumed_calls
from ._tool_runs import INSIDE_TOOL, ToolRuns
from ._toolbox import Outcome, Toolbox, error_outcome

_Ask = Callable[[list[Round]], Source | Awaitable[Source]]


@dataclass(slots=True)
class _AgentLoop(ToolLoop):
    ask: _Ask
    toolbox: Toolbox
    max_rounds: int
    max_concurrency: int
    resume: Chat | None
    secret: bytes | None

    async def __aiter__(self) -> AsyncGenerator[Any, None]:
        with ToolRuns(self, self.toolbox) as runs:
            if isinstance(self.resume, HeldChat) and self.resume.claim and not runs.journal.store_step:
                raise PipelineError("Nothing would store this answer. End its pipeline with `| record(chat)`.")
            for step in _Answer(self, runs).steps():
                async with aclosing(step) as chunks:
                    async for chunk in chunks:
                        yield chunk
            if JOURNAL.get() is not runs.journal:  # no Turn is being made, which would take these from the Journal
                for finish in runs.sub_agents.take_usage():
                    yield finish


class _Answer:
    """One run of the loop. Each step is read to its end before the next is asked for."""

    def __init__(self, loop: _AgentLoop, runs: ToolRuns) -> None:
        self._loop, self._toolbox, self._runs = loop, loop.toolbox, runs
        history = loop.resume.history if loop.resume else []
        self._ids = UniqueIds(call.id for turn in history if isinstance(turn, Turn) for call in turn.tool_calls)
        self._tallies, self._prefix = TallyGroup(), Prefix()
        self._rounds: list[Round] = []
        self._has_ended = False

    def steps(self) -> Iterator[AsyncGenerator[Any, None]]:
        if self._loop.resume:
            yield self._resume(self._loop.resume)
        for number in range(1, self._loop.max_rounds + 1):
            if self._has_ended:
                return
            response = ResponseRecorder(self._tallies, self._ids, self._prefix, self._toolbox.is_clients)
            yield self._ask(response)
            yield self._answer_calls(response, is_last=number == self._loop.max_rounds)

    async def _resume(self, chat: Chat) -> AsyncGenerator[Any, None]:
        yield RichOutput()  # a client that posts a conversation keeps all of it
        batch = self._resumed_batch(chat)
        async with self._run(batch) as chunks:
            async for chunk in chunks:
                yield chunk
        self._has_ended = batch.waits_for_client
        if self._has_ended:
            yield Finish("tool_use")
        elif batch.results:
            self._rounds.append(round_of(Turn(), batch.results))

    async def _ask(self, response: ResponseRecorder) -> AsyncGenerator[Any, None]:
        if self._rounds:
            await self._runs.journal.checkpoint()
        self._runs.add_original(response.said_so_far)
        async with aclosing(aiter(join_calls(partial(self._loop.ask, self._rounds.copy())))) as items:
            async for item in items:
                if (chunk := response.record(item)) is not None:
                    if isinstance(chunk, Finish):  # just ahead of it, since a Turn's model is that of its last usage
                        for finish in self._runs.sub_agents.take_usage():
                            yield finish
                    yield chunk

    async def _answer_calls(self, response: ResponseRecorder, *, is_last: bool) -> AsyncGenerator[Any, None]:
        turn, self._has_ended = response.turn(), True
        calls = turn.tool_calls
        if turn.stop_reason in CUT_OFF_REASONS or not (calls or turn.stop_reason in PAUSE_REASONS):
            yield Finish(turn.stop_reason or "end_turn", stop_sequence=response.stop_sequence)
            return
        # Ends the calls now, so that the client need not wait for a result to see the last one close.
        yield Finish("tool_use") if calls else EndBlock()
        batch = await self._batch_for([replace(call, id=response.client_ids[call.id]) for call in calls])
        batch.call_data = response.call_data()
        async with self._run(batch) as chunks:
            async for chunk in chunks:
                yield chunk
        if batch.waits_for_client:
            return
        results = [replace(result, id=call.id) for call, result in zip(calls, batch.results, strict=True)]
        self._rounds.append(round_of(turn, results))
        self._prefix.trim()
        self._has_ended = is_last
        if is_last:
            yield Finish("max_rounds")

    def _run(self, batch: ToolBatch) -> aclosing[AsyncGenerator[Any, None]]:
        return aclosing(batch.chunks(self._runs, self._prefix, self._loop.max_concurrency))

    async def _batch_for(self, calls: list[ToolCall]) -> ToolBatch:
        batch = ToolBatch()
        for checked in map(self._toolbox.check, calls):
            if isinstance(checked, Outcome):
                batch.calls.append(checked)
            elif (verdict := await self._toolbox.needs_approval(checked)) is True:
                batch.approval_requests.append(self._approval_request(checked.call))
            elif not checked.tool.client:
                batch.calls.append(verdict or checked)
        batch.waits_for_client = len(batch.calls) < len(calls)
        return batch

    def _approval_request(self, call: ToolCall) -> Approval:
        if not _signs_approvals(self._loop.resume, self._loop.secret):
            return Approval(token_hex(16), call.id)
        return approval_request(_require_secret(self._loop.secret), call)

    def _resumed_batch(self, chat: Chat) -> ToolBatch:
        """A call of an earlier run runs only with an approval, and never gets a new request."""
        batch = ToolBatch()
        for call, approval, why_not_run in resumed_calls(chat, self._loop.secret):
            checked = self._toolbox.check(call)
            is_clients = isinstance(checked, CheckedCall) and checked.tool.client
            if is_clients or (approval and approval.approved is None):
                batch.waits_for_client = True
            elif approval is None:
                batch.calls.append(error_outcome(call, why_not_run))
            else:
                batch.approval_responses.append(replace(approval, call_id=call.id))
                batch.calls.append(checked if approval.approved else error_outcome(call, denial_text(approval.reason)))
        return batch


def _signs_approvals(resume: Chat | None, secret: bytes | None) -> bool:
    """A held chat's answer is checked against the stored request. A sub-agent's request never gets an answer."""
    return not isinstance(resume, HeldChat) and bool(secret or not INSIDE_TOOL.get())


def _require_secret(secret: bytes | None) -> bytes:
    if not secret:
        raise PipelineError(
            "A client could forge an approval. Pass tool_rounds() a secret that all your workers share."
        )
    return secret


def tool_rounds(
    ask: _Ask,
    tools: Tools,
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
    With `resume`, the calls that the user has approved since the last response run first. `secret` signs approvals,
    unless the server holds the conversation.
    """
    require_positive(max_rounds=max_rounds, max_concurrency=max_concurrency, timeout=timeout)
    if not isinstance(resume, Chat | None) or not isinstance(secret, str | bytes | None):
        raise PipelineError("resume must be what read_chat() gave, and secret a str or bytes.")
    toolbox = Toolbox(tools, timeout, on_error)
    key = secret.encode() if isinstance(secret, str) else secret
    if toolbox.uses_approvals and _signs_approvals(resume, key):
        _require_secret(key)
    return as_pipeline(_AgentLoop(ask, toolbox, max_rounds, max_concurrency, resume, key))
