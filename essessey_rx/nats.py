"""Events as NATS messages."""

import asyncio
import re
from contextlib import suppress
from time import monotonic

from ._framing.sse import check_single_line
from ._model.events import UNNAMED, Event
from ._sending.sinks import MAX_BUFFER, FlushingSink, MessageSink
from ._util.cancellation import propagate_cancel
from ._util.errors import EssesseyError, LimitError, PipelineError, ProtocolError, needs_extra

with needs_extra("nats"):
    from nats.aio.client import Client

__all__ = ["NatsSink"]

_VALID_PREFIX = re.compile(r"[^\s.*>]+(\.[^\s.*>]+)*")
_UNSAFE_IN_SUBJECT = re.compile(rb"[^\w-]")
_ID_HEADER_SIZE = len("NATS/1.0\r\nEvent-Id: \r\n\r\n")
_MAX_UNCONFIRMED_BYTES = 64 * 1024  # how far a run may be ahead of the server
_CONFIRM_DELAY = 0.5  # seconds. Soon, so that a reconnect while the model pauses finds no event unconfirmed
_RECONNECT_TIMEOUT = 10.0
_Message = tuple[str, bytes, dict[str, str] | None]  # subject, payload and headers


class _TooLargeError(LimitError, ProtocolError):
    """As a ProtocolError it refuses one event and leaves the sink whole, so the stream still gets its ending."""


class NatsSink(MessageSink[_Message], FlushingSink):
    """Publishes each payload on `PREFIX.EVENT_NAME`, with its id in the header `Event-Id`. It never closes `client`."""

    def __init__(self, client: Client, prefix: str, *, max_buffer: int = MAX_BUFFER) -> None:
        MessageSink.__init__(self, max_buffer)
        FlushingSink.__init__(self, self._publish_buffered)
        if not (_VALID_PREFIX.fullmatch(prefix) and prefix.isprintable()):
            raise PipelineError("The prefix is not a NATS subject. Use words joined by dots, with no space, * or >.")
        self._client, self._prefix = client, prefix
        # NATS acknowledges no message, so an event counts as confirmed once the server has answered a later PING.
        self._published_bytes = 0
        self._confirmed_bytes = 0
        self._reconnect_count = 0  # the client's, on the connection that took the unconfirmed events
        self._seen_error = client.last_error
        self._confirm_timer: asyncio.TimerHandle | None = None
        self._confirm_task: asyncio.Task[None] | None = None  # kept, since the loop holds tasks only weakly

    def _encode(self, event: Event) -> _Message:
        headers = None if event.id is None else {"Event-Id": check_single_line("id", event.id)}
        # The client counts only the payload. The server counts the header too, and hangs up.
        size = len(event.data) + (0 if event.id is None else _ID_HEADER_SIZE + len(event.id.encode()))
        if size > self._client.max_payload:
            raise _TooLargeError(
                f"An event of {size} bytes went past max_payload={self._client.max_payload}. "
                "If that is expected, raise max_payload on the NATS server."
            )
        return f"{self._prefix}.{_subject_token(event.event or UNNAMED)}", event.data, headers

    async def _send(self, message: _Message) -> None:
        subject, payload, headers = message
        if not self._unconfirmed_bytes:
            # While the client reconnects it buffers, so the event will go on the next connection.
            self._reconnect_count = self._client.stats["reconnects"] + (1 if self._client.is_reconnecting else 0)
        self._published_bytes += len(subject) + len(payload)
        await propagate_cancel(self._client.publish(subject, payload, headers=headers))

    async def drain(self) -> None:
        """Publish what waits, and wait for the server to have it."""
        await super().drain()
        await self._confirm()

    @property
    def _unconfirmed_bytes(self) -> int:
        return self._published_bytes - self._confirmed_bytes

    def _may_have_lost_events(self) -> bool:
        return self._unconfirmed_bytes > 0 and self._client.stats["reconnects"] > self._reconnect_count

    async def _publish_buffered(self) -> None:
        """What a run awaits between items. Unlike `drain`, it seldom waits for the server."""
        await super().drain()
        if self._unconfirmed_bytes > _MAX_UNCONFIRMED_BYTES or self._may_have_lost_events():
            await self._confirm()
        elif self._unconfirmed_bytes and self._confirm_timer is None:
            self._confirm_timer = asyncio.get_running_loop().call_later(_CONFIRM_DELAY, self._confirm_in_background)

    def _confirm_in_background(self) -> None:
        async def confirm() -> None:
            with suppress(Exception):  # the events stay unconfirmed, so the run will meet the error itself
                await self._flush_and_check()

        self._confirm_timer = None
        self._confirm_task = asyncio.create_task(confirm())

    async def _confirm(self) -> None:
        if self._confirm_timer:
            self._confirm_timer.cancel()
            self._confirm_timer = None
        try:
            await self._flush_and_check()
        except EssesseyError:
            # Start afresh, so that a loss is reported only once.
            self._confirmed_bytes = self._published_bytes
            self._seen_error = self._client.last_error
            raise

    async def _flush_and_check(self) -> None:
        if not self._unconfirmed_bytes:
            return
        client, published_bytes = self._client, self._published_bytes
        deadline = monotonic() + _RECONNECT_TIMEOUT
        while client.is_reconnecting and monotonic() < deadline:  # `flush` would return at once
            await asyncio.sleep(0.02)
        # The client writes its PING ahead of what it has buffered, so only a second one is behind all that.
        for _ in range(2):
            await propagate_cancel(client.flush())
        if self._may_have_lost_events() or not client.is_connected:
            raise EssesseyError("The connection to NATS broke, so events may be lost. Send the stream again.")
        violation = f'permissions violation for publish to "{self._prefix}.'.lower()
        if client.last_error is not self._seen_error and violation in str(client.last_error).lower():
            raise EssesseyError(f"NATS refused the events. Let its user publish on {self._prefix}.*.")
        self._confirmed_bytes = max(self._confirmed_bytes, published_bytes)


def _subject_token(event_name: str) -> str:
    """Percent-encoded, so that any name is one token of a subject. urllib's `quote` would leave its dots."""
    return _UNSAFE_IN_SUBJECT.sub(lambda match: b"%%%02X" % ord(match[0]), event_name.encode()).decode()
