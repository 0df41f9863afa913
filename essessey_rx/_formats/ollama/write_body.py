"""A request as a body for Ollama's /api/chat."""

from ..._util.json import without_none
from .._base.draft import Draft
from .._base.messages import Message
from .write_request import takes_file as takes_file
from .write_request import write_tools

MESSAGES = "messages"
STREAMING: Message = {"stream": True}
MARKS_ERRORS, HAS_SYSTEM_MESSAGES = False, False  # most of its templates move one to the top
_OPTIONS = {name: name for name in ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")}
_THINK = {"none": False, "minimal": "low", "xhigh": "high", "max": "high"}


def write_body(draft: Draft) -> Message:
    options = draft.take(num_predict="max_tokens", **_OPTIONS) | draft.take_stop("stop")
    effort, schema = draft.take_effort(), draft.take_schema()
    draft.settings.pop("show_reasoning", None)
    if draft.tool_choice == "required":
        draft.drop("tool_choice")
    draft.drop_strict_tools()
    tools = [tool for tool in draft.tools if draft.tool_choice != "none" and draft.forced_tool in (None, tool["name"])]
    system = [{"role": "system", "content": draft.system_text}] if draft.system else []
    return {"model": draft.model, MESSAGES: system + draft.messages} | without_none(
        tools=write_tools(tools) or None,
        options=options or None,
        think=effort and _THINK.get(effort, effort),
        format=None if schema is None else schema or "json",
    )
