"""A history as the `messages`, and tools as the `tools`, of Bedrock's Converse API."""

import re
from itertools import pairwise

from ..._model.chunks import SIGNATURE, WHOLE_BLOCK, Attachment, ProviderData, ToolResult
from ..._model.files import base64_bytes, base64_text
from ..._model.kinds import TEXT, THINKING
from ..._model.results import Parts
from ..._rules.calls import UniqueIds
from ..._util.json import JsonText, copy_json, loads_writable, without_none
from .._base.attachments import file_as_text, media_type_of
from .._base.fields import Fields, as_text
from .._base.history import CONVERSATION_BEGINS, History, group_by_user_message
from .._base.messages import Message, append_content, trim_last_answer
from .._base.reply import Call, Piece, Reply, text_of_result
from .._base.tools import PLAIN_NAME, declaration
from .read_stream import SERVER_CALL, SIGNED_TEXT

TOOL_NAME = PLAIN_NAME
_OFFICE = "application/vnd.openxmlformats-officedocument"
_FILES = {
    **{f"image/{format}": ("image", format) for format in ("png", "jpeg", "gif", "webp")},
    **{f"video/{format}": ("video", format) for format in ("mp4", "webm", "mpeg")},
    "video/quicktime": ("video", "mov"),
    "application/pdf": ("document", "pdf"),
    "application/msword": ("document", "doc"),
    "application/vnd.ms-excel": ("document", "xls"),
    f"{_OFFICE}.wordprocessingml.document": ("document", "docx"),
    f"{_OFFICE}.spreadsheetml.sheet": ("document", "xlsx"),
}


def write_messages(history: History) -> list[Message]:
    """Bedrock wants the roles in turn, the user's first."""
    messages: list[Message] = []
    document_names = UniqueIds()
    for replies, user in group_by_user_message(history, "bedrock", takes_file_in_result=lambda call, file: True):
        for reply in replies:
            append_content(messages, "assistant", _assistant_blocks(reply))
            append_content(
                messages, "user", [_result_block(call, result, document_names) for call, result in reply.results]
            )
        if user:
            append_content(messages, "user", _user_blocks(user.parts, document_names))
    if messages and messages[0]["role"] == "assistant":
        messages.insert(0, {"role": "user", "content": [{"text": CONVERSATION_BEGINS}]})
    trim_last_answer(messages)
    return _with_bytes(copy_json(messages))


def write_tools(tools: list[Message]) -> list[Message]:
    specs = [declaration(tool, "inputSchema") for tool in tools]
    return [{"toolSpec": spec | {"inputSchema": {"json": spec["inputSchema"]}}} for spec in specs]


def takes_file(file: Attachment) -> bool:
    """Never by its URL: Bedrock would read one in S3 with the server's own rights."""
    return bool(file.data) and media_type_of(file) in _FILES


def is_bound(data: ProviderData) -> bool:
    is_redacted = isinstance(data.data, dict) and "reasoningContent" in data.data
    return data.format == "bedrock" and (data.kind == SIGNATURE or is_redacted)


def _with_bytes(messages: list[Message]) -> list[Message]:
    """boto3 takes bytes where the wire has base64, and would encode a string once more."""
    parts = [part for message in messages for part in message["content"]]
    parts += [inner for part in parts if "toolResult" in part for inner in part["toolResult"]["content"]]
    for kind, block in (pair for part in parts for pair in part.items()):
        if kind in ("image", "video", "document"):
            block["source"]["bytes"] = base64_bytes(block["source"]["bytes"])
        elif kind == "reasoningContent" and "redactedContent" in block:
            block["redactedContent"] = base64_bytes(block["redactedContent"])
    return messages


def _assistant_blocks(reply: Reply) -> list[Message]:
    # If an operator has dropped the thinking, a signature and the text that it signed are no longer in one piece.
    pairs = pairwise(data for piece in reply.pieces for data in piece.data)
    texts = {a.data: b.data for a, b in pairs if (a.kind, b.kind) == (SIGNATURE, SIGNED_TEXT)}
    blocks = [block for piece, call in reply for block in _blocks(piece, call, texts)]
    server_calls = {block["toolUse"]["toolUseId"] for block in blocks if "type" in block.get("toolUse", ())}
    finished = server_calls & {block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block}

    def is_orphan(block: Message) -> bool:
        tool = block.get("toolResult") or block.get("toolUse", {})
        return ("toolResult" in block or "type" in tool) and tool["toolUseId"] not in finished

    blocks = [block for block in blocks if not is_orphan(block)]
    while blocks and "reasoningContent" in blocks[-1]:
        blocks.pop()
    return blocks


def _blocks(piece: Piece, call: Call | None, signed_texts: dict[str, Fields]) -> list[Message]:
    blocks: list[Message] = []
    if call:
        blocks.append({"toolUse": {"toolUseId": call.id, "name": call.sanitized_name(), "input": call.input}})
    elif piece.type == TEXT.name:
        blocks.append({"text": piece.text})
    if signatures := piece.data_of(SIGNATURE):  # Claude refuses thinking with none, and other models refuse all
        signed = next(iter(piece.data_of(SIGNED_TEXT)), signed_texts.get(signatures[0], {}))  # blank from a client
        text = as_text(signed.get("text")) or (piece.text if piece.type == THINKING.name else "")
        blocks.append({"reasoningContent": {"reasoningText": {"text": text, "signature": as_text(signatures[0])}}})
    return blocks + [_rebuilt_block(whole) for whole in piece.data_of(WHOLE_BLOCK)]


def _rebuilt_block(whole: Fields) -> Message:
    """Built anew from the fields that a model gives, so that a client can slip in no other."""
    if call := whole.get("toolUse"):
        given = {name: as_text(call[name]) for name in ("toolUseId", "name")}
        return {"toolUse": {**given, "input": {**call["input"]}, "type": SERVER_CALL}}
    if result := whole.get("toolResult"):
        given = {name: as_text(result[name]) for name in ("toolUseId", "type", "status") if name in result}
        parts = [{"json": p["json"]} if "json" in p else {"text": as_text(p.get("text"))} for p in result["content"]]
        return {"toolResult": {**given, "content": parts}}
    return {"reasoningContent": {"redactedContent": as_text(whole["reasoningContent"]["redactedContent"])}}


def _result_block(call: Call, result: ToolResult, document_names: UniqueIds) -> Message:
    value = loads_writable(result.content) if isinstance(result.content, JsonText) else None
    parts = call.result_parts or [text_of_result(result)]
    content = [{"json": value}] if isinstance(value, dict) else _user_blocks(parts, document_names)
    return {"toolResult": without_none(toolUseId=call.id, content=content, status="error" if result.is_error else None)}


def _user_blocks(parts: Parts, document_names: UniqueIds) -> list[Message]:
    blocks = [_user_block(part, document_names) for part in parts]
    if any("document" in block for block in blocks) and not any("text" in block for block in blocks):
        blocks.append({"text": "[See the attached file.]"})  # a document must come with text
    return blocks


def _user_block(part: str | Attachment, names: UniqueIds) -> Message:
    if isinstance(part, str):
        return {"text": part}
    if not takes_file(part):
        return {"text": file_as_text(part)}
    kind, format = _FILES[media_type_of(part)]
    block = {"format": format, "source": {"bytes": base64_text(part.data)}}
    if kind == "document":
        name = " ".join(re.findall(r"[A-Za-z0-9()\[\]-]+", part.name))[:100].strip() or "document"
        block["name"] = names.take(name).replace("_", " - ")
    return {kind: block}
