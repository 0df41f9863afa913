"""Reads the errors of SDKs and HTTP clients, and our own. It knows them by their shapes, and imports none of them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ..._util.errors import ProviderError
from ..._util.json import loads
from .provider_errors import find_error, possible_error

_HEADER_VALUE = re.compile(r"[\w ,:.]{1,40}", re.ASCII)
# These match the names of an error's classes, each with its module.
_TIMEOUT = re.compile("Timeout")
_CONNECTION = re.compile(
    r"TransportError|Connect|ClientPayloadError|ResponseStreamingError|ChunkedEncodingError|IncompleteRead"
    r"|urllib3\S*\.ProtocolError"
)


class ErrorReport(NamedTuple):
    status: int | None  # the response's, or the one that an error in mid-stream stands for
    said: ProviderError | None  # what the provider said
    retry_after: str | None  # as the header of that name has it


def report_of(error: BaseException) -> ErrorReport:
    said = _what_was_said(error)
    waits = header_of(error, "retry-after"), *(getattr(each, "retry_after", None) for each in (error, said))
    wait = next((each for each in waits if isinstance(each, str) and _HEADER_VALUE.fullmatch(each)), None)
    return ErrorReport(_status_of(error) or (said.status if said else None), said, wait)


def header_of(error: BaseException, name: str) -> str | None:
    response = _response_of(error)
    is_dict = isinstance(response, Mapping)
    found = [response.get("ResponseMetadata", {}).get("HTTPHeaders") if is_dict else getattr(response, "headers", None)]
    found += [getattr(error, attribute, None) for attribute in ("retry_headers", "litellm_response_headers")]
    return next((headers[name] for headers in found if isinstance(headers, Mapping) and name in headers), None)


def is_timeout(error: BaseException) -> bool:
    return has_class(error, _TIMEOUT)


def is_connection_error(error: BaseException) -> bool:
    return has_class(error, _CONNECTION)


def has_class(error: BaseException, name: re.Pattern[str]) -> bool:
    return any(name.search(f"{each.__module__}.{each.__name__}") for each in type(error).__mro__)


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
    if isinstance(response, Mapping) and isinstance(fields := response.get("Error"), Mapping):
        found.append({"code": fields.get("Code"), **fields})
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
