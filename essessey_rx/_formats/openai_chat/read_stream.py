"""OpenAI Chat Completions, and the many servers that imitate it."""

from collections.abc import Hashable
from typing import Any

from ..._engine.pipeline import Operator
from ..._model.chunks import SIGNATURE, Chunk, Text, Thinking
from ..._model.files import attachment_from_url
from .._base.fields import Fields, fields, list_of, number_of, text_of
from .._base.history import History, Message
from .._base.message_tracker import Ours, Prose, SteadyId, as_json
from .._base.provider import MAX_HELD
from .._base.provider_errors import FAILED_REASONS, failed_with, first_not_finished, reported, spliced
from .write_request import REASONING_FIELDS, write_messages

_REASONS = {
    **dict.fromkeys(["stop", "eos", "eos_token", "tool_calls", "function_call"], "end_turn"),
    **dict.fromkeys(["length", "model_length", "max_tokens"], "max_tokens"),
    **dict.fromkeys(["content_filter", "sensitive", "safety", "recitation", "prohibited_content"], "refusal"),
}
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
    "error",
}
_MOST_RESTATED = 1024  # calls, of which a whole message at the end may tell again
_UNSTEADY = object()


class _Chat(Ours):
    name, _function = "openai-chat", "openai_chat"
    _items = _first_usage = _last_chunk = 0
    _citations: object = None
    _steady_id: object = _UNSTEADY
    _reasoning_field = ""
    _summary: object = None  # which summary the last detail was of
    _last_ran: int | None = None
    _had_delta = _had_role = False  # ever, and last time
    _saw_first = _saw_others = _another_finished = False  # of the choices
    _text: Prose
    _thinking: Prose

    def __init__(self) -> None:
        self._id = SteadyId()
        self._keys: dict[str, Hashable] = {}  # of the calls, by their ids
        self._others: set[str] = set()  # those of _OTHERS that have come

    @classmethod
    def write_messages(cls, history: History) -> list[Message]:
        return as_json(write_messages(history))

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        return "choices" in item or item.get("type") == "chunk"

    def on_item(self, item: Fields) -> None:
        if not self._items:
            self._text, self._thinking = Prose(Text, self._output), Prose(Thinking, self._output)
        self._items += 1
        if "choices" in item:
            self._last_chunk = self._items
            if not self.model:
                self.name_model(item.get("model"))
            for choice in item["choices"] if type(item["choices"]) is list else list_of(item["choices"]):
                self._choice(fields(choice), item.get("id"))
        elif item.get("type") == "chunk":  # the SDK's .stream() helper, whose other events repeat these
            self._items -= 1
            self.on_item(fields(item["chunk"]))
        if "citations" in item and item["citations"] != self._citations:
            self._citations = item["citations"]
            for url in list_of(item["citations"]):
                self.data("citation", url)
                self.cite({"url": url} if isinstance(url, str) else url)
        if usage := item.get("usage") or ("x_groq" in item and fields(item["x_groq"]).get("usage")):
            self._count(fields(usage))
        if "base_resp" in item and (status := fields(item["base_resp"])).get("status_code"):  # MiniMax's error
            raise reported({"message": status.get("status_msg"), **status})
        if self._steady_id is _UNSTEADY or usage:  # one more like it would tell us something
            self._output.more = None

    def _took_text(self, item: Fields) -> str | None:
        try:
            [choice] = item["choices"]
            choice = choice if type(choice) is dict else fields(choice)
            delta = delta if type(delta := choice["delta"]) is dict else fields(delta)
            answer = delta.get("content")
            text = answer or delta[self._reasoning_field]
        except (LookupError, TypeError, ValueError):
            return None
        if (
            type(text) is not str
            or not text
            or (len(delta) > 1 and [*delta.values()].count(None) < len(delta) - 1)
            or item.get("id") != self._steady_id
            or (item.get("usage") or choice.get("index") or choice.get("finish_reason"))
            or (not self.model and item.get("model"))
            or ("usage" in choice or "error" in choice or "message" in item or "type" in item)
            or ("error" in item or "citations" in item or "x_groq" in item or "base_resp" in item)
        ):
            return None
        self._last_chunk = self._items = self._items + 1
        self._had_role = False
        write = self._output.more = (self._text if answer else self._thinking).go_on
        write(text)
        return text

    def _choice(self, choice: Fields, id: object) -> None:
        reason = choice.get("finish_reason")
        if (index := choice.get("index")) and number_of(index):
            self._saw_others, self._another_finished = True, self._another_finished or bool(reason)
            return
        self._saw_first = True
        if choice.get("delta") is not None:
            delta = fields(choice["delta"])
            has_role = bool(delta.get("role"))
            is_another = self._id.changes_to(id) and has_role and not (self._had_role or reason or self.stop_reason)
            if is_another and (self._text.length or self._thinking.length or self._output.called):
                raise spliced()
            self._had_delta, self._had_role = True, has_role
            self._steady_id = id if self._id.times > 1 or not id else _UNSTEADY
            self._delta(delta or {"content": choice.get("text")})
            if choice.get("message") and (reason or not any(delta.values())):
                self._restate(fields(choice["message"]))
        elif choice.get("message") and self._had_delta:
            self._restate(fields(choice["message"]))
        else:  # a response that was not streamed, or a legacy completion
            self._delta(fields(choice.get("message")) or {"content": choice.get("text")})
        if choice.get("usage"):
            self._count(fields(choice["usage"]))
        if reason or "error" in choice:
            self._ending(choice)

    def _restate(self, message: Fields) -> None:
        """Some servers end a stream with the whole message. Send only what no delta has brought."""
        content = message.get("content")
        wholes = (self._thinking, _thinking_in(message)), (self._text, content if isinstance(content, str) else "")
        rests = [(prose, prose.rest_of(whole)) for prose, whole in wholes if whole]
        if isinstance(content, list) and not self._text.length:
            self._parts(content, self._text)
        for prose, rest in rests:
            if rest:
                prose.write(rest)
        if any(rest is None for _, rest in rests):
            self.data("message", message)
        had_calls = self._output.called
        for position, call in enumerate(map(fields, list_of(message.get("tool_calls")))):
            if call.get("id") in self._keys or not had_calls or (self._keys and call.get("id")):
                self._tool_call(self._keys.get(text_of(call.get("id")), ("whole", position)), dict(call))
        for name, value in message.items():
            is_call = name == "tool_calls" or (name == "function_call" and self._output.called)
            if value and name in _OTHERS and name not in self._others and not is_call:
                self._other(name, value)
        self._output.more = None

    def _count(self, usage: Fields) -> None:
        self._first_usage = self._first_usage or self._items
        output = number_of(usage.get("completion_tokens", usage.get("output_tokens")))
        input = number_of(usage.get("prompt_tokens", usage.get("input_tokens")))
        cached = fields(usage.get("prompt_tokens_details"))
        reasoning = number_of(fields(usage.get("completion_tokens_details")).get("reasoning_tokens"))
        # xAI counts reasoning apart from the output, which only the total shows.
        is_apart = reasoning and number_of(usage.get("total_tokens")) == (input or 0) + (output or 0) + reasoning
        self.usage(
            output,
            input,
            output_tokens=(output or 0) + (reasoning or 0) if is_apart else None,
            cache_read_tokens=cached.get("cached_tokens", usage.get("prompt_cache_hit_tokens")),
            cache_write_tokens=cached.get("cache_write_tokens"),
            reasoning_tokens=reasoning,
        )

    def on_done(self) -> None:
        if self._saw_others and not self.stop_reason and (self._another_finished or not self._saw_first):
            raise first_not_finished("choice")
        self.stop_reason = self.stop_reason or "end_turn"

    def on_end(self) -> None:
        # SDKs swallow [DONE]. Usage on the last chunk, and on no earlier one, is as good a sign.
        if self._first_usage >= self._last_chunk > 1 or self._another_finished:
            self.on_done()
        super().on_end()

    def _delta(self, delta: Fields) -> None:
        content = delta.get("content")
        thinking = _thinking_in(delta)
        if delta.get("reasoning_details"):
            self._details(delta["reasoning_details"], thinking)
        elif thinking:
            self._thinking.write(thinking)
            self._output.more = self._thinking.go_on
        if thinking and not self._reasoning_field:
            self._reasons_in(next((name for name in REASONING_FIELDS if delta.get(name)), ""))
        if isinstance(content, list):
            self._parts(content, self._text)
        elif content is not None and (text := text_of(content)):
            self._text.write(text)
            self._output.more = self._text.go_on
        for name, value in delta.items():
            if value is not None and name in _OTHERS and value:
                self._other(name, value)

    def _reasons_in(self, field: str) -> None:
        """Servers that want their reasoning back want it in their own field, and some refuse any other."""
        if field:
            self._reasoning_field = field
            self.keep("reasoning_field", field)

    def _ending(self, choice: Fields) -> None:
        if choice.get("error"):
            raise reported(choice["error"])
        if reason := text_of(choice.get("finish_reason")):
            word = reason.partition(":")[0].lower()
            if word in FAILED_REASONS:
                raise failed_with(reason)
            if self.stop_reason not in ("max_tokens", "refusal"):
                self.stop_reason = _REASONS.get(word, reason)

    def _other(self, name: str, value: Any) -> None:
        self._others.add(name)
        if name == "tool_calls":
            for fragment in list_of(value):
                self._tool_call(number_of(fields(fragment).get("index")), fragment)
        elif name == "function_call":
            self._tool_call(name, {"function": value})
        elif name == "refusal":
            self.refused = True
            self._text.write(text_of(value))
        elif name == "error":
            raise reported(value)
        else:
            for each in value if isinstance(value, list) else [value]:
                self._extra(name, each)

    def _extra(self, name: str, value: Any) -> None:
        if name == "annotations":
            self.data("citation", value)
            if self.rich:
                self.cite(fields(value).get(text_of(fields(value).get("type"))) or value)
        elif name == "audio":
            self.data("audio", value)
            if self.rich and (transcript := text_of(fields(value).get("transcript"))):
                self._text.write(transcript)
            self.add_audio(fields(value).get("data"))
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
        if self.rich and (url := text_of(fields(fields(part).get("image_url")).get("url"))):
            self.send(attachment_from_url(url, "" if url.startswith("data:") else "image/*"))
        else:
            self.end_block()
            self.data(kind, part)

    def _executed(self, tool: Fields) -> None:
        """Groq gives a tool when it starts, and again with its output."""
        id = self.made_up_id(index := number_of(tool.get("index")) or 0)
        if self._last_ran is None or index > self._last_ran:
            self._last_ran = index
            self.ran(id, tool.get("name") or tool["type"], tool.get("arguments"))
        if tool.get("output") is not None:
            self.got(id, tool["output"])
            for page in list_of(fields(tool.get("search_results")).get("results")):
                self.cite(page)

    def _details(self, details: Any, thinking: str) -> None:
        """`thinking` is the same text, if another field has it too."""
        for position, detail in enumerate(list_of(details)):
            known = fields(detail)
            if known.get("summary"):
                if self._summary not in (None, known.get("index")):
                    self.end_block()
                self._summary = known.get("index")
            if text := thinking * (position == 0) if thinking else text_of(known.get("text") or known.get("summary")):
                self._thinking.write(text)
            if known.get("signature"):
                self.keep(SIGNATURE, text_of(known["signature"]))
            self.send(self.native("reasoning_detail", detail, "text", "summary"))

    def _parts(self, parts: Any, prose: Prose) -> None:
        for part in [parts] if isinstance(parts, str) else list_of(parts):
            known = {"type": "text", "text": part} if isinstance(part, str) else fields(part)
            kind = text_of(known.get("type"))
            if kind == "thinking":
                self._parts(known["thinking"], self._thinking)
                if not self._reasoning_field:
                    self._reasons_in("content")
            elif kind in ("text", "output_text"):
                prose.write(text_of(known["text"]))
            elif kind == "image_url":
                self._image("part", part)
            else:
                self.data("part", part)

    def _tool_call(self, key: Hashable, fragment: Any) -> None:
        known = fields(fragment)
        if known.get("custom"):
            self.data("tool_call", fragment)
            return
        function = fields(known.get("function"))
        self._steady_id = _UNSTEADY  # the fragment may be held back, and the short way would overtake it
        if (id := text_of(known.get("id"))) and function.get("name"):
            self._keys[id] = key
            if len(self._keys) > _MOST_RESTATED:
                del self._keys[next(iter(self._keys))]
        self.send_call(key, function.get("arguments"), id, function.get("name"))
        if known.get("extra_content"):
            self.send_for_call(key, self.native("tool_call", fragment, "function"))


def _thinking_in(delta: Fields) -> str:
    thinking = delta.get("reasoning_content") or delta.get("reasoning") or delta.get("reasoning_text")
    if thinking:
        return text_of(thinking)
    return thinking if type(thinking := delta.get("thinking")) is str else ""


def openai_chat(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn a Chat Completions stream into chunks. Of several choices, only the first is read."""
    return _Chat.operator(max_held=max_held, rich=rich)
