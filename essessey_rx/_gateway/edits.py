"""Writes a request in its own format: the body as it came, with only the user's changes made to it.

The body is read again from a copy. That shows what has changed, and gives nodes through which the copy is edited.
"""

from dataclasses import replace
from itertools import groupby
from typing import Any

from .._formats._base.messages import Message
from .._formats._base.posted_item import Excerpt, PostedItem
from .._formats._base.posted_request import PostedRequest, PostedTool, posted_request_of
from .._formats.table import BODY_READERS, BODY_WRITERS
from .._model.conversation import User
from .._model.events import Block
from .._model.request import ModelRequest
from .._model.turn import Turn
from .._util.json import copy_json
from .._util.json_node import JsonNode
from .translation import Sourced, Translation, with_sources


class Edits:
    def __init__(self, request: ModelRequest) -> None:
        self._request, self._format = request, request.format
        self._key, origin = BODY_WRITERS[request.format].MESSAGES, posted_request_of(request)
        self._posted = PostedRequest(origin.body.with_value(copy_json(origin.body.value)), request.format)
        BODY_READERS[request.format](self._posted)
        self._before = self._posted.request()
        self._positions = {item: position for position, item in enumerate(origin.items)}
        self._has_rewritten = False
        self.dropped: list[str] = []

    def body(self) -> Message:
        request, before, body = self._request, self._before, self._posted.body.value
        is_as_posted = _same_history(request.history, before.history) and not any(i.is_ours for i in self._posted.items)
        messages, head = self._messages(), _joined(self._posted.system.excerpts)
        is_as_posted &= request.system == before.system
        if request.system != before.system and self._edit_system():
            before.system = request.system
        old, new = self._translations(messages)
        written, _ = new.pop(self._key), old.pop(self._key)
        if request.system != before.system:
            head = written[: len(written) - len(messages)] + _bystanders(self._posted.system)
            self.dropped += [loss.node.place for loss in self._posted.system.losses]
        if not is_as_posted:
            body[self._key] = head + messages
        self._remove_changed_settings(old, new)
        old.pop("tools", None), new.pop("tools", None)
        self._edit_tools()
        apply_changes(body, old, new)
        apply_changes(body, before.extra, request.extra)
        return body  # type: ignore[no-any-return]

    def _translations(self, messages: list[Message]) -> tuple[Message, Message]:
        """The request as it was and as it is. They differ in just the fields that have to change."""
        old, new = (self._translation(each) for each in (self._before, self._request))
        # A setting may not fit messages that we have rewritten. With the client's own, that is the client's affair.
        bodies = old.body([] if self._has_rewritten else messages.copy()), new.body(messages.copy())
        known = set(old.dropped)
        self.dropped += [place for place in new.dropped if place not in known]
        return bodies

    def _translation(self, request: ModelRequest) -> Translation:
        """The tools are edited apart, so here only their names matter."""
        tools: list[Message] = [
            {key: tool[key] for key in ("name", "namespace") if key in tool} for tool in request.tools
        ]
        return Translation(replace(request, tools=tools), self._format, strict=False)

    def _messages(self) -> list[Message]:
        messages: list[Message] = []
        pairs = [(item, source, self._edited(item, source)) for item, source in with_sources(self._request)]
        for is_posted, group in groupby(pairs, lambda each: each[2] is not None):
            run = list(group)
            if is_posted:
                messages += _joined([excerpt for *_, excerpts in run for excerpt in excerpts or ()])
            else:
                messages += self._rewritten([(item, source) for item, source, _ in run])
        return messages

    def _edited(self, item: User | Turn, source: PostedItem | None) -> list[Excerpt] | None:
        """Its messages as they came, with any new texts put in. None if more than texts has changed."""
        if source is None or source.is_ours:
            return None
        position = self._positions[source]
        posted, before = self._posted.items[position], self._before.history[position]
        if isinstance(item, Turn) and isinstance(before, Turn):
            is_done = item.provider_data == before.provider_data and _put_texts(posted, before.blocks, item.blocks)
        else:
            is_done = _put_texts(posted, before.parts, item.parts)
        return posted.excerpts if is_done else None

    def _rewritten(self, items: Sourced) -> list[Message]:
        self._has_rewritten = True
        translation = self._translation(ModelRequest(format=self._format, tools=self._request.tools))
        messages: list[Message] = translation.body(translation.messages(items, is_whole=False))[self._key]
        self.dropped += translation.dropped
        posted = [self._posted.items[self._positions[source]] for _, source in items if source]
        return messages + [message for each in posted for message in _bystanders(each)]

    def _edit_system(self) -> bool:
        system = self._posted.system
        text = self._request.system
        return len(system.parts) == 1 and bool(text.strip()) and _put_texts(system, system.parts, [text])

    def _remove_changed_settings(self, old: Message, new: Message) -> None:
        """A client may have had a setting under another server's name for it, where the new value would not reach."""
        for name, place in self._posted.places.items():
            is_changed = self._request.settings.get(name) != self._before.settings.get(name)
            if is_changed and place.partition(".")[0] not in old.keys() | new.keys():
                self._posted.node_at(place).remove()

    def _edit_tools(self) -> None:
        if self._request.tools == self._before.tools:
            return
        wanted: dict[str, list[Message]] = {}
        for tool in self._request.tools:
            wanted.setdefault(tool["name"], []).append(tool)
        for posted in self._posted.tools:
            same_name = wanted.get(posted.tool["name"], [])
            if posted.tool in same_name:
                same_name.remove(posted.tool)
            elif same_name and "native" not in posted.tool and not posted.tool.get("custom"):
                _edit_tool(posted, same_name.pop(0))
            else:
                _remove_tool(posted.entry)
        if added := [tool for tools in wanted.values() for tool in tools]:
            only_added = Translation(ModelRequest(tools=added), self._format, strict=False).body([])
            natives = [tool["native"] for tool in added if "native" in tool]
            body = self._posted.body.value
            body["tools"] = [*(body.get("tools") or ()), *only_added.get("tools", ()), *natives]


def apply_changes(fields: dict[str, Any], old: dict[str, Any], new: dict[str, Any]) -> None:
    """Make in `fields` the changes that lead from `old` to `new`."""
    for key in [*new, *(key for key in old if key not in new)]:
        before, after = old.get(key, {}), new.get(key, {})
        if key in old and key in new and before == after:
            continue
        is_same_kind = isinstance(before, dict) and isinstance(after, dict) and isinstance(fields.get(key), dict)
        if is_same_kind and before.get("type") == after.get("type"):
            apply_changes(fields[key], before, after)
            if key in new or fields[key]:
                continue
        if key in new:
            fields[key] = after
        else:
            fields.pop(key, None)


def _same_history(history: list[User | Turn], before: list[User | Turn]) -> bool:
    """Turns are equal whatever their ProviderData."""
    data = [[getattr(item, "provider_data", None) for item in each] for each in (history, before)]
    return history == before and data[0] == data[1]


def _put_texts(posted: PostedItem, old: list[Any], new: list[Any]) -> bool:
    if len(old) != len(new):
        return False
    texts = {}
    for position, (before, after) in enumerate(zip(old, new, strict=True)):
        if before != after:
            text = after.text if isinstance(after, Block) and replace(after, text=before.text) == before else after
            if position not in posted.editable or not isinstance(text, str) or not text.strip():
                return False
            texts[position] = text
    for position, text in texts.items():
        posted.nodes[position].replace(text)
    return True


def _bystanders(item: PostedItem) -> list[Message]:
    return [excerpt.message for excerpt in item.excerpts if excerpt.is_bystander]


def _joined(excerpts: list[Excerpt]) -> list[Message]:
    messages: list[Message] = []
    for _, group in groupby(excerpts, lambda excerpt: id(excerpt.message)):
        first, *others = group
        content = [block for excerpt in (first, *others) for block in excerpt.content or ()]
        messages.append(first.message if first.content is None else first.message | {"content": content})
    return messages


def _edit_tool(posted: PostedTool, tool: Message) -> None:
    for name, key in ("description", "description"), ("parameters", posted.schema_key), ("strict", "strict"):
        if name in tool and tool[name] != posted.tool.get(name):
            posted.fields.value[key] = tool[name]


def _remove_tool(entry: JsonNode) -> None:
    """An empty list of tools is refused, and so is a namespace or an item that has one."""
    entry.remove()
    listed = entry.parent
    if not listed.value and not listed.parent.value.get("call_id"):
        if listed.parent.value.get("type") == "namespace":
            _remove_tool(listed.parent)
        elif "type" not in listed.parent.value:
            listed.remove()
