"""Whether to ask a provider again, and how long to wait first."""

import random
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from inspect import isawaitable

from .._formats._base.sdk_errors import has_class, header_of, is_connection_error, is_timeout, report_of
from .._util.errors import EssesseyError, PipelineError, ProviderError, is_marked_transient

When = Callable[[Exception], bool | Awaitable[bool]] | None
MAX_WAIT = 60.0
_TRANSIENT_STATUSES = {408, 409, 424, 429, *range(500, 600)} - {501, 505}  # 424 is Bedrock's for a broken stream
_UNPAID = "insufficient_quota"  # it comes as a 429
# These come as connection errors too, or inside one.
_WRONG_SETTINGS = re.compile("UnsupportedProtocol|LocalProtocolError|InvalidURL|CertVerification|CertificateError")
_PROVIDER_SDK = re.compile(r"\A(anthropic|openai|google|botocore|ollama|litellm|langchain\w*)\.")
_MAX_CAUSES = 8


def transient(error: BaseException) -> bool:
    """Whether asking again may help, as after an overload, a rate limit, a timeout or a response that broke off.

    It knows the errors of this library, of httpx and of each provider's SDK. For any other, it is False.
    """
    if isinstance(error, BaseExceptionGroup):
        return all(map(transient, error.exceptions))
    if isinstance(error, EssesseyError) and is_marked_transient(error):
        return True
    status, said, _ = report_of(error)
    if said and said.code == _UNPAID:
        return False
    if status:
        advice = header_of(error, "x-should-retry")
        return advice == "true" or (advice != "false" and status in _TRANSIENT_STATUSES)
    if is_timeout(error) or is_connection_error(error):
        return not _has_wrong_settings(error)
    # An error in mid-stream follows a request that was accepted. LangChain's errors say for themselves.
    is_a_providers = isinstance(error, ProviderError) or has_class(error, _PROVIDER_SDK)
    return is_a_providers and bool(getattr(error, "is_retryable", said))


def _has_wrong_settings(error: BaseException) -> bool:
    chain = [error]
    while len(chain) < _MAX_CAUSES and (cause := chain[-1].__cause__ or chain[-1].__context__):
        chain.append(cause)
    return any(has_class(each, _WRONG_SETTINGS) for each in chain)


def seconds_to_wait(error: Exception, backoff: float = 0, retried: int = 0) -> float:
    """Only a wait that the provider asks for can be over `MAX_WAIT`. Jitter keeps many clients from coming at once."""
    if (asked := _retry_after(error)) is not None:
        return max(0, asked)
    return min(backoff * 2.0 ** min(retried, 32), MAX_WAIT) * random.uniform(0.75, 1)


def _retry_after(error: Exception) -> float | None:
    with suppress(ValueError):
        return float(header_of(error, "retry-after-ms") or "") / 1000
    value = report_of(error).retry_after or ""
    with suppress(ValueError):
        return float(value)
    with suppress(ValueError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return None


async def allows_retry(when: When, error: Exception) -> bool:
    result = when is None or when(error)
    return await result if isawaitable(result) else result


def last_error(errors: list[Exception]) -> Exception:
    if len(errors) > 1:
        errors[-1].add_note(f"Earlier tries failed with {', '.join(type(error).__name__ for error in errors[:-1])}.")
    return errors[-1]


def require_retry_settings(name: str, count: int, when: When) -> None:
    if not isinstance(count, int) or count < 0:
        raise PipelineError(f"{name} must be a whole number, 0 or more, not {count!r}.")
    if when is not None and (not callable(when) or isinstance(when, type)):
        raise PipelineError("when must be a function of the error, such as transient.")
