"""A stream of Ollama's /api/chat to chunks, from the `ollama` package or its raw lines."""

from typing import Any

from ..._engine.pipeline import Operator
from ..._framing.json_values import JsonSplitter
from ..._model.chunks import Chunk, EndBlock
from .._base.fields import Fields, as_bool, as_fields, as_list, as_plain, as_text
from .._base.provider import MAX_HELD, Provider

_REASONS = {"": "end_turn", "stop": "end_turn", "length": "max_tokens"}
OWN_THINKING = "reasoning_field"  # the kind of ProviderData that marks thinking as Ollama's


class OllamaProvider(Provider):
    name, operator_name = "ollama", "ollama_chat"
    item_to_mapping = staticmethod(as_fields)
    _call_count = 0
    _has_thought = False

    @staticmethod
    def make_framing(max_held: int, /) -> JsonSplitter:
        return JsonSplitter(max_held, "max_held", "ollama_chat()")

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        return "done" in item and ("message" in item or "response" in item)

    def on_item(self, item: Fields) -> None:
        if "done" not in item:
            return
        message = as_fields(item.get("message"))
        # /api/generate has no message, and gives the same two things at the top.
        thinking = as_text(message.get("thinking") or item.get("thinking"))
        text, calls = as_text(message.get("content", item.get("response"))), as_list(message.get("tool_calls"))
        images = [*as_list(message.get("images")), *filter(None, [item.get("image")])]
        if self.stop_reason and (thinking or text or calls or images):
            self.next_response()
            self.stop_reason = None
        self.set_model(item.get("model"))
        if thinking:
            self._send_thinking(thinking)
            self._offer_shortcut(thinking, self._send_thinking)
            if not self._has_thought:
                self._has_thought = True
                self.keep(OWN_THINKING, "thinking")
        if text:
            self._send_answer(text)
            self._offer_shortcut(text, self._send_answer)
        for call in map(as_fields, calls):
            function, self._call_count = as_fields(call["function"]), self._call_count + 1
            arguments = function.get("arguments") or {}
            self.send_call(as_text(call.get("id")) or self._call_count, arguments, call.get("id"), function["name"])
        for image in images:
            self._send_image(as_plain(as_fields(image)["value"] if hasattr(image, "value") else image))
        if as_bool(item["done"]):
            self._withdraw_shortcut()
            reason = as_text(item.get("done_reason"))
            self.stop_reason = _REASONS.get(reason, reason)
            self.update_usage(item.get("eval_count"), item.get("prompt_eval_count"))

    def _send_image(self, image: Any) -> None:
        if self.rich:
            self.send_file("image/jpeg" if as_text(image).startswith("/9j/") else "image/png", image)
        else:
            self.send(EndBlock())
            self.send_data("image", as_text(image))


def ollama_chat(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn a stream of Ollama's /api/chat into chunks. It takes the body's lines or bytes too."""
    return OllamaProvider.operator(max_held=max_held, rich=rich)
