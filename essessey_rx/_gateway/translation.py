"""Writes a request anew in a provider's format, and names all that the format could not carry."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from .._formats._base.attachments import file_as_text, is_text_file, normalize_part
from .._formats._base.draft import CacheMark, Draft
from .._formats._base.history import CONVERSATION_BEGINS, NO_RESULT, as_turn
from .._formats._base.messages import Message
from .._formats._base.posted_item import Mark, PostedItem
from .._formats._base.posted_request import posted_request_of
from .._formats._base.strict import strict_history
from .._formats._base.tools import portable_names
from .._formats.table import BODY_WRITERS, REQUEST_WRITERS
from .._model.chunks import Attachment, ToolResult
from .._model.conversation import User
from .._model.events import Block
from .._model.files import base64_text, url_of
from .._model.kinds import FILE, TOOL_USE
from .._model.request import ModelRequest, SystemMessage
from .._model.results import PARTS_TYPE, block_of_result, content_of
from .._model.turn import Turn, answered_call_ids
from .._rules.original import with_originals
from .._util.json_node import JsonNode, path_of

Sourced = Sequence[tuple[User | Turn, PostedItem | None]]  # each item, with what it was read from
_DEFAULTS = {"parallel_tool_calls": True, "frequency_penalty": 0, "presence_penalty": 0, "output_strict": False}


def with_sources(request: ModelRequest) -> Sourced:
    """An item that has taken the place of one that was read, and is of its kind, counts as an edit of that one."""
    posted = posted_request_of(request)
    positions = {id(item): position for position, item in enumerate(posted.history)}
    claimed = {positions.get(id(item)) for item in request.history}
    pairs: list[tuple[User | Turn, PostedItem | None]] = []
    next_position = 0
    for item in request.history:
        position = positions.pop(id(item), None)
        is_free = next_position < len(posted.items) and next_position not in claimed
        if position is None and is_free and type(item) is posted.items[next_position].kind:
            claimed.add(position := next_position)
        next_position = next_position if position is None else position + 1
        pairs.append((item, None if position is None else posted.items[position]))
    return pairs


class Translation:
    def __init__(self, request: ModelRequest, format: str, *, strict: bool) -> None:
        self._request, self._format, self._strict = request, format, strict
        self._posted, self._is_own = posted_request_of(request), format == request.format and not strict
        self._writer, self._body_writer = REQUEST_WRITERS[format], BODY_WRITERS[format]
        self._names = self._tool_names()
        self._marks: list[CacheMark] = []
        self.dropped: list[str] = []

    def _tool_names(self) -> dict[str, str]:
        """Those that change. Its own format has a field for a namespace, so there the name goes without it."""
        tools = self._request.tools
        if self._is_own:
            return {t["name"]: t["name"].removeprefix(f"{t['namespace']}.") for t in tools if t.get("namespace")}
        names = portable_names(tool["name"] for tool in tools)
        return {name: portable for name, portable in names.items() if not self._writer.TOOL_NAME.fullmatch(name)}

    def messages(self, items: Sourced, *, is_whole: bool = True) -> list[Message]:
        history: list[Any] = []
        for position, (item, source) in enumerate(items):
            self._name_losses(item, source, f"history[{position}]")
            history.append(item := self._fitted(item, source))
            self._marks += self._marks_of("messages", source.marks, _parts_of(item)) if source else []
        if is_whole and history and not isinstance(history[-1], User):
            history[-1] = _with_every_result(as_turn(history[-1]))
        history = with_originals(history)
        messages = self._writer.write_messages(strict_history(history) if self._strict else history)
        return messages if messages or not is_whole else self._writer.write_messages([User(CONVERSATION_BEGINS)])

    def _fitted(self, item: User | Turn, source: PostedItem | None) -> User | Turn:
        if isinstance(item, SystemMessage) and (self._strict or not self._body_writer.HAS_SYSTEM_MESSAGES):
            self.dropped += [f"{_message_place(source.nodes[0])}.role"] if source and source.nodes else []
            return User(*(f"<system>\n{part}\n</system>" if isinstance(part, str) else part for part in item.parts))
        if self._names and isinstance(item, Turn):
            return replace(item, blocks=[*map(self._renamed, item.blocks)])
        return item

    def _renamed(self, block: Block) -> Block:
        is_renamed = block.type == TOOL_USE.name and block.name in self._names
        return replace(block, name=self._names[block.name]) if is_renamed else block

    def _name_losses(self, item: User | Turn, source: PostedItem | None, place: str) -> None:
        for file in _files_in(item):
            normal = normalize_part(file)
            if isinstance(normal, str) or not (is_text_file(normal) or self._body_writer.takes_file(normal)):
                nodes = (
                    node.place
                    for each, node in (source.files if source else ())
                    if each.url == file.url and each.data == file.data
                )
                self.dropped += [*nodes] or [place]
        if source:
            self._name(source)

    def _name(self, source: PostedItem) -> None:
        self.dropped += [node.place for node, kept_by in source.losses if self._strict or kept_by != self._format]
        self.dropped += [] if self._body_writer.MARKS_ERRORS else [node.place for node in source.error_flags]

    def _marks_of(self, area: str, marks: list[Mark], parts: Sequence[Any]) -> list[CacheMark]:
        """If an edit has left an item fewer parts, its mark goes on the last."""
        anchors = [_spellings(parts[min(mark.position, len(parts) - 1)]) if parts else () for mark in marks]
        return [
            CacheMark(area, anchor, str(node.key), node.value, node.place)
            for (node, _), anchor in zip(marks, anchors, strict=True)
        ]

    def body(self, messages: list[Message]) -> Message:
        history_marks, self._marks = self._marks, []
        tools = self._tools()
        mode, forced = self._tool_choice(tools)
        system = self._system()
        draft = Draft(
            model=self._request.model,
            system=system,
            messages=messages,
            tools=tools,
            tool_choice=mode,
            forced_tool=forced,
            settings=dict(self._request.settings),
            marks=[*self._marks, *history_marks],
            places=self._posted.places,
            is_own=self._is_own,
            strict=self._strict,
        )
        body = self._body_writer.write_body(draft)
        for name in (name for name, value in draft.settings.items() if value != _DEFAULTS.get(name)):
            draft.drop(name)
        self.dropped += draft.dropped + [mark.place for mark in draft.marks if mark.area]
        return body

    def name_extra(self) -> None:
        self.dropped += map(path_of, self._posted.places_in(self._request.extra))

    def _system(self) -> list[str]:
        """In its pieces, if it is unchanged, since a mark may part what stays the same from what does not."""
        source, system = self._posted.system, self._request.system
        texts = self._posted.system_texts()
        is_unchanged = system == "\n\n".join(texts)
        self._name(source)
        self.dropped += [node.place for _, node in source.files]
        marks = self._marks_of("system", source.marks, source.parts if is_unchanged else [system])
        # A format with one text for it can mark only its end.
        self._marks += [each._replace(anchor=(*each.anchor, system)) for each in marks]
        return texts if is_unchanged else [system] if system.strip() else []

    def _tools(self) -> list[Message]:
        """Of several with one name, the first counts."""
        sources = {each.tool["name"]: each for each in reversed(self._posted.tools)}
        choice = self._request.tool_choice
        allowed = {*choice["names"]} if isinstance(choice, dict) and "names" in choice else None
        tools: dict[str, Message] = {}
        for position, tool in enumerate(self._request.tools):
            name, source = self._names.get(tool["name"], tool["name"]), sources.get(tool["name"])
            natives = (each for each in self._posted.tools if each.entry.value is tool["native"])
            source = next(natives, source) if "native" in tool else source
            place = source.entry.place if source else f"tools[{position}]"
            if "native" in tool or (allowed is not None and tool["name"] not in allowed):
                self.dropped.append(place)
            elif name not in tools:
                tools[name] = {"description": "", "parameters": {}} | tool | {"name": name, "place": place}
                if source:
                    self._name(source.rest)
                    self._marks += self._marks_of("tools", source.rest.marks, [name])
        return [*tools.values()]

    def _tool_choice(self, tools: list[Message]) -> tuple[str | None, str | None]:
        choice, forced = self._request.tool_choice, None
        if isinstance(choice, dict):
            forced = choice.get("name") and self._names.get(choice["name"], choice["name"])
            choice = choice.get("mode", "required")
        if any(forced in (None, tool["name"]) for tool in tools):
            return choice, forced
        self.dropped += ["tool_choice"] if choice == "required" else []
        return None, None


def _with_every_result(turn: Turn) -> Turn:
    """No provider takes a request that ends in a call. For an earlier call, the history's own repair does this."""
    answered = answered_call_ids(turn)
    missing = [
        block_of_result(ToolResult(call.id, NO_RESULT, True)) for call in turn.tool_calls if call.id not in answered
    ]
    late = [replace(block, index=index) for index, block in enumerate(missing, turn.next_index)]
    return Turn(parts=[*turn.parts, *late]) if late else turn


def _parts_of(item: User | Turn) -> Sequence[Any]:
    return item.parts if isinstance(item, User) else as_turn(item).blocks


def _files_in(item: User | Turn) -> Iterator[Attachment]:
    for part in _parts_of(item):
        if isinstance(part, Attachment):
            yield part
        elif isinstance(part, Block) and part.media_type == PARTS_TYPE and part.type != FILE.name:
            yield from (each for each in content_of(part) if isinstance(each, Attachment))


def _spellings(part: str | Attachment | Block) -> tuple[str | bytes, ...]:
    """What a format may have written for it."""
    if isinstance(part, Block):
        return (part.id,) if part.id else (part.text, part.text.rstrip())
    if isinstance(file := normalize_part(part), str):
        return (file,)
    return (file.url,) if file.url else (file.data, base64_text(file.data), url_of(file), file_as_text(file))


def _message_place(node: JsonNode) -> str:
    return node.place.partition("]")[0] + "]"
