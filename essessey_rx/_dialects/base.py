"""What every dialect shares. A dialect has a method for each protocol event, named after it; deltas have `deltas`."""

from collections.abc import Callable
from typing import Any, ClassVar

import orjson

from .._chunks import ProviderData
from .._events import UNNAMED, Event, Write
from .._json import dumps
from .._sse import stencil

Payload = dict[str, Any]


class Dialect:
    headers: ClassVar[dict[str, str]] = {}
    names_frames: ClassVar[bool] = True

    def __init__(self, emit: Callable[[Event], object]) -> None:
        self.emit = emit

    def publish(self, name: str, data: object) -> None:
        self.emit(Event(name if self.names_frames else UNNAMED, dumps(data)))

    def put(self, payload: Payload) -> None:
        self.emit(Event(payload["type"] if self.names_frames else UNNAMED, dumps(payload)))

    def provider_data(self, item: ProviderData) -> bool:
        """Send it if the dialect has a place for it, and say whether it had."""
        return False

    def empty_delta(self, index: int, type: str) -> Payload:
        """The payload of a delta with no text. The text must be its last value."""
        raise NotImplementedError

    def text_writer(self, index: int, type: str) -> Write:
        """A block's deltas differ only in their text, so all else is encoded once."""
        payload = self.empty_delta(index, type)
        sample, send = stencil(self.emit, payload["type"] if self.names_frames else UNNAMED, dumps(payload))
        head, _, tail = sample.rpartition(b'""')

        def write(text: str) -> None:
            try:
                quoted = orjson.dumps(text)
            except TypeError:
                quoted = dumps(text)
            send(head + quoted + tail)

        return write
