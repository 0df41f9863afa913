"""Cuts bytes into frames, with no I/O: SSE, AWS event streams and JSON values."""
