"""Keeps a task's cancellation from being lost in another library's code."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar, cast

T = TypeVar("T")


async def propagate_cancel(call: Awaitable[T]) -> T:
    """Await a call that may swallow a CancelledError. nats-py's do, as does asyncio.wait_for on Python 3.11."""
    task = cast("asyncio.Task[Any]", asyncio.current_task())
    cancel_requests = task.cancelling()
    try:
        return await call
    finally:
        if task.cancelling() > cancel_requests:
            raise asyncio.CancelledError
