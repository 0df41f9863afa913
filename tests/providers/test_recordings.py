from random import Random

import anthropic
import httpx
import httpx2
import openai
import pytest
from google import genai

from essessey_rx import *
from essessey_rx._cli import main
from essessey_rx._cli.commands import FORMATS
from tests.helpers import cut, send
from tests.recordings import RECORDINGS, each_recording, needs_recordings

BASE = "http://127.0.0.1"  # never reached: the transport is a mock
ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


@needs_recordings
def test_all_are_there():
    assert len(RECORDINGS) >= 46


@each_recording
def test_raw_bytes_add_up_whole_and_cut_anywhere(recording):
    for pieces in [recording.sse], *(cut(recording.sse, Random(seed), 200) for seed in range(5)):
        turn, events = send(pieces | decode_sse() | recording.operator | blocks() | message())
        recording.check(turn)
        assert turn.output_tokens == (recording.expected["output_tokens"] or 0)
        assert recording.expected.get("error", "") in str(turn.exception)
        assert reassemble(events).blocks == turn.blocks


@each_recording
@pytest.mark.parametrize("named", [True, False])
def test_convert(recording, named, capsysbinary):
    status = main(["convert", str(recording.path), *(["--from", recording.format] if named else [])])
    out, err = capsysbinary.readouterr()
    recording.check(reassemble(out | decode_sse()))
    assert status == err.count(b"\n") == ("error" in recording.expected)


@each_recording
def test_a_dropped_connection_never_looks_like_a_finish(recording):
    events = list(recording.sse | decode_sse())
    for kept in range(0, len(events), max(1, len(events) // 25)):
        turn, _ = send(events[:kept] | recording.operator | blocks() | message())
        assert (
            isinstance(turn.exception, ProviderError)
            or turn.text + turn.thinking == recording.expected["text"] + recording.expected["thinking"]
        )
        assert turn.error or len(turn.tool_calls) == len(recording.expected["tool_calls"])


@each_recording
def test_the_wrong_format_is_named(recording):
    for other in FORMATS.keys() - {recording.format}:
        turn, _ = send(recording.sse | decode_sse() | FORMATS[other]() | blocks() | message())
        assert f"--from {recording.format}" in str(turn.exception)


def open_stream(recording, is_async, helper=False):
    http = httpx if recording.format == "gemini" else httpx2
    headers = {"content-type": "text/event-stream"}
    transport = http.MockTransport(lambda _: http.Response(200, headers=headers, content=recording.sse))
    client = (http.AsyncClient if is_async else http.Client)(transport=transport)
    settings = {"api_key": "none", "base_url": BASE, "http_client": client}
    if recording.format == "gemini":
        options = {"base_url": BASE, "httpx_async_client" if is_async else "httpx_client": client}
        sdk = open_stream.keep_alive = genai.Client(api_key="none", http_options=options)
        return (sdk.aio if is_async else sdk).models.generate_content_stream(model="m", contents="hi")
    if recording.format == "anthropic":
        api, ask = (
            (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(**settings).messages,
            ASK | {"max_tokens": 9},
        )
    else:
        sdk = (openai.AsyncOpenAI if is_async else openai.OpenAI)(**settings)
        api, ask = (
            (sdk.chat.completions, ASK)
            if recording.format == "openai-chat"
            else (sdk.responses, {"model": "m", "input": "hi"})
        )
    return api.stream(**ask) if helper else api.create(**ask, stream=True)


def check_against_raw(recording, turn):
    recording.check(turn)
    raw, _ = send(recording.sse | decode_sse() | recording.operator | blocks() | message())
    if not turn.error:
        assert [data.kind for data in turn.provider_data] == [data.kind for data in raw.provider_data]
        assert turn.input_tokens == raw.input_tokens
    if not turn.error and recording.format != "gemini":  # whose SDK writes base64 in another alphabet
        assert turn.provider_data == raw.provider_data


@each_recording
def test_through_the_sync_sdk(recording):
    check_against_raw(recording, send(open_stream(recording, False) | recording.operator | blocks() | message())[0])


@each_recording
async def test_through_the_async_sdk(recording):
    run = (
        await open_stream(recording, True)
        | recording.operator
        | blocks()
        | message()
        | to_sink(Publisher(MemorySink()))
    )
    try:
        await run
    except (openai.APIError, ProviderError) as error:
        assert recording.expected["error"] in str(error)
    check_against_raw(recording, run.turn)


@needs_recordings
@pytest.mark.parametrize(
    "name", ["openai-chat/openai-parallel-tools", "openai-responses/openai-summary-tool", "anthropic/thinking-tool"]
)
def test_through_the_sdks_stream_helpers(name):
    [recording] = [recording for recording in RECORDINGS if recording.name == name]
    with open_stream(recording, False, helper=True) as stream:
        recording.check(send(stream | recording.operator | blocks() | message())[0])
