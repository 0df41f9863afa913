"""A history as the messages that an AG-UI client holds, for a page that is loaded anew."""

import re
from typing import Any

from ..._model.chunks import Approval
from ..._model.conversation import User
from ..._model.events import MessageStart
from ..._model.kinds import LIBRARY_KEY
from ..._rules.calls import UniqueIds
from ..._util.json import copy_json
from .._base.history import History, as_turn
from .._base.message_ids import MessageIds
from .._base.messages import Message
from .._base.replay import replay
from .._base.tools import declaration
from .parts import write_part
from .write_stream import AgUiDialect

TOOL_NAME = re.compile(r".+")


def write_messages(history: History) -> list[Message]:
    items = [item if isinstance(item, User) else as_turn(item) for item in history]
    client, ids = _ClientState(), MessageIds(items)
    for position, item in enumerate(items):
        if isinstance(item, User):
            is_text = len(item.parts) == 1 and isinstance(item.parts[0], str)
            content = item.text if is_text else [*map(write_part, item.parts)]
            client.add_user({"id": ids.take(item, position), "role": "user", "content": content})
        else:
            for payload in replay(item, AgUiDialect(), MessageStart(ids.take(item, position))):
                client.apply(payload)
    messages = [message for group in client.groups.values() for message in group]
    taken = UniqueIds(message["id"] for message in messages if message["role"] == "user")
    for message in messages:
        if message["role"] != "user":  # its id is made from its turn's, so it may still be a user's
            message["id"] = taken.take(message["id"])
    return copy_json(messages)


def write_tools(tools: list[Message]) -> list[Message]:
    """As the client would post them."""
    return [tool | declaration(tool) for tool in tools]


class _ClientState:
    """Builds messages from a stream's payloads, as the client does."""

    def __init__(self) -> None:
        self.groups: dict[object, list[Message]] = {}  # each message, followed by the results of its calls
        self._calls: dict[str, tuple[Message, str]] = {}  # those with no result, each with its message's id
        self._interrupted: set[str] = set()  # the ids of the calls whose approval waits

    def add_user(self, message: Message) -> None:
        self.groups[len(self.groups)] = [message]
        for id in self._interrupted.copy():
            self._end_interrupt(id)

    def _end_interrupt(self, call_id: str) -> None:
        """A page would restore it, and the client sends nothing more until it is answered."""
        if call_id in self._interrupted:
            self._interrupted.remove(call_id)
            self._calls[call_id][0].get("metadata", {}).pop("interrupt", None)

    def _message(self, id: str, role: str) -> Message:
        return self.groups.setdefault(id, [{"id": id, "role": role}])[0]

    def apply(self, payload: Any) -> None:
        if isinstance(payload, Approval):
            if payload.approved is not None:
                self._end_interrupt(payload.call_id)
            return
        type = payload["type"]
        if type.startswith(("TEXT_MESSAGE", "REASONING_MESSAGE")):
            target = self._message(payload["messageId"], "assistant" if type.startswith("TEXT") else "reasoning")
            target["content"] = target.get("content", "") + payload.get("delta", "")
        elif type == "TOOL_CALL_START":
            function = {"name": payload["toolCallName"], "arguments": ""}
            target = {"id": payload["toolCallId"], "type": "function", "function": function}
            self._message(payload["parentMessageId"], "assistant").setdefault("toolCalls", []).append(target)
            self._calls[target["id"]] = target, payload["parentMessageId"]
        elif type in ("TOOL_CALL_ARGS", "TOOL_CALL_END"):
            target = self._calls[payload["toolCallId"]][0]
            target["function"]["arguments"] += payload.get("delta", "")
        elif type == "TOOL_CALL_RESULT" and payload["toolCallId"] in self._calls:
            target = {
                "id": payload["messageId"],
                "role": "tool",
                **{name: payload[name] for name in ("toolCallId", "content")},
            }
            _, parent = self._calls[payload["toolCallId"]]
            self._end_interrupt(payload["toolCallId"])
            if not payload.get("metadata", {}).get(LIBRARY_KEY, {}).get("isRunning"):
                del self._calls[payload["toolCallId"]]
            self.groups[parent].append(target)
        else:
            # The client keeps these beside its messages, so a page that is loaded anew has to take them from there.
            for interrupt in payload.get("outcome", {}).get("interrupts", ()) if type == "RUN_FINISHED" else ():
                if interrupt["toolCallId"] in self._calls:
                    self._calls[interrupt["toolCallId"]][0].setdefault("metadata", {})["interrupt"] = interrupt
                    self._interrupted.add(interrupt["toolCallId"])
            return
        if "metadata" in payload:
            target["metadata"] = target.get("metadata", {}) | payload["metadata"]
