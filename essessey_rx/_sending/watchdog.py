"""A timer for a deadline that every event moves, such as a keep-alive or a heartbeat."""

import asyncio
from collections.abc import Callable


class Watchdog:
    """Within its `with` block, calls `on_expired` whenever it finds that `seconds_left()` has run out.

    It asks at the deadline that it last saw, and at least every `max_interval` seconds. So an event only has to
    note the time, which is far cheaper than to cancel a timer and set another.
    """

    def __init__(
        self, seconds_left: Callable[[], float], on_expired: Callable[[], object], max_interval: float
    ) -> None:
        self._seconds_left = seconds_left
        self._on_expired = on_expired
        self._max_interval = max_interval

    def __enter__(self) -> None:
        self._check_after(self._seconds_left())

    def __exit__(self, *exc_info: object) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        seconds_left = self._seconds_left()
        if seconds_left <= 0:
            self._on_expired()
            seconds_left = self._max_interval
        self._check_after(seconds_left)

    def _check_after(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(min(seconds, self._max_interval), self._check)
