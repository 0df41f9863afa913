"""Text and thinking blocks."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

from .._engine.pipeline import Operator, Step
from .._engine.stage import NumberedStage, Stage, Tail
from .._model.chunks import SIGNATURE, WHOLE_BLOCK, Chunk, Citation, ProviderData, Text, Thinking
from .._model.events import BlockEvent, ContentBlockStart
from .._model.kinds import TEXT, THINKING
from .._rules.chunk_rewriting import BLOCK_TYPES, MOST_WAITING_NOTES, check_rewriter
from .._rules.misplaced import too_late
from .._rules.numbering import Numbering, is_content
from .._rules.text_blocks import (
    MAX_LINE,
    AwaitedLines,
    LineBlock,
    Rewriter,
    RewrittenBlock,
    TextBlock,
    check_line_settings,
)
from .rewrite import rewrite, waits

_MakeBlock = Callable[[Numbering], TextBlock | RewrittenBlock]


class _BlockStage(NumberedStage):
    def __init__(self, takes: type[Text | Thinking], make: _MakeBlock, out: Stage | Tail) -> None:
        super().__init__(out)
        self._takes, self._block = takes, make(self.numbering)
        self._others = (Thinking,) if takes is Text else (Text, str)
        self._writing = False  # text has come since the block was last closed or sealed
        self._sealed = False  # a signature fits the thinking before it, so the block takes no more
        self._waiting: list[Citation | ProviderData] = []  # for a block whose rewriter holds all of it so far

    def on_next(self, item: Any) -> None:
        # Every token passes here, so this does the work of `handle` and saves its call.
        if self.ended:
            return
        try:
            kind = type(item)
            if kind is self._takes and self._writing:
                self._block.write(item.text)
            elif kind in self._others and not (self._writing or self._sealed):
                self.send(item)
            elif isinstance(item, self._takes) or (isinstance(item, str) and self._takes is Text):
                if self._sealed:
                    self.on_input_end(None)
                self._writing = True
                self._block.write(item if isinstance(item, str) else item.text)
            elif (self._writing or self._sealed) and isinstance(item, (Citation, ProviderData)):
                self._tie(item)
            else:
                if (self._writing or self._sealed) and is_content(item):
                    self.on_input_end(None)
                if kind is ContentBlockStart and isinstance(self._block, RewrittenBlock):
                    self._refuse_own(item)
                self.numbering.relay(item)
        except Exception as error:
            self.close(error)

    def _tie(self, note: Citation | ProviderData) -> None:
        """Send a note inside the block whose text came just before it."""
        kind = note.kind if isinstance(note, ProviderData) and self._takes is Thinking else None
        if kind == SIGNATURE and self._sealed:  # that of a further block, with no text
            self.on_input_end(None)
            self.send(note)
            return
        self._waiting.append(note)
        if kind == WHOLE_BLOCK:
            self.on_input_end(None)
        elif kind == SIGNATURE:
            self._writing, self._sealed = False, True
            self._block.flush()
        if self._block.started or self._sealed or len(self._waiting) > MOST_WAITING_NOTES:
            self._release()

    def _release(self) -> None:
        waiting, self._waiting = self._waiting, []
        for note in waiting:
            self.send(note)

    def _refuse_own(self, start: ContentBlockStart) -> None:
        if start.type == BLOCK_TYPES[self._takes]:
            raise too_late(start.type)

    def on_input_end(self, error: Exception | None) -> None:
        if not (self._writing or self._sealed):
            return
        self._writing = self._sealed = False
        if self._waiting:
            self._block.flush()
            self._release()
        self._block.close()


def _operator(name: str, takes: type[Text | Thinking], make: _MakeBlock) -> Operator[Chunk | BlockEvent]:
    return Operator(Step(name, partial(_BlockStage, takes, make)))


def text_block() -> Operator[Chunk | BlockEvent]:
    """Turn `Text` and bare strings into text blocks.

    a               b      ~hm        |
    (0<text 0:a)    0:b    (0> ~hm)   |
    """
    return _operator("text_block", Text, lambda numbering: TextBlock(numbering, TEXT.name))


def thinking_block() -> Operator[Chunk | BlockEvent]:
    """Turn `Thinking` into thinking blocks.

    ~a                  ~b     hi        |
    (0<thinking 0:a)    0:b    (0> hi)   |
    """
    return _operator("thinking_block", Thinking, lambda numbering: TextBlock(numbering, THINKING.name))


def line_block(
    transform: Callable[[str], str | Awaitable[str]] | None = None, *, max_line: int = MAX_LINE
) -> Operator[Chunk | BlockEvent]:
    r"""Like `text_block`, but a whole line at a time, each through `transform`, which may be async.

    a    'b\nc'               |
    -    (0<text 0:'AB\n')    (0:C 0> |)
    """
    check_line_settings(transform, max_line)
    function = cast(Any, transform)
    if waits(transform):
        return Operator(Step("line_block", wrap=rewrite(partial(AwaitedLines, function, max_line)) | text_block()))
    return _operator("line_block", Text, lambda numbering: LineBlock(numbering, function, max_line))


def block_operator(
    rewriter: Callable[[], Rewriter], *, takes: type[Text | Thinking] = Text
) -> Operator[Chunk | BlockEvent]:
    """Make a block operator of your own from a class with `write(text)` and `flush()`.

    Each block gets a new instance. Both methods return, or yield, the text to send, so `write` may hold some back.
    """
    name = check_rewriter("block_operator", rewriter, takes)
    return _operator(name, takes, lambda numbering: RewrittenBlock(numbering, BLOCK_TYPES[takes], rewriter))
