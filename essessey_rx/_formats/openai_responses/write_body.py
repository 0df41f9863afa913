"""A request as a body for the Responses API."""

from ..._util.json import without_none
from .._base.draft import Draft
from .._base.messages import Message
from ..openai_chat.write_body import is_strict, mark_fields, output_format, tool_fields
from .write_request import takes_file as takes_file
from .write_request import write_tools

MESSAGES = "input"
STREAMING: Message = {"stream": True}
MARKS_ERRORS, HAS_SYSTEM_MESSAGES = False, True
_MIN_TOKENS = 16


def write_body(draft: Draft) -> Message:
    body: Message = {"model": draft.model, MESSAGES: draft.messages, "store": False}
    body |= without_none(instructions=draft.system_text)
    body |= draft.take(max_output_tokens="max_tokens", temperature="temperature", top_p="top_p")
    if body.get("max_output_tokens", _MIN_TOKENS) < _MIN_TOKENS:
        body["max_output_tokens"] = _MIN_TOKENS
        draft.drop("max_tokens")
    is_shown = draft.settings.pop("show_reasoning", False) and not draft.strict
    if reasoning := without_none(effort=draft.take_effort(), summary="auto" if is_shown else None):
        body |= {"reasoning": reasoning} | ({} if draft.is_own else {"include": ["reasoning.encrypted_content"]})
    if format := output_format(draft):
        body["text"] = {"format": format}
        if format["type"] == "json_object" and draft.system and not draft.is_own:
            # The API wants the word "JSON" in the input, and does not look for it in the instructions.
            body[MESSAGES] = [{"role": "developer", "content": body.pop("instructions")}, *draft.messages]
    tools = [
        each | {"strict": is_strict(draft, tool)}
        for each, tool in zip(write_tools(draft.tools), draft.tools, strict=True)
    ]
    body |= tool_fields(draft, tools, {"type": "function", "name": draft.forced_tool} if draft.forced_tool else None)
    contents = [item.get("content") for item in draft.messages if draft.marks and item.get("role") != "assistant"]
    parts = [part for content in contents if isinstance(content, list) for part in content]
    for part, mark in draft.take_marks("messages", parts, *mark_fields(draft)):
        part[mark.field] = mark.value
    return body
