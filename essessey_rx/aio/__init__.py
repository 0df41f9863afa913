"""The agent loop and timing. This is the only part that imports aiostream, which is GPL-3.0-or-later."""

from ._rounds import Round, tool_rounds
from ._timing import idle_timeout, paced

__all__ = ["Round", "idle_timeout", "paced", "tool_rounds"]
