"""`respond`: a model's answer as the HTTP response that a gateway's client has asked for.

The wait for the first content is in the response, and not in `respond` itself. Only a response is given the connection,
and so only there can a client that hangs up be noticed.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .._engine.pipeline import Source, as_pipeline
from .._formats._base.failures import Failure, failure_of
from .._formats._base.replay import payloads_of
from .._formats._base.reply_dialect import ReplyDialect
from .._formats.table import REPLY_DIALECTS
from .._framing.sse import FrameSink
from .._gateway.replies import dialect_for
from .._model.request import ModelRequest
from .._operators.message import relaying_message
from .._operators.tools import blocks
from .._sending.outbox import Outbox
from .._sending.run import Job
from .._sending.serving import start_job
from .._sending.sinks import MemorySink
from .._sending.writer import OnTurn
from .._util.errors import ProtocolError, require_positive
from .._util.json import dumps
from ._client import STREAM_HEADERS, Client

_JSON = "application/json"


async def respond(
    request: ModelRequest,
    source: Source,
    *,
    keep_alive: float | None = 15.0,
    send_timeout: float | None = 30.0,
    on_turn: OnTurn = None,
) -> Response:
    """Answer in the request's format, streamed or whole as it asks. `source` gives chunks.

    The status is sent with the first content, so that an early failure has its own. After `keep_alive` seconds of
    silence it is 200, and keep-alives follow. `send_timeout` and `on_turn` are as for SSEResponse.
    """
    require_positive(keep_alive=keep_alive, send_timeout=send_timeout)
    return _ModelResponse(request, source, keep_alive, send_timeout, on_turn)


def error_response(failure: Failure, format: str) -> Response:
    return Response(dumps(REPLY_DIALECTS[format].error_body(failure)), failure.status, failure.headers, _JSON)


class _ModelResponse(Response):
    def __init__(
        self,
        request: ModelRequest,
        source: Source,
        keep_alive: float | None,
        send_timeout: float | None,
        on_turn: OnTurn,
    ) -> None:
        self._dialect = dialect_for(request, is_whole=not getattr(request, "stream", False))
        self._request, self._source = request, as_pipeline(source)
        self._keep_alive, self._send_timeout, self._on_turn = keep_alive, send_timeout, on_turn
        self.status_code, self.background = 200, None
        self.init_headers({"content-type": "text/event-stream; charset=utf-8" if request.stream else _JSON})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        outbox: Outbox[bytes] = Outbox(len)
        memory, dialect = MemorySink(), self._dialect
        sink = FrameSink(outbox.emit, outbox.drain) if self._request.stream else memory
        pipeline = self._source | blocks() | relaying_message(self._request.model, partial(_note_failure, dialect))
        job = start_job(pipeline, sink, outbox, dialect, "respond()")
        job.when_done(partial(_fail_with_the_client, job, dialect))
        if not self._request.stream:
            job.when_done(partial(self._emit_whole_reply, job, memory, outbox))
        client = Client(outbox, receive, send, self._keep_alive, self._send_timeout)
        await client.serve(job, partial(self._answer, job, outbox, client, scope, receive, send), self._on_turn)
        if self.background:
            await self.background()

    def _emit_whole_reply(self, job: Job, memory: MemorySink, outbox: Outbox[bytes]) -> None:
        if job.turn.error is None:
            outbox.emit(dumps(self._dialect.whole_reply(payloads_of(memory.events))))

    async def _answer(
        self, job: Job, outbox: Outbox[bytes], client: Client, scope: Scope, receive: Receive, send: Send
    ) -> None:
        is_stream, dialect = self._request.stream, self._dialect
        await self._wait(outbox, lambda: job.done or (is_stream and dialect.has_content))
        failure = job.error and failure_of(job.error)
        if failure and not (
            is_stream and (dialect.has_content or dialect.streams_early(failure, Headers(scope=scope)))
        ):
            response = error_response(failure, self._request.format)
            self.status_code = response.status_code
            response.raw_headers += [each for each in self.raw_headers if each[0] != b"content-type"]
            await response(scope, receive, send)
            return
        for name, value in STREAM_HEADERS.items():
            self.headers.setdefault(name, value)
        # White space may come ahead of JSON. If a whole reply then fails, only a broken connection can say so.
        keep_alive = dialect.keep_alive if is_stream else b" "
        await client.stream(
            job, self.status_code, self.raw_headers, keep_alive, lambda: not is_stream and bool(job.error)
        )

    async def _wait(self, outbox: Outbox[bytes], is_ready: Callable[[], bool]) -> None:
        """What it takes from the outbox meanwhile, it puts back."""
        taken: list[bytes] = []
        with suppress(TimeoutError):
            async with asyncio.timeout(self._keep_alive):
                while not is_ready():
                    taken += await outbox.next_batch()
        outbox.put_back(taken)


def _note_failure(dialect: ReplyDialect, error: Exception) -> str:
    dialect.failure = failure_of(error)
    return dialect.failure.message


def _fail_with_the_client(job: Job, dialect: ReplyDialect) -> None:
    """A dialect may turn a good ending into an error. The Turn and the log must then say so too."""
    if dialect.failure and job.error is None:
        job.abort(ProtocolError(dialect.failure.message))
