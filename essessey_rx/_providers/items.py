"""Reads SDK objects, dicts and SSE events alike, and tells the formats apart."""

from collections.abc import Mapping
from typing import Any

from .._errors import PipelineError, ProviderError
from .._events import DONE, Event
from .._json import loads

Fields = Mapping[str, Any]
_NOTHING: Fields = {}
_ANTHROPIC = ("message_start", "message_delta", "message_stop", "content_block_")
_GEMINI = ("candidates", "promptFeedback", "usageMetadata", "prompt_feedback", "usage_metadata")


def fields(value: Any) -> Fields:
    """One level of an item. Dumping a whole SDK object would cost more than all the rest of a pipeline."""
    if isinstance(value, dict):
        return value
    if value is None:
        return _NOTHING
    if isinstance(value, Mapping):
        return value
    extra = value.__pydantic_extra__
    return value.__dict__ | extra if extra else value.__dict__  # type: ignore[no-any-return]


def plain(value: Any) -> Any:
    """A value as the provider's JSON had it, fit to send back."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    return [plain(element) for element in value] if isinstance(value, list) else value


def read(item: Any, number: int) -> Fields | None:
    """An item's fields, or None for `[DONE]`."""
    if isinstance(item, Event):
        return _read_event(item, number)
    if isinstance(item, dict) or hasattr(item, "__pydantic_extra__") or isinstance(item, Mapping):
        return fields(item)
    fix = "Put decode_sse() before it." if isinstance(item, bytes) else "Pass the SDK's stream, dicts or SSE events."
    raise PipelineError(f"A provider's operator cannot read {type(item).__name__}. {fix}")


def _read_event(event: Event, number: int) -> Fields | None:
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
    return reported(item) if item.get("type") == "error" or item.get("object") == "error" else None


def reported(error: Any) -> ProviderError:
    error = plain(error)
    message = error.get("message") or error if isinstance(error, Mapping) else error
    return ProviderError(f"The provider reported an error: {message}")
