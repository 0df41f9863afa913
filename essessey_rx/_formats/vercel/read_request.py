"""What `useChat` posts, as a history."""

from collections.abc import Iterable, Iterator, Mapping

from ..._model.chunks import Approval, Attachment, Citation, DataPart, MessageMetadata, ToolResult, denial_text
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
    block_kind,
)
from ..._model.results import PARTS_TYPE, block_of_result, is_parts_value
from ..._model.turn import Turn
from ..._util.errors import ConflictError
from ..._util.json import JsonText, json_text, loads, parse_object
from ..._util.json_node import JsonNode
from ..._util.unicode import fix_surrogates
from .._base.javascript import original_of
from .._base.posted import (
    TurnBuilder,
    declared_tools,
    is_json,
    posted_file,
    posted_name,
    result_block,
    system_text,
    unread_fields,
)
from .write_stream import PROSE_PARTS

REGENERATE = "regenerate-message"
_PROSE = {part: type for type, part in PROSE_PARTS.items()}
_OTHER_SERVERS_PARTS = ("custom", "reasoning-file")  # only the AI SDK's own providers can take these back
_WAITING = ("input-streaming", "input-available", "approval-requested", "approval-responded")


def read_request(body: JsonNode, allow_system: bool) -> Chat:
    chat = Chat(history=[], thread_id=body["id"].text(""), tools=declared_tools(body["tools"]))
    chat.extra = unread_fields(body, "id", "messages", "tools")
    instructions = []
    regenerated = body["messageId"].text("") if body["trigger"].text("") == REGENERATE else ""
    for message in _posted_messages(body):
        role, id = message["role"].text(), message["id"].text("")
        message["parts"].expect(list)
        if role == "assistant":
            if id and id == regenerated:  # the client cuts it off itself, but a transport may post all that it has
                break
            chat.history += _assistant_message(message)
            chat.message_id = None if regenerated else id or None
        elif role == "user":
            chat.history.append(_user(message))
            chat.message_id = None
            if id and id == regenerated:
                break
        elif role == "system":
            instructions.append(system_text(message, _user(message).text, allow_system))
        else:
            raise message["role"].error("must be user, assistant or system")
    if not regenerated:
        _reject_earlier_message(body, chat)
    chat.system = "\n\n".join(instructions)
    return chat


def _posted_messages(body: JsonNode) -> Iterable[JsonNode]:
    """To a server that holds the conversation, a page may post only its last message, or none to regenerate one."""
    if not body["messages"] and (body["message"] or body["trigger"].value == REGENERATE):
        return [body["message"]] if body["message"] else []
    body["messages"].expect(list)
    return body["messages"]


def _reject_earlier_message(body: JsonNode, chat: Chat) -> None:
    """The client would add the answer to that message, though the model has gone on without those calls."""
    id = body["messageId"].text("")
    if id not in ("", chat.message_id) and any(isinstance(item, Turn) and item.id == id for item in chat.history):
        raise ConflictError("That is an earlier answer, whose calls no longer wait. Send a new message.")


def _assistant_message(message: JsonNode) -> Iterator[User | Turn]:
    """A steering part is what the user said between two steps. The message's metadata goes on the last Turn alone."""
    parts: list[JsonNode] = []
    for part in message["parts"]:
        if part["type"].text() == "steering-message":
            yield from (_TurnReader(message["id"], parts).turn, _user(part))
            parts = []
        else:
            parts.append(part)
    yield _TurnReader(message["id"], parts, message["metadata"].value).turn


def _user(message: JsonNode) -> User:
    parts: list[str | Attachment] = []
    for part in message["parts"]:
        if (type := part["type"].text()) in ("text", "file"):
            parts.append(part["text"].text() if type == "text" else _file(part))
        elif not type.startswith("data-"):  # data parts are for the page; the AI SDK does not send them either
            raise part["type"].error("must be text or file")
    return User(*parts, id=message["id"].text(""))


def _file(part: JsonNode, *, may_be_ours: bool = False) -> Attachment:
    name = part["filename"].text("") or part["providerMetadata"][LIBRARY_KEY]["name"].text("")
    return posted_file(part["url"], part["url"].text(), part["mediaType"].text(""), name, may_be_ours=may_be_ours)


def _with_files(result: Block, output: JsonNode) -> Block:
    """The result as it is, unless `output` is a list of text and file parts."""
    if not is_parts_value(output.value):
        return result
    parts = [part["text"].text() if part["text"] else _file(part, may_be_ours=True) for part in output]
    return block_of_result(ToolResult(result.id, parts, result.is_error), block_kind(result.type))


def _late_result(node: JsonNode) -> Block:
    """The result of a call in an earlier message."""
    block = node.to_dataclass(Block)
    if not block_kind(block.type).is_result:
        raise node["type"].error("is not that of a result")
    may_have_files = block.media_type == PARTS_TYPE and is_json(block.text)
    block.media_type, block.is_json = "", block.is_json and is_json(block.text)
    return _with_files(block, JsonNode(loads(block.text), "text", node)) if may_have_files else block


def _original(value: object, saved: JsonNode) -> JsonText | None:
    copy = saved["json"].text("")
    return original_of(value, copy) if is_json(copy) else None


class _TurnReader:
    """A part holds a call and its result. A result goes after its step or, if the provider's, where we marked it."""

    def __init__(self, id: JsonNode, parts: list[JsonNode], metadata: object = None) -> None:
        self._builder = TurnBuilder(id)
        self._results: list[tuple[Block, JsonNode]] = []
        ours = [part["data"] for part in parts if part["type"].text() == f"data-{LIBRARY_KEY}"]
        self._marked_results: dict[str, tuple[Block, JsonNode] | None] = {
            data["result"].text(): None for data in ours if data["result"]
        }
        for part in parts:
            self._read(part, part["type"].text())
        self._end_step()
        if isinstance(metadata, Mapping):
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
            file = _file(part, may_be_ours=True)
            block = Block(0, FILE.name, url_of(file), name=file.name, media_type=file.media_type)
            builder.add(block, part["providerMetadata"][LIBRARY_KEY])
        elif type in ("source-url", "source-document"):
            builder.add(Citation(part["url"].text(""), part["title"].text("")))
        elif type == f"data-{LIBRARY_KEY}" and part["data"]["block"]:
            builder.add(_late_result(part["data"]["block"]), part["data"])
        elif type == f"data-{LIBRARY_KEY}":
            builder.add_data(part["data"])
            if result := self._marked_results.pop(part["data"]["result"].text(""), None):
                builder.add(*result)
        elif type.startswith("data-"):
            builder.add(DataPart(type.removeprefix("data-"), part["data"].value, part["id"].expect(str, None)))
        elif type not in _OTHER_SERVERS_PARTS:
            raise part["type"].error("is not that of a part which this server sends")

    def _tool(self, part: JsonNode, name: str) -> None:
        id, state = posted_name(part["toolCallId"]), part["state"].text()
        if not name:
            raise part["type"].error("names no tool")
        provider_executed, approval = part["providerExecuted"].expect(bool, False), part["approval"]
        given, raw = part["input"].value, part["rawInput"].value
        saved = part["callProviderMetadata"][LIBRARY_KEY]
        result_saved = part["resultProviderMetadata"][LIBRARY_KEY]
        if original := _original(given, saved):
            arguments = str(original)
        elif isinstance(given, Mapping) and state != "input-streaming":  # till then it is the client's guess
            arguments = json_text(given)
        else:
            arguments = next(
                (fix_surrogates(text) for text in (raw, given) if isinstance(text, str) and parse_object(text) is None),
                "",
            )
        if result_saved["data"] and not (saved or provider_executed):  # our data on a refused call is on its result
            saved, result_saved = result_saved, saved
        self._builder.add(Block(0, (PROVIDER_CALL if provider_executed else TOOL_USE).name, arguments, id, name), saved)
        reason = approval["reason"].text("") or saved["reason"].text("")
        if approval:
            approved = None if state == "approval-requested" else approval["approved"].expect(bool, None)
            self._builder.add(Approval(approval["id"].text(), id, approved, reason))
        type = (PROVIDER_RESULT if provider_executed else TOOL_RESULT).name
        if state in _WAITING or part["preliminary"].expect(bool, False):
            return
        if state == "output-available":
            original = _original(output := part["output"].value, result_saved)
            result = result_block(type, id, original or output)
            result = result if original else _with_files(result, part["output"])
        elif state in ("output-error", "output-denied"):
            text = part["errorText"].text("") if state == "output-error" else denial_text(reason)
            result = result_block(type, id, _original(text, result_saved) or text, True)
            result = _with_files(result, result_saved["parts"])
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
