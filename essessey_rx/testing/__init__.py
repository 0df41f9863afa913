"""Marble tests for operators, on virtual time."""

from ._marbles import assert_marbles
from ._sources import cold, hot

__all__ = ["assert_marbles", "cold", "hot"]
