"""A Converse stream to chunks, from boto3, aiobotocore or its raw frames."""

from collections.abc import Hashable, Mapping
from functools import partial
from io import BytesIO, StringIO
from typing import Any

from ..._engine.pipeline import Operator
from ..._framing.aws_event_stream import EventStreamParser
from ..._model.chunks import (
    CUT_OFF_REASONS,
    SIGNATURE,
    WHOLE_BLOCK,
    Chunk,
    EndBlock,
    ProviderData,
    arguments_text,
)
from ..._model.files import base64_bytes
from ..._util.errors import PipelineError
from ..._util.json import parse_object, rough_size
from .._base.fields import Fields, as_fields, as_int, as_list, as_plain, as_text, sum_counts
from .._base.message_tracker import MessageTracker
from .._base.open_blocks import BlockBuffer, OpenBlocks
from .._base.provider import MAX_HELD, Provider
from .._base.provider_errors import finish_reason_error, reported_error

_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop")
_REASONS = {"tool_use": "end_turn", "guardrail_intervened": "refusal", "content_filtered": "refusal"}
SERVER_CALL = "server_tool_use"
SIGNED_TEXT = "reasoning"  # the kind of ProviderData that holds thinking as it was signed


class _Block(BlockBuffer):
    """Only a call, a result or an image has a start. Any other block begins with its first delta."""

    def __init__(self, start: Fields) -> None:
        self.call, self.result, self.image = (as_fields(start.get(name)) for name in ("toolUse", "toolResult", "image"))
        self.is_client_call = bool(self.call) and as_text(self.call.get("type")) != SERVER_CALL
        self.text, self.signature, self.bytes = StringIO(), StringIO(), BytesIO()
        self.parts: list[Any] = []  # of a result, or the citations that wait for their text


class BedrockProvider(Provider):
    name, operator_name = "bedrock", "bedrock_converse"
    item_to_mapping = staticmethod(as_fields)

    def __init__(self) -> None:
        self._message = MessageTracker(self)
        self._blocks = OpenBlocks(self, self._message, _Block, self._on_stop)
        self._in_block = False  # whether a block may be open downstream

    @staticmethod
    def make_framing(max_held: int, /) -> EventStreamParser:
        return EventStreamParser(max_held, "bedrock_converse()")

    @classmethod
    def recognises(cls, item: Fields) -> bool:
        is_event = len(item) == 1 and any(name in _EVENTS or name.endswith("Exception") for name in map(str, item))
        has_message = isinstance(output := item.get("output"), Mapping) and "message" in output
        return is_event or has_message or ("output" in item and "stopReason" in item)

    def on_item(self, item: Fields) -> None:
        if "stream" in item:
            raise PipelineError("This is the response around the stream. Pipe response['stream'].")
        if "output" in item:
            self._read_whole_response(item)
        else:
            for name, value in item.items():
                self._read_event(name, value)
        if len(item) > 1 or "contentBlockDelta" not in item:
            self._withdraw_shortcut()

    def _read_event(self, name: str, value: Any) -> None:
        if name == "contentBlockDelta":
            self._read_delta(as_int(value.get("contentBlockIndex")), as_fields(value["delta"]))
        elif name == "contentBlockStart":
            self._start_block(as_int(value.get("contentBlockIndex")), as_fields(value["start"]))
        elif name == "contentBlockStop":
            self._blocks.stop(as_int(value.get("contentBlockIndex")))
        elif name == "messageStart":
            self._message.start(None)
        elif name == "messageStop":
            self._read_stop(as_fields(value))
        elif name == "metadata":
            self._read_metadata(as_fields(value))
        elif name.endswith("Exception"):
            raise reported_error({"message": value.get("message", value.get("Message")) or name, "code": name})

    def _read_whole_response(self, response: Fields) -> None:
        content = as_list(as_fields(as_fields(response["output"]).get("message")).get("content"))
        self._message.start(None)
        for index, block in enumerate(map(as_fields, content), 1):
            is_client_call = self._start_block(index, block).is_client_call
            for delta in _deltas_of(block):
                self._read_delta(index, delta)
            if is_client_call and index == len(content) and as_text(response.get("stopReason")) in CUT_OFF_REASONS:
                self.send_call(index, incomplete=True)  # what there is of it comes as a smaller, valid object
            self._blocks.stop(index)
        self._read_stop(response)
        self._read_metadata(response)

    def _start_block(self, index: Hashable, start: Fields) -> _Block:
        block = self._blocks.start(index, start)
        self._blocks.grow(block, rough_size(start))
        if block.is_client_call:
            self._in_block = True
            self.send_call(index, "", block.call.get("toolUseId"), block.call.get("name"))
        return block

    def _read_delta(self, index: Hashable, delta: Fields) -> None:
        block = self._blocks.by_index.get(index) or self._start_block(index, {})
        if text := as_text(delta.get("text")):
            block.has_content |= not block.call
            self._in_block = True
            self._send_answer(text)
            self._offer_shortcut(text, self._send_answer)
        if reasoning := as_fields(delta.get("reasoningContent")):
            if thinking := as_text(reasoning.get("text")):
                self._in_block = False
                self._add_thinking(block, thinking)
                self._offer_shortcut(thinking, partial(self._add_thinking, block))
            if len(reasoning) > bool(thinking):
                signature, redacted = as_text(reasoning.get("signature")), _as_bytes(reasoning.get("redactedContent"))
                self._blocks.grow(block, block.signature.write(signature) + block.bytes.write(redacted))
                self._withdraw_shortcut()
        if arguments := as_fields(delta.get("toolUse")).get("input"):
            if not block.call:
                raise ValueError("arguments came for a block that is no call")
            block.has_content = True
            if block.is_client_call:
                self.send_call(index, arguments)
                if type(arguments) is str:
                    self._offer_shortcut(arguments, partial(self._send_fragment, index))
            else:
                self._blocks.grow(block, block.text.write(arguments_text(as_plain(arguments))))
        if image := as_fields(delta.get("image")):
            if image.get("error"):
                raise reported_error(image["error"])
            source = as_fields(image.get("source"))
            uri = as_text(as_fields(source.get("s3Location")).get("uri"))
            self._blocks.grow(block, block.bytes.write(_as_bytes(source.get("bytes"))) + block.text.write(uri))
        if parts := [*as_list(delta.get("toolResult")), *filter(None, [delta.get("citation")])]:
            block.parts += map(as_fields, parts)
            self._blocks.grow(block, rough_size(parts))
        if block.parts and block.has_content:
            self._send_citations(block)
        if len(delta) > 1:
            self._withdraw_shortcut()

    def _add_thinking(self, block: _Block, thinking: str) -> None:
        self._send_thinking(thinking)
        self._blocks.grow(block, block.text.write(thinking))

    def _send_citations(self, block: _Block) -> None:
        for citation in block.parts:
            self.send_data("citation", citation)
            quote = "".join(as_text(as_fields(part).get("text")) for part in as_list(citation.get("sourceContent")))
            self.send_citation(
                {**citation, **as_fields(as_fields(citation.get("location")).get("web")), "quote": quote}
            )
        block.parts.clear()

    def _on_stop(self, index: Hashable, block: _Block) -> None:
        text, data, signature = block.text.getvalue(), block.bytes.getvalue(), block.signature.getvalue()
        if block.is_client_call:
            self._message.empty_call = None if block.has_content else index
        elif block.call:
            call = {**block.call, "input": parse_object(text or "{}") or {}}
            native = self.native_data(WHOLE_BLOCK, {"toolUse": call})
            if self.rich:
                self.send_server_call(call["toolUseId"], call["name"], text, native)
            else:
                self._send_standalone(native)
        elif block.result:
            native = self.native_data(WHOLE_BLOCK, {"toolResult": {**block.result, "content": block.parts}})
            values = [part.get("json", part.get("text", part)) for part in block.parts]
            content, failed = values[0] if len(values) == 1 else values, as_text(block.result.get("status")) == "error"
            if self.rich:
                self.send_server_result(block.result["toolUseId"], content, failed, native)
            else:
                self._send_standalone(native)
        elif block.image and self.rich:
            self.send_file(f"image/{as_text(block.image['format'])}", data, text)
        elif block.image:
            self._send_standalone(
                ProviderData("image", as_plain({"format": block.image["format"], "bytes": data, "uri": text}))
            )
        elif data:
            self._send_standalone(self.native_data(WHOLE_BLOCK, {"reasoningContent": {"redactedContent": data}}))
        elif signature:
            if self._in_block:
                self._in_block = False
                self.send(EndBlock())
            self.keep(SIGNATURE, signature)
            if text:  # as it was signed, whatever an operator makes of the block
                self.send(self.native_data(SIGNED_TEXT, {"text": text}, "text"))
        else:
            self._send_citations(block)

    def _send_standalone(self, data: ProviderData) -> None:
        self._in_block = False
        self.send(EndBlock())
        self.send(data)

    def _read_stop(self, stop: Fields) -> None:
        self._blocks.stop_all()
        if more := stop.get("additionalModelResponseFields"):
            self.send_data("stop_details", more)
            if isinstance(more, Mapping) and more.get("stop_sequence"):
                self.send_data("stop_sequence", more["stop_sequence"])
        reason = as_text(stop.get("stopReason")) or "end_turn"
        if reason.startswith("malformed_"):
            raise finish_reason_error(reason)
        self.stop_reason = _REASONS.get(reason, reason)

    def _read_metadata(self, metadata: Fields) -> None:
        if trace := as_fields(metadata.get("trace")):
            self.send_data("trace", trace)
            self.set_model(as_fields(trace.get("promptRouter")).get("invokedModelId"))
        usage = as_fields(metadata.get("usage"))
        read, written = usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens")
        self.update_usage(
            usage.get("outputTokens"),
            usage.get("inputTokens"),
            input_tokens=sum_counts(usage.get("inputTokens"), read, written),  # Bedrock counts cached input apart
            cache_read_tokens=read,
            cache_write_tokens=written,
        )


def _as_bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else base64_bytes(as_text(value))


def _deltas_of(block: Fields) -> list[Fields]:
    """A block of a response that was not streamed."""
    cited, reasoning = as_fields(block.get("citationsContent")), as_fields(block.get("reasoningContent"))
    content = as_fields(block.get("toolResult")).get("content")
    return [
        {**block, "reasoningContent": reasoning.get("reasoningText", reasoning), "toolResult": content},
        *as_list(cited.get("content")),
        *({"citation": citation} for citation in as_list(cited.get("citations"))),
    ]


def bedrock_converse(*, max_held: int = MAX_HELD, rich: bool = False) -> Operator[Chunk]:
    """Turn the `stream` of a `converse_stream` response into chunks. It takes the body's bytes too."""
    return BedrockProvider.operator(max_held=max_held, rich=rich)
