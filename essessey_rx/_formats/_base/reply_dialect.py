"""The base of the dialects that answer a ModelRequest. They send only what their API could, and stream all of it.

A client gets items: texts, thoughts and calls. What the provider needs back rides in the seal of a thought. So a
thought stays open until the next item begins, and one with no text is made for data that has no other.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import StringIO
from secrets import token_hex
from typing import Any, ClassVar

from ..._model.chunks import (
    CUT_OFF_REASONS,
    SIGNATURE,
    STOPPED_BY_USER,
    Approval,
    Citation,
    Note,
    ProviderData,
    TokenUsage,
)
from ..._model.events import (
    Block,
    ContentBlockStart,
    ContentBlockStop,
    MessageDelta,
    MessageError,
    MessageStart,
    Write,
    block_from_start,
)
from ..._model.files import is_web_url
from ..._model.kinds import FILE, TEXT, THINKING, TOOL_RESULT, TOOL_USE, BlockKind, block_kind
from ..._model.request import ModelRequest
from ..._model.turn import Turn
from ..._model.usage import sum_usage
from ..._rules.calls import UniqueIds
from ..._rules.server_calls import server_call_of
from ..._util.errors import not_open_error
from .dialect import StencilDialect
from .failures import Failure
from .payloads import Payload, is_needed_back, provider_data_payload
from .seals import sealable
from .tools import portable_names

_WITHDRAWN = Failure(502, "A tool call was called off after it had been sent. Run none of this answer's calls.")


@dataclass(slots=True, eq=False)
class Item:
    kind: BlockKind
    id: str = ""  # of a call, as the client knows it
    name: str = ""  # likewise
    tool: Mapping[str, Any] = field(default_factory=dict)  # as the request has it, if it does
    text: StringIO = field(default_factory=StringIO)
    notes: list[ProviderData] = field(default_factory=list)  # of a thought
    data: list[Payload] = field(default_factory=list)  # what its seal is to hold; set before it is closed
    write: Write | None = None  # once it has been opened


class ReplyDialect(StencilDialect):
    """With `is_whole`, its payloads are only gathered, for `whole_reply`.

    With no request it is an ordinary dialect, whose source may well answer its own calls. So it holds those to the end.
    """

    format: ClassVar[str]  # not `name`, which would make it the dialect that `dialect=` finds

    def __init__(self, request: ModelRequest | None = None, *, is_whole: bool = False) -> None:
        self.request, self.is_whole, self._holds_calls = request or ModelRequest(), is_whole, request is None
        self.failure: Failure | None = None  # what to say if the message ends in an error
        self.has_content = False
        tools = {tool["name"]: tool for tool in self.request.tools}
        plain = {name.removeprefix(f"{t['namespace']}."): t for name, t in tools.items() if t.get("namespace")}
        self._tools = plain | {portable: tools[name] for name, portable in portable_names(tools).items()} | tools
        self._reset()

    def _reset(self) -> None:
        turns = (item for item in self.request.history if isinstance(item, Turn))
        # Some servers number their calls from 0 in each answer.
        self._ids = UniqueIds(call.id for turn in turns for call in turn.tool_calls)
        self._block: Block | None = None
        self._file = StringIO()
        self.item: Item | None = None
        self.calls: dict[str, Item] = {}  # by the id of their block
        self.withdrawn: set[str] = set()  # the client's ids of those that it must not run
        self._waiting: list[Payload] = []  # for the next seal
        self._text_count = 0
        self._stop_sequence: str | None = None

    # What a subclass writes.

    @abstractmethod
    def start(self, id: str, model: str) -> None: ...

    @abstractmethod
    def open_item(self, item: Item) -> Write: ...

    @abstractmethod
    def close_item(self, item: Item) -> None: ...

    @abstractmethod
    def take_native(self, note: ProviderData, item: Item | None) -> bool:
        """Use data that this API has a field for. `item` is its owner. Returns whether it then needs no seal."""

    @abstractmethod
    def send_image(self, block: Block) -> bool:
        """Say whether the API has a place for it."""

    @abstractmethod
    def cite(self, citation: Citation) -> None: ...

    @abstractmethod
    def finish(self, reason: str, usage: TokenUsage, stop_sequence: str | None) -> None: ...

    @abstractmethod
    def fail(self, failure: Failure) -> None: ...

    @staticmethod
    @abstractmethod
    def error_body(failure: Failure) -> Payload: ...

    @abstractmethod
    def whole_reply(self, payloads: list[Payload]) -> Payload:
        """What all that was sent adds up to."""

    def seal_late(self, data: list[Payload]) -> None:
        """Data of the text that ends an answer. No provider needs that, so it goes only where it makes no new item."""

    def streams_early(self, failure: Failure, headers: Mapping[str, str]) -> bool:
        """Whether the client that sent these headers understands this failure only as an event."""
        return False

    def wants_empty_thoughts(self) -> bool:
        """A client that has asked for neither tools nor reasoning may expect its answer to be the first item."""
        settings = self.request.settings
        return bool(
            self.request.tools or settings.get("reasoning_budget") or settings.get("reasoning_effort", "none") != "none"
        )

    # The events.

    def on_message_start(self, event: MessageStart) -> None:
        self._reset()
        self.start(event.id or f"msg_{token_hex(12)}", event.model or self.request.model)

    def on_block_start(self, event: ContentBlockStart) -> None:
        self._block, kind = block_from_start(event), block_kind(event.type)
        self.has_content = True
        if kind.is_prose:
            self._begin(Item(kind))
        elif kind is TOOL_USE and not server_call_of(event.id):
            tool = self._tools.get(event.name, {})
            self.calls[event.id] = Item(kind, self._ids.take(event.id), tool.get("name", event.name), tool)
            self.end_item()
            self.item = None if self._holds_calls else self.calls[event.id]
        elif kind is TOOL_RESULT:
            self._withdraw(event.id)

    def text_writer(self, index: int, type: str) -> Write:
        if not (self._block and self._block.index == index):
            raise not_open_error(index)
        if type == FILE.name:
            return self._file.write
        if type == TOOL_USE.name and self._holds_calls and self._block.id in self.calls:
            return self.calls[self._block.id].text.write
        return self._write if self.item and self._shows_open_block() else len

    def _write(self, text: str) -> None:
        item = self.item
        if item is None or (item.notes and item.kind is THINKING and _is_signed(item)):
            item = self._begin(Item(block_kind(self._block.type if self._block else TEXT.name)))
        if text:
            item.text.write(text)
            (item.write or self._open(item))(text)

    def on_block_stop(self, event: ContentBlockStop) -> None:
        block, is_shown, self._block = self._block, self._shows_open_block(), None
        if block is None:
            raise not_open_error(event.index)
        if block.type == TOOL_USE.name and (block.is_error or event.incomplete):
            self._withdraw(block.id)
        if block.type == FILE.name:
            block.text, self._file = self._file.getvalue(), StringIO()
            self._send_file(block)
        elif is_shown and block.type != THINKING.name:
            self.end_item()

    def on_note(self, note: Note) -> None:
        if isinstance(note, Citation):
            self.cite(note)
        elif isinstance(note, Approval):
            self._withdraw(note.call_id)
        elif isinstance(note, ProviderData) and note.kind == "stop_sequence" and isinstance(note.data, str):
            self._stop_sequence = note.data
        elif isinstance(note, ProviderData):
            self._add_data(note)

    def on_message_delta(self, event: MessageDelta) -> None:
        reason = event.stop_reason
        if reason == STOPPED_BY_USER:
            self.withdrawn |= {call.id for call in self.calls.values()}
        calls = [call for call in self.calls.values() if call.id not in self.withdrawn]
        for call in calls if self._holds_calls else ():
            self._send_held(call)
        self.end_item(ends_answer=not calls)
        if self._waiting and calls:
            self._begin(Item(THINKING))
            self.end_item()
        elif self._waiting:
            self.seal_late(self._waiting)
        # The reason of an answer that was cut off tells a client not to run its calls. Nothing else does.
        if self.withdrawn and not (self.is_whole or self._holds_calls or reason in CUT_OFF_REASONS - {STOPPED_BY_USER}):
            self.failure = _WITHDRAWN
            self.fail(_WITHDRAWN)
            return
        if reason not in CUT_OFF_REASONS and (calls or reason == "tool_use"):
            reason = "tool_use" if calls else "end_turn"
        usage = sum_usage(event.usages) if event.usages else TokenUsage(event.input_tokens, event.output_tokens)
        self.finish(reason, usage, event.stop_sequence or self._stop_sequence)

    def _send_held(self, call: Item) -> None:
        arguments, call.text = call.text.getvalue(), StringIO()
        self._begin(call)
        self._write(arguments)

    def on_message_stop(self, event: object) -> None:
        """`finish` has sent it, since the ending may have become an error there."""

    def on_error(self, event: MessageError) -> None:
        self.withdrawn |= {call.id for call in self.calls.values()}
        self.fail(self.failure or Failure(message=event.message))

    # Items.

    def _shows_open_block(self) -> bool:
        block = self._block
        return bool(
            block and (block_kind(block.type).is_prose or (block.type == TOOL_USE.name and block.id in self.calls))
        )

    def _begin(self, item: Item) -> Item:
        self.end_item()
        self.item = item
        return item

    def _open(self, item: Item) -> Write:
        self._text_count += item.kind is TEXT
        item.write = self.open_item(item)
        return item.write

    def end_item(self, *, ends_answer: bool = False) -> None:
        if (item := self.item) is None:
            return
        self.item = None
        if item.kind is THINKING:
            item.data = sealable(item.notes, item.text.getvalue())
        if item.write is None:
            if not self._is_sent_empty(item, ends_answer):
                return
            self._open(item)
        if item.kind is THINKING:
            item.data, self._waiting = self._waiting + item.data, []
        self.close_item(item)

    def _is_sent_empty(self, item: Item, ends_answer: bool) -> bool:
        """A client may take the last item for the answer. Only after a call is the data there a must."""
        if item.kind is not THINKING:
            return item.kind is TOOL_USE
        is_as_its_api_sent_it = any(data["format"] == self.format for data in item.data)
        has_data = bool(item.data or self._waiting)
        return is_as_its_api_sent_it or (has_data and self.wants_empty_thoughts() and not ends_answer)

    def _withdraw(self, id: str) -> None:
        if id in self.calls:
            self.withdrawn.add(self.calls[id].id)

    def _send_file(self, block: Block) -> None:
        self.end_item()
        if not (block.media_type.startswith("image/") and self.send_image(block)):
            where = block.text if is_web_url(block.text) else "This API has no place for it."
            self._begin(Item(TEXT))
            self._write(f"[The model made a file ({block.media_type}). {where}]")
            self.end_item()

    # Provider data.

    def _add_data(self, note: ProviderData) -> None:
        """That of a file, or of a call that the client is not shown, is of no use to it."""
        block_type = self._block.type if self._block else ""
        if note.call is not None or block_type == TOOL_USE.name:
            call = self.calls.get(str(self._block.id if self._block and note.call is None else note.call))
            if call and not self.take_native(note, call):
                self._seal_later(note, call=call.id)
        elif block_type == TEXT.name and self.item:
            if not self.take_native(note, self.item):
                self._seal_later(note, text=self._text_count - (self.item.write is not None))
        elif block_type not in (FILE.name, TOOL_RESULT.name):
            thought = self.item if self.item and self.item.kind is THINKING else None
            if not self.take_native(note, thought):
                self._add_to_thought(note, thought)

    def _seal_later(self, note: ProviderData, **owner: object) -> None:
        if is_needed_back(note) and (data := provider_data_payload(note) | owner) not in self._waiting[-1:]:
            self._waiting.append(data)

    def _add_to_thought(self, note: ProviderData, thought: Item | None) -> None:
        if is_needed_back(note) and (thought is None or (note.kind == SIGNATURE and _is_signed(thought))):
            thought = self._begin(Item(THINKING))
        if thought:
            thought.notes.append(note)


def _is_signed(thought: Item) -> bool:
    """Two thoughts in a row come as one block, with a signature after each. At most two notes follow a signature."""
    return any(note.kind == SIGNATURE for note in thought.notes[-3:])
