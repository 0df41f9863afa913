"""A history as the messages that `useChat` holds, for a page that is loaded anew."""

import re
from typing import Any

from ..._model.chunks import Approval
from ..._model.conversation import User, start_of_answer
from ..._model.events import MessageStart
from ..._model.kinds import block_kind
from ..._model.results import part_value
from ..._model.turn import Turn
from ..._util.json import copy_json, without_none
from .._base.history import NO_RESULT, History, as_turn
from .._base.message_ids import MessageIds
from .._base.messages import Message
from .._base.replay import replay
from .._base.tools import declaration
from .write_stream import PROSE_PARTS, VercelDialect

TOOL_NAME = re.compile(r".+")


def write_messages(history: History) -> list[Message]:
    messages: list[Message] = []
    items = [item if isinstance(item, User) else as_turn(item) for item in history]
    ids = MessageIds(items)
    client: _ClientState | None = None
    for position, item in enumerate(items):
        if isinstance(item, User):
            messages.append({"id": ids.take(item, position), "role": "user", "parts": [*map(part_value, item.parts)]})
            if client:
                client.pass_over()
            client = None
            continue
        if client and client.is_continued_by(item):
            start = MessageStart(messages[-1]["id"])
        else:
            messages.append({"id": ids.take(item, position), "role": "assistant", "parts": []})
            client, start = _ClientState(messages[-1]), start_of_answer(None, messages[-1]["id"])
        for payload in replay(item, VercelDialect(), start):
            client.apply(payload)
    return copy_json(messages)


def write_tools(tools: list[Message]) -> list[Message]:
    """As the client would post them."""
    return [tool | declaration(tool) for tool in tools]


class _ClientState:
    """Builds messages from a stream's payloads, as the client does."""

    def __init__(self, message: Message) -> None:
        self._message, self._parts = message, message["parts"]
        self._prose: Message = {}
        self._by_id: dict[object, Message] = {}

    def is_continued_by(self, turn: Turn) -> bool:
        """A result can only be in the message of its call."""
        if turn.id in ("", self._message["id"]):
            return True
        calls = {block.id for block in turn.blocks if block_kind(block.type).is_call}
        return any(block.id in self._by_id and block.id not in calls for block in turn.blocks)

    def pass_over(self) -> None:
        """The user has gone on. The client would keep posting an answered approval that has no result."""
        for part in self._parts:
            if part.get("state") == "approval-responded":
                part.update(state="output-error", errorText=NO_RESULT)
                if not part["approval"]["approved"]:
                    del part["approval"]  # its schema has no error for a denied call

    def apply(self, payload: Any) -> None:
        if isinstance(payload, Approval):
            answer = without_none(id=payload.id, approved=payload.approved, reason=payload.reason or None)
            state = "approval-requested" if payload.approved is None else "approval-responded"
            self._by_id.get(payload.call_id, {}).update(state=state, approval=answer)
            return
        type = payload["type"]
        kind, _, phase = type.partition("-")
        if kind in PROSE_PARTS.values():
            self._apply_to_prose(kind, phase, payload)
        elif kind == "tool":
            self._apply_to_tool(phase, payload)
        elif type == "start-step":
            self._parts.append({"type": "step-start"})
        elif kind == "data" and "id" in payload and (type, payload["id"]) in self._by_id:
            self._by_id[type, payload["id"]].update(payload)
        elif kind in ("data", "source", "file"):
            self._parts.append(self._by_id.setdefault((type, payload["id"]), payload) if "id" in payload else payload)
        elif "messageMetadata" in payload:
            self._message.setdefault("metadata", {}).update(payload["messageMetadata"])

    def _apply_to_prose(self, kind: str, phase: str, payload: Message) -> None:
        if phase == "start":
            self._prose = {"type": kind, "text": "", "state": "done"}
            self._parts.append(self._prose)
        self._prose["text"] += payload.get("delta", "")
        self._prose.update(without_none(providerMetadata=payload.get("providerMetadata")))

    def _apply_to_tool(self, phase: str, payload: Message) -> None:
        id = payload["toolCallId"]
        if phase == "input-start":
            self._by_id[id] = {"type": f"tool-{payload['toolName']}", "toolCallId": id}
            self._parts.append(self._by_id[id])
        part, metadata = self._by_id.get(id, {}), payload.get("providerMetadata")
        part.update({name: payload[name] for name in ("providerExecuted", "output", "errorText") if name in payload})
        if phase == "input-available":
            part.update(without_none(state=phase, input=payload["input"], callProviderMetadata=metadata))
        elif phase == "input-error":
            part.update(without_none(state="output-error", rawInput=payload["input"], resultProviderMetadata=metadata))
        elif phase.startswith("output"):
            part.update(without_none(state=phase, resultProviderMetadata=metadata))
