"""A history as the `contents` of Gemini's generateContent."""

import re

from ..._model.chunks import Attachment, ToolResult
from ..._model.conversation import User
from ..._model.files import base64_text
from ..._model.kinds import FILE, TEXT, THINKING
from ..._util.json import JsonText, loads, without_none
from .._base.history import (
    Call,
    History,
    Message,
    Piece,
    Reply,
    exchanges,
    file_in,
    in_words,
    media_type_of,
    plain_messages,
    plain_part,
)

_GOOD_ID = re.compile(r".{1,128}")
_MADE_UP_ID = re.compile(r"call_[0-9a-f]{24}(_\d+)?")  # Gemini gave none, so it is sent none
# What Google documents for a call that Gemini 3 did not make itself, and so did not sign.
_NOT_SIGNED = "skip_thought_signature_validator"
_GO_BACK = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse", "inlineData")
_MARKS = ("thought", "thoughtSignature", "partMetadata")
_FILES = re.compile(r"image/(png|jpeg|webp|heic|heif)|(audio|video)/[^*]+|application/pdf")


def camel_case(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def write_messages(history: History) -> list[Message]:
    contents: list[Message] = []
    items = exchanges(history, "gemini", _GOOD_ID)
    last_user = max((position for position, item in enumerate(items) if isinstance(item, User)), default=-1)
    for position, item in enumerate(items):
        if isinstance(item, User):
            contents.append({"role": "user", "parts": [_user_part(part) for part in item.parts]})
            continue
        if parts := _said(item):
            contents.append({"role": "model", "parts": parts})
        calls = [part for part in parts if "functionCall" in part]
        if calls and position > last_user:  # only the turn that is under way is checked
            calls[0].setdefault("thoughtSignature", _NOT_SIGNED)
        if item.results:
            contents.append({"role": "user", "parts": [_response(call, result) for call, result in item.results]})
    return plain_messages(contents)


def _said(reply: Reply) -> list[Message]:
    is_geminis = any(piece.data for piece in reply.pieces)
    parts = [part for piece, call in reply for part in _parts(piece, call, is_geminis)]
    return parts if any(not part.get("thought") and part.get("text") != "" for part in parts) else []


def _parts(piece: Piece, call: Call | None, is_geminis: bool) -> list[Message]:
    """Each signature stays on a part of its own, as Google asks."""
    is_thought = piece.type == THINKING.name
    text = piece.text if piece.type == TEXT.name or (is_thought and is_geminis) else ""
    own: Message = {}
    if call:
        own = {"functionCall": without_none(id=_id(call), name=_name(call), args=call.input)}
    elif piece.type == FILE.name:
        own = _user_part(plain_part(file_in(piece)))
    parts, said = [own] if own else [], 0
    for given in piece.of_kind("part"):
        given = {camel_case(name): value for name, value in given.items()}
        marks, whole = (without_none(**{name: given.get(name) for name in names}) for names in (_MARKS, _GO_BACK))
        if given.keys() & own.keys() - {"text"}:
            own.update(marks)
        elif whole or "thoughtSignature" in marks:
            start, end = _place_in(text, said, "" if whole else given.get("text", ""))
            parts += [*_unsigned(text[said:start], is_thought), (whole or {"text": text[start:end]}) | marks]
            said = end
    return parts + _unsigned(text[said:], is_thought)


def _place_in(text: str, said: int, signed: str | None) -> tuple[int, int]:
    """Where a signed piece is in the text not yet said. One that is empty, or was rewritten, comes after it all."""
    if signed is None:  # a client has it blank
        return said, len(text)
    is_last = text.endswith(signed, said) and not (signed and text.startswith(signed, said))
    start = len(text) - len(signed) if is_last else text.find(signed, said)
    return (len(text), len(text)) if start < 0 else (start, start + len(signed))


def _unsigned(text: str, is_thought: bool) -> list[Message]:
    return [without_none(text=text, thought=is_thought or None)] if text else []


def _name(call: Call) -> str:
    return call.name_within(128, ".:")


def _id(call: Call) -> str | None:
    return None if _MADE_UP_ID.fullmatch(call.id) else call.id


def _response(call: Call, result: ToolResult) -> Message:
    value = loads(result.content) if isinstance(result.content, JsonText) else result.content
    response = {"error" if result.is_error else "output": value}
    return {"functionResponse": without_none(id=_id(call), name=_name(call), response=response)}


def _user_part(part: str | Attachment) -> Message:
    if isinstance(part, str):
        return {"text": part}
    if not _FILES.fullmatch(media_type_of(part)):
        return {"text": in_words(part)}
    if part.url:
        return {"fileData": {"mimeType": part.media_type, "fileUri": part.url}}
    return {"inlineData": {"mimeType": part.media_type, "data": base64_text(part.data)}}
