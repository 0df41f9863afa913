"""python -m tests.chat.llama URL: a conversation with a running llama-server, in each format that it serves.

A small model cannot be made to call a tool, so the first call is scripted. The tool's round is then in every request,
and the server's own count of the prompt shows that the history and the tool's result have reached the model.
Each request also declares tools with nested, optional, enum and recursive parameters.
"""

import argparse
import asyncio
from functools import partial

from anthropic import AsyncAnthropic
from openai import AsyncOpenAI

from essessey_rx import *
from essessey_rx.aio import Tool, tool_rounds
from essessey_rx.chat import User, read_chat, to_messages, to_tools

from .schemas import TOOLS

QUESTIONS = ["What is the weather in Oslo?", "My name is Ada. Say hello.", "What should I wear there?"]
CALL = ["I will look that up.", ToolCall("call_1", "get_weather", {"city": "Oslo"})]
MODEL, TOKENS = "default", 32


def chat_completions(openai, anthropic, **request):
    settings = {"max_tokens": TOKENS, "temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    return openai.chat.completions.create(model=MODEL, **request, **settings) | openai_chat(rich=True)


def responses(openai, anthropic, messages, tools):
    settings = {"max_output_tokens": TOKENS, "temperature": 0, "stream": True}
    return openai.responses.create(model=MODEL, input=messages, tools=tools, **settings) | openai_responses(rich=True)


def messages_api(openai, anthropic, **request):
    settings = {"max_tokens": TOKENS, "extra_body": {"temperature": 0}}
    return anthropic.messages.stream(model=MODEL, **request, **settings) | anthropic_messages(rich=True)


FORMATS = {"openai-chat": chat_completions, "openai-responses": responses, "anthropic": messages_api}


def require(condition, fault):
    if not condition:
        raise SystemExit(f"FAILED: {fault}")


async def answer(history, format, request, forecast="4 C, sleet"):
    def get_weather(city: str):
        """The weather in a city."""
        return forecast

    async def ask(rounds):
        if len(history) == 1 and not rounds:
            return CALL
        return request(messages=to_messages([*history, *rounds], format), tools=to_tools(tools, format))

    tools = {"get_weather": Tool.typed(get_weather), **TOOLS}
    source = tool_rounds(ask, tools)
    turn = await (source | blocks() | message() | to_sink(Publisher(MemorySink())))
    require(turn.stop_reason in ("end_turn", "max_tokens"), f"the turn ended in {turn.stop_reason}")
    require(turn.blocks[-1].type == "text" and turn.blocks[-1].text.strip(), "the model said nothing")
    require(turn.usages and turn.usages[0].input_tokens, "the server did not count the prompt")
    return turn


async def converse(format, request):
    print(format)
    history, counts, so_far = [], [], 0
    for question in QUESTIONS:
        history.append(User(question))
        turn = await answer(history, format, request)
        counts.append(turn.usages[0].input_tokens)
        print(f"  {question}\n    {turn.blocks[-1].text!r} ({turn.stop_reason}, {counts[-1]} tokens in)")
        require(counts[-1] > so_far, "the prompt is no longer than the last one with its answer")
        so_far = counts[-1] + turn.usages[0].output_tokens
        # As in a real chat, the history comes back from a client.
        history = read_chat({"messages": to_messages([*history, turn], "vercel")}, "vercel").history
    longer = await answer(history[:1], format, request, "4 C, sleet" + ", and wind" * 10)
    require(longer.usages[0].input_tokens >= counts[0] + 20, "the tool's result did not reach the model")


async def main(url):
    settings = {"api_key": "none", "max_retries": 0}
    async with (
        AsyncOpenAI(base_url=f"{url}/v1", **settings) as openai,
        AsyncAnthropic(base_url=url, **settings) as anthropic,
    ):
        for format, request in FORMATS.items():
            await converse(format, partial(request, openai, anthropic))
    print(f"All {len(FORMATS)} formats passed.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="such as http://127.0.0.1:8080")
    asyncio.run(main(parser.parse_args().url.rstrip("/").removesuffix("/v1")))
