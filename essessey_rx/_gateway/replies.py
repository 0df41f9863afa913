"""The reply to a request: its dialect, and `write_reply`."""

from typing import Any

from .._formats._base.replay import replay
from .._formats._base.reply_dialect import ReplyDialect
from .._formats.table import REPLY_DIALECTS
from .._model.events import MessageStart
from .._model.request import ModelRequest
from .._model.turn import Turn
from .._util.errors import PipelineError


def dialect_for(request: ModelRequest, *, is_whole: bool) -> ReplyDialect:
    if not isinstance(request, ModelRequest) or request.format not in REPLY_DIALECTS:
        raise PipelineError(f"A reply needs a ModelRequest whose format is one of: {', '.join(REPLY_DIALECTS)}.")
    return REPLY_DIALECTS[request.format](request, is_whole=is_whole)


def write_reply(turn: Turn, request: ModelRequest) -> dict[str, Any]:
    """The whole reply that the request's API would give for this Turn. A Turn that failed has none."""
    dialect = dialect_for(request, is_whole=True)
    if turn.error is not None:
        raise PipelineError("This Turn failed, so it is no reply. Answer with an error status.") from turn.exception
    payloads = replay(turn, dialect, MessageStart(turn.id, model=request.model or turn.model))
    return dialect.whole_reply([payload for payload in payloads if isinstance(payload, dict)])
