"""The OpenAI Responses API.

Items are known by `output_index`, since some servers change an item's id on every event. An item's `done` event holds
all of it, so the progress events of provider-run tools, and the `done` events of parts, are passed over.
"""

from collections import Counter
from functools import partial
from typing import Any

from .._chunks import Attachment, Text, Thinking, arguments_text
from .._engine.pipeline import Operator, Step
from .._engine.stage import Stage, Tail
from .._errors import require_positive
from .._files import base64_bytes
from .._kinds.notes import for_client
from .._shapes import known
from .base import MAX_HELD, Provider, failed_with
from .items import Fields, fields, reported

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


class _Responses(Provider):
    format = "openai-responses"

    def __init__(self, rich: bool, max_held: int, out: Stage | Tail) -> None:
        super().__init__(rich, max_held, out)
        self._last: tuple[object, object, object] | None = (
            None  # what our open block is of: a chunk, an item and a part
        )
        self._annotated: Counter[object] = Counter()
        self._running: set[str] = set()  # the provider's calls whose output is an item of its own
        self._sent: Counter[object] = Counter()  # characters of each item
        self._saw_others = False  # than calls
        self._calls: dict[object, bool] = {}  # in order, each with whether it is done
        self._ids: dict[object, str | None] = {}

    def take(self, item: Fields) -> None:
        kind, index = str(item.get("type")).removeprefix("response."), item.get("output_index")
        if kind in _DELTAS:
            self.refused |= kind == "refusal.delta"
            self._text(index, _DELTAS[kind], item["delta"], item.get("summary_index"))
        elif kind == "output_item.added":
            self._sent.pop(index, None)
            if (added := fields(item["item"])).get("type") == "function_call":
                self._last = None, index, None
                self._calls[index], self._ids[index] = False, added.get("call_id")
                self.call(index, "", added.get("call_id"), added.get("name"))
        elif kind == "function_call_arguments.delta":
            self._arguments(index, item["delta"])
        elif kind == "function_call_arguments.done":
            self._arguments(index, arguments_text(item.get("arguments"))[self._sent[index] :])
        elif kind == "output_text.annotation.added":
            self._annotated[index] += 1
            self.data("citation", item["annotation"])
            self.cite(item["annotation"])
        elif kind == "audio.delta":
            self.data("audio", item["delta"])
            self.add_audio(item["delta"])
        elif kind == "created":
            self.model = fields(item.get("response")).get("model")
        elif kind == "output_item.done":
            self._item_done(index, item["item"])
        elif kind in _ENDS:
            self._end(kind, fields(item["response"]))

    def _text(self, index: object, chunk: type[Text | Thinking], text: str, part: object = None) -> None:
        if text:
            if self._last != (chunk, index, part):
                if self._last and self._last[0] is chunk:
                    self.end_block()
                self._last, self._saw_others = (chunk, index, part), True
            self._sent[index] += len(text)
            self.send(chunk(text))

    def _arguments(self, index: object, text: str) -> None:
        if text:
            self._sent[index] += len(text)
            self.call(index, text)

    def _item_done(self, index: object, whole: Any) -> None:
        """Send what no delta has brought: some servers give an item only here."""
        item, sent = fields(whole), self._sent.pop(index, 0)
        kind, is_whole = item.get("type"), item.get("status") != "incomplete"
        if kind in _CALLS:
            arguments = arguments_text(item.get("arguments"))
            if is_whole and not (arguments or sent):
                # A custom tool's input is free text, and a tool use block must hold an object.
                arguments = arguments_text({} if kind == "function_call" else {"input": item.get("input")})
            self._calls[index] = True
            self.call(index, arguments[sent:], self._ids.pop(index, None) or item.get("call_id"), item.get("name"))
            self._last = None, index, None
            self.send_for_call(index, self.native("output_item", whole, *_REPEATS))
            return
        self._saw_others = True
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
        parts = [fields(part) for name in ("summary", "content") for part in item.get(name) or ()]
        self.refused |= any(part.get("refusal") for part in parts)
        texts = [part.get("text") or part.get("refusal") or "" for part in parts]
        if item["type"] == "message":
            self._text(index, Text, "".join(texts)[sent:])
            annotations = [annotation for part in parts for annotation in part.get("annotations") or ()]
            for annotation in annotations[self._annotated.pop(index, 0) :]:
                self.cite(annotation)
        elif not sent:
            for position, text in enumerate(texts):
                self._text(index, Thinking, text, position)
        return sent + self._sent.pop(index, 0)

    def _shown(self, item: Fields, whole: Any) -> bool:
        """Send an item as a call that the provider ran, or as its result, if it is one."""
        kind, native = item["type"], self.native("output_item", whole)
        id = item.get("call_id") or item.get("id") or f"ran_{self.response}_{self.count}"
        failed = item.get("status") in ("failed", "incomplete")
        if kind in _RUN:
            asked, given = (known(**{name: item.get(name) for name in names}) for names in _RUN[kind])
            image = item.get("result")
            self.ran(id, kind.removesuffix("_call"), asked, None if image else native)
            self.got(id, given, failed)
            if image:
                native = for_client(self.native("output_item", whole, "result"))  # the block has the bytes
                self.send(Attachment(f"image/{item.get('output_format') or 'png'}", base64_bytes(image), native=native))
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

    def _end(self, kind: str, response: Fields) -> None:
        # Some servers give an item only in this list, whose positions and ids need not be the stream's.
        calls, saw_others = iter(list(self._calls.items())), self._saw_others
        for position, whole in enumerate(response.get("output") or ()):
            unseen: object = "listed", position
            is_call = fields(whole).get("type") in _CALLS
            index, is_done = next(calls, (unseen, False)) if is_call else (unseen, saw_others)
            if not is_done:
                self._item_done(index, whole)
        usage = fields(response.get("usage"))
        cached = fields(usage.get("input_tokens_details"))
        self.model = response.get("model") or self.model
        self.usage(
            usage.get("output_tokens"),
            usage.get("input_tokens"),
            cache_read_tokens=cached.get("cached_tokens"),
            cache_write_tokens=cached.get("cache_write_tokens"),
            reasoning_tokens=fields(usage.get("output_tokens_details")).get("reasoning_tokens"),
        )
        outcomes = {kind, response.get("status")}
        if response.get("error"):
            raise reported(response["error"])
        if failures := outcomes & {"failed", "cancelled"}:
            raise failed_with(str(failures.pop()))
        self.reason = "end_turn"
        if "incomplete" in outcomes:
            self.data("stop_details", details := response.get("incomplete_details"))
            self.reason = "refusal" if fields(details).get("reason") == "content_filter" else "max_tokens"


def openai_responses(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Any]:
    """Turn a Responses API stream into chunks. Each finished output item is also kept whole, to send back."""
    require_positive(max_held=max_held)
    return Operator(Step("openai_responses", partial(_Responses, rich, max_held)))
