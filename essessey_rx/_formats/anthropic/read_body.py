"""The body that a client of the Messages API posts, as a request."""

from itertools import groupby

from ..._model.chunks import SIGNATURE, WHOLE_BLOCK
from ..._model.conversation import User
from ..._model.files import base64_text
from ..._model.request import SystemMessage
from ..._model.turn import Turn
from ..._util.json_node import JsonNode
from .._base.posted_item import Excerpt, Loss, Mark, PostedItem
from .._base.posted_request import PostedRequest
from .._base.seals import is_seal

_SETTINGS = {
    **{name: name for name in ("max_tokens", "temperature", "top_p", "top_k")},
    "stop": "stop_sequences",
    "output_schema": "output_config.format.schema",
}
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_KINDS: dict[str, type[User | Turn]] = {"user": User, "assistant": Turn, "system": SystemMessage}
_RESULT_FIELDS = ("type", "tool_use_id", "content", "is_error")
# Claude Code begins its system prompt with this line, which changes with each request and so defeats any other cache.
_BILLING_LINE = "x-anthropic-billing-header:"


def read_body(posted: PostedRequest) -> None:
    _read_content(posted.system, posted.take("system"))
    for message in posted.take("messages").non_empty_list():
        _read_message(posted, message)
    for tool in posted.take("tools"):
        if tool["type"].text("custom") == "custom":
            posted.add_tool(tool, tool, "input_schema")
        else:
            posted.add_native_tool(tool)
    _read_tool_choice(posted)
    _read_settings(posted)
    if (last := next((item for item in reversed(posted.items) if item.nodes), None)) and posted.body["cache_control"]:
        posted.body["cache_control"].expect(dict)
        last.marks.append(Mark(posted.take("cache_control"), len(last.nodes) - 1))


def _read_tool_choice(posted: PostedRequest) -> None:
    if choice := posted.take("tool_choice"):
        kind = choice["type"].one_of(*_CHOICES, "tool")
        posted.tool_choice = _CHOICES.get(kind) or {"name": choice["name"].text()}
        if (is_serial := choice["disable_parallel_tool_use"].expect(bool, None)) is not None:
            posted.set("parallel_tool_calls", "tool_choice.disable_parallel_tool_use", not is_serial)


def _read_settings(posted: PostedRequest) -> None:
    kind = posted.node_at("thinking.type").text("")
    if kind == "disabled":
        posted.take("thinking.type")
        posted.set("reasoning_effort", "thinking", "none")
    posted.read_settings(_SETTINGS | {"reasoning_effort": "output_config.effort"})
    if kind in ("enabled", "adaptive"):
        posted.take("thinking.type")
        posted.set("show_reasoning", "thinking.display", posted.take("thinking.display").value != "omitted")
        if kind == "enabled":
            posted.set("reasoning_budget", "thinking", posted.take("thinking.budget_tokens").expect(int))
        elif "reasoning_effort" not in posted.settings:
            posted.set("reasoning_effort", "thinking", "high")  # the API's default
    if "output_schema" not in posted.settings:  # where the beta had it
        posted.read_settings({"output_schema": "output_format.schema"}, are_aliases=True)
    if place := posted.places.get("output_schema", "").removesuffix(".schema"):
        posted.take(f"{place}.type")
        posted.set("output_strict", f"{place}.type", True)


def _read_message(posted: PostedRequest, message: JsonNode) -> None:
    role, content = message["role"].one_of(*_KINDS), message["content"]
    if not isinstance(content.value, str | list) and (content or role != "system"):
        raise content.error("must be a string or a list")
    if role == "user" and isinstance(content.value, list) and content.value:
        _read_user_blocks(posted, message)
    elif role == "assistant" and isinstance(content.value, list) and content.value:
        _read_assistant_blocks(posted, message)
    else:
        _read_content(posted.add_item(_KINDS[role], Excerpt(message.value)), content)
    item = posted.items[-1] if posted.items else posted.system
    item.read_rest(message, ("role", "content"))


def _read_user_blocks(posted: PostedRequest, message: JsonNode) -> None:
    """Its results belong to the Turn before it."""
    for are_results, group in groupby(message["content"], lambda block: block["type"].text() == "tool_result"):
        blocks = list(group)
        if are_results:
            for block in blocks:
                id, excerpt = block["tool_use_id"].text(), Excerpt(message.value, [block.value])
                posted.add_result(id, excerpt, block, "content", _read_content, _RESULT_FIELDS, block["is_error"])
        else:
            item = posted.add_item(User, Excerpt(message.value, [block.value for block in blocks]))
            for block in blocks:
                _read_block(item, block)


def _read_assistant_blocks(posted: PostedRequest, message: JsonNode) -> None:
    """A summary may be all that is left of the history, so another format gets it as the user's text."""
    blocks = list(message["content"])
    if blocks[0]["type"].value == "compaction" and blocks[0]["content"].text(""):
        summary = posted.add_item(User, Excerpt(message.value, [(block := blocks.pop(0)).value]))
        summary.lose(block)
        summary.add_text(block, "[This is a summary of the conversation so far.]")
        summary.add_text(block["content"])
    if blocks:
        turn = posted.add_item(Turn, Excerpt(message.value, [block.value for block in blocks]))
        for block in blocks:
            _read_assistant_block(posted, turn, block)


def _read_assistant_block(posted: PostedRequest, turn: PostedItem, block: JsonNode) -> None:
    kind = block["type"].text()
    if kind == "tool_use":
        index = turn.add_call(posted.expect_result(block["id"].text(), turn), block["name"], block["input"])
        own = {key: block.value[key] for key in ("caller", "toolset_name") if block[key]}
        if own and own != {"caller": {"type": "direct"}}:
            turn.add_data("tool_call", own, index)
            turn.losses += [Loss(block[key], turn.format) for key in own]
        turn.read_rest(block, ("type", "id", "name", "input", *own))
    elif kind == "text":
        turn.add_text(block["text"])
        for citation in block["citations"]:
            turn.add_data("citation", citation.value, len(turn.nodes) - 1)
            turn.lose(citation, turn.format)
        turn.read_rest(block, ("type", "text", "citations"))
    elif kind == "thinking" and is_seal(block["signature"].value):
        turn.add_seal(block["signature"], [block["thinking"].text("")])
    elif kind == "thinking":
        position, signature = turn.add_thinking(block, block["thinking"].text("")), block["signature"].text("")
        if signature:
            turn.add_data(SIGNATURE, signature, position)
        turn.lose(block, turn.format if signature else "")
    else:
        turn.add_data(WHOLE_BLOCK, block.value)
        turn.lose(block, turn.format)


def _read_content(item: PostedItem, content: JsonNode) -> None:
    item.add_content(content, _read_block)


def _read_block(item: PostedItem, block: JsonNode) -> None:
    kind = block["type"].text()
    if kind == "text" and not _is_billing_line(block):
        item.add_text(block["text"])
        item.read_rest(block, ("type", "text"))
    elif kind in ("image", "document"):
        _read_file(item, block, "image/*" if kind == "image" else "application/pdf")
        item.read_rest(block, ("type", "source", "title"))
    elif kind == "search_result":
        item.add_text(block, f"[{block['title'].text('')}]({block['source'].text('')})")
        _read_content(item, block["content"])
        item.read_rest(block, ("type", "title", "source", "content"))
    elif kind == "tool_reference":
        item.add_text(block, f"[The tool {block['tool_name'].text('')} is available.]")
    else:
        item.lose(block)


def _is_billing_line(block: JsonNode) -> bool:
    return (text := block["text"].text()).startswith(_BILLING_LINE) and "\n" not in text.strip()


def _read_file(item: PostedItem, block: JsonNode, default_type: str) -> None:
    source, title = block["source"], block["title"].text("")
    kind, media_type = source["type"].text(), source["media_type"].text(default_type)
    if kind == "content":
        if title:
            item.add_text(block["title"])
        _read_content(item, source["content"])
    elif kind in ("base64", "text"):
        data = source["data"].text()
        data, media_type = (data, media_type) if kind == "base64" else (base64_text(data.encode()), "text/plain")
        item.add_file(block, f"data:;base64,{data}", media_type, title)
    else:
        item.add_file(block, source["url"].text(""), media_type, title)
