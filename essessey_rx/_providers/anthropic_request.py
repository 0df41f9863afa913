"""A history as the `messages` of Anthropic's Messages API."""

from .._chunks import SIGNATURE, WHOLE_BLOCK, Attachment
from .._conversation import User
from .._files import base64_text
from .._history import Call, History, Message, Piece, Reply, exchanges, in_words, media_type_of
from .._kinds import TEXT, THINKING
from .._shapes import known

_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_THOUGHTS = ("thinking", "redacted_thinking")
_GO_BACK_WHOLE = ("redacted_thinking", "compaction", "fallback", "mcp_tool_listing")


def write_messages(history: History) -> list[Message]:
    messages: list[Message] = []
    items = exchanges(history, "anthropic")
    last_user = max((position for position, item in enumerate(items) if isinstance(item, User)), default=-1)
    said = {position: _said(item) for position, item in enumerate(items) if isinstance(item, Reply)}
    answered = {block.get("tool_use_id") for blocks in said.values() for block in blocks}
    for position, item in enumerate(items):
        if isinstance(item, Reply):
            _add(messages, "assistant", _finished(said[position], answered, may_go_on=position > last_user))
            results = [
                {"type": "tool_result", "tool_use_id": call.id, "content": result.content or "(nothing)"}
                | known(is_error=result.is_error or None)
                for call, result in item.results
            ]
            _add(messages, "user", results)
        user = item if isinstance(item, User) else item.files_as_user()
        _add(messages, "user", [_user_block(part) for part in user.parts])
    if messages and messages[-1]["role"] == "assistant" and "text" in (last := messages[-1]["content"][-1]):
        last["text"] = last["text"].rstrip()  # the model goes on from it, and that may not be from white space
    return messages


def _add(messages: list[Message], role: str, content: list[Message]) -> None:
    if messages and messages[-1]["role"] == role:
        messages[-1]["content"] += content
    elif content:
        messages.append({"role": role, "content": content})


def _said(reply: Reply) -> list[Message]:
    return [block for piece, call in reply for block in _blocks(piece, call)]


def _blocks(piece: Piece, call: Call | None) -> list[Message]:
    blocks: list[Message] = []
    if call:
        more = {name: value for data in piece.of_kind("tool_call") for name, value in data.items()}
        blocks.append(more | {"type": "tool_use", "id": call.id, "name": call.plain_name, "input": call.input})
    elif piece.type == TEXT.name:
        blocks.append(known(type="text", text=piece.text, citations=piece.of_kind("citation") or None))
    thinking = piece.text if piece.type == THINKING.name else ""
    for data in piece.data:
        kind = data.data["type"] if data.kind == WHOLE_BLOCK else ""
        if data.kind == SIGNATURE:
            blocks.append({"type": "thinking", "thinking": thinking, "signature": data.data})
            thinking = ""
        elif kind == "thinking" and data.data.get("signature"):
            # The text that was signed, whatever an operator has made of it since.
            blocks.append(
                {"type": kind, "thinking": data.data.get("thinking", ""), "signature": data.data["signature"]}
            )
        elif kind in _GO_BACK_WHOLE or kind.endswith(("_tool_use", "_tool_result")):
            blocks.append(data.data)
    return blocks


def _finished(blocks: list[Message], answered: set[object], *, may_go_on: bool) -> list[Message]:
    """Without what an answer that was stopped leaves hanging, and with each thinking block once."""
    kept: list[Message] = []
    for block, following in zip(blocks, [*blocks[1:], {}], strict=False):
        if block["type"] == "thinking" and block["signature"] == following.get("signature"):
            continue
        is_running = block["type"].endswith("_tool_use") and block["id"] not in answered
        if may_go_on or not is_running or "tool_use_id" in following:
            kept.append(block)
    while kept and kept[-1]["type"] in _THOUGHTS:
        kept.pop()
    return kept


def _user_block(part: str | Attachment) -> Message:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    kind = media_type_of(part)
    source = (
        {"type": "url", "url": part.url}
        if part.url
        else {"type": "base64", "media_type": kind, "data": base64_text(part.data)}
    )
    if kind in _IMAGES or (part.url and kind == "image/*"):
        return {"type": "image", "source": source}
    if kind == "application/pdf":
        return known(type="document", source=source, title=part.name or None)
    return {"type": "text", "text": in_words(part)}
