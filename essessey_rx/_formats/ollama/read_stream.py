"""Ollama's own API, from the `ollama` package or its raw lines, and a history as its `messages`."""

import re

from ..._engine.pipeline import Operator
from ..._framing.json_values import JsonValues
from ..._model.chunks import Attachment, Chunk, Text, Thinking
from ..._model.conversation import User
from ..._model.files import base64_text
from ..._model.kinds import TEXT, THINKING
from ..._util.json import without_none
from .._base.fields import Fields, fields, flag_of, list_of, plain, text_of
from .._base.history import History, Message, Reply, exchanges, in_words
from .._base.message_tracker import Ours, as_json
from .._base.provider import MAX_HELD

_REASONS = {"": "end_turn", "stop": "end_turn", "length": "max_tokens"}
_OWN_THINKING = "reasoning_field"  # a kind of ProviderData
# The package takes a string that names a file for that file. No base64 that starts as these images do can name one.
_IMAGE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|RIFF....WEBP", re.DOTALL)


class _Ollama(Ours):
    name, _function = "ollama", "ollama_chat"
    _calls = 0
    _has_thought = False

    @staticmethod
    def _framing(limit: int) -> JsonValues:
        return JsonValues(limit, "max_held", "ollama_chat()")

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        return "done" in item and ("message" in item or "response" in item)

    @classmethod
    def write_messages(cls, history: History) -> list[Message]:
        messages: list[Message] = []
        for item in exchanges(history, cls.name):
            if isinstance(item, Reply):
                messages += _assistant(item)
                messages += [
                    {"role": "tool", "content": result.content, "tool_name": call.name, "tool_call_id": call.id}
                    for call, result in item.results
                ]
            if (user := item if isinstance(item, User) else item.files_as_user()).parts:
                messages.append(_user(user))
        return as_json(messages)

    def on_item(self, item: Fields) -> None:
        if "done" not in item:
            return
        self.name_model(item.get("model"))
        sent, message = self._output.sent, fields(item.get("message"))
        # /api/generate has no message, and gives the same two things at the top.
        if thinking := text_of(message.get("thinking") or item.get("thinking")):
            self.send(Thinking(thinking))
            if not self._has_thought:
                self._has_thought = True
                self.keep(_OWN_THINKING, "thinking")
        if text := text_of(message.get("content", item.get("response"))):
            self.send(Text(text))
        for call in map(fields, list_of(message.get("tool_calls"))):
            function, self._calls = fields(call["function"]), self._calls + 1
            arguments = function.get("arguments") or {}
            self.send_call(text_of(call.get("id")) or self._calls, arguments, call.get("id"), function["name"])
        for image in [*list_of(message.get("images")), *filter(None, [item.get("image")])]:
            self._image(plain(fields(image)["value"] if hasattr(image, "value") else image))
        if flag_of(item["done"]):
            reason = text_of(item.get("done_reason"))
            self.stop_reason = _REASONS.get(reason, reason)
            self.usage(item.get("eval_count"), item.get("prompt_eval_count"))
        elif self._output.sent > sent:  # after the end of one answer, this is the start of another
            self.stop_reason = None

    def _image(self, image: object) -> None:
        if self.rich:
            self.file("image/jpeg" if text_of(image).startswith("/9j/") else "image/png", image)
        else:
            self.end_block()
            self.data("image", text_of(image))


def ollama_chat(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn a stream of Ollama's /api/chat into chunks. It takes the body's lines or bytes too."""
    return _Ollama.operator(max_held=max_held, rich=rich)


def _assistant(reply: Reply) -> list[Message]:
    text, thinking = (
        "".join(piece.text for piece in reply.pieces if piece.type == kind.name) for kind in (TEXT, THINKING)
    )
    is_ollamas = any(piece.of_kind(_OWN_THINKING) for piece in reply.pieces)
    calls = [{"id": call.id, "function": {"name": call.name, "arguments": call.input}} for call in reply.calls.values()]
    more = without_none(thinking=(is_ollamas and thinking) or None, tool_calls=calls or None)
    return [{"role": "assistant", "content": text, **more}] if text or calls else []


def _user(user: User) -> Message:
    texts, images = [], []
    for part in user.parts:
        if isinstance(part, Attachment) and _IMAGE.match(part.data):
            images.append(base64_text(part.data))
        else:
            texts.append(part if isinstance(part, str) else in_words(part))
    return without_none(role="user", content="\n\n".join(texts), images=images or None)
