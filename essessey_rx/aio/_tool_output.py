"""Makes a result of what a tool's function gave: a value, a generator, or a sub-agent's pipeline."""

from collections.abc import Generator
from contextlib import aclosing
from dataclasses import replace
from inspect import isasyncgen, isgenerator
from typing import Any

from .._engine.pipeline import Pipeline, as_pipeline
from .._model.chunks import Attachment, Chunk, Citation, DataPart, MessageMetadata, ToolProgress, ToolResult
from .._model.events import ProtocolEvent
from .._model.files import url_of
from .._model.notes import checked_note, describe_note
from .._model.results import part_value, parts_in
from .._model.tool import ValidatingTool
from .._rules.thinning import Thinning
from .._util.json import content_text
from ._binding import CheckedCall
from ._sub_agents import SendNote, SubAgents

_ALWAYS_SENT = 1024  # characters of progress


class ToolOutput:
    def __init__(self, checked: CheckedCall, sub_agents: SubAgents, send_note: SendNote) -> None:
        self._id, self._tool = checked.call.id, checked.tool
        self._sub_agents, self._send_note = sub_agents, send_note
        self._thinning, self._last_text = Thinning(), ""

    async def result_of(self, value: Any) -> ToolResult:
        """Its content is text, a JsonText or parts."""
        if isgenerator(value) or isasyncgen(value):
            value = await self._consume(value)
        elif isinstance(value, Pipeline):
            value = await self._sub_agents.run(value, self._id, self._send_note)
        content, is_error = (value.content, value.is_error) if isinstance(value, ToolResult) else (value, False)
        content = self._dump(content)
        parts = parts_in(content)
        for file in parts or ():
            if isinstance(file, Attachment):
                url_of(file)  # a bad file fails here, as the tool's fault, and not in the stream
        return ToolResult(self._id, parts or content_text(content), bool(is_error))

    def _dump(self, value: Any) -> Any:
        if not isinstance(self._tool, ValidatingTool) or isinstance(value, Attachment):
            return value
        has_file = isinstance(value, list | tuple) and any(isinstance(each, Attachment) for each in value)
        return [*map(self._dump, value)] if has_file else self._tool.dump(value)

    async def _consume(self, generator: Any) -> Any:
        """Send what it yields as notes. Its result is what it returns, or else the last value that it yields."""
        last: Any = None
        source = generator if isasyncgen(generator) else self._with_return_value(generator)
        async with aclosing(aiter(as_pipeline(source))) as values:
            async for value in values:
                if isinstance(value, ToolProgress):
                    await self._send_progress(value.value)
                elif isinstance(value, DataPart):
                    await self._send_note(checked_note(replace(value, value=self._dump(value.value))))
                elif isinstance(value, Citation | MessageMetadata):
                    await self._send_note(checked_note(value))
                elif isinstance(value, Pipeline):
                    last = await self._sub_agents.run(value, self._id, self._send_note)
                elif isinstance(value, ToolResult):
                    last = value
                elif isinstance(value, Chunk | ProtocolEvent) and not isinstance(value, Attachment):
                    return ToolResult(self._id, _misplaced_chunk_text(value), True)
                else:
                    await self._send_progress(last := value)
        return last

    def _with_return_value(self, generator: Generator[Any, None, Any]) -> Generator[Any, None, None]:
        if (returned := (yield from generator)) is not None:
            yield returned if isinstance(returned, ToolResult | Pipeline) else ToolResult(self._id, returned)

    async def _send_progress(self, value: Any) -> None:
        """A long value that only grows is thinned, since each is a whole copy."""
        parts = parts_in(value := self._dump(value))
        note = checked_note(ToolProgress(self._id, [*map(part_value, parts)] if parts else value))
        text, last = value if isinstance(value, str) else describe_note(note), self._last_text
        is_longer_copy = len(text) > len(last) > _ALWAYS_SENT and text.startswith(last[: len(last) // 2])
        if not is_longer_copy or self._thinning.is_due(len(text)):
            self._thinning.note_copy(len(text))
            self._last_text = text
            await self._send_note(note)


def _misplaced_chunk_text(chunk: object) -> str:
    return (
        f"The tool yielded {type(chunk).__name__}, a chunk that means nothing there. "
        "To run a sub-agent, a tool must return or yield its whole pipeline, and not the chunks of it."
    )
