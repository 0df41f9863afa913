"""`idle_timeout` and `paced`. Both pull their items, so a slow client's time is not counted against the source."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, Never

from aiostream import stream

from .._engine.pipeline import Passing, async_step
from .._util.errors import require_positive


def idle_timeout(seconds: float) -> Passing[Never]:
    """Fail with TimeoutError when the source takes longer than `seconds` over an item."""
    require_positive(seconds=seconds)

    # aiostream's timeout reads each item in a new task, which breaks the source's context variables and timeouts.
    async def with_timeout(items: AsyncIterator[Any]) -> AsyncGenerator[Any, None]:
        while True:
            try:
                async with asyncio.timeout(seconds) as deadline:
                    item = await anext(items)
            except StopAsyncIteration:
                return
            except TimeoutError:
                if not deadline.expired():
                    raise  # the source's own
                raise TimeoutError(f"The source was quiet for {seconds} s. Ask again, or raise idle_timeout.") from None
            yield item

    return Passing(async_step("idle_timeout", with_timeout))


def paced(seconds: float = 0.03) -> Passing[Never]:
    """Leave `seconds` between items, to replay a recording at a human pace."""
    require_positive(seconds=seconds)
    return Passing(async_step("paced", lambda items: stream.spaceout.raw(items, seconds)))
