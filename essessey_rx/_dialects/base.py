"""What every dialect shares. A dialect has one method for each protocol event, named after it."""

from collections.abc import Callable
from typing import Any, ClassVar

import orjson

from .._chunks import ProviderData
from .._events import UNNAMED, ContentBlockDelta, Event
from .._json import dumps

Payload = dict[str, Any]


class Dialect:
    headers: ClassVar[dict[str, str]] = {}
    names_frames: ClassVar[bool] = True

    def __init__(self, emit: Callable[[Event], object]) -> None:
        self.emit = emit
        self._index: int | None = None
        self._type = self._name = ""
        self._before = self._after = b""

    def publish(self, name: str, data: object) -> None:
        self.emit(Event(name if self.names_frames else UNNAMED, dumps(data)))

    def put(self, payload: Payload) -> None:
        self.publish(payload["type"], payload)

    def provider_data(self, item: ProviderData) -> bool:
        """Send it if the dialect has a place for it, and say whether it had."""
        return False

    def empty_delta(self, index: int, type: str) -> Payload:
        """The payload of a delta with no text. The text must be its last value."""
        raise NotImplementedError

    def content_block_delta(self, event: ContentBlockDelta) -> None:
        # A block's deltas differ only in their text, so all else is encoded once.
        if event.index != self._index or event.type != self._type:
            payload = self.empty_delta(event.index, event.type)
            self._before, _, self._after = dumps(payload).rpartition(b'""')
            self._name = payload["type"] if self.names_frames else UNNAMED
            self._index, self._type = event.index, event.type
        try:
            text = orjson.dumps(event.text)
        except TypeError:
            text = dumps(event.text)
        self.emit(Event(self._name, self._before + text + self._after))

    def forget_block(self) -> None:
        """For dialects whose deltas hold ids, which change when an index is used again."""
        self._index = None
