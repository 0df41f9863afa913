"""The base of dialects whose events have no name, and which send most of a block when it is whole."""

from abc import abstractmethod
from dataclasses import dataclass, field
from io import StringIO

from ..._model.chunks import Note, ProviderData
from ..._model.events import Block, ContentBlockStart, ContentBlockStop, Write, block_from_start
from ..._model.kinds import CUSTOM, BlockKind, block_kind
from ..._util.errors import not_open_error
from ..._util.json import to_json_value
from .dialect import StencilDialect
from .payloads import Payload, is_needed_back, provider_data_payload


@dataclass(slots=True)
class OpenBlock:
    block: Block
    kind: BlockKind
    text: StringIO | None  # prose is not buffered
    data: list[Payload] = field(default_factory=list)  # what its provider needs back


class BufferedDialect(StencilDialect):
    names_events = False

    def __init__(self) -> None:
        self.open_blocks: dict[int, OpenBlock] = {}  # a Publisher used by hand may have several open

    @abstractmethod
    def on_block_open(self, current: OpenBlock) -> None: ...

    @abstractmethod
    def delta_template(self, current: OpenBlock) -> Payload | None:
        """A delta whose last value is the place for the text, or None if the block goes whole at its stop."""

    @abstractmethod
    def on_block_close(self, current: OpenBlock) -> None:
        """`current.block.text` is now complete, except for text and thinking, which are not buffered."""

    @abstractmethod
    def on_standalone_data(self, data: Payload) -> None:
        """Data that the provider needs back, when no open block can carry it."""

    @abstractmethod
    def on_client_note(self, note: Note) -> None:
        """Any note but ProviderData."""

    def on_block_start(self, event: ContentBlockStart) -> None:
        kind, block = block_kind(event.type), block_from_start(event)
        block.is_json &= self.rich
        current = OpenBlock(block, kind, None if kind.is_prose else StringIO())
        self.on_block_open(current)
        self.open_blocks[event.index] = current

    def text_writer(self, index: int, type: str) -> Write:
        if (current := self.open_blocks.get(index)) is None:
            raise not_open_error(index)
        delta, buffer = self.delta_template(current), current.text
        if delta is None:
            return (buffer or StringIO()).write
        send = self.stencil(delta)
        return send if buffer is None else lambda text: (buffer.write(text), send(text))

    def on_block_stop(self, event: ContentBlockStop) -> None:
        if (current := self.open_blocks.pop(event.index, None)) is None:
            raise not_open_error(event.index)
        if current.text:
            current.block.text = current.text.getvalue()
        current.block.is_error |= event.incomplete
        self.on_block_close(current)

    def on_note(self, note: Note) -> None:
        current = next(reversed(self.open_blocks.values()), None)
        if not isinstance(note, ProviderData):
            self.on_client_note(note)
        elif self.rich and is_needed_back(note):
            data = to_json_value(provider_data_payload(note))  # if it is not JSON, fail now and not in the block's stop
            if current is None or current.kind is CUSTOM or data.get("call", current.block.id) != current.block.id:
                self.on_standalone_data(data)
                return
            data.pop("call", None)
            if data not in current.data[-1:]:  # per-token fragments are equal once their text is blanked
                current.data.append(data)
