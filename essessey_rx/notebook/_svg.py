"""Draws a trace. It brings its own pale background, since an image cannot know the theme of its page."""

from itertools import pairwise
from unicodedata import east_asian_width

from .._model.chunks import ToolCallDelta
from .._model.html import text
from .._model.kinds import GREY, RED, SIGNS, TEXT, THINKING, TOOL_RESULT, TOOL_USE
from ._marks import Mark
from ._trace import Column, Row

_CHAR, _ROW, _LINE, _GAP, _MARGIN = 6.7, 34, 20, 3, 12
_WIDTH = 1040  # past this, the rows go on in a band below
_PAUSE = 40  # the room that the longest pause takes
_MOST_FAILURES = 5
_INK, _FAINT, _ALARM, _PAPER = "#1f2328", "#57606a", "#b91c1c", "#f6f8fa"
_USUAL = (TEXT, THINKING, TOOL_USE, TOOL_RESULT)
_Key = list[tuple[Mark, str]]
_Band = list[tuple[float, Column]]  # each column with its x


def draw(rows: list[Row], columns: list[Column], failures: list[tuple[Row, Exception]], *, timed: bool) -> str:
    left = _MARGIN * 2 + max(_indent(row) + _text_width(row.name) for row in rows) + _CHAR * timed
    bands = _bands(columns, left, timed)
    right = max([left, *(x + _column_width(column) for band in bands for x, column in band)])
    parts: list[str] = []
    y = _MARGIN + _ROW / 2
    for band in bands:
        parts += _band(band, rows, left, right, y)
        y += _ROW * len(rows)
        if timed:
            parts += _axis(band, left, right, y - _ROW / 2 + 2 * _GAP, columns[-1].seconds)
            y += _LINE + 2 * _GAP
        y += _MARGIN

    for row, error in failures[:_MOST_FAILURES]:
        words = _caption(error, _place(row, rows))
        parts.append(_text(_MARGIN, y - 2 * _GAP, words, f'fill="{_ALARM}"'))
        right, y = max(right, _MARGIN + _text_width(words)), y + _LINE
    for key in filter(None, [_usual_key(), _further_key(columns)]):
        x: float = _MARGIN
        for mark, meaning in key:
            parts += [_mark(mark, x, y), _text(x + _width(mark) + _GAP, y, meaning)]
            x += _width(mark) + _text_width(meaning) + (_MARGIN if meaning else 0) + _GAP
        right, y = max(right, x), y + _ROW - 2 * _GAP

    width, height = round(right + _MARGIN), round(y - _ROW / 2 + 3 * _GAP)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="ui-monospace,Menlo,Consolas,monospace" font-size="11" fill="{_INK}" role="img" '
        f'aria-label="Marble diagram of {text(" | ".join(row.name for row in rows))}" '
        'style="max-width:100%;height:auto">\n'
        f'<rect width="100%" height="100%" rx="6" fill="{_PAPER}"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _bands(columns: list[Column], left: float, timed: bool) -> list[_Band]:
    pauses = [later - earlier for earlier, later in pairwise([0.0, *(column.seconds for column in columns)])]
    scale = _PAUSE / max(pauses) if timed and any(pauses) else 0
    bands: list[_Band] = [[]]
    x = left
    for column, pause in zip(columns, pauses, strict=True):
        x += pause * scale
        # The ending alone is not worth another band.
        if x + _column_width(column) > _WIDTH * (1.2 if column is columns[-1] else 1) and bands[-1]:
            bands.append([])
            x = left
        bands[-1].append((x, column))
        x += _column_width(column)
    return bands


def _band(band: _Band, rows: list[Row], left: float, right: float, y: float) -> list[str]:
    parts = []
    for x, column in band[::2]:
        box = f'x="{x - _GAP:.0f}" y="{y - _ROW / 2:.0f}" width="{_column_width(column) - _GAP:.0f}"'
        parts.append(f'<rect {box} height="{_ROW * len(rows)}" rx="4" fill="#e8ecf0"/>')
    for place, row in enumerate(rows):
        if place and (row.is_source or row.depth != rows[place - 1].depth):
            rule = f'd="M{_MARGIN} {y - _ROW / 2:.0f}H{right:.0f}"'
            parts.append(f'<path {rule} stroke="{GREY}" stroke-opacity="0.6" stroke-dasharray="2 3"/>')
        parts.append(_text(_MARGIN + _indent(row), y, row.name, 'font-weight="bold"'))
        parts.append(f'<path d="M{left - _GAP:.0f} {y:.0f}H{right:.0f}" stroke="{GREY}"/>')
        for x, column in band:
            for mark in column.rows[place]:
                parts.append(_mark(mark, x, y))
                x += _width(mark) + _GAP
        y += _ROW
    return parts


def _axis(band: _Band, left: float, right: float, y: float, last: float) -> list[str]:
    """Columns are as wide as their marbles, so each is given its own time."""
    unit, scale, digits = ("ms", 1000, 0) if last < 0.1 else ("seconds", 1, 2 if last < 10 else 1)
    faint = f'fill="{_FAINT}"'
    parts = [_text(_MARGIN, y + _LINE / 2, unit, faint)]
    line, before, free = f"M{left - _GAP:.0f} {y:.0f}H{right:.0f}", "", 0.0
    for x, column in band:
        words = f"{round(column.seconds * scale, digits):g}"
        if words != before and x >= free:
            line += f"M{x - _GAP:.0f} {y - _GAP:.0f}v{2 * _GAP}"
            parts.append(_text(x - _GAP, y + _LINE / 2 + 1, words, faint))
            before, free = words, x + _text_width(words) + _GAP
    return [*parts, f'<path d="{line}" stroke="{_FAINT}" fill="none"/>']


def _indent(row: Row) -> float:
    return _CHAR * 2 * bool(row.depth and not row.is_source)


def _place(row: Row, rows: list[Row]) -> str:
    if row.is_source or not row.depth:
        return row.name
    source = next(each for each in reversed(rows[: rows.index(row)]) if each.is_source)
    return f"{row.name}, after {source.name}"


def _caption(error: Exception, place: str) -> str:
    words = " ".join(f"{type(error).__name__} in {place}: {error}".removesuffix(": ").split())
    return words[:140] + "…" * (len(words) > 140)


def _usual_key() -> _Key:
    key: _Key = []
    for kind in _USUAL:
        words = " ".join(
            SIGNS[chunk] + ("part" if chunk is ToolCallDelta else kind.short_name) for chunk in kind.chunks
        )
        title = ", ".join(chunk.__name__ for chunk in kind.chunks)
        key.append((Mark("chunk", kind.colour, words, title), "chunks" * (kind is _USUAL[-1])))
    return [
        *key,
        (Mark("start", TEXT.colour, f"[0 {TEXT.short_name}", "start"), "start"),
        (Mark("delta", TEXT.colour, "abc", "delta"), "delta"),
        (Mark("stop", TEXT.colour, "0]", "stop"), "stop"),
        (Mark.ending(None), "completed"),
        (Mark("failed", RED, "", "failed"), "failed"),
    ]


def _further_key(columns: list[Column]) -> _Key:
    """The rarer marbles, where this diagram has them."""
    usual = {chunk for kind in _USUAL for chunk in kind.chunks}
    key: dict[object, tuple[Mark, str]] = {}
    for mark in (mark for column in columns for marks in column.rows for mark in marks):
        if mark.chunk and mark.chunk not in usual:
            name = mark.chunk.__name__
            key[mark.chunk] = Mark("chunk", mark.colour, SIGNS[mark.chunk], name), name
        elif mark.shape == "closed":
            key[mark.shape] = mark, mark.title
    return list(key.values())


def _column_width(column: Column) -> float:
    return max(sum(_width(mark) + _GAP for mark in marks) for marks in column.rows) + 2 * _GAP


def _text_width(words: str) -> float:
    return _CHAR * sum(2 if east_asian_width(char) in "WF" else 1 for char in words)


def _width(mark: Mark) -> float:
    padding = {"chunk": 14, "closed": 14, "failed": 22 if mark.label else 14}
    return _text_width(mark.label) + padding.get(mark.shape, 8)


def _text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 4:.0f}" {more}>{text(words)}</text>' if words else ""


def _mark(mark: Mark, x: float, y: float) -> str:
    colour, width = mark.colour, _width(mark)
    if mark.shape == "completed":
        shape = f'<path d="M{x + 4:.0f} {y - 11:.0f}v22" stroke="{_INK}" stroke-width="3"/>'
    elif mark.shape == "closed":
        shape = f'<rect x="{x + 1:.0f}" y="{y - 6:.0f}" width="12" height="12" fill="{_FAINT}"/>'
    elif mark.shape == "failed":
        shape = f'<path d="M{x:.0f} {y - 7:.0f}l14 14m0 -14l-14 14" stroke="{RED}" stroke-width="3"/>'
        if mark.label:
            box = f'x="{x + 16:.0f}" y="{y - 9:.0f}" width="{width - 16:.0f}" height="18" rx="2"'
            shape += f'<rect {box} fill="{_ALARM}"/>' + _text(x + 19, y, mark.label, 'fill="#fff"')
    else:
        radius, strength = (11, 0.08) if mark.shape == "chunk" else (2, 0.5 if mark.shape in ("start", "stop") else 0.2)
        box = f'<rect x="{x:.0f}" y="{y - 11:.0f}" width="{width:.0f}" height="22" rx="{radius}"'
        shape = f'{box} fill="#fff"/>{box} fill="{colour}" fill-opacity="{strength}" stroke="{colour}"/>'
        shape += _text(x + width / 2, y, mark.label, 'text-anchor="middle"')
    return f"<g><title>{text(mark.hover)}</title>{shape}</g>"
