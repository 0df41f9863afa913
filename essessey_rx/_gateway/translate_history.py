"""Writes a request's history anew. The format's own writer does most of it, as for `to_messages`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from .._formats._base.attachments import is_text_file, normalize_part
from .._formats._base.history import CONVERSATION_BEGINS, NO_RESULT, as_turn
from .._formats._base.messages import Message
from .._formats._base.posted_item import PostedItem
from .._formats._base.posted_request import posted_request_of
from .._formats._base.strict import strict_history
from .._formats.table import REQUEST_WRITERS, needs_its_reasoning
from .._model.chunks import SIGNATURE, Attachment, ProviderData, ToolResult
from .._model.conversation import User
from .._model.events import Block
from .._model.kinds import TEXT, THINKING, TOOL_USE
from .._model.request import ModelRequest, SystemMessage
from .._model.results import PARTS_TYPE, block_of_result, content_of
from .._model.turn import Part, Turn, answered_call_ids
from .._rules.original import with_originals
from .target import Target

Sourced = list[tuple[User | Turn, PostedItem | None]]  # each item, with what it was read from


def with_sources(request: ModelRequest) -> Sourced:
    """An item that has taken the place of one that was read, and is of its kind, counts as an edit of that one."""
    posted = posted_request_of(request)
    positions = {id(item): position for position, item in enumerate(posted.history)}
    claimed = {positions.get(id(item)) for item in request.history}
    pairs: Sourced = []
    next_position = 0
    for item in request.history:
        position = positions.pop(id(item), None)
        is_free = next_position < len(posted.items) and next_position not in claimed
        if position is None and is_free and type(item) is posted.items[next_position].kind:
            claimed.add(position := next_position)
        next_position = next_position if position is None else position + 1
        pairs.append((item, None if position is None else posted.items[position]))
    return pairs


def translate_history(items: Sourced, target: Target, *, is_whole: bool) -> list[Message]:
    history: list[Any] = []
    for position, (item, source) in enumerate(items):
        _name_files(item, source, target, f"history[{position}]")
        item = _fitted_user(item, source, target) if isinstance(item, User) else _fitted_turn(item, source, target)
        if source:
            target.take_over(source, "messages", _parts_of(item))
        has_no_text = isinstance(item, User) and not item.parts and source and source.kind is SystemMessage
        history += [] if has_no_text else [item]  # such a message only changes settings or tools
    if is_whole and history and isinstance(history[-1], Turn):
        history[-1] = _with_every_result(history[-1])
    history, write = with_originals(history), REQUEST_WRITERS[target.format].write_messages
    messages = write(strict_history(history) if target.strict else history)
    _name_unsent_reasoning(items, messages, target)
    return messages if messages or not is_whole else write([User(CONVERSATION_BEGINS)])


def _fitted_user(user: User, source: PostedItem | None, target: Target) -> User:
    if not isinstance(user, SystemMessage) or (target.writer.HAS_SYSTEM_MESSAGES and not target.strict):
        return user
    if source and source.nodes:
        target.dropped.append(f"{source.nodes[0].place.partition(']')[0]}].role")
    return User(*(f"<system>\n{part}\n</system>" if isinstance(part, str) else part for part in user.parts))


def _fitted_turn(item: object, source: PostedItem | None, target: Target) -> Turn:
    turn = as_turn(item)
    # Its own format has a field for a call's namespace, and a message for each text.
    names = source.short_names if source and target.is_own else target.names
    breaks = _texts_that_follow_a_text(turn) & source.starts if source and source.starts and not target.is_own else ()
    if names or breaks:
        blocks = [replace(block, text=f"\n\n{block.text}") if block.index in breaks else block for block in turn.blocks]
        renamed = (replace(b, name=names[b.name]) if b.type == TOOL_USE.name and b.name in names else b for b in blocks)
        turn = replace(turn, blocks=[*renamed])
    if source and source.thoughts:
        thoughts = {block.index: block.text for block in turn.blocks if block.type == THINKING.name}
        if any(thoughts.get(index) != text for index, text in source.thoughts.items()):
            target.dropped += [source.nodes[index].place for index in source.thoughts]
            return Turn(parts=[_unsigned(part, source) for part in turn.parts], next_index=turn.next_index)
    return turn


def _texts_that_follow_a_text(turn: Turn) -> set[int]:
    texts = {block.index for block in turn.blocks if block.type == TEXT.name and block.text.strip()}
    return {index for index in texts if index - 1 in texts}


def _unsigned(part: Part, source: PostedItem) -> Part:
    """The user has changed the thinking, so its signatures no longer hold, and its data may have the old words.

    An empty thought takes their place, which tells a writer that the items after it have lost their reasoning.
    """
    if not (isinstance(part, ProviderData) and part.block in source.thoughts):
        return part
    return Block(-1, THINKING.name, "") if part.kind == SIGNATURE or not isinstance(part.data, str) else part


def _with_every_result(turn: Turn) -> Turn:
    """No provider takes a request that ends in a call. For an earlier call, the history's own repair does this."""
    answered = answered_call_ids(turn)
    missing = [ToolResult(call.id, NO_RESULT, True) for call in turn.tool_calls if call.id not in answered]
    late = [replace(block_of_result(result), index=index) for index, result in enumerate(missing, turn.next_index)]
    return Turn(parts=[*turn.parts, *late]) if late else turn


def _name_unsent_reasoning(items: Sourced, messages: list[Message], target: Target) -> None:
    """The Responses writer leaves out reasoning that lacks an id, or the item after it. Only its output tells which."""
    sent = {id for message in messages if isinstance(id := message.get("id"), str)}

    def is_unsent(item: Message) -> bool:
        id = item.get("id")
        return id not in sent if isinstance(id, str) else not id and item.get("type") == "reasoning"

    for loss in (loss for _, source in items if source for loss in source.losses if loss.kept_by == target.format):
        kept = (data.data for data in loss.data if needs_its_reasoning(data) and isinstance(data.data, dict))
        if any(map(is_unsent, kept)):
            target.dropped.append(loss.node.place)


def _name_files(item: User | Turn, source: PostedItem | None, target: Target, place_of_item: str) -> None:
    files = {(file.url, bytes(file.data)) for file in _files_in(item) if not _is_carried(file, target)}
    if files:
        posted = [
            (key, node.place) for f, node in (source.files if source else ()) if (key := (f.url, f.data)) in files
        ]
        target.dropped += [place for _, place in posted] + ([place_of_item] if files - dict(posted).keys() else [])


def _is_carried(file: Attachment, target: Target) -> bool:
    normal = normalize_part(file)
    return isinstance(normal, Attachment) and (is_text_file(normal) or target.writer.takes_file(normal))


def _parts_of(item: User | Turn) -> Sequence[Any]:
    return item.parts if isinstance(item, User) else as_turn(item).blocks


def _files_in(item: User | Turn) -> Iterator[Attachment]:
    for part in _parts_of(item):
        if isinstance(part, Attachment):
            yield part
        elif isinstance(part, Block) and part.media_type == PARTS_TYPE:
            yield from (each for each in content_of(part) if isinstance(each, Attachment))
