"""Draws a trace. It brings its own pale background, since an image cannot know the theme of its page."""

from itertools import pairwise
from unicodedata import east_asian_width

from .._model.chunks import ToolCallDelta
from .._model.html import escape_text
from .._model.kinds import GREY, RED, SIGNS, TEXT, THINKING, TOOL_RESULT, TOOL_USE
from ._marks import Mark, truncate
from ._trace import Column, Row

# Sizes are in pixels.
_CHAR_WIDTH = 6.7
_ROW_HEIGHT = 34
_LINE_HEIGHT = 20
_GAP = 3
_MARGIN = 12
_MAX_WIDTH = 1040  # past this, the rows wrap into another band below
_MAX_PAUSE_WIDTH = 40  # what the longest pause takes
_MAX_FAILURES = 5
_MAX_CAPTION_LENGTH = 140
_FOREGROUND = "#1f2328"
_MUTED = "#57606a"
_ERROR_COLOUR = "#b91c1c"
_BACKGROUND = "#f6f8fa"
_COMMON_KINDS = (TEXT, THINKING, TOOL_USE, TOOL_RESULT)
_Legend = list[tuple[Mark, str]]  # each sample mark with its meaning
_Band = list[tuple[float, Column]]  # each column with its x


def draw(rows: list[Row], columns: list[Column], failures: list[tuple[Row, Exception]], *, timed: bool) -> str:
    left = _MARGIN * 2 + max(_indent(row) + _text_width(row.name) for row in rows)
    if timed:
        left += _CHAR_WIDTH  # the axis's "seconds" is a letter longer than "source"
    bands = _wrap_into_bands(columns, left, timed)
    right = max([left, *(x + _column_width(column) for band in bands for x, column in band)])
    parts: list[str] = []
    y = _MARGIN + _ROW_HEIGHT / 2
    for band in bands:
        parts += _draw_band(band, rows, left, right, y)
        y += _ROW_HEIGHT * len(rows)
        if timed:
            parts += _draw_time_axis(band, left, right, y - _ROW_HEIGHT / 2 + 2 * _GAP, columns[-1].seconds)
            y += _LINE_HEIGHT + 2 * _GAP
        y += _MARGIN

    for row, error in failures[:_MAX_FAILURES]:
        label = _error_caption(error, _describe_row(row, rows))
        parts.append(_draw_text(_MARGIN, y - 2 * _GAP, label, f'fill="{_ERROR_COLOUR}"'))
        right, y = max(right, _MARGIN + _text_width(label)), y + _LINE_HEIGHT
    for legend in filter(None, [_common_legend(), _extra_legend(columns)]):
        x: float = _MARGIN
        for mark, meaning in legend:
            parts += [_draw_mark(mark, x, y), _draw_text(x + _mark_width(mark) + _GAP, y, meaning)]
            x += _mark_width(mark) + _text_width(meaning) + (_MARGIN if meaning else 0) + _GAP
        right, y = max(right, x), y + _ROW_HEIGHT - 2 * _GAP

    width, height = round(right + _MARGIN), round(y - _ROW_HEIGHT / 2 + 3 * _GAP)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="ui-monospace,Menlo,Consolas,monospace" font-size="11" fill="{_FOREGROUND}" role="img" '
        f'aria-label="Marble diagram of {escape_text(" | ".join(row.name for row in rows))}" '
        'style="max-width:100%;height:auto">\n'
        f'<rect width="100%" height="100%" rx="6" fill="{_BACKGROUND}"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _wrap_into_bands(columns: list[Column], left: float, timed: bool) -> list[_Band]:
    pauses = [later - earlier for earlier, later in pairwise([0.0, *(column.seconds for column in columns)])]
    scale = _MAX_PAUSE_WIDTH / max(pauses) if timed and any(pauses) else 0
    bands: list[_Band] = [[]]
    x = left
    for column, pause in zip(columns, pauses, strict=True):
        x += pause * scale
        max_width = _MAX_WIDTH * (1.2 if column is columns[-1] else 1)  # the ending alone is not worth another band
        if bands[-1] and x + _column_width(column) > max_width:
            bands.append([])
            x = left
        bands[-1].append((x, column))
        x += _column_width(column)
    return bands


def _draw_band(band: _Band, rows: list[Row], left: float, right: float, y: float) -> list[str]:
    parts = []
    for x, column in band[::2]:  # every other column is shaded
        box = f'x="{x - _GAP:.0f}" y="{y - _ROW_HEIGHT / 2:.0f}" width="{_column_width(column) - _GAP:.0f}"'
        parts.append(f'<rect {box} height="{_ROW_HEIGHT * len(rows)}" rx="4" fill="#e8ecf0"/>')
    for number, row in enumerate(rows):
        if number and (row.is_source or row.depth != rows[number - 1].depth):
            divider = f'd="M{_MARGIN} {y - _ROW_HEIGHT / 2:.0f}H{right:.0f}"'
            parts.append(f'<path {divider} stroke="{GREY}" stroke-opacity="0.6" stroke-dasharray="2 3"/>')
        parts.append(_draw_text(_MARGIN + _indent(row), y, row.name, 'font-weight="bold"'))
        parts.append(f'<path d="M{left - _GAP:.0f} {y:.0f}H{right:.0f}" stroke="{GREY}"/>')
        for x, column in band:
            for mark in column.rows[number]:
                parts.append(_draw_mark(mark, x, y))
                x += _mark_width(mark) + _GAP
        y += _ROW_HEIGHT
    return parts


def _draw_time_axis(band: _Band, left: float, right: float, y: float, total_seconds: float) -> list[str]:
    """Columns are as wide as their marbles, so each is given its own time."""
    if total_seconds < 0.1:
        unit, scale, digits = "ms", 1000, 0
    else:
        unit, scale, digits = "seconds", 1, (2 if total_seconds < 10 else 1)
    muted = f'fill="{_MUTED}"'
    parts = [_draw_text(_MARGIN, y + _LINE_HEIGHT / 2, unit, muted)]
    line = f"M{left - _GAP:.0f} {y:.0f}H{right:.0f}"
    previous_label, free_from_x = "", 0.0
    for x, column in band:
        label = f"{round(column.seconds * scale, digits):g}"
        if label != previous_label and x >= free_from_x:
            line += f"M{x - _GAP:.0f} {y - _GAP:.0f}v{2 * _GAP}"
            parts.append(_draw_text(x - _GAP, y + _LINE_HEIGHT / 2 + 1, label, muted))
            previous_label, free_from_x = label, x + _text_width(label) + _GAP
    return [*parts, f'<path d="{line}" stroke="{_MUTED}" fill="none"/>']


def _indent(row: Row) -> float:
    return 2 * _CHAR_WIDTH if row.depth and not row.is_source else 0


def _describe_row(row: Row, rows: list[Row]) -> str:
    if row.is_source or not row.depth:
        return row.name
    source = next(each for each in reversed(rows[: rows.index(row)]) if each.is_source)
    return f"{row.name}, after {source.name}"


def _error_caption(error: Exception, place: str) -> str:
    caption = f"{type(error).__name__} in {place}: {error}".removesuffix(": ")
    return truncate(" ".join(caption.split()), _MAX_CAPTION_LENGTH)


def _common_legend() -> _Legend:
    legend: _Legend = []
    for kind in _COMMON_KINDS:
        label = " ".join(
            SIGNS[chunk] + ("part" if chunk is ToolCallDelta else kind.short_name) for chunk in kind.chunks
        )
        title = ", ".join(chunk.__name__ for chunk in kind.chunks)
        legend.append((Mark("chunk", kind.colour, label, title), "chunks" if kind is _COMMON_KINDS[-1] else ""))
    return [
        *legend,
        (Mark("start", TEXT.colour, f"[0 {TEXT.short_name}", "start"), "start"),
        (Mark("delta", TEXT.colour, "abc", "delta"), "delta"),
        (Mark("stop", TEXT.colour, "0]", "stop"), "stop"),
        (Mark.for_ending(None), "completed"),
        (Mark("failed", RED, "", "failed"), "failed"),
    ]


def _extra_legend(columns: list[Column]) -> _Legend:
    """The rarer marbles, where this diagram has them."""
    common = {chunk for kind in _COMMON_KINDS for chunk in kind.chunks}
    legend: dict[object, tuple[Mark, str]] = {}
    for mark in (mark for column in columns for marks in column.rows for mark in marks):
        if mark.chunk_class and mark.chunk_class not in common:
            name = mark.chunk_class.__name__
            legend[mark.chunk_class] = Mark("chunk", mark.colour, SIGNS[mark.chunk_class], name), name
        elif mark.shape == "closed":
            legend[mark.shape] = mark, mark.title
    return list(legend.values())


def _column_width(column: Column) -> float:
    return max(sum(_mark_width(mark) + _GAP for mark in marks) for marks in column.rows) + 2 * _GAP


def _text_width(label: str) -> float:
    return _CHAR_WIDTH * sum(2 if east_asian_width(char) in "WF" else 1 for char in label)


def _mark_width(mark: Mark) -> float:
    padding = {"chunk": 14, "closed": 14, "failed": 22 if mark.label else 14}
    return _text_width(mark.label) + padding.get(mark.shape, 8)


def _draw_text(x: float, y: float, label: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 4:.0f}" {attributes}>{escape_text(label)}</text>' if label else ""


def _draw_mark(mark: Mark, x: float, y: float) -> str:
    colour, width = mark.colour, _mark_width(mark)
    if mark.shape == "completed":
        shape = f'<path d="M{x + 4:.0f} {y - 11:.0f}v22" stroke="{_FOREGROUND}" stroke-width="3"/>'
    elif mark.shape == "closed":
        shape = f'<rect x="{x + 1:.0f}" y="{y - 6:.0f}" width="12" height="12" fill="{_MUTED}"/>'
    elif mark.shape == "failed":
        shape = f'<path d="M{x:.0f} {y - 7:.0f}l14 14m0 -14l-14 14" stroke="{RED}" stroke-width="3"/>'
        if mark.label:
            box = f'x="{x + 16:.0f}" y="{y - 9:.0f}" width="{width - 16:.0f}" height="18" rx="2"'
            shape += f'<rect {box} fill="{_ERROR_COLOUR}"/>' + _draw_text(x + 19, y, mark.label, 'fill="#fff"')
    else:
        radius = 11 if mark.shape == "chunk" else 2
        opacity = {"chunk": 0.08, "start": 0.5, "stop": 0.5}.get(mark.shape, 0.2)
        box = f'<rect x="{x:.0f}" y="{y - 11:.0f}" width="{width:.0f}" height="22" rx="{radius}"'
        shape = f'{box} fill="#fff"/>{box} fill="{colour}" fill-opacity="{opacity}" stroke="{colour}"/>'
        shape += _draw_text(x + width / 2, y, mark.label, 'text-anchor="middle"')
    return f"<g><title>{escape_text(mark.hover)}</title>{shape}</g>"
