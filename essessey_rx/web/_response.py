"""A pipeline as a streaming HTTP response."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing, suppress
from math import inf

import anyio
from starlette.background import BackgroundTask
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message, Receive, Scope, Send

from .._engine.closing import await_shielded
from .._engine.pipeline import Source, as_pipeline
from .._formats._base.dialect import Dialect
from .._formats.table import get_dialect
from .._framing.sse import FrameSink
from .._sending.follower import Follower, get_stored_dialect
from .._sending.outbox import Outbox
from .._sending.run import Job
from .._sending.serving import finish_job, start_job
from .._sending.store_errors import ResumeGapError, ShuttingDownError, StoreError
from .._sending.watchdog import Watchdog
from .._sending.writer import OnTurn
from .._util.errors import PipelineError, require_positive
from .._util.log import log_failure

# no-transform keeps proxies from compressing, and so from holding back, the stream.
_HEADERS = {"cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}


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
            info = await follower.open()
            dialect = get_stored_dialect(info.dialect)
        except ResumeGapError as error:
            response: Response = PlainTextResponse(str(error), 404, _HEADERS)
        except StoreError as error:
            log_failure("stream could not be read", error)
            response = PlainTextResponse("The stream cannot be read now. Try again later.", 503, _HEADERS)
        else:
            if not info.exhausted:
                return await self._stream(dialect, receive, send)
            response = Response(status_code=204, headers=_HEADERS)  # which stops an EventSource from reconnecting
        await response(scope, receive, send)

    async def _stream(self, dialect: type[Dialect], receive: Receive, send: Send) -> None:
        for name, value in (_HEADERS | dialect.headers).items():
            self.headers.setdefault(name, value)
        outbox: Outbox[bytes] = Outbox(len)
        job = start_job(self._content, FrameSink(outbox.emit, outbox.drain), outbox, dialect, "SSEResponse")
        client = _Client(outbox, receive, send, self._keep_alive, self._send_timeout)
        try:
            # A disconnect and a stalled send both end as this timeout. Some servers raise OSError for the first.
            with suppress(TimeoutError, OSError):
                async with client.cancel_scope:
                    await client.stream(job, self.status_code, self.raw_headers, dialect.keep_alive)
        finally:
            # Middleware that cancels through anyio would cancel each of these waits anew.
            with anyio.CancelScope(shield=True):
                job.stop()
                await await_shielded(self._clean_up(client, job))

    async def _clean_up(self, client: "_Client", job: Job) -> None:
        await client.close()
        await finish_job(job, self._on_turn)


class _Client:
    """One HTTP connection. Run `stream` within `cancel_scope`, which expires when the client is gone or stalled."""

    def __init__(
        self, outbox: Outbox[bytes], receive: Receive, send: Send, keep_alive: float | None, send_timeout: float | None
    ) -> None:
        self.cancel_scope = asyncio.timeout(None)
        self._loop = asyncio.get_running_loop()
        self._outbox = outbox
        self._receive = receive
        self._send = send
        self._keep_alive = keep_alive or inf
        self._send_timeout = send_timeout or inf
        self._last_send_at = self._loop.time()  # when it began
        self._is_sending = True
        self._is_streaming = True
        # Not create_task, whose factory may start it at once, and so abort before `cancel_scope` is entered.
        self._disconnect_listener = asyncio.Task(self._listen_for_disconnect())

    async def stream(self, job: Job, status: int, headers: list[tuple[bytes, bytes]], keep_alive_frame: bytes) -> None:
        message: Message = {"type": "http.response.start", "status": status, "headers": headers}
        try:
            with Watchdog(self._seconds_left, self._on_time_up, min(self._keep_alive, self._send_timeout)):
                while True:
                    self._last_send_at = self._loop.time()
                    self._is_sending = True
                    await self._send(message)
                    self._is_sending = False
                    if not message.get("more_body", True):
                        return
                    body = b"".join(await self._outbox.next_batch())
                    if isinstance(job.error, ShuttingDownError):
                        return  # with no ending, so that the client reconnects to another worker for the rest
                    if not body and not job.done:
                        body = keep_alive_frame
                    message = {"type": "http.response.body", "body": body, "more_body": not job.done}
        finally:
            self._is_streaming = False

    async def close(self) -> None:
        self._disconnect_listener.cancel()
        await asyncio.wait([self._disconnect_listener])

    async def _listen_for_disconnect(self) -> None:
        with suppress(Exception):  # a connection that cannot be read is as good as gone
            while (await self._receive())["type"] != "http.disconnect":
                await asyncio.sleep(0)  # in case `receive` never waits
        self._abort()

    def _abort(self) -> None:
        if self._is_streaming and not self.cancel_scope.expired():
            self.cancel_scope.reschedule(0)

    def _seconds_left(self) -> float:
        limit = self._send_timeout if self._is_sending else self._keep_alive
        return self._last_send_at + limit - self._loop.time()

    def _on_time_up(self) -> None:
        if self._is_sending:
            self._abort()
        else:
            self._outbox.wake()  # an empty batch goes out as a keep-alive
