"""One text frame for each event."""

from inspect import iscoroutinefunction
from typing import Any

import orjson

from .._model.events import Event
from .._sending.sinks import MAX_BUFFER, MessageSink
from .._util.errors import PipelineError
from .._util.json import dumps


class WebSocketSink(MessageSink[str]):
    """Sends on an open connection of Starlette, or of `websockets.asyncio`. It never closes the connection."""

    def __init__(self, connection: Any, *, max_buffer: int = MAX_BUFFER) -> None:
        super().__init__(max_buffer)
        send = getattr(connection, "send_text", None) or getattr(connection, "send", None)
        if not iscoroutinefunction(send):
            raise PipelineError("WebSocketSink needs an async connection, from Starlette or websockets.asyncio.")
        self._send_text = send

    def _encode(self, event: Event) -> str:
        data = event.data
        try:
            orjson.loads(data)
        except ValueError:
            data = dumps(data.decode())  # such as [DONE]; left raw, it would break the frame
        id_field = b"" if event.id is None else b'"id":%b,' % dumps(event.id)
        return (b'{%b"event":%b,"data":%b}' % (id_field, dumps(event.event), data)).decode()

    async def _send(self, message: str) -> None:
        await self._send_text(message)
