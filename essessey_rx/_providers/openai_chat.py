"""OpenAI Chat Completions, and the many servers that imitate it."""

from functools import partial
from typing import Any

from .._chunks import SIGNATURE, Text, Thinking
from .._engine.pipeline import Operator, Step
from .._errors import require_positive
from .._files import attachment_at
from .base import MAX_HELD, Provider, failed_with
from .items import Fields, fields, reported

_REASONS = {
    **dict.fromkeys(["stop", "eos", "eos_token", "tool_calls", "function_call"], "end_turn"),
    **dict.fromkeys(["length", "model_length", "max_tokens"], "max_tokens"),
    **dict.fromkeys(["content_filter", "sensitive", "safety", "recitation", "prohibited_content"], "refusal"),
}
_FAILURES = ("error", "abort", "network_error", "insufficient_system_resource", "malformed_function_call")
# The fields of a delta that are seldom there.
_OTHERS = {
    "tool_calls",
    "function_call",
    "refusal",
    "annotations",
    "audio",
    "images",
    "executed_tools",
    "extra_content",
    "thinking_blocks",
}
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")


class _Chat(Provider):
    format = "openai-chat"
    _first_usage = _last_chunk = 0
    _citations: object = None
    _reasoning_field = ""
    _summary: object = None  # which summary the last detail was of
    _last_ran: int | None = None

    def take(self, item: Fields) -> None:
        if "choices" in item:
            self._last_chunk = self.count
            if not self.model:
                self.model = item.get("model")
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
            for url in item["citations"] or ():
                self.data("citation", url)
                self.cite({"url": url} if isinstance(url, str) else url)
        if usage := item.get("usage") or ("x_groq" in item and fields(item["x_groq"]).get("usage")):
            self._first_usage = self._first_usage or self.count
            self._count(fields(usage))

    def _count(self, usage: Fields) -> None:
        output, input, cached = (
            usage.get("completion_tokens"),
            usage.get("prompt_tokens"),
            fields(usage.get("prompt_tokens_details")),
        )
        reasoning = fields(usage.get("completion_tokens_details")).get("reasoning_tokens")
        # xAI counts reasoning apart from the output, which only the total shows.
        is_apart = reasoning and usage.get("total_tokens") == (input or 0) + (output or 0) + reasoning
        self.usage(
            output,
            input,
            output_tokens=(output or 0) + (reasoning or 0) if is_apart else None,
            cache_read_tokens=cached.get("cached_tokens", usage.get("prompt_cache_hit_tokens")),
            cache_write_tokens=cached.get("cache_write_tokens"),
            reasoning_tokens=reasoning,
        )

    def done(self) -> None:
        self.reason = self.reason or "end_turn"

    def on_input_end(self, error: Exception | None) -> None:
        # SDKs swallow [DONE]. Usage on the last chunk, and on no earlier one, is as good a sign.
        if self._first_usage >= self._last_chunk > 1:
            self.done()
        super().on_input_end(error)

    def _delta(self, delta: Fields) -> None:
        thinking = delta.get("reasoning_content") or delta.get("reasoning") or delta.get("reasoning_text")
        if delta.get("reasoning_details"):
            self._details(delta["reasoning_details"], thinking)
        elif thinking:
            self.send(Thinking(thinking))
        if thinking and not self._reasoning_field:
            self._reasons_in(next(name for name in REASONING_FIELDS if delta.get(name)))
        if content := delta.get("content"):
            if isinstance(content, str):
                self.send(Text(content))
            else:
                self._parts(content, Text)
        for name, value in delta.items():
            if value is not None and name in _OTHERS and value:
                self._other(name, value)

    def _reasons_in(self, field: str) -> None:
        """Servers that want their reasoning back want it in their own field, and some refuse any other."""
        self._reasoning_field = field
        self.send(self.native("reasoning_field", field))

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
            for each in value if isinstance(value, list) else [value]:
                self._extra(name, each)

    def _extra(self, name: str, value: Any) -> None:
        if name == "annotations":
            self.data("citation", value)
            if self.rich:
                self.cite(fields(value).get(str(fields(value).get("type"))) or value)
        elif name == "audio":
            self.data("audio", value)
            if self.rich and (transcript := fields(value).get("transcript")):
                self.send(Text(transcript))
            self.add_audio(fields(value).get("data") or "")
        elif name == "images":
            self._image("image", value)
        elif name == "executed_tools":
            self.end_block()
            self.data("executed_tool", value)
            if self.rich:
                self._executed(fields(value))
        else:
            self.send(self.native(name.removesuffix("s"), value, "thinking"))

    def _image(self, kind: str, part: Any) -> None:
        if self.rich and (url := fields(fields(part).get("image_url")).get("url")):
            self.send(attachment_at(url, "" if url.startswith("data:") else "image/*"))
        else:
            self.end_block()
            self.data(kind, part)

    def _executed(self, tool: Fields) -> None:
        """Groq gives a tool when it starts, and again with its output."""
        id = f"ran_{self.response}_{tool.get('index')}"
        if self._last_ran is None or tool.get("index", 0) > self._last_ran:
            self._last_ran = tool.get("index", 0)
            self.ran(id, tool.get("name") or tool["type"], tool.get("arguments"))
        if tool.get("output") is not None:
            self.got(id, tool["output"])
            for page in fields(tool.get("search_results")).get("results") or ():
                self.cite(page)

    def _details(self, details: Any, thinking: str | None) -> None:
        """`thinking` is the same text, if another field has it too."""
        for position, detail in enumerate(details):
            known = fields(detail)
            if known.get("summary"):
                if self._summary not in (None, known.get("index")):
                    self.end_block()
                self._summary = known.get("index")
            if text := (thinking * (position == 0) if thinking else known.get("text") or known.get("summary")):
                self.send(Thinking(text))
            if known.get("signature"):
                self.send(self.native(SIGNATURE, known["signature"]))
            self.send(self.native("reasoning_detail", detail, "text", "summary"))

    def _parts(self, parts: Any, chunk: type[Text | Thinking]) -> None:
        for part in [parts] if isinstance(parts, str) else parts:
            known = {"type": "text", "text": part} if isinstance(part, str) else fields(part)
            if known.get("type") == "thinking":
                self._parts(known["thinking"], Thinking)
                if not self._reasoning_field:
                    self._reasons_in("content")
            elif known.get("type") == "text":
                self.send(chunk(known["text"]))
            elif known.get("type") == "image_url":
                self._image("part", part)
            else:
                self.data("part", part)

    def _tool_call(self, fragment: Any) -> None:
        known = fields(fragment)
        if known.get("custom"):
            self.data("tool_call", fragment)
            return
        function = fields(known.get("function"))
        self.call(known.get("index"), function.get("arguments"), known.get("id"), function.get("name"))
        if known.get("extra_content"):
            self.send_for_call(known.get("index"), self.native("tool_call", fragment, "function"))


def _undivided(choice: Fields) -> Any:
    """A response that was not streamed has a message in place of a delta, and a legacy completion only text."""
    return choice.get("message") or {"content": choice.get("text")}


def openai_chat(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Any]:
    """Turn a Chat Completions stream into chunks. Of several choices, only the first is read."""
    require_positive(max_held=max_held)
    return Operator(Step("openai_chat", partial(_Chat, rich, max_held)))
