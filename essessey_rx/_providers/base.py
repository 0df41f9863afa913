"""What all formats share: errors, the wrong format, token counts and the sign of finishing."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from secrets import token_hex
from typing import Any, ClassVar

from .._chunks import (
    Attachment,
    Citation,
    EndBlock,
    Finish,
    ProviderData,
    RichOutput,
    TokenUsage,
    ToolCall,
    ToolCallDelta,
    ToolResult,
    arguments_text,
)
from .._engine.stage import Stage, Tail
from .._errors import MIB, EssesseyError, PipelineError, ProviderError, over_limit
from .._events import Event
from .._files import base64_bytes
from .._kinds.notes import citation_in
from .._shapes import known
from .items import Fields, error_in, fields, format_of, plain, read_event

MAX_HELD = 64 * MIB
OPERATORS = {
    "openai-chat": "openai_chat()",
    "openai-responses": "openai_responses()",
    "anthropic": "anthropic_messages()",
    "gemini": "gemini()",
}


class Provider(Stage):
    format: ClassVar[str]

    def __init__(self, rich: bool, max_held: int, out: Stage | Tail) -> None:
        super().__init__(out)
        self.rich, self._max_held, self._held = rich, max_held, 0
        self.response = token_hex(8)  # keeps its calls and its usage apart from those of any other
        self.model: str | None = None
        self._usage: TokenUsage | None = None
        self._audio = bytearray()
        self.count = 0
        self.reason: str | None = None  # set by a sign of finishing
        self.refused = self.called = self._recognised = False

    def take(self, item: Fields) -> None:
        """Send the item's chunks. Items of no known format come here too, and are passed over."""
        raise NotImplementedError

    def done(self) -> None:
        """`[DONE]` came."""

    def on_next(self, item: Any) -> None:
        # Every token passes here, so this does the work of `handle` and saves its call.
        if self.ended:
            return
        self.count += 1
        try:
            content = read_event(item, self.count) if type(item) is Event else fields(item)
            if content is None:
                self.done()
                return
            if self._recognised:
                self.take(content)
            else:
                self._take_first(content)
            if ("error" in content or "message" in content) and (error := error_in(content)):
                raise error
        except EssesseyError as error:
            self.close(error)
        except Exception as error:
            self.close(self._unreadable(item, error))

    def _take_first(self, item: Fields) -> None:
        found = format_of(item)
        if found and found != self.format:
            fix = f"Use {OPERATORS[found]}, or --from {found}"
            raise ProviderError(f"This stream is in the {found} format, not {self.format}. {fix}.")
        self._recognised = found is not None
        if self.rich and found:
            self.send(RichOutput())
        self.take(item)
        if self.rich:
            self._tell_model()

    def _unreadable(self, item: object, cause: Exception) -> Exception:
        error: Exception = ProviderError(
            f"Item {self.count} of the stream does not have the shape of the {self.format} format. "
            "Pass the provider's response unchanged."
        )
        if not (isinstance(item, Event | Mapping) or hasattr(item, "model_dump")):
            fix = "Put decode_sse() before it" if isinstance(item, bytes) else "Pass an SDK's stream, dicts or Events"
            error = PipelineError(f"{OPERATORS[self.format]} cannot read {type(item).__name__}. {fix}.")
        error.__cause__ = cause
        return error

    def on_input_end(self, error: Exception | None) -> None:
        if error is not None:
            return
        if not self._recognised:
            raise ProviderError(f"The stream has no item in the {self.format} format. Pass a streamed response.")
        if self.reason is None:
            raise ProviderError("The stream ended with no sign of finishing, so it is cut short. Ask for it again.")
        # Sent last, since some providers give a reason and then go on, or fail.
        reason = "tool_use" if self.called and self.reason == "end_turn" else self.reason
        if self._audio:
            self.send(Attachment("audio/pcm;rate=24000", bytes(self._audio)))  # the one format that OpenAI streams
        self.send(self._finish("refusal" if self.refused else reason))

    def on_close(self, error: Exception | None) -> None:
        if error is not None:
            self._tell_model()

    def _tell_model(self) -> None:
        if self.model and self._usage is None:
            self.send(self._finish(None))

    def _finish(self, reason: str | None, output_tokens: int | None = None, input_tokens: int | None = None) -> Finish:
        self._usage = replace(self._usage or TokenUsage(), model=str(self.model) if self.model else None)
        return Finish(reason, output_tokens, input_tokens, usage=self._usage, response=self.response)

    def usage(self, output_tokens: Any, input_tokens: Any, /, **exact: Any) -> None:
        """The two counts as the provider gives them, and any field of TokenUsage that is more, or differs."""
        if output_tokens is not None or input_tokens is not None:
            counts = {"output_tokens": output_tokens, "input_tokens": input_tokens} | known(**exact)
            numbers: dict[str, Any] = {name: int(count) for name, count in known(**counts).items()}
            self._usage = replace(self._usage or TokenUsage(), **numbers)
            self.send(self._finish(None, _count(output_tokens), _count(input_tokens)))

    def call(
        self,
        key: Hashable,
        arguments: object = "",
        id: str | None = None,
        name: str | None = None,
        *,
        incomplete: bool = False,
    ) -> None:
        self.called = self.called or bool(name)
        hash(key)  # a key that cannot be one is the provider's fault, so it fails here
        text = arguments if type(arguments) is str else arguments_text(plain(arguments))
        self.send(ToolCallDelta(key, text, id or None, name or None, incomplete=incomplete, response=self.response))

    def ran(self, id: str, name: str, arguments: object, native: ProviderData | None = None) -> None:
        """A call that the provider runs itself."""
        self.send(ToolCall(id, name, arguments_text(plain(arguments)), provider_executed=True, native=native))

    def got(self, id: str, content: object, is_error: bool = False, native: ProviderData | None = None) -> None:
        """What such a call gave."""
        self.send(ToolResult(id, plain(content), is_error, provider_executed=True, native=native))

    def data(self, kind: str, data: object) -> None:
        """Something for the Turn alone."""
        self.send(ProviderData(kind, plain(data)))

    def native(self, kind: str, data: object, *repeats: str) -> ProviderData:
        """Something that the provider needs back. Sent, it belongs to the open block."""
        return ProviderData(kind, plain(data), format=self.format, repeats=repeats)

    def send_for_call(self, key: Hashable, data: ProviderData) -> None:
        self.send(replace(data, call=(self.response, key)))

    def end_block(self) -> None:
        self.send(EndBlock())

    def cite(self, source: Any) -> None:
        if self.rich and (citation := citation_in(fields(source))) != Citation():
            self.send(citation)

    def add_audio(self, piece: str) -> None:
        if self.rich:
            self.hold(len(piece), "The audio of one response")
            self._audio += base64_bytes(piece)

    def hold(self, size: int, what: str = "") -> None:
        """Count what is gathered, or with a size below 0, let go."""
        self._held += size
        if self._held > self._max_held:
            raise over_limit(what, "max_held", self._max_held, OPERATORS[self.format])


def _count(tokens: Any) -> int | None:
    return None if tokens is None else int(tokens)


def failed_with(reason: str) -> ProviderError:
    return ProviderError(
        f"The provider gave up, with the finish reason {reason}. Ask again.", code=reason.partition(" ")[0]
    )
