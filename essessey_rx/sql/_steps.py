"""A turn that is under way is stored in steps. Each has the whole turn, but a part is written only the first time."""

from typing import Any

from .._model.turn import Turn
from ._tables import encode


class StepWriter:
    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}  # of each part that is stored, by its JSON
        self._last: dict[str, Any] | None = None
        self.count = 0

    def step(self, turn: Turn) -> str | None:
        """The next step's body, or None if nothing has changed. It must be stored before any other."""
        stored, new = turn.to_dict(), []
        for position, part in enumerate(stored["parts"]):
            if (text := encode(part)) not in self._numbers:
                self._numbers[text] = len(self._numbers)
                new.append(part)
            stored["parts"][position] = self._numbers[text]
        if stored == self._last:
            return None
        self._last, self.count = stored, self.count + 1
        return encode({"new_parts": new, "turn": stored})


def last_turn_of(steps: list[Any]) -> Turn:
    parts, turn = [part for step in steps for part in step["new_parts"]], steps[-1]["turn"]
    return Turn.from_dict(turn | {"parts": [parts[number] for number in turn["parts"]]})
