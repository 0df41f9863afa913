"""What becomes of JSON in a JavaScript client, which parses it and later posts it back.

JavaScript has one kind of number, sorts keys that are integers, and keeps no spaces. The model must get the same text
again, so where the text would change, the client carries a copy of it.
"""

import json
import re
from math import inf
from typing import Any

from ..._util.json import JsonText, json_text, loads, raw_json, to_json_value

_MAX_DEPTH = 200  # read_chat() allows this much more than a message's own nesting
_MAX_EXACT_INTEGER = 2**53
_INDEX, _MAX_INDEX = re.compile(r"0|[1-9][0-9]{0,9}"), 2**32 - 2  # the keys that it sorts


def comes_back_unchanged(text: str) -> bool:
    try:
        value = json.loads(text, parse_int=_exact_number, parse_float=_exact_number, object_pairs_hook=_in_key_order)
    except (ValueError, RecursionError):
        return False
    # A string comes back as a result that was never JSON.
    return not isinstance(value, str) and json_text(value) == text and _is_sendable(text)


def kept_data(entries: list[dict[str, Any]]) -> dict[str, Any]:
    """What a client keeps for the provider. An entry that it would change goes as text."""
    kept = [entry if comes_back_unchanged(text := json_text(entry)) else text for entry in entries]
    return {"data": kept} if kept else {}


def as_value(text: str) -> Any:
    """JSON text, to embed in a payload. It goes as a string if the client or `read_chat` would refuse the value."""
    return raw_json(text) if _is_sendable(text) else text


def original_of(posted: Any, copy: str) -> JsonText | None:
    """The copy, unless the page has since put another value in that place."""
    try:
        is_same = posted == copy or _with_floats(json_text(posted)) == _with_floats(copy)
    except (ValueError, RecursionError):
        return None
    return JsonText(copy) if is_same else None


def _with_floats(text: str) -> Any:
    """JavaScript posts null for a number that is too large, and we have mended any half of a character."""

    def number(digits: str) -> float | None:
        return value if abs(value := float(digits)) < inf else None

    return to_json_value(json.loads(text, parse_int=number, parse_float=number))


def _exact_number(digits: str) -> int | float:
    if abs(value := float(digits)) >= _MAX_EXACT_INTEGER:
        raise ValueError("it may lose digits")
    return int(value) if value.is_integer() else value


def _in_key_order(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    def place(key: str) -> float:
        return int(key) if _INDEX.fullmatch(key) and int(key) <= _MAX_INDEX else inf

    return dict(sorted(pairs, key=lambda pair: place(pair[0])))


def _is_sendable(text: str) -> bool:
    """The AI SDK fails on keys that could pollute a prototype."""
    if "proto" not in text and "\\u00" not in text and text.count("{") + text.count("[") <= _MAX_DEPTH:
        return True
    try:
        level = [loads(text)]
    except ValueError:
        return False
    for _ in range(_MAX_DEPTH + 1):
        objects = [value for value in level if isinstance(value, dict)]
        if any(map(_names_a_prototype, objects)):
            return False
        lists = [value for value in level if isinstance(value, list)] + [[*value.values()] for value in objects]
        if not lists:
            return True
        level = [element for elements in lists for element in elements]
    return False


def _names_a_prototype(value: dict[str, Any]) -> bool:
    return "__proto__" in value or (isinstance(value.get("constructor"), dict) and "prototype" in value["constructor"])
