"""What every provider is, and the stage that runs one: errors, the wrong format, and the sign of finishing."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from inspect import isabstract
from typing import Any, ClassVar, Protocol

import orjson

from ..._engine.pipeline import Operator, Step
from ..._engine.stage import Stage, Tail
from ..._model.chunks import Chunk, ProviderData, RichOutput, TokenUsage, ToolCallDelta, arguments_text
from ..._model.conversation import Round, User
from ..._model.events import UNNAMED, Event
from ..._model.turn import Turn
from ..._util.errors import MIB, EssesseyError, PipelineError, ProviderError, require_positive
from .fields import Fields, fields, items_in, plain, text_of
from .frame_template import Likeness, likenesses_of
from .provider_errors import error_in
from .provider_output import Output

MAX_HELD = 64 * MIB
_LONGEST_PAUSE = 255
PROVIDERS: dict[str, type["Provider"]] = {}  # ours, by name. Each is listed as its module is imported.
USERS_PROVIDERS: dict[str, type["Provider"]] = {}


class Framing(Protocol):
    """Cuts a body that is not SSE into JSON texts."""

    def feed(self, data: bytes) -> Iterator[bytes]: ...

    def close(self) -> None: ...


class Provider(ABC):
    """Turns one response's items into chunks. Each stream makes one, with no arguments."""

    name: ClassVar[str] = ""
    rich = False
    model: str | None = None
    stop_reason: str | None = None

    _function: ClassVar[str] = ""  # of ours: what gives its operator
    _output: Output
    # Of ours: the short way for an item that has only text. It gives that text, or None for any other item.
    _took_text: Any = None

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            (PROVIDERS if cls._function else USERS_PROVIDERS)[cls.name] = cls

    @classmethod
    def operator(cls, *, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
        """The operator that reads this format."""
        require_positive(max_held=max_held)
        if isabstract(cls) or not cls.name:
            missing = sorted(cls.__abstractmethods__) or ["name"]
            raise PipelineError(f"The provider {cls.__name__} is not complete. Give it: {', '.join(missing)}.")
        return Operator(Step(cls._function or cls.name, partial(_Reading, cls, max_held, rich)))

    @classmethod
    def write_messages(cls, history: Sequence[User | Turn | Round]) -> list[Any]:
        """What `to_messages(history, name)` gives."""
        raise PipelineError(f"The format {cls.name!r} can only be read. Choose another, or give it write_messages().")

    @classmethod
    @abstractmethod
    def recognises(cls, item: Mapping[str, Any]) -> bool:
        """Whether the item shows that the stream is in this format. It is asked until it first says so."""

    @abstractmethod
    def on_item(self, item: Mapping[str, Any]) -> None:
        """Send the item's chunks, and set `stop_reason` at a sign of finishing. Pass over an item that is unknown."""

    def on_done(self) -> None:  # noqa: B027
        """`[DONE]` came."""

    def on_end(self) -> None:  # noqa: B027
        """The input has ended with no error. Send what was held back."""

    def send(self, chunk: Chunk) -> None:
        self._output.send(chunk)

    def send_call(
        self,
        key: Hashable,
        arguments: str | Mapping[str, Any] | None = "",
        id: str | None = None,
        name: str | None = None,
        *,
        incomplete: bool = False,
    ) -> None:
        """Send a fragment of a tool call, or all of one. Those with the same key are one call."""
        hash(key)  # a key that cannot be one is the provider's fault, so it fails here
        is_text = arguments is None or isinstance(arguments, str)
        text = text_of(arguments) if is_text else arguments_text(plain(dict(fields(arguments or None))))
        output, id, name = self._output, text_of(id) or None, text_of(name) or None
        fragment = ToolCallDelta(key, text, id, name, incomplete=incomplete, response=output.response)
        output.call(fragment, may_stand_in=is_text)

    def send_usage(self, usage: TokenUsage) -> None:
        """The counts of this response so far."""
        self._output.usage, self.model = usage, usage.model or self.model
        self._output.finish(None, self.model, usage.output_tokens, usage.input_tokens)

    def keep(self, kind: str, data: Any, *, call: Hashable = None) -> None:
        """Send what the provider needs back. It belongs to the call with that key, or else to the open block."""
        self.send(
            ProviderData(kind, plain(data), format=self.name, call=None if call is None else self._output.key_of(call))
        )

    def hold(self, size: int, what: str = "What the provider's reader gathers") -> None:
        """Count what is gathered against `max_held`, or with a size below 0, let it go."""
        self._output.hold(size, what)

    @staticmethod
    def _fields(item: Any, /) -> Fields:
        return fields(plain(item) if hasattr(item, "model_dump") else item)

    @staticmethod
    def _framing(limit: int) -> Framing | None:
        return None


def format_of(item: Fields) -> str | None:
    return next((name for name, provider in PROVIDERS.items() if provider.recognises(item)), None)


def _call_of(provider: type[Provider]) -> str:
    return f"{provider._function or f'{provider.__name__}.operator'}()"


class _Reading(Stage):
    def __init__(self, provider: type[Provider], max_held: int, rich: bool, out: Stage | Tail) -> None:
        super().__init__(out)
        self._provider, self._fields = provider(), provider._fields
        self._output = self._provider._output = Output(out.on_next, max_held, _call_of(provider))
        self._provider.rich, self._took_text = rich, self._provider._took_text
        self._framing = provider._framing(max_held)
        self._count = 0
        self._recognised = False
        self._like_data: Likeness | None = None
        self._like_frame: Likeness | None = None
        self._last_name = ""
        self._learn_at = self._pause = 0  # a server whose frames are never alike is seldom tried again

    def took_alike(self, data: bytes, likeness: Likeness | None = None) -> bool:
        """`decode_sse()` offers its bytes here first, in case they are one whole frame that is like the last."""
        if not (likeness := likeness or self._like_frame):
            return False
        head, tail, is_end, write = likeness
        start, end = len(head), data.rfind(tail)
        if not (end > start and data.startswith(head) and is_end(data, end + len(tail))):
            return False
        try:
            text = orjson.loads(data[start - 1 : end + 1])
        except ValueError:  # half of a character, or more than a string
            return False
        self._count += 1
        try:
            write(text)
        except Exception as error:
            self._fail({}, error)
        return True

    def on_next(self, item: Any) -> None:
        # Every token passes here, so this does the work of `handle` and saves its call.
        if self.ended:
            return
        try:
            if type(item) is Event:
                like = self._like_data
                if not (like and item.event == self._last_name and self.took_alike(item.data, like)):
                    self._take_event(item)
            elif self._framing and isinstance(item, str | bytes | bytearray | memoryview):
                for data in self._framing.feed(item.encode() if isinstance(item, str) else bytes(item)):
                    self.on_next(Event(UNNAMED, data))
            else:
                self._count += 1
                self._like_data = self._like_frame = None
                content = self._fields(item)
                if not (self._took_text and self._took_text(content)):
                    self._take(content)
        except Exception as error:
            self._fail(item, error)

    def _take_event(self, event: Event) -> None:
        count = self._count = self._count + 1
        if self._like_data:
            self._like_data = self._like_frame = None
            self._put_off_learning(was_of_use=count > self._learn_at + 1)
        output = self._output
        sent, output.more = output.sent, None
        try:
            # Text has no large integers to look out for.
            quick = orjson.loads(event.data) if self._took_text and event.event != "error" else None
        except ValueError:
            quick = None
        if type(quick) is not dict or not (text := self._took_text(quick)):
            items = items_in(event, count)
            for item in items:
                self._provider.on_done() if item is None else self._take(self._fields(item))
            text = getattr(output.last, "text", None) if output.sent == sent + 1 and len(items) == 1 else None
        if text and output.more and count >= self._learn_at:
            self._last_name, self._learn_at = event.event, count
            if found := likenesses_of(event, text, output.more):
                self._like_data, self._like_frame = found
            else:
                self._put_off_learning(was_of_use=False)

    def _put_off_learning(self, *, was_of_use: bool) -> None:
        self._pause = 0 if was_of_use else min(2 * self._pause + 1, _LONGEST_PAUSE)
        self._learn_at = self._count + self._pause // 2

    def _take(self, item: Fields) -> None:
        if self._recognised:
            self._provider.on_item(item)
        else:
            self._take_first(item)
        may_be_error = "error" in item or "message" in item or "detail" in item or "errors" in item
        if (may_be_error or item.get("type") == "error") and (error := error_in(item)):
            raise error

    def _take_first(self, item: Fields) -> None:
        provider = self._provider
        self._recognised = provider.recognises(item)
        # An item of a user's own format may look like one of ours.
        if provider._function and not self._recognised and (found := format_of(item)):
            fix = f"Use {_call_of(PROVIDERS[found])}, or --from {found}"
            raise ProviderError(f"This stream is in the {found} format, not {provider.name}. {fix}.")
        if provider.rich and self._recognised:
            self._output.send(RichOutput())
        provider.on_item(item)
        if provider.rich:
            self._tell_model()

    def _fail(self, item: object, error: Exception) -> None:
        self.close(self._unreadable(item, error))

    def _unreadable(self, item: object, cause: Exception) -> Exception:
        if isinstance(cause, EssesseyError):
            return cause
        error: Exception = ProviderError(
            f"Item {self._count} of the stream does not have the shape of the {self._provider.name} format. "
            "Pass the provider's response unchanged."
        )
        if not (isinstance(item, Event | Mapping | tuple) or hasattr(item, "model_dump")):
            fix = "Put decode_sse() before it" if isinstance(item, bytes) else "Pass an SDK's stream, dicts or Events"
            error = PipelineError(f"{_call_of(type(self._provider))} cannot read {type(item).__name__}. {fix}.")
        error.__cause__ = cause
        return error

    def on_input_end(self, error: Exception | None) -> None:
        provider = self._provider
        if error is not None:
            return
        if self._framing:
            self._framing.close()
        if not self._recognised:
            raise ProviderError(f"The stream has no item in the {provider.name} format. Pass a streamed response.")
        try:
            provider.on_end()
        except Exception as cause:  # it may be in an item that was held back
            self._fail({}, cause)
            return
        if provider.stop_reason is None:
            raise ProviderError("The stream ended with no sign of finishing, so it is cut short. Ask for it again.")
        # Sent last, since some providers give a reason and then go on, or fail.
        wants_tools = self._output.called and provider.stop_reason == "end_turn"
        self._output.finish("tool_use" if wants_tools else provider.stop_reason, provider.model)

    def on_close(self, error: Exception | None) -> None:
        self._output.more = self._like_data = self._like_frame = None
        if error is not None:
            self._output.release()
            self._tell_model()

    def _tell_model(self) -> None:
        if self._provider.model and self._output.usage is None:
            self._output.finish(None, self._provider.model)
