import asyncio

import pytest

from essessey_rx import *
from essessey_rx.aio import Tool, merge_chunks, partial_object, race
from essessey_rx.chat import User, read_chat, to_messages
from tests.aio.agents import PNG, agent, call, run, used
from tests.helpers import SdkStream, contents, failing, until

LOOK = ToolCall("a", "look", "{}")  # with the id of the outer call
ASK = ToolCall("a", "f", "{}")


def researcher():
    def look():
        yield "Looking"
        yield Citation("https://example.com")
        yield "found"

    return agent(
        {"look": look}, [Thinking("Hm."), LOOK, used(10, 1, "small")], ["It is ", "cold.", used(20, 2, "small")]
    )


def yields_it():
    yield "Starting"
    yield researcher()


def returns_it_last():
    yield "Starting"
    return researcher()


async def returns_it():
    return researcher()


@pytest.mark.parametrize(
    "tool",
    [
        researcher,
        returns_it,
        yields_it,
        returns_it_last,
        Tool.typed(researcher),
        lambda: researcher() | blocks() | message(),
    ],
)
async def test_its_text_is_the_result_and_its_tokens_are_on_the_bill(tool):
    outcome = await run(agent({"f": tool}, [ASK, used(100, 5, "big")], ["Done", used(200, 6, "big")]))
    turn = outcome.turn
    assert contents(turn) == [("tool_use", "{}"), ("tool_result", "It is cold."), ("text", "Done")]
    assert [(usage.input_tokens, usage.model) for usage in turn.usages] == [
        (100, "big"),
        (10, "small"),
        (20, "small"),
        (200, "big"),
    ]
    assert (turn.usage.output_tokens, turn.output_tokens, turn.model) == (14, 11, "big")
    assert Citation("https://example.com") in turn.parts


async def test_the_client_sees_it_work():
    def slow():
        return agent({"look": lambda: "found"}, ["Let me look. ", LOOK], ["word " * 40])

    assert (await call(slow)).progress == [
        {"text": "", "tools": []},
        {"text": "Let me look. ", "tools": []},
        {"text": "Let me look. ", "tools": ["look"]},
        {"text": "Let me look. ", "tools": []},
        {"text": "Let me look. \n\n" + "word " * 40, "tools": []},
    ]


async def test_a_file_that_it_makes_is_in_the_result():
    assert (await call(lambda: from_chunks(["Here:", PNG]))).told.content == ["Here:", PNG]


async def test_its_structured_answer_reaches_the_client_and_the_model():
    outcome = await call(lambda: ["[1,", "2]"] | partial_object(list[int]))
    assert outcome.told.content == "[1,2]" and DataPart("object", [1, 2]) in outcome.turn.parts


@pytest.mark.parametrize("chunk", [Text("ello"), Thinking("Hm"), LOOK, Finish("end_turn"), ContentBlockStop(0)])
async def test_a_tool_that_yields_chunks_gets_a_clear_error(chunk):
    closed = []

    async def relay():
        try:
            yield chunk
            yield "never read"
        finally:
            closed.append(True)

    outcome = await call(relay)
    assert outcome.told.is_error and closed and outcome.shown[0].text == outcome.told.content
    assert f"yielded {type(chunk).__name__}" in outcome.told.content and "its whole pipeline" in outcome.told.content


@pytest.mark.parametrize(
    ("source", "told"),
    [
        (lambda: failing([used(7, 1), "Half"], OSError("down")), "OSError: down"),
        (lambda: [used(7, 1), "Half", Finish("max_tokens")], "stopped early, with max_tokens. Its text so far:\nHalf"),
        (lambda: agent({"look": dict}, [used(7, 1), LOOK], max_rounds=1), "stopped early, with max_rounds."),
        (lambda: agent({"look": Tool(client=True)}, [used(7, 1), LOOK]), "called look, which nothing in it can run."),
        (lambda: [used(7, 1), LOOK], "called look, which nothing in it can run."),
        (lambda: [used(7, 1), {"choices": []}], "Start with your provider's operator"),
    ],
)
async def test_an_answer_that_is_not_whole_is_an_error_result_and_is_still_billed(source, told):
    outcome = await call(lambda: from_chunks(source()))
    assert outcome.told.is_error and told in outcome.told.content
    assert (outcome.turn.text, outcome.turn.usage.input_tokens, "down" in str(outcome.sent)) == ("Done", 7, False)


async def test_a_call_that_needs_approval_is_refused_and_not_run():
    ran = []
    outcome = await call(lambda: agent({"look": Tool(lambda: ran.append(1), approval=True)}, [LOOK], secret=None))
    assert (ran, outcome.approvals, outcome.told.is_error, outcome.turn.stop_reason) == ([], [], True, "end_turn")
    assert "look, which needs the user's approval" in outcome.told.content


async def test_it_cannot_use_the_approval_of_the_call_that_started_it():
    ran = []

    def again():
        ran.append(1)
        return agent(tools, resume=chat)

    tools = {"f": Tool(again, approval=True)}
    messages = to_messages([User("Hi"), (await call(tools)).turn], "vercel")
    part = messages[1]["parts"][1]
    part.update(state="approval-responded", approval=part["approval"] | {"approved": True})
    chat = read_chat({"messages": messages}, "vercel")
    assert ((await run(agent(tools, resume=chat))).shown[0].is_error, ran) == (True, [1])


def nested(source):
    """The tool's sub-agent has one of its own, which reads `source`."""
    inner = {"look": lambda: from_chunks(source)}
    return agent({"f": lambda: agent(inner, [LOOK, used(20, 1, "small")])}, [ASK, used(100, 1, "big")])


@pytest.mark.parametrize("way", ["stop_on", "dispose"])
@pytest.mark.parametrize("wrap", [lambda source: source, merge_chunks, lambda source: source | smooth()])
async def test_stop_closes_every_sub_agent_and_keeps_their_usage(way, wrap):
    source, stop, turns = SdkStream([used(3, 1, "tiny"), "Half"]), asyncio.Event(), []
    running = wrap(nested(source)) | stop_on(stop) | blocks() | message() | to_turn(on_turn=turns.append)
    await until(lambda: source.pulled == 2)
    stop.set() if way == "stop_on" else running.dispose()
    await until(lambda: turns and source.closed)
    assert sorted(usage.input_tokens for usage in turns[0].usages) == [3, 20, 100]
    assert ([call.name for call in turns[0].tool_calls], turns[0].model) == (["f"], "big")


async def test_one_that_times_out_is_closed_and_billed():
    source = SdkStream([used(3, 1), "Half"])
    outcome = await call(lambda: from_chunks(source), timeout=0.05)
    assert (outcome.told.content, source.closed) == ("The tool did not finish within 0.05 s.", 1)
    assert outcome.turn.usages == [TokenUsage(3, 1)]


async def test_the_loser_of_its_race_is_billed_once():
    async def winner():
        await until(lambda: loser.pulled)
        yield "Won"

    loser = SdkStream([used(3, 0)])
    assert (await call(lambda: race(loser, winner()))).turn.usages == [TokenUsage(3, 0)]


async def test_parallel_sub_agents_stay_apart():
    calls = [ToolCall(name, "f", {"name": name}) for name in "ab"]
    outcome = await run(agent({"f": lambda name: from_chunks([name, name, used(1, 1)])}, calls))
    assert ([block.text for block in outcome.shown], outcome.turn.usage.input_tokens) == (["aa", "bb"], 2)


def as_sub_agent(tokens):
    return from_chunks(["word"] * tokens)


def as_growing_progress(tokens):
    for number in range(1, tokens + 1):
        yield "word" * number


@pytest.mark.parametrize(("tool", "most"), [(as_sub_agent, 250_000), (as_growing_progress, 400_000)])
async def test_ten_times_the_text_costs_about_ten_times_the_bytes(tool, most):
    short, long = [await call(tool, {"tokens": tokens}) for tokens in (3_000, 30_000)]
    assert short.size < most and long.size < 11 * short.size
    assert long.told.content == "word" * 30_000 and len(str(long.progress[-1])) > 0.9 * 120_000


async def test_progress_that_is_no_longer_copy_is_all_sent():
    values = ["a" * 2000, "b" * 2001, "b", "bb", {"text": "b" * 2000}, {"text": "c" * 2001}]
    assert (await call(lambda: (value for value in values))).progress == values


async def test_a_value_that_grows_is_thinned_as_a_text_is():
    short, long = [await call(lambda n=n: ({"text": "word " * at} for at in range(n))) for n in (300, 3000)]
    assert long.size < 10 * short.size


async def test_text_after_many_calls_shows_at_once():
    outcome = await call(lambda: agent({"look": dict}, *[[LOOK]] * 7, ["Thinking", " hard"]))
    assert [each["text"] for each in outcome.progress[-2:]] == ["Thinking", "Thinking hard"]


async def test_the_turns_model_is_never_the_sub_agents():
    tools = {"f": lambda: agent({}, ["Hi", used(1, 1, "small")])}
    source = agent(tools, [ToolCall("a", "f", "{}"), used(10, 10, "big")], max_rounds=1)
    turn = (await run(source)).turn
    assert (turn.model, turn.usage.output_tokens) == ("big", 11)
    assert [c.usage.model async for c in source if isinstance(c, Finish) and c.usage] == ["big", "small"]
