"""SSE responses, gateway responses, error handlers and WebSockets, for Starlette and FastAPI."""

from .._util.errors import needs_extra

with needs_extra("web"):
    from ._handlers import EXCEPTION_HANDLERS
    from ._respond import respond
    from ._response import SSEResponse
    from ._websocket import WebSocketSink

__all__ = ["EXCEPTION_HANDLERS", "SSEResponse", "WebSocketSink", "respond"]
