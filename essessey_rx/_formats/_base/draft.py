"""A request on its way to one format. Each `write_body.py` takes from it what its API has, and the rest is dropped."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._util.json import without_none
from .messages import Message

_MAX_MARKS = 4
# Google's figures for its own translation. They also fit the three budgets that Claude Code asks for.
_BUDGETS = {"none": 0, "minimal": 1024, "low": 1024, "medium": 8192}
_HIGH_BUDGET = 24576


class CacheMark(NamedTuple):
    """It goes after the block that holds `anchor`: a text, a call's id, a tool's name, or a file's URL or bytes."""

    area: str  # "tools", "system" or "messages"
    anchor: tuple[str | bytes, ...]  # its spellings
    field: str
    value: Message
    place: str


@dataclass(slots=True, kw_only=True)
class Draft:
    """Its tools are only those that any format has, under names that this one takes. `messages` are already written."""

    model: str
    system: list[str]
    messages: list[Message]
    tools: list[Message]
    tool_choice: str | None  # "auto", "none" or "required"
    forced_tool: str | None  # the one that is required
    settings: dict[str, Any]  # those that have not been taken
    marks: list[CacheMark]
    places: Mapping[str, str]  # where the client had each setting
    is_own: bool  # if the client asked in this format, it knows best what its server takes
    strict: bool
    dropped: list[str] = field(default_factory=list)
    _placed: set[int] = field(default_factory=set)  # the ids of marks

    @property
    def system_text(self) -> str | None:
        return "\n\n".join(self.system) or None

    def take(self, **names: str) -> Message:
        """The settings that there are of these, each under its keyword."""
        return without_none(**{key: self.settings.pop(name, None) for key, name in names.items()})

    def drop(self, name: str) -> None:
        """Name a setting that was changed to fit, or a field that is no setting."""
        self.dropped.append(self.places.get(name, name))

    def take_stop(self, key: str, most: int | None = None) -> Message:
        given = self.settings.pop("stop", [])
        if (kept := [each for each in given if each][: None if self.is_own else most]) != given:
            self.drop("stop")
        return {key: kept} if kept else {}

    def take_effort(self) -> str | None:
        """With `strict` there is none, since a server may refuse it for a model that does not reason."""
        if self.strict:
            return None
        effort, budget = self.settings.pop("reasoning_effort", None), self.settings.pop("reasoning_budget", None)
        if effort or budget is None:
            return effort  # type: ignore[no-any-return]
        return "none" if budget == 0 else "low" if budget < 4096 else "medium" if budget < 16384 else "high"

    def take_budget(self) -> int | None:
        budget = None if self.strict else self.settings.pop("reasoning_budget", None)
        effort = self.take_effort()
        return _BUDGETS.get(effort, _HIGH_BUDGET) if budget is None and effort else budget

    def take_schema(self) -> Message | None:
        """For an API that holds a model to any schema, and gives it no name."""
        self.take(name="output_name", strict="output_strict")
        return self.settings.pop("output_schema", None)  # type: ignore[no-any-return]

    def drop_strict_tools(self) -> None:
        self.dropped += [f"{tool['place']}.strict" for tool in self.tools if tool.get("strict")]

    def take_marks(self, area: str, blocks: list[Message], *fields: str) -> Iterator[tuple[Message, CacheMark]]:
        """Each mark of this area with its block, from the last back. `fields` are those wanted, if not all."""
        position = len(blocks)
        for mark in [] if self.strict else self.marks[::-1][:_MAX_MARKS]:
            if mark.area == area and mark.field in (fields or [mark.field]):
                found = next((at for at in range(position)[::-1] if _holds(blocks[at], mark.anchor)), None)
                if found is not None:
                    position = found
                    self._placed.add(id(mark))
                    yield blocks[found], mark

    def unplaced_marks(self) -> list[str]:
        return [mark.place for mark in self.marks if id(mark) not in self._placed]


def _holds(value: object, anchor: tuple[str | bytes, ...]) -> bool:
    return any(_holds(each, anchor) for each in value.values()) if isinstance(value, dict) else value in anchor
