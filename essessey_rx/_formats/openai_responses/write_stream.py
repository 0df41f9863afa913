"""Responses API events.

A client runs a call when its item is done, and only the ending tells whether it may. So from the first call on, the
`done` of each item waits for the ending. They then go in order, which is the order in which Codex returns them.
"""

import re
from collections.abc import Mapping
from secrets import token_hex
from time import time

from ..._model.chunks import UNFINISHED_REASONS, Citation, ProviderData, TokenUsage
from ..._model.events import Block, Write
from ..._model.files import base64_in
from ..._model.kinds import TEXT, THINKING, TOOL_USE
from ..._model.request import ModelRequest
from ..._util.json import without_none
from .._base.failures import Failure
from .._base.payloads import Payload
from .._base.posted_request import posted_request_of
from .._base.reply_dialect import Item, ReplyDialect
from .._base.seals import seal
from ..openai_chat.shared_fields import custom_input, error_body
from .read_stream import CALL_TYPES

OUR_ID = re.compile(r"[a-z]+_essessey")  # a provider would look such an item up, and not find it
_ECHOED = ("instructions", "max_output_tokens", "metadata", "reasoning", "temperature", "text", "top_p")


class ResponsesDialect(ReplyDialect):
    name = format = "openai-responses"
    # Codex's idle timer does not see a comment.
    keep_alive = b'event: keepalive\ndata: {"type":"keepalive"}\n\n'
    error_body = staticmethod(error_body)

    def __init__(self, request: ModelRequest | None = None, *, is_whole: bool = False) -> None:
        super().__init__(request, is_whole=is_whole)
        self._response: Payload | None = None
        self._clear_output()

    def _clear_output(self) -> None:
        self._sequence_number = 0
        self._output: list[Payload] = []
        self._by_call: dict[Item, Payload] = {}
        self._last_thought: tuple[Payload, list[Payload]] = {}, []  # with what its seal holds
        self._first_held: int | None = None  # in `_output`
        self._annotations: list[Payload] = []  # of the open message
        self._phase: Payload = {}  # likewise

    def start(self, id: str, model: str) -> None:
        body = posted_request_of(self.request).body.value or {}
        self._response = {
            "id": re.sub("^msg_", "resp_", id),
            "object": "response",
            "created_at": int(time()),
            "model": model,
            **dict.fromkeys(["error", "incomplete_details", "usage"]),
            **{key: body.get(key) for key in _ECHOED},
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "tool_choice": body.get("tool_choice") or "auto",
            "tools": body.get("tools") or [],
            "store": False,
        }
        self._clear_output()
        for kind in "created", "in_progress":
            self._send_response(kind, "in_progress")

    def _emit(self, kind: str, **fields: object) -> None:
        self.send(
            {
                "type": kind if kind == "error" else f"response.{kind}",
                "sequence_number": self._sequence_number,
                **fields,
            }
        )
        self._sequence_number += 1

    def _send_response(self, kind: str, status: str, **fields: object) -> None:
        hidden = self.withdrawn if self.is_whole or status == "failed" else ()
        output = [item for item in self._output if item.get("call_id") not in hidden]
        self._emit(kind, response={**(self._response or {}), "status": status, "output": output, **fields})

    def _add(self, item: Payload) -> Payload:
        """Returns the fields by which later events name it."""
        if self._first_held is None and item.get("call_id") and item.get("execution") != "server":
            self._first_held = len(self._output)
        self._emit("output_item.added", output_index=len(self._output), item=item)
        self._output.append(item)
        return self._place()

    def _place(self) -> Payload:
        return {"item_id": self._output[-1].get("id"), "output_index": len(self._output) - 1}

    def _done(self, **fields: object) -> None:
        self._output[-1].update(fields)
        if self._first_held is None:
            self._emit("output_item.done", output_index=len(self._output) - 1, item=self._output[-1])

    def _writer(self, kind: str, **fields: object) -> Write:
        return lambda text: self._emit(kind, **fields, delta=text)

    def open_item(self, item: Item) -> Write:
        if item.kind is TOOL_USE:
            return self._open_call(item)
        if item.kind is TEXT:
            message = {"type": "message", "id": _new_id("msg"), "role": "assistant", "status": "in_progress"}
            place = self._add(message | {"content": []})
            self._emit("content_part.added", **place, content_index=0, part=_text_part("", []))
            return self._writer("output_text.delta", **place, content_index=0, logprobs=[])
        place = self._add({"type": "reasoning", "id": _new_id("rs"), "summary": []})
        if item.text.tell():
            self._emit("reasoning_summary_part.added", **place, summary_index=0, part=_summary_part(""))
        return self._writer("reasoning_summary_text.delta", **place, summary_index=0)

    def _open_call(self, item: Item) -> Write:
        is_custom, namespace = item.tool.get("custom"), item.tool.get("namespace")
        call = {"type": "custom_tool_call", "input": ""} if is_custom else {"type": "function_call", "arguments": ""}
        call |= {"id": _new_id("ctc" if is_custom else "fc"), "call_id": item.id, "status": "in_progress"}
        call |= without_none(
            name=item.name.removeprefix(f"{namespace}.") if namespace else item.name, namespace=namespace
        )
        self._by_call[item] = call
        place = self._add(call)
        # A custom tool's input is a string inside the arguments, so it goes when they are whole.
        return len if is_custom else self._writer("function_call_arguments.delta", **place)

    def close_item(self, item: Item) -> None:
        text, place = item.text.getvalue(), self._place()
        if item.kind is TEXT:
            self._close_message(text, place | {"content_index": 0})
        elif item.kind is THINKING:
            if text:
                self._emit("reasoning_summary_text.done", **place, summary_index=0, text=text)
                self._emit("reasoning_summary_part.done", **place, summary_index=0, part=_summary_part(text))
            self._done(summary=[_summary_part(text)] if text else [], encrypted_content=seal(item.data))
            self._last_thought = self._output[-1], item.data
        elif item.tool.get("custom"):
            self._emit("custom_tool_call_input.delta", **place, delta=(input := custom_input(text)))
            self._emit("custom_tool_call_input.done", **place, input=input)
            self._done(input=input, status="completed")
        else:
            self._emit("function_call_arguments.done", **place, arguments=text)
            self._done(arguments=text, status="completed")

    def _close_message(self, text: str, place: Payload) -> None:
        annotations, self._annotations, phase, self._phase = self._annotations, [], self._phase, {}
        for index, annotation in enumerate(annotations):
            self._emit("output_text.annotation.added", **place, annotation_index=index, annotation=annotation)
        self._emit("output_text.done", **place, text=text, logprobs=[])
        self._emit("content_part.done", **place, part=_text_part(text, annotations))
        self._done(content=[_text_part(text, annotations)], status="completed", **phase)

    def take_native(self, note: ProviderData, item: Item | None) -> bool:
        if note.format != self.format or note.kind != "output_item":
            return False
        kind = note.data.get("type")
        if kind == "message":
            self._phase = without_none(phase=note.data.get("phase"))
            parts = note.data.get("content") or []
            if item and len(parts) == 1 and parts[0].get("text") == item.text.getvalue():  # so their places hold
                self._annotations = list(parts[0].get("annotations") or self._annotations)
        elif kind in CALL_TYPES and item in self._by_call:  # two namespaces may each have a tool of this name
            self._by_call[item] |= without_none(namespace=note.data.get("namespace"), caller=note.data.get("caller"))
        elif kind not in (*CALL_TYPES, "reasoning"):
            self._send_whole(dict(note.data))
            return True
        return False

    def _send_whole(self, item: Payload) -> None:
        self.end_item()
        self.has_content = True
        self._add(item)
        self._done()

    def send_image(self, block: Block) -> bool:
        if (image := base64_in(block.text)) is None:
            return False
        self._send_whole({"type": "image_generation_call", "id": _new_id("ig"), "status": "completed", "result": image})
        return True

    def cite(self, citation: Citation) -> None:
        if citation.url and self.item and self.item.kind is TEXT:
            end = self.item.text.tell()
            cited = {"url": citation.url, "title": citation.title, "start_index": end, "end_index": end}
            self._annotations.append({"type": "url_citation", **cited})

    def seal_late(self, data: list[Payload]) -> None:
        """Only the final response can have it."""
        thought, sealed = self._last_thought
        thought["encrypted_content"] = seal(sealed + data)

    def streams_early(self, failure: Failure, headers: Mapping[str, str]) -> bool:
        """Codex, which names itself in this header, compacts its history only after `response.failed`."""
        return failure.is_too_long and "originator" in headers

    def wants_empty_thoughts(self) -> bool:
        return True  # this API's own answers begin with one

    def finish(self, reason: str, usage: TokenUsage, stop_sequence: str | None) -> None:
        is_unfinished = reason in UNFINISHED_REASONS
        said = [item for item in self._output if item.get("type") in ("message", *CALL_TYPES)]
        for item in said:
            if item.get("call_id") in self.withdrawn or (is_unfinished and item is said[-1]):
                item["status"] = "incomplete"
        for index in () if self._first_held is None else range(self._first_held, len(self._output)):
            self._emit("output_item.done", output_index=index, item=self._output[index])
        details = (
            {"reason": "content_filter" if reason == "refusal" else "max_output_tokens"} if is_unfinished else None
        )
        status = "incomplete" if is_unfinished else "completed"
        self._send_response(status, status, incomplete_details=details, usage=_usage_payload(usage))

    def fail(self, failure: Failure) -> None:
        """The SDKs raise at the first of these two events, and Codex reads the second."""
        if self._response is None:
            self.start(f"resp_{token_hex(12)}", "")
        error = error_body(failure)["error"]
        code = error["code"] or ("server_error" if failure.status >= 500 else "invalid_prompt")
        self._emit("error", code=code, message=error["message"], param=None, error=error)
        self._send_response("failed", "failed", error={"code": code, "message": error["message"]})

    def whole_reply(self, payloads: list[Payload]) -> Payload:
        return payloads[-1]["response"]  # type: ignore[no-any-return]


def _new_id(prefix: str) -> str:
    return f"{prefix}_essessey{token_hex(12)}"


def _text_part(text: str, annotations: list[Payload]) -> Payload:
    return {"type": "output_text", "text": text, "annotations": annotations, "logprobs": []}


def _summary_part(text: str) -> Payload:
    return {"type": "summary_text", "text": text}


def _usage_payload(usage: TokenUsage) -> Payload:
    input, output = usage.input_tokens or 0, usage.output_tokens or 0
    cached = {"cached_tokens": usage.cache_read_tokens or 0, "cache_write_tokens": usage.cache_write_tokens or 0}
    return {
        "input_tokens": input,
        "input_tokens_details": cached,
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": input + output,
    }
