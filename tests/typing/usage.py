"""The public API as a user writes it. mypy and pyright check this file; nothing runs it.

A line that must be refused has an ignore comment, which both checkers report if it is not needed.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from typing import Any, assert_type

import aiostream
import anthropic
import openai
import reactivex
from fastapi import FastAPI
from mcp import Client
from reactivex import operators as ops

from essessey_rx import (
    AnyChunk,
    ContentBlockDelta,
    DataPart,
    Event,
    Finish,
    MemorySink,
    Operator,
    Pipeline,
    ProtocolEvent,
    Publisher,
    Run,
    Text,
    ToolCall,
    Turn,
    anthropic_messages,
    blocks,
    coalesce,
    decode_sse,
    encode_sse,
    from_chunks,
    line_block,
    message,
    openai_chat,
    rewrite,
    smooth,
    stop_at,
    stop_on,
    think_tags,
    to_sink,
)
from essessey_rx.aio import Tool, fallback, idle_timeout, merge_chunks, paced, partial_object, race, recover, transient
from essessey_rx.chat import Chat, reconcile, to_tools
from essessey_rx.gateway import read_request, write_reply, write_request
from essessey_rx.mcp import mcp_tools
from essessey_rx.otel import traced
from essessey_rx.sql import Conversations
from essessey_rx.web import EXCEPTION_HANDLERS, respond

pub = Publisher(MemorySink())


async def words() -> AsyncIterator[str]:
    yield "a"


async def lengths(texts: AsyncIterable[str]) -> AsyncIterator[int]:
    async for text in texts:
        yield len(text)


async def answer_only(chunks: AsyncIterator[AnyChunk]) -> AsyncIterator[str]:
    async for chunk in chunks:
        if isinstance(chunk, Text):
            yield chunk.text


def length(text: str, *_: object) -> int:
    return len(text)


class Calls:
    def write(self, text: str) -> Iterator[str | ToolCall]:
        yield ToolCall("a", text)

    def flush(self) -> str:
        return ""


class Moderator:
    async def write(self, text: str) -> str:
        return text

    async def flush(self) -> AsyncIterator[Finish]:
        yield Finish("refusal")


async def translate(line: str) -> str:
    return line


def a_pipeline_knows_what_it_gives(body: Iterator[bytes]) -> None:
    assert_type(from_chunks(["a"]), Pipeline[str])
    assert_type(from_chunks(words), Pipeline[str])
    assert_type(body | decode_sse(), Pipeline[Event])
    assert_type(body | decode_sse() | openai_chat(), Pipeline[AnyChunk])
    assert_type(anthropic_messages(), Operator[AnyChunk])
    chunks = body | decode_sse() | openai_chat() | think_tags()
    assert_type(chunks, Pipeline[AnyChunk])
    assert_type(next(iter(chunks | blocks() | message() | encode_sse())), bytes)
    for chunk in chunks:
        print(chunk.text)  # type: ignore[union-attr]
    for event in chunks | blocks() | message():
        if isinstance(event, ContentBlockDelta):
            assert_type(event.text, str)
        if isinstance(event, ProtocolEvent):
            print(event.index)  # type: ignore[union-attr]


def operators_that_only_wait_keep_the_type(chunks: Pipeline[AnyChunk]) -> None:
    assert_type(words() | idle_timeout(1) | paced(), Pipeline[str])
    assert_type(chunks | smooth() | coalesce(1) | stop_on(asyncio.Event()), Pipeline[AnyChunk])
    assert_type(think_tags() | idle_timeout(1), Operator[AnyChunk])


def other_operators_follow_the_bar(texts: Pipeline[str], chunks: Pipeline[AnyChunk]) -> None:
    assert_type(texts | lengths, Pipeline[int])
    assert_type(chunks | answer_only | lengths, Pipeline[int])
    assert_type(openai_chat() | answer_only, Operator[str])
    assert_type(texts | aiostream.pipe.map(length), Pipeline[int])
    assert_type(texts | ops.map(length), Pipeline[int])
    assert_type(texts | ops.take(3), Pipeline[str])
    assert_type(aiostream.stream.iterate(words()) | blocks() | to_sink(pub), Run)
    assert_type(reactivex.of("a") | (blocks() | message()) | to_sink(pub), Run)
    _ = chunks | lengths  # type: ignore[operator]
    _ = texts | blocks  # type: ignore[operator]


def rewriters_may_be_async_and_give_chunks(texts: Pipeline[str]) -> None:
    assert_type(texts | rewrite(Calls) | rewrite(Moderator) | stop_at("END"), Pipeline[AnyChunk])
    assert_type(texts | line_block(translate) | line_block(str.upper) | to_sink(pub), Run)
    rewrite(Calls())  # type: ignore[arg-type]


async def sources_may_be_lazy(claude: anthropic.AsyncAnthropic, gpt: openai.OpenAI, messages: Any) -> None:
    first = claude.messages.stream(model="m", max_tokens=9, messages=messages) | anthropic_messages()
    second = (lambda: gpt.chat.completions.create(model="m", messages=messages, stream=True)) | openai_chat()
    third = claude.messages.create(model="m", max_tokens=9, messages=messages, stream=True) | anthropic_messages()
    whole = gpt.chat.completions.create(model="m", messages=messages)
    assert_type(whole | openai_chat(), Pipeline[AnyChunk])
    with gpt.chat.completions.with_streaming_response.create(model="m", messages=messages, stream=True) as response:
        assert_type(response | decode_sse(), Pipeline[Event])
    answer = fallback(race(first, second), merge_chunks(third, words), when=lambda error: bool(error.args))
    assert_type(answer, Pipeline[AnyChunk])
    assert_type(fallback(first, when=transient, backoff=0.5) | recover(lambda turn, _: [turn.text]), Pipeline[AnyChunk])
    assert_type(await (answer | blocks() | message() | to_sink(pub)), Turn)


async def an_agent_has_typed_tools(claude: anthropic.AsyncAnthropic, server: Client, texts: Pipeline[str]) -> None:
    tools = {"translate": Tool.typed(translate, approval=True)} | await mcp_tools(server)
    claude.messages.stream(model="m", max_tokens=9, messages=[], tools=to_tools(tools, "anthropic"))
    assert_type(texts | partial_object(list[int]), Pipeline[str | DataPart])


def tracing_keeps_the_type(texts: Pipeline[str]) -> None:
    assert_type(texts | traced(), Pipeline[str])
    traced("provider")  # type: ignore[arg-type]


async def a_conversation_is_held(conversations: Conversations, posted: Chat) -> None:
    FastAPI(exception_handlers=EXCEPTION_HANDLERS)
    chat = await conversations.accept(posted, owner=7)
    assert_type(await (words() | blocks() | message(chat) | conversations.record(chat) | to_sink(pub)), Turn)
    assert_type(reconcile(posted, await conversations.history(chat.thread_id)), Chat)


async def a_gateway_answers(body: bytes, texts: Pipeline[str], turn: Turn) -> None:
    request = read_request(body, "anthropic")
    request.settings["max_tokens"] = 9
    request.settings["max_token"] = 9  # type: ignore[typeddict-unknown-key]
    assert_type(write_request(request, "openai-chat"), tuple[dict[str, Any], list[str]])
    assert_type(write_reply(turn, request), dict[str, Any])
    assert_type((await respond(request, texts)).status_code, int)
