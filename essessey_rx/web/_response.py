"""A pipeline as a streaming HTTP response."""

from collections.abc import Mapping
from contextlib import aclosing
from functools import partial

from starlette.background import BackgroundTask
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from .._engine.pipeline import Source, as_pipeline
from .._formats._base.dialect import Dialect
from .._formats.table import get_dialect
from .._framing.sse import FrameSink
from .._sending.follower import Follower, get_stored_dialect
from .._sending.outbox import Outbox
from .._sending.serving import start_job
from .._sending.store_errors import ResumeGapError, ShuttingDownError, StoreError
from .._sending.writer import OnTurn
from .._util.errors import PipelineError, require_positive
from .._util.log import log_failure
from ._client import STREAM_HEADERS, Client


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
            response: Response = PlainTextResponse(str(error), 404, STREAM_HEADERS)
        except StoreError as error:
            log_failure("stream could not be read", error)
            response = PlainTextResponse("The stream cannot be read now. Try again later.", 503, STREAM_HEADERS)
        else:
            if not info.exhausted:
                return await self._stream(dialect, receive, send)
            response = Response(status_code=204, headers=STREAM_HEADERS)  # which stops an EventSource from reconnecting
        await response(scope, receive, send)

    async def _stream(self, dialect: type[Dialect], receive: Receive, send: Send) -> None:
        for name, value in (STREAM_HEADERS | dialect.headers).items():
            self.headers.setdefault(name, value)
        outbox: Outbox[bytes] = Outbox(len)
        job = start_job(self._content, FrameSink(outbox.emit, outbox.drain), outbox, dialect, "SSEResponse")
        client = Client(outbox, receive, send, self._keep_alive, self._send_timeout)

        def is_cut() -> bool:
            """With no ending, the client reconnects to another worker for the rest."""
            return isinstance(job.error, ShuttingDownError)

        answer = partial(client.stream, job, self.status_code, self.raw_headers, dialect.keep_alive, is_cut)
        await client.serve(job, answer, self._on_turn)
