"""One round's tool calls: which run and which wait for the client, and the chunks that running them gives."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

from .._model.chunks import Approval, Note, ProviderData, ToolResult
from .._model.results import block_of_result
from .._rules.original import piece_of_result
from .._rules.thinking_binding import Prefix
from ._binding import CheckedCall
from ._tool_runs import ToolRuns
from ._toolbox import Outcome


class ToolBatch:
    def __init__(self) -> None:
        self.calls: list[CheckedCall | Outcome] = []  # an Outcome answers a call that is not run
        self.approval_responses: list[Approval] = []
        self.approval_requests: list[Approval] = []
        self.waits_for_client = False
        self.results: list[ToolResult] = []
        self.call_data: Mapping[str, list[ProviderData]] = {}

    async def chunks(self, runs: ToolRuns, prefix: Prefix, max_concurrency: int) -> AsyncGenerator[Any, None]:
        for approval in self.approval_responses:
            yield approval
        runs.start_round(self.approval_responses, self.call_data)
        async with aclosing(self._run_all(runs, max_concurrency)) as items:
            async for item in items:
                if isinstance(item, Outcome):
                    self.results.append(item.for_model)
                    prefix.add(block_of_result(item.for_model))
                    runs.add_original(partial(piece_of_result, item.for_client))
                yield item.for_client if isinstance(item, Outcome) else item
        for request in self.approval_requests:
            yield request

    async def _run_all(self, runs: ToolRuns, max_concurrency: int) -> AsyncGenerator[Outcome | Note, None]:
        """Run the calls concurrently. Yield their outcomes in call order, and their notes as they come.

        Not aiostream's `map` and `merge`, which start no more tools while a result waits for a slow client.
        """
        slots = asyncio.Semaphore(max_concurrency)
        # Each note comes with a future that its tool waits on. None only says that a tool has finished.
        notes: asyncio.Queue[tuple[Note, asyncio.Future[None]] | None] = asyncio.Queue()

        async def send_note(note: Note) -> None:
            notes.put_nowait((note, taken := asyncio.get_running_loop().create_future()))
            await taken

        async def run(call: CheckedCall | Outcome) -> Outcome:
            async with slots:
                return call if isinstance(call, Outcome) else await runs.run(call, send_note)

        tasks = [asyncio.create_task(run(call)) for call in self.calls]
        try:
            for task in tasks:
                task.add_done_callback(lambda _: notes.put_nowait(None))
            for task in tasks:
                while not task.done():
                    # A note from a tool that has since timed out is dropped, since its result may have been sent.
                    if (item := await notes.get()) and not item[1].cancelled():
                        note, taken = item
                        yield note
                        if not taken.cancelled():
                            taken.set_result(None)
                yield task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
