"""Parses the body that a client posts, which is untrusted, and holds it to its limits."""

from collections.abc import Mapping
from math import isfinite
from typing import Any

from ..._util.errors import MIB, LimitError, ProtocolError, limit_error, require_positive
from ..._util.json import loads, loads_fast
from ..._util.json_node import JsonNode

Body = bytes | str | Mapping[str, Any]
MAX_BODY, MAX_DEPTH = 32 * MIB, 210


class BodyTooLargeError(LimitError, ProtocolError):
    """So that one `except ProtocolError` answers every bad body."""


def parse_body(body: Body, format: str, caller: str, max_body: int, max_depth: int) -> JsonNode:
    """`caller` is the public function that has the two limits."""
    require_positive(max_body=max_body, max_depth=max_depth)
    value: Any = body
    advice = f"Post what the {format} client does."
    if isinstance(body, bytes | bytearray | str):
        if len(body) > max_body:
            raise _too_large("The body", "max_body", max_body, caller)
        try:
            value = loads(body.removeprefix("\ufeff")) if isinstance(body, str) else loads_fast(body)
        except ValueError as error:
            raise ProtocolError(f"The body is not JSON: {error}. {advice}") from None
    _check_values(value, max_body, max_depth, caller)
    root = JsonNode(value, "body", advice)
    root.expect(Mapping)
    return root


def _check_values(body: object, max_body: int, max_depth: int, caller: str) -> None:
    level, size = [body], 0
    for _ in range(max_depth):
        below: list[object] = []
        for value in level:
            if isinstance(value, str):
                size += len(value)
            elif isinstance(value, list):
                size += len(value)
                below += value
            elif isinstance(value, (dict, Mapping)) and all(map(str.__instancecheck__, value)):
                size += len(value)
                below += value.values()
            elif not (isinstance(value, int | None) or (isinstance(value, float) and isfinite(value))):
                raise ProtocolError(f"The body holds a {type(value).__name__} that is not JSON. Post only JSON values.")
            if size > max_body:
                raise _too_large("The body", "max_body", max_body, caller)
        if not (level := below):
            return
    raise _too_large("The nesting of the body", "max_depth", max_depth, caller)


def _too_large(what: str, name: str, limit: int, caller: str) -> ProtocolError:
    return BodyTooLargeError(*limit_error(what, name, limit, caller).args)
