"""Runs a pipeline that a tool has given. Its text is the result, its work is progress, and its usage is the turn's."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing
from functools import partial
from itertools import groupby
from typing import Any

from .._engine.pipeline import Operator, Pipeline
from .._engine.plan import Step
from .._engine.stage import Stage, Tail
from .._model.chunks import (
    Approval,
    Citation,
    DataPart,
    EndBlock,
    Finish,
    MessageMetadata,
    Note,
    StopReason,
    TokenUsage,
    ToolProgress,
    ToolResult,
)
from .._model.events import ContentBlockDelta, ContentBlockStart, ProtocolEvent
from .._model.kinds import TEXT, block_kind
from .._model.notes import checked_note
from .._model.results import joined
from .._model.transcript import Transcript
from .._model.turn import Turn, answered_call_ids
from .._operators.tools import blocks
from .._rules.journal import JOURNAL, Journal
from .._rules.misplaced import reject_content
from .._rules.thinning import Thinning

SendNote = Callable[[Note], Awaitable[None]]
_COMPLETE = (None, StopReason.END_TURN, StopReason.STOP_SEQUENCE)


class SubAgents:
    """Those of one `tool_rounds`. Until their usage has left as chunks, the Journal has it, in case of a Stop."""

    def __init__(self, journal: Journal) -> None:
        self._running: list[_SubAgent] = []
        self._unsent: deque[TokenUsage] = deque()
        journal.withheld_usage[self] = self._withheld_usages

    async def run(self, pipeline: Pipeline[Any], call_id: str, send_note: SendNote) -> ToolResult:
        self._running.append(agent := _SubAgent(call_id))
        observe = Operator[Note](Step("sub_agent", partial(_SubAgentStage, agent)))
        try:
            async with aclosing(aiter(pipeline | blocks() | observe)) as notes:
                async for note in notes:
                    await send_note(note)
        finally:
            self._running.remove(agent)
            self._unsent += agent.usages()
        return agent.result()

    def take_usage(self) -> Iterator[Finish]:
        """Of those that have ended. Like that of a race's loser, it is in `usages` and not in the counts."""
        while self._unsent:
            yield Finish(usage=self._unsent.popleft(), response=object())

    def _withheld_usages(self) -> list[TokenUsage]:
        return [*self._unsent, *(usage for agent in self._running for usage in agent.usages())]


class _SubAgent:
    """What one has said so far. Its Journal is its own, so that its calls stay off the outer Turn."""

    def __init__(self, call_id: str) -> None:
        self.call_id, self.transcript, self.journal = call_id, Transcript(), Journal()
        self.approval: Approval | None = None  # the one that it was stopped at

    def usages(self) -> list[TokenUsage]:
        return self.journal.with_withheld(self.transcript.usages)

    def result(self) -> ToolResult:
        turn = self.transcript.turn()
        answered, text = answered_call_ids(turn), _text_of(turn)
        waiting = {call.id: call.name for call in turn.tool_calls if call.id not in answered}
        if self.approval:
            name = waiting.get(self.approval.call_id, "a tool")
            problem = f"called {name}, which needs the user's approval. A sub-agent cannot ask, so that was not run"
        elif turn.error is not None:
            problem = "failed"
        elif turn.stop_reason not in (*_COMPLETE, StopReason.TOOL_USE):
            problem = f"stopped early, with {turn.stop_reason}"
        elif waiting:
            problem = f"called {', '.join(waiting.values())}, which nothing in it can run"
        else:
            return ToolResult(self.call_id, joined([*filter(None, [text]), *turn.attachments]))
        so_far = f" Its text so far:\n{text}" if text else ""
        return ToolResult(self.call_id, f"The sub-agent {problem}.{so_far}", True)


class _SubAgentStage(Stage):
    """Records each event as it is made, so that a Stop loses no usage. It sends on only notes for the outer client."""

    def __init__(self, agent: _SubAgent, out: Stage | Tail) -> None:
        super().__init__(out)
        self._agent, self._transcript = agent, agent.transcript
        self._text_thinning, self._step_thinning = Thinning(), Thinning()
        self._length = self._steps = 0  # a step is a call or a result
        self._running_tools: dict[str, str] = {}  # names, by the call's id
        self.context = {JOURNAL: agent.journal}

    def on_start(self) -> None:
        self._send_progress()

    def handle(self, item: Any) -> None:
        if not isinstance(item, ProtocolEvent | EndBlock):
            reject_content(item, "the end of a sub-agent's pipeline")
        if isinstance(item, Citation | DataPart | MessageMetadata):
            self.send(checked_note(item))
        elif isinstance(item, Approval):  # a request, or an answer that `resume=` is about to act on
            self._agent.approval = item
            self.close(None)
        elif not isinstance(item, Note):
            self._transcript.add(item)
            self._grow(item)

    def _grow(self, item: Any) -> None:
        if isinstance(item, ContentBlockDelta) and item.type == TEXT.name:
            self._length += len(item.text)
            self._send_progress_if_due(self._text_thinning, self._length)
        elif isinstance(item, ContentBlockStart) and item.id:
            self._steps += 1
            if block_kind(item.type).is_call:
                self._running_tools[item.id] = item.name
            else:
                self._running_tools.pop(item.id, None)
            self._send_progress_if_due(self._step_thinning, self._steps)

    def _send_progress_if_due(self, thinning: Thinning, size: int) -> None:
        if thinning.is_due(size):
            thinning.note_copy(size)
            self._send_progress()

    def _send_progress(self) -> None:
        value = {"text": _text_of(self._transcript.turn()), "tools": [*self._running_tools.values()]}
        self.send(ToolProgress(self._agent.call_id, value))


def _text_of(turn: Turn) -> str:
    """What it said before and after using a tool are paragraphs of their own."""
    runs = groupby(turn.blocks, lambda block: bool(block.id))
    texts = ("".join(block.text for block in run if block.type == TEXT.name) for _, run in runs)
    return "\n\n".join(filter(None, texts))
