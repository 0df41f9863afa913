"""A Turn as text for a terminal."""

import sys
from textwrap import indent

from .._events import label
from .._turn import Turn

# Model text must not steer the terminal.
_ESCAPES = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if chr(code) not in "\t\n"}


def printable(text: str) -> str:
    return text.translate(_ESCAPES)


def print_turn(turn: Turn) -> None:
    lines = []
    for block in turn.blocks:
        lines += [f"[{block.index}] {label(block)}", indent(block.text, "    ")]
    if turn.error is not None:
        lines.append(f"error: {turn.error}")
    elif turn.stop_reason:
        lines.append(f"{turn.stop_reason}, {turn.output_tokens} output tokens")
    sys.stdout.buffer.write(printable("\n".join(lines) + "\n").encode(errors="replace"))
    sys.stdout.buffer.flush()
