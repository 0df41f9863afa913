"""The ids of the messages that a page loads. A client replaces a message whose id comes again."""

from ..._model.conversation import User
from ..._model.turn import Turn
from ..._rules.calls import UniqueIds


class MessageIds:
    def __init__(self, history: list[User | Turn]) -> None:
        self._made_up, self._given = UniqueIds(item.id for item in history), UniqueIds()

    def take(self, item: User | Turn, position: int) -> str:
        role = "user" if isinstance(item, User) else "assistant"
        return self._given.take(item.id or self._made_up.take(f"{role}-{position}"))
