"""`Conversations.record()`: passes a message on, and holds back its ending until the turn is stored."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any

from .._engine.pipeline import Passing, Pipeline
from .._engine.plan import CompositeSource, LoopUse, Plan, Step, plan_of
from .._engine.stage import HoldingStage, Stage, Tail
from .._model.chunks import Note
from .._model.conversation import Chat
from .._model.events import (
    FAILED,
    ContentBlockDelta,
    ContentBlockStart,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Write,
    attach_chat,
)
from .._model.field_types import checked
from .._model.notes import checked_note
from .._model.transcript import Transcript
from .._model.turn import Turn
from .._rules.answers import mark_hidden_results
from .._rules.journal import JOURNAL, Journal, current_journal
from .._rules.original import attach_original, mark_unseen
from .._sending.store_errors import StoreError
from .._util.errors import PipelineError
from .._util.log import log_failure
from ._claim import Claim

_NOT_STORED = "The response could not be saved."


class _RecordStage(HoldingStage):
    def __init__(self, chat: Chat, claim: Claim, upstream: Plan, out: Stage | Tail) -> None:
        super().__init__(out)
        self._chat, self._claim, self._upstream = chat, claim, upstream
        self._transcript, self._ending = Transcript(), list[Any]()
        self._heartbeat: asyncio.Task[None] | None = None
        # A source writes to one Journal, which the Writer needs too.
        shared = (stage.context[JOURNAL] for stage in self.later_stages if JOURNAL in stage.context)
        self._journal: Journal = next(shared, None) or current_journal()  # type: ignore[assignment]
        self.context = {JOURNAL: self._journal}

    def on_start(self) -> None:
        if self._claim.is_used:
            raise PipelineError("This chat has been answered already. Call accept() again for each answer.")
        self._claim.is_used = True
        self._journal.store_step = partial(self._claim.store_step, partial(self._turn, FAILED))
        self._heartbeat = asyncio.Task(self._keep_claim())

    def handle(self, item: Any) -> None:
        transcript = self._transcript
        if isinstance(item, MessageStart):
            item.stream_id = item.stream_id or self._chat.thread_id
            item = self._journal.start = attach_chat(self._journal.restore(item), self._chat)
            transcript.add(item)
        elif not transcript.started:
            raise PipelineError("record() stores a whole message. Put it after message().")
        elif isinstance(item, ContentBlockStart):
            transcript.next_index = item.index  # an operator may have dropped a block
            transcript.add(self._journal.note_start(checked(item)))
        else:
            transcript.add(checked_note(item) if isinstance(item, Note) else item)
        if isinstance(item, MessageDelta | MessageStop | MessageError):
            self._ending.append(item)
        else:
            self.send(item)

    def text_writer(self, index: int, type: str) -> Write:
        if not (self._transcript.open and self._transcript.open.index == index):
            return lambda text: self.on_next(ContentBlockDelta(index, type, text))
        send, record = self.out.text_writer(index, type), self._transcript.text.write

        def write(text: str) -> None:
            if not self.ended:
                send(text)
                record(text)

        return write

    async def finish(self) -> None:
        ending, error = self._ending, self.error
        if self._heartbeat:
            self._heartbeat.cancel()
            await asyncio.wait([self._heartbeat])
            self._journal.store_step = None
            try:
                await self._claim.finish(self._turn(FAILED if error or self.tail.error else self.stop_text))
            except Exception as failure:
                log_failure("turn could not be stored", failure)
                ending, error = [MessageError(_NOT_STORED)] if self._transcript.started else [], error or failure
        for event in ending:
            self.send(event)
        self.out.end(error)
        self.tail.end(error)

    def _turn(self, error_if_cut: str) -> Turn:
        turn = self._transcript.turn()
        if not self._transcript.ended:
            turn.error, turn.stop_reason = error_if_cut, None
        seen, logs, origin = turn.blocks.copy(), self._journal.tool_logs, self._upstream.origin
        self._journal.complete(turn, ends_tools=True)
        # One `tool_rounds` has the whole answer, unless a merge, a fallback or an operator's `catch` adds to it.
        if len(logs) == 1 and not isinstance(origin, CompositeSource) and (turn.error or not logs[0].has_failed):
            attach_original(turn, [build() for build in logs[0].original])
        # Our own operators leave calls and results as they are.
        if any(step.is_external for step in self._upstream.steps) or any(log.source is not origin for log in logs):
            mark_unseen(turn, seen)
            mark_hidden_results(turn, set(self._journal.sent_ids.values()))
        return turn

    async def _keep_claim(self) -> None:
        try:
            await self._claim.keep()
        except StoreError as error:
            self.close(error)
            self.wake_driver()


def record(chat: Chat, claim: Claim) -> Passing[MessageError]:
    def wrap(upstream: Pipeline[Any]) -> Pipeline[Any]:
        plan = plan_of(upstream)
        make = partial(_RecordStage, chat, claim, plan)
        return Pipeline(replace(plan, stages=(*plan.stages, make), loop_use=LoopUse.ALWAYS))

    async def free_claim() -> None:
        if not claim.is_used:
            claim.is_used = True
            await claim.finish(Turn(error=FAILED))

    return Passing(Step("record", wrap=wrap, close_unrun=free_claim))
