"""Notes: what takes no index and ends no block."""

from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any

from .._util.errors import PipelineError
from .._util.json import json_text, to_json_value, without_none
from .._util.json_node import stored_fields
from .._util.unicode import fix_surrogates
from .chunks import SIGNATURE, Approval, Citation, DataPart, MessageMetadata, Note, ProviderData, ToolProgress
from .kinds.base import NoteKind, Payload, check_name

_NOTE_COST = 256


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise PipelineError(f"{what} must be a str, not {type(value).__name__}. Convert it.")
    return fix_surrogates(value)


class _Citation(NoteKind[Citation]):
    name, sign, colour = "citation", "?", "#0d9488"

    def checked(self, note: Citation) -> Citation:
        return Citation(*(_text(f"A Citation's {name}", getattr(note, name)) for name in ("url", "title", "quote")))

    def describe(self, note: Citation) -> str:
        return " ".join(filter(None, [note.title, note.url, note.quote and f'"{note.quote}"']))

    def vercel(self, note: Citation) -> list[Payload]:
        id = sha256((note.url or note.title or note.quote).encode()).hexdigest()[:16]
        if note.url:
            return [without_none(type="source-url", sourceId=id, url=note.url, title=note.title or None)]
        return [
            {"type": "source-document", "sourceId": id, "mediaType": "text/plain", "title": note.title or note.quote}
        ]

    def ag_ui(self, note: Citation) -> list[Payload]:
        return [{"type": "CUSTOM", "name": self.name, "value": cited(note)}]


def cited(note: Citation) -> Payload:
    return {"url": note.url, "title": note.title, "quote": note.quote}


def citation_in(fields: Mapping[str, Any]) -> Citation:
    """Providers name these three things in many ways."""

    def first(*names: str) -> str:
        return next((value for name in names if isinstance(value := fields.get(name), str) and value), "")

    return Citation(
        first("url", "uri") or first("source") * first("source").startswith("http"),
        first("title", "document_title", "filename", "file_id", "source"),
        first("cited_text", "quote", "content", "text"),
    )


class _Data(NoteKind[DataPart]):
    name, sign, colour = "data", "%", "#6366f1"

    def checked(self, note: DataPart) -> DataPart:
        id = None if note.id is None else _text("A DataPart's id", note.id)
        return DataPart(
            check_name("This DataPart's name", note.name), to_json_value(note.value), id, bool(note.transient)
        )

    def describe(self, note: DataPart) -> str:
        return f"{note.name} {json_text(note.value)}"

    def is_kept(self, note: DataPart) -> bool:
        return not note.transient

    def identity(self, note: DataPart) -> object:
        return None if note.id is None else (note.name, note.id)

    def vercel(self, note: DataPart) -> list[Payload]:
        return [{"type": f"data-{note.name}", **self._marks(note), "data": note.value}]

    def ag_ui(self, note: DataPart) -> list[Payload]:
        return [
            {
                "type": "CUSTOM",
                "name": note.name,
                "value": note.value,
                **without_none(metadata=self._marks(note) or None),
            }
        ]

    def _marks(self, note: DataPart) -> Payload:
        return without_none(id=note.id, transient=note.transient or None)


class _Metadata(NoteKind[MessageMetadata]):
    name, sign = "metadata", "%%"

    def checked(self, note: MessageMetadata) -> MessageMetadata:
        if not isinstance(note.values, Mapping):
            raise PipelineError(f"MessageMetadata takes a mapping, not {type(note.values).__name__}. Name the values.")
        return MessageMetadata(to_json_value(note.values))

    def describe(self, note: MessageMetadata) -> str:
        return json_text(note.values)

    def vercel(self, note: MessageMetadata) -> list[Payload]:
        return [{"type": "message-metadata", "messageMetadata": note.values}]


class _Progress(NoteKind[ToolProgress]):
    name, sign, colour = "tool_progress", "..", "#16a34a"

    def checked(self, note: ToolProgress) -> ToolProgress:
        return ToolProgress(_text("A ToolProgress's id", note.id), to_json_value(note.value))

    def describe(self, note: ToolProgress) -> str:
        return f"({note.id}) {json_text(note.value)}"

    def is_kept(self, note: ToolProgress) -> bool:
        return False

    def vercel(self, note: ToolProgress) -> list[Payload]:
        return [{"type": "tool-output-available", "toolCallId": note.id, "output": note.value, "preliminary": True}]

    def ag_ui(self, note: ToolProgress) -> list[Payload]:
        activity = {"activityType": self.name, "content": {"toolCallId": note.id, "value": note.value}}
        return [{"type": "ACTIVITY_SNAPSHOT", "messageId": f"{note.id}-progress", **activity}]


class _Approval(NoteKind[Approval]):
    name, sign, colour = "approval", "??", "#d97706"

    def checked(self, note: Approval) -> Approval:
        return note

    def describe(self, note: Approval) -> str:
        state = {None: "asked", True: "granted", False: "denied"}[note.approved]
        return f"({note.call_id}) {state} {note.reason}".rstrip()

    def vercel(self, note: Approval) -> list[Payload]:
        request = {"type": "tool-approval-request", "approvalId": note.id, "toolCallId": note.call_id}
        return [request] if note.approved is None else []


class _ProviderData(NoteKind[ProviderData]):
    name, sign = "provider_data", "&"

    def checked(self, note: ProviderData) -> ProviderData:
        return note  # it may be any object, until it is stored or sent

    def describe(self, note: ProviderData) -> str:
        return f"{note.kind} {note.data}"


def is_needed_back(note: ProviderData) -> bool:
    return bool(note.format) or note.kind == SIGNATURE


def for_client(note: ProviderData) -> ProviderData:
    """Without what repeats its block. None, where there was a value, tells whoever sends it back to fill that in."""
    if not (note.repeats and isinstance(note.data, Mapping)):
        return note
    return replace(
        note, data={key: None if key in note.repeats and value else value for key, value in note.data.items()}
    )


def carried(note: ProviderData) -> Payload:
    """What a client keeps of it, and posts back."""
    call = note.call if isinstance(note.call, str) else None
    return {"format": note.format, "kind": note.kind, "data": for_client(note).data, **without_none(call=call)}


def as_event(note: Note) -> Payload:
    """Its place on the wire says which block it belongs to."""
    fields = carried(note) if isinstance(note, ProviderData) else stored_fields(note)
    return {"type": NOTES[type(note)].name, **{name: value for name, value in fields.items() if name != "block"}}


def note_size(note: object) -> int:
    """Roughly the bytes that keeping it takes."""
    return _NOTE_COST + len(repr(note))


NOTES: dict[type, NoteKind[Any]] = {
    Citation: _Citation(),
    DataPart: _Data(),
    MessageMetadata: _Metadata(),
    ToolProgress: _Progress(),
    Approval: _Approval(),
    ProviderData: _ProviderData(),
}
