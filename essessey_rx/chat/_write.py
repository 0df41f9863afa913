"""A history as a provider's or a client's messages."""

from collections.abc import Callable
from typing import Any

from .._errors import EssesseyError, PipelineError, ProtocolError
from .._history import History, Message
from .._json import plain_json
from .._providers import anthropic_request, gemini_request, openai_chat_request, openai_responses_request
from . import _ag_ui, _vercel

_WRITERS: dict[str, Callable[[History], list[Message]]] = {
    "openai-chat": openai_chat_request.write_messages,
    "openai-responses": openai_responses_request.write_messages,
    "anthropic": anthropic_request.write_messages,
    "gemini": gemini_request.write_messages,
    "vercel": _vercel.write_messages,
    "ag-ui": _ag_ui.write_messages,
}


def to_messages(history: History, format: str) -> list[Any]:
    """Plain dicts for an SDK's `messages`, `input` or `contents`, or for a `vercel` or `ag-ui` client after a reload.

    A turn goes back to its own provider as it came. To another it goes as text, files, calls and results.
    """
    if format not in _WRITERS:
        raise PipelineError(f"There is no format {format!r}. Choose one of: {', '.join(_WRITERS)}.")
    history = list(history)
    try:
        return plain_json(_WRITERS[format](history))  # type: ignore[no-any-return]
    except EssesseyError:
        raise
    except (TypeError, LookupError, AttributeError, ValueError) as error:
        raise ProtocolError(
            f"The history holds a file or ProviderData that is not as {format} gives it. Pass each turn unchanged."
        ) from error
