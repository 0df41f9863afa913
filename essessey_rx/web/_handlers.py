"""Our errors as HTTP responses.

A body is plain text, because `useChat` shows it as it is. A gateway's client gets its own API's error instead.
"""

from collections.abc import Callable, Coroutine
from typing import Any

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from .._formats._base.failures import failure_of
from .._formats.table import REPLY_DIALECTS
from .._sending.store_errors import BEING_ANSWERED, StoreError, StreamRunningError
from .._util.errors import AccessError, ConflictError, LimitError, ProtocolError
from .._util.log import log_failure
from ._respond import error_response

_Handler = Callable[[Request, Any], Coroutine[Any, Any, Response]]


def _answer(status: int, sentence: str = "") -> _Handler:
    """`sentence` replaces the text of an error that is written for the programmer."""

    async def handle(request: Request, error: Exception) -> Response:
        if isinstance(error, ProtocolError) and error.client_format in REPLY_DIALECTS:
            return error_response(failure_of(error), error.client_format)
        if status >= 500:
            log_failure("request failed", error.__cause__ or error)
        return PlainTextResponse(sentence or str(error), status)

    return handle


EXCEPTION_HANDLERS: dict[int | type[Exception], _Handler] = {
    ProtocolError: _answer(400),
    AccessError: _answer(403),
    ConflictError: _answer(409),
    StreamRunningError: _answer(409, BEING_ANSWERED),
    LimitError: _answer(413, "This is too large to send. Shorten it, or begin a new chat."),
    StoreError: _answer(503, "The chat is not available just now. Try again in a moment."),
}
