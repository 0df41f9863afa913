"""What a gateway tells its client of a failure. It knows the SDKs' errors by their shapes, and imports none of them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ..._model.events import FAILED
from ..._util.errors import LimitError, ProtocolError, ProviderError
from ..._util.json import loads
from .provider_errors import find_error, possible_error

_REQUESTS_FAULTS = (400, 404, 413, 422, 429)
_MAX_MESSAGE = 4096
_HEADER_VALUE = re.compile(r"[\w ,:.]{1,40}", re.ASCII)
_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)
_TOO_LONG = re.compile(
    r"(prompt|input) is too long|context[_ ](length|window)|exceed.{0,30}context.size|token count.{0,30}exceeds"
    r"|maximum prompt length",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"(incorrect|invalid|expired) api.?key|api.?key (is )?(not valid|invalid|expired)", re.IGNORECASE)
_NOT_THE_PROVIDERS = re.compile(r"\A\s*<|[?&]\w*key=", re.IGNORECASE)  # a web server's page, which may quote our URL
_UNREACHABLE = re.compile("TransportError|Connect|ClientPayloadError|ResponseStreamingError")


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
    said = _what_was_said(error)
    status = _status_of(error) or (said.status if said else None)
    wait = _retry_after(error)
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
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    if "Timeout" in kinds:
        return Failure(504, "The provider did not answer in time.")
    return Failure(
        502 if said or isinstance(error, ProviderError | ProtocolError) or _UNREACHABLE.search(kinds) else 500
    )


def _response_of(error: BaseException) -> Any:
    """boto3's is a dict."""
    return getattr(error, "response", None)


def _status_of(error: BaseException) -> int | None:
    """An error in mid-stream comes with the stream's own status, which says nothing."""
    response = _response_of(error)
    found = [getattr(error, name, None) for name in ("status", "status_code", "code")]
    found.append(getattr(response, "status_code", None))
    if isinstance(response, Mapping):
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return next((each for each in found if isinstance(each, int) and 300 <= each < 600), None)


def _what_was_said(error: BaseException) -> ProviderError | None:
    response = _response_of(error)
    found = [getattr(error, name, None) for name in ("body", "details", "detail", "error")]
    found.append(response.get("Error") if isinstance(response, Mapping) else None)
    with suppress(Exception):  # httpx has the text only of a response that has been read
        found.append(response.text)
    body = next((each for each in found if each and isinstance(each, str | Mapping)), None)
    if isinstance(body, str):
        with suppress(ValueError):
            body = loads(body)
    if isinstance(body, list) and body:  # as Google's compatible endpoint gives it
        body = body[0]
    if isinstance(body, Mapping) and (said := find_error(body) or possible_error(body, is_foreign=True)):
        return said
    return find_error({"error": str(body)}) if body else None


def _retry_after(error: BaseException) -> str | None:
    response = _response_of(error)
    is_dict = isinstance(response, Mapping)
    headers = response.get("ResponseMetadata", {}).get("HTTPHeaders") if is_dict else getattr(response, "headers", None)
    value = headers.get("retry-after") if isinstance(headers, Mapping) else getattr(error, "retry_after", None)
    return value if isinstance(value, str) and _HEADER_VALUE.fullmatch(value) else None
