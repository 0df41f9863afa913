"""Async parts: the tool-calling loop, structured answers, timeouts and pacing, recovery, and several sources.

Only this package imports aiostream, which is GPL-3.0-or-later.
"""

from .._model.conversation import Round
from .._model.tool import Tool
from .._operators.partial_object import partial_object
from ._fallback import fallback, race
from ._merge import merge_chunks
from ._recover import recover
from ._retry import transient
from ._rounds import tool_rounds
from ._timing import idle_timeout, paced

__all__ = [
    "Round",
    "Tool",
    "fallback",
    "idle_timeout",
    "merge_chunks",
    "paced",
    "partial_object",
    "race",
    "recover",
    "tool_rounds",
    "transient",
]
