"""A Turn as text for a terminal."""

import sys
from textwrap import indent

from .._model.chunks import ProviderData
from .._model.events import Block
from .._model.kinds import NOTES, block_label, describe_block
from .._model.notes import describe_note
from .._model.results import split_by_part
from .._model.turn import Turn

# Control characters are shown as escapes, so that a model's text cannot send commands to the terminal.
_ESCAPES = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if chr(code) not in "\t\n"}


def printable(text: str) -> str:
    return text.translate(_ESCAPES)


def print_turn(turn: Turn) -> None:
    lines = []
    for part in turn.parts:
        if isinstance(part, Block):
            lines.append(f"[{part.index}] {block_label(part)}")
            lines += [indent(describe_block(each), "    ") for each in split_by_part(part)]
        elif not isinstance(part, ProviderData):  # that is meant for the provider, and not for people
            lines.append(f"{NOTES[type(part)].name}: {' '.join(describe_note(part).split())}")
    if turn.error is not None:
        lines.append(f"error: {turn.error}")
    elif turn.stop_reason:
        lines.append(f"{turn.stop_reason}, {turn.output_tokens} output tokens")
    sys.stdout.buffer.write(printable("\n".join(lines) + "\n").encode(errors="replace"))
    sys.stdout.buffer.flush()
