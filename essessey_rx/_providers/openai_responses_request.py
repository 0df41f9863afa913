"""A history as the `input` of OpenAI's Responses API."""

import re
from dataclasses import dataclass, field

from .._chunks import Attachment
from .._conversation import User
from .._files import base64_text, url_of
from .._history import Call, History, Message, Piece, Reply, exchanges, file_in, in_words, media_type_of
from .._kinds import FILE, TEXT, THINKING
from .._shapes import known
from .openai_chat_request import OPENAI_IMAGES

_GOOD_ID = re.compile(r".{1,64}")
# Not an item that gives instructions, grants an approval, or stands for some other stored item.
_GO_BACK_WHOLE = re.compile(
    r"compaction|mcp_list_tools|mcp_approval_request|program(_output)?|tool_search_output"
    r"|(?!function|custom_tool)\w+_call(_output)?"
)
_RUN_BY_THE_USER = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")


@dataclass(slots=True)
class _Slot:
    """The place of an item. Text comes before its item is done, which in an answer that was stopped it never is."""

    type: str
    texts: list[str] = field(default_factory=list)
    item: Message | None = None
    is_theirs: bool = False


def write_messages(history: History) -> list[Message]:
    items: list[Message] = []
    everything = exchanges(history, "openai-responses", _GOOD_ID)
    for each in everything:
        if isinstance(each, Reply):
            items += _items(_slots(each), is_last=each is everything[-1])
            for call, result in each.results:
                items.append({"type": f"{_call(call)['type']}_output", "call_id": call.id, "output": result.content})
        if parts := (each if isinstance(each, User) else each.files_as_user(lambda piece: piece.data)).parts:
            items.append({"role": "user", "content": [_user_part(part) for part in parts]})
    return items


def _slots(reply: Reply) -> list[_Slot]:
    slots: list[_Slot] = []
    unfilled: dict[str, _Slot] = {}
    for piece, call in reply:
        if call:
            unfilled.pop("message", None)
            slots.append(_Slot("call", item=_call(call), is_theirs=bool(piece.data)))
        elif kind := {TEXT.name: "message", THINKING.name: "reasoning"}.get(piece.type):
            if kind not in unfilled:
                slots.append(unfilled.setdefault(kind, _Slot(kind)))
            unfilled[kind].texts.append(piece.text)
        for item in piece.of_kind("output_item"):
            kind = item["type"]
            if kind in unfilled:
                unfilled[kind].item, unfilled.pop(kind).is_theirs = item, True
            elif kind == "reasoning" or (_GO_BACK_WHOLE.fullmatch(kind) and "role" not in item):
                slots.append(_Slot(kind, item=_with_image(item, piece), is_theirs=True))
    return slots


def _items(slots: list[_Slot], *, is_last: bool) -> list[Message]:
    items: list[Message] = []
    outputs = {slot.item.get("call_id") for slot in slots if slot.item and slot.type.endswith("_output")}
    next_is_theirs = False
    for slot in reversed(slots):
        if slot.type == "reasoning":
            # The API refuses reasoning without the item that followed it.
            items += [_reasoning(slot.item, slot.texts)] if slot.item and next_is_theirs else []
        elif slot.item and slot.type in _RUN_BY_THE_USER and not (is_last or slot.item.get("call_id") in outputs):
            next_is_theirs = False
        else:
            items.append(
                _message(slot.item, "".join(slot.texts)) if slot.type == "message" else known(**slot.item or {})
            )
            next_is_theirs = slot.is_theirs
    return items[::-1]


def _call(call: Call) -> Message:
    theirs = [
        item for item in call.piece.of_kind("output_item") if item["type"] in ("function_call", "custom_tool_call")
    ]
    item = theirs[-1] if theirs else {"type": "function_call"}
    kept = known(**{name: item.get(name) for name in ("type", "id", "status", "namespace", "caller")})
    given = {"arguments": call.arguments} if item["type"] == "function_call" else {"input": call.input.get("input", "")}
    return kept | {"call_id": call.id, "name": call.plain_name, **given}


def _message(item: Message | None, text: str) -> Message:
    if item is None:
        return {"role": "assistant", "content": text}
    content = item.get("content") or []
    if "".join(part.get("text") or part.get("refusal") or "" for part in content) != text:
        content = [{"type": "output_text", "text": text, "annotations": []}]  # rewritten, or back from a client
    kept = known(**{name: item.get(name) for name in ("id", "status", "phase")})
    return {"type": "message", "role": "assistant", **kept, "content": content}


def _reasoning(item: Message, texts: list[str]) -> Message:
    """A client has the texts blank. Where it has both so, they were the summary's."""
    kept = known(
        **{name: item.get(name) for name in ("type", "id", "status", "summary", "content", "encrypted_content")}
    )
    for name, kind in ("summary", "summary_text"), ("content", "reasoning_text"):
        if name in item and item[name] is None and texts:
            kept[name], texts = [{"type": kind, "text": text} for text in texts], []
    return {"summary": []} | kept


def _with_image(item: Message, piece: Piece) -> Message:
    is_its_file = piece.type == FILE.name and item["type"] == "image_generation_call"
    return item | {"result": base64_text(file_in(piece).data)} if is_its_file else item


def _user_part(part: str | Attachment) -> Message:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if media_type_of(part) in OPENAI_IMAGES:
        return {"type": "input_image", "image_url": url_of(part), "detail": "auto"}
    if media_type_of(part) == "application/pdf":
        where = {"file_url": part.url} if part.url else {"filename": part.name or "file.pdf", "file_data": url_of(part)}
        return {"type": "input_file", **where}
    return {"type": "input_text", "text": in_words(part)}
