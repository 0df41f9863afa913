"""`merge_chunks()`: several sources, read concurrently, as one message."""

from collections import deque
from collections.abc import AsyncGenerator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from .._engine.pipeline import Pipeline, Source
from .._engine.readers import Combination, Reader, Readers
from .._model.chunks import (
    CUT_OFF_REASONS,
    Approval,
    Chunk,
    EndBlock,
    Finish,
    MessageLevel,
    ProviderData,
    ToolCall,
    ToolCallDelta,
    ToolProgress,
    ToolResult,
    without_usage,
)
from .._model.usage import TallyGroup
from .._rules.buffer_size import estimate_size
from .._rules.calls import UniqueIds
from .._rules.numbering import is_content
from .._rules.server_calls import for_call_id, id_of, server_call_of
from .._util.errors import MIB, require_positive

_ID_FIELDS: dict[type, str] = {
    **dict.fromkeys([ToolCall, ToolCallDelta, ToolResult, ToolProgress], "id"),
    Approval: "call_id",
    ProviderData: "call",
}


class _Input:
    """One source, and its items that are buffered until it is at the head of the queue."""

    def __init__(self, position: int, reader: Reader) -> None:
        self.position, self.reader = position, reader
        self.buffer: deque[Any] = deque()
        self.buffered_size = 0
        self.response_key = object()
        self.is_queued = False
        self.ids: dict[str, str] = {}  # its call ids, mapped to those that were sent

    def push(self, item: Any) -> None:
        self.buffer.append(item)
        self.buffered_size += estimate_size(item)

    def pop(self) -> Any:
        item = self.buffer.popleft()
        self.buffered_size -= estimate_size(item)
        return item


class _MergedMessage:
    """What the sources share: call ids, token counts and the stop reason."""

    def __init__(self) -> None:
        self._tallies = TallyGroup()
        self._ids = UniqueIds()
        self._last_reason: str | None = None
        self._cut_off_reason: str | None = None

    def receive(self, source: _Input, item: Any) -> Iterator[Any]:
        """Buffer the item. Usage and the application's notes need not wait, so they are yielded at once."""
        if isinstance(item, Finish):
            yield from self._report_usage(source, item)
            if item.stop_reason:
                source.push(without_usage(item))
        elif isinstance(item, MessageLevel):
            yield item
        else:
            source.push(item)

    def next_item(self, source: _Input) -> Any:
        item = source.pop()
        if isinstance(item, Finish):
            self._last_reason = item.stop_reason
            if item.stop_reason in CUT_OFF_REASONS:
                self._cut_off_reason = item.stop_reason
        elif isinstance(item, ToolCallDelta) and item.response is None:
            item = replace(item, response=source.response_key)
        field = _ID_FIELDS.get(type(item))
        if field and (id := getattr(item, field)) and isinstance(id, str):
            id = self._unique_id(source, id, is_call=isinstance(item, ToolCall | ToolCallDelta))
            item = for_call_id(item, id) if isinstance(item, Approval) else replace(item, **{field: id})
        return item

    def unread_usage(self, source: _Input) -> Iterator[Finish]:
        for item in source.reader.ready:
            if isinstance(item, Finish):
                yield from self._report_usage(source, item)

    def ending(self) -> Iterator[Finish]:
        """If any source was cut off, the message is: it may hold half a call."""
        if self._cut_off_reason and self._last_reason not in CUT_OFF_REASONS:
            yield Finish(self._cut_off_reason)

    def _unique_id(self, source: _Input, id: str, *, is_call: bool) -> str:
        """Two models may use the same id, and one's result must not answer the other's call."""
        if is_call and id not in source.ids:
            source.ids[id] = self._ids.take(id)
        return id_of(server_call_of(id), source.ids.get(id, id))

    def _report_usage(self, source: _Input, finish: Finish) -> Iterator[Finish]:
        if report := self._tallies.report(source.response_key, finish):
            yield report


async def _merge(max_concurrency: int | None, max_held: int, readers: Readers) -> AsyncGenerator[Any, None]:
    # Not aiostream's merge, which pulls each item in a new task, and so breaks a source's timeouts and context.
    message, unopened = _MergedMessage(), deque(range(len(readers.sources)))
    reading: dict[int, _Input] = {}  # by position
    queue: deque[_Input] = deque()  # in the order of their first content; only the head is being sent

    def open_more() -> None:
        while unopened and len(reading) < (max_concurrency or len(readers.sources)):
            position = unopened.popleft()
            reading[position] = _Input(position, readers.open(position))

    async with readers:
        open_more()
        yield None
        has_content = needs_end_block = False
        while reading or queue:
            is_idle, failure = True, None
            # A pass over all the sources would make the whole quadratic. One that is full can only go on as the head.
            to_visit = readers.take_changed() | ({queue[0].position} if queue else set())
            for source in [reading[position] for position in sorted(to_visit) if position in reading]:
                reader = source.reader
                for _ in range(len(reader.ready)):  # not those that arrive meanwhile, which could starve the rest
                    is_head = bool(queue) and source is queue[0]
                    if source.buffered_size >= (1 if is_head else max_held):
                        break
                    is_idle = False
                    for chunk in message.receive(source, item := reader.take()):
                        yield chunk
                    if not source.is_queued and (is_content(item) or source.buffered_size >= max_held):
                        source.is_queued = True
                        queue.append(source)
                if reader.error is not None and (reader.is_exhausted or (queue and source is not queue[0])):
                    failure = failure or reader.error
                elif reader.is_exhausted:
                    is_idle = False
                    del reading[source.position]
                    if not source.is_queued:
                        queue.append(source)
            if failure is None:
                open_more()
            while queue and queue[0].buffer:
                is_idle, item = False, message.next_item(queue[0])
                if needs_end_block and not isinstance(item, Finish):
                    needs_end_block = has_content = False
                    yield EndBlock()
                has_content = has_content or is_content(item)
                yield item
            if failure is not None:
                for finish in [finish for source in reading.values() for finish in message.unread_usage(source)]:
                    yield finish
                raise failure
            if queue and queue[0].position not in reading:
                queue.popleft()
                needs_end_block = has_content
            elif is_idle:
                await readers.wait()
        for finish in message.ending():
            yield finish


def merge_chunks(*sources: Source, max_concurrency: int | None = None, max_held: int = MIB) -> Pipeline[Chunk]:
    """Read the sources at once, into one message. The first to speak is live, and the others follow it in turn.

    a    -    b    |
    -    x    -    -               y    |
    a    -    b    (EndBlock x)    y    |

    A source that has `max_held` waiting is not read until its turn. If one fails, the message does.
    """
    require_positive(max_concurrency=max_concurrency, max_held=max_held)
    return Pipeline(Combination("merge_chunks", sources, partial(_merge, max_concurrency, max_held)))
