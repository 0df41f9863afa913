"""The base of dialects whose frames have no name, and whose events name their block by an id, not an index."""

from collections.abc import Callable

from .._errors import PipelineError, ProtocolError
from .._events import ContentBlockDelta, ContentBlockStart, ContentBlockStop, Event, Ping
from .base import Dialect


class ById(Dialect):
    names_frames = False

    def __init__(self, emit: Callable[[Event], object]) -> None:
        super().__init__(emit)
        self._open: dict[int, tuple[ContentBlockStart, list[str]]] = {}
        self.last_type = ""

    def opened(self, start: ContentBlockStart) -> None:
        raise NotImplementedError

    def closed(self, start: ContentBlockStart, content: str) -> None:
        """`content` is given for the two tool blocks only."""
        raise NotImplementedError

    def start_of(self, index: int) -> ContentBlockStart:
        if index not in self._open:
            raise ProtocolError(f"Block {index} is not open. Send its start first.")
        return self._open[index][0]

    def ping(self, event: Ping) -> None:
        """These clients throw on a type they do not know."""

    def content_block_start(self, event: ContentBlockStart) -> None:
        if event.type not in ("text", "thinking", "tool_use", "tool_result"):
            raise PipelineError(f"This dialect has no {event.type!r} block. Filter it out, or use another dialect.")
        self.forget_block()
        self._open[event.index] = event, []
        self.opened(event)
        self.last_type = event.type

    def content_block_delta(self, event: ContentBlockDelta) -> None:
        if event.type in ("tool_use", "tool_result"):
            self._open[self.start_of(event.index).index][1].append(event.text)
        if event.text and event.type != "tool_result":
            super().content_block_delta(event)

    def content_block_stop(self, event: ContentBlockStop) -> None:
        start = self.start_of(event.index)
        self.forget_block()
        self.closed(start, "".join(self._open.pop(event.index)[1]))
