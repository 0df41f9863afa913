"""Makes one answer of a response that broke off and those that continue it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._formats._base.provider_output import NO_ARGUMENTS
from .._formats.table import is_bound_thinking
from .._model.chunks import Chunk, EndBlock, Finish, ProviderData, Text, Thinking, ToolCallDelta
from .._model.events import FAILED
from .._model.kinds import TEXT, THINKING, TOOL_USE
from .._model.turn import Turn
from .._model.usage import TallyGroup
from .._rules.early_stop import OpenItemTracker
from .._rules.numbering import ends_text, is_content
from .._util.errors import PipelineError
from ._turn_builder import TurnBuilder


class JoinedResponses:
    """The first response passes unchanged."""

    def __init__(self) -> None:
        self.is_finished = False  # a stop reason has come, and no content since
        self.has_cut_call = False  # in the response that last broke off
        self._builder, self._open_items, self._tallies = TurnBuilder(), OpenItemTracker(), TallyGroup()
        self._number = 0  # of the response
        self._last_content: object = None
        self._keeps_signatures = True
        self._is_in_text = False  # the last response broke off in a text, and the next has yet to go on with it
        # Some APIs refuse a prefill that ends in white space. `to_messages` trims it, and the model says it again.
        self._space_sent = self._space_repeated = ""

    def add(self, item: Any) -> Iterator[Any]:
        if not isinstance(item, Chunk | str):
            raise PipelineError(
                f"recover() takes chunks, not {type(item).__name__}. "
                "Put it after your provider's operator and before blocks(). The source that again gives needs one too."
            )
        if self._is_in_text and isinstance(item, Thinking | EndBlock):
            return  # it would split the text, and a rewriter would not know a secret that spans the break
        self._is_in_text &= not is_content(item)
        if self._space_sent and isinstance(item, Text | str):
            yield from self._add_first_text(item if isinstance(item, str) else item.text)
            return
        if self._space_sent and ends_text(item):
            yield from self.flush()
        if isinstance(item, Finish):
            yield self._pass(self._with_all_counts(item))
        elif self._keeps_signatures or not (isinstance(item, ProviderData) and is_bound_thinking(item)):
            yield self._pass(item)

    def flush(self) -> Iterator[Any]:
        text, self._space_sent, self._space_repeated = self._space_repeated, "", ""
        if text:
            yield self._pass(Text(text))

    def break_off(self) -> Iterator[Any]:
        """Close what the response has left open, apart from its text, which the next one continues."""
        last, cancels = self._last_content, self._open_items.cancel_calls(keep_complete=True)
        if isinstance(last, ToolCallDelta) and last.arguments == NO_ARGUMENTS:  # some servers open every call so
            cancels.append(ToolCallDelta(last.key, incomplete=True, response=last.response))
        self.has_cut_call = bool(cancels)
        yield from map(self._pass, cancels)
        turn = self._builder.transcript.turn()
        said = [block for block in turn.blocks if not (block.type == TOOL_USE.name and block.is_error)]
        last_type = said[-1].type if said else ""
        if last_type == THINKING.name:  # a later signature does not sign this text
            yield self._pass(EndBlock())
        shown = [block for block in said if block.type != THINKING.name]
        text = shown[-1].text if shown and shown[-1].type == TEXT.name else ""
        self._space_sent, self._space_repeated = text[len(text.rstrip()) :], ""
        self._is_in_text = last_type == TEXT.name and said[-1] is turn.blocks[-1]
        # In later requests the next response will follow what goes back of this one, and so other messages than it did
        # when it was made. Thinking that is bound to its past would be refused, so it has to lose its signature.
        self._keeps_signatures = not (shown or any(map(is_bound_thinking, turn.provider_data)))
        self._open_items, self._number = OpenItemTracker(), self._number + 1

    def turn(self, error: Exception) -> Turn:
        return replace(self._builder.transcript.turn(), stop_reason=None, error=FAILED, exception=error)

    def _add_first_text(self, text: str) -> Iterator[Any]:
        text = self._space_repeated + text
        may_repeat = len(text) < len(self._space_sent) and self._space_sent.startswith(text)
        self._space_repeated = text.removeprefix(self._space_sent)
        if not may_repeat:
            yield from self.flush()

    def _with_all_counts(self, finish: Finish) -> Finish:
        report = self._tallies.report(self._number, finish)
        if not (report and self._number):
            return finish
        response = report.response if finish.response is None else finish.response
        return replace(report, stop_reason=finish.stop_reason, stop_sequence=finish.stop_sequence, response=response)

    def _pass(self, chunk: Any) -> Any:
        self._builder.add(chunk)
        self._open_items.track(chunk)
        if is_content(chunk):
            self._last_content, self.is_finished = chunk, False
        elif isinstance(chunk, Finish) and chunk.stop_reason:
            self.is_finished = True
        return chunk
