"""A history as the `contents`, and tools as the `tools`, of Gemini's generateContent."""

import re

from ..._model.chunks import Attachment, ToolResult
from ..._model.files import base64_text
from ..._model.kinds import FILE, TEXT, THINKING
from ..._rules.calls import MADE_UP_ID
from ..._util.json import JsonText, copy_json, loads_writable, without_none
from .._base.attachments import file_as_text, media_type_of, normalize_part
from .._base.history import History, group_by_user_message
from .._base.messages import Message
from .._base.reply import Call, Piece, Reply, attachment_of
from .._base.tools import declaration
from .read_stream import camel_case

TOOL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}")
_VALID_ID = re.compile(r".{1,128}")
# What Google documents for a call that Gemini 3 did not make itself, and so did not sign.
NOT_SIGNED = "skip_thought_signature_validator"
_SENT_BACK_WHOLE = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse", "inlineData")
_PART_FLAGS = ("thought", "thoughtSignature", "partMetadata")
_REF_KEY = re.compile(r'"\$ref"\s*:')
_FILES = re.compile(r"image/(png|jpeg|webp|heic|heif)|(audio|video)/[^*]+|application/pdf")
_RESPONSE_FILES = ("image/png", "image/jpeg", "image/webp", "application/pdf")


def write_messages(history: History) -> list[Message]:
    contents: list[Message] = []
    groups = group_by_user_message(
        history, "gemini", valid_id=_VALID_ID, takes_file_back=lambda _: True, takes_file_in_result=_fits_in_response
    )
    for replies, user in groups:
        for reply in replies:
            if parts := _model_parts(reply):
                contents.append({"role": "model", "parts": parts})
            calls = [part for part in parts if "functionCall" in part]
            if calls:  # Gemini checks only those after the last user message, but an earlier request must not change
                calls[0].setdefault("thoughtSignature", NOT_SIGNED)
            if reply.results:
                contents.append(
                    {"role": "user", "parts": [_function_response(call, result) for call, result in reply.results]}
                )
        if user:
            contents.append({"role": "user", "parts": [_user_part(part) for part in user.parts]})
    return copy_json(contents)


def write_tools(tools: list[Message]) -> list[Message]:
    """Its `parameters` field takes only a part of JSON Schema."""
    return [{"functionDeclarations": [declaration(tool, "parametersJsonSchema") for tool in tools]}] if tools else []


def takes_file(file: Attachment) -> bool:
    return bool(_FILES.fullmatch(media_type_of(file)))


def _model_parts(reply: Reply) -> list[Message]:
    is_from_gemini = any(piece.data for piece in reply.pieces)
    parts = [part for piece, call in reply for part in _parts(piece, call, is_from_gemini)]
    return parts if any(not part.get("thought") and part.get("text") != "" for part in parts) else []


def _parts(piece: Piece, call: Call | None, is_from_gemini: bool) -> list[Message]:
    """Each signature stays on a part of its own, as Google asks."""
    is_thought = piece.type == THINKING.name
    text = piece.text if piece.type == TEXT.name or (is_thought and is_from_gemini) else ""
    block_part: Message = {}
    if call:
        block_part = {"functionCall": without_none(id=_id(call), name=_name(call), args=call.input)}
    elif piece.type == FILE.name:
        block_part = _user_part(normalize_part(attachment_of(piece)))
    parts, written = [block_part] if block_part else [], 0
    for native in piece.data_of("part"):
        native = {camel_case(name): value for name, value in native.items()}
        flags, whole = (
            without_none(**{name: native.get(name) for name in names}) for names in (_PART_FLAGS, _SENT_BACK_WHOLE)
        )
        if native.keys() & block_part.keys() - {"text"}:
            block_part.update(flags)
        elif whole or "thoughtSignature" in flags:
            start, end = _find_signed_text(text, written, "" if whole else native.get("text", ""))
            parts += [*_unsigned(text[written:start], is_thought), (whole or {"text": text[start:end]}) | flags]
            written = end
    return parts + _unsigned(text[written:], is_thought)


def _find_signed_text(text: str, written: int, signed: str | None) -> tuple[int, int]:
    """Where a signed piece is in the text after `written`. One that is empty, or was rewritten, comes after it all."""
    if signed is None:  # blank_repeats removed it for the client
        return written, len(text)
    is_last = text.endswith(signed, written) and not (signed and text.startswith(signed, written))
    start = len(text) - len(signed) if is_last else text.find(signed, written)
    return (len(text), len(text)) if start < 0 else (start, start + len(signed))


def _unsigned(text: str, is_thought: bool) -> list[Message]:
    return [without_none(text=text, thought=is_thought or None)] if text else []


def _name(call: Call) -> str:
    return call.sanitized_name(128, ".:")


def _id(call: Call) -> str | None:
    return None if MADE_UP_ID.fullmatch(call.id) else call.id  # Gemini gave none, so it is sent none


def _function_response(call: Call, result: ToolResult) -> Message:
    # Gemini takes a key "$ref" for the name of a file in the response, and refuses one that names none.
    is_value = isinstance(result.content, JsonText) and not _REF_KEY.search(result.content)
    value = loads_writable(result.content) if is_value else result.content
    response = {"error" if result.is_error else "output": value}
    files = [_user_part(part) for part in call.result_parts if isinstance(part, Attachment)]
    return {"functionResponse": without_none(id=_id(call), name=_name(call), response=response, parts=files or None)}


def _fits_in_response(call: Call, file: Attachment) -> bool:
    """Models before Gemini 3 refuse a file there, and they give a call no id."""
    return bool(_id(call) and file.data) and media_type_of(file) in _RESPONSE_FILES


def _user_part(part: str | Attachment) -> Message:
    if isinstance(part, str):
        return {"text": part}
    if not takes_file(part):
        return {"text": file_as_text(part)}
    if part.url:
        return {"fileData": {"mimeType": part.media_type, "fileUri": part.url}}
    return {"inlineData": {"mimeType": part.media_type, "data": base64_text(part.data)}}
