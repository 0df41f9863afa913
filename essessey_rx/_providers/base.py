"""What all formats share: errors, the wrong format, token counts and the sign of finishing."""

from collections.abc import Mapping
from typing import Any, ClassVar

from .._chunks import Finish, ProviderData, ToolCallDelta, arguments_text
from .._engine.stage import Stage, Tail
from .._errors import EssesseyError, PipelineError, ProviderError
from .._events import Event
from .items import Fields, error_in, fields, format_of, plain, read_event

OPERATORS = {
    "openai-chat": "openai_chat()",
    "openai-responses": "openai_responses()",
    "anthropic": "anthropic_messages()",
    "gemini": "gemini()",
}


class Provider(Stage):
    format: ClassVar[str]

    def __init__(self, out: Stage | Tail) -> None:
        super().__init__(out)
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
            if not self._recognised:
                self._recognise(content)
            self.take(content)
            if ("error" in content or "message" in content) and (error := error_in(content)):
                raise error
        except EssesseyError as error:
            self.close(error)
        except Exception as error:
            self.close(self._unreadable(item, error))

    def _recognise(self, item: Fields) -> None:
        found = format_of(item)
        if found and found != self.format:
            fix = f"Use {OPERATORS[found]}, or --from {found}"
            raise ProviderError(f"This stream is in the {found} format, not {self.format}. {fix}.")
        self._recognised = found is not None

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
        self.send(Finish("refusal" if self.refused else reason))

    def call(self, key: object, arguments: object = "", id: str | None = None, name: str | None = None) -> None:
        self.called = self.called or bool(name)
        hash(key)  # a key that cannot be one is the provider's fault, so it fails here
        self.send(ToolCallDelta(key, arguments_text(plain(arguments)), id or None, name or None))

    def data(self, kind: str, data: object) -> None:
        self.send(ProviderData(kind, plain(data)))

    def usage(self, output_tokens: Any, input_tokens: Any) -> None:
        if output_tokens is not None or input_tokens is not None:
            self.send(Finish(None, _count(output_tokens), _count(input_tokens)))


def _count(tokens: Any) -> int | None:
    return None if tokens is None else int(tokens)


def failed_with(reason: str) -> ProviderError:
    return ProviderError(f"The provider gave up, with the finish reason {reason}. Ask again.")
