"""What an AG-UI client posts, as a history."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from math import inf

from ..._model.chunks import Approval, Citation, ToolResult
from ..._model.conversation import Chat, User
from ..._model.events import Block
from ..._model.kinds import LIBRARY_KEY, PROVIDER_CALL, PROVIDER_RESULT, TEXT, THINKING, TOOL_RESULT, TOOL_USE
from ..._model.results import block_of_result, joined
from ..._model.turn import Turn
from ..._util.json import parse_object
from ..._util.json_node import JsonNode
from .._base.posted import (
    TurnBuilder,
    declared_tools,
    is_json,
    posted_message_id,
    posted_name,
    system_text,
    unread_fields,
)
from .parts import read_parts

_TURN_ROLES = ("assistant", "reasoning", "tool", "activity")
# One piece of a turn: our metadata on it, the id of its call if it has one, and the function that adds it.
_Piece = tuple[JsonNode, str, Callable[[], None]]


def read_request(body: JsonNode, allow_system: bool) -> Chat:
    chat = Chat(history=[], thread_id=body["threadId"].text(""), tools=declared_tools(body["tools"]))
    chat.extra = unread_fields(body, "threadId", "messages", "tools", "resume")
    instructions = []
    body["messages"].expect(list)
    for is_turn, group in groupby(body["messages"], lambda message: message["role"].text() in _TURN_ROLES):
        messages = list(group)
        if is_turn:
            chat.history.append(_turn(messages))
            chat.message_id = _continued_message_id(messages)
            continue
        for message in messages:
            if message["role"].text() == "user":
                chat.history.append(User(*read_parts(message["content"]), id=message["id"].text("")))
                chat.message_id = None
            elif message["role"].text() in ("system", "developer"):
                instructions.append(system_text(message, message["content"].text(), allow_system))
            else:
                raise message["role"].error("is not a role of AG-UI's")
    if answers := [_approval_answer(entry) for entry in body["resume"]]:
        if (last := next((item for item in reversed(chat.history) if isinstance(item, Turn)), None)) is None:
            raise body["resume"].error("answers an interrupt, but the messages hold no call")
        last.parts = [*last.parts, *answers]
    chat.system = "\n\n".join(instructions)
    return chat


def _continued_message_id(messages: list[JsonNode]) -> str | None:
    """The next run's messages get this id and a number, which must differ from those of an earlier attempt."""
    ids = [posted_message_id(message["id"]) for message in messages]
    last = next(
        (id for id, message in zip(ids[::-1], messages[::-1], strict=True) if message["role"].text() == "assistant"), ""
    )
    return last if last and not any(id.startswith(f"{last}-") for id in ids) else None


def _approval_answer(entry: JsonNode) -> Approval:
    """The entry does not name its call. Only code that has the approval secret can find that from the id."""
    id, status, payload = entry["interruptId"].text(), entry["status"].text(), entry["payload"]
    if status == "cancelled":
        return Approval(id, "", False)
    if status != "resolved":
        raise entry["status"].error("must be resolved or cancelled")
    if isinstance(payload.value, bool):
        return Approval(id, "", payload.value)
    return Approval(id, "", payload["approved"].expect(bool), payload["reason"].text(""))


def _turn(messages: list[JsonNode]) -> Turn:
    """The client moves each result next to its call. The positions in our metadata restore the order."""
    first = next(iter(messages[0]["toolCalls"]), messages[0]) if not messages[0]["metadata"] else messages[0]
    builder = TurnBuilder(first["metadata"][LIBRARY_KEY]["run"] or messages[0]["id"])
    runs: dict[str, int] = {}
    run_of_call: dict[str, int] = {}
    placed: list[tuple[tuple[int, float], Callable[[], None]]] = []
    latest: tuple[int, float] = (-1, 0)
    for saved, call, add in (piece for message in messages for piece in _pieces(message, builder)):
        place = latest  # a piece that was stopped, or was not rich, has no saved place
        if saved["place"]:
            place = runs.setdefault(saved["run"].text(), len(runs)), saved["place"].expect(int)
            run_of_call.setdefault(call, place[0])
        elif call and call in run_of_call:  # a result from the client follows all of its call's run
            place = run_of_call[call], inf
        placed.append((place, add))
        latest = max(latest, place)
    for _, add in sorted(placed, key=lambda pair: pair[0]):
        add()
    return builder.turn()


def _pieces(message: JsonNode, builder: TurnBuilder) -> Iterator[_Piece]:
    role, saved = message["role"].text(), message["metadata"][LIBRARY_KEY]
    if role == "tool" and saved["isRunning"].expect(bool, False):
        return  # a placeholder that keeps the client from running the provider's call
    if role == "tool":
        id, error = posted_name(message["toolCallId"]), message["error"].text("")
        content = read_parts(message["content"], may_be_ours=True) if message["content"] else []
        parts = [part for part in (*content, error) if part]
        kind = PROVIDER_RESULT if saved["providerExecuted"].expect(bool, False) else TOOL_RESULT
        block = block_of_result(
            ToolResult(id, joined(parts), bool(error) or saved["isError"].expect(bool, False)), kind
        )
        block.is_json = saved["isJson"].expect(bool, False) and not block.media_type and is_json(block.text)
        yield saved, id, partial(builder.add, block, saved)
    elif role != "activity":
        citations = tuple(citation.to_dataclass(Citation) for citation in message["metadata"]["citations"])
        prose = TEXT if role == "assistant" else THINKING
        if message["content"].text("") or saved or citations:
            yield saved, "", partial(builder.add_prose, prose.name, message["content"].text(""), saved, citations)
        for call in message["toolCalls"]:
            saved, function = call["metadata"][LIBRARY_KEY], call["function"]
            type = (PROVIDER_CALL if saved["providerExecuted"].expect(bool, False) else TOOL_USE).name
            arguments = function["arguments"].text("")
            arguments = arguments if parse_object(arguments) is None or is_json(arguments) else ""
            block = Block(0, type, arguments, posted_name(call["id"]), posted_name(function["name"]))
            yield saved, block.id, partial(builder.add, block, saved)
            if interrupt := call["metadata"]["interrupt"]:
                yield saved, block.id, partial(builder.add, Approval(interrupt["id"].text(), block.id))
