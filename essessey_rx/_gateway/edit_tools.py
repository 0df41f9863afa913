"""A request's tools in its own format. Each is changed or removed where it was posted, and new ones come last."""

from collections import defaultdict
from collections.abc import Container

from .._formats._base.messages import Message
from .._formats._base.posted_item import PostedItem
from .._formats._base.posted_request import PostedRequest, PostedTool
from .._model.request import ModelRequest
from .._util.json_node import JsonNode
from .target import Target
from .translate_body import target_for, translate_body


def edit_tools(
    tools: list[Message], posted: PostedRequest, removed: Container[PostedItem | None], target: Target
) -> None:
    """A tool that an item of the history has loaded is declared anew if that item is `removed`."""
    still_posted = [each for each in posted.tools if each.loaded_by not in removed]
    if tools == [each.tool for each in still_posted]:
        return
    wanted = defaultdict[str, list[Message]](list)
    for tool in tools:
        wanted[tool["name"]].append(tool)
    for each in still_posted:
        namesakes = wanted[each.tool["name"]]
        if each.tool in namesakes:
            namesakes.remove(each.tool)
        elif namesakes and _can_become(each.tool, namesakes[0]):
            _change(each, namesakes.pop(0))
        else:
            _remove(each.entry)
    if added := [tool for namesakes in wanted.values() for tool in namesakes]:
        posted.body["tools"].replace([*(posted.body["tools"].value or ()), *_declared(added, target)])


def _can_become(old: Message, new: Message) -> bool:
    """A custom tool's parameters are ours, and have no place in the body."""
    return "native" not in old | new and (not old.get("custom") or old["parameters"] == new.get("parameters"))


def _change(posted: PostedTool, tool: Message) -> None:
    for name, key in ("description", "description"), ("parameters", posted.schema_key), ("strict", "strict"):
        if name not in tool:
            posted.fields[key].remove()
        elif tool[name] != posted.tool.get(name):
            posted.fields[key].replace(tool[name])


def _remove(entry: JsonNode) -> None:
    """An empty list of tools is refused, and so is a namespace that has one."""
    entry.remove()
    listed, holder = entry.parent, entry.parent.parent
    if not listed.value and holder["type"].value == "namespace":
        _remove(holder)
    elif not listed.value and not holder.place:
        listed.remove()


def _declared(tools: list[Message], target: Target) -> list[Message]:
    request = ModelRequest(format=target.format, tools=[tool for tool in tools if "native" not in tool])
    own_target = target_for(request, target.format, strict=False)
    written: list[Message] = translate_body(request, [], own_target).get("tools", [])
    target.dropped += own_target.dropped
    return written + [tool["native"] for tool in tools if "native" in tool]
