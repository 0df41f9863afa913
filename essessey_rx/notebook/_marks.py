"""What a diagram remembers of a run. A column is one source item and all that it set off."""

import threading
from dataclasses import dataclass, replace
from itertools import groupby

from .._chunks import Finish, ProviderData, Text, Thinking, ToolCall, ToolCallDelta, ToolResult
from .._events import (
    EVENT_NAMES,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    MessageDelta,
    MessageError,
)
from .._kinds import label

_HOVER = 160
_UNFOLDED = 8  # like columns in a row that are still drawn one by one
_END_COLUMNS, _END_MARKS = 14, 5  # drawn at each end of a row, and of a burst
_SIGNS = {"thinking": "~", "tool_use": "+", "tool_result": "="}
_FOLDING = ("chunk", "delta")


@dataclass(slots=True)
class Mark:
    shape: str  # chunk, start, delta, stop, message, completed, failed or more
    kind: str  # a block type, or "other"
    label: str
    title: str
    content: str = ""
    index: int | None = None
    count: int = 1

    @staticmethod
    def of(item: object) -> "Mark":
        match item:
            case ContentBlockStart():
                return Mark("start", item.type, str(item.index), f"block {item.index} starts", label(item), item.index)
            case ContentBlockDelta():
                return Mark(
                    "delta", item.type, _short(item.text), f"delta of block {item.index}", item.text, item.index
                )
            case ContentBlockStop():
                return Mark("stop", "", str(item.index), f"block {item.index} stops", "", item.index)
            case str(text) | Text(str(text)):
                return Mark("chunk", "text", _short(text), "Text", text)
            case Thinking(str(text)):
                return Mark("chunk", "thinking", "~" + _short(text), "Thinking", text)
            case ToolCall():
                return Mark("chunk", "tool_use", "@" + _short(str(item.name)), "ToolCall", str(item.arguments))
            case ToolCallDelta():
                text = str(item.arguments)
                return Mark(
                    "chunk", "tool_use", "+" + _short(text or str(item.name)), f"ToolCallDelta {item.key}", text
                )
            case ToolResult():
                text = str(item.content)
                return Mark("chunk", "tool_result", "=" + _short(text), f"ToolResult {item.id}", text)
            case MessageDelta():
                return Mark("message", "other", item.stop_reason, "message_delta", repr(item))
            case MessageError():
                return Mark("message", "error", "error", "error", item.message)
            case Finish() | ProviderData():
                return Mark(
                    "chunk", "other", "finish" if isinstance(item, Finish) else "data", type(item).__name__, repr(item)
                )
        if name := EVENT_NAMES.get(type(item)):
            return Mark("message", "other", name.removeprefix("message_"), name, repr(item))
        return Mark("chunk", "other", type(item).__name__[:10], type(item).__name__, repr(item))

    @staticmethod
    def ending(error: Exception | None) -> "Mark":
        if error is None:
            return Mark("completed", "other", "", "completed")
        return Mark("failed", "error", "", type(error).__name__, str(error))

    @property
    def run(self) -> tuple[str, str, int | None]:
        return self.shape, self.title, self.index

    @property
    def hover(self) -> str:
        content = self.content[:_HOVER] + "…" * (len(self.content) > _HOVER)
        return self.title + f", {self.count:,} times" * (self.count > 1) + f": {content}" * bool(content)


def _short(text: str) -> str:
    text = text[:9].replace("\n", "↵").replace(" ", "·")
    return text[:7] + "…" if len(text) > 8 else text


Column = list[list[Mark]]


class Recording:
    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._columns: list[Column] = [[[] for _ in names]]
        self._kinds: dict[tuple[int, int | None], str] = {}
        self._lock = threading.Lock()

    def add(self, row: int, mark: Mark) -> None:
        mark.content = mark.content[: _HOVER + 1]
        with self._lock:
            mark.kind = self._kinds[row, mark.index] = mark.kind or self._kinds.get((row, mark.index), "other")
            if row == 0 and any(self._columns[-1]):
                self._columns.append([[] for _ in self.names])
            self._columns[-1][row].append(mark)

    def columns(self) -> list[Column]:
        """Folded to a size that can be read."""
        columns: list[Column] = []
        for _, group in groupby(self._columns, _run_of):
            like = list(group)
            columns += [_merged(like)] if len(like) > _UNFOLDED else like
        columns = [[_folded(marks) for marks in column] for column in columns]
        if len(columns) > 2 * _END_COLUMNS + 1:
            middle = [[_more(marks)] for marks in _merged(columns[_END_COLUMNS:-_END_COLUMNS])]
            columns[_END_COLUMNS:-_END_COLUMNS] = [middle]
        return columns


def _run_of(column: Column) -> object:
    """The same for neighbouring columns that may be drawn as one."""
    if column[0] and all(mark.shape in _FOLDING for marks in column for mark in marks):
        return column[0][0].run
    return object()


def _merged(columns: list[Column]) -> Column:
    return [[mark for marks in row for mark in marks] for row in zip(*columns, strict=True)]


def _folded(marks: list[Mark]) -> list[Mark]:
    folded: list[Mark] = []
    for _, group in groupby(marks, lambda mark: mark.run):
        like = list(group)
        if len(like) > _UNFOLDED:
            sign = _SIGNS.get(like[0].kind, "") * (like[0].shape == "chunk")
            content = "".join(mark.content for mark in like[:_HOVER])
            like = [
                replace(like[0], content=content, count=len(like), label=f"{sign}\N{MULTIPLICATION SIGN}{len(like):,}")
            ]
        folded += like
    if len(folded) > 2 * _END_MARKS + 1:
        folded[_END_MARKS:-_END_MARKS] = [_more(folded[_END_MARKS:-_END_MARKS])]
    return folded


def _more(marks: list[Mark]) -> Mark:
    count = sum(mark.count for mark in marks)
    return Mark("more", "other", f"… {count:,} more …", "left out", count=count)
