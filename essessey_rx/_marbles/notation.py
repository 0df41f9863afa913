"""Rows of marbles, read and written. Each word, dash or (burst) is one tick; spaces only line the rows up.

A marble is a sign and then its class's fields, with colons between: `@a:f` is `ToolCall("a", "f")`. A block's events
begin with its index: `0<text` is the start, `0:Hi` a delta, and `0>` the stop.
"""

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

Row = list[list[Any]]  # the items of each tick


@dataclass(frozen=True)
class Signal:
    """A marble that is no item: an ending, or the start or end of a subscription."""

    mark: str
    error_type: type | None = None


COMPLETED, SUBSCRIBED, UNSUBSCRIBED = Signal("|"), Signal("^"), Signal("!")

# Longer signs come first, since the first that a marble starts with counts.
_CLASS_BY_SIGN: dict[str, type] = {
    ">>#:": MessageError,
    ">>#": MessageError,
    ">>:": MessageDelta,
    ">>": MessageStop,
    "<<:": MessageStart,
    "*": Ping,
    **{SIGNS[chunk]: chunk for chunk in sorted(SIGNS, key=lambda chunk: -len(SIGNS[chunk])) if SIGNS[chunk]},
}
_SIGN_BY_CLASS = {cls: sign for sign, cls in reversed(_CLASS_BY_SIGN.items())}
_QUOTED = r"'(?:[^'\\]|\\.)*'"
_TOKEN = re.compile(rf"[()]|(?:{_QUOTED}|[^\s()'])+|'", re.DOTALL)  # a bracket, a marble, or a stray quote
_FIELD = re.compile(rf"(?:^|:)({_QUOTED}(?=:|$)|[^:]*)", re.DOTALL)
_WORD = re.compile(r"[^\W\d]\w*")
_BLOCK_EVENT = re.compile(r"(?P<index>[0-9]{1,9})(?P<sign>[<:>])(?P<rest>.*)", re.DOTALL)
_NUMBER_FIELDS = ("key", "output_tokens", "input_tokens")
_JSON_FIELDS = ("value", "values")


def as_chunk(item: Any) -> Any:
    """A plain string stands for a Text chunk, and is compared and shown as one."""
    return Text(item) if isinstance(item, str) else item


def parse_row(row: str, values: Mapping[str, Any], error_type: type) -> Row:
    """`values` gives words a meaning of their own, and `#` stands for an error of `error_type`."""
    ticks: Row = []
    block_types: dict[int, str] = {}
    in_burst = False
    for token in _TOKEN.findall(row):
        is_dashes = not token.strip("-")
        try:
            if token == "(" and not in_burst:
                in_burst = True
                ticks.append([])
            elif token == ")" and in_burst:
                in_burst = False
            elif is_dashes and not in_burst:
                ticks += [[] for _ in token]
            elif is_dashes or token in ("(", ")"):
                raise ValueError
            elif in_burst:
                ticks[-1].append(_parse_marble(token, values, error_type, block_types))
            else:
                ticks.append([_parse_marble(token, values, error_type, block_types)])
        except (ValueError, TypeError, SyntaxError):
            raise PipelineError(
                f"Cannot read the marble {token} in {row.strip()!r}. Put spaces between marbles, quote text that is "
                "not one word, and close each quote and burst."
            ) from None
    if in_burst:
        raise PipelineError(f"A burst in {row.strip()!r} is never closed. Add ')'.")
    return ticks


def _parse_marble(token: str, values: Mapping[str, Any], error_type: type, block_types: dict[int, str]) -> object:
    if token == "#":
        return Signal(token, error_type)
    if token in ("|", "^", "!"):
        return Signal(token)
    return values[token] if token in values else _parse_item(token, block_types)


def _parse_item(token: str, block_types: dict[int, str]) -> object:
    """A delta's marble does not give its block's type, so `block_types` remembers that from the start."""
    if match := _BLOCK_EVENT.fullmatch(token):
        index, sign, rest = int(match["index"]), match["sign"], match["rest"]
        if sign == ":":
            return ContentBlockDelta(index, block_types.get(index, TEXT.name), _parse_string(rest))
        event = _parse_fields(ContentBlockStart if sign == "<" else ContentBlockStop, rest, index)
        block_types[index] = getattr(event, "type", TEXT.name)
        return event
    for sign, cls in _CLASS_BY_SIGN.items():
        if token.startswith(sign):
            return _parse_fields(cls, token.removeprefix(sign))
    if token[0] != "'" and not _WORD.fullmatch(token):
        raise ValueError
    return Text(_parse_string(token))


def _compared_fields(cls: Any) -> "list[Field[Any]]":
    """Only the fields that count for equality are part of a marble."""
    return [field for field in fields(cls) if field.compare]


def _parse_fields(cls: type, text: str, *leading_args: object) -> Any:
    """Make a `cls` of `leading_args` and then the fields in `text`. An empty field keeps its default."""
    remaining_fields = _compared_fields(cls)[len(leading_args) :]
    parts = _split_fields(text)
    if len(parts) > len(remaining_fields):
        raise ValueError
    given = zip(remaining_fields, parts, strict=False)
    return cls(*leading_args, **{field.name: _parse_value(field, part) for field, part in given if part})


def _split_fields(text: str) -> list[str]:
    if text.startswith(":"):  # the first field is empty
        return ["", *_FIELD.findall(text[1:])]
    return _FIELD.findall(text) if text else []


def _parse_value(field: "Field[Any]", text: str) -> object:
    if field.type in (bool, bool | None):
        if text != "!":
            raise ValueError
        return True
    if field.name in _NUMBER_FIELDS and text.isdigit():
        return int(text)
    string = _parse_string(text)
    if field.name in _JSON_FIELDS:
        with suppress(ValueError):
            return loads(string)
    return string.encode("latin-1") if field.type is bytes else string


def _parse_string(text: str) -> str:
    if "'" not in text:
        return text
    if not re.fullmatch(_QUOTED, text, re.DOTALL):
        raise ValueError
    if text == "''":
        return ""
    return str(ast.literal_eval(f"''{text}''"))  # in triple quotes, so that it may hold a line break


def format_row(row: Row) -> tuple[str, dict[str, Any]]:
    """A row that parses back to `row`, and the `values` that it needs: those items that have no exact marble."""
    values: dict[str, Any] = {}
    block_types: dict[int, str] = {}

    def marble_or_placeholder(item: Any) -> str:
        if marble := _exact_marble(item, block_types):
            return marble
        name = f"<{len(values) + 1}>"
        values[name] = item
        return name

    text = " ".join(_join_tick([marble_or_placeholder(as_chunk(item)) for item in items]) for items in row)
    return text, values


def _exact_marble(item: Any, block_types: dict[int, str]) -> str | None:
    """The item's marble, if that parses back to the very same item."""
    if isinstance(item, Signal):
        return item.mark
    if is_dataclass(item):
        with suppress(ValueError, TypeError, SyntaxError):
            marble = format_item(item, {})
            parsed = _parse_item(marble, block_types)
            # Equality leaves out some fields, and a test should not lose those either.
            if parsed == item and _TOKEN.fullmatch(marble) and _field_values(parsed) == _field_values(item):
                return marble
    return None


def _field_values(item: Any) -> list[Any]:
    return [getattr(item, field.name) for field in fields(item)]


def format_tick(items: list[Any], values: Mapping[str, Any]) -> str:
    return _join_tick([format_item(item, values) for item in items])


def _join_tick(marbles: list[str]) -> str:
    if len(marbles) > 1:
        return f"({' '.join(marbles)})"
    return "".join(marbles) or "-"


def format_item(item: object, values: Mapping[str, Any]) -> str:
    for name, value in values.items():
        if value == item:
            return name
    match item:
        case Signal():
            return item.mark + (item.error_type.__name__ if item.error_type else "")
        case Text(str(text)):
            return _quote(text) if text[:1].isdigit() else _format_value(text)  # a bare digit begins a block's event
        case ContentBlockStart():
            return f"{item.index}<{_format_fields(item, skip=1)}"
        case ContentBlockDelta():
            return f"{item.index}:{_format_value(item.text)}"
        case ContentBlockStop():
            return f"{item.index}>{_format_fields(item, skip=1)}"
    if sign := _SIGN_BY_CLASS.get(type(item)):
        return (sign + _format_fields(item)).rstrip(":")
    return repr(item)


def _format_fields(item: Any, skip: int = 0) -> str:
    parts = [_format_field(field, getattr(item, field.name)) for field in _compared_fields(item)[skip:]]
    return ":".join(parts).rstrip(":")


def _format_field(field: "Field[Any]", value: object) -> str:
    if field.default is not MISSING and value == field.default:
        return ""
    if field.name in _JSON_FIELDS:
        with suppress(PipelineError):
            # A string such as "1" must be written as JSON, or it would parse back as a number.
            is_plain_text = isinstance(value, str) and _parse_value(field, _format_value(value)) == value
            return _format_value(value if is_plain_text else json_text(value))
    if field.type is bytes and isinstance(value, bytes):
        return _format_value(value.decode("latin-1"))
    return _format_value(value)


def _format_value(value: object) -> str:
    if not isinstance(value, str):
        return "!" if value is True else repr(value)
    return value if re.fullmatch(r"\w+", value) else _quote(value)


def _quote(text: str) -> str:
    escaped = "".join("\\'" if char == "'" else repr(char)[1:-1] for char in text)
    return f"'{escaped}'"
