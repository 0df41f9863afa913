"""Makes an HTTP response a source of its bytes. It may be httpx's, or the one in an SDK's `with_streaming_response`.

A response with an error status gives no bytes. Its first read raises a ProviderError that quotes the start of the body.
"""

from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

from .._util.errors import ProviderError

_MAX_ERROR_BYTES = 4096


class _Body:
    def __init__(self, response: Any) -> None:
        self.response = response

    def _status_error(self, start: bytes) -> ProviderError:
        status, reason = self.response.status_code, " ".join(start.decode(errors="replace").split())
        message = f"The provider answered with status {status}: {reason or 'no reason given'}"
        error = ProviderError(message, status=status)
        error.detail, error.retry_after = start.decode(errors="replace"), self.response.headers.get("retry-after")
        error.retry_headers = {name: value for name, value in self.response.headers.items() if "retry" in name}
        return error


class _SyncBody(_Body):
    def __iter__(self) -> Iterator[bytes]:
        if self.response.is_success:
            return self.response.iter_bytes()  # type: ignore[no-any-return]
        return self._fail()

    def _fail(self) -> Iterator[bytes]:
        yield from ()  # a generator, so that the error comes at the first read
        raise self._status_error(next(self.response.iter_bytes(_MAX_ERROR_BYTES), b""))

    def close(self) -> None:
        self.response.close()


class _AsyncBody(_Body):
    def __aiter__(self) -> AsyncIterator[bytes]:
        return self.response.aiter_bytes() if self.response.is_success else self._fail()

    async def _fail(self) -> AsyncIterator[bytes]:
        chunks = self.response.aiter_bytes(_MAX_ERROR_BYTES)
        start = await anext(chunks, b"")
        await chunks.aclose()
        raise self._status_error(start)
        yield  # makes this a generator

    async def aclose(self) -> None:
        await self.response.aclose()


def body_of(source: Any) -> _Body | None:
    """None if the source is not an HTTP response."""
    response = getattr(source, "http_response", source)
    if not (hasattr(response, "aiter_bytes") and hasattr(response, "is_success")):
        return None
    return (_SyncBody if isinstance(response.stream, Iterable) else _AsyncBody)(response)
