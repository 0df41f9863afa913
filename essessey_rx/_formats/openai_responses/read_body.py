"""The body that a client of the Responses API posts, as a request."""

from ..._model.conversation import User
from ..._model.request import SystemMessage
from ..._model.turn import Turn
from ..._util.json_node import JsonNode
from .._base.posted_item import Excerpt, PostedItem
from .._base.posted_request import PostedRequest
from .._base.seals import is_seal
from ..openai_chat.shared_fields import (
    SAMPLING,
    add_audio,
    add_document,
    add_image,
    custom_arguments,
    custom_tool_fields,
    namespace_prefix,
    read_output_format,
    read_tool_choice,
)
from .read_stream import CALL_TYPES
from .write_stream import OUR_ID

_SETTINGS = SAMPLING | {
    "max_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning.effort",
    "parallel_tool_calls": "parallel_tool_calls",
}
_KINDS: dict[str, type[User | Turn]] = {
    "user": User,
    "assistant": Turn,
    "system": SystemMessage,
    "developer": SystemMessage,
}
_STORED_FIELDS = ("previous_response_id", "conversation", "prompt")
_STORED_ITEMS = ("item_reference", "compaction")
# With nothing in the place of one of these, the request would end in the model's own words.
_CLIENTS_OUTPUTS = [
    f"{name}_output" for name in ("shell_call", "local_shell_call", "apply_patch_call", "computer_call")
]
_CLIENTS_OUTPUTS.append("tool_search_output")
_ITEM_FIELDS = ("type", "id", "status")
_CALL_FIELDS = (*_ITEM_FIELDS, "call_id", "name", "namespace")
_TEXT_FIELDS = ("type", "text", "refusal", "logprobs")


def read_body(posted: PostedRequest) -> None:
    _read_content(posted.system, posted.take("instructions"))
    for tool in posted.take("tools"):
        _read_tool(posted, tool)
    posted.not_portable += [posted.body[key] for key in _STORED_FIELDS if posted.body[key].value]
    input = posted.take("input")
    if isinstance(input.value, str):  # a message for it, so that it can be edited as any other is
        message = JsonNode({"role": "user", "content": input.value}, "input", posted.body)
        _read_item(posted, message)
    elif input.value or not (posted.not_portable or posted.system.parts):
        for item in input.non_empty_list():
            _read_item(posted, item)
    read_tool_choice(posted, posted.take("tool_choice"))
    posted.read_settings(_SETTINGS)
    if posted.take("reasoning.summary").text(""):
        posted.set("show_reasoning", "reasoning.summary", True)
    read_output_format(posted, "text.format", "text.format")
    for key, default in ("store", False), ("background", False), ("include", ["reasoning.encrypted_content"]):
        if posted.body[key].value == default:
            posted.take(key)


def _read_tool(posted: PostedRequest, tool: JsonNode, namespace: JsonNode | None = None) -> None:
    kind = tool["type"].text()
    if kind == "namespace" and namespace is None:
        for inner in tool["tools"]:
            _read_tool(posted, inner, tool)
    elif kind in ("function", "custom"):
        fields = custom_tool_fields(tool["format"]) if kind == "custom" else {}
        if namespace is not None:
            fields["name"] = namespace_prefix(namespace["name"]) + tool["name"].text()
            fields["namespace"] = namespace["name"].text()
        posted.add_tool(tool, tool, "format" if kind == "custom" else "parameters", **fields)
        if namespace is not None and tool.key == 0 and namespace["description"].value:
            posted.tools[-1].rest.lose(namespace["description"])
    else:
        posted.add_native_tool(tool)


def _read_item(posted: PostedRequest, node: JsonNode) -> None:
    excerpt = Excerpt(node.expect(dict))
    kind = node["type"].text("item_reference" if node.value.keys() <= {"id", "type"} and node["id"] else "message")
    if kind == "message":
        item = posted.add_item(_KINDS[node["role"].one_of(*_KINDS)], excerpt)
        _read_content(item, node["content"])
        if item.kind is Turn:
            _keep(item, node, len(item.nodes) - 1 if item.nodes else None)
        item.read_rest(node, (*_ITEM_FIELDS, "role", "content"), posted.format if item.kind is Turn else "")
    elif kind in CALL_TYPES:
        _read_call(posted, posted.add_item(Turn, excerpt), node)
    elif kind.removesuffix("_output") in CALL_TYPES:
        posted.add_result(node["call_id"].text(""), excerpt, node, "output", _read_content, (*_CALL_FIELDS, "output"))
    elif kind == "reasoning":
        _read_reasoning(posted.add_item(Turn, excerpt), node)
    elif kind == "additional_tools":
        _load_tools(posted, posted.add_bystander(excerpt), node)
    elif kind in _CLIENTS_OUTPUTS and node["execution"].value != "server":
        _read_native_output(posted, posted.add_item(User, excerpt), node, kind)
    else:
        _read_native_item(posted, posted.add_item(Turn, excerpt), node, kind)


def _read_native_item(posted: PostedRequest, turn: PostedItem, node: JsonNode, kind: str) -> None:
    _keep(turn, node, None)
    turn.lose(node, posted.format)
    turn.not_portable += [node] if kind in _STORED_ITEMS else []
    if kind == "tool_search_output":
        _load_tools(posted, turn, node)


def _read_native_output(posted: PostedRequest, item: PostedItem, node: JsonNode, kind: str) -> None:
    """Another format has no such call, so it is told in words. As a user's texts, they can be redacted too."""
    item.lose(node)
    item.add_text(node, f"[A tool that you cannot use now has given this {kind}.]")
    output = node["output"]
    streams = [each[name] for each in output for name in ("stdout", "stderr")] if isinstance(output.value, list) else []
    for text in streams or [output]:
        if isinstance(text.value, str) and text.value:
            item.add_text(text)
    if kind == "tool_search_output":
        _load_tools(posted, item, node)


def _load_tools(posted: PostedRequest, item: PostedItem, node: JsonNode) -> None:
    first = len(posted.tools)
    for tool in node["tools"]:
        _read_tool(posted, tool)
    posted.tools[first:] = [tool._replace(loaded_by=item) for tool in posted.tools[first:]]


def _keep(turn: PostedItem, node: JsonNode, index: int | None) -> None:
    """The item as it came, for its own format. What we made up for a client, no provider knows."""
    item = node.value | {"type": node["type"].text("message")}
    if isinstance(item.get("content"), str):  # its block has it
        del item["content"]
    if isinstance(id := item.get("id"), str) and OUR_ID.match(id):
        turn.is_ours = True
        item = {"type": item["type"]} | {key: item[key] for key in ("namespace", "phase") if item.get(key)}
        if item["type"] != "custom_tool_call" and len(item) == 1:
            return
    turn.add_data("output_item", item, index)


def _read_call(posted: PostedRequest, turn: PostedItem, node: JsonNode) -> None:
    id, prefix = posted.expect_result(node["call_id"].text(), turn), namespace_prefix(node["namespace"])
    if node["namespace"].value == node["name"].value:  # as a deferred tool's is, though it was declared in none
        prefix = ""
    key = "input" if node.value["type"] == "custom_tool_call" else "arguments"
    text = custom_arguments(node[key]) if key == "input" else None
    _keep(turn, node, turn.add_call(id, node["name"], node[key], text, prefix))
    turn.read_rest(node, (*_CALL_FIELDS, key), turn.format)


def _read_reasoning(turn: PostedItem, node: JsonNode) -> None:
    texts = [part["text"].text("") for key in ("summary", "content") for part in node[key]]
    if is_seal(node["encrypted_content"].value):
        turn.add_seal(node["encrypted_content"], texts)
        return
    indexes = [turn.add_thinking(node, text) for text in texts]
    count = len(turn.parts)
    _keep(turn, node, indexes[-1] if indexes else None)
    kept = turn.parts[count:]  # nothing, if it is an item of ours that has come back without its seal
    turn.lose(node, turn.format if kept else "", kept)


def _read_content(item: PostedItem, content: JsonNode) -> None:
    item.add_content(content, _read_part)


def _read_part(item: PostedItem, part: JsonNode) -> None:
    kind = part["type"].text()
    if kind in ("input_text", "output_text", "text", "refusal"):
        item.add_text(part["refusal" if kind == "refusal" else "text"])
        item.read_rest(part, _TEXT_FIELDS, item.format if item.kind is Turn else "")
    elif kind == "input_image" and not isinstance(part["image_url"].value, dict):
        add_image(item, part, part["image_url"].text(""), part["detail"])
        item.read_rest(part, ("type", "image_url", "file_id", "detail"))
    elif kind == "input_audio" and isinstance(part[kind].value, dict):
        add_audio(item, part, part[kind])
    elif kind == "input_file":
        add_document(item, part, *(part[key].text("") for key in ("file_data", "file_url", "filename")))
        item.read_rest(part, ("type", "file_data", "file_url", "filename", "file_id"))
    else:
        item.lose(part)
