"""Our errors as HTTP responses. Each body is plain text, because `useChat` shows a failed response's body as it is."""

from collections.abc import Callable, Coroutine
from typing import Any

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from .._sending.store_errors import BEING_ANSWERED, StoreError, StreamRunningError
from .._util.errors import AccessError, ConflictError, LimitError, ProtocolError
from .._util.log import log_failure

_Handler = Callable[[Request, Any], Coroutine[Any, Any, Response]]


def _answer(status: int, sentence: str = "") -> _Handler:
    """`sentence` replaces the text of an error that is written for the programmer."""

    async def handle(request: Request, error: Exception) -> Response:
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
