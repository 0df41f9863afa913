"""A streamGenerateContent stream to chunks."""

import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from ..._engine.pipeline import Operator
from ..._model.chunks import CUT_OFF_REASONS, Chunk, EndBlock, Text, Thinking
from ..._util.errors import ProviderError
from .._base.fields import Fields, as_bool, as_fields, as_int, as_list, as_text, sum_counts
from .._base.message_tracker import IdTracker
from .._base.payloads import blank_repeats
from .._base.provider import MAX_HELD, Provider
from .._base.provider_errors import finish_reason_error, second_message_error, unfinished_choice_error, unfinished_error
from ..finish_reasons import GEMINI_REFUSALS
from .json_path import PathBuilder

_REASONS = {
    "STOP": "end_turn",
    **dict.fromkeys(["MAX_TOKENS", "CONTINUATION"], "max_tokens"),
    **dict.fromkeys(GEMINI_REFUSALS, "refusal"),
}
_METADATA = {
    "citationMetadata": "citation",
    "groundingMetadata": "grounding",
    "urlContextMetadata": "url_context",
    "continuationToken": "continuation_token",
}
_KEYS = ("candidates", "promptFeedback", "usageMetadata", "prompt_feedback", "usage_metadata")
_PIECE_OVERHEAD = 64


@lru_cache(maxsize=256)
def camel_case(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def _camel_fields(value: Any) -> dict[str, Any]:
    """The SDK spells in snake_case what the wire spells in camelCase."""
    if value is None:
        return {}
    return {camel_case(name): field for name, field in as_fields(value).items() if field is not None}


def _sum(usage: Fields, *names: str) -> int | None:
    return sum_counts(*map(usage.get, names))


class GeminiProvider(Provider):
    name, operator_name = "gemini", "gemini"
    item_to_mapping = staticmethod(as_fields)

    def __init__(self) -> None:
        self._id, self._saw_other_candidates = IdTracker(), False
        self._call_count = 0
        self._call_key: Hashable = 0  # the open call's id where it has one, so that a repeated call is recognised
        self._arguments_builder: PathBuilder | None = None
        self._arguments_size = 0  # bytes of a call that comes in pieces
        self._in_string = False  # the last piece said that its string goes on
        self._has_unfinished_call = False  # one that the next call interrupted
        self._server_call_count = 0
        self._cited: set[str] = set()

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        return "type" not in item and "choices" not in item and any(key in item for key in _KEYS)

    def on_item(self, item: Fields) -> None:
        item = _camel_fields(item)
        if self.stop_reason and self._id.is_other(item.get("responseId")) and item.get("candidates"):
            self._start_next_response()
        if self._id.changes_to(item.get("responseId")) and not self.stop_reason:
            raise second_message_error()
        self.set_model(item.get("modelVersion"))
        if usage := _camel_fields(item.get("usageMetadata")):
            self.update_usage(
                _sum(usage, "candidatesTokenCount", "thoughtsTokenCount"),
                usage.get("promptTokenCount"),
                input_tokens=_sum(usage, "promptTokenCount", "toolUsePromptTokenCount"),
                cache_read_tokens=usage.get("cachedContentTokenCount"),
                reasoning_tokens=usage.get("thoughtsTokenCount"),
            )
        if as_text(_camel_fields(item.get("promptFeedback")).get("blockReason")):
            self.send_data("stop_details", item["promptFeedback"])
            self.stop_reason = "refusal"
        for candidate in map(_camel_fields, as_list(item.get("candidates"))):
            if as_int(candidate.get("index")):
                self._saw_other_candidates = True
            else:
                self._read_candidate(candidate)

    def on_end(self) -> None:
        if self._saw_other_candidates and not self.stop_reason:
            raise unfinished_choice_error("candidate")
        if (self._arguments_builder or self._has_unfinished_call) and self.stop_reason == "end_turn":
            raise unfinished_error("The stream finished in the middle of a function call. Ask again.")

    def _start_next_response(self) -> None:
        self.on_end()
        self.next_response()
        self._drop_arguments()
        self._id, self.stop_reason, self._has_unfinished_call = IdTracker(), None, False

    def _read_candidate(self, candidate: Fields) -> None:
        parts = as_list(_camel_fields(candidate.get("content")).get("parts"))
        reason = as_text(candidate.get("finishReason"))
        cut_part = parts[-1] if reason and parts and _REASONS.get(reason) in CUT_OFF_REASONS else None
        for part in parts:
            self._read_part(part, part is cut_part)
        for name, kind in _METADATA.items():
            if name in candidate:
                self.send_data(kind, candidate[name])
                if self.rich and name != "continuationToken":
                    self._send_citations(_camel_fields(candidate[name]))
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            # The rest, such as MALFORMED_FUNCTION_CALL and OTHER, all say that something went wrong.
            if reason not in _REASONS:
                raise finish_reason_error(" ".join([reason, candidate.get("finishMessage", "")]).strip())
            self.stop_reason = _REASONS[reason]

    def _read_part(self, part: Any, is_cut_off: bool) -> None:
        fields = _camel_fields(part)
        if text := as_text(fields.get("text")):
            self.send((Thinking if as_bool(fields.get("thought")) else Text)(text))
        if "functionCall" in fields:
            self._read_function_call(_camel_fields(fields["functionCall"]), is_cut_off)
        if not fields.keys() - {"text", "thought", "functionCall"}:
            return
        native = self.native_data("part", part, "text", "functionCall", "function_call")
        if "functionCall" in fields:
            self.send_call_data(self._call_key, native)
        elif "text" in fields or not fields.keys() - {"thought", "thoughtSignature"}:
            self.send(native)
        elif not (self.rich and self._send_as_chunk(fields, part)):
            self.send(EndBlock())
            self.send(native)

    def _send_as_chunk(self, fields: Fields, part: Any) -> bool:
        """Send a part that is neither text nor a call as a chunk, if there is one for it."""
        native = self.native_data("part", part)
        if code := _camel_fields(fields.get("executableCode")):
            self._server_call_count += 1
            self.send_server_call(code.pop("id", None) or self._server_call_id(), "code_execution", code, native)
        elif outcome := _camel_fields(fields.get("codeExecutionResult")):
            failed = as_text(outcome.get("outcome")) not in ("", "OUTCOME_OK")
            self.send_server_result(outcome.pop("id", None) or self._server_call_id(), outcome, failed, native)
        elif call := _camel_fields(fields.get("toolCall")):
            self._server_call_count += 1
            self.send_server_call(
                call.get("id") or self._server_call_id(),
                as_text(call.get("toolType")).lower(),
                call.get("args"),
                native,
            )
        elif response := _camel_fields(fields.get("toolResponse")):
            self.send_server_result(
                response.get("id") or self._server_call_id(), response.get("response"), native=native
            )
        elif (file := _camel_fields(fields.get("inlineData") or fields.get("fileData"))) and not fields.get("thought"):
            # The block has the bytes.
            native = blank_repeats(self.native_data("part", part, "inlineData", "inline_data"))
            self.send_file(file.get("mimeType"), file.get("data"), file.get("fileUri"), file.get("displayName"), native)
        else:
            return False
        return True

    def _server_call_id(self) -> str:
        return self.server_call_id(self._server_call_count)

    def _send_citations(self, metadata: Fields) -> None:
        sources = [
            source for chunk in as_list(metadata.get("groundingChunks")) for source in _camel_fields(chunk).values()
        ]
        sources += [*as_list(metadata.get("citations")), *as_list(metadata.get("citationSources"))]
        for page in map(_camel_fields, as_list(metadata.get("urlMetadata"))):
            if as_text(page.get("urlRetrievalStatus")).endswith("SUCCESS"):
                sources.append({"url": page.get("retrievedUrl")})
        for source in map(_camel_fields, sources):
            # A later item may list them all again.
            if (identity := f"{source.get('uri') or source.get('url')} {source.get('title')}") not in self._cited:
                self.hold(_PIECE_OVERHEAD + len(identity), "The list of cited sources")
                self._cited.add(identity)
                self.send_citation(source)

    def _read_function_call(self, call: Fields, is_cut_off: bool) -> None:
        is_open_call = self._arguments_builder and call.get("id") == self._call_key
        if call.get("name") and not is_open_call:
            if self._arguments_builder:
                self._has_unfinished_call = True
                self._cancel_call()
            self._call_count += 1
            self._arguments_builder, self._call_key = PathBuilder(), as_text(call.get("id")) or self._call_count
            self.send_call(self._call_key, "", call.get("id"), call["name"])
        if self._arguments_builder is None:
            if call.get("args") or call.get("partialArgs"):
                raise ProviderError("Arguments came for no function call. Pass the provider's response unchanged.")
            return
        for piece in map(_camel_fields, as_list(call.get("partialArgs"))):
            value = next((piece[name] for name in ("stringValue", "numberValue", "boolValue") if name in piece), None)
            # The SDK reads every number as a float.
            value = int(value) if isinstance(value, float) and value.is_integer() else value
            self._arguments_size += (size := _PIECE_OVERHEAD + len(piece["jsonPath"]) + len(str(value)))
            self.hold(size, "A call that comes in pieces")
            self._arguments_builder.set(piece["jsonPath"], value)
            self._in_string = as_bool(piece.get("willContinue"))
        if not call.get("args") and (as_bool(call.get("willContinue")) or self._in_string):
            return
        if is_cut_off and not call.get("args") and (self._arguments_size or not call.get("name")):
            self._cancel_call()  # the pieces so far would make a smaller, valid object
            return
        # Pieces may return to an earlier path, so the JSON cannot be written until the last has come.
        self.send_call(self._call_key, {**self._arguments_builder.value(), **(call.get("args") or {})})
        self._drop_arguments()

    def _cancel_call(self) -> None:
        self.send_call(self._call_key, incomplete=True)
        self._drop_arguments()

    def _drop_arguments(self) -> None:
        self.hold(-self._arguments_size)
        self._arguments_builder, self._arguments_size, self._in_string = None, 0, False


def gemini(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn a Gemini stream into chunks. Of several candidates, only the first is read."""
    return GeminiProvider.operator(max_held=max_held, rich=rich)
