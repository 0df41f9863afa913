"""`record` stores the turn however the run ends, and `tool_rounds` stores each step on the way."""

import asyncio
import json
from contextlib import aclosing

import pytest
from reactivex import operators as ops

from essessey_rx import *
from essessey_rx._model.chunks import INTERRUPTED, NOT_RUN
from essessey_rx.aio import Tool, fallback, merge_chunks, tool_rounds
from essessey_rx.chat import User, read_chat, to_messages
from essessey_rx.resume import StreamRunningError, Streams
from essessey_rx.sql import StoreError
from tests.helpers import SdkStream, failing, payloads, stream, types, until

from .helpers import answer, deciding, execute, giving, post, recorded, results, say, scripted, texts

CANCELLED, FAILED = "The response was cancelled.", "The response could not be completed."


class Redactor:
    write, flush = staticmethod(lambda text: text.replace("7", "#")), staticmethod(str)


async def passing(items):
    async for item in items:
        yield item


async def begin(conversations):
    return await conversations.accept(post([], "hi"))


async def stored_turn(conversations):
    """It also checks that the claim is free."""
    _, turn = history = await conversations.history("chat")
    await conversations.accept(post(history, "next"))
    return turn


async def die(conversations, chat):
    """The worker renews and writes no more, and its claim lapses."""
    chat.claim.token = "dead"
    await asyncio.sleep(conversations._timeout * 1.1)


AFTER_RECORD = {
    "nothing": lambda pipeline: pipeline,
    "coalesce": lambda pipeline: pipeline | coalesce(0.01),
    "rx": lambda pipeline: pipeline | ops.map(lambda item: item),
    "generator": lambda pipeline: pipeline | passing,
}


@pytest.mark.parametrize("after", AFTER_RECORD)
@pytest.mark.parametrize("before", ["list", "coalesce", "tool_rounds"])
async def test_the_ending_comes_only_once_the_turn_is_stored(conversations, before, after):
    chat, words, seen = await begin(conversations), [Thinking("Hm."), "a", "b", Citation("u"), Finish(None, 3)], []
    source = {"list": words, "coalesce": words | coalesce(0.01), "tool_rounds": scripted(chat, words)}[before]
    async for event in AFTER_RECORD[after](recorded(conversations, chat, source)):
        if isinstance(event, MessageDelta):
            seen = await conversations.history("chat")
    expected = (words | blocks() | message() | to_turn()).result()
    assert seen[1:] == [expected] and isinstance(event, MessageStop)


@pytest.mark.parametrize("after", AFTER_RECORD)
async def test_the_sink_and_the_store_get_the_same_turn(conversations, after):
    chat = await begin(conversations)
    source = scripted(chat, ["a", ToolCall("a", "f"), Finish(None, 3)], ["b", Finish(None, 4)], tools={"f": dict})
    turn = await (AFTER_RECORD[after](recorded(conversations, chat, source)) | to_turn())
    assert (await stored_turn(conversations)).to_dict() == turn.to_dict()


async def test_encode_sse_after_record_ends_the_stream(conversations):
    pipeline = recorded(conversations, await begin(conversations), ["a"]) | encode_sse(dialect="vercel")
    assert b"".join([data async for data in pipeline]).endswith(b"data: [DONE]\n\n")


async def test_a_failure_is_stored_with_what_came_before_it(conversations):
    pipeline = recorded(conversations, await begin(conversations), failing(["a"], ValueError("secret")))
    with pytest.raises(ValueError, match="secret"):
        await (pipeline | to_sink(Publisher(sink := MemorySink())))
    turn = await stored_turn(conversations)
    assert (turn.text, turn.error, types(sink.events)[-1]) == ("a", FAILED, "error")


@pytest.mark.parametrize("how", ["dispose", "cancel", "break", "sink fails", "stop_at"])
async def test_a_run_that_ends_early_is_stored(conversations, how):
    class Failing(MemorySink):
        def emit(self, event):
            if b"second" in event.data:
                raise OSError

    source, sink = SdkStream(["first ", "second"]), Failing() if how == "sink fails" else MemorySink()
    pipeline = recorded(
        conversations, await begin(conversations), source | stop_at("cond" if how == "stop_at" else "!")
    )
    if how == "break":
        async with aclosing(aiter(pipeline)) as events:
            async for event in events:
                if getattr(event, "text", "") == "second":
                    break
    else:
        waiter = asyncio.ensure_future(run := pipeline | to_sink(Publisher(sink)))
        await until(lambda: source.pulled == 2)
        {"dispose": run.dispose, "cancel": waiter.cancel}.get(how, str)()
        await asyncio.gather(waiter, return_exceptions=True)
    turn = await stored_turn(conversations)
    expected = {"stop_at": ("first se", None), "sink fails": ("first second", FAILED)}
    assert (turn.text, turn.error) == expected.get(how, ("first second", CANCELLED))
    assert source.closed == 1


@pytest.mark.parametrize("dialect", ["essessey", "vercel", "ag-ui", "anthropic", "openai-chat"])
async def test_a_turn_that_cannot_be_stored_ends_in_an_error(conversations, dialect):
    chat, sink = await begin(conversations), MemorySink()
    await conversations.delete("chat")
    with pytest.raises(StoreError):
        await (recorded(conversations, chat, ["a"]) | to_sink(Publisher(sink, dialect=dialect)))
    assert "could not be saved" in json.dumps(payloads(sink.events)[-2:])
    assert not {"finish", "message_stop", "RUN_FINISHED"} & set(types(sink.events))


@pytest.mark.parametrize("is_deleted", [False, True])
async def test_stop_through_streams_is_told_once_the_turn_is_stored(conversations, is_deleted):
    async def read():
        async for event in streams.follow("chat"):
            if b"abort" in event.data or b"errorText" in event.data:
                return payloads([event])[0]["type"], texts(await conversations.history("chat"))

    streams, source = Streams(), SdkStream(["a"])
    await streams.start("chat", recorded(conversations, await begin(conversations), source), dialect="vercel")
    reader = asyncio.ensure_future(read())
    await until(lambda: source.pulled)
    assert await streams.running("chat") and not await streams.running("other")
    if is_deleted:
        await conversations.delete("chat")
    await streams.cancel("chat")
    assert await reader == (("error", []) if is_deleted else ("abort", ["hi", "a"]))
    assert not await streams.running("chat")
    await streams.aclose()


async def test_a_client_of_streams_may_post_the_moment_that_it_has_the_ending(conversations):
    streams = Streams()
    for number in range(10):
        chat = await conversations.accept(post(await conversations.history("chat"), str(number)))
        await streams.start("chat", recorded(conversations, chat, ["a"]))
        async with aclosing(streams.follow("chat")) as events:
            while (await anext(events)).event != "message_stop":
                pass
    await streams.aclose()
    assert len(await conversations.history("chat")) == 20


async def test_a_stream_that_cannot_start_frees_the_claim(conversations):
    await (streams := Streams()).start("chat", SdkStream([]) | blocks() | message())
    with pytest.raises(StreamRunningError):
        await streams.start("chat", recorded(conversations, await begin(conversations), ["a"]))
    assert (await stored_turn(conversations)).error == FAILED
    await streams.aclose()


async def test_a_call_is_stored_before_its_tool_starts_and_its_result_before_the_next_request(conversations, engine):
    async def steps():
        return "".join(body for (body,) in await execute(engine, "SELECT body FROM essessey_steps"))

    async def ask(rounds):
        seen.append(await steps())
        return ["Done."] if rounds else [ToolCall("a", "charge", {"amount": 77}), ToolCall("b", "unknown")]

    async def charge(amount):
        seen.append(await steps())
        return "receipt"

    chat, seen = await begin(conversations), []
    await (recorded(conversations, chat, tool_rounds(ask, {"charge": charge}, resume=chat) | smooth()) | to_turn())
    marks = [[word in each for word in ("77", "receipt", "no tool named")] for each in seen]
    assert marks == [[False, False, False], [True, False, False], [True, True, True]]
    assert await steps() == ""


async def test_a_step_writes_only_its_new_parts(conversations, engine):
    async def look():
        sizes.extend(await execute(engine, "SELECT coalesce(sum(length(body)), 0) FROM essessey_steps"))

    chat, sizes = await begin(conversations), []
    source = scripted(chat, ["7" * 50_000, ToolCall("a", "f")], *[[ToolCall("a", "f")]] * 5, ["."], tools={"f": look})
    await (recorded(conversations, chat, source | rewrite(Redactor)) | to_turn())
    assert sizes[0][0] > 100_000 and sizes[-1][0] - sizes[0][0] < 20_000


async def test_a_dead_workers_turn_is_there_up_to_its_last_step(worker):
    async def hang():
        await asyncio.wait_for(go_on.wait(), 30)

    dying, go_on, charged = worker(timeout=0.5), asyncio.Event(), []
    chat, tools = await begin(dying), {"charge": lambda: charged.append(1) or "receipt", "hang": hang}
    source = scripted(chat, ["Paying.", ToolCall("a", "hang"), ToolCall("b", "charge")], ["Paid."], tools=tools)
    run = asyncio.ensure_future(anext(event async for event in recorded(dying, chat, source) if event is None))
    await until(lambda: charged and chat.claim._steps.count > 1 and not chat.claim._unstored)
    await die(dying, chat)
    history = await worker().history("chat")
    assert (history[1].text, history[1].error) == ("Paying.", FAILED)
    assert results(history) == [("a", INTERRUPTED), ("b", "receipt")]
    await answer(worker(), post(history), ["Check your account."], tools=tools)
    go_on.set()
    with pytest.raises(StoreError, match="lost its conversation"):
        await run
    assert texts(await worker().history("chat")) == ["hi", "Paying.", "Check your account."] and charged == [1]


async def test_a_worker_that_has_lost_its_claim_starts_no_tool(worker):
    slow, ran = worker(timeout=0.3), []
    chat = await begin(slow)
    await asyncio.sleep(0.35)
    await say(worker(), "again")
    with pytest.raises(StoreError):
        await (
            recorded(slow, chat, scripted(chat, [ToolCall("a", "f")], tools={"f": lambda: ran.append(1)})) | to_turn()
        )
    assert (ran, texts(await slow.history("chat"))) == ([], ["hi", "", "again", "re again"])


async def test_a_live_worker_keeps_its_claim_for_longer_than_the_timeout(worker):
    conversations = worker(timeout=1)
    run = recorded(conversations, await begin(conversations), stream(["a"], pause=1.6)) | to_turn()
    await asyncio.sleep(1.2)
    assert texts(await worker().history("chat")) == ["hi"]
    assert (await run).text == "a"


async def test_a_commit_whose_answer_is_lost_stores_the_turn_once(conversations):
    chat = await begin(conversations)
    for _ in range(2):
        await chat.claim.finish(Turn(parts=[Block(0, "text", "a")]))
    assert texts(await conversations.history("chat")) == ["hi", "a"]


@pytest.mark.parametrize("began", [False, True])
async def test_an_approval_runs_its_tool_once_across_a_failure(worker, began):
    async def pay():
        paid.append(1)
        await asyncio.sleep(30 * began)

    conversations, paid, tools = worker(timeout=0.5), [], {"pay": Tool(pay, approval=True)}
    await say(conversations, "hi", [ToolCall("a", "pay")], tools=tools)
    allow = post(await conversations.history("chat"), change=deciding(a=True))
    chat = await conversations.accept(allow)
    if began:
        run = recorded(conversations, chat, scripted(chat, ["Paid."], tools=tools)) | to_turn()
        await until(lambda: paid)
        run.dispose()
        await run
        with pytest.raises(ConflictError):
            await conversations.accept(allow)
    else:
        await die(conversations, chat)
    await answer(worker(), post(await conversations.history("chat")) if began else allow, ["So."], tools=tools)
    assert (paid, results(await conversations.history("chat"))) == ([1], [("a", INTERRUPTED if began else "null")])


async def test_one_approval_of_two_may_come_alone(conversations):
    ran, tools = [], {"book": Tool(lambda city: ran.append(city) or city, approval=True)}
    await say(conversations, "hi", [ToolCall(id, "book", {"city": id}) for id in "ab"], tools=tools)
    first = await answer(
        conversations, post(await conversations.history("chat"), change=deciding(b=True)), [], tools=tools
    )
    assert (ran, first.stop_reason) == (["b"], "tool_use")
    await answer(conversations, post(await conversations.history("chat"), change=deciding(a=True)), ["Ok"], tools=tools)
    assert ran == ["b", "a"] and texts(await conversations.history("chat"))[-1] == "Ok"


async def test_a_call_that_was_stopped_before_it_began_is_said_not_to_have_run(conversations):
    chat, source = await begin(conversations), SdkStream([ToolCall("a", "f", "{}")])
    run = recorded(conversations, chat, scripted(chat, source, tools={"f": dict})) | to_turn()
    await until(lambda: source.pulled)
    run.dispose()
    await run
    await answer(conversations, post(await conversations.history("chat")), ["Ok"], tools={"f": dict})
    assert results(await conversations.history("chat")) == [("a", NOT_RUN)]


async def test_the_model_gets_what_it_said_and_the_client_what_it_was_shown(conversations):
    def mask(chunk):
        if isinstance(chunk, ToolCallDelta):
            return ToolCallDelta(chunk.key, chunk.arguments.replace("7", "0"), chunk.id, chunk.name)
        return chunk

    async def run(posted, *responses):
        chat = await conversations.accept(posted)
        source = scripted(chat, *responses, tools=tools) | rewrite(Redactor) | ops.map(mask)
        await (recorded(conversations, chat, source) | to_turn())
        return await conversations.history("chat")

    rooms, tools = [], {"book": Tool(lambda room: rooms.append(room), approval=True)}
    history = await run(post([User("hi")]), ["Room 7?", ToolCall("a", "book", '{"room":7}')])
    history = await run(post(history, change=deciding(a=True)), ["Booked 7."])
    assert rooms == [7] and texts(history) == ["hi", "Room #?", "", "Booked #."]
    for strict in False, True:
        messages = to_messages(history, "openai-chat", strict=strict)
        assert [message["content"] for message in messages] == ["hi", "Room 7?", "null", "Booked 7."]
    for dialect in "vercel", "ag-ui":
        assert not any(text in json.dumps(to_messages(history, dialect)) for text in ("Room 7", "Booked 7", ":7"))


def hiding(*kinds):
    return ops.filter(lambda chunk: not isinstance(chunk, kinds))


@pytest.mark.parametrize("around", [lambda source: source, fallback])
async def test_a_tool_whose_result_is_hidden_does_not_run_again(conversations, around):
    ran, tools = [], {"pay": Tool(lambda card: ran.append(card), approval=True)}
    await say(conversations, "hi", [ToolCall(id, "pay", {"card": id}) for id in "ab"], tools=tools)
    for id in "ab":
        chat = await conversations.accept(post(await conversations.history("chat"), change=deciding(**{id: True})))
        source = around(scripted(chat, ["Ok"], tools=tools)) | hiding(ToolResult)
        await (recorded(conversations, chat, source) | to_turn())
    assert ran == ["a", "b"]


@pytest.mark.parametrize("around", [lambda source: source, fallback])
async def test_a_client_cannot_give_a_result_that_was_hidden_from_it(conversations, around):
    chat, tools = await begin(conversations), {"look": lambda: "5", "locate": Tool(client=True)}
    source = around(scripted(chat, [ToolCall("a", "look"), ToolCall("b", "locate")], tools=tools))
    await (recorded(conversations, chat, source | hiding(ToolResult)) | to_turn())
    await answer(
        conversations, post(await conversations.history("chat"), change=giving(a="5000", b="Oslo")), ["Ok"], tools=tools
    )
    told = {
        each.get("tool_call_id"): each["content"]
        for each in to_messages(await conversations.history("chat"), "openai-chat")
    }
    assert (told["a"], told["b"]) == (INTERRUPTED if around is fallback else "5", "Oslo")


@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
@pytest.mark.parametrize("hidden", [(ToolResult,), (ToolResult, ToolCallDelta), ()])
async def test_what_an_early_end_adds_is_shown_only_if_no_operator_could_have_hidden_it(conversations, hidden, dialect):
    chat, tools = await begin(conversations), {"look": lambda: "SECRET"}
    source = scripted(chat, [ToolCall("a", "look")], failing([], ValueError()), tools=tools)
    with pytest.raises(ValueError):
        await (recorded(conversations, chat, source | (hiding(*hidden) if hidden else smooth())) | to_turn())
    history = await conversations.history("chat")
    assert results(history) == [("a", "SECRET")] and "SECRET" in str(to_messages(history, "anthropic"))
    page = to_messages(history, dialect)
    assert ("SECRET" in str(page), "look" in str(page)) == (not hidden, ToolCallDelta not in hidden)
    page += to_messages([User("And?", id="next")], dialect)
    await conversations.accept(read_chat({"id": "chat", "threadId": "chat", "messages": page}, dialect))


async def test_an_approvals_id_says_nothing_of_its_call(conversations):
    tools = {"pay": Tool(lambda card: card, approval=True)}
    turn = await say(conversations, "hi", [ToolCall("a", "pay", {"card": 2**60})], tools=tools)
    assert str(2**60) not in turn.parts[-1].id


async def test_a_lost_claim_stops_a_source_that_is_silent(worker):
    conversations, source = worker(timeout=0.3), SdkStream([])
    run = recorded(conversations, await begin(conversations), source) | to_sink(Publisher(sink := MemorySink()))
    await conversations.delete("chat")
    with pytest.raises(StoreError):
        await run
    assert (source.closed, types(sink.events)[-1]) == (1, "error")


async def test_a_shutdown_is_not_stored_as_a_stop(conversations):
    await (streams := Streams()).start("chat", recorded(conversations, await begin(conversations), SdkStream([])))
    await streams.aclose()
    assert "shut down" in (await stored_turn(conversations)).error


async def test_a_turn_that_no_operator_has_changed_is_stored_once(conversations):
    chat = await begin(conversations)
    source = scripted(chat, [Thinking("Hm."), "One two.", ToolCall("a", "f")], ["Three."], tools={"f": dict})
    await (recorded(conversations, chat, source | smooth()) | to_turn())
    assert (await stored_turn(conversations)).provider_data == []


@pytest.mark.parametrize(
    "outer",
    [
        lambda broken: fallback(broken, ["Spare."]),
        lambda broken: broken | ops.catch(from_chunks(["Spare."])),
        lambda broken: merge_chunks(tool_rounds(lambda _: [], {}), ["Spare."]),
    ],
)
async def test_what_another_source_said_goes_back_to_the_model(conversations, outer):
    chat = await begin(conversations)
    await (recorded(conversations, chat, outer(scripted(chat, failing([], ValueError())))) | to_turn())
    assert to_messages(await conversations.history("chat"), "openai-chat")[-1]["content"] == "Spare."


async def test_misuse_is_named_before_the_model_is_asked(conversations):
    chat, source = await begin(conversations), SdkStream(["a"])
    with pytest.raises(PipelineError, match=r"End its pipeline with `\| record"):
        await (scripted(chat, source) | blocks() | message() | to_turn())
    with pytest.raises(PipelineError, match="twice"):
        recorded(conversations, chat, source) | conversations.record(chat) | to_turn()
    with pytest.raises(PipelineError, match="after message"):
        await (["a"] | blocks() | conversations.record(chat) | to_turn())
    with pytest.raises(PipelineError, match="answered already"):
        await (recorded(conversations, chat, source) | to_turn())
    assert source.pulled == 0 and (await stored_turn(conversations)).error == FAILED
