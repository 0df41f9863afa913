"""Text and thinking."""

from typing import ClassVar

from ..chunks import Text, Thinking
from ..events import Block
from .base import BlockKind, Payload


class _Text(BlockKind):
    name = short_name = vercel_part = "text"
    colour, operator, is_prose = "#3b82f6", "text_block()", True
    chunks: ClassVar[dict[type, str]] = {Text: ""}

    def essessey_start(self, block: Block) -> Payload:
        return {"type": self.name}

    def anthropic_start(self, block: Block) -> Payload:
        return {"type": "text", "text": ""}

    def vercel_start(self, block: Block) -> list[Payload]:
        return [{"type": f"{self.vercel_part}-start", "id": str(block.index)}]

    def vercel_delta(self, block: Block) -> Payload:
        return {"type": f"{self.vercel_part}-delta", "id": str(block.index), "delta": ""}

    def vercel_stop(self, block: Block) -> list[Payload]:
        return [{"type": f"{self.vercel_part}-end", "id": str(block.index)}]

    def ag_ui_start(self, block: Block, own: str, parent: str) -> list[Payload]:
        return [{"type": "TEXT_MESSAGE_START", "messageId": own, "role": "assistant"}]

    def ag_ui_delta(self, block: Block, own: str) -> Payload:
        return {"type": "TEXT_MESSAGE_CONTENT", "messageId": own, "delta": ""}

    def ag_ui_stop(self, block: Block, own: str) -> list[Payload]:
        return [{"type": "TEXT_MESSAGE_END", "messageId": own}]

    def openai_chat_delta(self) -> Payload:
        return {"content": ""}


class _Thinking(_Text):
    name, short_name, vercel_part = "thinking", "think", "reasoning"
    colour, operator = "#a855f7", "thinking_block()"
    chunks: ClassVar[dict[type, str]] = {Thinking: "~"}

    def anthropic_start(self, block: Block) -> Payload:
        return {"type": "thinking", "thinking": "", "signature": ""}

    def anthropic_delta(self, type: str) -> Payload:
        return {"type": "thinking_delta", "thinking": ""}

    def ag_ui_start(self, block: Block, own: str, parent: str) -> list[Payload]:
        return [
            {"type": "REASONING_START", "messageId": own},
            {"type": "REASONING_MESSAGE_START", "messageId": own, "role": "reasoning"},
        ]

    def ag_ui_delta(self, block: Block, own: str) -> Payload:
        return {"type": "REASONING_MESSAGE_CONTENT", "messageId": own, "delta": ""}

    def ag_ui_stop(self, block: Block, own: str) -> list[Payload]:
        return [{"type": "REASONING_MESSAGE_END", "messageId": own}, {"type": "REASONING_END", "messageId": own}]

    def openai_chat_delta(self) -> Payload:
        return {"reasoning_content": ""}


TEXT, THINKING = _Text(), _Thinking()
