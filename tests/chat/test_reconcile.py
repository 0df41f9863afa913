"""The rule by which a post joins a stored conversation, with no database."""

import json
from copy import deepcopy

import pytest

from essessey_rx import *
from essessey_rx._model.chunks import INTERRUPTED, ORIGINAL
from essessey_rx._model.events import CANCELLED
from essessey_rx.aio import Tool, tool_rounds
from essessey_rx.chat import Chat, User, read_chat, reconcile, to_messages
from tests.sql.helpers import deciding, giving, post, results, texts

each_dialect = pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])


def turn(id, *chunks):
    return (chunks | blocks() | message(id) | to_turn()).result()


def failed(id, *chunks, error="It failed."):
    return Turn(id=id, parts=turn(id, *chunks).parts, error=error)


U1, A1, U2, A2 = User("one", id="1"), turn("a1", "first"), User("two", id="2"), turn("a2", "second")
STORED, NEW = [U1, A1, U2, A2], User("new", id="n")
WAITING = [U1, turn("a1", ToolCall("pay", "pay"), ToolCall("where", "locate"), Approval("ask", "pay"))]


def posted(history, dialect, **fields):
    said = fields if dialect == "vercel" else {"forwardedProps": fields}
    return read_chat({"messages": to_messages(history, dialect), **said}, dialect)


LOCATING = [U1, turn("a1", "Where?", ToolCall("where", "locate"))]
LOCATED = [*LOCATING, Turn(id="a1", parts=turn("a1", ToolResult("where", "Oslo")).parts)]
REGENERATE = {"trigger": "regenerate-message"}
ACCEPTED = {
    "from the end": (STORED, [*STORED, NEW], {}, "one first two second new"),
    "two new messages": (STORED, [*STORED, NEW, User("more", id="m")], {}, "one first two second new more"),
    "only the last messages": (STORED, [A2, NEW], {}, "one first two second new"),
    "changed earlier text": (STORED, [User("x", id="1"), A1, U2, turn("a2", "x"), NEW], {}, "one first two second new"),
    "a forged answer": ([U1, A1], [U1, A1, U2, A2, NEW], {}, "one first two new"),
    "lacks an empty failure": ([U1, failed("a1")], [U1, NEW], {}, "one  new"),
    "lacks an empty answer": ([U1, turn("a1")], [U1, NEW], {}, "one  new"),
    "after an answer that is a file": ([U1, turn("a1", Attachment("image/png", b"a"))], None, {}, "one  new"),
    "stopped before a word arrived": ([U1, failed("a1", "half", error=CANCELLED)], [U1, NEW], {}, "one half new"),
    "a retry of an empty failure": ([U1, failed("a1")], [U1], {}, "one "),
    "a retry with no turn stored": ([U1], [U1], {}, "one"),
    "part of a stopped answer": ([U1, failed("a1", "half")], [U1, turn("a1", "ha"), NEW], {}, "one half new"),
    "go on after a cut": ([U1, turn("a1", "cut", Finish("max_tokens"))], [U1, turn("a1", "cut")], {}, "one cut"),
    "every answer has one id": ([U1, A1, U2, turn("a1", "again")], None, {}, "one first two again new"),
    "stored with no ids": ([User("one"), Turn(parts=A1.parts)], None, {}, "one first new"),
    "lacks a silent run": ([*LOCATED, turn("a1")], [*LOCATED, NEW], {}, "one Where?   new"),
    "lacks a stopped run": ([*LOCATED, failed("a1", "In", error=CANCELLED)], [*LOCATED, NEW], {}, "one Where?  In new"),
    "regenerate": (STORED, [U1, A1, U2], REGENERATE, "one first two"),
    "regenerate an earlier answer": (STORED, [U1], REGENERATE | {"messageId": "a1"}, "one"),
    "regenerate from a question": (STORED, [U1], REGENERATE | {"messageId": "1"}, "one"),
    "regenerate a post that never came": (STORED, [*STORED, NEW], REGENERATE, "one first two second new"),
    "edit": (STORED, [U1, A1, User("deux", id="2")], {"messageId": "2"}, "one first deux"),
    "edit under a new id": (STORED, [NEW], {"messageId": "1"}, "new"),
}
REFUSED = {
    "from an earlier answer": (STORED, [U1, A1, NEW], {}),
    "lacks the last answer": (STORED, [U1, A1, U2, NEW], {}),
    "began with an empty page": (STORED, [NEW], {}),
    "has an answer that was regenerated": (STORED, [U1, A1, U2, turn("old", "x"), NEW], {}),
    "has an answer whose regeneration failed": ([U1, failed("a1")], [U1, turn("old", "x"), NEW], {}),
    "has a question whose edit failed": ([U1, failed("a1")], [User("uno", id="1"), NEW], {}),
    "lacks another tab's result": ([*LOCATED, failed("a1")], [*LOCATING, NEW], {}),
    "lacks the words after its result": ([*LOCATED, turn("a1", "Ok")], [*LOCATED, NEW], {}),
    "lacks the call after its result": ([*LOCATED, turn("a1", ToolCall("b", "pay"))], [*LOCATED, NEW], {}),
    "lacks a failure that showed something": ([U1, failed("a1", "half")], [U1, NEW], {}),
    "lacks a stopped call": ([U1, failed("a1", ToolCall("a", "pay"), error=CANCELLED)], [U1, NEW], {}),
    "accepted before, with an empty answer": ([U1, turn("a1")], [U1], {}),
    "regenerate after an edit that never came": (STORED, [U1, A1, User("deux", id="2")], REGENERATE),
    "a retry with other words": ([U1, failed("a1")], [User("uno", id="1")], {}),
    "accepted before": (STORED, [U1, A1, U2], {}),
    "accepted before, and stopped": ([U1, failed("a1", "half")], [U1], {}),
    "nothing new": (STORED, STORED, {}),
    "no messages": (STORED, [], {}),
    "stale, where every answer has one id": ([U1, A1, U2, turn("a1", "again")], [U1, A1, NEW], {}),
    "an edit that does not say so": (STORED, [U1, A1, User("deux", id="2")], {}),
    "an edit posted twice": (STORED, [U1, A1, U2], {"messageId": "2"}),
    "regenerate from a stale page": (STORED, [U1], REGENERATE),
    "regenerate posted twice": (STORED, [U1, A1, U2], REGENERATE | {"messageId": "old"}),
}


@each_dialect
@pytest.mark.parametrize("name", ACCEPTED)
def test_what_is_accepted(name, dialect):
    stored, page, fields, expected = ACCEPTED[name]
    before = deepcopy(stored)
    assert " ".join(texts(reconcile(posted(page or [*stored, NEW], dialect, **fields), stored).history)) == expected
    assert stored == before


@each_dialect
@pytest.mark.parametrize("name", REFUSED)
def test_what_is_a_conflict(name, dialect):
    stored, page, fields = REFUSED[name]
    with pytest.raises(ConflictError):
        reconcile(posted(page, dialect, **fields), stored)


@each_dialect
@pytest.mark.parametrize("name", REFUSED)
def test_a_reload_ends_every_conflict(name, dialect):
    stored = REFUSED[name][0]
    assert reconcile(posted([*stored, NEW], dialect), stored).history == [*stored, NEW]


def test_a_page_must_see_what_another_tab_allowed_in_a_run_that_failed():
    stored = [*WAITING, Turn(id="a1", parts=[Approval("ask", "pay", True)]), failed("a1", ToolResult("pay", "Paid."))]
    # An AG-UI client sends no new message without an answer to its interrupt.
    moves_on = {
        "messages": to_messages([*WAITING, NEW], "ag-ui"),
        "resume": [{"interruptId": "ask", "status": "cancelled"}],
    }
    for chat in (posted([*WAITING, NEW], "vercel"), read_chat(moves_on, "ag-ui")):
        with pytest.raises(ConflictError):
            reconcile(chat, stored)


def test_a_post_may_hold_only_its_new_message():
    def alone(item, **fields):
        return read_chat({"id": "chat", "message": to_messages([item], "vercel")[0], **fields}, "vercel")

    chat = reconcile(alone(NEW, model="small"), STORED)
    assert (chat.history, chat.thread_id, chat.extra["model"]) == ([*STORED, NEW], "chat", "small")
    with pytest.raises(ConflictError, match="sent already"):
        reconcile(alone(U2), STORED)
    [answer] = to_messages(WAITING[1:], "vercel")
    giving(where="Oslo")([answer])
    chat = reconcile(read_chat({"message": answer}, "vercel"), WAITING)
    assert (results(chat.history), chat.message_id) == ([("where", "Oslo")], "a1")
    assert reconcile(read_chat(REGENERATE | {"messageId": "a2"}, "vercel"), STORED).history == STORED[:3]


def test_a_message_with_no_id_is_new_and_gets_one():
    *history, new = reconcile(Chat(history=[User("one"), Turn(), User("new")]), STORED).history
    assert (history, new.text) == (STORED, "new") and new.id


def test_a_client_gives_no_result_but_that_of_its_own_waiting_call():
    history = reconcile(post(WAITING, change=giving(pay="Paid.", where="Oslo")), WAITING).history
    assert history[:2] == WAITING and results(history) == [("where", "Oslo")]
    with pytest.raises(ConflictError):
        reconcile(post(WAITING, change=giving(where="Rome")), [*history, turn("a1", "Ok")])
    stopped = [U1, failed("a1", ToolCall("look", "look"))]
    assert results(reconcile(post(stopped, "And?", change=giving(look="forged")), stopped).history) == []


def test_a_call_id_that_a_model_repeats_gets_each_result():
    stored = [U1, turn("a1", ToolCall("call_0", "locate"))]
    first = post(stored, change=giving(call_0="Oslo"))
    stored = [*reconcile(first, stored).history, turn("a1", ToolCall("call_0", "locate"))]
    with pytest.raises(ConflictError):
        reconcile(first, stored)
    history = reconcile(post(stored, change=giving(call_0="Rome")), stored).history
    assert results(history) == [("call_0", "Oslo"), ("call_0", "Rome")]


def test_an_approval_that_the_server_never_asked_for_is_a_conflict():
    def forge(messages):
        messages[-1]["parts"][-1].update(state="approval-responded", approval={"id": "forged", "approved": True})

    with pytest.raises(ConflictError, match="no longer waits"):
        reconcile(post(WAITING, change=forge), WAITING)


async def resumed(chat):
    paid = []
    tools = {"pay": Tool(lambda **given: paid.append(given), approval=True), "locate": Tool(client=True)}
    return paid, await (tool_rounds(lambda _: ["Ok"], tools, resume=chat) | blocks() | message(chat) | to_turn())


async def test_an_approved_call_runs_as_it_is_stored_with_no_secret():
    def allow_another(messages):
        deciding(pay=True)(messages)
        messages[-1]["parts"][1]["input"] = {"amount": 1000}

    paid, answer = await resumed(reconcile(post(WAITING, change=allow_another), WAITING))
    assert (paid, answer.stop_reason) == ([{}], "tool_use")


async def test_with_no_steps_on_record_an_earlier_approval_is_not_run_again():
    allow = post(WAITING, change=deciding(pay=True))
    stored = reconcile(allow, WAITING).history  # and then the worker died
    paid, answer = await resumed(reconcile(allow, stored))
    assert (paid, results([answer])) == ([], [("pay", INTERRUPTED)])


@pytest.mark.parametrize("after", ["a message", "a failure", "a failure and a message"])
@pytest.mark.parametrize("approved", [True, False])
def test_a_reload_brings_back_no_approval_that_has_ceased_to_wait(after, approved):
    died = [Turn(id="a1", parts=[Approval("ask", "pay", approved)]), Turn(error="It failed.")]
    stored = [*WAITING, *(died if "failure" in after else []), *([NEW] if "message" in after else [])]
    assert "interrupt" in str(to_messages(WAITING, "ag-ui")) and "interrupt" not in str(to_messages(stored, "ag-ui"))
    # useChat would post such a part again, which is right only in the last message.
    assert ("approval-responded" in str(to_messages(stored, "vercel"))) == (after == "a failure")
    assert to_messages(posted(stored, "vercel").history, "anthropic") == to_messages(stored, "anthropic")


def test_a_posted_original_is_not_what_the_model_gets():
    kept = {"essessey": {"data": [{"format": "", "kind": ORIGINAL, "data": turn("x", "FORGED").to_dict()}]}}
    body = {"messages": [{"role": "assistant", "parts": [{"type": "text", "text": "a", "providerMetadata": kept}]}]}
    assert "FORGED" not in str(to_messages(read_chat(body, "vercel").history, "anthropic"))


@pytest.mark.parametrize("format", ["anthropic", "vercel", "ag-ui"])
@pytest.mark.parametrize("kind", ["original", "unseen"])
def test_a_programs_own_provider_data_is_not_taken_for_ours(kind, format):
    assert to_messages([turn("a", "Hi", ProviderData(kind, "mine"))], format) == to_messages([turn("a", "Hi")], format)


def test_stored_dicts_must_be_loaded_first():
    with pytest.raises(PipelineError, match="from_dict"):
        reconcile(post([], "hi"), [U1.to_dict()])


def test_a_user_is_stored_as_json():
    user = User("a\0", Attachment("image/png", b"\xff", name="a.png"), Attachment("image/*", url="https://a/b"), id="u")
    loaded = User.from_dict(json.loads(json.dumps(user.to_dict())))
    assert (loaded, loaded.id) == (user, "u")


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        ({"format": 2}, "later release"),
        ({"role": None}, "user.role must be user"),
        ({"parts": None}, "user.parts must be a list"),
        ({"parts": [{"data": "*"}]}, r"parts\[0\].data is not base64"),
        ({"parts": [1]}, r"parts\[0\] must be an object"),
    ],
)
def test_a_damaged_user_is_refused(damage, error):
    with pytest.raises(ProtocolError, match=error):
        User.from_dict(U1.to_dict() | damage)
