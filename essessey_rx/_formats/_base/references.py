"""Removes references from what a client posts, since a provider would look them up with the server's credentials.

This is one deny-list, not one for each format: the client also chooses which format its data claims to be in.
"""

from collections.abc import Mapping
from typing import Any

from ..._model.files import is_web_url

_PROVIDER_FILE_HOST = "generativelanguage.googleapis.com"
# The JSON of a tool, to which a provider gives no meaning.
_TOOL_JSON_KEYS = frozenset({"input", "args", "arguments", "response", "parameters", "input_schema", "inputSchema"})
_URL_KEYS = frozenset({"image_url", "file_url", "fileUri", "file_uri", "uri"})
_REFERENCE_KEYS = frozenset({"server_url", "connector_id", "vector_store_ids", "video_id", "s3Location"})
# In objects of these types a file id is not fetched. It only says where something was found or saved.
_MENTION_TYPES = ("_citation", "_location", "file_path", "code_execution_output")


def is_public_url(url: str) -> bool:
    """A provider would read gs:, s3: or its own store of files on the server's account."""
    if not is_web_url(url):
        return url[:5].lower() == "data:"
    return _PROVIDER_FILE_HOST not in url.lower().split("/", 3)[2]


def without_references(data: Any) -> Any:
    """Posted provider data without what is only a reference, or None if nothing is left."""
    if _has_reference(data):
        return None
    if isinstance(data, Mapping) and data.get("type") == "reasoning" and not data.get("encrypted_content"):
        is_in_its_block = data.get("content", ...) is None and data.get("summary", []) == []
        return data if is_in_its_block else {"type": "reasoning"}  # so that the items after it go without their ids
    return data


def _has_reference(data: object) -> bool:
    stack = [data]
    while stack:
        value = stack.pop()
        if isinstance(value, list):
            stack += value
        elif isinstance(value, Mapping):
            if _is_reference(value):
                return True
            stack += [field for name, field in value.items() if name not in _TOOL_JSON_KEYS]
    return False


def _is_reference(value: Mapping[str, Any]) -> bool:
    kind = value.get("type")
    urls = [value[name] for name in _URL_KEYS & value.keys()]
    if kind == "url":
        urls.append(value.get("url"))
    return (
        value.get("role") in ("system", "developer")
        or kind == "item_reference"
        or bool(value.get("tool_changes") and not value.get("signature"))
        or any(value[name] for name in _REFERENCE_KEYS & value.keys())
        or bool(value.get("file_id") and kind and not str(kind).endswith(_MENTION_TYPES))
        or any(isinstance(url, str) and not is_public_url(url) for url in urls)
    )
