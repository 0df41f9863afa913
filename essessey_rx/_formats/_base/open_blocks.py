"""The blocks that a provider has started and not yet stopped. What they buffer counts against `max_held`."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from .message_tracker import MessageTracker
from .provider import Provider

BLOCK_OVERHEAD = 1024  # bytes, so that empty blocks left open count too
KEPT_BLOCK = "A block that is kept to be sent back"


class BlockBuffer:
    """A format's subclass adds what it gathers of one block."""

    size = 0
    has_content = False
    incomplete = False


B = TypeVar("B", bound=BlockBuffer)


class OpenBlocks(Generic[B]):
    """`make` is given what the provider said at a block's start, and `on_stop` each block once it has stopped."""

    def __init__(
        self,
        provider: Provider,
        message: MessageTracker,
        make: Callable[[Any], B],
        on_stop: Callable[[Hashable, B], None],
    ) -> None:
        self._provider, self._message, self._make, self._on_stop = provider, message, make, on_stop
        self.by_index: dict[Hashable, B] = {}

    def start(self, index: Hashable, start: Any) -> B:
        self.stop(index)
        self._message.start_block(index)
        block = self.by_index[index] = self._make(start)
        self.grow(block, BLOCK_OVERHEAD)
        return block

    def grow(self, block: B, size: int) -> None:
        block.size += size
        self._provider.hold(size, KEPT_BLOCK)

    def stop(self, index: Hashable, *, incomplete: bool = False) -> None:
        if (block := self.by_index.pop(index, None)) is not None:
            self._provider.hold(-block.size)
            block.incomplete = incomplete
            self._on_stop(index, block)

    def stop_all(self) -> None:
        for index in list(self.by_index):
            self.stop(index)
