"""Logging. Nothing here is ever given content, nor an exception's text, which may quote content."""

import logging
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog

_NAME = "essessey_rx"


def debug_method(logger: Any) -> Callable[..., object] | None:
    """The call that logs at DEBUG, or None when nobody would see the line."""
    if logger is None:
        if not structlog.is_configured():
            return None
        logger = structlog.get_logger(_NAME)
    if isinstance(logger, logging.Logger):
        logger = structlog.wrap_logger(logger)
    logger = logger.bind()
    # Asked of the class, since a generic wrapper turns every unknown attribute into a log method.
    with suppress(AttributeError):
        if not type(logger).is_enabled_for(logger, logging.DEBUG):
            return None
    debug: Callable[..., object] = logger.debug
    return debug


def log_failure(what: str, error: BaseException, logger: Any = None, *, recovered: bool = False) -> None:
    frames = traceback.extract_tb(error.__traceback__)
    kind, location = type(error).__name__, f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "unknown"
    level = "warning" if recovered else "error"
    if logger is None and structlog.is_configured():
        logger = structlog.get_logger(_NAME)
    if logger is None or isinstance(logger, logging.Logger):
        getattr(logger or logging.getLogger(_NAME), level)("%s: %s at %s", what, kind, location)
    else:
        getattr(logger, level)(what, error_type=kind, raised_at=location)


def log_warning(text: str) -> None:
    (structlog.get_logger(_NAME) if structlog.is_configured() else logging.getLogger(_NAME)).warning(text)
