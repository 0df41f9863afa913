"""Amazon Bedrock's Converse API, from boto3, aiobotocore or its raw frames, and a history as its `messages`."""

import re
from collections.abc import Sequence
from io import BytesIO, StringIO
from typing import Any

from ..._engine.pipeline import Operator
from ..._framing.aws_event_stream import EventStream
from ..._model.chunks import (
    CUT_OFF_REASONS,
    SIGNATURE,
    WHOLE_BLOCK,
    Attachment,
    Chunk,
    ProviderData,
    Text,
    Thinking,
    ToolResult,
    arguments_text,
)
from ..._model.conversation import User
from ..._model.files import base64_bytes, base64_text
from ..._model.kinds import TEXT, THINKING
from ..._rules.calls import UniqueIds
from ..._util.errors import PipelineError
from ..._util.json import JsonText, parse_object, without_none
from .._base.fields import Fields, fields, list_of, number_of, plain, sum_of, text_of
from .._base.history import (
    Call,
    History,
    Message,
    Piece,
    Reply,
    add_content,
    exchanges,
    in_words,
    media_type_of,
    trim_last_answer,
)
from .._base.message_tracker import BLOCK_COST, KEPT_BLOCK, Ours, as_json
from .._base.provider import MAX_HELD
from .._base.provider_errors import failed_with, reported

_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop")
_REASONS = {"tool_use": "end_turn", "guardrail_intervened": "refusal", "content_filtered": "refusal"}
_STATUSES = {
    "validationException": 400,
    "modelTimeoutException": 408,
    "modelStreamErrorException": 424,
    "throttlingException": 429,
    "internalServerException": 500,
    "serviceUnavailableException": 503,
}
_SERVER_CALL = "server_tool_use"
_SIGNED_TEXT = "reasoning"  # a kind of ProviderData


class _Block:
    """Only a call, a result or an image has a start. Any other block begins with its first delta."""

    def __init__(self, start: Fields) -> None:
        self.call, self.result, self.image = (fields(start.get(name)) for name in ("toolUse", "toolResult", "image"))
        self.is_clients = bool(self.call) and text_of(self.call.get("type")) != _SERVER_CALL
        self.text, self.signature, self.bytes = StringIO(), StringIO(), BytesIO()
        self.parts: list[Any] = []  # of a result, or the citations that wait for their text
        self.has_content = False
        self.size = 0


class _Bedrock(Ours):
    name, _function = "bedrock", "bedrock_converse"

    def __init__(self) -> None:
        self._open: dict[object, _Block] = {}
        self._in_block = False  # a block of ours may be open

    @staticmethod
    def _framing(limit: int) -> EventStream:
        return EventStream(limit)

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        is_event = len(item) == 1 and any(name in _EVENTS or name.endswith("Exception") for name in map(str, item))
        return is_event or ("output" in item and "stopReason" in item)

    @classmethod
    def write_messages(cls, history: History) -> list[Message]:
        messages = as_json(_messages(exchanges(history, cls.name)))
        # boto3 takes bytes where the wire has base64, and would encode a string once more.
        for kind, block in (pair for message in messages for part in message["content"] for pair in part.items()):
            if kind in ("image", "video", "document"):
                block["source"]["bytes"] = base64_bytes(block["source"]["bytes"])
            elif kind == "reasoningContent" and "redactedContent" in block:
                block["redactedContent"] = base64_bytes(block["redactedContent"])
        return messages

    def on_item(self, item: Fields) -> None:
        if "stream" in item:
            raise PipelineError("This is the response around the stream. Pipe response['stream'].")
        if "output" in item:
            self._whole(item)
            return
        for name, value in item.items():
            if name == "contentBlockDelta":
                self._delta(number_of(value.get("contentBlockIndex")), fields(value["delta"]))
            elif name == "contentBlockStart":
                self._start(number_of(value.get("contentBlockIndex")), fields(value["start"]))
            elif name == "contentBlockStop":
                self._stop(number_of(value.get("contentBlockIndex")))
            elif name == "messageStart":
                self.start_message(None)
            elif name == "messageStop":
                self._finish(fields(value))
            elif name == "metadata":
                self._metadata(fields(value))
            elif name.endswith("Exception"):
                said, status = value.get("message", value.get("Message")), _STATUSES.get(name[0].lower() + name[1:])
                raise reported({"message": said or name, "code": name, "status": status})

    def _whole(self, response: Fields) -> None:
        content = list_of(fields(fields(response["output"]).get("message")).get("content"))
        self.start_message(None)
        for index, block in enumerate(map(fields, content), 1):
            is_clients = self._start(index, block).is_clients
            for delta in _deltas_of(block):
                self._delta(index, delta)
            if is_clients and index == len(content) and text_of(response.get("stopReason")) in CUT_OFF_REASONS:
                self.send_call(index, incomplete=True)  # what there is of it comes as a smaller, valid object
            self._stop(index)
        self._finish(response)
        self._metadata(response)

    def _start(self, index: object, start: Fields) -> _Block:
        self._stop(index)
        self.start_block(index)
        block = self._open[index] = _Block(start)
        self._grow(block, BLOCK_COST + len(str(start)))
        if block.is_clients:
            self._in_block = True
            self.send_call(index, "", block.call.get("toolUseId"), block.call.get("name"))
        return block

    def _delta(self, index: object, delta: Fields) -> None:
        block = self._open.get(index) or self._start(index, {})
        if text := text_of(delta.get("text")):
            block.has_content |= not block.call
            self._in_block = True
            self.send(Text(text))
        if reasoning := fields(delta.get("reasoningContent")):
            if thinking := text_of(reasoning.get("text")):
                self._in_block = False
                self.send(Thinking(thinking))
            signature, sealed = text_of(reasoning.get("signature")), _bytes(reasoning.get("redactedContent"))
            self._grow(block, block.text.write(thinking) + block.signature.write(signature) + block.bytes.write(sealed))
        if arguments := fields(delta.get("toolUse")).get("input"):
            if not block.call:
                raise ValueError("arguments came for a block that is no call")
            block.has_content = True
            if block.is_clients:
                self.send_call(index, arguments)
            else:
                self._grow(block, block.text.write(arguments_text(plain(arguments))))
        if image := fields(delta.get("image")):
            if image.get("error"):
                raise reported(image["error"])
            source = fields(image.get("source"))
            place = text_of(fields(source.get("s3Location")).get("uri"))
            self._grow(block, block.bytes.write(_bytes(source.get("bytes"))) + block.text.write(place))
        if parts := [*list_of(delta.get("toolResult")), *filter(None, [delta.get("citation")])]:
            block.parts += map(fields, parts)
            self._grow(block, len(str(parts)))
        if block.parts and block.has_content:
            self._send_citations(block)

    def _grow(self, block: _Block, size: int) -> None:
        block.size += size
        self.hold(size, KEPT_BLOCK)

    def _send_citations(self, block: _Block) -> None:
        for citation in block.parts:
            self.data("citation", citation)
            quote = "".join(text_of(fields(part).get("text")) for part in list_of(citation.get("sourceContent")))
            self.cite({**citation, **fields(fields(citation.get("location")).get("web")), "quote": quote})
        block.parts.clear()

    def _stop(self, index: object) -> None:
        if (block := self._open.pop(index, None)) is None:
            return
        self.hold(-block.size)
        text, data, signature = block.text.getvalue(), block.bytes.getvalue(), block.signature.getvalue()
        if block.is_clients:
            self.bare_call = None if block.has_content else index
        elif block.call:
            call = {**block.call, "input": parse_object(text or "{}") or {}}
            native = self.native(WHOLE_BLOCK, {"toolUse": call})
            self.ran(call["toolUseId"], call["name"], text, native) if self.rich else self._set_apart(native)
        elif block.result:
            native = self.native(WHOLE_BLOCK, {"toolResult": {**block.result, "content": block.parts}})
            values = [part.get("json", part.get("text", part)) for part in block.parts]
            content, failed = values[0] if len(values) == 1 else values, text_of(block.result.get("status")) == "error"
            self.got(block.result["toolUseId"], content, failed, native) if self.rich else self._set_apart(native)
        elif block.image and self.rich:
            self.file(f"image/{text_of(block.image['format'])}", data, text)
        elif block.image:
            self._set_apart(ProviderData("image", plain({"format": block.image["format"], "bytes": data, "uri": text})))
        elif data:
            self._set_apart(self.native(WHOLE_BLOCK, {"reasoningContent": {"redactedContent": data}}))
        elif signature:
            if self._in_block:
                self._in_block = False
                self.end_block()
            self.keep(SIGNATURE, signature)
            if text:  # as it was signed, whatever an operator makes of the block
                self.send(self.native(_SIGNED_TEXT, {"text": text}, "text"))
        else:
            self._send_citations(block)

    def _set_apart(self, data: ProviderData) -> None:
        self._in_block = False
        self.end_block()
        self.send(data)

    def _finish(self, stop: Fields) -> None:
        for index in list(self._open):
            self._stop(index)
        if more := stop.get("additionalModelResponseFields"):
            self.data("stop_details", more)
        reason = text_of(stop.get("stopReason")) or "end_turn"
        if reason.startswith("malformed_"):
            raise failed_with(reason)
        self.stop_reason = _REASONS.get(reason, reason)

    def _metadata(self, metadata: Fields) -> None:
        if trace := fields(metadata.get("trace")):
            self.data("trace", trace)
            self.name_model(fields(trace.get("promptRouter")).get("invokedModelId"))
        usage = fields(metadata.get("usage"))
        read, written = usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens")
        self.usage(
            usage.get("outputTokens"),
            usage.get("inputTokens"),
            input_tokens=sum_of(usage.get("inputTokens"), read, written),  # Bedrock counts cached input apart
            cache_read_tokens=read,
            cache_write_tokens=written,
        )


def _bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else base64_bytes(text_of(value))


def _deltas_of(block: Fields) -> list[Fields]:
    """A block of a response that was not streamed."""
    cited, reasoning = fields(block.get("citationsContent")), fields(block.get("reasoningContent"))
    content = fields(block.get("toolResult")).get("content")
    return [
        {**block, "reasoningContent": reasoning.get("reasoningText", reasoning), "toolResult": content},
        *list_of(cited.get("content")),
        *({"citation": citation} for citation in list_of(cited.get("citations"))),
    ]


def bedrock_converse(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn the `stream` of a `converse_stream` response into chunks. It takes the body's bytes too."""
    return _Bedrock.operator(max_held=max_held, rich=rich)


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


def _messages(items: Sequence[User | Reply]) -> list[Message]:
    """Bedrock wants the roles in turn, the user's first."""
    messages: list[Message] = []
    names = UniqueIds()

    for item in items:
        if isinstance(item, Reply):
            add_content(messages, "assistant", _said(item))
            add_content(messages, "user", [_result(call, result) for call, result in item.results])
        user = item if isinstance(item, User) else item.files_as_user()
        content = [_user_block(part, names) for part in user.parts]
        if any("document" in block for block in content) and not any("text" in block for block in content):
            content.append({"text": "[See the attached file.]"})  # a document must come with text
        add_content(messages, "user", content)
    if messages and messages[0]["role"] == "assistant":
        messages.insert(0, {"role": "user", "content": [{"text": "[The conversation begins.]"}]})
    trim_last_answer(messages)
    return messages


def _said(reply: Reply) -> list[Message]:
    blocks = [block for piece, call in reply for block in _blocks(piece, call)]
    ran = {block["toolUse"]["toolUseId"] for block in blocks if "type" in block.get("toolUse", ())}
    finished = ran & {block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block}

    def is_left_hanging(block: Message) -> bool:
        tool = block.get("toolResult") or block.get("toolUse", {})
        return ("toolResult" in block or "type" in tool) and tool["toolUseId"] not in finished

    blocks = [block for block in blocks if not is_left_hanging(block)]
    while blocks and "reasoningContent" in blocks[-1]:
        blocks.pop()
    return blocks


def _blocks(piece: Piece, call: Call | None) -> list[Message]:
    blocks: list[Message] = []
    if call:
        blocks.append({"toolUse": {"toolUseId": call.id, "name": call.plain_name, "input": call.input}})
    elif piece.type == TEXT.name:
        blocks.append({"text": piece.text})
    if signatures := piece.of_kind(SIGNATURE):  # Claude refuses thinking with none, and other models refuse all
        signed = next((data["text"] for data in piece.of_kind(_SIGNED_TEXT)), None)  # a client has it blank
        text = text_of(signed) or (piece.text if piece.type == THINKING.name else "")
        blocks.append({"reasoningContent": {"reasoningText": {"text": text, "signature": text_of(signatures[0])}}})
    return blocks + [_as_given(whole) for whole in piece.of_kind(WHOLE_BLOCK)]


def _as_given(whole: Fields) -> Message:
    """Built anew from the fields that a model gives, so that a client can slip in no other."""
    if call := whole.get("toolUse"):
        given = {name: text_of(call[name]) for name in ("toolUseId", "name")}
        return {"toolUse": {**given, "input": {**call["input"]}, "type": _SERVER_CALL}}
    if result := whole.get("toolResult"):
        given = {name: text_of(result[name]) for name in ("toolUseId", "type", "status") if name in result}
        parts = [{"json": p["json"]} if "json" in p else {"text": text_of(p.get("text"))} for p in result["content"]]
        return {"toolResult": {**given, "content": parts}}
    return {"reasoningContent": {"redactedContent": text_of(whole["reasoningContent"]["redactedContent"])}}


def _result(call: Call, result: ToolResult) -> Message:
    value = parse_object(result.content) if isinstance(result.content, JsonText) else None
    text = result.content if result.content.strip() else "(nothing)"
    content = {"text": text} if value is None else {"json": value}
    return {
        "toolResult": without_none(toolUseId=call.id, content=[content], status="error" if result.is_error else None)
    }


def _user_block(part: str | Attachment, names: UniqueIds) -> Message:
    if isinstance(part, str):
        return {"text": part}
    # Never by its URL: Bedrock would read one in S3 with the server's own rights.
    if not (part.data and media_type_of(part) in _FILES):
        return {"text": in_words(part)}
    kind, format = _FILES[media_type_of(part)]
    block = {"format": format, "source": {"bytes": base64_text(part.data)}}
    if kind == "document":
        name = " ".join(re.findall(r"[A-Za-z0-9()\[\]-]+", part.name))[:100].strip() or "document"
        block["name"] = names.take(name).replace("_", " - ")
    return {kind: block}
