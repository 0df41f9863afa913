"""Calls and results. Those that the provider ran have types of their own, so that no client takes one for its work."""

from typing import ClassVar

from ..._util.json import raw_json
from ..._util.unicode import fix_surrogates
from ..chunks import NOT_RUN, ToolCall, ToolCallDelta, ToolResult, is_runnable
from ..events import Block
from .base import BlockKind, Payload


class _Tool(BlockKind):
    operator = "tool_call()"

    def vercel_call(self, block: Block) -> Payload:
        return {
            "toolCallId": fix_surrogates(block.id),
            **({"providerExecuted": True} if self.provider_executed else {}),
        }


class _Call(_Tool):
    name, short_name, colour, is_call = "tool_use", "call", "#d97706", True
    chunks: ClassVar[dict[type, str]] = {ToolCall: "@", ToolCallDelta: "+"}

    def essessey_start(self, block: Block) -> Payload:
        return {"type": self.name, "id": block.id, "name": block.name, "input": {}}

    def essessey_delta(self, type: str) -> Payload:
        return {"type": "input_json_delta", "partial_json": ""}

    def vercel_start(self, block: Block) -> list[Payload]:
        return [{"type": "tool-input-start", **self.vercel_call(block), "toolName": block.name}]

    def vercel_delta(self, block: Block) -> Payload:
        return {"type": "tool-input-delta", "toolCallId": block.id, "inputTextDelta": ""}

    def vercel_stop(self, block: Block) -> list[Payload]:
        call = {**self.vercel_call(block), "toolName": fix_surrogates(block.name)}
        if is_runnable(block.text, incomplete=block.is_error):
            return [{"type": "tool-input-available", **call, "input": raw_json(block.text)}]
        problem = NOT_RUN if block.is_error else "The arguments are not a whole JSON object."
        return [{"type": "tool-input-error", **call, "input": block.text, "errorText": problem}]

    def ag_ui_start(self, block: Block, own: str, parent: str) -> list[Payload]:
        return [
            {"type": "TOOL_CALL_START", "toolCallId": block.id, "toolCallName": block.name, "parentMessageId": parent}
        ]

    def ag_ui_delta(self, block: Block, own: str) -> Payload:
        return {"type": "TOOL_CALL_ARGS", "toolCallId": block.id, "delta": ""}

    def ag_ui_stop(self, block: Block, own: str) -> list[Payload]:
        return [{"type": "TOOL_CALL_END", "toolCallId": block.id}]


class _Result(_Tool):
    name, short_name, colour, is_result = "tool_result", "result", "#16a34a", True
    chunks: ClassVar[dict[type, str]] = {ToolResult: "="}

    def essessey_start(self, block: Block) -> Payload:
        flags = {flag: True for flag in ("is_error", "is_json") if getattr(block, flag)}
        return {"type": self.name, "tool_use_id": block.id, **flags}

    def essessey_delta(self, type: str) -> Payload:
        return {"type": "json_partial", "text": ""}

    def anthropic_start(self, block: Block) -> Payload:
        return self.essessey_start(block) | {"content": block.text}

    def anthropic_delta(self, type: str) -> None:
        """The SDKs drop a result's deltas."""

    def vercel_stop(self, block: Block) -> list[Payload]:
        if block.is_error:
            return [{"type": "tool-output-error", **self.vercel_call(block), "errorText": block.text}]
        output = raw_json(block.text) if block.is_json else block.text
        return [{"type": "tool-output-available", **self.vercel_call(block), "output": output}]

    def ag_ui_stop(self, block: Block, own: str) -> list[Payload]:
        return [{"type": "TOOL_CALL_RESULT", "messageId": own, "toolCallId": block.id, "content": block.text}]


class _ProviderCall(_Call):
    name, short_name, provider_executed = "server_tool_use", "ran", True
    chunks: ClassVar[dict[type, str]] = {}


class _ProviderResult(_Result):
    name, provider_executed = "server_tool_result", True
    chunks: ClassVar[dict[type, str]] = {}


TOOL_USE, TOOL_RESULT, PROVIDER_CALL, PROVIDER_RESULT = _Call(), _Result(), _ProviderCall(), _ProviderResult()
