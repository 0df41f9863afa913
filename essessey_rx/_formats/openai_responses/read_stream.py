"""The OpenAI Responses API.

Items are known by `output_index`, since some servers change an item's id on every event. An item's `done` event holds
all of it, so the progress events of provider-run tools, and the `done` events of parts, are passed over.
"""

from collections import Counter
from typing import Any

from ..._engine.pipeline import Operator
from ..._model.chunks import Chunk, Text, Thinking, arguments_text
from ..._util.json import without_none
from .._base.fields import Fields, fields, list_of, number_of, plain, text_of
from .._base.history import History, Message
from .._base.message_tracker import Ours, Prose, as_json
from .._base.payloads import blank_repeats
from .._base.provider import MAX_HELD
from .._base.provider_errors import failed_with, reported
from .._base.provider_output import NO_ARGUMENTS
from .write_request import write_messages

_DELTAS: dict[str, type[Text | Thinking]] = {
    "output_text.delta": Text,
    "refusal.delta": Text,
    "audio.transcript.delta": Text,
    "reasoning_text.delta": Thinking,
    "reasoning_summary_text.delta": Thinking,
    "reasoning.delta": Thinking,
}
_CALLS = ("function_call", "custom_tool_call")
_ENDS = ("completed", "incomplete", "failed", "cancelled", "done")
_REPEATS = ("summary", "content", "arguments", "input")
# The tools that the provider runs and gives in one item: the fields of the call, and those of its result.
_RUN = {
    "web_search_call": (("action",), ("status", "results")),
    "file_search_call": (("queries",), ("status", "results")),
    "code_interpreter_call": (("code", "container_id"), ("status", "outputs")),
    "image_generation_call": (("revised_prompt",), ("status",)),
}


class _Responses(Ours):
    name, _function = "openai-responses", "openai_responses"

    def __init__(self) -> None:
        self._last: tuple[object, object, object] | None = None  # our open block's kind of chunk, item and part
        self._prose: dict[type, Prose] = {}
        self._annotated: Counter[object] = Counter()
        self._running: set[str] = set()  # the provider's calls whose output is an item of its own
        self._sent: Counter[object] = Counter()  # characters of each item
        self._seen: set[str] = set()  # the types of the items that are not calls
        self._last_done: tuple[object, object] | None = None
        self._calls: dict[object, bool] = {}  # in order, each with whether it is done
        self._ids: dict[object, str | None] = {}
        self._said_empty: set[object] = set()  # calls whose deltas say that they have no arguments
        self._bare: set[object] = set()  # calls that are done with none, though the last list may have them
        self._is_cut = False  # the response that has just ended

    @classmethod
    def write_messages(cls, history: History) -> list[Message]:
        return as_json(write_messages(history))

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        kind = item.get("type")
        return kind.startswith("response.") if isinstance(kind, str) else item.get("object") == "response"

    def on_item(self, item: Fields) -> None:
        kind, index = text_of(item.get("type")).removeprefix("response."), number_of(item.get("output_index"))
        if kind in _DELTAS:
            self.refused |= kind == "refusal.delta"
            self._text(index, _DELTAS[kind], text_of(item["delta"]), number_of(item.get("summary_index")))
        elif kind == "output_item.added":
            self._added(index, fields(item["item"]))
        elif kind == "function_call_arguments.delta":
            self._arguments(index, text_of(item["delta"]))
        elif kind == "function_call_arguments.done":
            self._arguments(index, _arguments_in(item)[self._sent[index] :])
        elif kind == "output_text.done":
            if not self._sent[index] and self._last != (Text, index, None):
                self._text(index, Text, text_of(item.get("text")))
        elif kind == "output_text.annotation.added":
            self._annotated[index] += 1
            self.data("citation", item["annotation"])
            self.cite(item["annotation"])
        elif kind == "audio.delta":
            self.data("audio", item["delta"])
            self.add_audio(item["delta"])
        elif kind == "created":
            self._created(fields(item.get("response")))
        elif kind == "output_item.done":
            mark = index, fields(item["item"]).get("id")
            if mark != self._last_done or mark == (None, None):  # else it is said twice
                self._last_done = mark
                self._item_done(index, item["item"])
        elif kind in _ENDS:
            self._end(kind, fields(item["response"]), item.get("usage"))
        elif not kind and item.get("object") == "response" and item.get("status") not in ("queued", "in_progress"):
            if self.is_another(item.get("id")):
                self._created(item)
            self._end("done", item, None)

    def _created(self, response: Fields) -> None:
        if self.stop_reason:  # another response follows the first
            self._prose, self._seen, self._calls, self._sent = {}, set(), {}, Counter()
            self._last = self._last_done = None
            self._is_cut = False
        self.start_message(response.get("id"))
        self.name_model(response.get("model"))

    def _added(self, index: object, item: Fields) -> None:
        self.start_block(index)
        self._sent.pop(index, None)
        self._last_done = None
        if text_of(item.get("type")) == "function_call":
            self._last = None, index, None
            self._calls[index], self._ids[index] = False, item.get("call_id")
            self.send_call(index, "", item.get("call_id"), item.get("name"))

    def _text(self, index: object, chunk: type[Text | Thinking], text: str, part: object = None) -> None:
        if text:
            if self._last != (chunk, index, part):
                if self._last and self._last[0] is chunk:
                    self.end_block()
                if not self.has_blocks:
                    self.start_block(index)
                self._last = chunk, index, part
                self._prose.setdefault(chunk, Prose(chunk, self._output))
                self._seen.add("message" if chunk is Text else "reasoning")
            self._sent[index] += len(text)
            self._prose[chunk].write(text)

    def _arguments(self, index: object, text: str) -> None:
        if text == NO_ARGUMENTS and not self._sent[index]:  # it may only stand in for what the item's end brings
            self._said_empty.add(index)
        elif text:
            self._sent[index] += len(text)
            self.send_call(index, text)

    def _call_done(self, index: object, item: Fields, whole: Any) -> None:
        sent, arguments = self._sent.pop(index, 0), _arguments_in(item)
        status = text_of(item.get("status"))
        is_whole = status == "completed" if self._is_cut else status != "incomplete"
        if is_whole and not (arguments or sent) and item["type"] == "custom_tool_call":
            arguments = arguments_text({"input": item.get("input")})  # free text, and a block must hold an object
        elif is_whole and not sent and arguments in ("", NO_ARGUMENTS):
            arguments = NO_ARGUMENTS if index in self._said_empty else ""
            self._bare |= set() if arguments else {index}
        self._said_empty.discard(index)
        self._calls[index] = True
        self.send_call(index, arguments[sent:], self._ids.pop(index, None) or item.get("call_id"), item.get("name"))
        self._last = None, index, None
        self.send_for_call(index, self.native("output_item", whole, *_REPEATS))

    def _item_done(self, index: object, whole: Any) -> None:
        """Send what no delta has brought: some servers give an item only here."""
        item = fields(whole)
        if (kind := text_of(item.get("type"))) in _CALLS:
            self._call_done(index, item, whole)
            return
        sent = self._sent.pop(index, 0)
        self._seen |= {kind} - {"message"}  # which is seen once it has text
        if kind in ("message", "reasoning"):
            sent = self._prose_done(index, item, sent)
        elif self.rich and self._shown(item, whole):
            self._last = None
            return
        if self._last and not sent:  # it belongs to no block, and stands between those on either side
            self._last = None
            self.end_block()
        self.send(self.native("output_item", whole, *(_REPEATS if kind in ("message", "reasoning") else ())))

    def _prose_done(self, index: object, item: Fields, sent: int) -> int:
        parts = _parts_of(item)
        self.refused |= any(part.get("refusal") for part in parts)
        texts = _texts(parts)
        if item["type"] == "message":
            self._text(index, Text, "".join(texts)[sent:])
            annotations = [annotation for part in parts for annotation in list_of(part.get("annotations"))]
            for annotation in annotations[self._annotated.pop(index, 0) :]:
                self.cite(annotation)
        elif not sent:
            for position, text in enumerate(texts):
                self._text(index, Thinking, text, position)
        return sent + self._sent.pop(index, 0)

    def _shown(self, item: Fields, whole: Any) -> bool:
        """Send an item as a call that the provider ran, or as its result, if it is one."""
        kind, native = item["type"], self.native("output_item", whole)
        id = item.get("call_id") or item.get("id") or self.made_up_id(self._output.sent)
        failed = text_of(item.get("status")) in ("failed", "incomplete")
        if kind in _RUN:
            asked, given = (without_none(**{name: item.get(name) for name in names}) for names in _RUN[kind])
            image = item.get("result")
            self.ran(id, kind.removesuffix("_call"), asked, None if image else native)
            self.got(id, given, failed)
            if image:
                native = blank_repeats(self.native("output_item", whole, "result"))  # the block has the bytes
                self.file(f"image/{text_of(item.get('output_format')) or 'png'}", image, native=native)
        elif kind == "mcp_call":
            self.ran(id, item["name"], item.get("arguments"), native)
            self.got(id, item.get("error") or item.get("output") or "", failed or bool(item.get("error")))
        elif item.get("execution") == "server" and kind == "tool_search_call":
            self._running.add(id)
            self.ran(id, "tool_search", item.get("arguments"), native)
        elif kind == "shell_call" and fields(item.get("environment")).get("type") == "container_reference":
            self._running.add(id)
            self.ran(id, "shell", item.get("action"), native)
        elif kind in ("shell_call_output", "tool_search_output") and self._running:
            id = id if id in self._running else next(iter(self._running))  # a hosted search has no call_id
            self._running.discard(id)
            self.got(id, item.get("output") or item.get("tools"), failed, native)
        else:
            return False
        return True

    def _listed(self, output: list[Any]) -> None:
        """Some servers give an item only in the last list, whose positions and ids need not be the stream's."""
        calls, seen = iter(list(self._calls.items())), self._seen.copy()
        if text := self._prose.get(Text):
            messages = [item for item in map(fields, output) if item.get("type") == "message"]
            if rest := text.rest_of("".join(piece for item in messages for piece in _texts(_parts_of(item)))):
                text.write(rest)
        for position, whole in enumerate(output):
            unseen: object = "listed", position
            kind = text_of(fields(whole).get("type"))
            index, is_done = next(calls, (unseen, False)) if kind in _CALLS else (unseen, kind in seen)
            if not is_done:
                self._item_done(index, whole)
            if index in self._bare:
                self._bare.remove(index)
                self.send_call(index, _arguments_in(fields(whole)) or NO_ARGUMENTS)
        while self._bare:
            self.send_call(self._bare.pop(), {})

    def _end(self, kind: str, response: Fields, usage_beside: object) -> None:
        outcomes = {kind, text_of(response.get("status"))}
        self._is_cut = bool(outcomes & {"incomplete", "failed", "cancelled"})
        self._listed(list(list_of(response.get("output"))))
        usage = fields(response.get("usage") or usage_beside)
        cached = fields(usage.get("input_tokens_details"))
        self.name_model(response.get("model"))
        self.usage(
            usage.get("output_tokens"),
            usage.get("input_tokens"),
            cache_read_tokens=cached.get("cached_tokens"),
            cache_write_tokens=cached.get("cache_write_tokens"),
            reasoning_tokens=fields(usage.get("output_tokens_details")).get("reasoning_tokens"),
        )
        if response.get("error"):
            raise reported(response["error"])
        if failures := outcomes & {"failed", "cancelled"}:
            raise failed_with(failures.pop())
        self.stop_reason = "end_turn"
        if "incomplete" in outcomes:
            self.data("stop_details", details := response.get("incomplete_details"))
            self.stop_reason = "refusal" if text_of(fields(details).get("reason")) == "content_filter" else "max_tokens"


def _arguments_in(item: Fields) -> str:
    arguments = item.get("arguments")
    return arguments_text(plain(arguments)) if isinstance(arguments, dict) else text_of(arguments)


def _parts_of(item: Fields) -> list[Fields]:
    return [fields(part) for name in ("summary", "content") for part in list_of(item.get(name))]


def _texts(parts: list[Fields]) -> list[str]:
    return [text_of(part.get("text") or part.get("refusal")) for part in parts]


def openai_responses(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn a Responses API stream into chunks. Each finished output item is also kept whole, to send back."""
    return _Responses.operator(max_held=max_held, rich=rich)
