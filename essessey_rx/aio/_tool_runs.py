"""Logs each tool that starts in the run's Journal, and runs an approved call once for all sources that resume it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Self

from .._model.chunks import INTERRUPTED, NOT_RUN, Approval, Note, ProviderData, ToolCall
from .._model.notes import is_transient
from .._model.turn import Turn
from .._rules.journal import JOURNAL, current_journal
from .._rules.tool_log import ToolLog, ToolRun
from ._binding import CheckedCall
from ._sub_agents import SendNote, SubAgents
from ._toolbox import Outcome, Toolbox, error_outcome

INSIDE_TOOL = ContextVar("inside_tool", default=False)


class ToolRuns:
    """Those of one `tool_rounds`, which enters this for as long as it gives chunks."""

    def __init__(self, source: object, toolbox: Toolbox) -> None:
        self.journal = journal = current_journal()
        self._toolbox, self.sub_agents = toolbox, SubAgents(journal)
        self._approved_runs, self._log = journal.approved_runs, ToolLog(source)
        self._approval_ids: dict[str, str] = {}  # of this round, by the call's id
        self._call_data: Mapping[str, list[ProviderData]] = {}  # likewise
        journal.tool_logs.append(self._log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._log.is_delivered, self._log.has_failed = error is None, isinstance(error, Exception)

    def add_original(self, build: Callable[[], Turn]) -> None:
        if self.journal.store_step:
            self._log.original.append(build)

    def start_round(self, approvals: Iterable[Approval], call_data: Mapping[str, list[ProviderData]]) -> None:
        self._call_data = call_data
        self._approval_ids = {approval.call_id: approval.id for approval in approvals}
        self._log.rounds.append([])

    async def run(self, checked: CheckedCall, send_note: SendNote) -> Outcome:
        if (approval_id := self._approval_ids.get(checked.call.id)) is None:
            return await self._run_and_record(checked, send_note)
        if approval_id not in self._approved_runs:
            self._approved_runs[approval_id] = _SharedRun(partial(self._run_and_record, checked), checked.call)
        shared: _SharedRun = self._approved_runs[approval_id]
        return await shared.join(send_note)

    async def _run_and_record(self, checked: CheckedCall, send_note: SendNote) -> Outcome:
        call = checked.call
        JOURNAL.set(None)  # in the tool's own task: what a tool reads is no part of this answer
        INSIDE_TOOL.set(True)
        self._log.rounds[-1].append(run := ToolRun(call, self._call_data.get(call.id, [])))
        try:
            await self.journal.checkpoint()
        except BaseException:
            run.result = error_outcome(call, NOT_RUN).for_client
            raise
        outcome = await self._toolbox.run(checked, self.sub_agents, send_note)
        run.result = outcome.for_client
        await self.journal.checkpoint()
        return outcome


class _SharedRun:
    """A tool on a task of its own, since the source that began it may lose a race. The last to leave cancels it."""

    def __init__(self, run_tool: Callable[[SendNote], Awaitable[Outcome]], call: ToolCall) -> None:
        self._call, self._notes = call, list[Note | None]()
        self._changed, self._note_sent, self._joined = asyncio.Event(), asyncio.Event(), 0
        self._task = asyncio.ensure_future(run_tool(self._add_note))
        self._task.add_done_callback(lambda _: self._changed.set())

    async def join(self, send_note: SendNote) -> Outcome:
        self._joined, position = self._joined + 1, 0
        try:
            while position < len(self._notes) or not self._task.done():
                if position == len(self._notes):
                    self._changed.clear()
                    await self._changed.wait()
                    continue
                if note := self._notes[position]:
                    await send_note(note)
                position += 1
                if position == len(self._notes):
                    self._note_sent.set()
        finally:
            self._joined -= 1
            if not self._joined and self._task.cancel():
                await asyncio.wait([self._task])
        return error_outcome(self._call, INTERRUPTED) if self._task.cancelled() else self._task.result()

    async def _add_note(self, note: Note) -> None:
        """The tool goes on at the pace of the fastest source. The others may miss progress, but nothing else."""
        if self._notes and (last := self._notes[-1]) and is_transient(last):
            self._notes[-1] = None
        self._notes.append(note)
        self._note_sent.clear()
        self._changed.set()
        await self._note_sent.wait()
