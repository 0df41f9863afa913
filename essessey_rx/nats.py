"""Events as NATS messages."""

import re

from ._errors import PipelineError, needs_extra
from ._events import UNNAMED, Event
from ._sinks import MAX_BUFFER, MessageSink
from ._sse import one_line

with needs_extra("nats"):
    from nats.aio.client import Client

__all__ = ["NatsSink"]

_PREFIX = re.compile(r"[^\s.*>]+(\.[^\s.*>]+)*")
_UNSAFE = re.compile(rb"[^\w-]")
_Message = tuple[str, bytes, dict[str, str] | None]


class NatsSink(MessageSink[_Message]):
    """Publishes each payload on `PREFIX.EVENT_NAME`, with its id in the header `Event-Id`. It never closes `client`."""

    def __init__(self, client: Client, prefix: str, *, max_buffer: int = MAX_BUFFER) -> None:
        super().__init__(max_buffer)
        if not (_PREFIX.fullmatch(prefix) and prefix.isprintable()):
            raise PipelineError("The prefix is not a NATS subject. Use words joined by dots, with no space, * or >.")
        self._client, self._prefix = client, prefix
        self._unconfirmed = False

    def _encode(self, event: Event) -> _Message:
        # Escaped, so that a name is always one token of the subject.
        token = _UNSAFE.sub(lambda byte: b"%%%02X" % byte[0][0], (event.event or UNNAMED).encode()).decode()
        return (
            f"{self._prefix}.{token}",
            event.data,
            None if event.id is None else {"Event-Id": one_line("id", event.id)},
        )

    async def _send(self, message: _Message) -> None:
        subject, payload, headers = message
        self._unconfirmed = True
        await self._client.publish(subject, payload, headers=headers)

    async def drain(self) -> None:
        """Publish what waits, and wait for the server to have it."""
        await super().drain()
        if self._unconfirmed:
            self._unconfirmed = False
            await self._client.flush()
