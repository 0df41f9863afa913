"""What a diagram remembers of a run, and how that is cut into columns and folded to a size that can be read."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby

from .._model.kinds import GREY, SIGNS
from ._marks import HOVER, Mark

_UNFOLDED = 8  # like columns in a row that are still drawn one by one
_END_COLUMNS, _END_MARKS = 14, 5  # drawn at each end of a row, and of a burst
_MOST_COLUMNS = 2 * _END_COLUMNS + 1
_FOLDING = ("chunk", "delta")


@dataclass(eq=False)
class Row:
    name: str
    depth: int = 0  # how many operators stand between its source and the main line
    is_source: bool = False
    colours: dict[int | None, str] = field(default_factory=dict)  # of its blocks


@dataclass
class Column:
    """One item of a source, or one moment, and all that it set off."""

    seconds: float
    rows: list[list[Mark]]


class Trace:
    def __init__(self, now: Callable[[], float]) -> None:
        self.marks: list[tuple[float, Row, Mark]] = []
        self.failures: list[tuple[Row, Exception]] = []  # each at the step where it began
        self._now, self._began = now, now()
        self._lock = threading.Lock()

    def add(self, row: Row, mark: Mark, error: Exception | None = None) -> None:
        mark.content = mark.content[: HOVER + 1]
        with self._lock:
            mark.colour = row.colours[mark.index] = mark.colour or row.colours.get(mark.index, GREY)
            if error is not None and not any(error is known and row is not at for at, known in self.failures):
                self.failures.append((row, error))
                mark.label = mark.title
            self.marks.append((self._now() - self._began, row, mark))

    def columns(self, rows: list[Row], instant: float | None) -> list[Column]:
        """With an `instant`, the diagram is timed, and a longer pause than that starts a column too."""
        places = {row: place for place, row in enumerate(rows)}
        columns: list[Column] = []
        last = 0.0
        for seconds, row, mark in self.marks:
            if row in places:
                is_cause = row.is_source and mark.shape != "closed"
                if not columns or is_cause or (instant is not None and seconds - last > instant):
                    columns.append(Column(seconds, [[] for _ in rows]))
                columns[-1].rows[places[row]].append(mark)
                last = seconds
        # Where time is the point, like marbles are drawn apart for as long as they fit.
        if instant is None or len(columns) > _MOST_COLUMNS:
            groups = [list(group) for _, group in groupby(columns, _run_of)]
            columns = [each for like in groups for each in ([_merged(like)] if len(like) > _UNFOLDED else like)]
        for column in columns:
            column.rows = [_folded(marks) for marks in column.rows]
        if len(columns) > _MOST_COLUMNS:
            middle = _merged(columns[_END_COLUMNS:-_END_COLUMNS])
            middle.rows = [[_more(marks)] if marks else [] for marks in middle.rows]
            columns[_END_COLUMNS:-_END_COLUMNS] = [middle]
        return columns


def _run_of(column: Column) -> object:
    """The same for neighbouring columns that may be drawn as one."""
    marks = [mark for marks in column.rows for mark in marks]
    return marks[0].run if all(mark.shape in _FOLDING for mark in marks) else object()


def _merged(columns: list[Column]) -> Column:
    rows = zip(*(column.rows for column in columns), strict=True)
    return Column(columns[0].seconds, [[mark for marks in row for mark in marks] for row in rows])


def _folded(marks: list[Mark]) -> list[Mark]:
    folded: list[Mark] = []
    for _, group in groupby(marks, lambda mark: mark.run):
        like = list(group)
        if len(like) > _UNFOLDED:
            sign = SIGNS[like[0].chunk] if like[0].chunk else ""
            content = "".join(mark.content for mark in like[:HOVER])
            label = f"{sign}\N{MULTIPLICATION SIGN}{len(like):,}"
            like = [replace(like[0], content=content, count=len(like), label=label)]
        folded += like
    if len(folded) > 2 * _END_MARKS + 1:
        folded[_END_MARKS:-_END_MARKS] = [_more(folded[_END_MARKS:-_END_MARKS])]
    return folded


def _more(marks: list[Mark]) -> Mark:
    count = sum(mark.count for mark in marks)
    return Mark("more", GREY, f"… {count:,} more …", "left out", count=count)
