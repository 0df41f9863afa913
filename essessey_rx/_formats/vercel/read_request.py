"""What `useChat` posts, as a history."""

from collections.abc import Mapping

from ..._model.chunks import Approval, Attachment, Citation, DataPart, MessageMetadata, denial_text
from ..._model.conversation import Chat, User
from ..._model.events import Block
from ..._model.files import url_of
from ..._model.kinds import (
    FILE,
    LIBRARY_KEY,
    PROVIDER_CALL,
    PROVIDER_RESULT,
    TOOL_RESULT,
    TOOL_USE,
)
from ..._model.turn import Turn
from ..._util.json import json_text, parse_object
from ..._util.json_node import JsonNode
from ..._util.unicode import fix_surrogates
from .._base.posted import (
    TurnBuilder,
    declared_tools,
    posted_file,
    posted_name,
    result_block,
    system_text,
    unread_fields,
)
from .write_stream import PROSE_PARTS

_PROSE = {part: type for type, part in PROSE_PARTS.items()}
_WAITING = ("input-streaming", "input-available", "approval-requested", "approval-responded")


def read_request(body: JsonNode, allow_system: bool) -> Chat:
    chat = Chat(history=[], thread_id=body["id"].text(""), tools=declared_tools(body["tools"]))
    chat.extra = unread_fields(body, "id", "messages", "tools")
    instructions = []
    regenerated = body["messageId"].text("") if body["trigger"].text("") == "regenerate-message" else ""
    for message in body["messages"]:
        role, id = message["role"].text(), message["id"].text("")
        message["parts"].expect(list)
        if role == "assistant":
            if id and id == regenerated:  # the client cuts it off itself, but a transport may post all that it has
                break
            chat.history.append(_TurnReader(message).turn)
        elif role == "user":
            chat.history.append(_user(message))
            if id and id == regenerated:
                break
        elif role == "system":
            instructions.append(system_text(message, _user(message).text, allow_system))
        else:
            raise message["role"].error("must be user, assistant or system")
    if chat.history and isinstance(last := chat.history[-1], Turn) and not regenerated:
        chat.message_id = last.id or None
    chat.system = "\n\n".join(instructions)
    return chat


def _user(message: JsonNode) -> User:
    parts: list[str | Attachment] = []
    for part in message["parts"]:
        if (type := part["type"].text()) in ("text", "file"):
            parts.append(part["text"].text() if type == "text" else _file(part))
        elif not type.startswith("data-"):  # data parts are for the page; the AI SDK does not send them either
            raise part["type"].error("must be text or file")
    return User(*parts, id=message["id"].text(""))


def _file(part: JsonNode) -> Attachment:
    name = part["filename"].text("") or part["providerMetadata"][LIBRARY_KEY]["name"].text("")
    return posted_file(part["url"], part["url"].text(), part["mediaType"].text(""), name)


class _TurnReader:
    """A part holds a call and its result. A result goes after its step or, if the provider's, where we marked it."""

    def __init__(self, message: JsonNode) -> None:
        self._builder = TurnBuilder(message["id"])
        self._results: list[tuple[Block, JsonNode]] = []
        ours = [part["data"] for part in message["parts"] if part["type"].text() == f"data-{LIBRARY_KEY}"]
        self._marked_results: dict[str, tuple[Block, JsonNode] | None] = {
            data["result"].text(): None for data in ours if data["result"]
        }
        for part in message["parts"]:
            self._read(part, part["type"].text())
        self._end_step()
        if isinstance(metadata := message["metadata"].value, Mapping):
            self._builder.add(MessageMetadata(metadata))
        self.turn = self._builder.turn()

    def _read(self, part: JsonNode, type: str) -> None:
        builder = self._builder
        if type in _PROSE:
            builder.add_prose(_PROSE[type], part["text"].text(), part["providerMetadata"][LIBRARY_KEY])
        elif type == "step-start":
            self._end_step()
        elif type.startswith("tool-") or type == "dynamic-tool":
            self._tool(part, posted_name(part["toolName"]) if type == "dynamic-tool" else type.removeprefix("tool-"))
        elif type == "file":
            file = _file(part)
            block = Block(0, FILE.name, url_of(file), name=file.name, media_type=file.media_type)
            builder.add(block, part["providerMetadata"][LIBRARY_KEY])
        elif type in ("source-url", "source-document"):
            builder.add(Citation(part["url"].text(""), part["title"].text("")))
        elif type == f"data-{LIBRARY_KEY}":
            builder.add_data(part["data"])
            if result := self._marked_results.pop(part["data"]["result"].text(""), None):
                builder.add(*result)
        elif type.startswith("data-"):
            builder.add(DataPart(type.removeprefix("data-"), part["data"].value, part["id"].expect(str, None)))
        else:
            raise part["type"].error("is not that of a part which this server sends")

    def _tool(self, part: JsonNode, name: str) -> None:
        id, state = posted_name(part["toolCallId"]), part["state"].text()
        if not name:
            raise part["type"].error("names no tool")
        provider_executed, approval = part["providerExecuted"].expect(bool, False), part["approval"]
        given, raw = part["input"].value, part["rawInput"].value
        # While it streams, `input` is the client's guess at what the whole will be.
        if isinstance(given, Mapping) and state != "input-streaming":
            arguments = json_text(given)
        else:
            arguments = next(
                (fix_surrogates(text) for text in (raw, given) if isinstance(text, str) and parse_object(text) is None),
                "",
            )
        saved = part["callProviderMetadata"][LIBRARY_KEY]
        result_saved = part["resultProviderMetadata"][LIBRARY_KEY]
        if not (saved or provider_executed):  # if the client refused the call, our data is on its result
            saved, result_saved = result_saved, saved
        self._builder.add(Block(0, (PROVIDER_CALL if provider_executed else TOOL_USE).name, arguments, id, name), saved)
        reason = approval["reason"].text("")
        if approval:
            approved = None if state == "approval-requested" else approval["approved"].expect(bool, None)
            self._builder.add(Approval(approval["id"].text(), id, approved, reason))
        type = (PROVIDER_RESULT if provider_executed else TOOL_RESULT).name
        if state in _WAITING or part["preliminary"].expect(bool, False):
            return
        if state == "output-available":
            result = result_block(type, id, part["output"].value)
        elif state in ("output-error", "output-denied"):
            result = result_block(
                type, id, part["errorText"].text("") if state == "output-error" else denial_text(reason), True
            )
        else:
            raise part["state"].error("is not a state of a tool call")
        if not provider_executed:
            self._results.append((result, result_saved))
        elif id in self._marked_results:
            self._marked_results[id] = result, result_saved
        else:
            self._builder.add(result, result_saved)

    def _end_step(self) -> None:
        for result in self._results:
            self._builder.add(*result)
        self._results.clear()
