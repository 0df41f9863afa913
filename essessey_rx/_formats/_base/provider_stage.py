"""The stage that runs a provider. It parses the items, and fails a stream that is in error, cut short or misread."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Protocol

import orjson

from ..._engine.stage import Stage, Tail
from ..._framing.json_values import JsonSplitter
from ..._model.chunks import RichOutput
from ..._model.events import UNNAMED, Event
from ..._util.errors import EssesseyError, PipelineError, ProviderError, note_stop_reason
from .fields import Fields, parse_event
from .frame_template import FrameTemplate, Shortcut, TemplateBackoff, templates_of
from .provider_errors import find_error, possible_error, unfinished_error
from .provider_output import ProviderOutput

_BODY_TYPES = (bytes, str, bytearray, memoryview)


class Framing(Protocol):
    """Cuts a body that is not SSE into JSON texts."""

    def feed(self, data: bytes) -> Iterator[bytes]: ...

    def close(self) -> None: ...


class StreamReader(Protocol):
    """The part of a Provider that its stage uses."""

    name: ClassVar[str]
    operator_name: ClassVar[str]
    rich: bool
    model: str | None
    stop_reason: str | None

    @staticmethod
    def item_to_mapping(item: Any, /) -> Fields: ...

    @classmethod
    def recognises(cls, item: Fields) -> bool: ...

    def on_item(self, item: Fields) -> None: ...

    def on_done(self) -> None: ...

    def on_end(self) -> None: ...


BUILT_IN_READERS: list[type[StreamReader]] = []  # filled by the table of formats, which stands above this module


def detect_reader(item: Fields) -> type[StreamReader] | None:
    return next((reader for reader in BUILT_IN_READERS if reader.recognises(item)), None)


def operator_call(reader: type[StreamReader]) -> str:
    """How a user writes its operator."""
    return f"{reader.operator_name}()" if reader.operator_name else f"{reader.__name__}.operator()"


class ProviderStage(Stage):
    def __init__(
        self,
        provider: StreamReader,
        output: ProviderOutput,
        framing: Framing | None,
        out: Stage | Tail,
        *,
        is_one_response: bool,
    ) -> None:
        super().__init__(out)
        # A user's reader may have a stop reason from the start, for a format with no sign of finishing.
        self._trusts_stop_reason = is_one_response and type(provider) in BUILT_IN_READERS
        self._provider, self._output, self._framing = provider, output, framing
        self._to_mapping = provider.item_to_mapping
        self._count = 0  # of items
        self._recognised = False
        self._possible_error: tuple[ProviderError, int] | None = None  # with the number of chunks before it
        self._backoff = TemplateBackoff()
        # While the last item has a shortcut: its event's name, and its two templates.
        self._event_name: str | None = None
        self._data_template: FrameTemplate | None = None
        self._frame_template: FrameTemplate | None = None

    def read_if_alike(self, data: bytes, is_frame: bool = True) -> bool:
        """If `data` differs from the last item only in its text, add that text and return True.

        `decode_sse()` offers each read here before it parses it, in case the read is one whole frame.
        """
        template = self._frame_template if is_frame else self._data_template
        if template is None or (match := template.fullmatch(data)) is None:
            return False
        if match.group(*template.literal_groups) != template.literals:
            return False
        try:
            text = orjson.loads(match["text"])
        except ValueError:  # half of a character, or no JSON
            return False
        self._count += 1
        try:
            template.add_text(text)
        except Exception as error:
            self._fail({}, error)
        return True

    def on_next(self, item: Any) -> None:
        # Every token passes here, so this does the work of `handle` and saves its call.
        if self.ended:
            return
        try:
            if type(item) is Event:
                if not (item.event == self._event_name and self.read_if_alike(item.data, False)):
                    self._read_event(item)
            elif self._framing and isinstance(item, _BODY_TYPES):
                data = item if type(item) is bytes else item.encode() if isinstance(item, str) else bytes(item)
                self._read_body(self._framing, data)
            else:
                self._count += 1
                if self._data_template:
                    self._forget_templates()
                self._read_item(self._to_mapping(item))
        except Exception as error:
            self._fail(item, error)

    def _read_body(self, framing: Framing, data: bytes) -> None:
        if type(framing) is JsonSplitter and framing.would_pass_whole(data) and self.read_if_alike(data, False):
            return
        for each in framing.feed(data):
            if not self.read_if_alike(each, False):
                self.on_next(Event(UNNAMED, each))

    def _read_event(self, event: Event) -> None:
        output = self._output
        count = self._count = self._count + 1
        if self._data_template:
            self._forget_templates()
            self._backoff.missed(count)
        chunks_before, output.shortcut = output.count, None
        items = parse_event(event, count)
        for item in items:
            if item is None:
                self._raise_possible_error()
                self._provider.on_done()
            else:
                self._read_item(self._to_mapping(item))
        if output.shortcut and count >= self._backoff.next_try and len(items) == 1:
            self._learn_templates(event, Shortcut(*output.shortcut), output.count - chunks_before)

    def _learn_templates(self, event: Event, shortcut: Shortcut, chunks_sent: int) -> None:
        if chunks_sent == shortcut.chunks:  # or else the item has done more
            if templates := templates_of(event, shortcut):
                self._event_name, (self._data_template, self._frame_template) = event.event, templates
            self._backoff.tried(self._count, learned=templates is not None)

    def _forget_templates(self) -> None:
        self._event_name = self._data_template = self._frame_template = None

    def _read_item(self, item: Fields) -> None:
        if self._recognised:
            self._provider.on_item(item)
        else:
            self._read_first_item(item)
        may_be_error = "error" in item or "message" in item or "detail" in item or "errors" in item
        if may_be_error or item.get("type") == "error" or not self._recognised:
            self._check_for_error(item)

    def _check_for_error(self, item: Fields) -> None:
        if error := find_error(item):
            raise error
        if type(item.get("message")) is dict:  # some formats have one in every item
            return
        # In a user's own format, `message` may be the model's text.
        is_built_in = type(self._provider) in BUILT_IN_READERS
        if (is_built_in or not self._recognised) and (error := possible_error(item, is_foreign=not self._recognised)):
            if is_built_in and (error.status or 0) >= 400:
                raise error
            self._possible_error = error, self._output.count

    def _raise_possible_error(self) -> None:
        """It was an error if the answer is unfinished, and nothing of it has come since."""
        if self._possible_error and self._provider.stop_reason is None:
            error, chunks_before = self._possible_error
            if chunks_before == self._output.count:
                raise error

    def _read_first_item(self, item: Fields) -> None:
        provider = self._provider
        self._recognised = provider.recognises(item)
        # Not for a user's own format, whose items may look like those of a built-in one.
        if not self._recognised and type(provider) in BUILT_IN_READERS and (found := detect_reader(item)):
            fix = f"Use {operator_call(found)}, or --from {found.name}"
            raise ProviderError(f"This stream is in the {found.name} format, not {provider.name}. {fix}.")
        if provider.rich and self._recognised:
            self._output.send(RichOutput())
        provider.on_item(item)
        if self._recognised:
            self._output.begin(provider.model)
        if provider.rich:
            self._report_model()

    def _fail(self, item: object, cause: Exception) -> None:
        self.close(cause if isinstance(cause, EssesseyError) else self._unreadable_error(item, cause))

    def _unreadable_error(self, item: object, cause: Exception) -> Exception:
        error: Exception
        if isinstance(item, Event | Mapping | tuple) or hasattr(item, "model_dump"):
            error = ProviderError(
                f"Item {self._count} of the stream does not have the shape of the {self._provider.name} format. "
                "Pass the provider's response unchanged."
            )
        else:
            fix = "Put decode_sse() before it" if isinstance(item, bytes) else "Pass an SDK's stream, dicts or Events"
            error = PipelineError(f"{operator_call(type(self._provider))} cannot read {type(item).__name__}. {fix}.")
        error.__cause__ = cause
        return error

    def on_input_end(self, error: Exception | None) -> None:
        provider = self._provider
        if error is not None:
            if provider.stop_reason and self._trusts_stop_reason:
                note_stop_reason(error, provider.stop_reason)
            return
        if self._framing:
            self._framing.close()
        self._raise_possible_error()
        if not self._recognised:
            message = f"The stream has no item in the {provider.name} format. Pass a streamed response."
            raise ProviderError(message) if self._count else unfinished_error(message)
        try:
            provider.on_end()
        except Exception as cause:  # it may be in an item that was held back
            self._fail({}, cause)
            return
        if provider.stop_reason is None:
            raise unfinished_error("The stream ended with no sign of finishing, so it is cut short. Ask for it again.")
        # Sent last, since some providers give a reason and then go on, or fail.
        wants_tools = self._output.has_pending_calls and provider.stop_reason == "end_turn"
        self._output.send_finish("tool_use" if wants_tools else provider.stop_reason, provider.model)

    def on_close(self, error: Exception | None) -> None:
        self._forget_templates()
        if error is not None:
            self._output.flush_placeholder()
            self._report_model()
        self._output.disconnect()

    def on_dispose(self) -> None:
        self._output.disconnect()

    def release(self) -> None:
        vars(self._provider).clear()  # it and its helpers refer to one another
        super().release()

    def _report_model(self) -> None:
        if self._provider.model and self._output.usage is None:
            self._output.send_finish(None, self._provider.model)
