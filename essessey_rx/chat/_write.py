"""A history as a provider's or a client's messages."""

from collections.abc import Callable
from typing import Any

from .._formats._base.history import History, Message
from .._formats._base.provider import PROVIDERS, USERS_PROVIDERS
from .._formats.ag_ui import read_request as _ag_ui
from .._formats.vercel import read_request as _vercel
from .._util.errors import EssesseyError, PipelineError, ProtocolError
from .._util.json import to_json_value

_CLIENTS: dict[str, Callable[[History], list[Message]]] = {
    "vercel": _vercel.write_messages,
    "ag-ui": _ag_ui.write_messages,
}


def to_messages(history: History, format: str) -> list[Any]:
    """Plain dicts for an SDK's `messages`, `input` or `contents`, or for a `vercel` or `ag-ui` client after a reload.

    A turn goes back to its own provider as it came. To another it goes as text, files, calls and results.
    """
    providers = USERS_PROVIDERS | PROVIDERS
    if format not in _CLIENTS and format not in providers:
        raise PipelineError(f"There is no format {format!r}. Choose one of: {', '.join([*providers, *_CLIENTS])}.")
    history = list(history)
    try:
        if format in _CLIENTS:
            return to_json_value(_CLIENTS[format](history))  # type: ignore[no-any-return]
        return providers[format].write_messages(history)
    except EssesseyError:
        raise
    except (TypeError, LookupError, AttributeError, ValueError) as error:
        raise ProtocolError(
            f"The history holds a file or ProviderData that is not as {format} gives it. Pass each turn unchanged."
        ) from error
