"""`useChat` empties a message when it resumes its stream. So a stored stream that continues one begins with a recap.

The reader that posted still has those parts, and is not given the recap.
"""

from collections.abc import Iterator

from ..._model.conversation import continued_turns
from ..._model.events import RECAP, MessageStart
from ..._model.kinds import LIBRARY_KEY
from ..._util.json import json_text, without_none
from .._base.messages import Message
from .._base.payloads import Payload
from .write_request import write_messages
from .write_stream import PROSE_PARTS, VercelDialect


class RecappingDialect(VercelDialect):
    def send_start(self, event: MessageStart) -> None:
        super().send_start(event)
        for message in write_messages(continued_turns(event))[-1:]:
            for payload in _payloads(message):
                self.send(payload, RECAP)


def _payloads(message: Message) -> Iterator[Payload]:
    if "metadata" in message:
        yield {"type": "message-metadata", "messageMetadata": message["metadata"]}
    for part in message["parts"]:
        if (type := part["type"]) in PROSE_PARTS.values():
            yield {"type": f"{type}-start", "id": RECAP}
            yield {"type": f"{type}-delta", "id": RECAP, "delta": part["text"]}
            yield without_none(type=f"{type}-end", id=RECAP, providerMetadata=part.get("providerMetadata"))
        elif type.startswith("tool-"):
            yield from _tool_payloads(part)
        else:
            yield {"type": "start-step"} if type == "step-start" else part


def _tool_payloads(part: Message) -> Iterator[Payload]:
    state, approval = part.get("state", ""), part.get("approval", {})
    call = without_none(toolCallId=part["toolCallId"], providerExecuted=part.get("providerExecuted"))
    named = call | {"toolName": part["type"].removeprefix("tool-")}
    # No payload can give the client back the user's own answer.
    kept = part.get("callProviderMetadata", {}).get(LIBRARY_KEY, {}) | without_none(reason=approval.get("reason"))
    yield {"type": "tool-input-start", **named, **({"providerMetadata": {LIBRARY_KEY: kept}} if kept else {})}
    if "input" not in part:
        yield {"type": "tool-input-error", **named, "input": part.get("rawInput", ""), "errorText": ""}
    elif state.startswith("output"):  # not as available, or the page would run its own tool again
        yield {"type": "tool-input-delta", "toolCallId": part["toolCallId"], "inputTextDelta": json_text(part["input"])}
    else:
        yield {"type": "tool-input-available", **named, "input": part["input"]}
    if approval and not approval.get("approved"):
        yield {"type": "tool-approval-request", "toolCallId": part["toolCallId"], "approvalId": approval["id"]}
    if state.startswith("output"):
        result: Payload = {name: part[name] for name in ("output", "errorText") if name in part}
        metadata = without_none(providerMetadata=part.get("resultProviderMetadata"))
        yield {"type": f"tool-{state}", **call, **result, **metadata}
