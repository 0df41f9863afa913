"""What our own providers share beyond the public base."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from ..._model.chunks import (
    CUT_OFF_REASONS,
    Attachment,
    Citation,
    EndBlock,
    ProviderData,
    Text,
    Thinking,
    TokenUsage,
    ToolCall,
    ToolResult,
    arguments_text,
)
from ..._model.files import base64_bytes
from ..._util.json import to_json_value, without_none
from .fields import citation_from, fields, number_of, plain, text_of
from .provider import Provider
from .provider_errors import spliced
from .provider_output import Output

BLOCK_COST = 1024  # so that empty blocks left open count against max_held too
KEPT_BLOCK = "A block that is kept to be sent back"
_NO_BLOCK = object()


def as_json(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A copy that shares nothing with the history, and has only what JSON can carry."""
    return to_json_value(messages)  # type: ignore[no-any-return]


class Prose:
    """A response's text or its thinking. It keeps enough to tell what a whole copy adds, and no more."""

    __slots__ = ("_kind", "_last", "_output", "length")

    def __init__(self, kind: type[Text | Thinking], output: Output) -> None:
        self._kind, self._output, self.length, self._last = kind, output, 0, ""

    def write(self, text: str) -> None:
        self.length += len(text)
        self._last = text
        self._output.send(self._kind(text))

    def go_on(self, text: str) -> None:
        """`write`, for when no call can be waiting."""
        self.length += len(text)
        self._last = text
        self._output.onward(self._kind(text))

    def rest_of(self, whole: str) -> str | None:
        """None if `whole` does not go on from what was sent."""
        return whole[self.length :] if whole.endswith(self._last, 0, self.length) else None


class Ours(Provider):
    """It reads SDK objects one level at a time, with `fields`."""

    _fields = staticmethod(fields)
    refused = False
    bare_call: object = None  # it stopped with no arguments. Only a later block shows that it was not cut off.
    _audio: bytearray | None = None
    _message_id: object = None
    _first_block = _NO_BLOCK
    _started_again = False

    def on_end(self) -> None:
        if self.stop_reason and self._audio:
            self.send(Attachment("audio/pcm;rate=24000", bytes(self._audio)))  # the one format that OpenAI streams
        if self.stop_reason and self.refused:
            self.stop_reason = "refusal"

    def start_message(self, id: object) -> None:
        """A start may be said twice, and a message may follow a finished one. It may not replace one under way."""
        if self.stop_reason and self.has_blocks and not (id and id == self._message_id):
            was_cut = self.stop_reason in CUT_OFF_REASONS
            self._settle_bare_call(incomplete=was_cut)
            self._output.called &= not was_cut
            self._output.next_response()
        if self.stop_reason or self._first_block is _NO_BLOCK:
            self._message_id, self._first_block, self._started_again, self.stop_reason = id, _NO_BLOCK, False, None
        elif id and id == self._message_id:
            self._started_again = True
        else:
            raise spliced()

    def is_another(self, id: object) -> bool:
        """Whether a whole response follows a finished one, and does not just say it again."""
        self._message_id = self._message_id or id
        return bool(self.stop_reason and id and id != self._message_id)

    def start_block(self, index: object) -> None:
        if self._first_block is _NO_BLOCK:
            self._first_block = index
        elif self._started_again and index == self._first_block:
            raise spliced()
        self._settle_bare_call(incomplete=False)

    def _settle_bare_call(self, *, incomplete: bool) -> None:
        if self.bare_call is not None:
            self.send_call(self.bare_call, "" if incomplete else {}, incomplete=incomplete)
            self.bare_call = None

    @property
    def has_blocks(self) -> bool:
        return self._first_block is not _NO_BLOCK

    def usage(self, output_tokens: Any, input_tokens: Any, /, **exact: Any) -> None:
        """The two counts as the provider gives them, and any field of TokenUsage that is more, or differs."""
        if output_tokens is not None or input_tokens is not None:
            counts = {"output_tokens": output_tokens, "input_tokens": input_tokens} | without_none(**exact)
            numbers: dict[str, Any] = {name: number_of(count) for name, count in without_none(**counts).items()}
            self._output.usage = replace(self._output.usage or TokenUsage(), **numbers)
            self._output.finish(None, self.model, number_of(output_tokens), number_of(input_tokens))

    def name_model(self, model: object) -> None:
        self.model = text_of(model) or self.model

    def made_up_id(self, number: object) -> str:
        return f"ran_{self._output.response}_{number}"

    def ran(self, id: str, name: str, arguments: object, native: ProviderData | None = None) -> None:
        """A call that the provider runs itself."""
        text = arguments_text(plain(arguments))
        self.send(ToolCall(text_of(id), text_of(name) or "tool", text, provider_executed=True, native=native))

    def got(self, id: str, content: object, is_error: bool = False, native: ProviderData | None = None) -> None:
        """What such a call gave."""
        self.send(ToolResult(text_of(id), plain(content), is_error, provider_executed=True, native=native))

    def answer(self, id: object, content: object, is_error: bool) -> None:
        """What a call of the application's gave, in a stream that tells of that."""
        self._output.called = False
        self.send(ToolResult(text_of(id), plain(content), is_error))

    def file(
        self, media_type: object, data: Any, url: object = "", name: object = "", native: ProviderData | None = None
    ) -> None:
        """`data` is bytes, or base64."""
        data = data if isinstance(data, bytes) else base64_bytes(text_of(data))
        kind = text_of(media_type) or "application/octet-stream"
        self.send(Attachment(kind, data, "" if data else text_of(url), text_of(name), native=native))

    def data(self, kind: str, data: object) -> None:
        """Something for the Turn alone."""
        self.send(ProviderData(kind, plain(data)))

    def native(self, kind: str, data: object, *repeats: str) -> ProviderData:
        """What `keep` would send, with the keys that say again what its block holds."""
        return ProviderData(kind, plain(data), format=self.name, repeats=repeats)

    def send_for_call(self, key: Hashable, data: ProviderData) -> None:
        self.send(replace(data, call=self._output.key_of(key)))

    def end_block(self) -> None:
        self.send(EndBlock())

    def cite(self, source: Any) -> None:
        if self.rich and (citation := citation_from(fields(source))) != Citation():
            self.send(citation)

    def add_audio(self, piece: object) -> None:
        if self.rich:
            self.hold(len(text := text_of(piece)), "The audio of one response")
            self._audio = self._audio or bytearray()
            self._audio += base64_bytes(text)


class SteadyId:
    """For formats with no start, but an id on each item. Some servers change it every time, which tells nothing."""

    __slots__ = ("_id", "times")

    def __init__(self) -> None:
        self._id: object = None
        self.times = 0  # below 0 once it has changed

    def changes_to(self, id: object) -> bool:
        if not id or self.times < 0:
            return False
        was_steady, is_same = self.times > 1, self._id in (None, id)
        self._id, self.times = id, self.times + 1 if is_same else -1
        return was_steady and not is_same
