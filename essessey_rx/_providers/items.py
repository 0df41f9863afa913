"""Reads SDK objects, dicts and SSE events alike, and tells the formats apart."""

import re
from collections.abc import Mapping
from datetime import date
from enum import Enum
from typing import Any

from .._errors import ProviderError
from .._events import DONE, Event
from .._files import base64_text
from .._json import loads, plain_json

Fields = Mapping[str, Any]
_NOTHING: Fields = {}
_ANTHROPIC = ("message_start", "message_delta", "message_stop", "content_block_")
_GEMINI = ("candidates", "promptFeedback", "usageMetadata", "prompt_feedback", "usage_metadata")
# An error in mid-stream has no HTTP status of its own. These are the ones that Anthropic and OpenAI document for each.
_STATUSES: dict[str | None, int] = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    **dict.fromkeys(["rate_limit_error", "rate_limit_exceeded", "insufficient_quota"], 429),
    **dict.fromkeys(["api_error", "server_error"], 500),
    "overloaded_error": 529,
}


def fields(value: Any) -> Fields:
    """One level of an item. Dumping a whole SDK object would cost more than all the rest of a pipeline."""
    if type(value) is dict:
        return value
    try:
        extra = value.__pydantic_extra__
    except AttributeError:
        return _NOTHING if value is None else {**value}
    return value.__dict__ | extra if extra else value.__dict__  # type: ignore[no-any-return]


def plain(value: Any) -> Any:
    """A value as the provider's JSON had it, fit to send back. SDKs give as bytes what that had as base64."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(by_alias=True, exclude_unset=True, warnings=False)
    if isinstance(value, dict):
        return {name: plain(field) for name, field in value.items()}
    if isinstance(value, list):
        return [plain(element) for element in value]
    if isinstance(value, Enum | date):
        return plain_json(value)
    return base64_text(value) if isinstance(value, bytes) else value


def read_event(event: Event, number: int) -> Fields | None:
    """Its fields, or None for `[DONE]`."""
    if event.data.strip() == DONE:
        return None
    try:
        value = loads(event.data)
    except ValueError:
        value = event.data.decode(errors="replace")
    if event.event == "error" and not (isinstance(value, dict) and value.get("error")):
        return {"error": value or "no reason given"}
    if isinstance(value, dict):
        return value
    if event.event == "ping" or not event.data.strip():
        return _NOTHING
    raise ProviderError(f"Item {number} of the stream is not a JSON object. Pass a provider's response, unchanged.")


def format_of(item: Fields) -> str | None:
    if "choices" in item or item.get("type") == "chunk":
        return "openai-chat"
    if isinstance(kind := item.get("type"), str):
        return (
            "openai-responses" if kind.startswith("response.") else "anthropic" if kind.startswith(_ANTHROPIC) else None
        )
    return "gemini" if any(key in item for key in _GEMINI) else None


def error_in(item: Fields) -> ProviderError | None:
    if item.get("error"):
        return reported(item["error"])
    return reported(item) if "error" in (item.get("type"), item.get("object")) else None


def reported(error: Any) -> ProviderError:
    error = plain(error)
    details = error if isinstance(error, Mapping) else {}
    labels = [details.get(name) for name in ("code", "status", "status_code", "type")]
    code = next(
        (label for label in labels if isinstance(label, str) and label not in ("", "error") and not label.isdigit()),
        None,
    )
    status = next(
        (int(label) for label in map(str, labels) if re.fullmatch("[1-5][0-9][0-9]", label)), _STATUSES.get(code)
    )
    return ProviderError(f"The provider reported an error: {details.get('message') or error}", status=status, code=code)
