"""What the sources of a run have done, which must be on its Turn even if their chunks never get there.

An early ending drops whatever operators have buffered. So a source writes here too, as it acts. The run's Writer shares
its Journal through a context variable, which passes any operator, and completes the Turn from it.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from .._model.chunks import TokenUsage
from .._model.events import ContentBlockStart, MessageStart, with_ledger_of
from .._model.turn import Turn
from .._model.usage import sum_usage
from .server_calls import ServerCall, server_call_of
from .tool_log import ToolLog, add_missing_runs


class Journal:
    def __init__(self) -> None:
        self.is_over = False
        self.start: MessageStart | None = None  # message()'s, in case an operator replaces it
        self.tool_logs: list[ToolLog] = []
        self.sent_ids: dict[ServerCall, str] = {}  # the id under which each such call has reached the Writer
        self.approved_runs: dict[str, Any] = {}  # by the approval's id, for each source that resumes it
        self.withheld_usage: dict[object, Callable[[], list[TokenUsage]]] = {}  # by the object that withholds it
        self.latest_response: object = None  # the key of the provider's response that began last
        self._has_ended_early = False
        self.store_step: Callable[[], Awaitable[None]] | None = None  # set if the turn is being recorded

    async def checkpoint(self) -> None:
        """Return once all that has been done would outlive this process."""
        if self.store_step:
            await self.store_step()

    def restore(self, start: MessageStart) -> MessageStart:
        return start if self.start is None or hasattr(start, "ledger") else with_ledger_of(start, self.start)

    def note_start(self, start: ContentBlockStart) -> ContentBlockStart:
        """A block has reached the Turn. Return its start with plain values, as the Turn is to hold them."""
        if start.id and (call := server_call_of(start.id)):
            start = replace(start, id=str(start.id))
            self.sent_ids.setdefault(call, start.id)
        return start

    def note_early_end(self) -> None:
        """An operator has stopped reading, so the chunks of a `tool_rounds` that has ended may still be buffered."""
        self._has_ended_early = True
        for log in self.tool_logs:
            log.is_delivered = False

    def with_withheld(self, usages: list[TokenUsage], *, has_failed: bool = False) -> list[TokenUsage]:
        """A Turn's model is that of its last usage. So only the response that the ending has cut goes behind these."""
        withheld = self.withheld_usage.copy()
        cut = withheld.pop(self.latest_response, list) if has_failed or self._has_ended_early else list
        return [*(usage for read in withheld.values() for usage in read()), *usages, *cut()]

    def complete(self, turn: Turn, *, ends_tools: bool = False) -> None:
        """Add what the Turn of a run that is over lacks. With `ends_tools`, a tool that has no result gets an error."""
        if not (self.tool_logs or self.withheld_usage):
            return
        if self.withheld_usage:
            turn.usages = self.with_withheld(turn.usages, has_failed=turn.error is not None)
            turn.model = sum_usage(turn.usages).model or turn.model
        logs = [log for log in self.tool_logs if turn.error is not None or not log.is_delivered]
        rounds = [[run.ended() if ends_tools else run for run in runs] for log in logs for runs in log.rounds if runs]
        if rounds:
            add_missing_runs(turn, rounds, self.sent_ids)


JOURNAL: ContextVar[Journal | None] = ContextVar("journal", default=None)


def current_journal() -> Journal:
    """Outside a run that makes a Turn, a new one that nobody reads. A task may outlive the run that it came from."""
    return journal if (journal := JOURNAL.get()) and not journal.is_over else Journal()
