"""Draws a recording. It brings its own pale background, since an image cannot know the theme of its page."""

from unicodedata import east_asian_width

from .._html import COLOURS, GREY, RED, text
from ._marks import Column, Mark, Recording

_CHAR, _ROW, _GAP, _MARGIN = 6.7, 34, 3, 12
_WIDTH = 1040  # past this, the rows go on in a band below
_INK, _PAPER = "#1f2328", "#f6f8fa"
_KEY = [
    (Mark("chunk", "text", "text", "Text"), ""),
    (Mark("chunk", "thinking", "~thinking", "Thinking"), ""),
    (Mark("chunk", "tool_use", "@call +part", "ToolCall, ToolCallDelta"), ""),
    (Mark("chunk", "tool_result", "=result", "ToolResult"), "chunks"),
    (Mark("start", "text", "0", "start", "text"), "start"),
    (Mark("delta", "text", "abc", "delta"), "delta"),
    (Mark("stop", "text", "0", "stop"), "stop"),
    (Mark("completed", "other", "", "completed"), "completed"),
    (Mark("failed", "error", "", "failed"), "failed"),
]
_NAMES = {"thinking": "think", "tool_use": "call", "tool_result": "result"}


def draw(recording: Recording) -> str:
    left = _MARGIN * 2 + max(map(_text_width, recording.names))
    bands: list[list[tuple[float, Column]]] = [[]]
    x = right = left
    for column in recording.columns():
        width = _column_width(column)
        if x + width > _WIDTH and bands[-1]:
            bands.append([])
            x = left
        bands[-1].append((x, column))
        x += width
        right = max(right, x)

    parts, y = [], _MARGIN + _ROW / 2
    for band in bands:
        for x, column in band[::2]:
            box = f'x="{x - _GAP:.0f}" y="{y - _ROW / 2:.0f}" width="{_column_width(column) - _GAP:.0f}"'
            parts.append(f'<rect {box} height="{_ROW * len(column)}" rx="4" fill="#e8ecf0"/>')
        for row, name in enumerate(recording.names):
            parts.append(_text(_MARGIN, y, name, 'font-weight="bold"'))
            parts.append(f'<path d="M{left - _GAP:.0f} {y:.0f}H{right:.0f}" stroke="{GREY}"/>')
            for x, column in band:
                for mark in column[row]:
                    parts.append(_mark(mark, x, y))
                    x += _width(mark) + _GAP
            y += _ROW
        y += _MARGIN
    x = _MARGIN
    for mark, meaning in _KEY:
        parts += [_mark(mark, x, y), _text(x + _width(mark) + _GAP, y, meaning)]
        x += _width(mark) + _text_width(meaning) + (_MARGIN if meaning else 0) + _GAP
    width, height = round(max(right, x) + _MARGIN), round(y + _ROW / 2 + _GAP)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="ui-monospace,Menlo,Consolas,monospace" font-size="11" fill="{_INK}" role="img" '
        f'aria-label="Marble diagram of {text(" | ".join(recording.names))}" style="max-width:100%;height:auto">\n'
        f'<rect width="100%" height="100%" rx="6" fill="{_PAPER}"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _column_width(column: Column) -> float:
    return max(sum(_width(mark) + _GAP for mark in marks) for marks in column) + 2 * _GAP


def _text_width(words: str) -> float:
    return _CHAR * sum(2 if east_asian_width(char) in "WF" else 1 for char in words)


def _label(mark: Mark) -> str:
    if mark.shape == "start":
        return f"[{mark.label} {_NAMES.get(mark.kind, mark.kind)}"
    return f"{mark.label}]" if mark.shape == "stop" else mark.label


def _width(mark: Mark) -> float:
    return _text_width(_label(mark)) + (14 if mark.shape in ("chunk", "failed") else 8)


def _text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 4:.0f}" {more}>{text(words)}</text>' if words else ""


def _mark(mark: Mark, x: float, y: float) -> str:
    colour, width = RED if mark.kind == "error" else COLOURS.get(mark.kind, GREY), _width(mark)
    if mark.shape == "completed":
        shape = f'<path d="M{x + 4:.0f} {y - 11:.0f}v22" stroke="{_INK}" stroke-width="3"/>'
    elif mark.shape == "failed":
        shape = f'<path d="M{x:.0f} {y - 7:.0f}l14 14m0 -14l-14 14" stroke="{RED}" stroke-width="3"/>'
    else:
        radius, strength = (11, 0.08) if mark.shape == "chunk" else (2, 0.5 if mark.shape in ("start", "stop") else 0.2)
        box = f'<rect x="{x:.0f}" y="{y - 11:.0f}" width="{width:.0f}" height="22" rx="{radius}"'
        shape = f'{box} fill="#fff"/>{box} fill="{colour}" fill-opacity="{strength}" stroke="{colour}"/>'
        shape += _text(x + width / 2, y, _label(mark), 'text-anchor="middle"')
    return f"<g><title>{text(mark.hover)}</title>{shape}</g>"
