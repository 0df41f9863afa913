"""A request as a body for Gemini's streamGenerateContent. The model and the wish for a stream go in the URL."""

from ..._util.json import without_none
from .._base.draft import Draft
from .._base.history import CONVERSATION_BEGINS
from .._base.messages import Message
from .write_request import takes_file as takes_file
from .write_request import write_tools

MESSAGES = "contents"
STREAMING: Message = {}
MARKS_ERRORS, HAS_SYSTEM_MESSAGES = True, False
MAX_STOPS = 5
_MODES = {"auto": "AUTO", "required": "ANY", "none": "NONE"}


def write_body(draft: Draft) -> Message:
    config = draft.take(
        maxOutputTokens="max_tokens", temperature="temperature", topP="top_p", topK="top_k", seed="seed"
    )
    config |= draft.take_stop("stopSequences", MAX_STOPS)
    is_shown = draft.settings.pop("show_reasoning", None)
    if (budget := draft.take_budget()) is not None:  # models before Gemini 3 refuse a level
        config["thinkingConfig"] = {"thinkingBudget": budget, "includeThoughts": bool(budget) and is_shown is not False}
    elif is_shown and not draft.strict:
        config["thinkingConfig"] = {"includeThoughts": True}
    if (schema := draft.take_schema()) is not None:
        config |= without_none(responseMimeType="application/json", responseJsonSchema=schema or None)
    draft.drop_strict_tools()
    names = [draft.forced_tool] if draft.forced_tool else None
    choice = draft.tool_choice and without_none(mode=_MODES[draft.tool_choice], allowedFunctionNames=names)
    is_first_ours = draft.messages and draft.messages[0]["role"] == "model"  # a call must follow the user
    opening = [{"role": "user", "parts": [{"text": CONVERSATION_BEGINS}]}] if is_first_ours else []
    return {MESSAGES: opening + draft.messages} | without_none(
        systemInstruction=draft.system_text and {"parts": [{"text": draft.system_text}]},
        tools=write_tools(draft.tools) or None,
        toolConfig=choice and {"functionCallingConfig": choice},
        generationConfig=config or None,
    )
