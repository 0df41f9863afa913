"""A Chat Completions stream to chunks."""

from functools import partial
from typing import Any

from ..._engine.pipeline import Operator
from ..._model.chunks import CUT_OFF_REASONS, SIGNATURE, Chunk, EndBlock, Text, Thinking
from ..._model.files import attachment_from_url
from ..._util.json import json_text
from .._base.fields import Fields, as_fields, as_int, as_list, as_plain, as_text
from .._base.message_tracker import IdTracker
from .._base.provider import MAX_HELD, Provider
from .._base.provider_errors import reported_error, second_message_error, unfinished_choice_error
from .._base.sent_text import SentText
from ..finish_reasons import check_finish_reason, cut_off_reason, reason_word
from .audio import AudioBuffer
from .tool_calls import ToolCallReader

_NORMAL_REASONS = ("stop", "eos", "eos_token", "tool_calls", "function_call")
# The fields of a delta that are seldom there.
_RARE_FIELDS = {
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
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_DETAIL_FIELDS = {"type", "format", "index", "id", "text", "summary", "signature"}
_OTHER_PARTS = ("output_text", "reasoning", "redacted_thinking", "reference", "tool_use", "image")


class OpenAiChatProvider(Provider):
    name, operator_name = "openai-chat", "openai_chat"
    item_to_mapping = staticmethod(as_fields)

    def __init__(self) -> None:
        self._audio = AudioBuffer(self)
        self._reset()

    def _reset(self) -> None:
        """The state of one response."""
        self._id, self._calls = IdTracker(), ToolCallReader(self)
        self._text, self._thinking = SentText(Text, self.send), SentText(Thinking, self.send)
        self._item_number = self._last_choices_item = 0
        self._first_usage_item = 0  # below 0 if that was no sign of the end
        self._whole_item = -1  # the item that is a response which was not streamed
        self._rare_fields_seen: set[str] = set()
        self._citations: object = None
        self._reasoning_field = ""
        self._empty_reasoning_field: str | None = None  # "" once it has been kept
        self._summary_index: object = None  # of the last reasoning detail
        self._last_server_call_index: int | None = None
        self._has_deltas = self._last_had_role = self._refused = False
        self._saw_first_choice = self._saw_other_choice = self._other_choice_finished = False

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        return "choices" in item or item.get("type") == "chunk"

    def on_item(self, item: Fields) -> None:
        self._item_number += 1
        if self._read_if_only_text(item):
            return
        if "choices" in item:
            may_have_ended = self.stop_reason or self._first_usage_item > 1 or self._whole_item > 0
            if may_have_ended and (self.stop_reason or self._looks_finished()) and self._starts_response(item):
                self._start_next_response(item)
            self._last_choices_item = self._item_number
            if not self.model:
                self.set_model(item.get("model"))
            for choice in item["choices"] if type(item["choices"]) is list else as_list(item["choices"]):
                self._read_choice(as_fields(choice), item)
        elif item.get("type") == "chunk":  # the SDK's .stream() helper, whose other events repeat these
            self._item_number -= 1
            self.on_item(as_fields(item["chunk"]))
        if "citations" in item and item["citations"] != self._citations:
            self._citations = item["citations"]
            for url in as_list(item["citations"]):
                self.send_data("citation", url)
                self.send_citation({"url": url} if isinstance(url, str) else url)
        if usage := item.get("usage") or ("x_groq" in item and as_fields(item["x_groq"]).get("usage")):
            self._read_usage(as_fields(usage), has_choices=bool(item.get("choices")))
        if "base_resp" in item and (status := as_fields(item["base_resp"])).get("status_code"):  # MiniMax's error
            raise reported_error({"message": status.get("status_msg"), **status})
        # The next item may show that the id is stable, or that the response is streamed.
        if self._item_number == 1 or ((id := item.get("id")) and id != self._id.stable_id):
            self._withdraw_shortcut()

    def _read_if_only_text(self, item: Fields) -> bool:
        """A shortcut for SDK objects, which have no bytes for a frame template. It does just what `on_item` would."""
        try:
            [choice] = item["choices"]
            choice = as_fields(choice)
            delta = as_fields(choice["delta"])
            answer = delta.get("content")
            text = answer or (self._reasoning_field and delta[self._reasoning_field])
        except (LookupError, TypeError, ValueError):
            return False
        has_only_text = type(text) is str and text and [*delta.values()].count(None) == len(delta) - 1
        if (
            not (has_only_text and self._has_deltas and self.model)
            or item.get("id") != self._id.stable_id
            or (item.get("usage") or choice.get("index") or choice.get("finish_reason"))
            or choice.get("native_finish_reason")
            or ("usage" in choice or "error" in choice or "message" in choice)
            or ("citations" in item or "x_groq" in item or "base_resp" in item)
        ):
            return False
        self._last_choices_item, self._last_had_role = self._item_number, False
        (send := (self._text if answer else self._thinking).send)(text)
        self._offer_shortcut(text, send)
        return True

    def _starts_response(self, item: Fields) -> bool:
        """After a finish. But some servers finish too early, or more than once, and a chunk of usage may follow."""
        choice = as_fields(next(iter(as_list(item["choices"])), None))
        delta, id = as_fields(choice.get("delta")), item.get("id")
        if as_int(choice.get("index")):
            return False
        if choice.get("delta") is None and choice.get("message"):
            return self._id.is_other(id) or (not id and bool(self.stop_reason) and not self._has_deltas)
        usage, had_usage = as_fields(choice.get("usage") or item.get("usage")), self._first_usage_item > 0
        is_opening = delta.get("role") and not (choice.get("finish_reason") or usage.get("completion_tokens"))
        if self._id.is_other(id):
            has_content = any(value for name, value in delta.items() if name != "role")
            return bool(is_opening or (has_content and (delta.get("role") or self._id.stable_id or had_usage)))
        return bool(is_opening and had_usage and not (usage or self._last_had_role))

    def _start_next_response(self, item: Fields) -> None:
        self._end_response()
        self.next_response()
        self._reset()
        self.stop_reason, self._item_number = None, 1
        self.set_model(item.get("model"))

    def _read_choice(self, choice: Fields, item: Fields) -> None:
        reason = choice.get("finish_reason")
        if (index := choice.get("index")) and as_int(index):
            self._saw_other_choice, self._other_choice_finished = True, self._other_choice_finished or bool(reason)
            return
        is_first, self._saw_first_choice = not self._saw_first_choice, True
        if choice.get("delta") is not None:
            delta = as_fields(choice["delta"])
            has_role = bool(delta.get("role"))
            is_second_message = (
                self._id.changes_to(item.get("id"))
                and has_role
                and not (self._last_had_role or reason or self.stop_reason)
            )
            if is_second_message and (self._text.length or self._thinking.length or self._calls.has_calls):
                raise second_message_error()
            self._has_deltas, self._last_had_role = True, has_role
            self._read_delta(delta or {"content": choice.get("text")})
            if choice.get("message") and (reason or not any(delta.values())):
                self._read_whole_message(as_fields(choice["message"]))
        elif choice.get("message") and self._has_deltas:
            self._read_whole_message(as_fields(choice["message"]))
        elif message := as_fields(choice.get("message")):
            self._id.changes_to(item.get("id"))
            self._read_delta({**message, "content": _whole_content(message)})
            # Some servers stream with `message` in place of `delta`, and only a later item shows that.
            if is_first and item.get("object") != "chat.completion.chunk":
                self._whole_item = self._item_number
                self._withdraw_shortcut()
        else:  # a legacy completion
            self._read_delta({"content": choice.get("text")})
        if choice.get("usage"):
            self._read_usage(as_fields(choice["usage"]), has_choices=True)
        if reason or "error" in choice or choice.get("native_finish_reason"):
            self._read_finish(choice)

    def _read_whole_message(self, message: Fields) -> None:
        """Some servers end a stream with the whole message. Send only what no delta has brought."""
        content = _whole_content(message)
        wholes = (self._thinking, _thinking_in(message)), (self._text, content if isinstance(content, str) else "")
        rests = [(sent, sent.rest_of(whole)) for sent, whole in wholes if whole]
        if isinstance(content, list) and not self._text.length:
            self._read_parts(content, self._text)
        for sent, rest in rests:
            if rest:
                sent.send(rest)
        if any(rest is None for _, rest in rests):
            self.send_data("message", message)
        self._calls.read_whole(message.get("tool_calls"))
        for name, value in message.items():
            is_call = name == "tool_calls" or (name == "function_call" and self._calls.has_calls)
            if value and name in _RARE_FIELDS and name not in self._rare_fields_seen and not is_call:
                self._read_rare_field(name, value)
        self._withdraw_shortcut()

    def _read_usage(self, usage: Fields, *, has_choices: bool) -> None:
        output = as_int(usage.get("completion_tokens", usage.get("output_tokens")))
        input = as_int(usage.get("prompt_tokens", usage.get("input_tokens")))
        is_running_total = has_choices and output is None and input is None
        self._first_usage_item = self._first_usage_item or (-1 if is_running_total else self._item_number)
        self._withdraw_shortcut()  # the next such item may bring new counts
        cached = as_fields(usage.get("prompt_tokens_details"))
        reasoning = as_int(as_fields(usage.get("completion_tokens_details")).get("reasoning_tokens"))
        # xAI counts reasoning apart from the output, which only the total shows.
        excludes_reasoning = reasoning and as_int(usage.get("total_tokens")) == (input or 0) + (output or 0) + reasoning
        self.update_usage(
            output,
            input,
            output_tokens=(output or 0) + (reasoning or 0) if excludes_reasoning else None,
            cache_read_tokens=cached.get("cached_tokens", usage.get("prompt_cache_hit_tokens")),
            cache_write_tokens=cached.get("cache_write_tokens"),
            reasoning_tokens=reasoning,
        )

    def on_done(self) -> None:
        if (
            self._saw_other_choice
            and not self.stop_reason
            and (self._other_choice_finished or not self._saw_first_choice)
        ):
            raise unfinished_choice_error("choice")
        self.stop_reason = self.stop_reason or "end_turn"

    def _looks_finished(self) -> bool:
        """SDKs swallow [DONE]. Usage on the last chunk, and on no earlier one, is as good a sign."""
        return self._first_usage_item >= self._last_choices_item > 1 or self._whole_item == self._last_choices_item

    def on_end(self) -> None:
        self._end_response()
        if self.stop_reason:
            self._audio.send()

    def _end_response(self) -> None:
        if self._looks_finished() or self._other_choice_finished:
            self.on_done()
        self._keep_empty_reasoning()
        if self.stop_reason and self._refused:
            self.stop_reason = "refusal"

    def _read_delta(self, delta: Fields) -> None:
        content = delta.get("content")
        thinking = _thinking_in(delta)
        if delta.get("reasoning_details"):
            self._read_reasoning_details(delta["reasoning_details"], thinking)
        elif thinking:
            self._thinking.send(thinking)
            self._offer_shortcut(thinking, self._thinking.send)
        if thinking and not self._reasoning_field:
            self._set_reasoning_field(next((name for name in REASONING_FIELDS if delta.get(name)), ""))
        if isinstance(content, list):
            self._read_parts(content, self._text)
        elif content is not None and (text := as_text(content)):
            self._text.send(text)
            self._offer_shortcut(text, self._text.send)
        for name, value in delta.items():
            if value:
                if name in _RARE_FIELDS:
                    self._read_rare_field(name, value)
            elif value == "" and name in REASONING_FIELDS and self._empty_reasoning_field is None:
                self._empty_reasoning_field = name

    def _set_reasoning_field(self, field: str) -> None:
        """Servers that want their reasoning back want it in their own field, and some refuse any other."""
        if field:
            self._reasoning_field = field
            self.keep("reasoning_field", field)

    def _keep_empty_reasoning(self) -> None:
        """DeepSeek wants its field back even if it was empty."""
        if self._empty_reasoning_field and not self._reasoning_field:
            self.keep("reasoning_field", self._empty_reasoning_field)
            self._empty_reasoning_field = ""

    def _read_finish(self, choice: Fields) -> None:
        if choice.get("error"):
            raise reported_error(choice["error"])
        reason = as_text(choice.get("finish_reason"))
        check_finish_reason(reason)
        cut_off = cut_off_reason(reason)
        if not cut_off:
            # A gateway says "stop" for whatever this format has no word for. The second place is LiteLLM's.
            for fields in choice, as_fields(choice.get("provider_specific_fields")):
                check_finish_reason(native := as_text(fields.get("native_finish_reason")))
                cut_off = cut_off or cut_off_reason(native)
        if reason and self.stop_reason not in CUT_OFF_REASONS:
            usual = "end_turn" if reason_word(reason) in _NORMAL_REASONS else reason
            self.stop_reason = "refusal" if self._refused else cut_off or usual

    def _read_rare_field(self, name: str, value: Any) -> None:
        self._rare_fields_seen.add(name)
        if name == "tool_calls":
            if not self._calls.has_calls:  # now, since the run may be stopped before the end
                self._keep_empty_reasoning()
            for fragment in as_list(value):
                if arguments := self._calls.read(key := as_int(as_fields(fragment).get("index")), fragment):
                    self._offer_shortcut(arguments, partial(self._send_fragment, key))
        elif name == "function_call":
            self._calls.read(name, {"function": value})
        elif name == "refusal":
            self._refused = True
            self._text.send(as_text(value))
        elif name == "error":
            raise reported_error(value)
        else:
            for each in value if isinstance(value, list) else [value]:
                self._read_extra(name, each)

    def _read_extra(self, name: str, value: Any) -> None:
        if name == "annotations":
            self.send_data("citation", value)
            if self.rich:
                self.send_citation(as_fields(value).get(as_text(as_fields(value).get("type"))) or value)
        elif name == "audio":
            self.send_data("audio", value)
            if self.rich and (transcript := as_text(as_fields(value).get("transcript"))):
                self._text.send(transcript)
            self._audio.add(as_fields(value).get("data"))
        elif name == "images":
            self._send_image("image", value)
        elif name == "executed_tools":
            self.send(EndBlock())
            self.send_data("executed_tool", value)
            if self.rich:
                self._read_executed_tool(as_fields(value))
        else:
            self.send(self.native_data(name.removesuffix("s"), value, "thinking"))

    def _send_image(self, kind: str, part: Any) -> None:
        if self.rich and (url := as_text(as_fields(as_fields(part).get("image_url")).get("url"))):
            self.send(attachment_from_url(url, "" if url.startswith("data:") else "image/*"))
        else:
            self.send(EndBlock())
            self.send_data(kind, part)

    def _read_executed_tool(self, tool: Fields) -> None:
        """Groq gives a tool when it starts, and again with its output."""
        id = self.server_call_id(index := as_int(tool.get("index")) or 0)
        if self._last_server_call_index is None or index > self._last_server_call_index:
            self._last_server_call_index = index
            self.send_server_call(id, tool.get("name") or tool["type"], tool.get("arguments"))
        if tool.get("output") is not None:
            self.send_server_result(id, tool["output"])
            for page in as_list(as_fields(tool.get("search_results")).get("results")):
                self.send_citation(page)

    def _read_reasoning_details(self, details: Any, thinking: str) -> None:
        """If another field has the same text, that is `thinking`. It is sent once, with the first detail."""
        for position, detail in enumerate(as_list(details)):
            fields = as_fields(detail)
            if fields.get("summary"):
                if self._summary_index not in (None, fields.get("index")):
                    self.send(EndBlock())
                self._summary_index = fields.get("index")
            text = thinking or as_text(fields.get("text") or fields.get("summary"))
            if text and not (thinking and position):
                self._thinking.send(text)
            if fields.get("signature"):
                self.keep(SIGNATURE, as_text(fields["signature"]))
            self._keep_detail(detail)
            name = "text" if fields.get("text") else "summary"
            if text and fields.get(name) == text and fields.keys() <= _DETAIL_FIELDS:
                add = partial(self._add_detail, fields, name)
                self._offer_shortcut(text, add, chunks=2, copies=1 + bool(thinking))

    def _add_detail(self, last: Fields, name: str, text: str) -> None:
        self._thinking.send(text)
        self._keep_detail({**last, name: text})

    def _keep_detail(self, detail: Any) -> None:
        self._output.send(self.native_data("reasoning_detail", detail, "text", "summary"))

    def _read_parts(self, parts: Any, sent: SentText) -> None:
        for part in [parts] if isinstance(parts, str) else as_list(parts):
            fields = {"type": "text", "text": part} if isinstance(part, str) else as_fields(part)
            kind = as_text(fields.get("type"))
            if kind == "thinking":
                self._read_parts(fields["thinking"], self._thinking)
                if not self._reasoning_field:
                    self._set_reasoning_field("content")
            elif kind in ("text", "output_text"):
                sent.send(as_text(fields["text"]))
            elif kind == "image_url":
                self._send_image("part", part)
            else:
                self.send_data("part", part)


def _whole_content(message: Fields) -> Any:
    """Text, or a list of parts. Some servers parse an answer that is JSON, so any other value is written out again."""
    content = as_plain(message.get("content"))
    if isinstance(content, dict) and content.get("type") in ("text", "output_text") and "text" in content:
        return [content]
    has_parts = isinstance(content, list) and any(map(_is_part, content))
    return content if has_parts or isinstance(content, str) or content in (None, [], {}) else json_text(content)


def _is_part(value: Any) -> bool:
    """Most parts have their content under the name of their type."""
    kind = value.get("type") if isinstance(value, dict) else None
    return isinstance(kind, str) and (kind in value or kind in _OTHER_PARTS)


def _thinking_in(delta: Fields) -> str:
    thinking = delta.get("reasoning_content") or delta.get("reasoning") or delta.get("reasoning_text")
    if thinking:
        return as_text(thinking)
    return thinking if type(thinking := delta.get("thinking")) is str else ""


def openai_chat(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn a Chat Completions stream into chunks. Of several choices, only the first is read."""
    return OpenAiChatProvider.operator(max_held=max_held, rich=rich)
