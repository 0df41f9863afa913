"""A pipeline as a streaming HTTP response."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing, suppress

import anyio
from starlette.background import BackgroundTask
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message, Receive, Scope, Send

from .._engine.closing import await_shielded
from .._engine.pipeline import Source, as_pipeline
from .._formats._base.dialect import Dialect
from .._formats.table import get_dialect
from .._framing.sse import Frames
from .._sending.run import Job
from .._sending.serving import (
    Follower,
    Outbox,
    ResumeGapError,
    ShuttingDownError,
    StoreError,
    serve,
    stored_dialect,
    wind_up,
)
from .._sending.writer import OnTurn
from .._util.errors import PipelineError, require_positive
from .._util.log import log_failure

# no-transform keeps proxies from compressing, and so from holding back, the stream.
_HEADERS = {"cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}
_NEVER = float("inf")


class SSEResponse(Response):
    """Streams a pipeline of protocol events, or `Streams.follow(...)`, which brings its own dialect.

    A comment goes out after `keep_alive` idle seconds. A client that takes nothing for `send_timeout` seconds is
    dropped. `on_turn`, plain or async, gets the Turn however the response ends.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        content: Source,
        *,
        dialect: str | type[Dialect] = "essessey",
        keep_alive: float | None = 15.0,
        send_timeout: float | None = 30.0,
        on_turn: OnTurn = None,
        status_code: int = 200,
        headers: Mapping[str, str] | None = None,
        background: BackgroundTask | None = None,
    ) -> None:
        require_positive(keep_alive=keep_alive, send_timeout=send_timeout)
        self._dialect, self._on_turn = get_dialect(dialect), on_turn
        if on_turn and isinstance(content, Follower):
            raise PipelineError("A reader of a stream has no Turn. Pass on_turn to Streams.start().")
        self._content = content if isinstance(content, Follower) else as_pipeline(content)
        self._keep_alive, self._send_timeout = keep_alive, send_timeout
        self.status_code, self.background = status_code, background
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if isinstance(self._content, Follower):
            async with aclosing(self._content):
                await self._follow(self._content, scope, receive, send)
        else:
            await self._stream(self._dialect, receive, send)
        if self.background:
            await self.background()

    async def _follow(self, follower: Follower, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            opening = await follower.open()
            dialect = stored_dialect(opening.dialect)
        except ResumeGapError as error:
            refusal: Response = PlainTextResponse(str(error), 404, _HEADERS)
        except StoreError as error:
            log_failure("stream could not be read", error)
            refusal = PlainTextResponse("The stream cannot be read now. Try again later.", 503, _HEADERS)
        else:
            if not opening.nothing_left:
                return await self._stream(dialect, receive, send)
            refusal = Response(status_code=204, headers=_HEADERS)  # which stops an EventSource from reconnecting
        await refusal(scope, receive, send)

    async def _stream(self, dialect: type[Dialect], receive: Receive, send: Send) -> None:
        for name, value in (_HEADERS | dialect.headers).items():
            self.headers.setdefault(name, value)
        outbox: Outbox[bytes] = Outbox(len)
        job = serve(self._content, Frames(outbox.emit, outbox.drain), outbox, dialect, "SSEResponse")
        client = _Client(outbox, receive, send, self._keep_alive, self._send_timeout)
        try:
            # A hang-up and a stalled send both end as this timeout. Some servers raise OSError for the first.
            with suppress(TimeoutError, OSError):
                async with client.deadline:
                    await client.stream(job, self.status_code, self.raw_headers, dialect.keep_alive)
        finally:
            # Middleware that cancels through anyio would cancel each of these waits anew.
            with anyio.CancelScope(shield=True):
                job.stop()
                await await_shielded(self._clean_up(client, job))

    async def _clean_up(self, client: "_Client", job: Job) -> None:
        await client.close()
        await wind_up(job, self._on_turn)


class _Client:
    """One connection. A single lazy timer serves both time limits, so that an event costs none."""

    def __init__(
        self, outbox: Outbox[bytes], receive: Receive, send: Send, keep_alive: float | None, send_timeout: float | None
    ) -> None:
        self._loop, self._outbox, self._receive, self._send = asyncio.get_running_loop(), outbox, receive, send
        self._keep_alive, self._send_timeout = keep_alive or _NEVER, send_timeout or _NEVER
        self.deadline = asyncio.timeout(None)
        self._since, self._sending, self._streaming = self._loop.time(), True, True
        self._timer = self._loop.call_later(min(self._keep_alive, self._send_timeout), self._check)
        # Not create_task, whose factory may start it at once, and so drop the client before `deadline` is entered.
        self._listener = asyncio.Task(self._listen())

    async def stream(self, job: Job, status: int, headers: list[tuple[bytes, bytes]], comment: bytes) -> None:
        message: Message = {"type": "http.response.start", "status": status, "headers": headers}
        try:
            while True:
                self._since, self._sending = self._loop.time(), True
                await self._send(message)
                self._sending = False
                if not message.get("more_body", True):
                    return
                body = b"".join(await self._outbox.take()) or (b"" if job.done else comment)
                if isinstance(job.error, ShuttingDownError):
                    return  # cut, with no ending, so that the client comes back to another worker for the rest
                message = {"type": "http.response.body", "body": body, "more_body": not job.done}
        finally:
            self._streaming = False

    async def close(self) -> None:
        self._timer.cancel()
        self._listener.cancel()
        await asyncio.wait([self._listener])

    async def _listen(self) -> None:
        with suppress(Exception):  # a connection that cannot be read is as good as gone
            while (await self._receive())["type"] != "http.disconnect":
                await asyncio.sleep(0)
        self._drop()

    def _drop(self) -> None:
        if self._streaming and not self.deadline.expired():
            self.deadline.reschedule(0)

    def _check(self) -> None:
        left = self._since + (self._send_timeout if self._sending else self._keep_alive) - self._loop.time()
        if left <= 0:
            (self._drop if self._sending else self._outbox.wake)()
        longest = min(self._keep_alive, self._send_timeout)
        self._timer = self._loop.call_later(min(left, longest) if left > 0 else longest, self._check)
