"""The other things that SDKs give: raw responses, whole responses, and LiteLLM's wrappers."""

import asyncio

import anthropic
import httpx
import litellm
import openai
import pytest

from essessey_rx import *
from tests.formats.providers.items import chat, framed, gem, said, turn_of, turn_of_async
from tests.helpers import contents
from tests.recordings import RECORDINGS, each_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydantic", "ignore::DeprecationWarning:litellm")
ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
HI = framed([chat({"content": "Hi"}, "stop")])


def raw_response(local, recording, is_async):
    local.gives(recording.sse)
    if recording.format == "anthropic":
        sdk = (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(**local.settings)
        return sdk, sdk.messages.with_streaming_response.create(**ASK, max_tokens=9, stream=True)
    sdk = (openai.AsyncOpenAI if is_async else openai.OpenAI)(**local.settings)
    if recording.format == "openai-chat":
        return sdk, sdk.chat.completions.with_streaming_response.create(**ASK, stream=True)
    return sdk, sdk.responses.with_streaming_response.create(model="m", input="hi", stream=True)


SOME = [
    each
    for each in RECORDINGS
    if each.name.endswith(("openai-parallel-tools", "openai-summary-tool", "/thinking-tool"))
]


@each_of(SOME, "anthropic", "openai-chat", "openai-responses")
async def test_an_sdks_raw_response_is_a_source(local, recording):
    sdk, response = raw_response(local, recording, is_async=False)
    with sdk:
        recording.check(turn_of(response | decode_sse(), recording.operator))
    sdk, response = raw_response(local, recording, is_async=True)
    async with sdk:
        recording.check(await turn_of_async(response | decode_sse(), recording.operator))


def test_the_sdk_still_retries_and_raises_its_own_errors(local):
    with openai.OpenAI(**local.settings, max_retries=1) as sdk:
        create = sdk.chat.completions.with_streaming_response.create
        local.gives_json({}, 500).gives(HI).gives_json({"error": {"message": "bad key"}}, 401)
        assert said(create(**ASK, stream=True) | decode_sse(), openai_chat()) == [("text", "Hi")]
        turn_of(create(**ASK, stream=True) | decode_sse(), openai_chat(), raises=openai.AuthenticationError)


async def test_an_httpx_response_is_a_source_and_a_bad_status_is_an_error(local):
    local.gives(HI).gives(b"<h1>Slow\ndown</h1>", "text/html", 429)
    with httpx.Client() as http:
        assert said(http.stream("POST", local.url) | decode_sse(), openai_chat()) == [("text", "Hi")]
        error = turn_of(http.stream("POST", local.url) | decode_sse(), openai_chat(), raises=ProviderError).exception
        assert (error.status, str(error)) == (429, "The provider answered with status 429: <h1>Slow down</h1>")
    local.gives(HI).gives(b"", status=503)
    async with httpx.AsyncClient() as http:
        assert (await turn_of_async(http.stream("POST", local.url) | decode_sse(), openai_chat())).text == "Hi"
        with pytest.raises(ProviderError, match="503: no reason given"):
            await turn_of_async(http.stream("POST", local.url) | decode_sse(), openai_chat())


async def test_a_response_that_is_left_early_is_closed(local):
    local.gives(HI * 9999).gives(HI * 9999)
    with httpx.Client() as http:
        response = http.send(http.build_request("POST", local.url), stream=True)
        assert turn_of(response | decode_sse() | openai_chat() | stop_at("iH")).text == "H"
        assert response.is_closed
    async with httpx.AsyncClient() as http:
        response = await http.send(http.build_request("POST", local.url), stream=True)
        assert (await turn_of_async(response | decode_sse() | openai_chat(), stop_at("iH"))).text == "H"
        assert response.is_closed


WHOLE = [("thinking", "hm"), ("text", "Hi"), ("tool_use", '{"x":1}')]
CHAT = {
    "object": "chat.completion",
    "choices": [
        {
            "index": 0,
            "finish_reason": "tool_calls",
            "message": {
                "role": "assistant",
                "reasoning_content": "hm",
                "content": "Hi",
                "tool_calls": [{"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"x":1}'}}],
            },
        }
    ],
    "usage": {"prompt_tokens": 3, "completion_tokens": 7, "total_tokens": 10},
}
RESPONSE = {
    "object": "response",
    "status": "completed",
    "output": [
        {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "hm"}]},
        {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Hi", "annotations": []}]},
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": '{"x":1}'},
    ],
    "usage": {"input_tokens": 3, "output_tokens": 7},
}
MESSAGE = {
    "type": "message",
    "stop_reason": "tool_use",
    "content": [
        {"type": "thinking", "thinking": "hm", "signature": "s"},
        {"type": "text", "text": "Hi"},
        {"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}},
    ],
    "usage": {"input_tokens": 3, "output_tokens": 7},
}
CONTENT = gem(
    {"text": "hm", "thought": True}, {"text": "Hi"}, {"functionCall": {"name": "f", "args": {"x": 1}}}, reason="STOP"
) | {"usageMetadata": {"candidatesTokenCount": 7}}
INTERACTION = {
    "id": "i",
    "status": "requires_action",
    "steps": [
        {"type": "user_input", "content": [{"type": "text", "text": "hi"}]},
        {"type": "thought", "signature": "c2ln", "summary": [{"type": "text", "text": "hm"}]},
        {"type": "model_output", "content": [{"type": "text", "text": "Hi"}]},
        {"type": "function_call", "id": "a", "name": "f", "arguments": {"x": 1}},
    ],
    "usage": {"total_output_tokens": 7},
}
CONVERSE = {
    "output": {
        "message": {
            "role": "assistant",
            "content": [
                {"reasoningContent": {"reasoningText": {"text": "hm", "signature": "s"}}},
                {"citationsContent": {"content": [{"text": "Hi"}], "citations": [{"title": "t"}]}},
                {"toolUse": {"toolUseId": "a", "name": "f", "input": {"x": 1}}},
            ],
        }
    },
    "stopReason": "tool_use",
    "usage": {"inputTokens": 3, "outputTokens": 7, "totalTokens": 10},
}


def from_gemini(local, ask):
    with local.genai() as sdk:
        return ask(sdk)


@pytest.mark.parametrize(
    ("operator", "body", "ask"),
    [
        (openai_chat(), CHAT, lambda at: openai.OpenAI(**at.settings).chat.completions.create(**ASK)),
        (openai_chat(), CHAT, lambda at: litellm.completion(**ASK | {"model": "openai/m"}, **at.settings)),
        (openai_responses(), RESPONSE, lambda at: openai.OpenAI(**at.settings).responses.create(model="m", input="hi")),
        (
            anthropic_messages(),
            MESSAGE,
            lambda at: anthropic.Anthropic(**at.settings).messages.create(**ASK, max_tokens=9),
        ),
        (
            gemini(),
            CONTENT,
            lambda at: from_gemini(at, lambda sdk: sdk.models.generate_content(model="m", contents="hi")),
        ),
        (
            gemini_interactions(),
            INTERACTION,
            lambda at: from_gemini(at, lambda sdk: sdk.interactions.create(model="m", input="hi")),
        ),
        (bedrock_converse(), CONVERSE, lambda at: at.boto3().converse(modelId="m")),
    ],
)
def test_a_response_that_was_not_streamed_is_read(local, operator, body, ask):
    for source in ask(local.gives_json(body)), body:
        turn = turn_of(source, operator)
        assert (contents(turn), turn.stop_reason, turn.output_tokens) == (WHOLE, "tool_use", 7)


@each_of(SOME, "openai-chat", "openai-responses")
async def test_litellms_streams_sync_and_async(local, recording):
    ask = {"model": "openai/gpt-4o", "stream": True, "api_key": "none", "api_base": local.url}
    if recording.format == "openai-chat":
        ask |= {"messages": ASK["messages"], "stream_options": {"include_usage": True}}
        call, call_async = litellm.completion, litellm.acompletion
    else:
        call, call_async, ask["input"] = litellm.responses, litellm.aresponses, "hi"
    for _ in range(3):
        local.gives(recording.sse)
    recording.check(await asyncio.to_thread(lambda: turn_of(call(**ask), recording.operator)))
    recording.check(await turn_of_async(call(**ask), recording.operator))
    recording.check(await turn_of_async(await call_async(**ask), recording.operator))
