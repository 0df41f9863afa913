"""The agent loop: ask, run the tools, ask again, all as one stream of chunks."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from secrets import token_hex
from typing import Any

from .._engine.pipeline import Pipeline, Source, as_pipeline
from .._model.chunks import (
    CUT_OFF_REASONS,
    Approval,
    Chunk,
    EndBlock,
    Finish,
    ProviderData,
    RichOutput,
    ToolCall,
    ToolResult,
    denial_text,
)
from .._model.conversation import Chat, HeldChat, Round, block_of_result, round_of
from .._model.turn import Turn
from .._model.usage import TallyGroup
from .._rules.calls import UniqueIds
from .._rules.original import piece_of_result
from .._rules.thinking_binding import Prefix
from .._util.errors import PipelineError, require_positive
from ._approvals import approval_request
from ._response import ResponseRecorder, join_calls
from ._resumed import resumed_calls
from ._tool import Tool
from ._tool_runs import ToolRuns
from ._toolbox import Outcome, Toolbox, error_outcome

_Ask = Callable[[list[Round]], Source | Awaitable[Source]]
_PAUSE_REASONS = ("pause_turn", "compaction")  # the provider needs another request to go on


class _ToolBatch:
    """One round's tool calls, with their approvals and results."""

    def __init__(self) -> None:
        self.calls: list[ToolCall | Outcome] = []  # an Outcome answers a call that is not run
        self.approval_responses: list[Approval] = []
        self.approval_requests: list[Approval] = []
        self.waits_for_client = False
        self.results: list[ToolResult] = []
        self.call_data: Mapping[str, list[ProviderData]] = {}

    async def chunks(self, toolbox: Toolbox, runs: ToolRuns, prefix: Prefix) -> AsyncGenerator[Any, None]:
        for approval in self.approval_responses:
            yield approval
        runs.start_round(self.approval_responses, self.call_data)
        async with aclosing(toolbox.run_all(self.calls, runs.run)) as items:
            async for item in items:
                if isinstance(item, Outcome):
                    self.results.append(item.for_model)
                    prefix.add(block_of_result(item.for_model))
                    runs.add_original(partial(piece_of_result, item.for_client))
                yield item.for_client if isinstance(item, Outcome) else item
        for request in self.approval_requests:
            yield request


@dataclass(slots=True)
class _AgentLoop:
    ask: _Ask
    toolbox: Toolbox
    max_rounds: int
    resume: Chat | None
    secret: bytes | None

    async def __aiter__(self) -> AsyncGenerator[Any, None]:
        rounds: list[Round] = []
        tallies, prefix, history = TallyGroup(), Prefix(), self.resume.history if self.resume else []
        ids = UniqueIds(call.id for turn in history if isinstance(turn, Turn) for call in turn.tool_calls)
        with ToolRuns(self) as runs:
            if isinstance(self.resume, HeldChat) and self.resume.claim and not runs.journal.store_step:
                raise PipelineError("Nothing would store this answer. End its pipeline with `| record(chat)`.")
            if self.resume:
                yield RichOutput()  # a client that posts a conversation keeps all of it
                batch = self._resumed_batch(self.resume)
                async with aclosing(batch.chunks(self.toolbox, runs, prefix)) as chunks:
                    async for chunk in chunks:
                        yield chunk
                if batch.waits_for_client:
                    yield Finish("tool_use")
                    return
                rounds += [round_of(Turn(), batch.results)] if batch.results else []
            for _ in range(self.max_rounds):
                if rounds:
                    await runs.journal.checkpoint()
                response = ResponseRecorder(tallies, ids, prefix, self.toolbox.is_clients)
                runs.add_original(response.said_so_far)
                async with aclosing(aiter(join_calls(partial(self.ask, rounds.copy())))) as items:
                    async for item in items:
                        if (chunk := response.record(item)) is not None:
                            yield chunk
                turn = response.turn()
                calls = turn.tool_calls
                if turn.stop_reason in CUT_OFF_REASONS or not (calls or turn.stop_reason in _PAUSE_REASONS):
                    yield Finish(turn.stop_reason or "end_turn", stop_sequence=response.stop_sequence)
                    return
                # Ends the calls now, so that the client need not wait for a result to see the last one close.
                yield Finish("tool_use") if calls else EndBlock()
                batch = await self._batch_for([replace(call, id=response.client_ids[call.id]) for call in calls])
                batch.call_data = response.call_data()
                async with aclosing(batch.chunks(self.toolbox, runs, prefix)) as chunks:
                    async for chunk in chunks:
                        yield chunk
                if batch.waits_for_client:
                    return
                results = [replace(result, id=call.id) for call, result in zip(calls, batch.results, strict=True)]
                rounds.append(round_of(turn, results))
                prefix.trim()
            yield Finish("max_rounds")

    async def _batch_for(self, calls: list[ToolCall]) -> _ToolBatch:
        batch = _ToolBatch()
        for call in calls:
            needs_approval = await self.toolbox.needs_approval(call)
            if needs_approval is True:
                batch.approval_requests.append(self._approval_request(call))
            elif not self.toolbox.runs_on_client(call):
                batch.calls.append(needs_approval or call)
        batch.waits_for_client = len(batch.calls) < len(calls)
        return batch

    def _approval_request(self, call: ToolCall) -> Approval:
        if isinstance(self.resume, HeldChat):  # its answer is checked against the stored request
            return Approval(token_hex(16), call.id)
        return approval_request(_require_secret(self.secret), call)

    def _resumed_batch(self, chat: Chat) -> _ToolBatch:
        """A call of an earlier run runs only with an approval, and never gets a new request."""
        batch = _ToolBatch()
        for call, approval, why_not_run in resumed_calls(chat, self.secret):
            if self.toolbox.runs_on_client(call) or (approval and approval.approved is None):
                batch.waits_for_client = True
            elif approval is None:
                batch.calls.append(error_outcome(call, why_not_run))
            else:
                batch.approval_responses.append(replace(approval, call_id=call.id))
                batch.calls.append(call if approval.approved else error_outcome(call, denial_text(approval.reason)))
        return batch


def _require_secret(secret: bytes | None) -> bytes:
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
    With `resume`, the calls that the user has approved since the last response run first. `secret` signs approvals,
    unless the server holds the conversation.
    """
    require_positive(max_rounds=max_rounds, max_concurrency=max_concurrency, timeout=timeout)
    if not isinstance(resume, Chat | None) or not isinstance(secret, str | bytes | None):
        raise PipelineError("resume must be what read_chat() gave, and secret a str or bytes.")
    toolbox = Toolbox(tools, timeout, max_concurrency, on_error)
    key = secret.encode() if isinstance(secret, str) else secret
    if toolbox.uses_approvals and not isinstance(resume, HeldChat):
        _require_secret(key)
    return as_pipeline(_AgentLoop(ask, toolbox, max_rounds, resume, key))
