"""A request's history in its own format. An item goes as it came, or with new texts put in, or else is written anew."""

from dataclasses import replace
from itertools import groupby
from typing import Any

from .._formats._base.messages import Message
from .._formats._base.posted_item import PARSED_COPIES, Excerpt, PostedItem
from .._formats._base.posted_request import posted_request_of
from .._model.conversation import User
from .._model.events import Block
from .._model.request import ModelRequest
from .._model.turn import Turn
from .target import Target
from .translate_body import translate_body
from .translate_history import Sourced, translate_history, with_sources


class HistoryEdits:
    """`before` is the request as it is read from the copy of the body, which this changes."""

    def __init__(self, request: ModelRequest, before: ModelRequest, target: Target) -> None:
        self._posted, self._target = posted_request_of(before), target
        # For each item that the request was read with: its twin in the copy, and what that reads as.
        twins = zip(self._posted.items, before.history, strict=True)
        self._twins = dict(zip(posted_request_of(request).items, twins, strict=True))
        self.has_rewritten, self.has_changes = False, request.history != before.history
        self.messages: list[Message] = []
        items = with_sources(request)
        self.removed = {self._twins[source][0] for source in self._twins.keys() - {source for _, source in items}}
        for is_as_posted, run in groupby(items, lambda pair: self._edit_in_place(*pair)):
            write = self._as_posted if is_as_posted else self._rewritten
            self.messages += write([*run])

    def with_system(self, written: list[Message] | None) -> list[Message]:
        """`written` takes the place of the system messages that the body began with."""
        system = self._posted.system
        return (_joined(system.excerpts) if written is None else written + _bystanders(system)) + self.messages

    def _edit_in_place(self, item: User | Turn, source: PostedItem | None) -> bool:
        if source is None or source.is_ours:
            return False
        twin, before = self._twins[source]
        if isinstance(item, Turn) and isinstance(before, Turn):
            return item.provider_data == before.provider_data and put_texts(twin, before.blocks, item.blocks)
        return put_texts(twin, before.parts, item.parts)

    def _twins_of(self, items: Sourced) -> list[PostedItem]:
        return [self._twins[source][0] for _, source in items if source]

    def _as_posted(self, items: Sourced) -> list[Message]:
        return _joined([excerpt for twin in self._twins_of(items) for excerpt in twin.excerpts])

    def _rewritten(self, items: Sourced) -> list[Message]:
        self.has_rewritten = self.has_changes = True
        target = self._target
        messages = translate_history(items, target, is_whole=False)
        translate_body(ModelRequest(), messages, target)  # only to put the marks in them
        target.marks = []
        return messages + [message for twin in self._twins_of(items) for message in _bystanders(twin)]


def put_texts(posted: PostedItem, old: list[Any], new: list[Any]) -> bool:
    """If only texts have changed, put them in the body. A blank one may be refused there, so it does not count."""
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
        for key in PARSED_COPIES:
            posted.nodes[position].parent[key].remove()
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
