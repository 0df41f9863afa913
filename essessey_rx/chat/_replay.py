"""Sends a Turn through a dialect again, so that a client after a reload has what it had before."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._channel import Channel
from .._chunks import Approval, Note, RichOutput
from .._events import DONE, Block, ContentBlockStop, MessageDelta, MessageError, MessageStart, MessageStop, start_of
from .._json import loads
from .._kinds import TOOL_RESULT, TOOL_USE
from .._sinks import MemorySink
from .._turn import Turn


def replay(turn: Turn, dialect: str, id: str) -> Iterator[Any]:
    """Its payloads, and each Approval as it is: the answer to one came from the client, so no dialect sends it."""
    sink = MemorySink()
    channel, parts = Channel(sink, dialect), turn.parts
    indexes = {block.index for block in turn.blocks}
    answered = {block.id for block in turn.blocks if block.type == TOOL_RESULT.name}
    tied: defaultdict[int | None, list[Note]] = defaultdict(list)

    def sent() -> list[Any]:
        events, sink.events = sink.events, []
        return [loads(event.data) for event in events if event.data != DONE]

    for part in parts:
        if not isinstance(part, Block):
            tied[getattr(part, "block", None)].append(part)
    channel.send(MessageStart(id))
    channel.send(RichOutput())
    for part in parts:
        if isinstance(part, Block):
            # A call that was stopped before its arguments must not pass for one without any.
            is_cut = part.type == TOOL_USE.name and not part.text and part.id not in answered
            _send_block(channel, replace(part, is_error=True) if is_cut else part, tied[part.index])
        elif getattr(part, "block", None) not in indexes:
            channel.send(part)
            yield from [*sent(), part] if isinstance(part, Approval) else ()
    usages = tuple(turn.usages)
    if turn.error is None:
        channel.send(MessageDelta(turn.stop_reason or "end_turn", usages=usages))
        channel.send(MessageStop())
    else:
        channel.send(MessageError(turn.error, usages=usages))
    yield from sent()


def _send_block(channel: Channel, block: Block, notes: list[Note]) -> None:
    channel.send(start_of(block, block.index))
    channel.send_delta(block.index, block.type, block.text)
    for note in notes:
        channel.send(note)
    channel.send(ContentBlockStop(block.index))
