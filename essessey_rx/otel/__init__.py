"""Spans and metrics, by OpenTelemetry's conventions for generative AI. No content or exception text is recorded.

`_traced` decides for each run what its source is, and `_stages` follows that run. An `_operation` is one span. The
metrics, and the providers that get them, are in `_instruments`.
"""

from .._util.errors import needs_extra

with needs_extra("otel"):
    from ._traced import traced

__all__ = ["traced"]
