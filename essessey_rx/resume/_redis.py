"""Streams on Redis, shared by all workers."""

import asyncio
from contextlib import AbstractAsyncContextManager
from hashlib import sha256
from math import ceil
from typing import TYPE_CHECKING, Any

from .._errors import PipelineError, needs_extra, require_positive
from .._events import Event
from .._runs.serving import ResumeGapError, StoreError
from . import _scripts
from ._listener import Listener, cancellable, text
from ._store import MAX_BYTES, PAGE, RETENTION, Page, Receipt, Topic, Wake

if TYPE_CHECKING:
    from redis.asyncio import Redis

_CONNECTIONS = 8  # for commands, however many read


class RedisStore:
    """Keeps a stream for `retention` seconds after its end, and at most its last `max_bytes` of payload.

    It never closes `client`.
    """

    def __init__(
        self, client: "Redis", *, prefix: str = "essessey", retention: float = RETENTION, max_bytes: int = MAX_BYTES
    ) -> None:
        with needs_extra("redis"):
            from redis import RedisError
            from redis.asyncio import Redis
        if not isinstance(client, Redis):
            raise PipelineError(f"RedisStore needs a redis.asyncio.Redis, not {type(client).__qualname__}.")
        require_positive(retention=retention, max_bytes=max_bytes)
        self._prefix, self._retention, self._max_bytes = prefix, _ms(retention), max_bytes
        self._failures = RedisError, OSError
        self._slots, self._listener = asyncio.Semaphore(_CONNECTIONS), Listener(client)
        sources = _scripts.CREATE, _scripts.APPEND, _scripts.READ, _scripts.STOP
        self._scripts = {source: client.register_script(source) for source in sources}

    async def _create(self, id: str, run: str, dialect: str, lease: float) -> bool:
        return bool(await self._run(_scripts.CREATE, id, run, dialect, _ms(lease), self._retention))

    async def _append(
        self, id: str, run: str, after: int, events: list[Event], last: bool, lease: float
    ) -> Receipt | None:
        settings = run, after, 0 if last else _ms(lease), self._retention, self._max_bytes, self._name(id, "events")
        fields = [field for event in events for field in (event.event, event.data)]
        reply = await self._run(_scripts.APPEND, id, *settings, *fields)
        return Receipt(bool(int(reply[0])), reply[1] / 1000) if reply else None

    async def _read(self, id: str, after: int) -> Page | None:
        if not (reply := await self._run(_scripts.READ, id, after + 1, PAGE)):
            return None
        run, dialect, state, trimmed, total = map(text, reply[:5])
        events = [
            Event(text(name), data if isinstance(data, bytes) else data.encode())
            for name, data in zip(reply[5::2], reply[6::2], strict=True)
        ]
        return Page(run, dialect, state, int(trimmed), int(total), events if after >= int(trimmed) else [])

    async def _request_stop(self, id: str) -> str | None:
        run = await self._run(_scripts.STOP, id, self._name(id, "stop"))
        return text(run) if run else None

    def _watch(self, id: str, topic: Topic, wake: Wake) -> AbstractAsyncContextManager[None]:
        return self._listener.watching(self._name(id, topic), wake)

    def _name(self, id: str, part: str) -> str:
        # Hashed, so that any string is safe, and so that reading the keys gives nobody the capability.
        return f"{self._prefix}:{{{sha256(id.encode(errors='surrogatepass')).hexdigest()}}}:{part}"

    async def _run(self, script: str, id: str, *args: Any) -> Any:
        keys = [self._name(id, "meta"), self._name(id, "events")]
        try:
            async with self._slots:
                return await cancellable(self._scripts[script](keys, args))
        except self._failures as error:
            if "UNKNOWN_FORMAT" in str(error):
                raise ResumeGapError("A later release stored this stream. Upgrade essessey-rx to use it.") from None
            raise StoreError(
                f"Redis failed with {type(error).__name__}. Check the server and the client's settings."
            ) from error


def _ms(seconds: float) -> int:
    return ceil(seconds * 1000)
