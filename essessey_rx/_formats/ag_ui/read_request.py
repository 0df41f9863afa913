"""AG-UI's messages, read and written."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby
from math import inf
from typing import Any

import orjson

from ..._model.chunks import Approval, Attachment, Citation
from ..._model.conversation import Chat, User
from ..._model.events import Block
from ..._model.files import base64_text
from ..._model.kinds import LIBRARY_KEY, PROVIDER_CALL, PROVIDER_RESULT, TEXT, THINKING, TOOL_RESULT, TOOL_USE
from ..._model.turn import Turn
from ..._rules.calls import UniqueIds
from ..._util.errors import PipelineError
from ..._util.json import json_text, loads, parse_object, without_none
from ..._util.json_node import JsonNode
from .._base.history import History, Message, as_turn, in_words
from .._base.posted import TurnBuilder, declared_tools, file_at, message_id_in, name_in, rest_of, system_text
from .._base.replay import replay
from .write_stream import AgUiDialect

_OF_THE_TURN = ("assistant", "reasoning", "tool", "activity")
_MEDIA = ("image", "audio", "video")
# What we kept with a piece of a turn, the id of the call that it is or answers, and how to add it.
_Piece = tuple[JsonNode, str, Callable[[], None]]


def read(body: JsonNode, allow_system: bool) -> Chat:
    chat = Chat(history=[], thread_id=body["threadId"].text(""), tools=declared_tools(body["tools"]))
    chat.extra = rest_of(body, "threadId", "messages", "tools", "resume")
    instructions = []
    for is_turn, group in groupby(body["messages"], lambda message: message["role"].text() in _OF_THE_TURN):
        messages = list(group)
        if is_turn:
            chat.history.append(_turn(messages))
            chat.message_id = _continued(messages)
            continue
        for message in messages:
            if message["role"].text() == "user":
                chat.history.append(_user(message))
                chat.message_id = None
            elif message["role"].text() in ("system", "developer"):
                instructions.append(system_text(message, message["content"].text(), allow_system))
            else:
                raise message["role"].error("is not a role of AG-UI's")
    if answers := [_answer(entry) for entry in body["resume"]]:
        if (last := next((item for item in reversed(chat.history) if isinstance(item, Turn)), None)) is None:
            raise body["resume"].error("answers an interrupt, but the messages hold no call")
        last.parts = [*last.parts, *answers]
    chat.system = "\n\n".join(instructions)
    return chat


def _continued(messages: list[JsonNode]) -> str | None:
    """The next run's messages get this id and a number, which must not be those of an earlier try."""
    ids = [message_id_in(message["id"]) for message in messages]
    last = next(
        (id for id, message in zip(ids[::-1], messages[::-1], strict=True) if message["role"].text() == "assistant"), ""
    )
    return last if last and not any(id.startswith(f"{last}-") for id in ids) else None


def _answer(entry: JsonNode) -> Approval:
    """It does not say which call it is for. Only the holder of the secret can tell."""
    id, status, payload = entry["interruptId"].text(), entry["status"].text(), entry["payload"]
    if status == "cancelled":
        return Approval(id, "", False)
    if status != "resolved":
        raise entry["status"].error("must be resolved or cancelled")
    if isinstance(payload.value, bool):
        return Approval(id, "", payload.value)
    return Approval(id, "", payload["approved"].expect(bool), payload["reason"].text(""))


def _user(message: JsonNode) -> User:
    content = message["content"]
    parts = [content.text()] if not isinstance(content.value, list) else [_user_part(part) for part in content]
    return User(*parts, id=message["id"].text(""))


def _user_part(part: JsonNode) -> str | Attachment:
    if (type := part["type"].text()) == "text":
        return part["text"].text()
    if type == "binary":  # as clients before 1.0 post files
        source, media_type, name = (
            part["url" if part["url"] else "data"],
            part["mimeType"].text(),
            part["filename"].text(""),
        )
        is_url = bool(part["url"])
    elif type in (*_MEDIA, "document"):
        if part["source"]["type"].text() not in ("data", "url"):
            raise part["source"]["type"].error("must be data or url")  # a provider's file id could be anyone's
        source, is_url = part["source"]["value"], part["source"]["type"].text() == "url"
        media_type = part["source"]["mimeType"].text("") or (f"{type}/*" if type in _MEDIA else "")
        name = part["metadata"]["filename"].text("") if isinstance(part["metadata"].value, Mapping) else ""
    else:
        raise part["type"].error("is not that of text or a file")
    return file_at(source, source.text() if is_url else f"data:;base64,{source.text()}", media_type, name)


def _turn(messages: list[JsonNode]) -> Turn:
    """The client moves calls and results next to one another. The places that we marked put them back."""
    first = next(iter(messages[0]["toolCalls"]), messages[0]) if not messages[0]["metadata"] else messages[0]
    builder = TurnBuilder(first["metadata"][LIBRARY_KEY]["run"] or messages[0]["id"])
    runs: dict[str, int] = {}
    run_of_call: dict[str, int] = {}
    placed: list[tuple[tuple[int, float], Callable[[], None]]] = []
    latest: tuple[int, float] = (-1, 0)
    for kept, call, add in (piece for message in messages for piece in _pieces(message, builder)):
        place = latest  # a piece that was stopped, or was not rich, has no mark
        if kept["place"]:
            place = runs.setdefault(kept["run"].text(), len(runs)), kept["place"].expect(int)
            run_of_call.setdefault(call, place[0])
        elif call and call in run_of_call:  # a result from the client follows all of its call's run
            place = run_of_call[call], inf
        placed.append((place, add))
        latest = max(latest, place)
    for _, add in sorted(placed, key=lambda pair: pair[0]):
        add()
    return builder.turn()


def _pieces(message: JsonNode, builder: TurnBuilder) -> Iterator[_Piece]:
    role, kept = message["role"].text(), message["metadata"][LIBRARY_KEY]
    if role == "tool" and kept["isRunning"].expect(bool, False):
        return  # no result, but what keeps the client from running the provider's call
    if role == "tool":
        id, error = name_in(message["toolCallId"]), message["error"].text("")
        parts = _user(message).parts if message["content"] else []
        text = "\n".join(filter(None, [*(part if isinstance(part, str) else in_words(part) for part in parts), error]))
        kind = PROVIDER_RESULT if kept["providerExecuted"].expect(bool, False) else TOOL_RESULT
        block = Block(0, kind.name, text, id, "", bool(error) or kept["isError"].expect(bool, False))
        block.is_json = kept["isJson"].expect(bool, False) and _is_json(text)
        yield kept, id, partial(builder.add, block, kept)
    elif role != "activity":
        citations = tuple(citation.build(Citation) for citation in message["metadata"]["citations"])
        prose = TEXT if role == "assistant" else THINKING
        if message["content"].text("") or kept or citations:
            yield kept, "", partial(builder.add_prose, prose.name, message["content"].text(""), kept, citations)
        for call in message["toolCalls"]:
            kept, function = call["metadata"][LIBRARY_KEY], call["function"]
            type = (PROVIDER_CALL if kept["providerExecuted"].expect(bool, False) else TOOL_USE).name
            arguments = function["arguments"].text("")
            arguments = arguments if parse_object(arguments) is None or _is_json(arguments) else ""
            block = Block(0, type, arguments, name_in(call["id"]), name_in(function["name"]))
            yield kept, block.id, partial(builder.add, block, kept)
            if interrupt := call["metadata"]["interrupt"]:
                yield kept, block.id, partial(builder.add, Approval(interrupt["id"].text(), block.id))


def _is_json(text: str) -> bool:
    """The limits on a body do not reach into its strings, whose JSON may be too deep or too large to write again."""
    try:
        return bool(orjson.dumps(orjson.loads(json_text(loads(text)))))
    except (ValueError, TypeError, PipelineError):
        return False


def write_messages(history: History) -> list[Message]:
    writer, runs = _Writer(), UniqueIds()
    for position, item in enumerate(history):
        if isinstance(item, User):
            is_text = len(item.parts) == 1 and isinstance(item.parts[0], str)
            content = item.text if is_text else [*map(_part, item.parts)]
            writer.add({"id": item.id or f"user-{position}", "role": "user", "content": content})
        else:
            turn = as_turn(item)
            for payload in replay(turn, AgUiDialect(), runs.take(turn.id or f"assistant-{position}")):
                writer.apply(payload)
    return [message for group in writer.groups.values() for message in group]


def _part(part: str | Attachment) -> Message:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    kind = part.media_type.partition("/")[0]
    source = {
        "type": "url" if part.url else "data",
        "value": part.url or base64_text(part.data),
        "mimeType": part.media_type,
    }
    return without_none(
        type=kind if kind in _MEDIA else "document",
        source=source,
        metadata={"filename": part.name} if part.name else None,
    )


class _Writer:
    """Adds a stream's payloads up as the client does."""

    def __init__(self) -> None:
        self.groups: dict[object, list[Message]] = {}  # each message, followed by the results of its calls
        self._calls: dict[str, tuple[Message, str]] = {}  # those with no result, each with its message's id

    def add(self, message: Message) -> None:
        self.groups[len(self.groups)] = [message]

    def _message(self, id: str, role: str) -> Message:
        return self.groups.setdefault(id, [{"id": id, "role": role}])[0]

    def apply(self, payload: Any) -> None:
        type = "" if isinstance(payload, Approval) else payload["type"]
        if type.startswith(("TEXT_MESSAGE", "REASONING_MESSAGE")):
            target = self._message(payload["messageId"], "assistant" if type.startswith("TEXT") else "reasoning")
            target["content"] = target.get("content", "") + payload.get("delta", "")
        elif type == "TOOL_CALL_START":
            function = {"name": payload["toolCallName"], "arguments": ""}
            target = {"id": payload["toolCallId"], "type": "function", "function": function}
            self._message(payload["parentMessageId"], "assistant").setdefault("toolCalls", []).append(target)
            self._calls[target["id"]] = target, payload["parentMessageId"]
        elif type in ("TOOL_CALL_ARGS", "TOOL_CALL_END"):
            target = self._calls[payload["toolCallId"]][0]
            target["function"]["arguments"] += payload.get("delta", "")
        elif type == "TOOL_CALL_RESULT" and payload["toolCallId"] in self._calls:
            target = {
                "id": payload["messageId"],
                "role": "tool",
                **{name: payload[name] for name in ("toolCallId", "content")},
            }
            call, parent = self._calls[payload["toolCallId"]]
            if not payload.get("metadata", {}).get(LIBRARY_KEY, {}).get("isRunning"):
                del self._calls[payload["toolCallId"]]
            call.get("metadata", {}).pop("interrupt", None)
            self.groups[parent].append(target)
        else:
            # The client keeps these beside its messages, so a page that is loaded anew has to take them from there.
            for interrupt in payload.get("outcome", {}).get("interrupts", ()) if type == "RUN_FINISHED" else ():
                if interrupt["toolCallId"] in self._calls:
                    self._calls[interrupt["toolCallId"]][0].setdefault("metadata", {})["interrupt"] = interrupt
            return
        if "metadata" in payload:
            target["metadata"] = target.get("metadata", {}) | payload["metadata"]
