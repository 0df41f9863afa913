"""Rows of marbles, read and written. Each word, dash or (burst) is one tick; spaces only line the rows up."""

import ast
import re
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any

from .._chunks import Finish, ProviderData, Text, Thinking, ToolCall, ToolCallDelta, ToolResult
from .._errors import PipelineError
from .._events import (
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Ping,
)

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
    "~": Thinking,
    "@": ToolCall,
    "+": ToolCallDelta,
    "=": ToolResult,
    "$": Finish,
    "&": ProviderData,
}
_SIGN_OF = {kind: sign for sign, kind in reversed(_SIGNS.items())}
_QUOTED = r"'(?:[^'\\]|\\.)*'"
_TOKEN = re.compile(rf"[()]|(?:{_QUOTED}|[^\s()'])+|'", re.DOTALL)
_FIELD = re.compile(rf"(?:^|:)({_QUOTED}(?=:|$)|[^:]*)", re.DOTALL)
_WORD = re.compile(r"[^\W\d]\w*")
_BLOCK = re.compile(r"([0-9]{1,9})([<:>])(.*)", re.DOTALL)
_NUMBERS = ("key", "output_tokens", "input_tokens")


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
            return ContentBlockDelta(index, types.get(index, "text"), _string(rest))
        event = _build(ContentBlockStart if block[2] == "<" else ContentBlockStop, rest, index)
        types[index] = getattr(event, "type", "text")
        return event
    for sign, kind in _SIGNS.items():
        if token.startswith(sign):
            return _build(kind, token.removeprefix(sign))
    if token[0] != "'" and not _WORD.fullmatch(token):
        raise ValueError
    return Text(_string(token))


def _build(kind: type, written: str, *first: object) -> Any:
    names, parts = [field.name for field in fields(kind)[len(first) :]], _FIELD.findall(written) if written else []
    if written.startswith(":"):
        parts = ["", *_FIELD.findall(written[1:])]
    if len(parts) > len(names):
        raise ValueError
    return kind(*first, **{name: _value(name, part) for name, part in zip(names, parts, strict=False) if part})


def _value(name: str, written: str) -> object:
    if name in ("is_error", "aborted", "incomplete", "provider_executed"):
        if written != "!":
            raise ValueError
        return True
    return int(written) if name in _NUMBERS and written.isdigit() else _string(written)


def _string(written: str) -> str:
    if "'" not in written:
        return written
    if not re.fullmatch(_QUOTED, written, re.DOTALL):
        raise ValueError
    return str(ast.literal_eval(f"''{written}''" if written != "''" else written))


def write_tick(items: list[Any], values: Mapping[str, Any]) -> str:
    words = [write(item, values) for item in items] or ["-"]
    return words[0] if len(words) == 1 else f"({' '.join(words)})"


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
            return f"{item.index}>"
    if sign := _SIGN_OF.get(type(item)):
        return (sign + _fields(item, 0)).rstrip(":")
    return repr(item)


def _fields(item: Any, skip: int) -> str:
    pairs = [(getattr(item, field.name), field.default) for field in fields(item)[skip:]]
    return ":".join(
        "" if default is not MISSING and value == default else _field(value) for value, default in pairs
    ).rstrip(":")


def _field(value: object) -> str:
    if not isinstance(value, str):
        return "!" if value is True else repr(value)
    return value if re.fullmatch(r"\w+", value) else f"'{_escaped(value)}'"


def _escaped(text: str) -> str:
    return "".join("\\'" if char == "'" else repr(char)[1:-1] for char in text)
