"""Gemini's streamGenerateContent, from the Gemini API or Vertex AI."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from ..._engine.pipeline import Operator
from ..._model.chunks import Chunk, Text, Thinking
from ..._util.errors import ProviderError
from .._base.fields import Fields, fields, flag_of, list_of, number_of, sum_of, text_of
from .._base.history import History, Message
from .._base.message_tracker import Ours, SteadyId, as_json
from .._base.payloads import blank_repeats
from .._base.provider import MAX_HELD
from .._base.provider_errors import failed_with, first_not_finished, spliced
from .json_path import PathBuilder
from .write_request import camel_case, write_messages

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
_KEYS = ("candidates", "promptFeedback", "usageMetadata", "prompt_feedback", "usage_metadata")
_PIECE_COST = 64
_camel = lru_cache(maxsize=256)(camel_case)


def _read(value: Any) -> dict[str, Any]:
    """The SDK spells in snake_case what the wire spells in camelCase."""
    return {_camel(name): field for name, field in fields(value).items() if field is not None}


def _sum(usage: Fields, *names: str) -> int | None:
    return sum_of(*map(usage.get, names))


class _Gemini(Ours):
    name, _function = "gemini", "gemini"

    def __init__(self) -> None:
        self._id, self._saw_others = SteadyId(), False  # than the first candidate
        self._calls = 0
        self._key: Hashable = 0  # the open call's id where it has one, so that a call said twice is known
        self._building: PathBuilder | None = None
        self._built = self._codes = 0  # the size of the call in pieces, and how often code has run
        self._cited: set[str] = set()

    @classmethod
    def write_messages(cls, history: History) -> list[Message]:
        return as_json(write_messages(history))

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        return "type" not in item and "choices" not in item and any(key in item for key in _KEYS)

    def on_item(self, item: Fields) -> None:
        item = _read(item)
        if self._id.changes_to(item.get("responseId")) and not self.stop_reason:
            raise spliced()
        self.name_model(item.get("modelVersion"))
        if usage := _read(item.get("usageMetadata")):
            self.usage(
                _sum(usage, "candidatesTokenCount", "thoughtsTokenCount"),
                usage.get("promptTokenCount"),
                input_tokens=_sum(usage, "promptTokenCount", "toolUsePromptTokenCount"),
                cache_read_tokens=usage.get("cachedContentTokenCount"),
                reasoning_tokens=usage.get("thoughtsTokenCount"),
            )
        if text_of(_read(item.get("promptFeedback")).get("blockReason")):
            self.data("stop_details", item["promptFeedback"])
            self.stop_reason = "refusal"
        for candidate in map(_read, list_of(item.get("candidates"))):
            if number_of(candidate.get("index")):
                self._saw_others = True
            else:
                self._candidate(candidate)

    def on_end(self) -> None:
        if self._saw_others and not self.stop_reason:
            raise first_not_finished("candidate")
        if self._building and self.stop_reason == "end_turn":
            raise ProviderError("The stream finished in the middle of a function call. Ask again.")

    def _candidate(self, candidate: Fields) -> None:
        for part in list_of(_read(candidate.get("content")).get("parts")):
            self._part(part)
        for name, kind in _METADATA.items():
            if name in candidate:
                self.data(kind, candidate[name])
                if self.rich and name != "continuationToken":
                    self._cite_all(_read(candidate[name]))
        reason = text_of(candidate.get("finishReason"))
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            # The rest, such as MALFORMED_FUNCTION_CALL and OTHER, all say that something went wrong.
            if reason not in _REASONS:
                raise failed_with(" ".join([reason, candidate.get("finishMessage", "")]).strip())
            self.stop_reason = _REASONS[reason]

    def _part(self, part: Any) -> None:
        known = _read(part)
        if text := text_of(known.get("text")):
            self.send((Thinking if flag_of(known.get("thought")) else Text)(text))
        if "functionCall" in known:
            self._function_call(_read(known["functionCall"]))
        if not known.keys() - {"text", "thought", "functionCall"}:
            return
        native = self.native("part", part, "text", "functionCall", "function_call")
        if "functionCall" in known:
            self.send_for_call(self._key, native)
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
            failed = text_of(outcome.get("outcome")) not in ("", "OUTCOME_OK")
            self.got(outcome.pop("id", None) or self._code_id(), outcome, failed, native)
        elif call := _read(known.get("toolCall")):
            self._codes += 1
            self.ran(call.get("id") or self._code_id(), text_of(call.get("toolType")).lower(), call.get("args"), native)
        elif response := _read(known.get("toolResponse")):
            self.got(response.get("id") or self._code_id(), response.get("response"), native=native)
        elif (file := _read(known.get("inlineData") or known.get("fileData"))) and not known.get("thought"):
            native = blank_repeats(self.native("part", part, "inlineData", "inline_data"))  # the block has the bytes
            self.file(file.get("mimeType"), file.get("data"), file.get("fileUri"), file.get("displayName"), native)
        else:
            return False
        return True

    def _code_id(self) -> str:
        return self.made_up_id(self._codes)

    def _cite_all(self, metadata: Fields) -> None:
        sources = [source for chunk in list_of(metadata.get("groundingChunks")) for source in _read(chunk).values()]
        sources += [*list_of(metadata.get("citations")), *list_of(metadata.get("citationSources"))]
        for page in map(_read, list_of(metadata.get("urlMetadata"))):
            if text_of(page.get("urlRetrievalStatus")).endswith("SUCCESS"):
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
            self._building, self._key = PathBuilder(), text_of(call.get("id")) or self._calls
            self.send_call(self._key, "", call.get("id"), call["name"])
        if self._building is None:
            if call.get("args") or call.get("partialArgs"):
                raise ProviderError("Arguments came for no function call. Pass the provider's response unchanged.")
            return
        for piece in map(_read, list_of(call.get("partialArgs"))):
            value = next((piece[name] for name in ("stringValue", "numberValue", "boolValue") if name in piece), None)
            # The SDK reads every number as a float.
            value = int(value) if isinstance(value, float) and value.is_integer() else value
            self._built += (size := _PIECE_COST + len(piece["jsonPath"]) + len(str(value)))
            self.hold(size, "A call that comes in pieces")
            self._building.set(piece["jsonPath"], value)
        if call.get("args") or not flag_of(call.get("willContinue")):
            self._finish_call(call.get("args") or {})

    def _finish_call(self, arguments: Fields) -> None:
        # Pieces may return to an earlier path, so the JSON cannot be written until the last has come.
        if self._building:
            self.send_call(self._key, {**self._building.value(), **arguments})
        self.hold(-self._built)
        self._building, self._built = None, 0


def gemini(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn a Gemini stream into chunks. Of several candidates, only the first is read."""
    return _Gemini.operator(max_held=max_held, rich=rich)
