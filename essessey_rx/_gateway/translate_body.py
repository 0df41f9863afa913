"""Writes all but a request's history anew: it makes the Draft that the format's `write_body` takes from."""

from .._formats._base.draft import Draft
from .._formats._base.messages import Message
from .._formats._base.posted_request import PostedRequest, posted_request_of
from .._formats._base.tools import portable_names
from .._formats.table import REQUEST_WRITERS
from .._model.request import ModelRequest
from .target import Target

_DEFAULTS = {"parallel_tool_calls": True, "frequency_penalty": 0, "presence_penalty": 0, "output_strict": False}


def target_for(request: ModelRequest, format: str, *, strict: bool) -> Target:
    valid, portable = REQUEST_WRITERS[format].TOOL_NAME, portable_names(tool["name"] for tool in request.tools)
    names = {name: new for name, new in portable.items() if not valid.fullmatch(name)}
    return Target(format, strict, format == request.format and not strict, names)


def translate_body(request: ModelRequest, messages: list[Message], target: Target) -> Message:
    posted, history_marks, target.marks = posted_request_of(request), target.marks, []
    tools = _tools(request, posted, target)
    mode, forced = _tool_choice(request, tools, target)
    system = _system(request.system, posted, target)
    draft = Draft(
        model=request.model,
        system=system,
        messages=messages,
        tools=tools,
        tool_choice=mode,
        forced_tool=forced,
        settings=dict(request.settings),
        marks=[*target.marks, *history_marks],
        places=posted.places,
        is_own=target.is_own,
        strict=target.strict,
    )
    if draft.settings.get("max_tokens") == 0 and not target.is_own:  # one API fills its cache with such a request
        draft.settings["max_tokens"] = 1
        draft.drop("max_tokens")
    body = target.writer.write_body(draft)
    for name in (name for name, value in draft.settings.items() if value != _DEFAULTS.get(name)):
        draft.drop(name)
    target.dropped += draft.dropped + draft.unplaced_marks()
    return body


def allowed_tools(request: ModelRequest) -> list[Message]:
    if not (isinstance(request.tool_choice, dict) and "names" in request.tool_choice):
        return request.tools
    names = {*request.tool_choice["names"]}
    return [tool for tool in request.tools if tool["name"] in names]


def _system(system: str, posted: PostedRequest, target: Target) -> list[str]:
    """In its pieces, if text was only added around them: a mark may part what stays the same from what does not."""
    texts, first_mark = posted.system_texts(), len(target.marks)
    before, kept, after = system.partition("\n\n".join(texts)) if texts else ("", "", system)
    has_its_pieces = bool(kept) and before[-2:] in ("", "\n\n") and after[:2] in ("", "\n\n")
    target.take_over(posted.system, "system", posted.system.parts if has_its_pieces else [system])
    target.dropped += [node.place for _, node in posted.system.files]
    if not has_its_pieces:  # such a mark has moved to the end
        target.dropped += [node.place for node, at in posted.system.marks if at < len(posted.system.parts) - 1]
    # A format with one text for it can mark only its end.
    target.marks[first_mark:] = [mark._replace(anchor=(*mark.anchor, system)) for mark in target.marks[first_mark:]]
    return [text for text in ([before[:-2], *texts, after[2:]] if has_its_pieces else [system]) if text.strip()]


def _tools(request: ModelRequest, posted: PostedRequest, target: Target) -> list[Message]:
    """Of several with one name, the first counts."""
    sources = {_identity(each.tool): each for each in reversed(posted.tools)}
    allowed = {*map(id, allowed_tools(request))}
    firsts: dict[str, Message] = {}
    tools = []
    for position, tool in enumerate(request.tools):
        name, source = target.names.get(tool["name"], tool["name"]), sources.get(_identity(tool))
        place = source.entry.place if source else f"tools[{position}]"
        if "native" in tool or id(tool) not in allowed:
            target.dropped.append(place)
        elif name in firsts:
            target.dropped += [] if tool == firsts[name] else [f"tools[{position}]"]
        else:
            firsts[name] = tool
            tools.append({"description": "", "parameters": {}} | tool | {"name": name, "place": place})
            if source:
                target.take_over(source.rest, "tools", [name])
    return tools


def _identity(tool: Message) -> object:
    """Several native tools may have no name but their type."""
    return id(tool["native"]) if "native" in tool else tool["name"]


def _tool_choice(request: ModelRequest, tools: list[Message], target: Target) -> tuple[str | None, str | None]:
    choice, forced = request.tool_choice, None
    if isinstance(choice, dict):
        forced = choice.get("name") and target.names.get(choice["name"], choice["name"])
        choice = choice.get("mode", "required")
    if any(forced in (None, tool["name"]) for tool in tools):
        return choice, forced
    target.dropped += ["tool_choice"] if choice == "required" else []
    return None, None
