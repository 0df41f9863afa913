"""The bases for a provider or a dialect of your own."""

from ._formats._base.dialect import Dialect
from ._formats._base.provider import Provider

__all__ = ["Dialect", "Provider"]
