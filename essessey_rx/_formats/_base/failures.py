"""What a gateway tells its client of a failure."""

import re
from typing import NamedTuple

from ..._model.events import FAILED
from ..._util.errors import LimitError, ProtocolError, ProviderError
from .sdk_errors import is_connection_error, is_timeout, report_of

_REQUESTS_FAULTS = (400, 404, 413, 422, 429)
_MAX_MESSAGE = 4096
_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)
_TOO_LONG = re.compile(
    r"(prompt|input) is too long|context[_ ](length|window)|exceed.{0,30}context.size|token count.{0,30}exceeds"
    r"|maximum prompt length",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"(incorrect|invalid|expired) api.?key|api.?key (is )?(not valid|invalid|expired)", re.IGNORECASE)
_NOT_THE_PROVIDERS = re.compile(r"\A\s*<|[?&]\w*key=", re.IGNORECASE)  # a web server's page, which may quote our URL


class Failure(NamedTuple):
    status: int = 500
    message: str = FAILED
    code: str | None = None
    retry_after: str | None = None
    is_final: bool = False  # the status invites a retry, which cannot help

    @property
    def is_too_long(self) -> bool:
        """Agents shorten their history on this, and each knows it only in its own API's words."""
        return self.status in (400, 413, 422) and bool(_TOO_LONG.search(f"{self.code} {self.message}"))

    @property
    def headers(self) -> dict[str, str]:
        waiting = {"retry-after": self.retry_after} if self.retry_after else {}
        return waiting | ({"x-should-retry": "false"} if self.is_final else {})


def failure_of(error: BaseException) -> Failure:
    """Only what the request did wrong keeps its words. Any other text may hold the gateway's secrets."""
    if isinstance(error, ProtocolError) and error.client_format:
        return Failure(413 if isinstance(error, LimitError) else 400, str(error))
    status, said, wait = report_of(error)
    if status == 400 and said and _BAD_KEY.search(said.detail):  # some providers say it so
        status = 401
    if status in _REQUESTS_FAULTS:
        message = said.detail if said else str(error) if isinstance(error, ProviderError) else FAILED
        message = FAILED if _NOT_THE_PROVIDERS.search(message) else message
        code = (said and said.code) or getattr(error, "code", None)
        return Failure(
            status, message[:_MAX_MESSAGE], code if isinstance(code, str) and _CODE.fullmatch(code) else None, wait
        )
    if status in (401, 402, 403):
        return Failure(502, "The provider refused the gateway's own account.", is_final=True)
    if status:
        return Failure(status if status >= 500 or status in (408, 409) else 502, retry_after=wait)
    if is_timeout(error):
        return Failure(504, "The provider did not answer in time.")
    return Failure(
        502 if said or isinstance(error, ProviderError | ProtocolError) or is_connection_error(error) else 500
    )
