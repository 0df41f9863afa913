"""A request as a body for Chat Completions."""

from ..._util.json import without_none
from .._base.draft import Draft
from .._base.messages import Message
from .._base.strict_schemas import requires_everything
from .shared_fields import SAMPLING
from .write_request import takes_file as takes_file
from .write_request import write_tools

MESSAGES = "messages"
STREAMING: Message = {"stream": True, "stream_options": {"include_usage": True}}
MARKS_ERRORS, HAS_SYSTEM_MESSAGES = False, True
_MAX_STOPS = 4
_BREAKPOINT = "prompt_cache_breakpoint"


def write_body(draft: Draft) -> Message:
    system = [{"role": "system", "content": draft.system_text}] if draft.system else []
    body: Message = {"model": draft.model, MESSAGES: system + draft.messages}
    # OpenAI's reasoning models refuse the older name, and many other servers know no other.
    body |= draft.take(**{"max_tokens" if draft.strict else "max_completion_tokens": "max_tokens"})
    body |= draft.take(seed="seed", **SAMPLING) | draft.take_stop("stop", _MAX_STOPS)
    body |= draft.take(top_k="top_k") if draft.is_own else {}
    body |= without_none(reasoning_effort=draft.take_effort())
    draft.settings.pop("show_reasoning", None)  # a server that can show it does
    if format := output_format(draft):
        kind = format.pop("type")
        body["response_format"] = without_none(type=kind, json_schema=format or None)
    tools = write_tools(draft.tools)
    for tool, written in zip(draft.tools, tools, strict=True):
        written["function"] |= without_none(strict=is_strict(draft, tool) or None)
    forced = draft.forced_tool and {"type": "function", "function": {"name": draft.forced_tool}}
    body |= tool_fields(draft, tools, forced or None)
    if draft.marks:
        _add_marks(draft, "system", system)
        _add_marks(draft, MESSAGES, draft.messages)
    return body


def tool_fields(draft: Draft, tools: list[Message], forced: Message | None) -> Message:
    """The API refuses the other two in a request with no tools."""
    parallel = draft.take(parallel_tool_calls="parallel_tool_calls")
    return without_none(tools=tools, tool_choice=forced or draft.tool_choice) | parallel if tools else {}


def is_strict(draft: Draft, tool: Message) -> bool:
    holds = bool(tool.get("strict")) and (draft.is_own or requires_everything(tool["parameters"]))
    if tool.get("strict") and not holds:
        draft.dropped.append(f"{tool['place']}.strict")
    return holds


def output_format(draft: Draft) -> Message | None:
    fields = draft.take(schema="output_schema", name="output_name", strict="output_strict")
    if not fields.get("schema"):
        return {"type": "json_object"} if "schema" in fields else None
    if fields.get("strict") and not (draft.is_own or requires_everything(fields["schema"])):
        fields["strict"] = False
        draft.drop("output_strict")
    return {"type": "json_schema", "name": "output"} | fields


def mark_fields(draft: Draft) -> tuple[str, ...]:
    """Only OpenAI's newest models take a mark, and the others cache without one. So only its own kind is carried."""
    return (_BREAKPOINT, "cache_control") if draft.is_own else (_BREAKPOINT,)


def _add_marks(draft: Draft, area: str, messages: list[Message]) -> None:
    """Only a part can have one, so a marked string becomes a list of one."""
    holders = [message for message in messages if message.get("content")]
    blocks = [block for each in holders for block in (each["content"] if isinstance(each["content"], list) else [each])]
    for block, mark in draft.take_marks(area, blocks, *mark_fields(draft)):
        if "role" in block:
            block["content"] = [{"type": "text", "text": block["content"], mark.field: mark.value}]
        else:
            block[mark.field] = mark.value
