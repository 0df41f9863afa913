"""Rows of marbles, read and written. Each word, dash or (burst) is one tick; spaces only line the rows up."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, fields, is_dataclass
from typing import Any

from .._model.chunks import Text
from .._model.events import (
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Ping,
)
from .._model.kinds import SIGNS, TEXT
from .._util.errors import PipelineError
from .._util.json import json_text, loads

Row = list[list[Any]]


@dataclass(frozen=True)
class Signal:
    mark: str
    error_type: type | None = None


COMPLETED, SUBSCRIBED, UNSUBSCRIBED = Signal("|"), Signal("^"), Signal("!")

# A sign, then the class's fields in order, with colons between. Longer signs come first.
_SIGNS: dict[str, type] = {
    ">>#:": MessageError,
    ">>#": MessageError,
    ">>:": MessageDelta,
    ">>": MessageStop,
    "<<:": MessageStart,
    "*": Ping,
    **{SIGNS[chunk]: chunk for chunk in sorted(SIGNS, key=lambda chunk: -len(SIGNS[chunk])) if SIGNS[chunk]},
}
_SIGN_OF = {kind: sign for sign, kind in reversed(_SIGNS.items())}
_QUOTED = r"'(?:[^'\\]|\\.)*'"
_TOKEN = re.compile(rf"[()]|(?:{_QUOTED}|[^\s()'])+|'", re.DOTALL)
_FIELD = re.compile(rf"(?:^|:)({_QUOTED}(?=:|$)|[^:]*)", re.DOTALL)
_WORD = re.compile(r"[^\W\d]\w*")
_BLOCK = re.compile(r"([0-9]{1,9})([<:>])(.*)", re.DOTALL)
_NUMBERS = ("key", "output_tokens", "input_tokens")
_JSON = ("value", "values")


def parse(row: str, values: Mapping[str, Any], error_type: type) -> Row:
    ticks: Row = []
    types: dict[int, str] = {}
    in_burst = False
    for token in _TOKEN.findall(row):
        try:
            if token in "()" or not token.strip("-"):
                if in_burst != (token == ")"):
                    raise ValueError
                in_burst = token == "("
                ticks += [[] for _ in token.rstrip(")")]
                continue
            if token in ("|", "#", "^", "!"):
                item: object = Signal(token, error_type if token == "#" else None)
            else:
                item = values[token] if token in values else _item(token, types)
        except (ValueError, TypeError, SyntaxError):
            raise PipelineError(
                f"Cannot read the marble {token} in {row.strip()!r}. Put spaces between marbles, quote text that is "
                "not one word, and close each quote and burst."
            ) from None
        if not in_burst:
            ticks.append([])
        ticks[-1].append(item)
    if in_burst:
        raise PipelineError(f"A burst in {row.strip()!r} is never closed. Add ')'.")
    return ticks


def _item(token: str, types: dict[int, str]) -> object:
    if block := _BLOCK.fullmatch(token):
        index, rest = int(block[1]), block[3]
        if block[2] == ":":
            return ContentBlockDelta(index, types.get(index, TEXT.name), _string(rest))
        event = _build(ContentBlockStart if block[2] == "<" else ContentBlockStop, rest, index)
        types[index] = getattr(event, "type", TEXT.name)
        return event
    for sign, kind in _SIGNS.items():
        if token.startswith(sign):
            return _build(kind, token.removeprefix(sign))
    if token[0] != "'" and not _WORD.fullmatch(token):
        raise ValueError
    return Text(_string(token))


def _compared(kind: Any) -> "list[Field[Any]]":
    return [field for field in fields(kind) if field.compare]


def _build(kind: type, written: str, *first: object) -> Any:
    wanted, parts = _compared(kind)[len(first) :], _FIELD.findall(written) if written else []
    if written.startswith(":"):
        parts = ["", *_FIELD.findall(written[1:])]
    if len(parts) > len(wanted):
        raise ValueError
    given = zip(wanted, parts, strict=False)
    return kind(*first, **{field.name: _value(field, part) for field, part in given if part})


def _value(field: "Field[Any]", written: str) -> object:
    if field.type in (bool, bool | None):
        if written != "!":
            raise ValueError
        return True
    if field.name in _NUMBERS and written.isdigit():
        return int(written)
    text = _string(written)
    if field.name in _JSON:
        with suppress(ValueError):
            return loads(text)
    return text.encode("latin-1") if field.type is bytes else text


def _string(written: str) -> str:
    if "'" not in written:
        return written
    if not re.fullmatch(_QUOTED, written, re.DOTALL):
        raise ValueError
    return str(ast.literal_eval(f"''{written}''" if written != "''" else written))


def write_row(row: Row) -> tuple[str, dict[str, Any]]:
    """A row that reads back as `row`, given the values that come with it: those items that have no marble."""
    values: dict[str, Any] = {}
    types: dict[int, str] = {}

    def word(item: Any) -> str:
        item = Text(item) if isinstance(item, str) else item
        if isinstance(item, Signal):
            return item.mark
        if is_dataclass(item):
            with suppress(ValueError, TypeError, SyntaxError):
                again = _item(written := write(item, {}), types)
                # Equality leaves out some fields, and a test should not lose those either.
                if again == item and _TOKEN.fullmatch(written) and _all_of(again) == _all_of(item):
                    return written
        values[name := f"<{len(values) + 1}>"] = item
        return name

    written = " ".join(_tick([word(item) for item in items]) for items in row)
    return written, values


def _all_of(item: Any) -> list[Any]:
    return [getattr(item, field.name) for field in fields(item)]


def write_tick(items: list[Any], values: Mapping[str, Any]) -> str:
    return _tick([write(item, values) for item in items])


def _tick(words: list[str]) -> str:
    return f"({' '.join(words)})" if len(words) > 1 else "".join(words) or "-"


def write(item: object, values: Mapping[str, Any]) -> str:
    for name, value in values.items():
        if value == item:
            return name
    match item:
        case Signal():
            return item.mark + (item.error_type.__name__ if item.error_type else "")
        case Text(str(text)):
            return _field(text) if not text[:1].isdigit() else f"'{_escaped(text)}'"
        case ContentBlockStart():
            return f"{item.index}<{_fields(item, 1)}"
        case ContentBlockDelta():
            return f"{item.index}:{_field(item.text)}"
        case ContentBlockStop():
            return f"{item.index}>{_fields(item, 1)}"
    if sign := _SIGN_OF.get(type(item)):
        return (sign + _fields(item, 0)).rstrip(":")
    return repr(item)


def _fields(item: Any, skip: int) -> str:
    return ":".join(_written(field, getattr(item, field.name)) for field in _compared(item)[skip:]).rstrip(":")


def _written(field: "Field[Any]", value: object) -> str:
    if field.default is not MISSING and value == field.default:
        return ""
    if field.name in _JSON:
        with suppress(PipelineError):
            is_plain_text = isinstance(value, str) and _value(field, _field(value)) == value
            return _field(value if is_plain_text else json_text(value))
    return _field(value.decode("latin-1") if field.type is bytes and isinstance(value, bytes) else value)


def _field(value: object) -> str:
    if not isinstance(value, str):
        return "!" if value is True else repr(value)
    return value if re.fullmatch(r"\w+", value) else f"'{_escaped(value)}'"


def _escaped(text: str) -> str:
    return "".join("\\'" if char == "'" else repr(char)[1:-1] for char in text)
