"""The base of every dialect: the library's own, and those that users write."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from ..._model.chunks import Note
from ..._model.events import (
    UNNAMED,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Ping,
    Write,
)
from ..._util.json import dumps
from .wire import Wire

DEFINED_DIALECTS: dict[str, type["Dialect"]] = {}  # a stored stream knows its dialect by name alone


class Dialect(ABC):
    """Turns one stream's protocol events into what a client reads. Each Publisher makes one, with no arguments."""

    name: ClassVar[str] = ""
    headers: ClassVar[dict[str, str]] = {}
    keep_alive: ClassVar[bytes] = b": keep-alive\n\n"
    names_events: ClassVar[bool] = True
    rich = False
    wire: Wire

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        if "name" in vars(cls):
            DEFINED_DIALECTS[cls.name] = cls

    def send(self, payload: Mapping[str, Any] | bytes, event: str | None = None) -> None:
        """Send JSON, or bytes as they are. With `names_events`, the event is by default named by the payload's type."""
        if isinstance(payload, bytes):
            self.wire.emit(Event(event or UNNAMED, payload))
        else:
            self.wire.emit(Event(event or self._name_of(payload), dumps(payload)))

    def _name_of(self, payload: Mapping[str, Any]) -> str:
        return payload.get("type", UNNAMED) if self.names_events else UNNAMED

    def stencil(self, payload: Mapping[str, Any]) -> Write:
        """A fast `send` for payloads that differ only in their last value. Pass one with that value as ""."""
        return self.wire.stencil(Event(self._name_of(payload), dumps(payload)))

    def text_writer(self, index: int, type: str) -> Write:
        """Returns the function that sends one block's text. For speed, return a `stencil`."""
        return lambda text: self.on_block_delta(ContentBlockDelta(index, type, text))

    @abstractmethod
    def on_message_start(self, event: MessageStart) -> None: ...

    def on_ping(self, event: Ping) -> None:  # noqa: B027
        """By default nothing is sent."""

    @abstractmethod
    def on_block_start(self, event: ContentBlockStart) -> None: ...

    @abstractmethod
    def on_block_delta(self, event: ContentBlockDelta) -> None: ...

    @abstractmethod
    def on_block_stop(self, event: ContentBlockStop) -> None: ...

    def on_note(self, note: Note) -> None:  # noqa: B027
        """By default nothing is sent."""

    @abstractmethod
    def on_message_delta(self, event: MessageDelta) -> None: ...

    @abstractmethod
    def on_message_stop(self, event: MessageStop) -> None: ...

    @abstractmethod
    def on_error(self, event: MessageError) -> None:
        """The last event. It may come at any time, even first."""


class StencilDialect(Dialect):
    """A dialect that sends all text through `text_writer`."""

    @abstractmethod
    def text_writer(self, index: int, type: str) -> Write: ...

    def on_block_delta(self, event: ContentBlockDelta) -> None:
        self.text_writer(event.index, event.type)(event.text)
