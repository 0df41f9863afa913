"""Helpers that know nothing of streams: errors, JSON, Unicode and logging."""
