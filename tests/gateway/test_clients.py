"""Each real client holds a conversation with tools and reasoning, through the gateway, with each provider."""

import asyncio
import json
import subprocess

import anthropic
import openai
import pytest

from tests.helpers import ROOT
from tests.servers import program

from .upstream import CITIES, SCHEMA, UPSTREAMS, check_reasoning, gateway

EXPECTED = {"cities": CITIES, "answers": ["Pack a coat.", "You are welcome."]}
WEATHER = {"name": "weather", "description": "The weather.", "parameters": SCHEMA}
each_upstream = pytest.mark.parametrize("upstream", UPSTREAMS)
each_mode = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@pytest.fixture(scope="module")
def server():
    with gateway() as server:
        yield server


def converse(ask):
    """`ask(messages, weather)` adds the answer and its results to the messages, and gives its text if it is final."""
    messages, cities, answers = [], [], []
    for question in "What should I pack?", "Thanks":
        messages.append({"role": "user", "content": question})
        while not (text := ask(messages, lambda city: cities.append(city) or f"{city}: 4 C")):
            assert len(messages) < 20
        answers.append(text)
    return {"cities": cities, "answers": answers}


def with_anthropic(url, stream, keeps=lambda block: True):
    client = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0, _strict_response_validation=True)
    options = {"model": "anthropic.m", "max_tokens": 4000, "thinking": {"type": "enabled", "budget_tokens": 2000}}
    options["tools"] = [{"name": "weather", "input_schema": SCHEMA}]

    def ask(messages, weather):
        if stream:
            with client.messages.stream(messages=messages, **options) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(messages=messages, **options)
        messages.append({"role": "assistant", "content": [*filter(keeps, reply.content)]})
        if reply.stop_reason != "tool_use":
            return reply.content[-1].text
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": weather(**call.input)} for call in calls]
        messages.append({"role": "user", "content": results})

    with client:
        return converse(ask)


def with_chat(url, stream, keeps=None):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, _strict_response_validation=True)
    options = {"model": "anthropic.m", "reasoning_effort": "low", "tools": [{"type": "function", "function": WEATHER}]}

    def ask(messages, weather):
        if stream:
            with client.chat.completions.stream(messages=messages, **options) as events:
                [choice] = events.get_final_completion().choices
        else:
            [choice] = client.chat.completions.create(messages=messages, **options).choices
        messages.append(choice.message.model_dump(include=keeps, exclude_none=True) if keeps else choice.message)
        for call in choice.message.tool_calls or ():
            result = weather(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return choice.finish_reason == "stop" and choice.message.content

    with client:
        return converse(ask)


def with_responses(url, stream, keeps=lambda item: True):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, _strict_response_validation=True)
    options = {"model": "anthropic.m", "reasoning": {"effort": "low", "summary": "auto"}, "store": False}
    options["tools"] = [{"type": "function", "strict": False, **WEATHER}]

    def ask(items, weather):
        if stream:
            with client.responses.stream(input=items, **options) as events:
                reply = events.get_final_response()
        else:
            reply = client.responses.create(input=items, **options)
        items += filter(keeps, reply.output)
        calls = [item for item in reply.output if item.type == "function_call"]
        for call in calls:
            result = weather(**json.loads(call.arguments))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        return not calls and reply.output_text

    with client:
        return converse(ask)


@each_upstream
@each_mode
@pytest.mark.parametrize("client", [with_anthropic, with_chat, with_responses])
def test_the_python_sdks(server, client, stream, upstream, request):
    assert client(f"{server.url}/{upstream}/{request.node.name}", stream) == EXPECTED
    check_reasoning(upstream, server.bodies[request.node.name], client.__name__)


@each_upstream
@pytest.mark.parametrize(
    ("client", "keeps"),
    [
        (with_anthropic, lambda block: block.type != "thinking"),
        (with_chat, {"role", "content", "tool_calls"}),
        (with_responses, lambda item: item.type != "reasoning"),
    ],
    ids=["anthropic", "chat", "responses"],
)
def test_a_client_that_returns_no_reasoning_is_still_answered(server, client, keeps, upstream):
    assert client(f"{server.url}/{upstream}/forgetful", False, keeps) == EXPECTED


@each_upstream
@each_mode
@pytest.mark.parametrize("model", ["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
def test_the_agents_sdk(server, model, stream, upstream, request):
    agents = pytest.importorskip("agents", reason="it needs the extra test-agents")
    agents.set_tracing_disabled(True)
    cities, answers = [], []

    @agents.function_tool
    async def weather(city: str) -> str:
        cities.append(city)
        return f"{city}: 4 C"

    async def talk():
        url = f"{server.url}/{upstream}/{request.node.name}/v1"
        async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
            settings = agents.ModelSettings(reasoning={"effort": "low"})
            agent, items = (
                agents.Agent(
                    "packer", tools=[weather], model=getattr(agents, model)("m", client), model_settings=settings
                ),
                [],
            )
            for question in "What should I pack?", "Thanks":
                items.append({"role": "user", "content": question})
                if stream:
                    result = agents.Runner.run_streamed(agent, items)
                    assert [event async for event in result.stream_events()]
                else:
                    result = await agents.Runner.run(agent, items)
                items = result.to_input_list()
                answers.append(result.final_output)

    asyncio.run(talk())
    assert {"cities": cities, "answers": answers} == EXPECTED
    if model == "OpenAIResponsesModel":  # the other returns no reasoning
        check_reasoning(upstream, server.bodies[request.node.name], "responses")


@pytest.mark.parametrize("api", ["anthropic", "chat", "responses"])
def test_the_node_sdks(server, api):
    folder = ROOT / "tests" / "clients"
    if not (folder / "node_modules").exists():
        pytest.skip("the npm clients are not installed: run `npm install` in tests/clients")
    cases = [
        (upstream, stream, f"node-{api}-{upstream}-{stream}") for upstream in UPSTREAMS for stream in (True, False)
    ]
    talks = json.dumps([(f"{server.url}/{upstream}/{name}", stream) for upstream, stream, name in cases]).encode()
    output = subprocess.check_output([program("node"), "gateway.js", api], input=talks, cwd=folder, timeout=240)
    assert json.loads(output) == [EXPECTED] * len(cases)
    for upstream, _, name in cases:
        check_reasoning(upstream, server.bodies[name], api)
