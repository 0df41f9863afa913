"""SSE responses and WebSockets, for Starlette and FastAPI."""

from .._util.errors import needs_extra

with needs_extra("web"):
    from ._response import SSEResponse
    from ._websocket import WebSocketSink

__all__ = ["SSEResponse", "WebSocketSink"]
