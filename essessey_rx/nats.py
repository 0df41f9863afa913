"""Events as NATS messages."""

import asyncio
import re
from contextlib import suppress
from time import monotonic

from ._framing.sse import one_line
from ._model.events import UNNAMED, Event
from ._sending.serving import cancellable
from ._sending.sinks import MAX_BUFFER, FlushingSink, MessageSink
from ._util.errors import EssesseyError, LimitError, PipelineError, ProtocolError, needs_extra

with needs_extra("nats"):
    from nats.aio.client import Client

__all__ = ["NatsSink"]

_PREFIX = re.compile(r"[^\s.*>]+(\.[^\s.*>]+)*")
_UNSAFE = re.compile(rb"[^\w-]")
_ID_HEADER = len("NATS/1.0\r\nEvent-Id: \r\n\r\n")
_MOST_UNCONFIRMED = 64 * 1024  # bytes that a run may be ahead of the server
_CONFIRM_WITHIN = 0.5  # seconds, so that a reconnect in a pause finds nothing in doubt
_RECONNECT_WAIT = 10.0
_Message = tuple[str, bytes, dict[str, str] | None]


class _TooLargeError(LimitError, ProtocolError):
    """As a ProtocolError it refuses one event and leaves the sink whole, so the stream still gets its ending."""


class NatsSink(MessageSink[_Message], FlushingSink):
    """Publishes each payload on `PREFIX.EVENT_NAME`, with its id in the header `Event-Id`. It never closes `client`."""

    def __init__(self, client: Client, prefix: str, *, max_buffer: int = MAX_BUFFER) -> None:
        MessageSink.__init__(self, max_buffer)
        FlushingSink.__init__(self, self._publish)
        if not (_PREFIX.fullmatch(prefix) and prefix.isprintable()):
            raise PipelineError("The prefix is not a NATS subject. Use words joined by dots, with no space, * or >.")
        self._client, self._prefix = client, prefix
        self._published = self._confirmed = 0
        self._reconnects = 0  # the client's count of them, on the connection that took the unconfirmed events
        self._old_error = client.last_error
        self._timer: asyncio.TimerHandle | None = None
        self._asking: asyncio.Task[None] | None = None  # the loop holds tasks only weakly

    def _encode(self, event: Event) -> _Message:
        headers = None if event.id is None else {"Event-Id": one_line("id", event.id)}
        # The client counts only the payload. The server counts the header too, and hangs up.
        size = len(event.data) + (0 if event.id is None else _ID_HEADER + len(event.id.encode()))
        if size > self._client.max_payload:
            raise _TooLargeError(
                f"An event of {size} bytes went past max_payload={self._client.max_payload}. "
                "If that is expected, raise max_payload on the NATS server."
            )
        # Escaped, so that a name is always one token of the subject.
        token = _UNSAFE.sub(lambda byte: b"%%%02X" % byte[0][0], (event.event or UNNAMED).encode()).decode()
        return f"{self._prefix}.{token}", event.data, headers

    async def _send(self, message: _Message) -> None:
        client, (subject, payload, headers) = self._client, message
        if self._published == self._confirmed:
            self._reconnects = client.stats["reconnects"] + client.is_reconnecting
        self._published += len(subject) + len(payload)
        await cancellable(client.publish(subject, payload, headers=headers))

    async def drain(self) -> None:
        """Publish what waits, and wait for the server to have it."""
        await super().drain()
        await self._confirm()

    async def _publish(self) -> None:
        await super().drain()
        if self._published - self._confirmed > _MOST_UNCONFIRMED or self._is_in_doubt():
            await self._confirm()
        elif self._timer is None and self._published > self._confirmed:
            self._timer = asyncio.get_running_loop().call_later(_CONFIRM_WITHIN, self._confirm_aside)

    def _confirm_aside(self) -> None:
        async def ask() -> None:
            with suppress(Exception):  # the events stay unconfirmed, so the run meets the fault itself
                await self._ask_server()

        self._timer, self._asking = None, asyncio.create_task(ask())

    async def _confirm(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        try:
            await self._ask_server()
        except EssesseyError:
            self._confirmed, self._old_error = self._published, self._client.last_error  # a loss is told once
            raise

    async def _ask_server(self) -> None:
        client, published = self._client, self._published
        if published == self._confirmed:
            return
        deadline = monotonic() + _RECONNECT_WAIT
        while client.is_reconnecting and monotonic() < deadline:  # `flush` would return at once
            await asyncio.sleep(0.02)
        # The client writes its PING ahead of what it has buffered, so only a second one is behind all that.
        for _ in range(2):
            await cancellable(client.flush())
        if self._is_in_doubt() or not client.is_connected:
            raise EssesseyError("The connection to NATS broke, so events may be lost. Send the stream again.")
        refusal = f'permissions violation for publish to "{self._prefix}.'.lower()
        if client.last_error is not self._old_error and refusal in str(client.last_error).lower():
            raise EssesseyError(f"NATS refused the events. Let its user publish on {self._prefix}.*.")
        self._confirmed = max(self._confirmed, published)

    def _is_in_doubt(self) -> bool:
        return self._published > self._confirmed and self._client.stats["reconnects"] > self._reconnects
