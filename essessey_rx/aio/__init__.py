"""Async parts: the tool-calling loop, timeouts and pacing, and ways to combine several sources.

Only this package imports aiostream, which is GPL-3.0-or-later.
"""

from .._model.conversation import Round
from ._fallback import fallback, race
from ._merge import merge_chunks
from ._rounds import tool_rounds
from ._timing import idle_timeout, paced
from ._tool import Tool

__all__ = ["Round", "Tool", "fallback", "idle_timeout", "merge_chunks", "paced", "race", "tool_rounds"]
