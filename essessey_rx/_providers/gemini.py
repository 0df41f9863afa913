"""Gemini's streamGenerateContent, from the Gemini API or Vertex AI."""

import re
from functools import lru_cache, partial
from typing import Any

from .._chunks import Text, Thinking
from .._engine.pipeline import Operator, Step
from .._engine.stage import Stage, Tail
from .._errors import MIB, ProviderError, over_limit, require_positive
from .base import Provider, failed_with
from .items import Fields, fields
from .json_path import PathBuilder

_REFUSALS = "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII ESCALATION MODEL_ARMOR PUP_LIMITED_DISABLED"
_REASONS = {
    "STOP": "end_turn",
    **dict.fromkeys(["MAX_TOKENS", "CONTINUATION"], "max_tokens"),
    **dict.fromkeys(_REFUSALS.split(), "refusal"),
    **dict.fromkeys(["IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"], "refusal"),
}
_METADATA = {
    "citationMetadata": "citation",
    "groundingMetadata": "grounding",
    "urlContextMetadata": "url_context",
    "continuationToken": "continuation_token",
}
_PIECE_COST = 64


@lru_cache(maxsize=256)
def _camel(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def _read(value: Any) -> Fields:
    """The SDK spells in snake_case what the wire spells in camelCase."""
    return {_camel(name): field for name, field in fields(value).items() if field is not None}


class _Gemini(Provider):
    format = "gemini"

    def __init__(self, max_held: int, out: Stage | Tail) -> None:
        super().__init__(out)
        self._calls = 0
        self._building: PathBuilder | None = None
        self._limit, self._held = max_held, 0

    def take(self, item: Fields) -> None:
        item = _read(item)
        usage = _read(item.get("usageMetadata"))
        counts = [usage[name] for name in ("candidatesTokenCount", "thoughtsTokenCount") if name in usage]
        self.usage(sum(counts) if counts else None, usage.get("promptTokenCount"))
        if _read(item.get("promptFeedback")).get("blockReason"):
            self.data("stop_details", item["promptFeedback"])
            self.reason = "refusal"
        for candidate in map(_read, item.get("candidates") or ()):
            if int(candidate.get("index", 0)) == 0:
                self._candidate(candidate)

    def on_input_end(self, error: Exception | None) -> None:
        if self._building and error is None and self.reason == "end_turn":
            raise ProviderError("The stream finished in the middle of a function call. Ask again.")
        super().on_input_end(error)

    def _candidate(self, candidate: Fields) -> None:
        for part in _read(candidate.get("content")).get("parts") or ():
            known = _read(part)
            if known.get("text"):
                self.send((Thinking if known.get("thought") else Text)(known["text"]))
            if "functionCall" in known:
                self._function_call(_read(known["functionCall"]))
            if known.keys() - {"text", "thought", "functionCall"}:
                self.data("part", part)
        for name, kind in _METADATA.items():
            if name in candidate:
                self.data(kind, candidate[name])
        reason = candidate.get("finishReason")
        reason = getattr(reason, "value", reason)
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            # The rest, such as MALFORMED_FUNCTION_CALL and OTHER, all say that something went wrong.
            if reason not in _REASONS:
                raise failed_with(" ".join([reason, candidate.get("finishMessage", "")]).strip())
            self.reason = _REASONS[reason]

    def _function_call(self, call: Fields) -> None:
        if call.get("name"):
            self._finish_call({})
            self._calls += 1
            self._building, self._held = PathBuilder(), 0
            self.call(self._calls, "", call.get("id"), call["name"])
        if self._building is None:
            if call.get("args") or call.get("partialArgs"):
                raise ProviderError("Arguments came for no function call. Pass the provider's response unchanged.")
            return
        for piece in map(_read, call.get("partialArgs") or ()):
            value = next((piece[name] for name in ("stringValue", "numberValue", "boolValue") if name in piece), None)
            # The SDK reads every number as a float.
            value = int(value) if isinstance(value, float) and value.is_integer() else value
            self._held += _PIECE_COST + len(piece["jsonPath"]) + len(str(value))
            if self._held > self._limit:
                raise over_limit("A call that comes in pieces", "max_held", self._limit, "gemini()")
            self._building.set(piece["jsonPath"], value)
        if call.get("args") or not call.get("willContinue"):
            self._finish_call(call.get("args") or {})

    def _finish_call(self, arguments: Fields) -> None:
        # Pieces may return to an earlier path, so the JSON cannot be written until the last has come.
        if self._building:
            self.call(self._calls, {**self._building.value(), **arguments})
        self._building = None


def gemini(*, max_held: int = 64 * MIB) -> Operator[Any]:
    """Turn a Gemini stream into chunks. Of several candidates, only the first is read."""
    require_positive(max_held=max_held)
    return Operator(Step("gemini", partial(_Gemini, max_held)))
