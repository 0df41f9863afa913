"""Gemini's streamGenerateContent, from the Gemini API or Vertex AI."""

import re
from functools import lru_cache, partial
from typing import Any

from .._chunks import Attachment, Text, Thinking
from .._engine.pipeline import Operator, Step
from .._engine.stage import Stage, Tail
from .._errors import ProviderError, require_positive
from .._files import base64_bytes
from .._kinds.notes import for_client
from .base import MAX_HELD, Provider, failed_with
from .items import Fields, fields, plain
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


def _read(value: Any) -> dict[str, Any]:
    """The SDK spells in snake_case what the wire spells in camelCase."""
    return {_camel(name): field for name, field in fields(value).items() if field is not None}


def _sum(usage: Fields, *names: str) -> int | None:
    counts = [usage[name] for name in names if name in usage]
    return sum(counts) if counts else None


class _Gemini(Provider):
    format = "gemini"

    def __init__(self, rich: bool, max_held: int, out: Stage | Tail) -> None:
        super().__init__(rich, max_held, out)
        self._calls = 0
        self._building: PathBuilder | None = None
        self._built = self._codes = 0  # the size of the call in pieces, and how often code has run
        self._cited: set[str] = set()

    def take(self, item: Fields) -> None:
        item = _read(item)
        self.model = item.get("modelVersion") or self.model
        if usage := _read(item.get("usageMetadata")):
            self.usage(
                _sum(usage, "candidatesTokenCount", "thoughtsTokenCount"),
                usage.get("promptTokenCount"),
                input_tokens=_sum(usage, "promptTokenCount", "toolUsePromptTokenCount"),
                cache_read_tokens=usage.get("cachedContentTokenCount"),
                reasoning_tokens=usage.get("thoughtsTokenCount"),
            )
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
            self._part(part)
        for name, kind in _METADATA.items():
            if name in candidate:
                self.data(kind, candidate[name])
                if self.rich and name != "continuationToken":
                    self._cite_all(_read(candidate[name]))
        reason = candidate.get("finishReason")
        reason = getattr(reason, "value", reason)
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            # The rest, such as MALFORMED_FUNCTION_CALL and OTHER, all say that something went wrong.
            if reason not in _REASONS:
                raise failed_with(" ".join([reason, candidate.get("finishMessage", "")]).strip())
            self.reason = _REASONS[reason]

    def _part(self, part: Any) -> None:
        known = _read(part)
        if known.get("text"):
            self.send((Thinking if known.get("thought") else Text)(known["text"]))
        if "functionCall" in known:
            self._function_call(_read(known["functionCall"]))
        if not known.keys() - {"text", "thought", "functionCall"}:
            return
        native = self.native("part", part, "text", "functionCall", "function_call")
        if "functionCall" in known:
            self.send_for_call(self._calls, native)
        elif "text" in known or not known.keys() - {"thought", "thoughtSignature"}:
            self.send(native)
        elif not (self.rich and self._shown(known, part)):
            self.end_block()
            self.send(native)

    def _shown(self, known: Fields, part: Any) -> bool:
        """Send a part that is neither text nor a call as a chunk, if there is one for it."""
        native = self.native("part", part)
        if code := _read(known.get("executableCode")):
            self._codes += 1
            self.ran(code.pop("id", None) or self._code_id(), "code_execution", code, native)
        elif outcome := _read(known.get("codeExecutionResult")):
            failed = plain(outcome.get("outcome")) not in (None, "OUTCOME_OK")
            self.got(outcome.pop("id", None) or self._code_id(), outcome, failed, native)
        elif call := _read(known.get("toolCall")):
            self._codes += 1
            self.ran(
                call.get("id") or self._code_id(), str(plain(call.get("toolType"))).lower(), call.get("args"), native
            )
        elif response := _read(known.get("toolResponse")):
            self.got(response.get("id") or self._code_id(), response.get("response"), native=native)
        elif (file := _read(known.get("inlineData") or known.get("fileData"))) and not known.get("thought"):
            data, media_type = file.get("data", b""), file.get("mimeType", "application/octet-stream")
            data = data if isinstance(data, bytes) else base64_bytes(data)
            native = for_client(self.native("part", part, "inlineData", "inline_data"))  # the block has the bytes
            self.send(Attachment(media_type, data, file.get("fileUri", ""), file.get("displayName", ""), native=native))
        else:
            return False
        return True

    def _code_id(self) -> str:
        return f"ran_{self.response}_{self._codes}"

    def _cite_all(self, metadata: Fields) -> None:
        sources = [source for chunk in metadata.get("groundingChunks", ()) for source in _read(chunk).values()]
        sources += [*metadata.get("citations", ()), *metadata.get("citationSources", ())]
        for page in map(_read, metadata.get("urlMetadata", ())):
            if str(plain(page.get("urlRetrievalStatus"))).endswith("SUCCESS"):
                sources.append({"url": page.get("retrievedUrl")})
        for source in map(_read, sources):
            # A later item may list them all again.
            if (mark := f"{source.get('uri') or source.get('url')} {source.get('title')}") not in self._cited:
                self.hold(_PIECE_COST + len(mark), "The list of cited sources")
                self._cited.add(mark)
                self.cite(source)

    def _function_call(self, call: Fields) -> None:
        if call.get("name"):
            self._finish_call({})
            self._calls += 1
            self._building = PathBuilder()
            self.call(self._calls, "", call.get("id"), call["name"])
        if self._building is None:
            if call.get("args") or call.get("partialArgs"):
                raise ProviderError("Arguments came for no function call. Pass the provider's response unchanged.")
            return
        for piece in map(_read, call.get("partialArgs") or ()):
            value = next((piece[name] for name in ("stringValue", "numberValue", "boolValue") if name in piece), None)
            # The SDK reads every number as a float.
            value = int(value) if isinstance(value, float) and value.is_integer() else value
            self._built += (size := _PIECE_COST + len(piece["jsonPath"]) + len(str(value)))
            self.hold(size, "A call that comes in pieces")
            self._building.set(piece["jsonPath"], value)
        if call.get("args") or not call.get("willContinue"):
            self._finish_call(call.get("args") or {})

    def _finish_call(self, arguments: Fields) -> None:
        # Pieces may return to an earlier path, so the JSON cannot be written until the last has come.
        if self._building:
            self.call(self._calls, {**self._building.value(), **arguments})
        self.hold(-self._built)
        self._building, self._built = None, 0


def gemini(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Any]:
    """Turn a Gemini stream into chunks. Of several candidates, only the first is read."""
    require_positive(max_held=max_held)
    return Operator(Step("gemini", partial(_Gemini, rich, max_held)))
