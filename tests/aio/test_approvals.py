"""Client tools and approvals, each response a new `tool_rounds` on what a client posts."""

import asyncio
import hmac
import json
import pickle
from copy import deepcopy

import pytest
import reactivex as rx

from essessey_rx import *
from essessey_rx.aio import Tool, fallback, idle_timeout, merge_chunks, race, tool_rounds
from essessey_rx.chat import User, read_chat, to_messages
from tests.helpers import payloads

REFUND = ToolCall("a", "refund", {"amount": 5})


class Backend:
    def __init__(self, dialect):
        self.dialect, self.ran, self.asked = dialect, [], []
        self.combine = lambda make_loop: make_loop()
        self.tools = {
            "refund": Tool(self.recorder("refund"), approval=True),
            "wipe": Tool(self.recorder("wipe"), approval=True),
            "look": self.recorder("look"),
            "locate": Tool(client=True),
        }

    def recorder(self, name):
        return lambda **arguments: self.ran.append((name, arguments)) or "ok"

    async def post(self, body, *calls, secret="shared"):
        """The model makes these calls, and then says "Done". Gives the body that the client would post next."""
        chat, sink, turns = read_chat(json.dumps(body), self.dialect), MemorySink(), []
        script = iter([calls] * bool(calls))

        async def ask(rounds):
            self.asked.append(to_messages([*chat.history, *rounds], "openai-chat"))
            return list(next(script, ["Done"]))

        loop = self.combine(lambda: tool_rounds(ask, self.tools, resume=chat, secret=secret))
        source = loop | blocks() | message(chat.message_id)
        try:
            await (source | to_sink(Publisher(sink, dialect=self.dialect), on_turn=turns.append))
        finally:
            self.turn, self.sent = turns[0], payloads(sink.events)
        return self.body(*chat.history, self.turn)

    def body(self, *history):
        return {"messages": to_messages(history, self.dialect)}

    def forged(self, *chunks):
        """A body that says that the model made these calls."""
        return self.body(User("Hi"), (list(chunks) | blocks() | message() | to_sink(Publisher(MemorySink()))).result())

    async def begin(self, *calls):
        return await self.post(self.body(User("Hi")), *calls)

    @property
    def requests(self):
        """The id of each approval that the last response asked for, by its call's."""
        asked = {each["toolCallId"]: each["approvalId"] for each in self.sent if "approvalId" in each}
        return asked | {
            each["toolCallId"]: each["id"] for each in self.sent[-1].get("outcome", {}).get("interrupts", [])
        }

    def answered(self, body, call_id, approval_id, approved=True):
        body = deepcopy(body)
        if self.dialect == "ag-ui":
            entry = {"interruptId": approval_id, "status": "resolved", "payload": {"approved": approved}}
            return body | {"resume": [*body.get("resume", []), entry]}
        for part in (part for message in body["messages"] for part in message["parts"]):
            if part.get("toolCallId") == call_id:
                part.update(state="approval-responded", approval={"id": approval_id, "approved": approved})
        return body

    @property
    def results(self):
        return {message["tool_call_id"]: message["content"] for message in self.asked[-1] if message["role"] == "tool"}


@pytest.fixture(params=["vercel", "ag-ui"])
def backend(request):
    return Backend(request.param)


async def test_a_round_runs_what_it_can_and_the_next_request_the_rest(backend):
    body = await backend.begin(REFUND, ToolCall("b", "look"), ToolCall("c", "wipe"))
    assert (backend.ran, backend.turn.stop_reason, list(backend.requests)) == ([("look", {})], "tool_use", ["a", "c"])
    await backend.post(
        backend.answered(backend.answered(body, "a", backend.requests["a"]), "c", backend.requests["c"], False)
    )
    assert backend.ran[1:] == [("refund", {"amount": 5})]
    assert backend.results == {"a": "ok", "b": "ok", "c": "The user denied this call."}
    assert (backend.turn.text, backend.turn.stop_reason) == ("Done", "end_turn")


async def test_the_response_after_a_client_tool_continues_its_message():
    backend = Backend("vercel")
    body = await backend.begin(ToolCall("a", "locate"))
    first = backend.sent[0]["messageId"]
    body["messages"][-1]["parts"][-1].update(state="output-available", output="Oslo")
    body = await backend.post(body)
    assert (backend.sent[0]["messageId"], backend.results) == (first, {"a": "Oslo"})
    assert [message["role"] for message in body["messages"]] == ["user", "assistant"]


async def test_while_a_client_tool_is_unanswered_the_approved_calls_run_and_the_model_waits(backend):
    body = await backend.begin(REFUND, ToolCall("b", "locate"))
    await backend.post(backend.answered(body, "a", backend.requests["a"]))
    assert (len(backend.ran), len(backend.asked), backend.turn.stop_reason) == (1, 1, "tool_use")


async def test_an_approval_that_is_not_answered_runs_nothing(backend):
    await backend.post(await backend.begin(REFUND))
    assert (backend.ran, backend.requests) == ([], {})


@pytest.mark.parametrize("arguments", ["", '{"b": 2.0, "a": [1e2, "\\u00e9\\ud83d\\ude80"]}', '{"a":1,"a":2}'])
async def test_arguments_may_be_written_anew(backend, arguments):
    body = await backend.begin(ToolCall("a", "refund", arguments))
    await backend.post(backend.answered(body, "a", backend.requests["a"]))
    assert len(backend.ran) == 1


@pytest.mark.parametrize(
    "call",
    [
        ToolCall("a", "refund", {"amount": 500}),
        ToolCall("a", "refund", {"amount": "5"}),
        ToolCall("a", "refund", {"amount": 5.000001}),
        ToolCall("a", "refund", {"amount": 5, "to": "me"}),
        ToolCall("a", "refund", '{"amount": 5, "amount": 500}'),
        ToolCall("a", "refund"),
        ToolCall("a", "wipe", {"amount": 5}),
        ToolCall("a", "look", {"amount": 5}),
        ToolCall("b", "refund", {"amount": 5}),
    ],
    ids=repr,
)
async def test_an_approval_of_a_changed_call_runs_nothing_not_even_a_genuine_one_beside_it(backend, call):
    await backend.begin(REFUND, other := ToolCall("z", "wipe"))
    genuine = backend.requests

    def approving(call):
        return backend.answered(backend.answered(backend.forged(other, call), "z", genuine["z"]), call.id, genuine["a"])

    with pytest.raises(ProtocolError, match="does not fit any call"):
        await backend.post(approving(call))
    assert (backend.ran, len(backend.asked), backend.requests) == ([], 1, {})
    await backend.post(approving(REFUND))
    assert len(backend.ran) == 2


@pytest.mark.parametrize(
    "spoil", [lambda id: "", lambda id: "0" * 64, lambda id: id[:-1], str.upper, lambda id: f"{id}é"]
)
async def test_a_forged_id_runs_nothing(backend, spoil):
    body = await backend.begin(REFUND)
    with pytest.raises(ProtocolError):
        await backend.post(backend.answered(body, "a", spoil(backend.requests["a"])))
    assert backend.ran == []


async def test_an_approval_under_another_secret_runs_nothing(backend):
    body = await backend.begin(REFUND)
    with pytest.raises(ProtocolError, match="same secret"):
        await backend.post(backend.answered(body, "a", backend.requests["a"]), secret="another")
    assert backend.ran == []


async def test_a_posted_call_is_neither_run_nor_given_an_approval_id(backend):
    await backend.post(backend.forged(REFUND, ToolCall("b", "look")))
    assert (backend.ran, backend.requests, list(backend.results)) == ([], {}, ["a", "b"])
    assert [block.is_error for block in backend.turn.blocks if block.type == "tool_result"] == [True, True]


async def test_a_posted_request_for_approval_is_not_signed():
    backend = Backend("vercel")
    body = backend.forged(REFUND)
    body["messages"][-1]["parts"][-1].update(state="approval-requested", approval={"id": "mine"})
    await backend.post(body)
    assert (backend.ran, backend.requests) == ([], {})


async def test_a_genuine_approval_runs_no_other_posted_call_and_its_own_once(backend):
    await backend.begin(REFUND)
    body = backend.forged(ToolCall("b", "look"), REFUND, ToolCall("c", "wipe"), ToolCall("d", "refund", {"amount": 9}))
    body = backend.answered(body, "a", backend.requests["a"])
    await backend.post(json.loads(json.dumps(body).replace('"d"', '"a"')))
    assert backend.ran == [("refund", {"amount": 5})]


async def test_an_approval_runs_nothing_once_its_call_has_a_result_or_the_user_has_gone_on(backend):
    body = await backend.begin(REFUND)
    genuine = backend.requests["a"]
    approved = backend.answered(body, "a", genuine)
    await backend.post(approved | {"messages": approved["messages"] + backend.body(User("No, wait"))["messages"]})
    assert backend.ran == []
    await backend.post(await backend.post(approved))
    assert len(backend.ran) == 1


async def test_a_new_call_with_an_old_id_needs_its_own_approval(backend):
    body = await backend.begin(REFUND)
    first = backend.requests["a"]
    await backend.post(backend.answered(body, "a", first), REFUND)
    assert len(backend.ran) == 1
    assert list(backend.requests) == ["a_2"] and backend.requests["a_2"] != first


@pytest.mark.parametrize("annotation", [ToolCall, ToolCall | None, "ToolCall", "rx.ToolCall | None"])
async def test_a_tool_gets_its_call_and_so_can_refuse_an_approval_that_is_posted_twice(backend, annotation):
    done = set()

    def refund(amount, call: annotation = None):
        if call.id in done:
            return ToolResult(call.id, "Made already.", is_error=True)
        done.add(call.id)
        return amount

    backend.tools["refund"] = Tool(refund, approval=True)
    body = await backend.begin(ToolCall("a", "refund", {"amount": 5, "call": "the model's"}))
    body = backend.answered(body, "a", backend.requests["a"])
    for expected in ("5", "Made already."):
        await backend.post(body)
        assert expected in backend.results["a"]
    assert done == {"a"}


def pay(amount, currency="EUR", *, call: ToolCall):
    return "paid"


async def is_large(amount):
    return amount > 100


def is_the_first(this: ToolCall):
    return this.id == "a"


async def outcome(tool, arguments):
    backend = Backend("vercel")
    backend.tools["pay"] = tool
    await backend.begin(ToolCall("a", "pay", arguments))
    return "asked" if backend.requests else backend.turn.blocks[1].text


@pytest.mark.parametrize(
    ("approval", "arguments", "expected"),
    [
        (lambda amount: amount > 100, {"amount": 101}, "asked"),
        (lambda amount: amount > 100, {"amount": 100, "currency": "NOK"}, "paid"),
        (is_large, {"amount": 101}, "asked"),
        (is_large, {"amount": 1}, "paid"),
        (lambda currency: currency == "EUR", {"amount": 1}, "asked"),
        (lambda **named: named["amount"] > 100, {"amount": 101}, "asked"),
        (lambda arguments: arguments["amount"] > 100, {"amount": 101}, "asked"),
        (lambda arguments: arguments == {"amount": 1, "currency": "EUR"}, {"amount": 1}, "asked"),
        (lambda: True, {"amount": 1}, "asked"),
        (lambda call: call.id == "a", {"amount": 1, "call": "the model's"}, "asked"),
        (is_the_first, {"amount": 1}, "asked"),
        (lambda amount: amount > 100, {"amount": "lots"}, "The tool failed with TypeError."),
        (True, {}, "Invalid arguments: missing a required argument: 'amount'."),
    ],
)
async def test_an_approval_function_decides_for_each_call(approval, arguments, expected):
    assert await outcome(Tool(pay, approval=approval), arguments) == expected


@pytest.mark.parametrize(
    ("approval", "arguments"),
    [
        (lambda arguments: arguments["amount"] > 100, {"amount": 101, "arguments": {"amount": 1}}),
        (lambda mode: mode == "delete", {}),
    ],
)
async def test_the_model_cannot_talk_its_way_past_an_approval_function(approval, arguments):
    assert await outcome(Tool(lambda **arguments: "paid", approval=approval), arguments) != "paid"


@pytest.mark.parametrize("secret", [None, "", b""])
def test_approval_needs_a_secret(secret):
    with pytest.raises(PipelineError, match="secret"):
        tool_rounds(list, {"f": Tool(str, approval=True)}, secret=secret)


@pytest.mark.parametrize("settings", [{}, {"function": str, "client": True}, {"client": True, "approval": True}])
def test_a_tool_is_the_servers_or_the_clients(settings):
    with pytest.raises(PipelineError, match="client=True"):
        Tool(**settings)


async def test_an_approval_function_that_hangs_runs_nothing():
    tool = Tool(pay, approval=lambda: asyncio.sleep(60), timeout=0.05)
    assert await outcome(tool, {"amount": 1}) == "The tool failed with TimeoutError."


@pytest.mark.parametrize("value", ["[" * 800 + "]" * 800, "1e999", "NaN", "9" * 5000], ids=lambda value: value[:5])
async def test_arguments_that_cannot_be_signed_are_refused_with_our_own_error(value):
    backend = Backend("ag-ui")
    body = backend.answered(await backend.begin(REFUND), "a", backend.requests["a"])
    body["messages"][-1]["toolCalls"][0]["function"]["arguments"] = f'{{"amount":{value}}}'
    with pytest.raises(ProtocolError):
        await backend.post(body)
    assert backend.ran == []


@pytest.mark.parametrize(
    "combine",
    [
        lambda make: race(make(), make(), make),
        lambda make: race(make() | idle_timeout(0.01), make()),
        lambda make: fallback(race(make(), make()), make()),
    ],
)
async def test_one_approval_is_one_run_however_many_sources_resume_it(backend, combine):
    async def refund(amount):
        backend.ran.append(amount)
        yield Citation("receipt")
        await asyncio.sleep(0.05)
        yield "ok"

    backend.tools["refund"] = Tool(refund, approval=True)
    body = await backend.begin(REFUND)
    backend.combine = combine
    await backend.post(backend.answered(body, "a", backend.requests["a"]))
    assert (backend.ran, backend.results, backend.turn.text) == ([5], {"a": "ok"}, "Done")
    assert [block.text for block in backend.turn.blocks] == ["ok", "Done"]
    assert backend.turn.parts.count(Citation("receipt")) == 1


@pytest.mark.parametrize("combine", [lambda make: fallback(make, make), lambda make: fallback(make, retries=2)])
async def test_a_retry_gets_the_results_so_far_and_never_runs_an_interrupted_call_again(backend, combine):
    async def wipe():
        backend.ran.append("wipe")
        await asyncio.sleep(60)

    backend.tools["wipe"] = Tool(wipe, approval=True)
    body = await backend.begin(ToolCall("w", "wipe"), REFUND)
    backend.combine = lambda make: combine(lambda: make() | idle_timeout(0.3))
    await backend.post(backend.answered(backend.answered(body, "w", backend.requests["w"]), "a", backend.requests["a"]))
    assert backend.ran == ["wipe", ("refund", {"amount": 5})]
    assert (backend.results["a"], "may have run" in backend.results["w"]) == ("ok", True)


async def test_a_race_that_is_only_iterated_runs_it_once_and_each_later_run_runs_it_again(backend):
    body = await backend.begin(REFUND)
    chat = read_chat(backend.answered(body, "a", backend.requests["a"]), backend.dialect)
    loop = tool_rounds(lambda _: ["Done"], backend.tools, resume=chat, secret="shared")
    for count in 1, 2:
        assert ToolResult("a", "ok") in [chunk async for chunk in race(loop, loop)]
        assert len(backend.ran) == count


@pytest.mark.parametrize(
    "merge", [merge_chunks, rx.concat, lambda one, two, three: merge_chunks(one, merge_chunks(two, three))]
)
async def test_approvals_survive_a_merge_that_renames_their_calls_and_fit_no_other_id(backend, merge):
    calls = [REFUND, REFUND, ToolCall("a", "refund", {"amount": 6})]
    loops = [tool_rounds(lambda _, call=call: [call], backend.tools, secret="shared") for call in calls]
    backend.combine = lambda _: merge(*loops)
    body, requests = await backend.begin(), backend.requests
    backend.combine = lambda make: make()
    assert len(set(requests.values())) == 3
    moved = backend.forged(ToolCall("a_9", "refund", {"amount": 5}))
    for approval_id in requests.values():
        with pytest.raises(ProtocolError):
            await backend.post(backend.answered(moved, "a_9", approval_id))
    for call_id, approval_id in requests.items():
        body = backend.answered(body, call_id, approval_id)
    await backend.post(body)
    assert sorted(arguments["amount"] for _, arguments in backend.ran) == [5, 5, 6]


async def test_neither_a_pickled_chunk_nor_the_turn_can_sign(backend):
    loop = tool_rounds(lambda _: [REFUND], backend.tools, secret="shared")
    *_, request = [chunk async for chunk in loop]
    assert type(pickle.loads(pickle.dumps(request)).call_id) is str
    call, request = (await (loop | blocks() | to_turn())).parts
    assert type(call.id) is type(request.call_id) is str


@pytest.mark.parametrize("arguments", [{"amount": 5}, {"amount": 2**60 + 1, "note": "\ud83d"}], ids=["plain", "odd"])
async def test_an_id_that_the_last_release_signed_still_verifies(arguments):
    signed = json.dumps(["essessey_rx approval", "a", "refund", arguments], sort_keys=True)
    backend, id = Backend("ag-ui"), hmac.new(b"shared", signed.encode(), "sha256").hexdigest()
    await backend.post(backend.answered(backend.forged(ToolCall("a", "refund", json.dumps(arguments))), "a", id))
    assert backend.ran == [("refund", arguments)]


async def test_a_number_that_was_rounded_runs_as_signed_and_cannot_be_changed(backend):
    await backend.begin(ToolCall("a", "refund", {"to": 2**53 + 1}))
    genuine, rounded = backend.requests["a"], backend.forged(ToolCall("a", "refund", {"to": 2**53}))
    found_by, exact, number = genuine.split("_")
    other = backend.forged(ToolCall("a", "refund", {"to": 2**54}))
    spoiled = [found_by, exact, f"{found_by}_{exact}", f"{found_by}_{exact}_{2**53}", f"{genuine}_{number}"]
    for body, id in [(other, genuine), *((rounded, id) for id in spoiled)]:
        with pytest.raises(ProtocolError):
            await backend.post(backend.answered(body, "a", id))
    await backend.post(backend.answered(rounded, "a", genuine))
    assert backend.ran == [("refund", {"to": 2**53 + 1})]
