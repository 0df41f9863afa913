"""One HTTP connection that a job's output goes to."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf

import anyio
from starlette.types import Message, Receive, Send

from .._engine.closing import await_shielded
from .._sending.outbox import Outbox
from .._sending.run import Job
from .._sending.serving import finish_job
from .._sending.watchdog import Watchdog
from .._sending.writer import OnTurn

# no-transform keeps proxies from compressing, and so from holding back, the stream.
STREAM_HEADERS = {"cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}


class Client:
    def __init__(
        self, outbox: Outbox[bytes], receive: Receive, send: Send, keep_alive: float | None, send_timeout: float | None
    ) -> None:
        self._cancel_scope = asyncio.timeout(None)  # it expires when the client is gone or stalled
        self._loop = asyncio.get_running_loop()
        self._outbox = outbox
        self._receive = receive
        self._send = send
        self._keep_alive = keep_alive or inf
        self._send_timeout = send_timeout or inf
        self._last_send_at = self._loop.time()  # when it began
        self._is_sending = True
        self._is_streaming = True

    async def serve(self, job: Job, answer: Callable[[], Awaitable[None]], on_turn: OnTurn) -> None:
        """Run `answer` until it returns or the client is gone. Then end the job."""
        # Not create_task, whose factory may start it at once, and so abort before the scope is entered.
        listener = asyncio.Task(self._listen_for_disconnect())
        try:
            # A disconnect and a stalled send both end as this timeout. Some servers raise OSError for the first.
            with suppress(TimeoutError, OSError):
                async with self._cancel_scope:
                    await answer()
        finally:
            self._is_streaming = False
            # Middleware that cancels through anyio would cancel each of these waits anew.
            with anyio.CancelScope(shield=True):
                job.stop()
                await await_shielded(self._clean_up(listener, job, on_turn))

    async def _clean_up(self, listener: asyncio.Task[None], job: Job, on_turn: OnTurn) -> None:
        listener.cancel()
        await asyncio.wait([listener])
        await finish_job(job, on_turn)

    async def stream(
        self, job: Job, status: int, headers: list[tuple[bytes, bytes]], keep_alive: bytes, is_cut: Callable[[], bool]
    ) -> None:
        """Once `is_cut`, the response is left with no ending."""
        message: Message = {"type": "http.response.start", "status": status, "headers": headers}
        with Watchdog(self._seconds_left, self._on_time_up, min(self._keep_alive, self._send_timeout)):
            while True:
                self._last_send_at = self._loop.time()
                self._is_sending = True
                await self._send(message)
                self._is_sending = False
                if not message.get("more_body", True):
                    return
                body = b"".join(await self._outbox.next_batch())
                if is_cut():
                    return
                if not body and not job.done:
                    body = keep_alive
                message = {"type": "http.response.body", "body": body, "more_body": not job.done}

    async def _listen_for_disconnect(self) -> None:
        with suppress(Exception):  # a connection that cannot be read is as good as gone
            while (await self._receive())["type"] != "http.disconnect":
                await asyncio.sleep(0)  # in case `receive` never waits
        self._abort()

    def _abort(self) -> None:
        if self._is_streaming and not self._cancel_scope.expired():
            self._cancel_scope.reschedule(0)

    def _seconds_left(self) -> float:
        limit = self._send_timeout if self._is_sending else self._keep_alive
        return self._last_send_at + limit - self._loop.time()

    def _on_time_up(self) -> None:
        if self._is_sending:
            self._abort()
        else:
            self._outbox.wake()  # an empty batch goes out as a keep-alive
