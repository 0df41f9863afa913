"""JSON that keeps what models write. orjson refuses lone surrogates, and reads large integers as floats."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date, time
from enum import Enum
from math import isfinite
from typing import Any, TypeVar, cast
from uuid import UUID

import orjson

from .errors import PipelineError
from .unicode import fix_surrogates

T = TypeVar("T")

# A quick search for 19 digits in a row, which may be an integer too large for orjson.
_DIGITS_AS_ZERO, _LARGE_INTEGER = bytes.maketrans(b"123456789", b"0" * 9), b"0" * 19


def _orjson_default(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, orjson.Fragment):
        return loads(orjson.dumps(value))
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    raise TypeError(f"{type(value).__name__} is not a JSON type")


def _stdlib_default(value: Any) -> Any:
    """Adds the types that orjson writes by itself: dataclasses, dates, UUIDs and enums."""
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return orjson.loads(orjson.dumps(value)) if isinstance(value, date | time | UUID | Enum) else _orjson_default(value)


class JsonText(str):
    """A string that we serialised from a JSON value, so a dialect may send it as that value."""

    __slots__ = ()


def _reject_constant(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_stdlib_default).encode
_decode = json.JSONDecoder(parse_constant=_reject_constant).decode


def json_text(value: Any) -> str:
    try:
        return fix_surrogates(_encode(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise PipelineError(f"Cannot write this value as JSON: {error}. Convert it first.") from error


def dumps(value: Any) -> bytes:
    try:
        # The slice is a copy, which drops the 4 KiB that orjson leaves attached to each result.
        return orjson.dumps(value, _orjson_default, orjson.OPT_APPEND_NEWLINE)[:-1]
    except TypeError:
        return json_text(value).encode()


def rough_size(value: Any) -> int:
    """About the bytes that any value holds."""
    try:
        return len(orjson.dumps(value, repr))
    except TypeError:
        return len(repr(value))


def content_text(value: Any) -> str:
    if isinstance(value, JsonText):
        return value
    return fix_surrogates(value) if isinstance(value, str) else JsonText(dumps(value).decode())


def to_json_value(value: Any) -> Any:
    return loads(json_text(value))


def copy_json(value: T) -> T:
    """A deep copy with no half of a character. It is quicker than `to_json_value`, but NaN becomes null."""
    return cast(T, loads_fast(dumps(value)))


def with_whole_characters(value: Any) -> Any:
    """The value itself, or a copy if it has half a character, which no HTTP client could send."""
    try:
        orjson.dumps(value)
    except TypeError:
        return to_json_value(value)
    return value


def raw_json(text: str) -> orjson.Fragment:
    """Embeds valid JSON without parsing it, so numbers keep their digits. Line breaks would end an SSE field."""
    return orjson.Fragment(fix_surrogates(text).replace("\r", " ").replace("\n", " "))


def loads(data: str | bytes) -> Any:
    """Raises ValueError for any input that is not JSON."""
    try:
        return json.loads(data)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def loads_writable(data: str | bytes) -> Any:
    """Like `loads`, but a number that is too large for a float stays text, since JSON has no infinity."""
    return json.loads(data, parse_float=lambda digits: value if isfinite(value := float(digits)) else digits)


def loads_fast(data: bytes) -> Any:
    """Like `loads`, but uses orjson when the result would be the same."""
    if _LARGE_INTEGER not in data.translate(_DIGITS_AS_ZERO):
        try:
            return orjson.loads(data)
        except ValueError:
            pass
    return loads(data)


def parse_object(text: str) -> dict[str, Any] | None:
    """The JSON object that `text` holds, or None if a strict client would not take it for one."""
    try:
        value = _decode(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def without_none(**values: Any) -> dict[str, Any]:
    """Clients refuse null in an optional field."""
    return {name: value for name, value in values.items() if value is not None}
