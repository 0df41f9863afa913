"""The record of one answer, and its stored form."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from .._util.dataclass_compat import opens_older_pickles
from .._util.json import to_json_value
from .._util.json_node import JsonNode, stored_fields
from . import html
from .chunks import Attachment, Note, ProviderData, TokenUsage, ToolCall
from .events import Block
from .files import attachment_from_url
from .kinds import FILE, NOTES, TEXT, THINKING, TOOL_RESULT, TOOL_USE
from .stored_data import loaded_data, stored_data
from .usage import sum_usage

Part = Block | Note
FORMAT = 1
_STORED_FIELDS = ("id", "model", "stop_reason", "error", "output_tokens", "input_tokens", "next_index")
_PART_NAMES: dict[type, str] = {Block: "block"} | {note: kind.name for note, kind in NOTES.items()}
_PART_TYPES = {name: part for part, name in _PART_NAMES.items()}


@opens_older_pickles
@dataclass(slots=True, kw_only=True, init=False)
class Turn:
    """All that the model said, in `parts`. `error` is None only if nothing failed or was cancelled.

    Equality compares what every dialect carries: the blocks, the notes and the ending.
    """

    # `parts` is three lists and their interleaving, not one list: programs written for 0.1 change `blocks` and
    # `provider_data` in place, and copy them with `dataclasses.replace`.
    blocks: list[Block]
    stop_reason: str | None
    output_tokens: int
    next_index: int
    error: str | None
    input_tokens: int | None = field(compare=False)
    provider_data: list[ProviderData] = field(compare=False, repr=False)
    exception: Exception | None = field(compare=False, repr=False)
    id: str = field(compare=False, repr=False)
    model: str = field(compare=False, repr=False)
    usages: list[TokenUsage] = field(compare=False, repr=False)
    _notes: list[Note] = field(repr=False)
    _order: list[int] = field(compare=False, repr=False)  # for each place, the list that fills it
    _keys: list[list[Any]] = field(compare=False, repr=False)  # for each list, what it held when `_order` was set

    def __init__(
        self,
        *,
        blocks: list[Block] | None = None,
        stop_reason: str | None = None,
        output_tokens: int = 0,
        next_index: int = 0,
        error: str | None = None,
        input_tokens: int | None = None,
        provider_data: list[ProviderData] | None = None,
        exception: Exception | None = None,
        id: str = "",
        model: str = "",
        usages: list[TokenUsage] | None = None,
        parts: Iterable[Part] | None = None,
        _notes: list[Note] | None = None,
        _order: list[int] | None = None,
        _keys: list[list[Any]] | None = None,
    ) -> None:
        self.stop_reason, self.error, self.exception, self.next_index = stop_reason, error, exception, next_index
        self.output_tokens, self.input_tokens, self.id, self.model = output_tokens, input_tokens, id, model
        self.usages = usages or []
        if parts is not None:
            self.parts = parts
            return
        self.blocks = [] if blocks is None else blocks
        self.provider_data = [] if provider_data is None else provider_data
        self._notes, self._order = _notes or [], _order or []
        self._keys = _keys or self._current_keys()

    @property
    def parts(self) -> list[Part]:
        """Blocks, notes and ProviderData, in order. The list is a copy: to change it, assign it."""
        groups: list[Sequence[Part]] = [self.blocks, self.provider_data, self._notes]
        places = list(map(_parts_by_place, groups, self._current_keys(), self._keys))
        placed = [part for group in self._order for part in next(places[group], ())]
        return placed + [part for remaining in places for place in remaining for part in place]

    @parts.setter
    def parts(self, parts: Iterable[Part]) -> None:
        groups: list[list[Any]] = [[], [], []]
        order = []
        for part in parts:
            order.append(group := 0 if isinstance(part, Block) else 1 if isinstance(part, ProviderData) else 2)
            groups[group].append(part)
        (self.blocks, self.provider_data, self._notes), self._order = groups, order
        self._keys = self._current_keys()

    def _current_keys(self) -> list[list[Any]]:
        """What tells a part from its neighbours, even in a copy. It holds no content, which the user may remove."""
        data_keys = [(data.kind, data.block) for data in self.provider_data]
        return [[block.index for block in self.blocks], data_keys, [None] * len(self._notes)]

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.blocks if block.type == TEXT.name)

    @property
    def thinking(self) -> str:
        return "".join(block.text for block in self.blocks if block.type == THINKING.name)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Without the calls that the provider ran or cancelled."""
        return [ToolCall(b.id, b.name, b.text) for b in self.blocks if b.type == TOOL_USE.name and not b.is_error]

    @property
    def attachments(self) -> list[Attachment]:
        return [attachment_from_url(b.text, b.media_type, b.name) for b in self.blocks if b.type == FILE.name]

    @property
    def usage(self) -> TokenUsage:
        return sum_usage(self.usages)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, which every later release reads. `exception` is left out."""
        parts = [_stored_part(part) for part in self.parts]
        stored = {name: getattr(self, name) for name in _STORED_FIELDS}
        usages = [stored_fields(usage) for usage in self.usages]
        return to_json_value({"format": FORMAT, **stored, "usages": usages, "parts": parts})  # type: ignore[no-any-return]

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Raises ProtocolError, naming the path, if it is damaged or of a later format."""
        root = JsonNode(stored, "turn", "Pass what Turn.to_dict() gave, unchanged.")
        root.expect_format(FORMAT)
        for name in (*_STORED_FIELDS, "usages", "parts"):
            if name not in stored:
                raise root[name].error("is missing")
        root["usages"].expect(list), root["parts"].expect(list)
        return cls(
            **{name: root[name].as_type(cls.__dataclass_fields__[name].type) for name in _STORED_FIELDS},
            usages=[usage.to_dataclass(TokenUsage, require_all=True) for usage in root["usages"]],
            parts=[_load_part(part) for part in root["parts"]],
        )

    def _repr_html_(self) -> str:
        usages = self.usages
        if not usages and self.output_tokens:
            usages = [TokenUsage(self.input_tokens, self.output_tokens)]
        return html.turn_cards(self.parts, self.stop_reason, self.error, usages, [self.model, self.id])


def _parts_by_place(parts: Sequence[Part], keys: list[Any], old_keys: list[Any]) -> Iterator[Sequence[Part]]:
    """For each place that a list had, what is there now that the user may have changed it. Then the rest of it."""
    if keys == old_keys:
        yield from zip(parts)
        return
    position, keys_left, old_keys_left = 0, Counter(keys), Counter(old_keys)
    for old_key in old_keys:
        start = position
        if keys_left[old_key]:  # it is still there, perhaps after some new parts
            position = keys.index(old_key, position) + 1
        elif position < len(keys) and not old_keys_left[keys[position]]:  # a new part has replaced it
            position += 1
        keys_left.subtract(keys[start:position])
        old_keys_left[old_key] -= 1
        yield parts[start:position]
    yield parts[position:]


def _stored_part(part: Part) -> dict[str, Any]:
    stored = {"part": _PART_NAMES[type(part)], **stored_fields(part)}
    return stored | stored_data(part.data) if isinstance(part, ProviderData) else stored


def _load_part(node: JsonNode) -> Part:
    if (part_type := _PART_TYPES.get(node["part"].text())) is None:
        raise node["part"].error(f"must be one of {', '.join(_PART_TYPES)}")
    part: Part = node.to_dataclass(part_type, require_all=True)
    if isinstance(part, ProviderData):
        part.data = loaded_data(node)
    elif isinstance(part, Block) and part.type == FILE.name:
        try:
            attachment_from_url(part.text, part.media_type)
        except ValueError:
            raise node["text"].error("is a damaged data URL") from None
    return part


def answered_call_ids(turn: Turn) -> set[str]:
    return {block.id for block in turn.blocks if block.type == TOOL_RESULT.name}
