"""File blocks, and blocks of the user's own kind."""

from functools import partial
from typing import Any

from .._engine.pipeline import Operator
from .._engine.plan import Step
from .._engine.stage import NumberedStage, Stage, Tail
from .._model.chunks import Attachment, Chunk, CustomBlock
from .._model.events import BlockEvent, ContentBlockStart
from .._model.field_types import checked
from .._model.files import url_of
from .._model.kinds import BLOCKS, FILE, check_name
from .._rules.numbering import is_content
from .._rules.text_blocks import TextBlock
from .._util.errors import MIB, PipelineError, limit_error, require_positive
from .._util.unicode import fix_surrogates

MAX_FILE = 20 * MIB  # as base64, it still fits decode_sse()'s default max_event


class FileStage(NumberedStage):
    def __init__(self, max_file: int, out: Stage | Tail) -> None:
        super().__init__(out)
        self._max_file = max_file

    def handle(self, item: Any) -> None:
        if not isinstance(item, Attachment):
            self.numbering.relay(item)
            return
        if isinstance(item.data, bytes | bytearray) and len(item.data or str(item.url)) > self._max_file:
            raise limit_error("A file", "max_file", self._max_file, "file_block()")
        url = fix_surrogates(url_of(item))
        start = ContentBlockStart(0, FILE.name, name=fix_surrogates(item.name), media_type=item.media_type)
        self.numbering.send_whole(start, url, checked(item).native)


class CustomStage(NumberedStage):
    _block: TextBlock | None = None
    _type_and_name: tuple[str, str] | None = None

    def handle(self, item: Any) -> None:
        if not isinstance(item, CustomBlock):
            if self._block and is_content(item):
                self.on_input_end(None)
            self.numbering.relay(item)
            return
        if self._block is None or self._type_and_name != (item.type, item.name):
            self.on_input_end(None)
            if check_name("This CustomBlock's type", item.type) in BLOCKS or not isinstance(item.name, str):
                raise PipelineError("A CustomBlock needs a type that is none of ours, and a str for its name.")
            self._block = TextBlock(self.numbering, item.type, fix_surrogates(item.name))
            self._type_and_name = item.type, item.name
        self._block.write(item.text)

    def on_input_end(self, error: Exception | None) -> None:
        if block := self._block:
            self._block = None
            block.close()


def file_block(*, max_file: int = MAX_FILE) -> Operator[Chunk | BlockEvent]:
    """Turn each `Attachment` into a file block, whose text is the file's URL or a data URL."""
    require_positive(max_file=max_file)
    return Operator(Step("file_block", partial(FileStage, max_file)))


def custom_block() -> Operator[Chunk | BlockEvent]:
    """Turn `CustomBlock`s into blocks of their type. Neighbours with the same type and name make one."""
    return Operator(Step("custom_block", CustomStage))
