"""Repairs a history to meet the rules that all providers share. Each `write_request.py` then gives it its own shape.

It may have come from a client, so a writer takes from ProviderData only what a provider could have said.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from ..._model.chunks import (
    TOOL_ERROR,
    ProviderData,
    ToolResult,
    default_arguments,
    is_runnable,
)
from ..._model.conversation import Round, User, turn_of
from ..._model.events import Block
from ..._model.kinds import TEXT, TOOL_RESULT, TOOL_USE
from ..._model.request import SystemMessage
from ..._model.turn import Turn, answered_call_ids
from ..._rules.thinking_binding import Prefix
from ..._util.errors import EssesseyError, PipelineError, ProtocolError
from .attachments import normalize_part
from .call_ids import OWN_ID, CallIds
from .reply import Call, Piece, Reply, TakesFile

History = Iterable[User | Turn | Round]
NO_RESULT = "This call has no result. It may not have run."
_EMPTY_MESSAGE = "[This message is empty.]"
CONVERSATION_BEGINS = "[The conversation begins.]"  # for those that want the user to speak first
_PLAIN_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


def group_by_user_message(
    history: History,
    format: str | None,
    *,
    valid_id: re.Pattern[str] = _PLAIN_ID,
    claims_untagged: Callable[[ProviderData], object] = lambda data: False,
    takes_file_back: Callable[[Piece], object] = lambda piece: False,
    takes_file_in_result: TakesFile = lambda call, file: False,
) -> Iterator[tuple[list[Reply], User | None]]:
    """The loop that writes every request: each user message with the replies before it, then the replies after all.

    Only this format's ProviderData is kept, and that with no format which `claims_untagged`. A call id that is not a
    `valid_id` is replaced, unless this format's server made it.
    A file that the model made becomes a user message, unless the format `takes_file_back`. So does a tool's file,
    unless it `takes_file_in_result`.
    """
    builder = _Builder(format, valid_id, claims_untagged, takes_file_in_result)
    for item in history:
        if isinstance(item, User):
            builder.add_user(item)
        else:
            builder.add_turn(as_turn(item))
    replies: list[Reply] = []
    for entry in builder.finish():
        if isinstance(entry, Reply):
            replies.append(entry)
        user = entry.files_as_user(takes_file_back) if isinstance(entry, Reply) else entry
        if user.parts:
            yield replies, user
            replies = []
    yield replies, None


@contextmanager
def refusing_wrong_shapes(problem: str) -> Iterator[None]:
    """Writers do not check the shape of provider data or of a schema. A client may have sent it, so it is no bug."""
    try:
        yield
    except EssesseyError:
        raise
    except (TypeError, LookupError, AttributeError, ValueError, RecursionError) as error:
        raise ProtocolError(problem) from error


def as_turn(item: object) -> Turn:
    if not isinstance(item, Turn | Round):
        raise PipelineError(f"A history holds Users, Turns and Rounds, not {type(item).__name__}. Wrap text in User().")
    return turn_of(item) if isinstance(item, Round) else item


class _Builder:
    def __init__(
        self,
        format: str | None,
        valid_id: re.Pattern[str],
        claims_untagged: Callable[[ProviderData], object],
        takes_file: TakesFile,
    ) -> None:
        self._format, self._claims_untagged, self._takes_file = format, claims_untagged, takes_file
        self._ids, self._prefix = CallIds(valid_id), Prefix()
        self._entries: list[User | Reply] = []
        self._reply: Reply | None = None  # while it can take more
        self._unanswered: dict[str, tuple[Reply, deque[Call]]] = {}  # by the id that the history has
        self._malformed_calls: set[Call] = set()
        self._unsigned: set[tuple[Piece, str]] = set()  # with the kind of the signature that it has lost

    def add_user(self, user: User) -> None:
        """A blank message gets a placeholder. If it were left out, the model would go on with its last answer."""
        parts = [normalize_part(part) for part in user.parts if not isinstance(part, str) or part.strip()]
        self._entries.append((SystemMessage if isinstance(user, SystemMessage) else User)(*parts or [_EMPTY_MESSAGE]))
        self._reply = None

    def add_turn(self, turn: Turn) -> None:
        if self._reply and self._reply.calls:  # with no calls, this turn may resume a paused one
            self._reply = None
        self._prefix.start_answer()
        by_index: dict[int | None, Piece] = {}
        answered = answered_call_ids(turn)
        told = {data.block: data.data for data in turn.provider_data if data.kind == TOOL_ERROR}
        own_ids = {data.block for data in turn.provider_data if data.kind == OWN_ID and self._is_own_data(data)}
        for part in turn.parts:
            if isinstance(part, ProviderData) and self._is_own_data(part):
                self._add_data(part, by_index.get(part.block))
            elif isinstance(part, Block):
                was_told = part.type == TOOL_RESULT.name and part.is_error and isinstance(told.get(part.index), str)
                self._prefix.add(block := replace(part, text=told[part.index]) if was_told else part)
                if block.type == TOOL_RESULT.name:
                    self._add_result(block)
                elif block.type == TOOL_USE.name and block.is_error and block.id not in answered:
                    by_index[block.index] = Piece(None)  # the provider cancelled it, and left it out itself
                else:
                    is_blank = block.type == TEXT.name and not block.text.strip()
                    by_index[block.index] = self._add(Piece(None if is_blank else block), block.index in own_ids)

    def _is_own_data(self, data: ProviderData) -> bool:
        return data.format == self._format if data.format else bool(self._claims_untagged(data))

    def _add_data(self, data: ProviderData, piece: Piece | None) -> None:
        if not data.binding or self._prefix.check(data):
            (piece or self._add(Piece(None))).data.append(data)
        elif piece:
            self._unsigned.add((piece, data.kind))

    def _add(self, piece: Piece, has_own_id: bool = False) -> Piece:
        if self._reply is None:
            self._entries.append(reply := Reply())
            self._reply = reply
        if piece.block and piece.type == TOOL_USE.name:
            is_whole = is_runnable(piece.text)
            arguments = piece.text if is_whole else default_arguments(cut_off=False)
            call = Call(self._ids.take(piece.block.id, is_own=has_own_id), piece.block.name, arguments, piece)
            self._reply.calls[len(self._reply.pieces)] = call
            # If an earlier reply has an unanswered call with this id, that call stays unanswered.
            if self._unanswered.get(piece.block.id, [None])[0] is not self._reply:
                self._unanswered[piece.block.id] = self._reply, deque()
            self._unanswered[piece.block.id][1].append(call)
            if not is_whole:
                self._malformed_calls.add(call)
        self._reply.pieces.append(piece)
        return piece

    def _add_result(self, block: Block) -> None:
        """A result whose call is not in the history is left out, as every provider refuses it."""
        reply, calls = self._unanswered.get(block.id, (None, None))
        if calls:
            calls.popleft().answer(block, self._takes_file)
            self._reply = None if reply is self._reply else self._reply

    def finish(self) -> list[User | Reply]:
        for piece in {piece for piece, _ in self._unsigned}:  # the fragments that a signature signs go with it
            piece.data = [data for data in piece.data if data.binding or (piece, data.kind) not in self._unsigned]
        for reply in (entry for entry in self._entries if isinstance(entry, Reply) and entry.calls):
            if not any(piece.data for piece in reply.pieces):
                reply.put_calls_last()
            for call in reply.calls.values():
                if call.result is None and (reply is not self._entries[-1] or call in self._malformed_calls):
                    call.result = ToolResult(call.id, NO_RESULT, True)
        return self._entries
