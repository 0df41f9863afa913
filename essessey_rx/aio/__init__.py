"""The agent loop and timing. This is the only part that imports aiostream, which is GPL-3.0-or-later."""

from .._conversation import Round
from ._rounds import tool_rounds
from ._timing import idle_timeout, paced
from ._tool import Tool

__all__ = ["Round", "Tool", "idle_timeout", "paced", "tool_rounds"]
