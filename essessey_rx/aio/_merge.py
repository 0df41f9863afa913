"""Several sources, read at once, as one message."""

from collections import deque
from collections.abc import AsyncGenerator, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from .._engine.pipeline import Pipeline, Source
from .._engine.readers import Combination, Reader, Readers
from .._model.chunks import (
    CUT_OFF_REASONS,
    Approval,
    Chunk,
    DataPart,
    EndBlock,
    Finish,
    MessageMetadata,
    ProviderData,
    RichOutput,
    ToolCall,
    ToolCallDelta,
    ToolProgress,
    ToolResult,
)
from .._model.usage import Tally, TallyGroup
from .._rules.buffer_size import cost_of
from .._rules.numbering import is_content
from .._util.errors import MIB, require_positive

_ID_FIELDS: dict[type, str] = {
    **dict.fromkeys([ToolCall, ToolCallDelta, ToolResult, ToolProgress], "id"),
    Approval: "call_id",
    ProviderData: "call",
}


class _Speaker:
    """A source, and what it has said that waits for its turn."""

    def __init__(self, reader: Reader, tally: Tally) -> None:
        self.reader, self.tally = reader, tally
        self.waiting: deque[Any] = deque()
        self.cost = 0
        self.token = object()
        self.is_queued = False
        self.ids: dict[str, str] = {}  # of its calls, as it gave them and as they went out

    def hold(self, item: Any) -> None:
        self.waiting.append(item)
        self.cost += cost_of(item)

    def release(self) -> Any:
        item = self.waiting.popleft()
        self.cost -= cost_of(item)
        return item


class _Message:
    """What the speakers share: the ids of calls, the counts and the stop reason."""

    def __init__(self) -> None:
        self.tallies = TallyGroup()
        self._ids: set[str] = set()
        self._last_reason: str | None = None
        self._cut_off_reason: str | None = None

    def hear(self, speaker: _Speaker, item: Any) -> Iterator[Any]:
        """Hold the item for its speaker's turn, and give the part of it that waits for nothing."""
        if isinstance(item, Finish):
            yield from self._usage(speaker, item)
            if item.stop_reason:
                speaker.hold(Finish(item.stop_reason, response=item.response))
        elif isinstance(item, DataPart | MessageMetadata | RichOutput):
            yield item
        else:
            speaker.hold(item)

    def say(self, speaker: _Speaker) -> Any:
        item = speaker.release()
        if isinstance(item, Finish):
            self._last_reason = item.stop_reason
            if item.stop_reason in CUT_OFF_REASONS:
                self._cut_off_reason = item.stop_reason
        elif isinstance(item, ToolCallDelta) and item.response is None:
            item = replace(item, response=speaker.token)
        field = _ID_FIELDS.get(type(item))
        if field and (id := getattr(item, field)) and isinstance(id, str):
            item = replace(
                item, **{field: self._own_id(speaker, id, is_call=isinstance(item, ToolCall | ToolCallDelta))}
            )
        return item

    def unheard_usage(self, speaker: _Speaker) -> Iterator[Finish]:
        for item in speaker.reader.ready:
            if isinstance(item, Finish):
                yield from self._usage(speaker, item)

    def ending(self) -> Iterator[Finish]:
        """If any source was cut off, the message is: it may hold half a call."""
        if self._cut_off_reason and self._last_reason not in CUT_OFF_REASONS:
            yield Finish(self._cut_off_reason)

    def _own_id(self, speaker: _Speaker, id: str, *, is_call: bool) -> str:
        """Models count their calls alike, and one's result must not answer another's call."""
        if is_call and id not in speaker.ids:
            renamed = (f"{id}_{number}" for number in count(2))
            speaker.ids[id] = next(each for each in renamed if each not in self._ids) if id in self._ids else id
            self._ids.add(speaker.ids[id])
        return speaker.ids.get(id, id)

    def _usage(self, speaker: _Speaker, finish: Finish) -> Iterator[Finish]:
        if (position := speaker.tally.add(finish)) is not None:
            yield self.tallies.report(speaker.tally.usages[position], (speaker.token, position))


async def _merged(max_concurrency: int | None, max_held: int, readers: Readers) -> AsyncGenerator[Any, None]:
    message, positions = _Message(), deque(range(len(readers.sources)))
    reading: list[_Speaker] = []
    turns: deque[_Speaker] = deque()  # in the order that they first spoke; the first is live

    def open_more() -> None:
        while positions and len(reading) < (max_concurrency or len(readers.sources)):
            reading.append(_Speaker(readers.open(positions.popleft()), message.tallies.new_tally()))

    async with readers:
        open_more()
        yield None
        has_content = owes_end = False
        while reading or turns:
            is_idle, failure = True, None
            for speaker in reading.copy():
                reader = speaker.reader
                for _ in range(len(reader.ready)):  # not what comes meanwhile, or one source could starve the rest
                    if speaker.cost >= (1 if turns and speaker is turns[0] else max_held):
                        break
                    is_idle = False
                    for chunk in message.hear(speaker, item := reader.take()):
                        yield chunk
                    if not speaker.is_queued and (is_content(item) or speaker.cost >= max_held):
                        speaker.is_queued = True
                        turns.append(speaker)
                if reader.error is not None and (reader.is_spent or (turns and speaker is not turns[0])):
                    failure = failure or reader.error
                elif reader.is_spent:
                    is_idle = False
                    reading.remove(speaker)
                    if not speaker.is_queued:
                        turns.append(speaker)
            if failure is None:
                open_more()
            while turns and turns[0].waiting:
                is_idle, item = False, message.say(turns[0])
                if owes_end and not isinstance(item, Finish):
                    owes_end = has_content = False
                    yield EndBlock()
                has_content = has_content or is_content(item)
                yield item
            if failure is not None:
                for finish in [finish for speaker in reading for finish in message.unheard_usage(speaker)]:
                    yield finish
                raise failure
            if turns and turns[0] not in reading:
                turns.popleft()
                owes_end = has_content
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
    return Pipeline(Combination("merge_chunks", sources, partial(_merged, max_concurrency, max_held)))
