"""HTML for notebooks. Colours are translucent and text inherits its own, so that any theme shows them."""

from collections.abc import Sequence
from html import escape

from ._events import Block, Event
from ._kinds import label
from ._unicode import mend

COLOURS = {"text": "#3b82f6", "thinking": "#a855f7", "tool_use": "#d97706", "tool_result": "#16a34a"}
RED, GREY = "#ef4444", "#8b949e"
_MOST_ROWS, _MOST_CARDS, _MOST_CHARACTERS = 60, 200, 20_000
_PRE = "white-space:pre-wrap;overflow-wrap:anywhere;text-align:left;"
_MONO = "font-family:monospace;"


def text(value: str, most: int = _MOST_CHARACTERS) -> str:
    """Model text as markup that stays text. A long one loses its middle, and says so."""
    if len(value) > most:
        value = f"{value[: most // 2]} [… {len(value) - most:,} more characters …] {value[-(most // 2) :]}"
    # XML allows no control characters, so they are shown by their pictures.
    return escape(mend(value)).translate(_PICTURES)


_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"} | {0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD}


def root(body: str) -> str:
    # The classes stop MathJax from setting "$...$" in model text as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:72em;line-height:1.45">{body}</div>'


def _box(colour: str, body: str) -> str:
    style = f"flex:1;min-width:0;margin:3px 0;padding:6px 10px;border-left:4px solid {colour};background:{colour}1f"
    return f'<div style="{style}">{body}</div>'


def _code(value: str, style: str = "") -> str:
    reset = "display:block;padding:0;background:none;color:inherit;font:inherit;"
    return f'<code style="{reset}{_PRE}{style}">{value}</code>'


def _card(block: Block) -> str:
    title = _code(f"<b>{block.index}</b> · {text(label(block), 200)}", "display:inline;font-size:85%;")
    body = _code(text(block.text), _MONO if block.id else "")
    if block.type == "thinking":
        summary = f'<summary style="display:list-item;cursor:pointer">{title}</summary>'
        title, body = "", f"<details>{summary}{body}</details>"
    return _box(RED if block.is_error else COLOURS.get(block.type, GREY), title + body)


def cards(blocks: Sequence[Block], stop_reason: str | None, output_tokens: int, error: str | None) -> str:
    rows: list[str] = []
    row_of_call: dict[str, int] = {}
    for block in blocks[:_MOST_CARDS]:
        if block.type == "tool_result" and block.id in row_of_call:
            rows[row_of_call.pop(block.id)] += _card(block)
            continue
        if block.type == "tool_use":
            row_of_call[block.id] = len(rows)
        rows.append(_card(block))
    if len(blocks) > _MOST_CARDS:
        rows.append(f"… {len(blocks) - _MOST_CARDS:,} more blocks")
    if error is not None:
        rows.append(_box(RED, _code(f"<b>error</b> · {text(error)}")))
    elif stop_reason:
        rows.append(_box(GREY, _code(f"<b>{text(stop_reason)}</b> · {output_tokens} output tokens")))
    return root("".join(f'<div style="display:flex;gap:6px">{row}</div>' for row in rows) or "No blocks.")


def event_table(events: Sequence[Event]) -> str:
    half = _MOST_ROWS // 2
    shown = [*range(half), None, *range(len(events) - half, len(events))] if len(events) > _MOST_ROWS else None
    rows = []
    for number in shown or range(len(events)):
        if number is None:
            cells = ["…", f"{len(events) - _MOST_ROWS:,} more", ""]
        else:
            cells = [str(number), events[number].event, events[number].data.decode(errors="replace")]
        styles = ["white-space:nowrap;", "white-space:nowrap;", ""]
        rows.append("".join(f"<td>{_code(text(c, 400), _MONO + s)}</td>" for c, s in zip(cells, styles, strict=True)))
    return root(f"<b>{len(events):,} events</b><table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>")


def chain(names: Sequence[str]) -> str:
    style = f"padding:2px 8px;border:1px solid {GREY};border-radius:10px;line-height:2;white-space:nowrap;{_MONO}"
    return root(" | ".join(f'<span style="{style}">{text(name)}</span>' for name in names))


def captioned(caption: str, body: str) -> str:
    return f"<div><b>{text(caption)}</b>{body}</div>"
