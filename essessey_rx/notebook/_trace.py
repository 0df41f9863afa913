"""What a diagram remembers of a run, and how that is cut into columns and folded to a size that can be read."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby

from .._model.kinds import GREY, SIGNS
from ._marks import MAX_HOVER_LENGTH, Mark

_MAX_UNFOLDED = 8  # more similar columns or marks than this in a row are drawn as one, with a count
_EDGE_COLUMNS = 14  # kept at each end of a diagram that is too long
_EDGE_MARKS = 5  # kept at each end of a burst that is too long
_MAX_COLUMNS = 2 * _EDGE_COLUMNS + 1
_FOLDABLE_SHAPES = ("chunk", "delta")


@dataclass(eq=False)
class Row:
    """One line of a diagram: a source, or the output of a step."""

    name: str
    depth: int = 0  # how many operators stand between its source and the main line
    is_source: bool = False
    block_colours: dict[int | None, str] = field(default_factory=dict)  # by index


@dataclass
class Column:
    """One item of a source, or one moment, and all that it set off."""

    seconds: float
    rows: list[list[Mark]]  # the marks on each row


class Trace:
    def __init__(self, now: Callable[[], float]) -> None:
        self.marks: list[tuple[float, Row, Mark]] = []
        self.failures: list[tuple[Row, Exception]] = []  # each at the step where it began
        self._now, self._started_at = now, now()
        self._lock = threading.Lock()

    def add(self, row: Row, mark: Mark, error: Exception | None = None) -> None:
        mark.content = mark.content[: MAX_HOVER_LENGTH + 1]  # one more, to show that it was cut
        with self._lock:
            mark.colour = mark.colour or row.block_colours.get(mark.index, GREY)
            row.block_colours[mark.index] = mark.colour
            if error is not None and not self._began_on_another_row(error, row):
                self.failures.append((row, error))
                mark.label = mark.title
            self.marks.append((self._now() - self._started_at, row, mark))

    def _began_on_another_row(self, error: Exception, row: Row) -> bool:
        return any(error is known and row is not its_row for its_row, known in self.failures)

    def columns(self, rows: list[Row], min_pause: float | None) -> list[Column]:
        """Each item of a source starts a column. In a timed diagram, so does a pause longer than `min_pause`."""
        row_numbers = {row: number for number, row in enumerate(rows)}
        columns: list[Column] = []
        previous_seconds = 0.0
        for seconds, row, mark in self.marks:
            if row in row_numbers:
                is_from_source = row.is_source and mark.shape != "closed"
                follows_pause = min_pause is not None and seconds - previous_seconds > min_pause
                if not columns or is_from_source or follows_pause:
                    columns.append(Column(seconds, [[] for _ in rows]))
                columns[-1].rows[row_numbers[row]].append(mark)
                previous_seconds = seconds
        # A timed diagram keeps similar columns apart for as long as they fit, since their times are the point.
        if min_pause is None or len(columns) > _MAX_COLUMNS:
            columns = _fold_columns(columns)
        for column in columns:
            column.rows = [_fold_marks(marks) for marks in column.rows]
        if len(columns) > _MAX_COLUMNS:
            middle = _merge_columns(columns[_EDGE_COLUMNS:-_EDGE_COLUMNS])
            middle.rows = [[_ellipsis_mark(marks)] if marks else [] for marks in middle.rows]
            columns[_EDGE_COLUMNS:-_EDGE_COLUMNS] = [middle]
        return columns


def _fold_columns(columns: list[Column]) -> list[Column]:
    folded: list[Column] = []
    for _, group in groupby(columns, _group_key):
        similar = list(group)
        folded += [_merge_columns(similar)] if len(similar) > _MAX_UNFOLDED else similar
    return folded


def _group_key(column: Column) -> object:
    """The same for neighbouring columns that may be drawn as one."""
    marks = [mark for marks in column.rows for mark in marks]
    return marks[0].group_key if all(mark.shape in _FOLDABLE_SHAPES for mark in marks) else object()


def _merge_columns(columns: list[Column]) -> Column:
    rows = zip(*(column.rows for column in columns), strict=True)
    return Column(columns[0].seconds, [[mark for marks in row for mark in marks] for row in rows])


def _fold_marks(marks: list[Mark]) -> list[Mark]:
    folded: list[Mark] = []
    for _, group in groupby(marks, lambda mark: mark.group_key):
        similar = list(group)
        if len(similar) > _MAX_UNFOLDED:
            sign = SIGNS[similar[0].chunk_class] if similar[0].chunk_class else ""
            content = "".join(mark.content for mark in similar[:MAX_HOVER_LENGTH])
            label = f"{sign}\N{MULTIPLICATION SIGN}{len(similar):,}"
            similar = [replace(similar[0], content=content, count=len(similar), label=label)]
        folded += similar
    if len(folded) > 2 * _EDGE_MARKS + 1:
        folded[_EDGE_MARKS:-_EDGE_MARKS] = [_ellipsis_mark(folded[_EDGE_MARKS:-_EDGE_MARKS])]
    return folded


def _ellipsis_mark(marks: list[Mark]) -> Mark:
    count = sum(mark.count for mark in marks)
    return Mark("more", GREY, f"… {count:,} more …", "left out", count=count)
