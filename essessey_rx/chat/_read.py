"""What a client posts, which is untrusted."""

from .._formats._base.posted_body import MAX_BODY, MAX_DEPTH, Body, BodyTooLargeError, parse_body
from .._formats.table import REQUEST_READERS
from .._model.conversation import Chat
from .._util.errors import PipelineError

_BodyTooLargeError = BodyTooLargeError  # its name in the pickles of 0.2


def read_chat(
    body: Body, dialect: str, *, allow_system: bool = False, max_body: int = MAX_BODY, max_depth: int = MAX_DEPTH
) -> Chat:
    """Read what a `vercel` or `ag-ui` client posts. Raises ProtocolError, naming the place, for a bad body."""
    if dialect not in REQUEST_READERS:
        raise PipelineError(f"read_chat() cannot read {dialect!r}. Choose one of: {', '.join(REQUEST_READERS)}.")
    return REQUEST_READERS[dialect](parse_body(body, dialect, "read_chat()", max_body, max_depth), allow_system)
