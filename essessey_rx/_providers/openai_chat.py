"""OpenAI Chat Completions, and the many servers that imitate it."""

from typing import Any

from .._chunks import Text, Thinking
from .._engine.pipeline import Operator, Step
from .base import Provider, failed_with
from .items import Fields, fields, reported

_REASONS = {
    **dict.fromkeys(["stop", "eos", "eos_token", "tool_calls", "function_call"], "end_turn"),
    **dict.fromkeys(["length", "model_length", "max_tokens"], "max_tokens"),
    **dict.fromkeys(["content_filter", "sensitive"], "refusal"),
}
_FAILURES = ("error", "abort", "network_error", "insufficient_system_resource")
# The fields of a delta that are seldom there, and the kind of ProviderData that each becomes.
_EXTRAS = {
    "annotations": "citation",
    "audio": "audio",
    "images": "image",
    "executed_tools": "executed_tool",
    "extra_content": "extra_content",
    "thinking_blocks": "thinking_block",
}


class _Chat(Provider):
    format = "openai-chat"
    _first_usage = _last_chunk = 0
    _citations: object = None

    def take(self, item: Fields) -> None:
        if item.get("type") == "chunk":  # the SDK's .stream() helper, whose other events repeat these
            item = fields(item["chunk"])
        if "choices" in item:
            self._last_chunk = self.count
        for choice in item.get("choices") or ():
            choice = fields(choice)
            if not choice.get("index"):
                self._choice(choice)
        if (citations := item.get("citations")) and citations != self._citations:
            self._citations = citations
            self._each("citation", citations)
        if usage := item.get("usage") or ("x_groq" in item and fields(item["x_groq"]).get("usage")):
            self._first_usage = self._first_usage or self.count
            self.usage(fields(usage).get("completion_tokens"), fields(usage).get("prompt_tokens"))

    def done(self) -> None:
        self.reason = self.reason or "end_turn"

    def flush(self, error: Exception | None) -> None:
        # SDKs swallow [DONE]. Usage on the last chunk, and on no earlier one, is as good a sign.
        if self._first_usage >= self._last_chunk > 1:
            self.done()
        super().flush(error)

    def _choice(self, choice: Fields) -> None:
        delta = choice.get("delta")
        if delta is None:  # a response that was not streamed, or a legacy completion
            delta = choice.get("message") or {"content": choice.get("text")}
        self._delta(fields(delta))
        if choice.get("error"):
            raise reported(choice["error"])
        if reason := choice.get("finish_reason"):
            if reason in _FAILURES:
                raise failed_with(reason)
            if self.reason not in ("max_tokens", "refusal"):
                self.reason = _REASONS.get(reason.lower(), reason)

    def _delta(self, delta: Fields) -> None:
        thinking = delta.get("reasoning_content") or delta.get("reasoning") or delta.get("reasoning_text")
        if thinking:
            self.send(Thinking(thinking))
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail, repeats_text=bool(thinking))
        if content := delta.get("content"):
            self._content(content, Text)
        if refusal := delta.get("refusal"):
            self.refused = True
            self.send(Text(refusal))
        for fragment in delta.get("tool_calls") or ():
            self._tool_call(fragment)
        if function := fields(delta.get("function_call")):
            self.call("function_call", function.get("arguments"), None, function.get("name"))
        for name in _EXTRAS:
            if delta.get(name):
                self._each(_EXTRAS[name], delta[name])

    def _detail(self, detail: Any, *, repeats_text: bool) -> None:
        known = fields(detail)
        if not repeats_text and (text := known.get("text") or known.get("summary")):
            self.send(Thinking(text))
        if known.get("signature"):
            self.data("signature", known["signature"])
        self.data("reasoning_detail", detail)

    def _content(self, content: Any, chunk: type[Text | Thinking]) -> None:
        if isinstance(content, str):
            self.send(chunk(content))
            return
        for part in content:
            known = fields(part)
            if known.get("type") == "thinking":
                self._content(known["thinking"], Thinking)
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


def openai_chat() -> Operator[Any]:
    """Turn a Chat Completions stream into chunks. Of several choices, only the first is read."""
    return Operator(Step("openai_chat", _Chat))
