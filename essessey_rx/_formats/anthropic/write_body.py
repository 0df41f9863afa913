"""A request as a body for the Messages API."""

from ..._util.json import without_none
from .._base.draft import Draft
from .._base.messages import Message
from .._base.strict_schemas import closed
from .write_request import takes_file as takes_file
from .write_request import write_tools

MESSAGES = "messages"
STREAMING: Message = {"stream": True}
MARKS_ERRORS, HAS_SYSTEM_MESSAGES = True, False  # only its newest models take one, and only in some places
DEFAULT_MAX_TOKENS = 32_000  # the API needs a limit, and every model since Claude 4 allows this one
_MIN_BUDGET = 1024
_CHOICES = {"auto": "auto", "required": "any", "none": "none"}


def write_body(draft: Draft) -> Message:
    max_tokens = draft.settings.pop("max_tokens", DEFAULT_MAX_TOKENS)
    system, tools = [{"type": "text", "text": text} for text in draft.system], write_tools(draft.tools)
    body: Message = {"model": draft.model, "max_tokens": max_tokens, MESSAGES: draft.messages}
    body |= without_none(system=system or None, tools=tools or None, tool_choice=_tool_choice(draft))
    if draft.is_own:  # the SDK no longer has these, and the newer models refuse them
        body |= draft.take(temperature="temperature", top_p="top_p", top_k="top_k")
    if any(each.isspace() for each in draft.settings.get("stop", ())):
        draft.settings["stop"] = [each.strip() and each for each in draft.settings["stop"]]  # the API refuses those
    body |= draft.take_stop("stop_sequences")
    body |= thinking_fields(draft, max_tokens, [(each["role"], _types_in(each)) for each in draft.messages])
    schema = draft.settings.get("output_schema", {})
    if schema := schema if draft.is_own else closed(schema):
        draft.take_schema()
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
    if draft.is_own:
        for tool, written in zip(draft.tools, tools, strict=True):
            written |= without_none(strict=tool.get("strict"))
    else:
        draft.drop_strict_tools()  # the API takes only a few of those, and only simple ones
    blocks = [block for message in draft.messages for block in _blocks_in(message)]
    for area, listed in ("tools", tools), ("system", system), (MESSAGES, blocks):
        for block, mark in draft.take_marks(area, [each for each in listed if "thinking" not in each]):
            block["cache_control"] = without_none(type="ephemeral", ttl=long_ttl(mark.value))
    return body


def long_ttl(mark: Message) -> str | None:
    return "1h" if mark.get("ttl") == "1h" else None


def _tool_choice(draft: Draft) -> Message | None:
    is_parallel = draft.settings.pop("parallel_tool_calls", True)
    if not draft.tools or (is_parallel and not draft.tool_choice):
        return None
    choice = {"type": "tool", "name": draft.forced_tool} if draft.forced_tool else None
    serial = {} if is_parallel or draft.tool_choice == "none" else {"disable_parallel_tool_use": True}
    return (choice or {"type": _CHOICES[draft.tool_choice or "auto"]}) | serial


def thinking_fields(draft: Draft, max_tokens: int, outline: list[tuple[str, list[str]]]) -> Message:
    """`outline` has each message's role, and its blocks' types. Thinking that would be refused is left in the draft."""
    budget, effort = draft.settings.get("reasoning_budget"), draft.settings.get("reasoning_effort")
    is_shown = draft.settings.get("show_reasoning")
    if draft.strict or (budget is None and effort is None):
        return {}
    fields: Message = {}
    if effort not in (None, "none"):
        fields["output_config"] = {"effort": "low" if effort == "minimal" else effort}
    is_refused = draft.tool_choice == "required" or bool(outline and outline[-1][0] == "assistant")
    if effort == "none" or budget == 0:
        fields["thinking"] = {"type": "disabled"}
    elif budget is None and (draft.is_own or not is_refused):
        fields["thinking"] = {"type": "adaptive", "display": "omitted" if is_shown is False else "summarized"}
    elif budget and not (is_refused or max_tokens <= _MIN_BUDGET or _lacks_its_thinking(outline)):
        fitted = max(_MIN_BUDGET, budget if budget < max_tokens else max_tokens // 2)
        display = "omitted" if is_shown is False else None
        fields["thinking"] = without_none(type="enabled", budget_tokens=fitted, display=display)
        if fitted != budget:
            draft.drop("reasoning_budget")
    else:
        draft.take(shown="show_reasoning", **({"effort": "reasoning_effort"} if budget else {}))
        return fields if budget else {}
    draft.take(budget="reasoning_budget", effort="reasoning_effort", shown="show_reasoning")
    return fields


def _lacks_its_thinking(outline: list[tuple[str, list[str]]]) -> bool:
    """With a budget, the API refuses to go on with an answer that did not begin with thinking."""
    first: list[str] | None = None
    for role, types in reversed(outline):
        if role == "user" and "tool_result" not in types:
            break
        first = types if role == "assistant" else first
    return first is not None and not any(type.endswith("thinking") for type in first)


def _blocks_in(message: Message) -> list[Message]:
    return message["content"] if isinstance(message["content"], list) else []


def _types_in(message: Message) -> list[str]:
    return [block["type"] for block in _blocks_in(message)]
