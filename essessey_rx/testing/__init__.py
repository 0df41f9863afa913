"""Marble tests for operators, on virtual time."""

from ._marbles import assert_marbles

__all__ = ["assert_marbles"]
