"""What is reported of `tool_rounds`."""

import asyncio

import pytest
from opentelemetry.trace import SpanKind

from essessey_rx import *
from essessey_rx.aio import Tool, fallback, tool_rounds
from essessey_rx.chat import Chat, User
from essessey_rx.sql import Conversations
from tests.aio.agents import agent, run
from tests.helpers import stream, until
from tests.scripted_provider import call

from .helpers import OVERLOADED, events

CALL = [ToolCall("a", "f", "{}")]


def asking(otel, tools, *responses):
    async def ask(rounds):
        return fallback(stream([*responses, events()][len(rounds)]) | anthropic_messages()) | otel.traced

    return tool_rounds(ask, tools)


@pytest.mark.parametrize("between", [think_tags(), smooth(0.001), coalesce(0.001)], ids=repr)
async def test_a_turn_holds_its_responses_and_tools_and_counts_their_tokens_once(otel, between):
    source = asking(otel, {"f": lambda text: f"{text}!"}, events(call("secret_id", "f", '{"text":"secret"}')))
    with otel.span("request"):
        await run(source | between | otel.traced)
    assert otel.tree() == [("request", [("invoke_agent", ["chat claude", "execute_tool f", "chat claude"])])]
    _, turn, _, tool, _ = otel.spans
    assert turn.kind == tool.kind == SpanKind.INTERNAL
    assert turn.attributes == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.response.finish_reasons": ("end_turn",),
        "gen_ai.usage.input_tokens": 18,
        "gen_ai.usage.output_tokens": 10,
    }
    labels = {"gen_ai.tool.name": "f", "gen_ai.tool.type": "function"}
    assert tool.attributes == labels | {"gen_ai.operation.name": "execute_tool"}
    [inputs] = otel.points("gen_ai.client.inference.operation.input_tokens")
    assert (inputs.count, inputs.sum, otel.tokens("input_tokens")) == (2, 18, 18)
    [turns], [tools] = otel.points("gen_ai.invoke_agent.duration"), otel.points("gen_ai.execute_tool.duration")
    assert (turns.count, turns.explicit_bounds[::12], tools.count, tools.attributes) == (1, (0.1, 409.6), 1, labels)
    assert "secret" not in otel.exported_text()


@pytest.mark.parametrize("iterates", [False, True])
async def test_a_tool_of_any_kind_is_the_parent_of_its_own_spans(otel, iterates):
    async def coroutine():
        await asyncio.sleep(0)
        otel.mark("coroutine")

    def generator():
        yield 1
        otel.mark("generator")

    async def async_generator():
        yield 1
        otel.mark("async_generator")

    tools = {each.__name__: each for each in (coroutine, generator, async_generator)}
    tools["thread"] = lambda: otel.mark("thread")
    source = agent(tools, [ToolCall(name, name, "{}") for name in tools]) | otel.traced
    [item async for item in source] if iterates else await run(source)
    assert otel.tree() == [("invoke_agent", [(f"execute_tool {name}", [name]) for name in tools])]


async def test_a_sub_agent_is_inside_its_tool(otel):
    def researcher():
        return asking(otel, {"look": lambda: "Seen"}, events(call("b", "look", "{}"))) | otel.traced

    outcome = await run(asking(otel, {"f": researcher}, events(call("a", "f", "{}"))) | otel.traced)
    inner = ("invoke_agent", ["chat claude", "execute_tool look", "chat claude"])
    assert otel.tree() == [("invoke_agent", ["chat claude", ("execute_tool f", [inner]), "chat claude"])]
    assert otel.tokens("input_tokens") == otel.spans[0].attributes["gen_ai.usage.input_tokens"] == 36
    assert outcome.turn.usage.input_tokens == 36


async def test_the_tools_of_a_sub_agent_that_is_not_traced_are_inside_its_tool(otel):
    await run(agent({"f": lambda: agent({"f": lambda: 1}, CALL)}, CALL) | otel.traced)
    assert otel.tree() == [("invoke_agent", [("execute_tool f", ["execute_tool f"])])]


async def test_each_loop_in_a_fallback_is_a_turn(otel):
    await run(fallback(asking(otel, {}, [OVERLOADED]), agent({"f": lambda: 1}, CALL)) | otel.traced)
    assert otel.tree() == [("invoke_agent", ["chat"]), ("invoke_agent", ["execute_tool f"])]
    assert [error for _, _, error in otel.endings()] == ["529", "529", None, None]


async def test_a_loop_behind_a_function_has_its_tools_and_counts_its_tokens_once(otel):
    await run((lambda: asking(otel, {"f": lambda: 1}, events(call("a", "f", "{}")))) | otel.traced)
    assert otel.tree() == [("chat claude", ["chat claude", "execute_tool f", "chat claude"])]
    assert otel.tokens("input_tokens") == 18


async def raises():
    raise KeyError("secret")


async def hangs():
    await asyncio.Event().wait()


async def is_cancelled():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("tool", "error_type"),
    [
        (raises, "KeyError"),
        (Tool(hangs, timeout=0.01), "TimeoutError"),
        (is_cancelled, "CancelledError"),
        (lambda: ToolResult("", "secret", is_error=True), "tool_error"),
    ],
)
async def test_a_tool_that_fails_has_an_error_and_its_turn_has_none(otel, tool, error_type):
    await run(agent({"f": tool}, CALL) | otel.traced)
    assert otel.endings() == [("invoke_agent", "end_turn", None), ("execute_tool f", None, error_type)]
    assert otel.points("gen_ai.execute_tool.duration")[0].attributes["error.type"] == error_type
    assert "secret" not in otel.exported_text()


async def test_a_stop_ends_the_tool_and_then_the_turn_with_no_error(otel):
    running = agent({"f": hangs}, CALL) | otel.traced | blocks() | to_turn()
    await until(lambda: len(otel.started) == 2)
    running.dispose()
    await running
    turn, tool = otel.spans
    assert otel.endings() == [("invoke_agent", "cancelled", None), ("execute_tool f", None, None)]
    assert tool.end_time <= turn.end_time


async def test_a_call_that_is_not_run_has_no_span(otel):
    calls = [ToolCall("a", "secret", "{}"), ToolCall("b", "f", '{"secret":1}'), ToolCall("c", "g", "{}")]
    await run(agent({"f": lambda: 1, "g": Tool(lambda: 1, approval=True)}, calls) | otel.traced)
    assert otel.endings() == [("invoke_agent", "tool_use", None)]
    assert "secret" not in otel.exported_text()


async def test_a_traced_turn_is_stored(otel, tmp_path):
    conversations = Conversations(tmp_path / "chats.db")
    chat = await conversations.accept(Chat(history=[User("Hi")], thread_id="t"))
    source = agent({"f": lambda: 1}, CALL, resume=chat) | smooth(0.001) | otel.traced
    await (source | blocks() | message(chat) | conversations.record(chat) | to_turn())
    history = await conversations.history("t")
    await conversations.aclose()
    assert (history[-1].text, otel.tree()) == ("Done", [("invoke_agent", ["execute_tool f"])])
