"""A request as a body for Gemini's Interactions API."""

from ..._util.json import without_none
from .._base.draft import Draft
from .._base.messages import Message
from ..gemini.write_body import MAX_STOPS
from .write_request import takes_file as takes_file
from .write_request import write_tools

MESSAGES = "input"
STREAMING: Message = {"stream": True}
MARKS_ERRORS, HAS_SYSTEM_MESSAGES = True, False
_LEVELS = {"none": "minimal", "xhigh": "high", "max": "high"}


def write_body(draft: Draft) -> Message:
    config = draft.take(max_output_tokens="max_tokens", temperature="temperature", top_p="top_p", seed="seed")
    config |= draft.take_stop("stop_sequences", MAX_STOPS)
    effort = draft.take_effort()
    is_shown = draft.settings.pop("show_reasoning", effort not in (None, "none")) and not draft.strict
    mode = "any" if draft.tool_choice == "required" else draft.tool_choice
    config |= without_none(
        thinking_level=effort and _LEVELS.get(effort, effort),
        thinking_summaries="auto" if is_shown else None,
        tool_choice={"allowed_tools": {"mode": mode, "tools": [draft.forced_tool]}} if draft.forced_tool else mode,
    )
    schema = draft.take_schema()
    output = without_none(type="text", mime_type="application/json", schema=schema or None)
    draft.drop_strict_tools()
    return {"model": draft.model, MESSAGES: draft.messages, "store": False} | without_none(
        system_instruction=draft.system_text,
        tools=write_tools(draft.tools) or None,
        generation_config=config or None,
        response_format=None if schema is None else output,
    )
