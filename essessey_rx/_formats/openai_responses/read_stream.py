"""A Responses API stream to chunks.

Items are known by `output_index`, since some servers change an item's id on every event. An item's `done` event holds
all of it, so the progress events of provider-run tools, and the `done` events of parts, are passed over.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import partial
from typing import Any

from ..._engine.pipeline import Operator
from ..._model.chunks import Chunk, EndBlock, Text, Thinking, arguments_text
from ..._util.json import without_none
from .._base.fields import Fields, as_fields, as_int, as_list, as_plain, as_text
from .._base.message_tracker import MessageTracker
from .._base.payloads import blank_repeats
from .._base.provider import MAX_HELD, Provider
from .._base.provider_errors import finish_reason_error, reported_error
from .._base.provider_output import NO_ARGUMENTS
from .._base.sent_text import SentText
from ..finish_reasons import cut_off_reason
from ..openai_chat.audio import AudioBuffer
from .item_indexes import ItemIndexes

_DELTAS: dict[str, type[Text | Thinking]] = {
    "output_text.delta": Text,
    "refusal.delta": Text,
    "audio.transcript.delta": Text,
    "reasoning_text.delta": Thinking,
    "reasoning_summary_text.delta": Thinking,
    "reasoning.delta": Thinking,
}
CALL_TYPES = ("function_call", "custom_tool_call")
STORE = "store"  # the kind of ProviderData that says that a response was not stored
_END_EVENTS = ("completed", "incomplete", "failed", "cancelled", "done")
_REPEATS = ("summary", "content", "arguments", "input")
# The tools that the provider runs and gives in one item: the fields of the call, and those of its result.
_SERVER_TOOLS = {
    "web_search_call": (("action",), ("status", "results")),
    "file_search_call": (("queries",), ("status", "results")),
    "code_interpreter_call": (("code", "container_id"), ("status", "outputs")),
    "image_generation_call": (("revised_prompt",), ("status",)),
}


class ResponsesProvider(Provider):
    name, operator_name = "openai-responses", "openai_responses"
    item_to_mapping = staticmethod(as_fields)

    def __init__(self) -> None:
        self._message, self._audio = MessageTracker(self), AudioBuffer(self)
        self._pending_server_calls: set[str] = set()  # the provider's calls whose output is an item of its own
        self._reset()

    def _reset(self) -> None:
        """The state of one response."""
        self._indexes = ItemIndexes()
        self._refused = False
        self._open_block: tuple[object, object, object] | None = None  # the open block's chunk type, item and part
        self._sent_text: dict[type, SentText] = {}
        self._citation_counts: Counter[object] = Counter()
        self._sent_lengths: defaultdict[object, int] = defaultdict(int)  # characters of each item
        self._seen_types: set[str] = set()  # the types of the items that are not calls
        self._last_done_item: tuple[object, object] | None = None
        self._calls: dict[object, bool] = {}  # in order, each with whether it is done
        self._call_ids: dict[object, str | None] = {}
        self._placeholder_calls: set[object] = set()  # calls whose deltas say that they have no arguments
        self._empty_calls: set[object] = set()  # calls that are done with none, though the final `output` may have them
        self._is_stored = True
        self._has_bare_reasoning = False  # an item that is of use only to a server which has stored it
        self._is_cut_off = False  # the response that has just ended

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        kind = item.get("type")
        return kind.startswith("response.") if isinstance(kind, str) else item.get("object") == "response"

    def on_item(self, item: Fields) -> None:
        kind, index = as_text(item.get("type")).removeprefix("response."), as_int(item.get("output_index"))
        if kind not in _DELTAS or index not in self._indexes.known:
            index = self._indexes.index_of(kind, item, index)
        if kind in _DELTAS:
            self._refused |= kind == "refusal.delta"
            if text := as_text(item["delta"]):
                self._send_text(index, _DELTAS[kind], text, as_int(item.get("summary_index")))
                self._offer_shortcut(text, partial(self._add_text, index, self._sent_text[_DELTAS[kind]]))
        elif kind == "output_item.added":
            self._message.start_block(as_int(item.get("output_index")))  # our own numbers would hide a retry
            self._start_item(index, as_fields(item["item"]))
        elif kind == "function_call_arguments.delta":
            self._send_arguments(index, text := as_text(item["delta"]))
            self._offer_shortcut(text, partial(self._send_arguments, index))
        elif kind == "function_call_arguments.done":
            self._send_arguments(index, _arguments_in(item)[self._sent_lengths[index] :])
        elif kind == "output_text.done":
            if not self._sent_lengths[index] and self._open_block != (Text, index, None):
                self._send_text(index, Text, as_text(item.get("text")))
        elif kind == "output_text.annotation.added":
            self._citation_counts[index] += 1
            self.send_data("citation", item["annotation"])
            self.send_citation(item["annotation"])
        elif kind == "audio.delta":
            self.send_data("audio", item["delta"])
            self._audio.add(item["delta"])
        elif kind == "created":
            self._start_response(as_fields(item.get("response")))
        elif kind == "output_item.done":
            identity = index, as_fields(item["item"]).get("id")
            if identity != self._last_done_item:  # else it is a repeat
                self._last_done_item = identity
                self._finish_item(index, item["item"])
        elif kind in _END_EVENTS:
            self._finish_response(kind, as_fields(item["response"]), item.get("usage"))
        elif not kind and item.get("object") == "response" and item.get("status") not in ("queued", "in_progress"):
            if self._message.is_next_response(item.get("id")):
                self._start_response(item)
            self._finish_response("done", item, None)

    def on_end(self) -> None:
        if self.stop_reason:
            self._audio.send()

    def _start_response(self, response: Fields) -> None:
        if self.stop_reason:  # another response follows the first
            self._reset()
        self._message.start(response.get("id"))
        self._is_stored = response.get("store") is not False
        self.set_model(response.get("model"))

    def _note_if_not_stored(self) -> None:
        """The next request's writer cannot tell from a reasoning item whether its id refers to anything."""
        if self._has_bare_reasoning and not self._is_stored:
            self._has_bare_reasoning = False
            self.keep(STORE, False)

    def _start_item(self, index: Hashable, item: Fields) -> None:
        self._sent_lengths.pop(index, None)
        self._last_done_item = None
        if as_text(item.get("type")) == "function_call":
            self._open_block = None, index, None
            self._calls[index], self._call_ids[index] = False, item.get("call_id")
            self.send_call(index, "", item.get("call_id"), item.get("name"))

    def _send_text(self, index: Hashable, chunk_type: type[Text | Thinking], text: str, part: object = None) -> None:
        if text:
            if self._open_block != (chunk_type, index, part):
                if self._open_block and self._open_block[0] is chunk_type:
                    self.send(EndBlock())
                if not self._message.has_blocks:
                    self._message.start_block(index)
                self._open_block = chunk_type, index, part
                self._sent_text.setdefault(chunk_type, SentText(chunk_type, self._output.send))
                self._seen_types.add("message" if chunk_type is Text else "reasoning")
            self._add_text(index, self._sent_text[chunk_type], text)

    def _add_text(self, index: Hashable, sent: SentText, text: str) -> None:
        self._sent_lengths[index] += len(text)
        sent.send(text)

    def _send_arguments(self, index: Hashable, text: str) -> None:
        # It may be a placeholder for the arguments that the item's `done` event brings.
        if text == NO_ARGUMENTS and not self._sent_lengths[index]:
            self._placeholder_calls.add(index)
        elif text:
            self._sent_lengths[index] += len(text)
            self._send_fragment(index, text)

    def _finish_call(self, index: Hashable, item: Fields, whole: Any) -> None:
        sent, arguments = self._sent_lengths.pop(index, 0), _arguments_in(item)
        status = as_text(item.get("status"))
        is_whole = status == "completed" if self._is_cut_off else status != "incomplete"
        if is_whole and not (arguments or sent) and item["type"] == "custom_tool_call":
            arguments = arguments_text({"input": item.get("input")})  # free text, and a block must hold an object
        elif is_whole and not sent and arguments in ("", NO_ARGUMENTS):
            arguments = NO_ARGUMENTS if index in self._placeholder_calls else ""
            self._empty_calls |= set() if arguments else {index}
        self._placeholder_calls.discard(index)
        self._calls[index] = True
        self.send_call(
            index, arguments[sent:], self._call_ids.pop(index, None) or item.get("call_id"), item.get("name")
        )
        self._open_block = None, index, None
        self.send_call_data(index, self.native_data("output_item", whole, *_REPEATS))

    def _finish_item(self, index: Hashable, whole: Any) -> None:
        """Send what no delta has brought: some servers give an item only here."""
        item = as_fields(whole)
        if (kind := as_text(item.get("type"))) in CALL_TYPES:
            self._finish_call(index, item, whole)
            return
        sent = self._sent_lengths.pop(index, 0)
        self._seen_types |= {kind} - {"message"}  # which is seen once it has text
        if kind in ("message", "reasoning"):
            sent = self._finish_text(index, item, sent)
        elif self.rich and self._send_server_tool(item, whole):
            self._open_block = None
            return
        if self._open_block and not sent:  # it belongs to no block, and stands between those on either side
            self._open_block = None
            self.send(EndBlock())
        self.send(self.native_data("output_item", whole, *(_REPEATS if kind in ("message", "reasoning") else ())))
        if kind == "reasoning" and not (item.get("encrypted_content") or item.get("content")):
            self._has_bare_reasoning = True
            self._note_if_not_stored()

    def _finish_text(self, index: Hashable, item: Fields, sent: int) -> int:
        parts = _parts_of(item)
        self._refused |= any(part.get("refusal") for part in parts)
        texts = _texts(parts)
        if item["type"] == "message":
            self._send_text(index, Text, "".join(texts)[sent:])
            annotations = [annotation for part in parts for annotation in as_list(part.get("annotations"))]
            for annotation in annotations[self._citation_counts.pop(index, 0) :]:
                self.send_citation(annotation)
        elif not sent:
            for position, text in enumerate(texts):
                self._send_text(index, Thinking, text, position)
        return sent + self._sent_lengths.pop(index, 0)

    def _send_server_tool(self, item: Fields, whole: Any) -> bool:
        """Send an item as a call that the provider ran, or as its result, if it is one."""
        kind, native = item["type"], self.native_data("output_item", whole)
        id = item.get("call_id") or item.get("id") or self.server_call_id()
        failed = as_text(item.get("status")) in ("failed", "incomplete")
        if kind in _SERVER_TOOLS:
            arguments, result = (
                without_none(**{name: item.get(name) for name in names}) for names in _SERVER_TOOLS[kind]
            )
            image = item.get("result")
            self.send_server_call(id, kind.removesuffix("_call"), arguments, None if image else native)
            self.send_server_result(id, result, failed)
            if image:
                native = blank_repeats(self.native_data("output_item", whole, "result"))  # the block has the bytes
                self.send_file(f"image/{as_text(item.get('output_format')) or 'png'}", image, native=native)
        elif kind == "mcp_call":
            self.send_server_call(id, item["name"], item.get("arguments"), native)
            self.send_server_result(
                id, item.get("error") or item.get("output") or "", failed or bool(item.get("error"))
            )
        elif item.get("execution") == "server" and kind == "tool_search_call":
            self._pending_server_calls.add(id)
            self.send_server_call(id, "tool_search", item.get("arguments"), native)
        elif kind == "shell_call" and as_fields(item.get("environment")).get("type") == "container_reference":
            self._pending_server_calls.add(id)
            self.send_server_call(id, "shell", item.get("action"), native)
        elif kind in ("shell_call_output", "tool_search_output") and self._pending_server_calls:
            # A hosted search has no call_id.
            id = id if id in self._pending_server_calls else next(iter(self._pending_server_calls))
            self._pending_server_calls.discard(id)
            self.send_server_result(id, item.get("output") or item.get("tools"), failed, native)
        else:
            return False
        return True

    def _read_final_output(self, output: list[Any]) -> None:
        """Some servers give an item only in the final `output`, whose positions and ids need not be the stream's."""
        calls, seen = iter(list(self._calls.items())), self._seen_types.copy()
        if text := self._sent_text.get(Text):
            messages = [item for item in map(as_fields, output) if item.get("type") == "message"]
            if rest := text.rest_of("".join(piece for item in messages for piece in _texts(_parts_of(item)))):
                text.send(rest)
        for position, whole in enumerate(output):
            unseen: object = "listed", position
            kind = as_text(as_fields(whole).get("type"))
            index, is_done = next(calls, (unseen, False)) if kind in CALL_TYPES else (unseen, kind in seen)
            if not is_done:
                self._finish_item(index, whole)
            if index in self._empty_calls:
                self._empty_calls.remove(index)
                self.send_call(index, _arguments_in(as_fields(whole)) or NO_ARGUMENTS)
        while self._empty_calls:
            self.send_call(self._empty_calls.pop(), {})

    def _finish_response(self, kind: str, response: Fields, event_usage: object) -> None:
        outcomes = {kind, as_text(response.get("status"))}
        self._is_cut_off = bool(outcomes & {"incomplete", "failed", "cancelled"})
        self._is_stored &= response.get("store") is not False
        self._note_if_not_stored()
        self._read_final_output(list(as_list(response.get("output"))))
        usage = as_fields(response.get("usage") or event_usage)
        cached = as_fields(usage.get("input_tokens_details"))
        self.set_model(response.get("model"))
        self.stop_reason = "end_turn"  # ahead of the usage, which is the last even if the response has failed
        self.update_usage(
            usage.get("output_tokens"),
            usage.get("input_tokens"),
            cache_read_tokens=cached.get("cached_tokens"),
            cache_write_tokens=cached.get("cache_write_tokens"),
            reasoning_tokens=as_fields(usage.get("output_tokens_details")).get("reasoning_tokens"),
        )
        if response.get("error"):
            raise reported_error(response["error"])
        if failures := outcomes & {"failed", "cancelled"}:
            raise finish_reason_error(failures.pop())
        if "incomplete" in outcomes:
            self.send_data("stop_details", details := response.get("incomplete_details"))
            self.stop_reason = cut_off_reason(as_text(as_fields(details).get("reason"))) or "max_tokens"
        if self._refused:
            self.stop_reason = "refusal"


def _arguments_in(item: Fields) -> str:
    arguments = item.get("arguments")
    return arguments_text(as_plain(arguments)) if isinstance(arguments, dict) else as_text(arguments)


def _parts_of(item: Fields) -> list[Fields]:
    return [as_fields(part) for name in ("summary", "content") for part in as_list(item.get(name))]


def _texts(parts: list[Fields]) -> list[str]:
    return [as_text(part.get("text") or part.get("refusal")) for part in parts]


def openai_responses(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn a Responses API stream into chunks. Each finished output item is also kept whole, to send back."""
    return ResponsesProvider.operator(max_held=max_held, rich=rich)
