"""Payloads for what a client's protocol has no place for, and the ProviderData that a client carries for us."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..._model.chunks import SIGNATURE, Note, ProviderData
from ..._model.events import Block
from ..._model.kinds import NOTES
from ..._util.json import without_none
from ..._util.json_node import stored_fields

Payload = dict[str, Any]


def block_payload(block: Block) -> Payload:
    return {"type": "block", "block": stored_fields(block)}


def note_payload(note: Note) -> Payload:
    """It has no `block`, since its place in the stream says which block it belongs to."""
    fields = provider_data_payload(note) if isinstance(note, ProviderData) else stored_fields(note)
    return {"type": NOTES[type(note)].name, **{name: value for name, value in fields.items() if name != "block"}}


def provider_data_payload(note: ProviderData) -> Payload:
    """What a client keeps of it, and posts back."""
    call = note.call if isinstance(note.call, str) else None
    marks = without_none(call=call, binding=note.binding or None)
    return {"format": note.format, "kind": note.kind, "data": blank_repeats(note).data, **marks}


def is_needed_back(note: ProviderData) -> bool:
    """Whether the provider wants it in the next request."""
    return bool(note.format) or note.kind == SIGNATURE


def blank_repeats(note: ProviderData) -> ProviderData:
    """Put None for each value that repeats the block. That tells the request's writer to fill it in from there."""
    if not (note.repeats and isinstance(note.data, Mapping)):
        return note
    return replace(
        note, data={key: None if key in note.repeats and value else value for key, value in note.data.items()}
    )
