"""A history as a provider's or a client's messages."""

from typing import Any

from .._formats._base.history import History
from .._formats.table import get_request_writer
from .._util.errors import EssesseyError, ProtocolError


def to_messages(history: History, format: str) -> list[Any]:
    """Plain dicts for an SDK's `messages`, `input` or `contents`, or for a `vercel` or `ag-ui` client after a reload.

    A turn goes back to its own provider as it came. To another it goes as text, files, calls and results.
    """
    write, history = get_request_writer(format), list(history)
    try:
        return write(history)
    except EssesseyError:
        raise
    except (TypeError, LookupError, AttributeError, ValueError) as error:
        raise ProtocolError(
            f"The history holds a file or ProviderData that is not as {format} gives it. Pass each turn unchanged."
        ) from error
