"""Who in this process is subscribed to each of a store's channels."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from ._store import Page, Subscriber


class Subscribers:
    def __init__(self) -> None:
        self.by_channel: dict[Hashable, list[Subscriber]] = {}  # only channels that have any

    @contextmanager
    def subscribe(self, channel: Hashable, subscriber: Subscriber) -> Iterator[None]:
        subscribers = self.by_channel.setdefault(channel, [])
        subscribers.append(subscriber)
        try:
            yield
        finally:
            subscribers.remove(subscriber)
            if not subscribers:
                del self.by_channel[channel]

    def notify(self, channel: Hashable, page: Page | None) -> None:
        for subscriber in self.by_channel.get(channel, ()):
            subscriber(page)
