"""Diagrams, recordings and live displays for Jupyter."""

from .._util.errors import needs_extra
from ._diagram import Diagram, diagram
from ._recording import recording

with needs_extra("notebook"):
    from ._live import live

__all__ = ["Diagram", "diagram", "live", "recording"]
