"""HTML for notebooks. Colours are translucent and text inherits its own, so that any theme shows them."""

import re
from collections.abc import Sequence
from html import escape

from .._util.unicode import fix_surrogates
from .chunks import Approval, Citation, Note, ProviderData, TokenUsage, ToolProgress
from .events import Block, Event
from .files import is_web_url
from .kinds import FILE, GREY, NOTES, RED, THINKING, block_kind, block_label, describe_block
from .notes import describe_note
from .results import split_by_part
from .usage import sum_usage

_MAX_ROWS, _MAX_CARDS, _MAX_CHARACTERS, _MAX_INLINE = 60, 200, 20_000, 4_000_000
# Not SVG or HTML, which can load remote content.
_INLINE = re.compile(r"data:(?:(image)/(?:png|jpeg|gif|webp)|audio/(?:wav|mpeg|mp3|ogg));base64,[A-Za-z0-9+/=]+")
_SMALL = "font-size:85%;"
_PRE = "white-space:pre-wrap;overflow-wrap:anywhere;text-align:left;"
_MONO = "font-family:monospace;"


def escape_text(value: str, limit: int = _MAX_CHARACTERS) -> str:
    """Escapes model text for HTML and SVG. If it is too long, a marker replaces its middle."""
    if len(value) > limit:
        value = f"{value[: limit // 2]} [… {len(value) - limit:,} more characters …] {value[-(limit // 2) :]}"
    # XML allows no control characters, so they are shown by their pictures.
    return escape(fix_surrogates(value)).translate(_CONTROL_PICTURES)


_CONTROL_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"} | {
    0xFFFE: 0xFFFD,
    0xFFFF: 0xFFFD,
}


def container(body: str) -> str:
    # The classes stop MathJax from setting "$...$" in model text as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:72em;line-height:1.45">{body}</div>'


def _box(colour: str, body: str) -> str:
    style = f"flex:1;min-width:0;margin:3px 0;padding:6px 10px;border-left:4px solid {colour};background:{colour}1f"
    return f'<div style="{style}">{body}</div>'


def _code(value: str, style: str = "") -> str:
    reset = "display:block;padding:0;background:none;color:inherit;font:inherit;"
    return f'<code style="{reset}{_PRE}{style}">{value}</code>'


def _details(title: str, body: str) -> str:
    return f'<details><summary style="display:list-item;cursor:pointer">{title}</summary>{body}</details>'


def _linkify(words: str, url: str) -> str:
    """`words` as text. The URL among them is a link if it is on the web; a title never is, as it could disguise one."""
    before, found, after = words.partition(url) if is_web_url(url) and len(url) <= 2000 else (words, "", "")
    attributes = 'target="_blank" rel="noopener noreferrer" style="color:inherit;text-decoration:underline"'
    link = found and f'<a href="{escape_text(url)}" {attributes}>{escape_text(url)}</a>'
    return escape_text(before, 2000) + link + escape_text(after, 2000)


def _file(block: Block) -> str:
    body = _code(_linkify(describe_block(block), block.text))
    if len(block.text) > _MAX_INLINE or not (inline := _INLINE.fullmatch(block.text)):
        return body
    if inline[1]:
        style = "display:block;max-width:100%;max-height:20em"
        return f'<img src="{block.text}" alt="{escape_text(block.name, 200)}" style="{style}">{body}'
    return f'<audio controls style="display:block" src="{block.text}"></audio>{body}'


def _note(note: Note) -> str:
    kind = NOTES[type(note)]
    if isinstance(note, ProviderData):  # long, and seldom meant for reading
        title = _code(f"<b>{kind.name}</b> · {escape_text(str(note.kind), 200)}", f"display:inline;{_SMALL}")
        return _details(title, _code(escape_text(describe_note(note), 2000), _SMALL + _MONO))
    words = _linkify(describe_note(note), note.url if isinstance(note, Citation) else "")
    return _code(f"<b>{kind.name}</b> · {words}", _SMALL)


def _content(block: Block) -> str:
    kind = block_kind(block.type)
    return _file(block) if kind is FILE else _code(escape_text(block.text), "" if kind.is_prose else _MONO)


def _card(block: Block, notes: Sequence[Note]) -> str:
    kind = block_kind(block.type)
    title = _code(f"<b>{block.index}</b> · {escape_text(block_label(block), 200)}", f"display:inline;{_SMALL}")
    body = "".join([*map(_content, split_by_part(block)), *map(_note, notes)])
    return _box(RED if block.is_error else kind.colour, _details(title, body) if kind is THINKING else title + body)


def _rows(parts: Sequence[Block | Note]) -> list[str]:
    """A note that belongs to a block is shown on its card, and a result beside its call."""
    blocks = [part for part in parts if isinstance(part, Block)]
    calls = {block.id: block.index for block in blocks if block_kind(block.type).is_call}
    notes: dict[int | None, list[Note]] = {block.index: [] for block in blocks}
    top_level: list[Block | Note] = []
    for part in parts:
        if isinstance(part, Block) or (owner := _block_index_of(part, calls)) not in notes:
            top_level.append(part)
        else:
            notes[owner].append(part)
    rows: list[str] = []
    row_of_call: dict[str, int] = {}
    for part in top_level:
        if not isinstance(part, Block):
            rows.append(_box(NOTES[type(part)].colour, _note(part)))
        elif block_kind(part.type).is_result and part.id in row_of_call:
            rows[row_of_call.pop(part.id)] += _card(part, notes[part.index])
        else:
            if block_kind(part.type).is_call:
                row_of_call[part.id] = len(rows)
            rows.append(_card(part, notes[part.index]))
    return rows


def _block_index_of(note: Note, calls: dict[str, int]) -> int | None:
    if isinstance(note, ToolProgress | Approval):
        return calls.get(note.id if isinstance(note, ToolProgress) else note.call_id)
    return note.block if isinstance(note, Citation | ProviderData) else None


def _describe_usage(usage: TokenUsage) -> str:
    counts = {
        "input": usage.input_tokens,
        "read from cache": usage.cache_read_tokens,
        "written to cache": usage.cache_write_tokens,
        "reasoning": usage.reasoning_tokens,
        "output": usage.output_tokens,
    }
    known = [f"{count} {name}" for name, count in counts.items() if count is not None]
    return f"{', '.join(known)} tokens{' so far' * usage.partial}" if known else ""


def turn_cards(
    parts: Sequence[Block | Note],
    stop_reason: str | None,
    error: str | None,
    usages: Sequence[TokenUsage],
    names: Sequence[str],
) -> str:
    """`names` are those of the model and the message."""
    rows = _rows(parts[:_MAX_CARDS])
    if len(parts) > _MAX_CARDS:
        rows.append(f"… {len(parts) - _MAX_CARDS:,} more blocks and notes")
    if error is not None or stop_reason or usages:
        facts = " · ".join(filter(None, [error, _describe_usage(sum_usage(usages)), *names]))
        state = "error" if error is not None else stop_reason or "so far"
        body = _code(f"<b>{escape_text(state)}</b>{' · ' * bool(facts)}{escape_text(facts)}")
        for number, usage in enumerate(usages[:_MAX_ROWS] if len(usages) > 1 else (), 1):
            line = " · ".join(filter(None, [f"response {number}", _describe_usage(usage), usage.model]))
            body += _code(escape_text(line), _SMALL)
        rows.append(_box(GREY if error is None else RED, body))
    return container("".join(f'<div style="display:flex;gap:6px">{row}</div>' for row in rows) or "No blocks.")


def event_table(events: Sequence[Event]) -> str:
    half = _MAX_ROWS // 2
    shown = [*range(half), None, *range(len(events) - half, len(events))] if len(events) > _MAX_ROWS else None
    rows = []
    for number in shown or range(len(events)):
        if number is None:
            cells = ["…", f"{len(events) - _MAX_ROWS:,} more", ""]
        else:
            cells = [str(number), events[number].event, events[number].data.decode(errors="replace")]
        styles = ["white-space:nowrap;", "white-space:nowrap;", ""]
        rows.append(
            "".join(f"<td>{_code(escape_text(c, 400), _MONO + s)}</td>" for c, s in zip(cells, styles, strict=True))
        )
    return container(f"<b>{len(events):,} events</b><table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>")


def operator_chain(names: Sequence[str]) -> str:
    style = f"padding:2px 8px;border:1px solid {GREY};border-radius:10px;line-height:2;white-space:nowrap;{_MONO}"
    return container(" | ".join(f'<span style="{style}">{escape_text(name)}</span>' for name in names))


def captioned(caption: str, body: str) -> str:
    return f"<div><b>{escape_text(caption)}</b>{body}</div>"
