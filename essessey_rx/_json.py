"""JSON that keeps what models write. orjson refuses lone surrogates, and reads large integers as floats."""

import json
from collections.abc import Mapping
from typing import Any

import orjson

from ._errors import PipelineError
from ._unicode import mend


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    raise TypeError(f"{type(value).__name__} is not a JSON type")


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain).encode
_decode = json.JSONDecoder(parse_constant=_refuse).decode


def exact_text(value: Any) -> str:
    try:
        return mend(_encode(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise PipelineError(f"Cannot write this value as JSON: {error}. Convert it first.") from error


def dumps(value: Any) -> bytes:
    try:
        # The slice is a copy, which drops the 4 KiB that orjson leaves attached to each result.
        return orjson.dumps(value, _plain, orjson.OPT_APPEND_NEWLINE)[:-1]
    except TypeError:
        return exact_text(value).encode()


def content_text(value: Any) -> str:
    return mend(value) if isinstance(value, str) else dumps(value).decode()


def loads(data: str | bytes) -> Any:
    """Raises ValueError for all that is not JSON."""
    try:
        return json.loads(data)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def parse_object(text: str) -> dict[str, Any] | None:
    """The JSON object that `text` holds, or None if a strict client would not take it for one."""
    try:
        value = _decode(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
