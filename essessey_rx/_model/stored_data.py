"""The stored form of a ProviderData's `data`, which may be any object while its Turn is in memory."""

import json
from collections.abc import Mapping
from typing import Any

from .._util.errors import PipelineError
from .._util.json import to_json_value
from .._util.json_node import JsonNode
from .._util.log import log_failure
from .files import base64_bytes, base64_text

_BYTES = "$bytes"


def stored_data(data: Any) -> dict[str, Any]:
    """The keys of the stored part. An object with no stored form must not cost the user the whole Turn."""
    try:
        return {"data": to_json_value(data)}
    except PipelineError:
        try:
            return {"data": to_json_value(_tag_bytes(data)), "has_bytes": True}
        except (PipelineError, RecursionError) as error:
            log_failure("provider data is not JSON, so it is stored as null", error, recovered=True)
            return {"data": None}


def loaded_data(part: JsonNode) -> Any:
    data = part["data"].value
    try:
        return json.loads(json.dumps(data), object_hook=_untag_bytes) if part["has_bytes"].expect(bool, False) else data
    except (TypeError, ValueError, RecursionError):
        raise part["data"].error("has damaged bytes") from None


def _tag_bytes(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        return {_BYTES: base64_text(bytes(value))}
    if isinstance(value, Mapping):
        return {key: _tag_bytes(each) for key, each in value.items()}
    return list(map(_tag_bytes, value)) if isinstance(value, list | tuple) else value


def _untag_bytes(value: dict[str, Any]) -> Any:
    return base64_bytes(value[_BYTES]) if value.keys() == {_BYTES} else value
