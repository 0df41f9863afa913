"""A history as the `messages`, and tools as the `tools`, of Chat Completions."""

import re

from ..._model.chunks import Attachment, ProviderData
from ..._model.files import base64_text, is_web_url, url_of
from ..._model.kinds import TEXT, THINKING
from ..._model.request import SystemMessage
from ..._util.json import copy_json, without_none
from .._base.attachments import file_as_text, media_type_of
from .._base.history import History, group_by_user_message
from .._base.messages import Message
from .._base.reply import Call, Reply
from .._base.tools import PLAIN_NAME, declaration
from .read_stream import REASONING_FIELDS
from .tool_calls import extra_fields

TOOL_NAME = PLAIN_NAME
_VALID_ID = re.compile(r".{1,40}")
_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
OPENAI_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp", "image/*")


def write_messages(history: History) -> list[Message]:
    messages: list[Message] = []
    for replies, user in group_by_user_message(history, "openai-chat", valid_id=_VALID_ID):
        for reply in replies:
            messages += _assistant(reply)
            messages += [
                {"role": "tool", "tool_call_id": call.id, "content": result.content} for call, result in reply.results
            ]
        if isinstance(user, SystemMessage) and all(isinstance(part, str) for part in user.parts):
            messages.append({"role": "system", "content": user.text})  # many servers refuse "developer"
        elif user:
            is_text = len(user.parts) == 1 and isinstance(user.parts[0], str)  # which is all that some servers take
            messages.append({"role": "user", "content": user.text if is_text else [*map(_user_part, user.parts)]})
    return copy_json(messages)


def write_tools(tools: list[Message]) -> list[Message]:
    return [{"type": "function", "function": declaration(tool)} for tool in tools]


def takes_file(file: Attachment) -> bool:
    if file.data:
        return media_type_of(file) in (*OPENAI_IMAGES, *_AUDIO, "application/pdf")
    return is_web_url(file.url) and media_type_of(file) in OPENAI_IMAGES


def _assistant(reply: Reply) -> list[Message]:
    text, thinking = reply.text_of(TEXT), reply.text_of(THINKING)
    if not (text or reply.calls):
        return []
    message: Message = {"role": "assistant", "content": text or None}
    for field in reply.data_of("reasoning_field")[-1:]:
        if field in REASONING_FIELDS:
            message[field] = thinking
        elif thinking:
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}
            message["content"] = [thought, {"type": "text", "text": text}] if text else [thought]
    thinking_blocks = _join_fragments(reply, "thinking_block", ("thinking",))
    more = without_none(
        tool_calls=[_call(call) for call in reply.calls.values()] or None,
        reasoning_details=_join_fragments(reply, "reasoning_detail", ("text", "summary")) or None,
        thinking_blocks=[each for each in thinking_blocks if _is_signed(each)] or None,
        extra_content=next(reversed(reply.data_of("extra_content")), None),
    )
    return [message | more]


def _call(call: Call) -> Message:
    function: Message = {"name": call.sanitized_name(), "arguments": call.arguments}
    written: Message = {"id": call.id, "type": "function", "function": function}
    for fragment in call.piece.data_of("tool_call"):
        _merge(written, extra_fields(fragment))
        _merge(function, extra_fields(fragment.get("function") or {}))
    return written


def _merge(whole: Message, fragment: Message) -> None:
    whole.update({key: value for key, value in fragment.items() if value or key not in whole})


def _join_fragments(reply: Reply, kind: str, text_fields: tuple[str, ...]) -> list[Message]:
    """Fragments as the whole entries that a response which is not streamed has."""
    entries: list[tuple[Message, list[str]]] = []
    for piece in reply.pieces:
        unused = piece.text if piece.type == THINKING.name else ""
        for fragment in piece.data_of(kind):
            name = next((name for name in text_fields if name in fragment), None)
            last = entries[-1][0] if entries else {}
            is_same_entry = all(last.get(key) == fragment.get(key) for key in ("type", "index"))
            if not (entries and is_same_entry) or last.get("signature") or fragment.get("data"):
                entries.append(({}, []))
            _merge(entries[-1][0], fragment)
            if name:
                # None means that blank_repeats removed the text for the client, so the block's is used.
                entries[-1][1].append(unused if fragment[name] is None else fragment[name])
                unused = unused if fragment[name] == "" else ""
    return [entry | {name: "".join(texts) for name in text_fields if name in entry} for entry, texts in entries]


def is_bound(data: ProviderData) -> bool:
    """Claude's thinking, as LiteLLM or OpenRouter passes it on."""
    if data.format != "openai-chat" or not (isinstance(data.data, dict) and _is_signed(data.data)):
        return False
    is_claudes_detail = data.kind == "reasoning_detail" and str(data.data.get("format")).startswith("anthropic")
    return is_claudes_detail or data.kind == "thinking_block"


def _is_signed(entry: Message) -> bool:
    return bool(entry.get("signature") or entry.get("data"))


def _user_part(part: str | Attachment) -> Message:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not takes_file(part):
        return {"type": "text", "text": file_as_text(part)}
    if (kind := media_type_of(part)) in OPENAI_IMAGES:
        return {"type": "image_url", "image_url": {"url": url_of(part)}}
    if kind in _AUDIO:
        format = "wav" if part.data.startswith(b"RIFF") else "mp3" if part.data.startswith(b"ID3") else _AUDIO[kind]
        return {"type": "input_audio", "input_audio": {"data": base64_text(part.data), "format": format}}
    return {"type": "file", "file": {"filename": part.name or "file.pdf", "file_data": url_of(part)}}
