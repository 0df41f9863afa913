"""Builds a Turn from protocol events and notes."""

from dataclasses import replace
from io import StringIO

from .._util.errors import MIB, limit_error, not_open_error, rule_error
from .._util.unicode import fix_surrogates
from .chunks import Citation, Finish, MessageMetadata, Note, ProviderData, TokenUsage
from .events import (
    Block,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    block_from_start,
)
from .kinds import TEXT, block_kind
from .notes import is_transient, note_size, placed, replacement_key
from .turn import Part, Turn
from .usage import Tally

MAX_NOTES = 128 * MIB


class Transcript:
    """Rejects events out of order (protocol rules 1, 2 and 5). A stream may be blocks alone, with no message."""

    def __init__(self, next_index: int | None = None, max_notes: int = MAX_NOTES) -> None:
        self.next_index = next_index
        self.open: Block | None = None
        self.text = StringIO()  # of the open block; far smaller than a list of its deltas
        self.started = self.ended = self.has_blocks = False
        self.ending = False  # message_delta has come, and message_stop is next
        self._parts: list[Part] = []
        self._call_indexes: dict[object, int] = {}  # by call id
        self._replaceable: dict[object, int] = {}  # positions in `_parts`
        self._metadata: MessageMetadata | None = None
        self._metadata_values: dict[str, object] = {}
        self._notes_size, self._max_notes = 0, max_notes
        self._start: MessageStart | None = None
        self._tally = Tally()
        self._message_tally: Tally | None = None  # only read, since other transcripts may share it
        self._error: str | None = None

    def add(self, item: object) -> None:
        if type(item) is ProviderData:  # some providers send one for each token
            self._add_note(item)
        elif isinstance(item, ContentBlockStart):
            self.check_start(item.index)
            self.open_block(item)
        elif isinstance(item, (ContentBlockDelta, ContentBlockStop)):
            if self.open is None or item.index != self.open.index:
                raise not_open_error(item.index)
            if isinstance(item, ContentBlockDelta):
                self.text.write(item.text)
            else:
                self.close_block(incomplete=item.incomplete)
        elif isinstance(item, (MessageStart, MessageDelta, MessageStop, MessageError)):
            self._add_message_event(item)
        elif isinstance(item, Finish):
            self._tally.add(item)
        elif isinstance(item, Note):
            self._add_note(item)

    @property
    def usages(self) -> list[TokenUsage]:
        return self._full_tally().usages

    def turn(self) -> Turn:
        parts, tally, start = self._parts, self._full_tally(), self._start
        if self.open:
            parts = [replace(self.open, text=self._open_text()) if part is self.open else part for part in parts]
        if self._metadata:  # copied, since later notes update it
            parts = [MessageMetadata(dict(self._metadata.values)) if part is self._metadata else part for part in parts]
        model = str(start.model or "") if start else ""
        for usage in tally.usages:
            model = usage.model or model
        return Turn(
            parts=parts,
            id=str(start.id) if start else "",
            model=model,
            usages=tally.usages.copy(),
            stop_reason=tally.stop_reason if self._error is None else None,
            output_tokens=tally.output_tokens or 0,
            input_tokens=tally.input_tokens,
            next_index=self.next_index or 0,
            error=self._error,
        )

    def check_start(self, index: int) -> None:
        if self.ending or self.ended:
            raise rule_error(5, f"block {index} starts after the message has ended")
        if self.open:
            raise rule_error(2, f"block {index} starts while block {self.open.index} is open")
        if self.next_index not in (None, index):
            raise rule_error(1, f"block {index} starts where block {self.next_index} is due")

    def open_block(self, start: ContentBlockStart) -> None:
        self.open, self.text = block_from_start(start), StringIO()
        self.next_index, self.has_blocks = start.index + 1, True
        self._parts.append(self.open)
        if start.id and block_kind(start.type).is_call:
            self._call_indexes[start.id] = start.index

    def close_block(self, *, incomplete: bool = False) -> None:
        if self.open:
            self.open.text = self._open_text()
            self.open.is_error |= bool(incomplete)
            self.open = None

    def _open_text(self) -> str:
        text = self.text.getvalue()
        return text if text.isascii() else fix_surrogates(text)  # deltas made by hand may hold halves

    def _full_tally(self) -> Tally:
        return self._tally.completed_by(self._message_tally) if self._message_tally else self._tally

    def _add_note(self, note: Note) -> None:
        block = self.open
        if isinstance(note, ProviderData):
            index = self._call_indexes.get(note.call) if note.call is not None else block.index if block else None
            self._append_note(placed(note, index))
        elif isinstance(note, Citation):
            self._append_note(replace(note, block=block.index if block and block.type == TEXT.name else None))
        elif isinstance(note, MessageMetadata):
            self._merge_metadata(note)
        elif not is_transient(note):
            self._replace_or_append(note)

    def _replace_or_append(self, note: Note) -> None:
        if (key := replacement_key(note)) in self._replaceable:
            position = self._replaceable[key]
            self._add_notes_size(note_size(note) - note_size(self._parts[position]))
            self._parts[position] = note
        else:
            self._append_note(note)
            if key is not None:
                self._replaceable[key] = len(self._parts) - 1

    def _append_note(self, note: Note) -> None:
        self._add_notes_size(note_size(note))
        self._parts.append(note)

    def _merge_metadata(self, note: MessageMetadata) -> None:
        values = self._metadata_values
        replaced = [(key, values[key]) for key in note.values if key in values]
        self._add_notes_size(sum(map(note_size, note.values.items())) - sum(map(note_size, replaced)))
        values.update(note.values)
        if self._metadata is None:
            self._metadata = MessageMetadata(values)
            self._parts.append(self._metadata)

    def _add_notes_size(self, size: int) -> None:
        if self._notes_size + size > self._max_notes:
            raise limit_error(
                "What the Turn keeps of notes and ProviderData", "max_notes", self._max_notes, "message()"
            )
        self._notes_size += size

    def _add_message_event(self, event: MessageStart | MessageDelta | MessageStop | MessageError) -> None:
        if self.ended:
            raise rule_error(5, "events follow the end of the message")
        if isinstance(event, MessageError):
            # Allowed in mid-block: a producer that died cannot close it.
            self._error, self.ended = event.message, True
            self._tally.usages = list(event.usages) or self._tally.usages
        elif self.open:
            raise rule_error(2, f"block {self.open.index} has no stop")
        elif isinstance(event, MessageStart):
            if self.started or self.has_blocks:
                raise rule_error(5, "a message starts inside another")
            self.started, self.next_index, self._start = True, 0, event
            self._message_tally, self._max_notes = getattr(event, "ledger", (None, self._max_notes))
        elif isinstance(event, MessageDelta):
            self.ending = True
            self._tally.add_totals(Finish(event.stop_reason, event.output_tokens, event.input_tokens), event.usages)
        elif self.ending:
            self.ended = True
        else:
            raise rule_error(5, "message_stop comes without message_delta")
