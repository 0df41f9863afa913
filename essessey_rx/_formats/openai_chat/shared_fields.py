"""The fields that Chat Completions and Responses have alike."""

from typing import Any

from ..._util.json import json_text, parse_object
from ..._util.json_node import JsonNode
from .._base.attachments import media_type_by_name
from .._base.failures import Failure
from .._base.posted_item import PostedItem
from .._base.posted_request import PostedRequest

SAMPLING = {name: name for name in ("temperature", "top_p", "frequency_penalty", "presence_penalty")}


def read_output_format(posted: PostedRequest, path: str, schema_path: str) -> None:
    kind = posted.node_at(f"{path}.type").text("")
    if kind in ("", "text", "json_object", "json_schema"):
        posted.take(f"{path}.type")
    if kind == "json_schema":
        posted.read_settings({f"output_{key}": f"{schema_path}.{key}" for key in ("schema", "name", "strict")})
    if kind in ("json_object", "json_schema"):
        posted.set("output_schema", path, posted.settings.get("output_schema", {}))


def read_tool_choice(posted: PostedRequest, choice: JsonNode) -> None:
    """Chat Completions puts the fields of an object under the name of its type."""
    if isinstance(choice.value, str):
        mode = choice.one_of("auto", "none", "required", "any")  # the last is Mistral's
        posted.tool_choice = "required" if mode == "any" else mode
    elif choice and choice["type"].value == "allowed_tools":
        fields = _fields_of(choice)
        names = [_name_in(tool) for tool in fields["tools"]]
        posted.tool_choice = {"mode": fields["mode"].one_of("auto", "required"), "names": names}
    elif choice:
        posted.tool_choice = {"name": _name_in(choice)}


def _fields_of(node: JsonNode) -> JsonNode:
    return inner if isinstance((inner := node[node["type"].text("function")]).value, dict) else node


def _name_in(node: JsonNode) -> str:
    fields = _fields_of(node)
    return namespace_prefix(fields["namespace"]) + fields["name"].text(node["type"].text(""))


def namespace_prefix(namespace: JsonNode) -> str:
    return f"{namespace.text()}." if namespace.value else ""


def custom_tool_fields(format: JsonNode) -> dict[str, Any]:
    """A custom tool takes free text. To other APIs it is a tool of one string, and its grammar is advice."""
    input: dict[str, Any] = {"type": "string", "description": "The tool's whole input, as plain text."}
    grammar = format["grammar"] or format
    if definition := grammar["definition"].text(""):
        input["description"] += f" It must fit this {grammar['syntax'].text('')} grammar:\n{definition}"
    return {"parameters": {"type": "object", "properties": {"input": input}, "required": ["input"]}, "custom": True}


def custom_arguments(input: JsonNode) -> str:
    return json_text({"input": input.text("")})


def add_image(item: PostedItem, part: JsonNode, url: str, detail: JsonNode) -> None:
    item.add_file(part, url, "" if url.startswith("data:") else "image/*")
    if detail.value not in (None, "auto"):
        item.lose(detail)


def add_audio(item: PostedItem, part: JsonNode, audio: JsonNode) -> None:
    format = audio["format"].text("wav")
    item.add_file(
        part, f"data:;base64,{audio['data'].text('')}", "audio/mpeg" if format == "mp3" else f"audio/{format}"
    )


def add_document(item: PostedItem, part: JsonNode, data: str, url: str, name: str) -> None:
    """`data` is a data URL, or bare base64. Either way the file's name or bytes may tell its type."""
    url = url or (data if not data or data.startswith(("data:", "http:", "https:")) else f"data:;base64,{data}")
    is_unknown = not url.startswith("data:") and not media_type_by_name(name, url)
    item.add_file(part, url, "application/pdf" if is_unknown else "", name)


def custom_input(arguments: str) -> str:
    """If the model has not kept to the one string, all that it wrote is the input."""
    input = (parse_object(arguments) or {}).get("input")
    return input if isinstance(input, str) else arguments


def error_body(failure: Failure) -> dict[str, Any]:
    """Codex and others act on the code, so the two that matter are in OpenAI's words."""
    kind, code = "server_error" if failure.status >= 500 else "invalid_request_error", failure.code
    if failure.is_too_long:
        code = "context_length_exceeded"
    elif failure.status == 429:
        kind, code = (code, code) if code == "insufficient_quota" else ("rate_limit_error", "rate_limit_exceeded")
    return {"error": {"message": failure.message, "type": kind, "param": None, "code": code}}
