"""A tool's result as a block. It is text, a JSON value, or parts: strings and files, in order.

A block has only text, so parts travel and are stored as a JSON list, which the block's media type tells from a value.
"""

from typing import Any, TypeGuard

from .._util.json import JsonText, content_text, json_text, loads, without_none
from .chunks import Attachment, ToolResult
from .events import Block
from .files import attachment_from_url, url_of
from .kinds import FILE, TOOL_RESULT, BlockKind

PARTS_TYPE = "application/vnd.essessey.parts+json"
Parts = list[str | Attachment]
_PART_FIELDS = ({"type", "text"}, {"type", "mediaType", "url"}, {"type", "mediaType", "url", "filename"})


def parts_in(content: object) -> Parts | None:
    """None unless the content is a file, or a list that has one. Any other value in that list becomes JSON text."""
    items = content if isinstance(content, list | tuple) else [content]
    if not any(isinstance(item, Attachment) for item in items):
        return None
    return [item if isinstance(item, Attachment) else content_text(item) for item in items]


def joined(parts: Parts) -> str | Parts:
    """As a result's content. Without a file, a list would be taken for a JSON value."""
    return parts_in(parts) or "\n".join(map(str, parts))


def part_value(part: str | Attachment) -> dict[str, Any]:
    """The AI SDK's shape, so that a page can draw it as it does a part of a message."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return without_none(type="file", mediaType=part.media_type, url=url_of(part), filename=part.name or None)


def is_parts_value(value: object) -> TypeGuard[list[dict[str, str]]]:
    """The test is exact, since a tool may well give a list of other things whose type is "file"."""
    return isinstance(value, list) and all(map(_is_part, value)) and any("url" in part for part in value)


def _is_part(value: object) -> bool:
    if not (isinstance(value, dict) and value.keys() in _PART_FIELDS):
        return False
    return value["type"] == ("file" if "url" in value else "text") and all(isinstance(v, str) for v in value.values())


def block_of_result(result: ToolResult, kind: BlockKind = TOOL_RESULT) -> Block:
    parts = parts_in(result.content)
    text = json_text([*map(part_value, parts)]) if parts else content_text(result.content)
    block = Block(0, kind.name, text, result.id, "", bool(result.is_error))
    block.media_type, block.is_json = PARTS_TYPE if parts else "", isinstance(text, JsonText)
    return block


def content_of(block: Block) -> str | Parts:
    """A JSON value is given as a JsonText. Parts that an operator has replaced with other text are that text."""
    if block.media_type == PARTS_TYPE:
        return parse_parts(block.text) or block.text
    return JsonText(block.text) if block.is_json else block.text


def parse_parts(text: str) -> Parts | None:
    try:
        value = loads(text)
    except ValueError:
        return None
    return [*map(_part_from, value)] if is_parts_value(value) else None


def split_by_part(block: Block) -> list[Block]:
    """For showing it: a result that has files as a block for each part, and any other block as it is."""
    if isinstance(content := content_of(block), str):
        return [block]
    return [
        Block(block.index, block.type, part) if isinstance(part, str) else Block(block.index, FILE.name, url_of(part))
        for part in content
    ]


def _part_from(value: dict[str, str]) -> str | Attachment:
    if "text" in value:
        return value["text"]
    try:
        return attachment_from_url(value["url"], value["mediaType"], value.get("filename", ""))
    except ValueError:  # an operator has changed its base64. A model is told that a file with no data is left out.
        return Attachment(value["mediaType"], name=value.get("filename", ""))
