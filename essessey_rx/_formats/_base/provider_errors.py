"""The errors that providers report, in the many shapes that they give them."""

import re
from collections.abc import Mapping
from math import ceil
from typing import Any

from ..._util.errors import ProviderError, mark_transient
from .fields import Fields, as_plain

# An error in mid-stream has no HTTP status of its own. These are the statuses that providers document for each code.
_STATUSES: dict[str | None, int] = {
    **dict.fromkeys(["invalid_request_error", "context_length_exceeded", "invalid_prompt", "cyber_policy"], 400),
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    **dict.fromkeys(["rate_limit_error", "rate_limit_exceeded", "insufficient_quota"], 429),
    **dict.fromkeys(["api_error", "server_error"], 500),
    "overloaded_error": 529,
    "validationException": 400,
    "modelTimeoutException": 408,
    "modelStreamErrorException": 424,
    "throttlingException": 429,
    "internalServerException": 500,
    "serviceUnavailableException": 503,
}
_ERROR_FIELDS = frozenset({"message", "detail", "errors", "code", "status", "status_code", "title", "request_id"})
_STATUS_FIELDS = ("status", "status_code", "statusCode", "raw_status_code")
_MESSAGE_FIELDS = ("message", "Message", "msg")
_BODY_FIELDS = {*_ERROR_FIELDS, *_STATUS_FIELDS, *_MESSAGE_FIELDS, "type", "__type", "param", "requestId", "success"}


def find_error(item: Fields) -> ProviderError | None:
    if error := item.get("error"):
        # Web frameworks give the status's name as `error`, and the cause beside it.
        if isinstance(error, str) and item.keys() & _STATUS_FIELDS and isinstance(item.get("message"), str):
            error = f"{error}: {item['message']}"
        found = reported_error(error)
        found.status = found.status or _status_in(item, _STATUS_FIELDS, lowest=400)
        return found
    if item.get("type") in ("error", "response.error") or item.get("object") == "error":
        return reported_error(item)
    if item.keys() <= _ERROR_FIELDS:  # a gateway's or a web framework's error, which has no `error` key or type
        if cause := item.get("errors") or item.get("detail"):
            return reported_error({**item, "message": cause})
        if item.get("message") and ((found := reported_error(item)).status or 0) >= 400:
            return found
    return None


def possible_error(item: Fields, *, is_foreign: bool) -> ProviderError | None:
    """An item that is only a message may be an error's whole body, or a gateway's note of progress.

    One that `is_foreign` to the format may have any other fields.
    """
    message = next((item[name] for name in _MESSAGE_FIELDS if isinstance(item.get(name), str)), "")
    is_body = is_foreign or item.keys() <= _BODY_FIELDS
    if message and (is_body or _status_in(item, ("code", *_STATUS_FIELDS), lowest=400)):
        return reported_error({**item, "message": message})
    return None


def _status_in(fields: Fields, names: tuple[str, ...], lowest: int = 100) -> int | None:
    labels = (str(fields.get(name)) for name in names)
    return next(
        (int(label) for label in labels if re.fullmatch("[1-5][0-9][0-9]", label) and int(label) >= lowest), None
    )


def reported_error(error: Any) -> ProviderError:
    error = as_plain(error)
    details = error if isinstance(error, Mapping) else {}
    labels = [details.get(name) for name in ("code", "status", "status_code", "type")]
    code = next(
        (label for label in labels if isinstance(label, str) and label not in ("", "error") and not label.isdigit()),
        None,
    )
    documented = _STATUSES.get(code and code[0].lower() + code[1:])  # AWS spells its codes both ways
    status = _status_in(details, ("code", *_STATUS_FIELDS, "type")) or documented
    detail = str(details.get("message") or error)
    reported = ProviderError(f"The provider reported an error: {detail}", status=status, code=code)
    reported.detail, reported.retry_after = detail, _retry_delay(details.get("details"))
    return reported


def _retry_delay(details: object) -> str | None:
    """Google says how long to wait in the body, as in "17.2s", and not in a header."""
    found = re.search(r"'retryDelay': '([0-9]{1,9}(\.[0-9]+)?)s'", str(details))
    return str(ceil(float(found[1]))) if found else None


def unfinished_error(message: str, code: str | None = None) -> ProviderError:
    return mark_transient(ProviderError(message, code=code))


def finish_reason_error(reason: str) -> ProviderError:
    return unfinished_error(
        f"The provider gave up, with the finish reason {reason}. Ask again.", code=reason.partition(" ")[0]
    )


def second_message_error() -> ProviderError:
    return unfinished_error(
        "A second message began before the first had finished, as when a proxy retries in mid-stream. Ask again."
    )


def unfinished_choice_error(what: str) -> ProviderError:
    return ProviderError(
        f"Only the {what} with index 0 is read, and the stream has others but does not finish that one. "
        f"Ask for one {what}, and check that the server numbers it 0."
    )
