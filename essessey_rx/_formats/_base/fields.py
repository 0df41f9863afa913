"""Reads SDK objects, dicts and SSE events alike. A field of the wrong type raises TypeError."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from enum import Enum
from typing import Any

from ..._model.chunks import Citation
from ..._model.events import DONE, Event
from ..._model.files import base64_text
from ..._model.usage import sum_known
from ..._util.errors import ProviderError
from ..._util.json import loads_fast, to_json_value

Fields = Mapping[str, Any]
_NOTHING: Fields = {}
_SCALARS = frozenset({str, int, float, bool, type(None)})
# What servers send to keep a connection open.
_KEEP_ALIVE = re.compile(rb'\s*+(:.*|"?(null|ping|keep-?alive|heartbeat|)"?)\s*+', re.IGNORECASE | re.DOTALL)
_KEEP_ALIVE_EVENTS = ("ping", "keepalive", "keep-alive", "heartbeat")


def as_fields(value: Any, /) -> Fields:
    """One level of an item. Dumping a whole SDK object would cost more than all the rest of a pipeline."""
    if type(value) is dict:
        return value
    if value is None:
        return _NOTHING
    try:
        extra = value.__pydantic_extra__
    except AttributeError:
        return {**value}
    return value.__dict__ | extra if extra else value.__dict__  # type: ignore[no-any-return]


def as_text(value: Any) -> str:
    """Servers write "no text" as null, and some as an empty list or object. SDKs give some strings as enums."""
    if type(value) is str:
        return value
    if value is None or value == [] or value == {}:
        return ""
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"text was expected, not {type(value).__name__}")


def as_list(value: Any) -> Sequence[Any]:
    if isinstance(value, (list, tuple)):
        return value
    if value is None or value == {} or value == "":
        return ()
    raise TypeError(f"a list was expected, not {type(value).__name__}")


def as_int(value: Any) -> int | None:
    """Some servers write a count or an index as a string, or as a float."""
    if type(value) is bool:
        raise TypeError("a number was expected, not bool")
    return value if value is None or type(value) is int else int(value)


def as_bool(value: Any) -> bool:
    if value not in (None, True, False):
        raise TypeError(f"true or false was expected, not {type(value).__name__}")
    return bool(value)


def sum_counts(*counts: Any) -> int | None:
    return sum_known(map(as_int, counts))


def as_plain(value: Any) -> Any:
    """An SDK's value as it was in the provider's JSON, so it can be sent back. Bytes become base64 again."""
    if type(value) in _SCALARS:
        return value
    if hasattr(value, "model_dump"):
        value = value.model_dump(by_alias=True, exclude_unset=True, warnings=False)
    if isinstance(value, dict):
        return {name: field if type(field) in _SCALARS else as_plain(field) for name, field in value.items()}
    if isinstance(value, list):
        return [*map(as_plain, value)]
    if isinstance(value, Enum | date):
        return to_json_value(value)
    return base64_text(value) if isinstance(value, bytes) else value


def parse_event(event: Event, number: int) -> Sequence[Fields | None]:
    """The JSON objects in an event, of which there is nearly always one. None stands for `[DONE]`."""
    try:
        value = loads_fast(event.data)
    except ValueError:
        value = event.data.decode(errors="replace")
    if type(value) is dict and (event.event != "error" or value.get("error")):
        return (value,)
    if event.data.strip() == DONE:
        return (None,)
    if event.event == "error":
        return ({"error": value or "no reason given"},)
    if isinstance(value, list) and all(type(each) is dict for each in value):
        return value
    if len(lines := event.data.splitlines()) > 1:  # frames with no blank line between them
        return [item for line in lines for item in parse_event(Event(event.event, line), number)]
    if event.event in _KEEP_ALIVE_EVENTS or _KEEP_ALIVE.fullmatch(event.data):
        return ()
    raise ProviderError(f"Item {number} of the stream is not a JSON object. Pass a provider's response, unchanged.")


def citation_from(source: Fields) -> Citation:
    """Providers have many names for the URL, the title and the quote."""

    def first(*names: str) -> str:
        return next((value for name in names if isinstance(value := source.get(name), str) and value), "")

    source_url = first("source") if first("source").startswith("http") else ""
    return Citation(
        first("url", "uri") or source_url,
        first("title", "document_title", "filename", "file_id", "source"),
        first("cited_text", "quote", "content", "text"),
    )
