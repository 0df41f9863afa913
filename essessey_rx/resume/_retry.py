"""Repeats a call to a store until it succeeds or its time is up."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from .._sending.store_errors import ResumeGapError, StoreError

T = TypeVar("T")
RETRY_DELAY = 0.1  # seconds


class RetryableStoreError(Exception):
    """A call failed, and is safe to repeat. Unless it is of a subclass, the store gave no answer."""


class StoreRefusedError(RetryableStoreError):
    """The store answered with an error, such as a wrong password or no memory left."""


class EventsMissingError(RetryableStoreError):
    """The store lacks events that it once had, as after a failover. The producer may yet send them again."""


async def retry(timeout: float, call: Callable[..., Awaitable[T]], *args: Any, retry_refusals: bool = True) -> T:
    """Await `call(*args)`, repeating it for up to `timeout` seconds. The last failure is raised as a public error.

    A stream that is under way waits for a refusal to pass. A new request should fail at once, and so passes
    `retry_refusals=False`.
    """
    deadline = monotonic() + timeout
    try:
        return await call(*args)  # a store's own calls give up well within the timeout, so this needs no timer
    except RetryableStoreError as error:
        last_error = error
    with suppress(TimeoutError):
        async with asyncio.timeout(deadline - monotonic()):
            while retry_refusals or not isinstance(last_error, StoreRefusedError):
                await asyncio.sleep(RETRY_DELAY)
                try:
                    return await call(*args)
                except RetryableStoreError as error:
                    last_error = error
    if isinstance(last_error, EventsMissingError):
        raise ResumeGapError(str(last_error))
    if isinstance(last_error, StoreRefusedError):
        raise StoreError(str(last_error)) from last_error.__cause__
    raise StoreError(f"The store did not answer for {timeout} s. {last_error}") from last_error.__cause__
