"""The body that a client of Chat Completions posts, as a request. It also reads what other servers have added."""

from ..._model.conversation import User
from ..._model.request import SystemMessage
from ..._model.turn import Turn
from ..._rules.calls import made_up_id
from ..._util.json import json_text
from ..._util.json_node import JsonNode
from .._base.posted_item import CACHE_FIELDS, Excerpt, PostedItem
from .._base.posted_request import PostedRequest
from .._base.seals import is_seal
from .read_stream import REASONING_FIELDS
from .shared_fields import (
    SAMPLING,
    add_audio,
    add_document,
    add_image,
    custom_arguments,
    custom_tool_fields,
    read_output_format,
    read_tool_choice,
)
from .tool_calls import extra_fields

_SETTINGS = SAMPLING | {name: name for name in ("seed", "stop", "reasoning_effort", "parallel_tool_calls")}
_OPENROUTER_SETTINGS = {"reasoning_effort": "reasoning.effort", "reasoning_budget": "reasoning.max_tokens"}
_KINDS: dict[str, type[User]] = {"user": User, "system": SystemMessage, "developer": SystemMessage}
_RESULT_FIELDS = ("role", "content", "tool_call_id", "name")
_DATA_LISTS = {"reasoning_details": "reasoning_detail", "thinking_blocks": "thinking_block"}
_ASSISTANT_FIELDS = {"role", "content", "refusal", "tool_calls", "function_call", "extra_content"}
_ASSISTANT_FIELDS |= {*REASONING_FIELDS, *_DATA_LISTS}


def read_body(posted: PostedRequest) -> None:
    for position, message in enumerate(posted.take("messages").non_empty_list()):
        _read_message(posted, message, position)
    for tool in posted.take("tools"):
        kind = tool["type"].text("function")
        if kind == "function":
            posted.add_tool(tool, tool[kind], "parameters")
        elif kind == "custom":
            posted.add_tool(tool, tool[kind], "format", **custom_tool_fields(tool[kind]["format"]))
        else:
            posted.add_native_tool(tool)
    for function in posted.take("functions"):
        posted.add_tool(function, function, "parameters")
    read_tool_choice(posted, posted.take("tool_choice") or posted.take("function_call"))
    posted.read_settings(_SETTINGS | {"max_tokens": "max_completion_tokens"})
    posted.read_settings({"max_tokens": "max_tokens", "top_k": "top_k"}, are_aliases=True)
    if isinstance(posted.body["reasoning"].value, dict):
        posted.read_settings(_OPENROUTER_SETTINGS, are_aliases=True)
    read_output_format(posted, "response_format", "response_format.json_schema")
    posted.take("stream_options").expect(dict, None)
    for key, default in ("n", 1), ("store", False), ("logprobs", False), ("modalities", ["text"]):
        if posted.body[key].value == default:
            posted.take(key)


def _read_message(posted: PostedRequest, message: JsonNode, position: int) -> None:
    role, excerpt = message["role"].one_of(*_KINDS, "assistant", "tool", "function"), Excerpt(message.value)
    if role == "assistant":
        _read_assistant(posted, posted.add_item(Turn, excerpt), message, position)
    elif role in _KINDS:
        item = posted.add_item(_KINDS[role], excerpt)
        _read_content(item, message["content"])
        item.read_rest(message, ("role", "content"))
    else:
        id = message["tool_call_id"].text("") if role == "tool" else _id_of_function_call(position - 1)
        posted.add_result(id, excerpt, message, "content", _read_result, _RESULT_FIELDS)


def _id_of_function_call(position: int) -> str:
    """The older `function_call` has none, and its result is the next message."""
    return made_up_id(f"{position:024x}")


def _read_assistant(posted: PostedRequest, turn: PostedItem, message: JsonNode, position: int) -> None:
    _read_reasoning(turn, message)
    _read_content(turn, message["content"])
    if message["refusal"].value:
        turn.add_text(message["refusal"])
    for call in message["tool_calls"]:
        id = posted.expect_result(call["id"].text(""), turn)
        if custom := call["custom"].value and call["custom"]:
            index = turn.add_call(id, custom["name"], custom["input"], custom_arguments(custom["input"]))
        else:
            index = turn.add_call(id, call["function"]["name"], call["function"]["arguments"])
        if own := {key: value for key, value in extra_fields(call.value).items() if key not in CACHE_FIELDS}:
            turn.add_data("tool_call", own, index)
        turn.read_rest(call, ("id", "type", "index", "function", "custom"), turn.format)
    if function := message["function_call"]:
        id = posted.expect_result(_id_of_function_call(position), turn)
        turn.add_call(id, function["name"], function["arguments"])
    turn.read_rest(message, _ASSISTANT_FIELDS)


def _read_reasoning(turn: PostedItem, message: JsonNode) -> None:
    if seals := [detail["data"] for detail in message["reasoning_details"] if is_seal(detail["data"].value)]:
        for seal in seals:  # they hold the thinking, cut as its provider had it
            turn.add_seal(seal, [])
        return
    index = None
    if field := next((name for name in REASONING_FIELDS if isinstance(message.value.get(name), str)), None):
        index = turn.add_thinking(message[field], message[field].text())
        turn.add_data("reasoning_field", field, index)
    for key, kind in _DATA_LISTS.items():
        for entry in message[key]:
            turn.add_data(kind, entry.expect(dict), index)
    if message["extra_content"]:
        turn.add_data("extra_content", message["extra_content"].value)
    for key in (*REASONING_FIELDS, *_DATA_LISTS, "extra_content"):
        if message.value.get(key):
            turn.lose(message[key], turn.format)


def _read_result(item: PostedItem, content: JsonNode) -> None:
    """Some servers take any JSON value."""
    parts = content.value if isinstance(content.value, list) else [None]
    if isinstance(content.value, str | None) or all(isinstance(part, dict) and "type" in part for part in parts):
        _read_content(item, content)
    else:
        item.add_text(content, json_text(content.value))


def _read_content(item: PostedItem, content: JsonNode) -> None:
    item.add_content(content, _read_part)


def _read_part(item: PostedItem, part: JsonNode) -> None:
    kind = part["type"].text()
    inner = part[kind]
    if kind in ("text", "refusal"):
        item.add_text(inner)
    elif kind == "file" and inner:
        add_document(item, part, inner["file_data"].text(""), "", inner["filename"].text(""))
    elif kind == "input_audio" and isinstance(inner.value, dict):
        add_audio(item, part, inner)
    elif kind.endswith("_url") and inner:
        _read_url(item, part, kind)
    else:
        item.lose(part)
        return
    item.read_rest(part, ("type", kind, "document_name"))


def _read_url(item: PostedItem, part: JsonNode, kind: str) -> None:
    is_bare = isinstance(part[kind].value, str)
    url = (part[kind] if is_bare else part[kind]["url"]).text()
    if kind == "image_url":
        add_image(item, part, url, (part if is_bare else part[kind])["detail"])
    elif kind in ("video_url", "audio_url"):
        item.add_file(part, url, "" if url.startswith("data:") else f"{kind.removesuffix('_url')}/*")
    else:
        add_document(item, part, "", url, part["document_name"].text(""))
