"""A history as the `messages`, and tools as the `tools`, of Anthropic's Messages API."""

import re

from ..._model.chunks import SIGNATURE, WHOLE_BLOCK, Attachment, ProviderData, ToolResult
from ..._model.files import base64_text, is_web_url
from ..._model.kinds import TEXT, THINKING
from ..._util.json import copy_json, without_none
from .._base.attachments import file_as_text, media_type_of
from .._base.history import History, group_by_user_message
from .._base.messages import Message, append_content, trim_last_answer
from .._base.reply import Call, Piece, Reply, text_of_result
from .._base.tools import declaration

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp", "image/*")
_THINKING_TYPES = ("thinking", "redacted_thinking")
_SENT_BACK_WHOLE = ("redacted_thinking", "fallback", "mcp_tool_listing")


def write_messages(history: History) -> list[Message]:
    messages: list[Message] = []
    started: set[str] = set()
    groups = group_by_user_message(
        history, "anthropic", claims_untagged=_is_signed_thinking, takes_file_in_result=lambda call, file: True
    )
    for replies, user in groups:
        contents = [_assistant_blocks(reply) for reply in replies]
        answered = {block.get("tool_use_id") for blocks in contents for block in blocks}
        running: set[str] = set()
        for reply, blocks in zip(replies, contents, strict=True):
            blocks = [b for b in blocks if not (user and _is_server_call(b) and b["id"] not in answered)]
            append_content(messages, "assistant", blocks := _without_orphans(blocks, started, running))
            calls = {block["id"]: block for block in blocks if block["type"] == "tool_use"}
            results = [
                _result_block(call, result, calls[call.id]) for call, result in reply.results if call.id in calls
            ]
            append_content(messages, "user", results)
        append_content(messages, "user", [_user_block(part) for part in user.parts] if user else [])
    trim_last_answer(messages)
    return copy_json(messages)


def write_tools(tools: list[Message]) -> list[Message]:
    return [declaration(tool, "input_schema") for tool in tools]


def takes_file(file: Attachment) -> bool:
    return bool(file.data or is_web_url(file.url)) and media_type_of(file) in (*_IMAGES, "application/pdf")


def is_bound(data: ProviderData) -> bool:
    is_redacted = isinstance(data.data, dict) and data.data.get("type") == "redacted_thinking"
    return data.format in ("anthropic", "") and (data.kind == SIGNATURE or is_redacted)


def _is_signed_thinking(data: ProviderData) -> bool:
    """Data with no format counts as Anthropic's if it is a signature, or the thinking as it was signed."""
    is_thinking = data.kind == WHOLE_BLOCK and isinstance(data.data, dict) and data.data.get("type") == "thinking"
    return (data.kind == SIGNATURE and isinstance(data.data, str)) or is_thinking


def _is_server_call(block: Message) -> bool:
    return str(block["type"]).endswith("_tool_use")


def _assistant_blocks(reply: Reply) -> list[Message]:
    wholes = [whole for piece in reply.pieces for whole in piece.data_of(WHOLE_BLOCK)]
    # The text that was signed, whatever an operator has made of it since.
    signed = {whole.get("signature"): whole.get("thinking", "") for whole in wholes if whole["type"] == "thinking"}
    blocks = [block for piece, call in reply for block in _blocks(piece, call, signed)]
    # Of a model that declined and gave way to another, only text and finished tools may go back.
    handover = max((position for position, block in enumerate(blocks) if block["type"] == "fallback"), default=0)
    answered = {block.get("tool_use_id") for block in blocks[:handover]} - {None}
    return [
        block
        for position, block in enumerate(blocks)
        if position >= handover or not block["type"].endswith(("thinking", "tool_use")) or block.get("id") in answered
    ]


def _blocks(piece: Piece, call: Call | None, signed: dict[str, str]) -> list[Message]:
    blocks: list[Message] = []
    if call:
        more = {name: value for data in piece.data_of("tool_call") for name, value in data.items()}
        blocks.append(more | {"type": "tool_use", "id": call.id, "name": call.sanitized_name(128), "input": call.input})
    elif piece.type == TEXT.name:
        blocks.append(without_none(type="text", text=piece.text, citations=piece.data_of("citation") or None))
    thinking = piece.text if piece.type == THINKING.name else ""
    for data in piece.data:
        kind = data.data["type"] if data.kind == WHOLE_BLOCK else ""
        if data.kind == SIGNATURE:
            blocks.append({"type": "thinking", "thinking": signed.pop(data.data, thinking), "signature": data.data})
            thinking = ""
        elif kind == "compaction":  # one that failed has no content, and the API refuses an empty one
            blocks.append(data.data | {"content": data.data.get("content") or None})
        elif kind in _SENT_BACK_WHOLE or kind.endswith(("_tool_use", "_tool_result")):
            blocks.append(data.data)
    return blocks


def _without_orphans(blocks: list[Message], started: set[str], running: set[str]) -> list[Message]:
    """Drops results and `caller` fields whose server call is not running, and thinking that nothing follows."""
    kept: list[Message] = []
    for block in blocks:
        if (caller := (block.get("caller") or {}).get("tool_id")) and caller not in running:
            block = {name: value for name, value in block.items() if name != "caller"}
        if _is_server_call(block):
            if block["id"] in started:
                continue
            started.add(block["id"])
            running.add(block["id"])
        elif block["type"].endswith("_tool_result"):
            if block["tool_use_id"] not in running:
                continue
            running.remove(block["tool_use_id"])
        kept.append(block)
    while kept and kept[-1]["type"] in _THINKING_TYPES:
        kept.pop()
    return kept


def _result_block(call: Call, result: ToolResult, tool_use: Message) -> Message:
    marks = without_none(is_error=result.is_error or None, toolset_name=tool_use.get("toolset_name"))
    content = [*map(_user_block, call.result_parts)] or text_of_result(result)
    return {"type": "tool_result", "tool_use_id": call.id, "content": content, **marks}


def _user_block(part: str | Attachment) -> Message:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not takes_file(part):
        return {"type": "text", "text": file_as_text(part)}
    kind = media_type_of(part)
    source = (
        {"type": "url", "url": part.url}
        if part.url
        else {"type": "base64", "media_type": kind, "data": base64_text(part.data)}
    )
    if kind in _IMAGES:
        return {"type": "image", "source": source}
    return without_none(type="document", source=source, title=part.name or None)
