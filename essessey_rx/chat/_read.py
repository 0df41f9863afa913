"""What a client posts, which is untrusted."""

from collections.abc import Mapping
from math import isfinite
from typing import Any

from .._formats.table import REQUEST_READERS
from .._model.conversation import Chat
from .._util.errors import MIB, LimitError, PipelineError, ProtocolError, limit_error, require_positive
from .._util.json import loads
from .._util.json_node import JsonNode


class _BodyTooLargeError(LimitError, ProtocolError):
    """So that one `except ProtocolError` answers every bad body."""


def read_chat(
    body: bytes | str | Mapping[str, Any],
    dialect: str,
    *,
    allow_system: bool = False,
    max_body: int = 32 * MIB,
    max_depth: int = 210,
) -> Chat:
    """Read what a `vercel` or `ag-ui` client posts. Raises ProtocolError, naming the place, for a bad body."""
    require_positive(max_body=max_body, max_depth=max_depth)
    if dialect not in REQUEST_READERS:
        raise PipelineError(f"read_chat() cannot read {dialect!r}. Choose one of: {', '.join(REQUEST_READERS)}.")
    value: Any = body
    if isinstance(body, bytes | bytearray | str):
        if len(body) > max_body:
            raise _too_large("The body", "max_body", max_body)
        try:
            value = loads(body.removeprefix("\ufeff") if isinstance(body, str) else body)
        except ValueError as error:
            raise ProtocolError(f"The body is not JSON: {error}. Post what the {dialect} client does.") from None
    _check_values(value, max_body, max_depth)
    root = JsonNode(value, "body", f"Post what the {dialect} client does.")
    root.expect(Mapping)
    return REQUEST_READERS[dialect](root, allow_system)


def _check_values(body: object, max_body: int, max_depth: int) -> None:
    level, size = [body], 0
    for _ in range(max_depth):
        below: list[object] = []
        for value in level:
            size += len(value) if isinstance(value, str | list | Mapping) else 0
            if size > max_body:
                raise _too_large("The body", "max_body", max_body)
            if isinstance(value, list):
                below += value
            elif isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
                below += value.values()
            elif not (isinstance(value, str | int | None) or (isinstance(value, float) and isfinite(value))):
                raise ProtocolError(f"The body holds a {type(value).__name__} that is not JSON. Post only JSON values.")
        if not (level := below):
            return
    raise _too_large("The nesting of the body", "max_depth", max_depth)


def _too_large(what: str, name: str, limit: int) -> ProtocolError:
    return _BodyTooLargeError(*limit_error(what, name, limit, "read_chat()").args)
