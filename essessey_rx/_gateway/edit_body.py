"""Writes a request in its own format: the body as it came, with only the user's changes made to it.

The body is read again from a copy. That shows what has changed, and gives nodes through which the copy is edited.
"""

from dataclasses import replace
from typing import Any, cast

from .._formats._base.messages import Message
from .._formats._base.posted_request import PostedRequest, posted_request_of
from .._formats.table import BODY_READERS
from .._model.request import ModelRequest, Settings
from .._util.json import copy_json
from .edit_history import HistoryEdits, put_texts
from .edit_tools import edit_tools
from .target import Target
from .translate_body import allowed_tools, translate_body


def edit_body(request: ModelRequest) -> tuple[Message, list[str]]:
    origin, target = posted_request_of(request), Target(request.format, is_own=True)
    posted = PostedRequest(origin.body.with_value(copy_json(origin.body.value)), request.format)
    BODY_READERS[request.format](posted)
    before, body, key = posted.request(), posted.body.value, target.writer.MESSAGES
    history = HistoryEdits(request, before, target)
    is_new_system = request.system != before.system
    if is_new_system and put_texts(posted.system, posted.system.parts, [request.system]):
        before = replace(before, system=request.system)
    if _has_new_choice(request, before):
        request = replace(request, tools=allowed_tools(request))
    edit_tools(request.tools, posted, history.removed, target)
    head = _edit_fields(request, before, history, target)
    if history.has_changes or is_new_system:
        body[key] = history.with_system(head)
    apply_changes(body, before.extra, request.extra)
    return body, target.dropped


def _has_new_choice(request: ModelRequest, before: ModelRequest) -> bool:
    """One that names tools is written anew with them, so that it names none that has gone."""
    names_tools = isinstance(before.tool_choice, dict)
    return request.tool_choice != before.tool_choice or (names_tools and request.tools != before.tools)


def _edit_fields(
    request: ModelRequest, before: ModelRequest, history: HistoryEdits, target: Target
) -> list[Message] | None:
    """The request is translated as it was and as it is, and the body gets the difference.

    If the system text has changed, this returns the messages that now hold it.
    """
    posted = posted_request_of(before)
    # A setting may not fit the history. While the client has chosen both, that is the client's affair.
    must_fit = history.has_rewritten or request.settings != before.settings
    _edit_aliases(request, posted)
    old, old_dropped = _translated(before, [], posted)
    new, new_dropped = _translated(request, history.messages.copy() if must_fit else [], posted)
    written, _ = new.pop(target.writer.MESSAGES), old.pop(target.writer.MESSAGES)
    if _has_new_choice(request, before):
        posted.body["tool_choice"].remove()
        old.pop("tool_choice", None)
    apply_changes(posted.body.value, old, new)
    target.dropped += [place for place in new_dropped if place not in old_dropped]
    if request.system == before.system:
        return None
    target.dropped += [loss.node.place for loss in posted.system.losses]
    return written[: len(written) - (len(history.messages) if must_fit else 0)]  # type: ignore[no-any-return]


def _edit_aliases(request: ModelRequest, posted: PostedRequest) -> None:
    """A setting that the client had under another server's name for it keeps that name."""
    settings: dict[str, Any] = dict(request.settings)
    if settings.get("max_tokens") not in (None, posted.settings.get("max_tokens")):
        for node in posted.other_limits:
            node.replace(settings["max_tokens"])
    for name in posted.aliases:
        if name not in settings:
            posted.node_at(posted.places[name]).remove()
        elif settings[name] != posted.settings[name]:
            posted.node_at(posted.places[name]).replace(settings[name])


def _translated(request: ModelRequest, messages: list[Message], posted: PostedRequest) -> tuple[Message, list[str]]:
    """Without what is edited apart. Of the tools, only their names bear on other fields."""
    settings = {name: value for name, value in request.settings.items() if name not in posted.aliases}
    tools = [{"name": tool["name"]} for tool in request.tools]
    target = Target(request.format, is_own=True)
    body = translate_body(replace(request, tools=tools, settings=cast(Settings, settings)), messages, target)
    body.pop("tools", None)
    return body, [*dict.fromkeys(place for place in target.dropped if not place.startswith("tools["))]


def apply_changes(fields: dict[str, Any], old: dict[str, Any], new: dict[str, Any]) -> None:
    """Make in `fields` the changes that lead from `old` to `new`."""
    for key in [*new, *(key for key in old if key not in new)]:
        before, after = old.get(key, {}), new.get(key, {})
        if key in old and key in new and before == after:
            continue
        are_objects = all(isinstance(each, dict) for each in (before, after, fields.get(key)))
        if are_objects and before.get("type") == after.get("type"):
            apply_changes(fields[key], before, after)
            if key in new or fields[key]:
                continue
        if key in new:
            fields[key] = after
        else:
            fields.pop(key, None)
