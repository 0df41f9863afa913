"""A request as the arguments of boto3's `converse_stream`."""

from ..._util.json import json_text, without_none
from .._base.draft import Draft
from .._base.messages import Message
from .._base.strict_schemas import closed
from ..anthropic.write_body import DEFAULT_MAX_TOKENS, long_ttl, thinking_fields
from .write_request import takes_file as takes_file
from .write_request import write_tools

MESSAGES = "messages"
STREAMING: Message = {}  # the operation says it
MARKS_ERRORS, HAS_SYSTEM_MESSAGES = True, False
_CLAUDES_TYPES = {"reasoningContent": "thinking", "toolResult": "tool_result"}


def write_body(draft: Draft) -> Message:
    system, tools = [{"text": text} for text in draft.system], write_tools(draft.tools or _tools_used(draft))
    config = draft.take(maxTokens="max_tokens") | draft.take_stop("stopSequences")
    fields = _claudes_fields(draft, config) if "anthropic." in draft.model else {}
    if fields.get("thinking", {}).get("type", "disabled") == "disabled" and draft.settings.get("temperature", 0) <= 1:
        config |= draft.take(temperature="temperature", topP="top_p")
    body: Message = {"modelId": draft.model, MESSAGES: draft.messages}
    body |= without_none(inferenceConfig=config or None, additionalModelRequestFields=fields or None)
    if schema := closed(draft.settings.get("output_schema", {})):
        draft.take_schema()
        structure = {"jsonSchema": {"schema": json_text(schema), "name": "output"}}
        body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
    draft.drop_strict_tools()
    for area, lists in ("tools", [tools]), ("system", [system]), (MESSAGES, [m["content"] for m in draft.messages]):
        _add_cache_points(draft, area, lists)
    return body | without_none(system=system or None, toolConfig=_tool_config(draft, tools))


def _claudes_fields(draft: Draft, config: Message) -> Message:
    """Converse has no field for reasoning. Each maker's models take their own, and a model's id names its maker."""
    outline = [(m["role"], [_CLAUDES_TYPES.get(key, key) for b in m["content"] for key in b]) for m in draft.messages]
    fields = thinking_fields(draft, config.get("maxTokens", DEFAULT_MAX_TOKENS), outline)
    if "budget_tokens" in fields.get("thinking", {}):
        config.setdefault("maxTokens", DEFAULT_MAX_TOKENS)
    return fields


def _tools_used(draft: Draft) -> list[Message]:
    """Bedrock refuses a history that has calls, if no tool is declared."""
    calls = [block["toolUse"] for message in draft.messages for block in message["content"] if "toolUse" in block]
    names = dict.fromkeys(call["name"] for call in calls)
    return [{"name": name, "description": "It can no longer be used.", "parameters": {}} for name in names]


def _tool_config(draft: Draft, tools: list[Message]) -> Message | None:
    if draft.tool_choice == "none":  # which it has no word for
        if not _tools_used(draft):
            return None
        draft.drop("tool_choice")
    choice = {"tool": {"name": draft.forced_tool}} if draft.forced_tool else {"any": {}}
    return without_none(tools=tools, toolChoice=choice if draft.tool_choice == "required" else None) if tools else None


def _add_cache_points(draft: Draft, area: str, lists: list[list[Message]]) -> None:
    blocks = [block for listed in lists for block in listed]
    if marks := {id(block): mark for block, mark in draft.take_marks(area, blocks)}:
        for listed in lists:
            for position in [at for at, block in enumerate(listed) if id(block) in marks][::-1]:
                ttl = long_ttl(marks[id(listed[position])].value)
                listed.insert(position + 1, {"cachePoint": without_none(type="default", ttl=ttl)})
