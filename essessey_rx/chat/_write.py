"""A history as a provider's or a client's messages."""

from typing import Any

from .._formats._base.history import History
from .._formats._base.strict import strict_history
from .._formats.table import REQUEST_READERS, get_request_writer
from .._rules.original import with_originals
from .._util.errors import EssesseyError, PipelineError, ProtocolError


def to_messages(history: History, format: str, *, strict: bool = False) -> list[Any]:
    """Plain dicts for an SDK's `messages`, `input` or `contents`, or for a `vercel` or `ag-ui` client after a reload.

    A turn goes back to its own provider as it came. To another it goes as text, files, calls and results.
    With `strict`, it is only what every server of that format takes.
    """
    write, history = get_request_writer(format), list(history)
    if strict and format in REQUEST_READERS:
        raise PipelineError(f"strict is for a provider's format, and {format!r} is a client's. Leave it out.")
    try:
        history = history if format in REQUEST_READERS else with_originals(history)
        return write(strict_history(history) if strict else history)
    except EssesseyError:
        raise
    except (TypeError, LookupError, AttributeError, ValueError, RecursionError) as error:
        raise ProtocolError(
            f"The history holds a file or ProviderData that is not as {format} gives it. Pass each turn unchanged."
        ) from error
