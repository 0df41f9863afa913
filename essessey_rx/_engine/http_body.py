"""An HTTP response as a source of its bytes: httpx's, or the one inside an SDK's `with_streaming_response`."""

from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

from .._util.errors import ProviderError

_MOST_OF_AN_ERROR = 4096


class _Body:
    def __init__(self, response: Any) -> None:
        self.response = response

    def _refusal(self, start: bytes) -> ProviderError:
        status, said = self.response.status_code, " ".join(start.decode(errors="replace").split())
        return ProviderError(f"The provider answered with status {status}: {said or 'no reason given'}", status=status)


class _SyncBody(_Body):
    def __iter__(self) -> Iterator[bytes]:
        if self.response.is_success:
            return self.response.iter_bytes()  # type: ignore[no-any-return]
        return self._fail()

    def _fail(self) -> Iterator[bytes]:
        yield from ()
        raise self._refusal(next(self.response.iter_bytes(_MOST_OF_AN_ERROR), b""))

    def close(self) -> None:
        self.response.close()


class _AsyncBody(_Body):
    def __aiter__(self) -> AsyncIterator[bytes]:
        return self.response.aiter_bytes() if self.response.is_success else self._fail()

    async def _fail(self) -> AsyncIterator[bytes]:
        pieces = self.response.aiter_bytes(_MOST_OF_AN_ERROR)
        start = await anext(pieces, b"")
        await pieces.aclose()
        raise self._refusal(start)
        yield

    async def aclose(self) -> None:
        await self.response.aclose()


def body_of(source: Any) -> _Body | None:
    response = getattr(source, "http_response", source)
    if not (hasattr(response, "aiter_bytes") and hasattr(response, "is_success")):
        return None
    return (_SyncBody if isinstance(response.stream, Iterable) else _AsyncBody)(response)
