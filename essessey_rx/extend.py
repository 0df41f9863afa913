"""The bases for a provider or a dialect of your own."""

from ._dialects import Dialect
from ._providers.base import Provider

__all__ = ["Dialect", "Provider"]
