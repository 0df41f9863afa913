"""Files. A file block's text is its URL."""

from typing import ClassVar

from ..chunks import Attachment
from ..events import Block
from .base import BlockKind, Payload


class _File(BlockKind):
    name = short_name = "file"
    colour, operator = "#db2777", "file_block()"
    chunks: ClassVar[dict[type, str]] = {Attachment: "/"}

    def describe(self, block: Block) -> str:
        header, _, content = block.text.partition(",")
        is_inline = header.startswith("data:") and header.endswith(";base64")
        return f"{len(content.rstrip('=')) * 3 // 4:,} bytes" if is_inline else block.text

    def essessey_start(self, block: Block) -> Payload:
        return super().essessey_start(block) | {"media_type": block.media_type}

    def anthropic_start(self, block: Block) -> Payload:
        return self.essessey_start(block) | {"url": block.text}

    def anthropic_delta(self, type: str) -> None:
        """The SDKs drop deltas that they do not know."""

    def vercel_stop(self, block: Block) -> list[Payload]:
        return [{"type": "file", "url": block.text, "mediaType": block.media_type}]

    def whole(self, block: Block) -> Payload:
        return {"name": block.name, "mediaType": block.media_type, "url": block.text}


FILE = _File()
