"""One item of a posted history as it is being read, with all that ties it to the body that it came in."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..._model.chunks import Attachment, ProviderData, ToolResult, is_runnable
from ..._model.conversation import User
from ..._model.events import Block
from ..._model.kinds import TEXT, THINKING, TOOL_RESULT, TOOL_USE
from ..._model.results import Parts, block_of_result, joined
from ..._model.turn import Turn
from ..._util.errors import ProtocolError
from ..._util.json import json_text
from ..._util.json_node import JsonNode
from .posted import posted_data, posted_file, posted_name
from .references import is_public_url
from .seals import unseal

CACHE_FIELDS = ("cache_control", "prompt_cache_breakpoint")
PARSED_COPIES = ("parsed", "parsed_arguments", "parsed_output")  # the SDKs' helpers add these beside a text
_NOT_GIVEN = "[A file is left out here, since this model cannot be given it.]"


class Excerpt(NamedTuple):
    """A posted message, or if `content` is set, only those blocks of it."""

    message: dict[str, Any]
    content: list[Any] | None = None
    is_bystander: bool = False  # it only lies beside its item, and stays if that is rewritten


class Loss(NamedTuple):
    """Something that no request can carry once it is written anew, or only one in the format `kept_by`."""

    node: JsonNode
    kept_by: str = ""
    data: Sequence[ProviderData] = ()  # of reasoning, which even `kept_by` may have to leave out


class Mark(NamedTuple):
    """A cache mark, after the part or block at `position`."""

    node: JsonNode
    position: int


@dataclass(slots=True, eq=False)
class PostedItem:
    """`parts` are a User's, or a Turn's blocks and data. `nodes` has each string or file, and each block, in order."""

    kind: type[User | Turn]
    format: str
    parts: list[Any] = field(default_factory=list)
    nodes: list[JsonNode] = field(default_factory=list)
    excerpts: list[Excerpt] = field(default_factory=list)
    editable: set[int] = field(default_factory=set)  # the positions whose node is just their text
    losses: list[Loss] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    error_flags: list[JsonNode] = field(default_factory=list)
    files: list[tuple[Attachment, JsonNode]] = field(default_factory=list)
    not_portable: list[JsonNode] = field(default_factory=list)  # without these, another provider's answer is wrong
    # The rest are of a Turn.
    thoughts: dict[int, str] = field(default_factory=dict)  # as they came, by their blocks' indexes
    short_names: dict[str, str] = field(default_factory=dict)  # of its calls, without their namespaces
    starts: set[int] = field(default_factory=set)  # the index at which each of its later messages begins
    has_results: bool = False
    is_ours: bool = False  # it has a seal or an id that we made, so it cannot go to a provider as it came
    _referring: list[JsonNode] = field(default_factory=list)  # sealed data that names its call or its text

    def lose(self, node: JsonNode, kept_by: str = "", data: Sequence[ProviderData] = ()) -> None:
        self.losses.append(Loss(node, kept_by, data))

    def read_rest(self, node: JsonNode, known: Container[str], kept_by: str = "") -> None:
        """Call it once the node's content has been added. It finds a cache mark, and names each other field."""
        for key, value in node.value.items():
            if key in known or key in PARSED_COPIES or not value:
                continue
            if key in CACHE_FIELDS and isinstance(value, dict) and self.nodes:
                self.marks.append(Mark(node[key], len(self.nodes) - 1))
            else:
                self.lose(node[key], kept_by)

    def add_text(self, node: JsonNode, text: str | None = None) -> None:
        """`text` stands for a node that is not a string."""
        if text is None:
            text = node.text()
            self.editable.add(len(self.nodes))
        self._add(Block(0, TEXT.name, text) if self.kind is Turn else text, node)

    def add_content(self, content: JsonNode, read_part: "Callable[[PostedItem, JsonNode], None]") -> None:
        if isinstance(content.value, str):
            self.add_text(content)
        elif not isinstance(content.value, list | None):
            raise content.error("must be a string or a list")
        else:
            for part in content:
                read_part(self, part)

    def add_file(self, node: JsonNode, url: str, media_type: str, name: str = "") -> None:
        """A file with no URL is one that its provider has stored. Another provider can only be told of it."""
        try:
            file = posted_file(node, url, media_type, name) if is_public_url(url) and self.kind is not Turn else None
        except ProtocolError:  # its own provider may be able to read it
            file = None
        if file is None:
            self.lose(node)
            self.add_text(node, _NOT_GIVEN)
        else:
            self.files.append((file, node))
            self._add(file, node)

    def add_thinking(self, node: JsonNode, text: str) -> int | None:
        """Returns the index of its block. With no text it has none."""
        if not text:
            return None
        self.thoughts[len(self.nodes)] = text
        return self._add(Block(0, THINKING.name, text), node)

    def add_call(self, id: str, name: JsonNode, arguments: JsonNode, text: str | None = None, prefix: str = "") -> int:
        """`text` stands for `arguments`, which are otherwise JSON text or an object."""
        if text is None and isinstance(arguments.value, str):
            if not is_runnable(text := arguments.text().strip() or "{}"):
                self.lose(arguments)
            self.editable.add(len(self.nodes))
        elif text is None:
            text = json_text(arguments.expect(dict, {}))
        if prefix:
            self.short_names[prefix + name.text()] = name.text()
        return self._add(Block(0, TOOL_USE.name, text, id, prefix + posted_name(name)), arguments)

    def add_result(self, id: str, node: JsonNode, content: "PostedItem", error_flag: JsonNode | None) -> None:
        """`content` has been read as if it were a user's message."""
        position, self.has_results = len(self.nodes), True
        if content.editable and len(content.parts) == 1:
            self.editable.add(position)
            block, node = Block(0, TOOL_RESULT.name, content.parts[0], id), content.nodes[0]
        else:
            parts: Parts = content.parts
            block = block_of_result(ToolResult(id, joined(parts)))
        if error_flag is not None and error_flag.expect(bool, False):
            block.is_error = True
            self.error_flags.append(error_flag)
        self._add(block, node)
        self.losses += content.losses
        self.files += content.files
        self.marks += [Mark(mark.node, position) for mark in content.marks]

    def add_data(self, kind: str, data: object, block: int | None = None) -> None:
        """What this format's own provider needs back."""
        self.parts.append(ProviderData(kind, data, format=self.format, block=block))

    def add_seal(self, node: JsonNode, thinking: list[str]) -> None:
        """A damaged one is named as lost. An error would end the conversation, since it comes with every request."""
        self.is_ours = True
        try:
            sealed = JsonNode(unseal(node.text()), "seal", "")
            texts = [sealed["thinking"].text()] if sealed["thinking"] else thinking
            index = None
            for text in filter(None, texts):
                index = self.add_thinking(node, text)
            sealed["data"].expect(list)
            entries = [(entry, posted_data(entry, index)) for entry in sealed["data"]]
            self._referring += [entry for entry, _ in entries if _names_its_block(entry)]
        except ProtocolError:
            self.lose(node)
            return
        own = [data for entry, data in entries if data and not _names_its_block(entry)]
        self.parts += own
        # No format keeps data that had to be cut down, or thinking that has none.
        formats = {data.format if data and data.data is entry["data"].value else "" for entry, data in entries}
        self.losses += [Loss(node, format, own) for format in sorted(formats or ([""] if any(texts) else []))]

    def _add(self, part: Any, node: JsonNode) -> int:
        if isinstance(part, Block):
            part.index = len(self.nodes)
        self.parts.append(part)
        self.nodes.append(node)
        return len(self.nodes) - 1

    def item(self) -> User | Turn:
        if issubclass(self.kind, User):
            return self.kind(*self.parts)
        return Turn(parts=self._with_referring_data() if self._referring else self.parts, next_index=len(self.nodes))

    def _with_referring_data(self) -> list[Any]:
        """Data whose block the client has not returned is left out."""
        blocks = [part for part in self.parts if isinstance(part, Block)]
        calls = {block.id: block.index for block in blocks if block.type == TOOL_USE.name}
        texts = [block.index for block in blocks if block.type == TEXT.name]
        by_block: dict[int | None, list[ProviderData]] = {}
        for entry in self._referring:
            # One format joins all the texts of a message.
            text = texts[min(abs(entry["text"].value or 0), len(texts) - 1)] if texts else None
            if data := posted_data(entry, None):
                index = calls.get(entry["call"].value) if entry["call"] else text
                by_block.setdefault(index, []).append(replace(data, block=index))
        # The client's own copy of a block's item says less than the sealed one.
        sealed = {(data.block, data.kind) for listed in by_block.values() for data in listed if data.block is not None}
        kept = [part for part in self.parts if isinstance(part, Block) or (part.block, part.kind) not in sealed]
        after = ([part, *by_block.get(part.index, ())] if isinstance(part, Block) else [part] for part in kept)
        return [part for parts in after for part in parts]


def _names_its_block(entry: JsonNode) -> bool:
    return any(each is not None for each in (entry["call"].expect(str, None), entry["text"].expect(int, None)))
