"""The finish reasons of all providers. A gateway or LangChain passes on whichever its own provider gave."""

from .._model.chunks import CUT_OFF_REASONS, STOPPED_BY_USER
from ._base.provider_errors import finish_reason_error

GEMINI_REFUSALS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "ESCALATION", "MODEL_ARMOR"),
    *("PUP_LIMITED_DISABLED", "IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
_REFUSALS = ("content_filter", "content_filtered", "guardrail_intervened", "sensitive", *GEMINI_REFUSALS)
_CUT_OFF = {
    **{same: same for same in CUT_OFF_REASONS - {STOPPED_BY_USER}},
    **dict.fromkeys(["length", "model_length", "max_output_tokens", "continuation"], "max_tokens"),
    **dict.fromkeys(map(str.lower, _REFUSALS), "refusal"),
}
_FAILURES = (
    *("error", "failed", "abort", "insufficient_system_resource"),
    *("unexpected_tool_call", "too_many_tool_calls", "missing_thought_signature", "no_image", "image_other"),
)


def reason_word(reason: str) -> str:
    """Some servers add a colon and the details."""
    return reason.partition(":")[0].lower()


def cut_off_reason(reason: str) -> str | None:
    """Our stop reason, if the provider's says that the answer was cut off."""
    return _CUT_OFF.get(reason_word(reason))


def check_finish_reason(reason: str) -> None:
    """Raises if it says that the model failed."""
    word = reason_word(reason)
    # In capitals, OTHER is Gemini's. Gateways write "other" for any reason that they do not know.
    if word in _FAILURES or word.startswith("malformed_") or word.endswith("_error") or reason == "OTHER":
        raise finish_reason_error(reason)
