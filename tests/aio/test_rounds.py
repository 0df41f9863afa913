import asyncio
import threading
from dataclasses import dataclass
from unittest.mock import ANY

import aiostream
import pytest
import reactivex

from essessey_rx import *
from essessey_rx.aio import Tool, merge_chunks, tool_rounds
from essessey_rx.chat import User, to_messages
from tests.helpers import SdkStream, contents, stream, until
from tests.scripted_provider import anthropic_events, call, text


def start(script, tools, **settings):
    """`script` has the source for each round. Gives the run, and what `ask` was last given."""
    seen = []

    async def ask(rounds):
        seen[:] = rounds
        return script[len(rounds)]

    return tool_rounds(ask, tools, **settings) | blocks() | message() | to_sink(Publisher(MemorySink())), seen


async def test_rounds_make_one_message_with_results_in_call_order():
    second_done = threading.Event()

    def first():
        return second_done.wait(10)  # so the two must run at once, and this one off the loop

    async def second(n):
        second_done.set()
        return {"n": n}

    one = [Thinking("hm"), "Hi", ProviderData("k", 1), ToolCallDelta(0, "", "a", "first")]
    one += [ToolCallDelta(1, f'{{"n":{2**70}}}', "b", "second"), Finish(None, 1), Finish("tool_use", 5, 10)]
    two = stream([ToolCallDelta(0, '{"n":1}', "a", "second"), Finish("tool_use", 2)])
    run, rounds = start([one, two, ["Done", Finish("end_turn", 3, 20)]], {"first": first, "second": second})
    turn = await run
    assert [(b.type, b.id) for b in turn.blocks[2:-1]] == [
        *[("tool_use", "a"), ("tool_use", "b"), ("tool_result", "a"), ("tool_result", "b")],
        *[("tool_use", "a_2"), ("tool_result", "a_2")],
    ]
    assert (turn.text, turn.stop_reason, turn.output_tokens, turn.input_tokens) == ("HiDone", "end_turn", 10, 30)
    assert (rounds[0].text, rounds[0].thinking, rounds[0].provider_data) == ("Hi", "hm", [ProviderData("k", 1)])
    assert rounds[0].results == [ToolResult("a", "true"), ToolResult("b", f'{{"n":{2**70}}}')]
    assert rounds[1].calls == [ToolCall("a", "second", '{"n":1}')]


async def test_no_more_tools_run_at_once_than_the_limit():
    running, peaks = set(), []

    async def tool(n):
        running.add(n)
        await asyncio.sleep(0.01)
        peaks.append(len(running))
        running.remove(n)

    await start([[ToolCall(str(n), "t", {"n": n}) for n in range(9)], []], {"t": tool}, max_concurrency=3)[0]
    assert (max(peaks), len(peaks)) == (3, 9)


def leaks():
    raise ValueError("password=SECRET")


async def cancels_itself():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("tool", "arguments", "says"),
    [
        (leaks, "{}", "ValueError: password=SECRET"),
        (lambda: next(iter([])), "{}", "StopIteration"),
        (lambda: asyncio.sleep(60), "{}", "did not finish within 0.2 s"),
        (cancels_itself, "{}", "cancelled"),
        (None, "{}", "no tool named 'f'"),
        (leaks, '{"x":', "not a JSON object"),
        (leaks, '{"x":1}', "unexpected keyword argument 'x'"),
        (object, "{}", "as JSON"),
    ],
)
async def test_a_tool_that_cannot_answer_gives_an_error_result_and_the_turn_goes_on(tool, arguments, says):
    run, rounds = start([[ToolCallDelta(0, arguments, "a", "f")], ["Sorry"]], {"f": tool} if tool else {}, timeout=0.2)
    turn = await run
    [result] = rounds[0].results
    assert result.is_error and says in result.content
    assert (turn.blocks[1].is_error, turn.text, turn.stop_reason) == (True, "Sorry", "end_turn")
    assert "SECRET" not in turn.blocks[1].text


async def test_on_error_words_a_failure_for_model_and_client():
    run, rounds = start([[ToolCall("a", "f")], []], {"f": leaks}, on_error=lambda _: "Try later.")
    assert (await run).blocks[1].text == rounds[0].results[0].content == "Try later."


async def test_a_result_that_is_no_string_is_sent_as_json():
    @dataclass
    class Forecast:
        degrees: int

    assert (await start([[ToolCall("a", "f")], []], {"f": lambda: [Forecast(4)]})[0]).blocks[
        1
    ].text == '[{"degrees":4}]'


@pytest.mark.parametrize("ending", [Finish("max_tokens"), Finish("refusal"), OSError()])
async def test_nothing_runs_from_a_round_that_was_cut_off_or_failed(ending):
    ran = []
    run, _ = start([stream([ToolCall("a", "f"), ToolCallDelta(1, "", "b", "f"), ending])], {"f": lambda: ran.append(1)})
    [outcome] = await asyncio.gather(run, return_exceptions=True)
    assert outcome is ending if isinstance(ending, OSError) else outcome == run.turn
    assert (ran, contents(run.turn)) == ([], [("tool_use", "{}"), ("tool_use", "")])
    assert run.turn.stop_reason == getattr(ending, "stop_reason", None)


async def test_max_rounds_is_the_stop_reason():
    turn = await start([[ToolCall("a", "f")]] * 9, {"f": str}, max_rounds=2)[0]
    assert (turn.stop_reason, len(turn.blocks)) == ("max_rounds", 4)


async def test_stopping_the_run_cancels_the_tools():
    states = []

    async def tool():
        states.append("started")
        try:
            await asyncio.sleep(60)
        finally:
            states.append("stopped")

    run, _ = start([[ToolCall("a", "f"), ToolCall("b", "f")]], {"f": tool})
    await until(lambda: len(states) == 2)
    run.dispose()
    await run
    assert states == ["started", "started", "stopped", "stopped"]


async def test_stopping_the_run_closes_the_rounds_source():
    run, _ = start([(source := SdkStream(["a"])) | think_tags()], {})
    await until(lambda: source.pulled)
    run.dispose()
    await run
    assert source.closed == 1


@pytest.mark.parametrize("source", [list, from_chunks, reactivex.from_iterable, aiostream.stream.iterate, stream])
async def test_a_plain_ask_may_give_any_source(source):
    assert [chunk async for chunk in tool_rounds(lambda _: source(["a", "b"]), {})] == ["a", "b", Finish("end_turn")]


async def test_a_stream_that_a_blocking_ask_returns_too_late_is_closed():
    asked, answer, source = threading.Event(), threading.Event(), SdkStream()

    def ask(rounds):
        asked.set()
        answer.wait(10)
        return source | openai_chat()

    run = tool_rounds(ask, {}) | blocks() | to_sink(Publisher(MemorySink()))
    await until(asked.is_set)
    run.dispose()
    await run
    answer.set()
    await until(lambda: source.closed)


async def test_ask_must_give_chunks():
    with pytest.raises(PipelineError, match="after the rounds"):
        await start([["a"] | blocks()], {})[0]


@pytest.mark.parametrize(("tool", "given"), [(str, "a ToolResult"), (Tool(str, approval=True), "an Approval")])
async def test_the_error_for_nested_rounds_names_what_ask_gave(tool, given):
    inner = tool_rounds(lambda rounds: [] if rounds else [ToolCall("a", "f")], {"f": tool}, secret="shared")
    with pytest.raises(PipelineError, match=f"gave {given}, .* Do not nest"):
        await start([inner], {})[0]


PAST_THE_DEFAULTS = {
    "max_arguments": lambda: [ToolCall("a", "f", {"x": "x" * 2**24})],
    "max_depth": lambda: [ToolCall("a", "f", '{"x":' + "[" * 200 + "]" * 200 + "}")],
    "max_held": lambda: [ToolCallDelta(0, "{", "a", "f"), *["x" * 2**20] * 65, ToolCallDelta(0, "}")],
}


@pytest.mark.parametrize("limit", PAST_THE_DEFAULTS)
@pytest.mark.parametrize("between", [from_chunks, merge_chunks, stop_on(reactivex.never())])
async def test_a_limit_is_raised_as_its_error_advises(limit, between):
    chunks = PAST_THE_DEFAULTS[limit]()
    source = between(tool_rounds(lambda rounds: [] if rounds else chunks, {"f": lambda **_: "ok"}))
    with pytest.raises(LimitError, match=rf"larger {limit} to tool_call\(\)"):
        await (source | blocks() | to_turn())
    raised = source | tool_call(**{limit: 2**27}) | blocks()
    assert (await (raised | to_turn())).blocks[-1].text == "ok"
    assert ContentBlockDelta(ANY, "tool_result", "ok") in [item async for item in raised]


async def test_the_limit_on_notes_is_raised_as_its_error_advises():
    source = tool_rounds(lambda _: [ProviderData("k", "x" * 2**20)] * 129, {}) | blocks()
    assert len((await (source | message(max_notes=2**28) | to_turn())).provider_data) == 129


@pytest.mark.parametrize("dialect", ["openai-chat", "anthropic"])
@pytest.mark.parametrize("before", [from_chunks, tool_call()])
@pytest.mark.parametrize(
    ("tool", "reason"),
    [(str, "cancelled"), (Tool(str, approval=True), "cancelled"), (Tool(client=True), "tool_use")],
)
async def test_stop_at_hands_the_client_only_calls_of_its_own(tool, reason, before, dialect):
    source = before(tool_rounds(lambda _: [ToolCall("a", "f"), "Wait. END"], {"f": tool}, secret="shared"))
    sink = MemorySink()
    turn = await (source | stop_at("END") | blocks() | message(rich=True) | to_sink(Publisher(sink, dialect=dialect)))
    is_handed_over = any(b'"tool_calls"' in event.data or b'"partial_json"' in event.data for event in sink.events)
    assert (turn.stop_reason, is_handed_over) == (reason, reason == "tool_use")


@pytest.mark.parametrize("reason", ["mine", "max_tokens"])
async def test_stop_on_is_a_cancel_under_any_reason_while_a_tool_runs(reason):
    async def tool():
        stop.set()
        await asyncio.sleep(60)

    stop = asyncio.Event()
    source = tool_rounds(lambda _: [ToolCall("a", "f")], {"f": tool}) | stop_on(stop, reason)
    assert (await (source | blocks() | message() | to_turn())).stop_reason == "cancelled"


@pytest.mark.parametrize(("content", "is_error", "sent"), [("no", True, "no"), ({"n": 1}, False, '{"n":1}')])
async def test_a_tool_may_return_a_tool_result(content, is_error, sent):
    run, rounds = start([[ToolCall("a", "f")], []], {"f": lambda: ToolResult("any", content, is_error)})
    block = (await run).blocks[1]
    assert [ToolResult(block.id, block.text, block.is_error)] == rounds[0].results == [ToolResult("a", sent, is_error)]


@pytest.mark.parametrize("rich", [False, True])
@pytest.mark.parametrize("whole", [[], ["b"]])
async def test_a_call_that_anthropic_marks_incomplete_is_not_run_or_sent_back(whole, rich):
    ran, events = [], anthropic_events([call(id, "f", f'{{"id":"{id}"}}') for id in ["a", *whole]])
    next(event for event in events if event["type"] == "content_block_stop")["incomplete"] = True
    run, rounds = start([events | anthropic_messages(rich=rich), []], {"f": lambda id: ran.append(id)})
    assert [call.id for call in (await run).tool_calls] == ran == whole
    sent = [block for message in to_messages(rounds, "anthropic") for block in message["content"]]
    assert [block.get("id") or block["tool_use_id"] for block in sent] == whole * 2


@pytest.mark.parametrize("reason", ["pause_turn", "compaction"])
async def test_a_pause_is_asked_again_with_what_was_said(reason):
    script = [anthropic_events([text("One.")], reason), anthropic_events([text("Two.")])]
    run, rounds = start([events | anthropic_messages() for events in script], {})
    turn = await run
    assert (contents(turn), turn.stop_reason, turn.output_tokens) == (
        [("text", "One."), ("text", "Two.")],
        "end_turn",
        10,
    )
    assert to_messages([User("Hi"), *rounds], "anthropic")[1:] == [
        {"role": "assistant", "content": [{"type": "text", "text": "One."}]}
    ]


async def test_pauses_count_as_rounds():
    assert (await start([["a", Finish("pause_turn")]] * 3, {}, max_rounds=2)[0]).stop_reason == "max_rounds"
