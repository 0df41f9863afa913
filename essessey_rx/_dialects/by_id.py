"""The base of dialects whose frames have no name, and whose events name their block by an id, not an index."""

from collections.abc import Callable

from .._errors import PipelineError, ProtocolError
from .._events import ContentBlockStart, ContentBlockStop, Event, Ping, Write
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
        self._open[event.index] = event, []
        self.opened(event)
        self.last_type = event.type

    def text_writer(self, index: int, type: str) -> Write:
        self.start_of(index)
        keep = self._open[index][1].append
        if type == "tool_result":
            return keep
        send = super().text_writer(index, type)

        def write_arguments(text: str) -> None:
            keep(text)
            send(text)

        return write_arguments if type == "tool_use" else send

    def content_block_stop(self, event: ContentBlockStop) -> None:
        start = self.start_of(event.index)
        self.closed(start, "".join(self._open.pop(event.index)[1]))
