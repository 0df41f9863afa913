"""OpenAI Chat Completions, and the many servers that imitate it."""

from typing import Any

from .._chunks import Text, Thinking
from .._engine.pipeline import Operator, Step
from .base import Provider, failed_with
from .items import Fields, fields, reported

_REASONS = {
    **dict.fromkeys(["stop", "eos", "eos_token", "tool_calls", "function_call"], "end_turn"),
    **dict.fromkeys(["length", "model_length", "max_tokens"], "max_tokens"),
    **dict.fromkeys(["content_filter", "sensitive", "safety", "recitation", "prohibited_content"], "refusal"),
}
_FAILURES = ("error", "abort", "network_error", "insufficient_system_resource", "malformed_function_call")
# The fields of a delta that are seldom there, and the kind of ProviderData that each becomes.
_EXTRAS = {
    "annotations": "citation",
    "audio": "audio",
    "images": "image",
    "executed_tools": "executed_tool",
    "extra_content": "extra_content",
    "thinking_blocks": "thinking_block",
}
_OTHERS = {"tool_calls", "function_call", "refusal", *_EXTRAS}


class _Chat(Provider):
    format = "openai-chat"
    _first_usage = _last_chunk = 0
    _citations: object = None

    def take(self, item: Fields) -> None:
        if "choices" in item:
            self._last_chunk = self.count
            for choice in item["choices"] or ():
                choice = fields(choice)
                if (index := choice.get("index")) and int(index):
                    continue
                self._delta(fields(choice["delta"] if "delta" in choice else _undivided(choice)))
                if choice.get("finish_reason") or "error" in choice:
                    self._ending(choice)
        elif item.get("type") == "chunk":  # the SDK's .stream() helper, whose other events repeat these
            self.take(fields(item["chunk"]))
        if "citations" in item and item["citations"] != self._citations:
            self._citations = item["citations"]
            self._each("citation", item["citations"] or [])
        if usage := item.get("usage") or ("x_groq" in item and fields(item["x_groq"]).get("usage")):
            self._first_usage = self._first_usage or self.count
            self.usage(fields(usage).get("completion_tokens"), fields(usage).get("prompt_tokens"))

    def done(self) -> None:
        self.reason = self.reason or "end_turn"

    def on_input_end(self, error: Exception | None) -> None:
        # SDKs swallow [DONE]. Usage on the last chunk, and on no earlier one, is as good a sign.
        if self._first_usage >= self._last_chunk > 1:
            self.done()
        super().on_input_end(error)

    def _delta(self, delta: Fields) -> None:
        if thinking := delta.get("reasoning_content") or delta.get("reasoning") or delta.get("reasoning_text"):
            self.send(Thinking(thinking))
        if "reasoning_details" in delta:
            for detail in delta["reasoning_details"] or ():
                self._detail(detail, repeats_text=bool(thinking))
        if content := delta.get("content"):
            if isinstance(content, str):
                self.send(Text(content))
            else:
                self._parts(content, Text)
        for name, value in delta.items():
            if value is not None and name in _OTHERS and value:
                self._other(name, value)

    def _ending(self, choice: Fields) -> None:
        if choice.get("error"):
            raise reported(choice["error"])
        if reason := choice.get("finish_reason"):
            word = reason.partition(":")[0].lower()
            if word in _FAILURES:
                raise failed_with(reason)
            if self.reason not in ("max_tokens", "refusal"):
                self.reason = _REASONS.get(word, reason)

    def _other(self, name: str, value: Any) -> None:
        if name == "tool_calls":
            for fragment in value:
                self._tool_call(fragment)
        elif name == "function_call":
            self._tool_call({"index": name, "function": value})
        elif name == "refusal":
            self.refused = True
            self.send(Text(value))
        else:
            self._each(_EXTRAS[name], value)

    def _detail(self, detail: Any, *, repeats_text: bool) -> None:
        known = fields(detail)
        if not repeats_text and (text := known.get("text") or known.get("summary")):
            self.send(Thinking(text))
        if known.get("signature"):
            self.data("signature", known["signature"])
        self.data("reasoning_detail", detail)

    def _parts(self, parts: Any, chunk: type[Text | Thinking]) -> None:
        for part in [parts] if isinstance(parts, str) else parts:
            known = {"type": "text", "text": part} if isinstance(part, str) else fields(part)
            if known.get("type") == "thinking":
                self._parts(known["thinking"], Thinking)
            elif known.get("type") == "text":
                self.send(chunk(known["text"]))
            else:
                self.data("part", part)

    def _tool_call(self, fragment: Any) -> None:
        known = fields(fragment)
        function = fields(known.get("function"))
        if known.get("custom") or known.get("extra_content"):
            self.data("tool_call", fragment)
        if not known.get("custom"):
            self.call(known.get("index"), function.get("arguments"), known.get("id"), function.get("name"))

    def _each(self, kind: str, values: Any) -> None:
        for value in values if isinstance(values, list) else [values]:
            self.data(kind, value)


def _undivided(choice: Fields) -> Any:
    """A response that was not streamed has a message in place of a delta, and a legacy completion only text."""
    return choice.get("message") or {"content": choice.get("text")}


def openai_chat() -> Operator[Any]:
    """Turn a Chat Completions stream into chunks. Of several choices, only the first is read."""
    return Operator(Step("openai_chat", _Chat))
