"""Text and thinking blocks."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

from .._engine.pipeline import Operator
from .._engine.plan import Step
from .._engine.stage import NumberedStage, Stage, Tail
from .._model.chunks import SIGNATURE, WHOLE_BLOCK, Chunk, Citation, Finish, ProviderData, Text, Thinking, ToolCallDelta
from .._model.events import BlockEvent, ContentBlockStart
from .._model.kinds import TEXT, THINKING
from .._rules.lines import MAX_LINE, AsyncLineRewriter, check_line_settings
from .._rules.misplaced import misplaced_rewriter_error
from .._rules.numbering import Numbering, is_content
from .._rules.pending_notes import PendingNotes, thinking_end_kind
from .._rules.rewriter import BLOCK_TYPES, Rewriter, check_rewriter, step_name
from .._rules.text_blocks import LineBlock, RewrittenBlock, TextBlock
from .rewrite import is_async_callable, rewrite

_MakeBlock = Callable[[Numbering], TextBlock | RewrittenBlock]


class _TextBlockStage(NumberedStage):
    """Turns the chunks of one class, Text or Thinking, into blocks, and forwards everything else."""

    def __init__(self, takes: type[Text | Thinking], make: _MakeBlock, out: Stage | Tail) -> None:
        super().__init__(out)
        self._takes, self._block = takes, make(self.numbering)
        self._in_block = False  # from the first chunk on, even while a rewriter buffers all of the text
        self._is_signed = False  # a signature covers the thinking before it, so more needs a new block
        self._redacted = self._block.redacted if isinstance(self._block, RewrittenBlock) else None
        self._notes = PendingNotes(self._redacted)
        # Between blocks these need no look at all.
        self._common_others: set[type] = {Thinking} if takes is Text else {Text, str}
        self._common_others |= {ToolCallDelta, Finish} if self._redacted else {ToolCallDelta, Finish, ProviderData}

    def on_next(self, item: Any) -> None:
        # Every token passes here, so this overrides `on_next` to save the call to `handle`.
        if self.ended:
            return
        try:
            kind = type(item)
            if kind is self._takes and self._in_block and not self._is_signed:
                self._block.write(item.text)
            elif kind in self._common_others and not self._in_block:
                self.send(item)
            elif isinstance(item, self._takes) or (isinstance(item, str) and self._takes is Text):
                if self._is_signed:
                    self._end_block()
                self._in_block = True
                self._block.write(item if isinstance(item, str) else item.text)
            elif self._in_block and isinstance(item, (Citation, ProviderData)):
                self._add_note(item)
            elif not (self._redacted and isinstance(item, (Citation, ProviderData)) and self._redacted.are_in(item)):
                if self._in_block and is_content(item):
                    self._end_block()
                if kind is ContentBlockStart and isinstance(self._block, RewrittenBlock):
                    self._reject_block_to_rewrite(item)
                self.numbering.relay(item)
        except Exception as error:
            self.close(error)

    def on_input_end(self, error: Exception | None) -> None:
        if self._in_block:
            self._end_block()

    def _add_note(self, note: Citation | ProviderData) -> None:
        """Send the note inside the current block. It waits if a rewriter has kept that block from starting."""
        end_kind = thinking_end_kind(note, self._takes)
        if end_kind == SIGNATURE and self._is_signed:  # a second one signs another block, which has no text
            self._end_block()
            self.send(note)
            return
        if self._block.started and not (end_kind or self._redacted or self._notes):  # it has nothing to wait for
            self.send(note)
            return
        self._notes.add(note)
        if end_kind == WHOLE_BLOCK:
            self._end_block()
        elif end_kind == SIGNATURE:
            self._is_signed = True
            self._block.flush()
        if self._block.started or self._is_signed or self._notes.is_full:
            self._send_notes()

    def _send_notes(self) -> None:
        for note in self._notes.take():
            self.send(note)

    def _end_block(self) -> None:
        self._in_block = self._is_signed = False
        if self._notes or self._notes.has_doubts:
            self._block.flush()
            for note in self._notes.take_last():
                self.send(note)
        self._block.close()

    def _reject_block_to_rewrite(self, start: ContentBlockStart) -> None:
        if start.type == BLOCK_TYPES[self._takes]:
            raise misplaced_rewriter_error(start.type)


def _operator(name: str, takes: type[Text | Thinking], make: _MakeBlock) -> Operator[Chunk | BlockEvent]:
    return Operator(Step(name, partial(_TextBlockStage, takes, make)))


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
    if is_async_callable(transform):
        return Operator(Step("line_block", wrap=rewrite(partial(AsyncLineRewriter, function, max_line)) | text_block()))
    return _operator("line_block", Text, lambda numbering: LineBlock(numbering, function, max_line))


def block_operator(
    rewriter: Callable[[], Rewriter], *, takes: type[Text | Thinking] = Text
) -> Operator[Chunk | BlockEvent]:
    """Make a block operator of your own from a class with `write(text)` and `flush()`.

    Each block gets a new instance. Both methods return, or yield, the text to send, so `write` may hold some back.
    """
    check_rewriter("block_operator", rewriter, takes)
    name = step_name(rewriter, "block_operator")
    return _operator(name, takes, lambda numbering: RewrittenBlock(numbering, BLOCK_TYPES[takes], rewriter))
