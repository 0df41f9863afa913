"""A history as the `input`, and tools as the `tools`, of Gemini's Interactions API."""

from ..._model.chunks import SIGNATURE, Attachment, ToolResult
from ..._model.files import base64_text
from ..._model.kinds import FILE, TEXT, THINKING
from ..._util.json import copy_json, without_none
from .._base.attachments import file_as_text, media_type_of, normalize_part
from .._base.fields import as_text
from .._base.history import History, group_by_user_message
from .._base.messages import Message
from .._base.reply import Call, Piece, Reply, attachment_of, text_of_result
from .._base.tools import declaration
from ..gemini.write_request import NOT_SIGNED
from ..gemini.write_request import TOOL_NAME as TOOL_NAME
from .read_stream import MEDIA_TYPES, SERVER_STEP, WHOLE_STEP


def write_messages(history: History) -> list[Message]:
    steps: list[Message] = []
    groups = group_by_user_message(
        history, "gemini-interactions", takes_file_back=lambda _: True, takes_file_in_result=lambda call, file: True
    )
    for replies, user in groups:
        for reply in replies:
            output = _model_steps(reply)
            if reply.calls and not any(step.get("signature") for step in output):
                steps.append({"type": "thought", "signature": NOT_SIGNED})
            steps += output + [_result_step(call, result) for call, result in reply.results]
        if user:
            steps.append({"type": "user_input", "content": [_content(part) for part in user.parts]})
    return copy_json(steps)


def write_tools(tools: list[Message]) -> list[Message]:
    return [{"type": "function", **declaration(tool)} for tool in tools]


def takes_file(file: Attachment) -> bool:
    return _kind_of(file) in MEDIA_TYPES and not media_type_of(file).startswith(("image/svg", "document/"))


def _kind_of(file: Attachment) -> str:
    return "document" if (media_type := media_type_of(file)) == "application/pdf" else media_type.partition("/")[0]


def _model_steps(reply: Reply) -> list[Message]:
    steps = [step for piece, call in reply for step in _steps_of(piece, call)]
    server_steps = [step for step in steps if SERVER_STEP.fullmatch(step["type"])]
    finished = {step.get("id") for step in server_steps} & {step.get("call_id") for step in server_steps} - {None}
    steps = [s for s in steps if not SERVER_STEP.fullmatch(s["type"]) or (s.get("call_id") or s.get("id")) in finished]
    return steps if any(step["type"] != "thought" for step in steps) else []


def _steps_of(piece: Piece, call: Call | None) -> list[Message]:
    steps: list[Message] = []
    if call:
        signature = next((as_text(data["signature"]) for data in piece.data_of("tool_call")), None)
        steps.append(
            without_none(type="function_call", id=call.id, name=call.name, arguments=call.input, signature=signature)
        )
    elif piece.type in (TEXT.name, FILE.name):
        output = piece.text if piece.type == TEXT.name else normalize_part(attachment_of(piece))
        steps.append({"type": "model_output", "content": [_content(output)]})
    summary = [{"type": "text", "text": piece.text}] if piece.type == THINKING.name else None
    for data in piece.data:
        if data.kind == SIGNATURE and data.data:  # a thought with none is refused
            steps.append(without_none(type="thought", signature=as_text(data.data), summary=summary))
            summary = None
        elif data.kind == WHOLE_STEP and SERVER_STEP.fullmatch(data.data["type"]):
            steps.append(data.data)
    return steps


def _result_step(call: Call, result: ToolResult) -> Message:
    content = [*map(_content, call.result_parts or [text_of_result(result)])]
    return without_none(
        type="function_result", call_id=call.id, name=call.name, result=content, is_error=result.is_error or None
    )


def _content(part: str | Attachment) -> Message:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not takes_file(part):
        return {"type": "text", "text": file_as_text(part)}
    media_type, kind = media_type_of(part), _kind_of(part)
    where = {"uri": part.url} if part.url else {"data": base64_text(part.data)}
    return without_none(type=kind, mime_type=None if media_type.endswith("*") else media_type, **where)
