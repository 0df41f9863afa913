"""Notes are the chunks that take no index and end no block. Here is how one is checked, kept and shown."""

from collections.abc import Hashable, Mapping

from .._util.errors import PipelineError
from .._util.json import json_text, rough_size, to_json_value
from .._util.unicode import fix_surrogates
from .chunks import Approval, Citation, DataPart, MessageMetadata, Note, ProviderData, ToolProgress
from .field_types import checked
from .kinds import check_name

_NOTE_OVERHEAD = 256  # bytes


def checked_note(note: Note) -> Note:
    """A copy that holds only JSON, so that a later change to the user's value changes nothing."""
    match note:
        case ProviderData():  # its `data` stays the user's own object
            return checked(placed(note, note.block, note.call))
        case Citation():
            return Citation(*(_text(f"A Citation's {name}", getattr(note, name)) for name in ("url", "title", "quote")))
        case DataPart():
            id = None if note.id is None else _text("A DataPart's id", note.id)
            name = check_name("This DataPart's name", note.name)
            return DataPart(name, to_json_value(note.value), id, bool(note.transient))
        case MessageMetadata():
            if not isinstance(note.values, Mapping):
                given = type(note.values).__name__
                raise PipelineError(f"MessageMetadata takes a mapping, not {given}. Name the values.")
            return MessageMetadata(to_json_value(note.values))
        case ToolProgress():
            return ToolProgress(_text("A ToolProgress's id", note.id), to_json_value(note.value))
        case Approval():
            note = checked(note)
            return Approval(note.id, str(note.call_id), note.approved, note.reason)


def placed(note: ProviderData, block: int | None, call: Hashable = None) -> ProviderData:
    """A copy for that block or call. Some providers send one for each token, and `replace` costs five times as much."""
    copy = ProviderData(note.kind, note.data)
    copy.format, copy.repeats, copy.binding, copy.block, copy.call = (
        note.format,
        note.repeats,
        note.binding,
        block,
        call,
    )
    return copy


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise PipelineError(f"{what} must be a str, not {type(value).__name__}. Convert it.")
    return fix_surrogates(value)


def is_transient(note: Note) -> bool:
    """Whether the client gets it but the Turn does not."""
    return isinstance(note, ToolProgress) or (isinstance(note, DataPart) and note.transient)


def replacement_key(note: Note) -> tuple[str, str] | None:
    """A note replaces an earlier one that has the same key."""
    return (note.name, note.id) if isinstance(note, DataPart) and note.id is not None else None


def note_size(note: object) -> int:
    """Roughly the bytes that keeping it takes."""
    return _NOTE_OVERHEAD + rough_size((note.kind, note.data) if isinstance(note, ProviderData) else note)


def describe_note(note: Note) -> str:
    match note:
        case Citation():
            return " ".join(filter(None, [note.title, note.url, note.quote and f'"{note.quote}"']))
        case DataPart():
            return f"{note.name} {json_text(note.value)}"
        case MessageMetadata():
            return json_text(note.values)
        case ToolProgress():
            return f"({note.id}) {json_text(note.value)}"
        case Approval():
            state = {None: "asked", True: "granted", False: "denied"}[note.approved]
            return f"({note.call_id}) {state} {note.reason}".rstrip()
        case ProviderData():
            return f"{note.kind} {note.data}"
