"""A stored Turn is what the client was shown. If operators changed it, it also has what the model said and was told.

That original is a few small Turns, each in a ProviderData, so that one which grows by a round adds one part.

A run that ends early also has each tool that ran added to its Turn. Those blocks may be marked as unseen by the client.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from .._model.chunks import INTERRUPTED, ORIGINAL, UNSEEN, ProviderData, ToolResult
from .._model.events import Block
from .._model.kinds import TOOL_RESULT, TOOL_USE
from .._model.results import block_of_result
from .._model.turn import Part, Turn, answered_call_ids

_NOT_SHOWN = "The answer ended before this result was shown."


def attach_original(shown: Turn, pieces: list[Turn]) -> None:
    calls = {block.id for piece in pieces for block in piece.blocks if block.type == TOOL_USE.name}
    if not calls >= {call.id for call in shown.tool_calls}:
        return  # an operator has made or renamed a call, and the client's result for it would be lost
    answered = {id for piece in pieces for id in answered_call_ids(piece)}
    late = [block for block in shown.blocks if block.type == TOOL_RESULT.name and block.id not in answered]
    pieces = pieces + [_with_its_data(block, shown) for block in late]
    if _content([shown]) != _content(pieces):
        shown.parts = [*shown.parts, *(ProviderData(ORIGINAL, piece.to_dict()) for piece in pieces)]


def with_originals(history: Iterable[Any]) -> list[Any]:
    """The history as a provider is to get it."""
    items: list[Any] = []
    for item in history:
        pieces = [data.data for data in item.provider_data if data.kind == ORIGINAL] if isinstance(item, Turn) else []
        items += map(Turn.from_dict, pieces) if pieces else [item]
    return items


def mark_unseen(turn: Turn, seen: list[Block]) -> None:
    texts = {block.index: block.text for block in seen}
    unseen = [block for block in turn.blocks if block.text not in (texts.get(block.index), INTERRUPTED)]
    turn.parts = [*turn.parts, *(ProviderData(UNSEEN, None, block=block.index) for block in unseen)]


def as_shown(turn: Turn) -> Turn:
    """Without its unseen calls. A call that the client has seen keeps a result, or it would seem to wait."""
    if not (unseen := {data.block for data in turn.provider_data if data.kind == UNSEEN}):
        return turn
    hidden_ids = {block.id for block in turn.blocks if block.index in unseen and block.type == TOOL_USE.name}
    parts: list[Part] = []
    for part in turn.parts:
        if not isinstance(part, Block):
            parts.append(part)
        elif part.id not in hidden_ids:
            parts.append(replace(part, text=_NOT_SHOWN, is_json=False, media_type="") if part.index in unseen else part)
    return replace(turn, parts=parts)  # type: ignore[call-arg]  # mypy reads the fields, and not our __init__


def piece_of_result(result: ToolResult) -> Turn:
    return Turn(parts=[block_of_result(result), *([replace(result.native, block=0)] if result.native else [])])


def _with_its_data(block: Block, turn: Turn) -> Turn:
    return Turn(parts=[block, *(data for data in turn.provider_data if data.block == block.index)])


def _content(turns: list[Turn]) -> tuple[list[Block], list[ProviderData]]:
    blocks = [replace(block, index=0) for turn in turns for block in turn.blocks]
    return blocks, [data for turn in turns for data in turn.provider_data]
