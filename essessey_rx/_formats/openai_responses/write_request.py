"""A history as the `input`, and tools as the `tools`, of OpenAI's Responses API."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..._model.chunks import Attachment
from ..._model.files import base64_text, is_web_url, url_of
from ..._model.kinds import FILE, PROVIDER_CALL, TEXT, THINKING
from ..._model.request import SystemMessage
from ..._util.json import copy_json, without_none
from .._base.attachments import file_as_text, media_type_of
from .._base.history import History, group_by_user_message
from .._base.messages import Message
from .._base.reply import Call, Piece, Reply, attachment_of
from .._base.tools import PLAIN_NAME, declaration
from ..openai_chat.write_request import OPENAI_IMAGES
from .read_stream import CALL_TYPES, STORE

TOOL_NAME = PLAIN_NAME
_VALID_ID = re.compile(r".{1,64}")
_NEED_NO_REASONING = ("compaction", "reasoning_deadline", "current_time_reminder")
# Not an item that gives instructions, grants an approval, or stands for some other stored item.
_SENT_BACK_WHOLE = re.compile(
    "|".join(_NEED_NO_REASONING) + r"|mcp_list_tools|mcp_approval_request|program(_output)?|tool_search_output"
    r"|(?!function|custom_tool)\w+_call(_output)?"
)
# The block has the call's content. The SDK's helpers add `parsed_arguments`, and a `role` would make it a message.
_NOT_KEPT_ON_A_CALL = ("type", "arguments", "input", "parsed_arguments", "role")
_PROSE = {TEXT.name: "message", THINKING.name: "reasoning"}


@dataclass(slots=True)
class _Slot:
    """The position of an output item. Its block comes first, and the item never comes if the answer was stopped."""

    type: str
    item: Message = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)
    call: Call | None = None


def write_messages(history: History) -> list[Message]:
    writer = _Writer()
    groups = group_by_user_message(
        history,
        "openai-responses",
        valid_id=_VALID_ID,
        takes_file_back=lambda piece: piece.data,
        takes_file_in_result=lambda call, file: True,
    )
    for replies, user in groups:
        writer.add_replies(replies, is_last=user is None)
        if user:
            role = "developer" if isinstance(user, SystemMessage) else "user"
            writer.items.append({"role": role, "content": [_user_part(part) for part in user.parts]})
    return copy_json(writer.items)


def write_tools(tools: list[Message]) -> list[Message]:
    """Unless told otherwise, this API makes a tool strict, and the model then fills in every optional parameter."""
    return [{"type": "function", **declaration(tool), "strict": False} for tool in tools]


def takes_file(file: Attachment) -> bool:
    return bool(file.data or is_web_url(file.url)) and media_type_of(file) in (*OPENAI_IMAGES, "application/pdf")


def _slots(reply: Reply) -> list[_Slot]:
    slots: list[_Slot] = []
    unfilled: dict[str, _Slot] = {}
    for piece, call in reply:
        items = piece.data_of("output_item")
        if call:
            slots.append(_Slot("call", next((item for item in items if item["type"] in CALL_TYPES), {}), call=call))
        elif kind := _PROSE.get(piece.type):
            if kind not in unfilled or unfilled[kind] is not slots[-1]:
                slots.append(_Slot(kind))
                unfilled[kind] = slots[-1]
            unfilled[kind].texts.append(piece.text)
        elif piece.block and piece.type == PROVIDER_CALL.name and not items:  # an image's item comes with its file
            slots.append(slot := _Slot(f"{piece.block.name}_call"))
            unfilled[slot.type] = slot
        for item in items:
            kind = item["type"]
            if kind in _PROSE.values() or (_SENT_BACK_WHOLE.fullmatch(kind) and "role" not in item):
                # One with no block has no place yet. But llama.cpp ends a message only after the calls that follow it.
                if not ((piece.block or kind == "message") and kind in unfilled):
                    # If `recover` has hidden the reasoning, its item is inside the text that it led to.
                    leads_text = kind == "reasoning" and piece.type == TEXT.name and items[-1]["type"] == "message"
                    unfilled[kind] = _Slot(kind)
                    slots.insert(len(slots) - leads_text, unfilled[kind])
                unfilled.pop(kind).item = _with_image(item, piece, items) if kind == "image_generation_call" else item
    return slots


def _without_repeats(slots: list[_Slot]) -> Iterator[_Slot]:
    """Reasoning whose id has come before in this reply, and which has nothing new sealed in it, is not missed."""
    seen: set[tuple[object, object]] = set()
    for slot in slots:
        if slot.type == "reasoning" and (id := slot.item.get("id")):
            if (identity := (id, slot.item.get("encrypted_content") or None)) in seen:
                continue
            seen |= {identity, (id, None)}
        yield slot


class _Writer:
    """The API refuses reasoning without the item that followed it, and the id of an item without its reasoning."""

    def __init__(self) -> None:
        self.items: list[Message] = []
        self._ids: set[str] = set()
        self._sealed: set[str] = set()  # each reasoning item's `encrypted_content`
        self._pending_calls: set[str] = set()  # the calls in whole items that have no output yet

    def add_replies(self, replies: list[Reply], *, is_last: bool) -> None:
        slots_by_reply = [_slots(reply) for reply in replies]
        answered = {
            slot.item.get("call_id") for slots in slots_by_reply for slot in slots if slot.type.endswith("_output")
        }
        answered.add(None)
        for reply, slots in zip(replies, slots_by_reply, strict=True):
            for slot in slots:
                waits = slot.type == "mcp_approval_request" or slot.item.get("call_id") not in answered
                if waits and not (is_last or slot.call):
                    slot.item = {}
            added = self._add(slots, is_stored=not reply.data_of(STORE))
            calls = {item["call_id"]: item for item in added if item.get("type") in CALL_TYPES}
            for call, result in reply.results:
                content = [*map(_user_part, call.result_parts)] or result.content
                output = {"type": f"{calls[call.id]['type']}_output", "call_id": call.id, "output": content}
                self.items.append(output | without_none(caller=calls[call.id].get("caller")))

    def _add(self, slots: list[_Slot], *, is_stored: bool) -> list[Message]:
        first, has_its_reasoning = len(self.items), True
        thoughts: list[_Slot] = []
        for slot in _without_repeats(slots):
            if slot.type == "reasoning":
                thoughts.append(slot)
                continue
            reasoning = [item for each in thoughts if (item := self._reasoning(each, is_stored))]
            is_new = self._is_new(slot.item)
            if thoughts:
                has_its_reasoning = bool(reasoning) and is_new and all(each.item for each in (*thoughts, slot))
            if item := self._item(slot, keeps_id=is_new and (has_its_reasoning or slot.type in _NEED_NO_REASONING)):
                self.items += [*reasoning, item] if has_its_reasoning else [item]
            thoughts = []
        return self.items[first:]

    def _is_new(self, item: Message) -> bool:
        id = item.get("id")
        is_new = id not in self._ids
        self._ids.update([id] if id else [])
        return is_new

    def _reasoning(self, slot: _Slot, is_stored: bool) -> Message:
        """Empty if the API would refuse it. xAI gives one id to several items, each with its own sealed content."""
        item = _with_texts(slot.item, slot.texts) if slot.item.get("id") else {}
        is_new = self._is_new(item)
        if sealed := item.get("encrypted_content"):
            is_new = is_new or sealed not in self._sealed
            self._sealed.add(sealed)
        return item if is_new and (is_stored or sealed or item.get("content")) else {}

    def _item(self, slot: _Slot, *, keeps_id: bool) -> Message:
        item = {name: value for name, value in slot.item.items() if name != "created_by"}  # it is valid only in output
        if (caller := (item.get("caller") or {}).get("caller_id")) and caller not in self._pending_calls:
            del item["caller"]
        if slot.call or slot.type == "message":
            item |= {} if keeps_id else {"id": None, "status": None}
            return _call(item, slot.call) if slot.call else _message(item, "".join(slot.texts))
        if slot.type.endswith("_output") and (call_id := item.get("call_id")):
            is_awaited = call_id in self._pending_calls
            self._pending_calls.discard(call_id)
            return item if is_awaited else {}
        if keeps_id and item.get("call_id"):
            self._pending_calls.add(item["call_id"])
        return item if keeps_id else {}


def _call(item: Message, call: Call) -> Message:
    kept = {name: value for name, value in item.items() if value is not None and name not in _NOT_KEPT_ON_A_CALL}
    kept |= {"call_id": call.id, "name": call.sanitized_name(128)}
    if item.get("type") == "custom_tool_call":
        kept.pop("status", None)
        return {"type": item["type"], **kept, "input": call.input.get("input", "")}
    return {"type": "function_call", **kept, "arguments": call.arguments}


def _message(item: Message, text: str) -> Message:
    phase = without_none(phase=item.get("phase"))
    # llama.cpp needs the type even where OpenAI does not.
    if not item.get("id"):
        return {"type": "message", "role": "assistant", "content": text, **phase} if text else {}
    content = item.get("content") or []
    if not content or "".join(part.get("text") or part.get("refusal") or "" for part in content) != text:
        content = [{"type": "output_text", "text": text, "annotations": []}]  # rewritten, or back from a client
    status = item.get("status") or "completed"
    return {"type": "message", "role": "assistant", "id": item["id"], "status": status, **phase, "content": content}


def _with_texts(item: Message, texts: list[str]) -> Message:
    """Fills in the texts that a client posts back blank. If both fields are blank, the text was the summary."""
    names = ("type", "id", "status", "summary", "content", "encrypted_content")
    kept: Message = {"summary": []} | without_none(**{name: item.get(name) for name in names})
    blank = next((name for name in ("summary", "content") if item.get(name, ...) is None), None)
    if blank and not (item.get("summary") or item.get("content")):
        if not (texts or item.get("encrypted_content")):
            return {}
        kept[blank] = [{"type": "summary_text" if blank == "summary" else "reasoning_text", "text": t} for t in texts]
    return kept


def _with_image(item: Message, piece: Piece, items: list[Message]) -> Message:
    """With no bytes, it would stand for a stored image."""
    image = (
        base64_text(attachment_of(piece).data) if piece.type == FILE.name and item is items[0] else item.get("result")
    )
    return item | {"result": image} if image else {}


def _user_part(part: str | Attachment) -> Message:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if not takes_file(part):
        return {"type": "input_text", "text": file_as_text(part)}
    if media_type_of(part) in OPENAI_IMAGES:
        return {"type": "input_image", "image_url": url_of(part), "detail": "auto"}
    where = {"file_url": part.url} if part.url else {"filename": part.name or "file.pdf", "file_data": url_of(part)}
    return {"type": "input_file", **where}
