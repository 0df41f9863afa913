"""The base of every provider: the library's own, and those that users write."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from ..._engine.pipeline import Operator
from ..._engine.plan import Step
from ..._engine.stage import Stage, Tail
from ..._model.chunks import (
    CUT_OFF_REASONS,
    Attachment,
    Chunk,
    Citation,
    ProviderData,
    Text,
    Thinking,
    TokenUsage,
    ToolCall,
    ToolCallDelta,
    ToolResult,
    arguments_text,
)
from ..._model.conversation import Round, User
from ..._model.files import base64_bytes
from ..._model.turn import Turn
from ..._util.errors import MIB, PipelineError, require_complete, require_positive
from .fields import as_fields, as_int, as_plain, as_text, citation_from
from .provider_output import ProviderOutput
from .provider_stage import Framing, ProviderStage, operator_call

MAX_HELD = 64 * MIB
DEFINED_PROVIDERS: dict[str, type["Provider"]] = {}  # every subclass with a name, so that to_messages() finds a user's


class Provider(ABC):
    """Turns one response's items into chunks. Each stream makes one, with no arguments."""

    name: ClassVar[str] = ""
    operator_name: ClassVar[str] = ""  # the function that wraps `operator`, if any, for errors and diagrams
    rich = False
    model: str | None = None
    stop_reason: str | None = None

    _output: ProviderOutput
    _is_one_response = True  # as a rule; so once it has a stop reason, a failure has lost none of the answer

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        if "name" in vars(cls):
            DEFINED_PROVIDERS[cls.name] = cls

    @classmethod
    def operator(cls, *, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
        """The operator that reads this format."""
        require_positive(max_held=max_held)
        require_complete(cls, "provider")
        return Operator(Step(cls.operator_name or cls.name, partial(_make_stage, cls, max_held, rich)))

    # What a subclass writes.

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

    @classmethod
    def write_messages(cls, history: Sequence[User | Turn | Round]) -> list[Any]:
        """What `to_messages(history, name)` gives."""
        raise PipelineError(f"The format {cls.name!r} can only be read. Choose another, or give it write_messages().")

    @staticmethod
    def item_to_mapping(item: Any, /) -> Mapping[str, Any]:
        """What `on_item` is given for an item. By default, an SDK's object is dumped whole."""
        return as_fields(as_plain(item) if hasattr(item, "model_dump") else item)

    @staticmethod
    def make_framing(max_held: int, /) -> Framing | None:
        """For a format whose body is not SSE: what cuts its bytes into items."""
        return None

    # What a subclass calls.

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
        text = as_text(arguments) if is_text else arguments_text(as_plain(dict(as_fields(arguments or None))))
        output, id, name = self._output, as_text(id) or None, as_text(name) or None
        fragment = ToolCallDelta(key, text, id, name, incomplete=incomplete, response=output.response)
        output.send_call(fragment, may_be_placeholder=is_text)
        if id or name:
            output.mark_own_id(fragment, self.name)

    def send_tool_result(self, id: str, content: object, is_error: bool = False) -> None:
        """Send the result of one of the application's calls, in a stream that reports those."""
        self.forget_calls()
        self.send(ToolResult(as_text(id), as_plain(content), is_error))

    def forget_calls(self) -> None:
        """The calls so far were answered or cancelled, so this operator does not turn `end_turn` into `tool_use`."""
        self._output.has_pending_calls = False

    def send_server_call(self, id: str, name: str, arguments: object, native: ProviderData | None = None) -> None:
        """Send a call that the provider runs itself."""
        text = arguments_text(as_plain(arguments))
        self.send(ToolCall(as_text(id), as_text(name) or "tool", text, provider_executed=True, native=native))

    def send_server_result(
        self, id: str, content: object, is_error: bool = False, native: ProviderData | None = None
    ) -> None:
        """Send the result of a call that the provider ran."""
        self.send(ToolResult(as_text(id), as_plain(content), is_error, provider_executed=True, native=native))

    def server_call_id(self, number: int | None = None) -> str:
        """An id for a server call that has none: the same for the same `number`, and otherwise a new one."""
        return f"ran_{self._output.response}_{self._output.count if number is None else number}"

    def send_file(
        self,
        media_type: str | None,
        data: bytes | str | None,
        url: str | None = "",
        name: str | None = "",
        native: ProviderData | None = None,
    ) -> None:
        """Send a file, by its bytes, its base64 or else its URL."""
        data = data if isinstance(data, bytes) else base64_bytes(as_text(data))
        media_type = as_text(media_type) or "application/octet-stream"
        self.send(Attachment(media_type, data, "" if data else as_text(url), as_text(name), native=native))

    def send_citation(self, source: Any) -> None:
        """With `rich`, send a Citation made of the URL, title and quote in the provider's own object."""
        if self.rich and (citation := citation_from(as_fields(source))) != Citation():
            self.send(citation)

    def send_data(self, kind: str, data: object) -> None:
        """Send ProviderData that is only for the Turn."""
        self.send(ProviderData(kind, as_plain(data)))

    def native_data(self, kind: str, data: object, *repeats: str) -> ProviderData:
        """Make ProviderData that the provider needs back. `repeats` names its keys that repeat the block's content."""
        native = ProviderData(kind, as_plain(data))
        native.format, native.repeats = self.name, repeats  # cheaper than keywords, and some send one for each token
        return native

    def send_call_data(self, key: Hashable, data: ProviderData) -> None:
        """Send ProviderData that belongs to the call with this key, whichever block is open."""
        self._output.send_call_data(key, data)

    def keep(self, kind: str, data: Any, *, call: Hashable = None) -> None:
        """Send what the provider needs back. It belongs to the call with that key, or else to the open block."""
        # Not through the two methods above, whose names a subclass written for 0.2 may use for something else.
        key = None if call is None else (self._output.response, call)
        self.send(ProviderData(kind, as_plain(data), format=self.name, call=key))

    def send_usage(self, usage: TokenUsage) -> None:
        """The counts of this response so far. They are partial unless `stop_reason` is set."""
        self._output.usage, self.model = replace(usage, partial=not self.stop_reason), usage.model or self.model
        self._output.send_finish(None, self.model, usage.output_tokens, usage.input_tokens)

    def update_usage(self, output_tokens: Any, input_tokens: Any, /, **exact: Any) -> None:
        """Like `send_usage`, but a count that is None keeps its last value.

        The first two are the provider's own counts, and go on the Finish. `exact` adds or overrides TokenUsage fields.
        """
        if output_tokens is not None or input_tokens is not None:
            changes: dict[str, Any] = {"model": self.model, "partial": not self.stop_reason}
            for name, count in ("output_tokens", output_tokens), ("input_tokens", input_tokens), *exact.items():
                if count is not None:
                    changes[name] = as_int(count)
            last = self._output.usage
            self._output.usage = replace(last, **changes) if last else TokenUsage(**changes)
            self._output.send_finish(None, self.model, as_int(output_tokens), as_int(input_tokens))

    def set_model(self, model: str | None) -> None:
        """Set `model`, unless the item names none."""
        self.model = as_text(model) or self.model

    def next_response(self, *, send_finish: bool = False) -> None:
        """Another response follows in this stream, with usage and call keys of its own."""
        if send_finish:
            self._output.send_finish(self.stop_reason, self.model)
        elif self.stop_reason in CUT_OFF_REASONS:
            self._output.cut_off_calls()
        self._output.next_response(self.model)

    def hold(self, size: int, what: str = "What the provider's reader gathers") -> None:
        """Count `size` buffered bytes against `max_held`. A negative size releases them."""
        self._output.hold(size, what)

    def _offer_shortcut(self, text: str, add_text: Callable[[str], object], chunks: int = 1, copies: int = 1) -> None:
        """This item only added `text`. For frames that differ from it only in that, `add_text` replaces `on_item`.

        The offer is void if the item has not sent just that many `chunks`, or does not hold that many `copies`.
        """
        self._output.shortcut = text, add_text, chunks, copies

    def _withdraw_shortcut(self) -> None:
        self._output.shortcut = None

    def _send_answer(self, text: str) -> None:
        self._output.send(Text(text))

    def _send_thinking(self, text: str) -> None:
        self._output.send(Thinking(text))

    def _send_fragment(self, key: Hashable, arguments: str) -> None:
        fragment = ToolCallDelta(key, arguments)
        fragment.response = self._output.response  # a keyword argument doubles the cost of the constructor
        self._output.send_call(fragment, may_be_placeholder=True)


def _make_stage(provider_class: type[Provider], max_held: int, rich: bool, out: Stage | Tail) -> Stage:
    provider = provider_class()
    provider.rich, provider._output = rich, ProviderOutput(out.on_next, max_held, operator_call(provider_class))
    framing = provider.make_framing(max_held)
    return ProviderStage(provider, provider._output, framing, out, is_one_response=provider._is_one_response)
