"""The OpenAI Responses API.

Items are known by `output_index`, since some servers change an item's id on every event. An item's `done` event holds
all of it, so the progress events of provider-run tools, and the `done` events of parts, are passed over.
"""

from collections import Counter
from typing import Any

from .._chunks import Text, Thinking, arguments_text
from .._engine.pipeline import Operator, Step
from .._engine.stage import Stage, Tail
from .base import Provider, failed_with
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


class _Responses(Provider):
    format = "openai-responses"

    def __init__(self, out: Stage | Tail) -> None:
        super().__init__(out)
        self._sent: Counter[object] = Counter()  # characters of each item
        self._saw_others = False  # than calls
        self._calls: dict[object, bool] = {}  # in order, each with whether it is done
        self._ids: dict[object, str | None] = {}

    def take(self, item: Fields) -> None:
        kind, index = str(item.get("type")).removeprefix("response."), item.get("output_index")
        if kind in _DELTAS:
            self.refused |= kind == "refusal.delta"
            self._text(index, _DELTAS[kind], item["delta"])
        elif kind == "output_item.added":
            self._sent.pop(index, None)
            if (added := fields(item["item"])).get("type") == "function_call":
                self._calls[index], self._ids[index] = False, added.get("call_id")
                self.call(index, "", added.get("call_id"), added.get("name"))
        elif kind == "function_call_arguments.delta":
            self._arguments(index, item["delta"])
        elif kind == "function_call_arguments.done":
            self._arguments(index, arguments_text(item.get("arguments"))[self._sent[index] :])
        elif kind == "output_text.annotation.added":
            self.data("citation", item["annotation"])
        elif kind == "audio.delta":
            self.data("audio", item["delta"])
        elif kind == "output_item.done":
            self._item_done(index, item["item"])
        elif kind in _ENDS:
            self._end(kind, fields(item["response"]))

    def _text(self, index: object, chunk: type[Text | Thinking], text: str) -> None:
        if text:
            self._saw_others = True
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
        elif kind == "message" or (kind == "reasoning" and not sent):
            parts = [fields(part) for name in ("summary", "content") for part in item.get(name) or ()]
            self.refused |= any(part.get("refusal") for part in parts)
            text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
            if text[sent:]:
                self.send((Text if kind == "message" else Thinking)(text[sent:]))
        self._saw_others |= kind not in _CALLS
        self.data("output_item", whole)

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
        self.usage(usage.get("output_tokens"), usage.get("input_tokens"))
        outcomes = {kind, response.get("status")}
        if response.get("error"):
            raise reported(response["error"])
        if failures := outcomes & {"failed", "cancelled"}:
            raise failed_with(str(failures.pop()))
        self.reason = "end_turn"
        if "incomplete" in outcomes:
            self.data("stop_details", details := response.get("incomplete_details"))
            self.reason = "refusal" if fields(details).get("reason") == "content_filter" else "max_tokens"


def openai_responses() -> Operator[Any]:
    """Turn a Responses API stream into chunks. Each finished output item is also kept whole, to send back."""
    return Operator(Step("openai_responses", _Responses))
