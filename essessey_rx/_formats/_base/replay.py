"""Sends a Turn through a dialect again, so that a client after a reload has what it had before."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ..._model.chunks import Approval, Note, ProviderData
from ..._model.events import (
    DONE,
    Block,
    ContentBlockStop,
    Event,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    check_delta,
    start_event,
)
from ..._model.kinds import TOOL_USE
from ..._model.turn import Turn, answered_call_ids
from ..._rules.original import as_shown
from ..._util.errors import PipelineError
from ..._util.json import loads_writable
from ..._util.log import log_failure
from .dialect import Dialect
from .wire import Wire


def replay(turn: Turn, dialect: Dialect, start: MessageStart) -> Iterator[Any]:
    """Yields the dialect's payloads, and each Approval too: its answer came from the client, so no dialect sends it."""
    events: list[Event] = []
    turn = as_shown(turn)
    dialect.wire, dialect.rich, parts = Wire(events.append), True, turn.parts
    indexes = {block.index for block in turn.blocks}
    answered = answered_call_ids(turn)
    notes_by_block: defaultdict[int | None, list[Note]] = defaultdict(list)

    def take_payloads() -> list[Any]:
        payloads = payloads_of(events)
        events.clear()
        return payloads

    for part in parts:
        if not isinstance(part, Block):
            notes_by_block[getattr(part, "block", None)].append(part)
    dialect.on_message_start(start)
    for part in parts:
        if isinstance(part, Block):
            # A call that was stopped before its arguments must not look like a call that takes none.
            is_cut = part.type == TOOL_USE.name and not part.text and part.id not in answered
            _send_block(dialect, replace(part, is_error=True) if is_cut else part, notes_by_block[part.index])
        elif getattr(part, "block", None) not in indexes:
            _send_note(dialect, part)
            yield from [*take_payloads(), part] if isinstance(part, Approval) else ()
    usages = tuple(turn.usages)
    if turn.error is None:
        dialect.on_message_delta(MessageDelta(turn.stop_reason or "end_turn", usages=usages))
        dialect.on_message_stop(MessageStop())
    else:
        dialect.on_error(MessageError(turn.error, usages=usages))
    yield from take_payloads()


def payloads_of(events: Iterable[Event]) -> list[Any]:
    return [loads_writable(event.data) for event in events if event.data != DONE]


def _send_block(dialect: Dialect, block: Block, notes: list[Note]) -> None:
    dialect.on_block_start(start_event(block, block.index))
    dialect.text_writer(block.index, block.type)(check_delta(block.text))
    for note in notes:
        _send_note(dialect, note)
    dialect.on_block_stop(ContentBlockStop(block.index))


def _send_note(dialect: Dialect, note: Note) -> None:
    try:
        dialect.on_note(note)
    except PipelineError as error:
        if not isinstance(note, ProviderData):
            raise
        log_failure("provider data is not JSON, so the client does not get it", error, recovered=True)
