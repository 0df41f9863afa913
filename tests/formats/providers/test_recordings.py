import json
import re
from random import Random

import anthropic
import httpx
import httpx2
import openai
import pytest
from google import genai

from essessey_rx import *
from essessey_rx._cli import main
from essessey_rx._framing.sse import encode_frame
from tests.formats.providers.items import turn_of
from tests.helpers import PROVIDER_OPERATORS, cut, send
from tests.recordings import MORE_RECORDINGS, RECORDINGS, each_in_any_format, each_recording, needs_recordings

BASE = "http://127.0.0.1"  # never reached: the transport is a mock
ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


@needs_recordings
def test_all_are_there():
    assert len(RECORDINGS) >= 46
    assert len(MORE_RECORDINGS) >= 12


@each_in_any_format
def test_raw_bytes_add_up_whole_and_cut_anywhere(recording):
    for pieces in [recording.sse], *(cut(recording.sse, Random(seed), 200) for seed in range(5)):
        turn, events = send(pieces | decode_sse() | recording.operator | blocks() | message(), raises=recording.raises)
        recording.check(turn)
        assert turn.output_tokens == (recording.expected["output_tokens"] or 0)
        assert recording.expected.get("error", "") in str(turn.exception)
        assert reassemble(events).blocks == turn.blocks


@each_in_any_format
@pytest.mark.parametrize("named", [True, False])
def test_convert(recording, named, capsysbinary):
    status = main(["convert", str(recording.path), *(["--from", recording.format] if named else [])])
    out, err = capsysbinary.readouterr()
    recording.check(reassemble(out | decode_sse()))
    assert status == err.count(b"\n") == ("error" in recording.expected)


@each_in_any_format
def test_a_dropped_connection_never_looks_like_a_finish(recording):
    events = list(recording.sse | decode_sse())
    for kept in range(0, len(events), max(1, len(events) // 25)):
        turn, _ = send(events[:kept] | recording.operator | blocks() | message(), may_raise=ProviderError)
        assert (
            isinstance(turn.exception, ProviderError)
            or turn.text + turn.thinking == recording.expected["text"] + recording.expected["thinking"]
        )
        assert turn.error or len(turn.tool_calls) == len(recording.expected["tool_calls"])


@each_in_any_format
def test_the_wrong_format_is_named(recording):
    for other in PROVIDER_OPERATORS.keys() - {recording.format}:
        turn, _ = send(
            recording.sse | decode_sse() | PROVIDER_OPERATORS[other]() | blocks() | message(), raises=ProviderError
        )
        assert f"--from {recording.format}" in str(turn.exception)


def without_made_up_ids(turn):
    return re.sub(r"(call|ran|msg)_[0-9a-f]{16,}", "", repr(turn.to_dict()))


@each_in_any_format
@pytest.mark.parametrize("rich", [False, True])
def test_frames_that_are_not_parsed_give_what_parsed_ones_do(recording, rich):
    events = list(recording.sse | decode_sse())
    parsed = [json.loads(e.data) if e.data[:1] == b"{" and e.event != "error" else e for e in events]
    a_frame_to_a_read = [encode_frame(event) for event in events] | decode_sse()
    operator = PROVIDER_OPERATORS[recording.format](rich=rich)
    turns = [turn_of(items, operator, raises=recording.raises) for items in (parsed, events, a_frame_to_a_read)]
    assert len({without_made_up_ids(turn) for turn in turns}) == 1
    assert Turn.from_dict(json.loads(json.dumps(turns[0].to_dict()))).parts == turns[0].parts


def places_in(value, path=()):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value[:2]):
        yield (*path, key), inner
        if isinstance(inner, dict | list):
            yield from places_in(inner, (*path, key))


def with_value(value, path, new):
    if not path:
        return new
    changed = value.copy()
    changed[path[0]] = with_value(value[path[0]], path[1:], new)
    return changed


def one_of_each_shape(items):
    """Without those that only add text to a run of their like."""
    shapes = [[path for path, _ in places_in(item)] for item in items]
    is_more = [0 < at < len(items) - 1 and shapes[at - 1] == shapes[at] == shapes[at + 1] for at in range(len(items))]
    return [item for item, more in zip(items, is_more, strict=True) if not more or has_arguments(item)]


def has_arguments(item):
    return any(word in str(item) for word in ("rguments", "partial_json", "toolUse", "functionCall"))


@each_in_any_format
def test_a_field_of_the_wrong_type_is_a_provider_error_unless_it_is_not_read(recording):
    items = one_of_each_shape([json.loads(e.data) for e in recording.sse | decode_sse() if e.data[:1] == b"{"])

    def outcome(stream):
        turn = turn_of(
            [*stream, Event("message", b"[DONE]")],
            PROVIDER_OPERATORS[recording.format](rich=True),
            may_raise=ProviderError,
        )
        calls = [call.name for call in turn.tool_calls]
        return type(turn.exception), turn.text, turn.thinking, calls, turn.stop_reason

    right, tried = outcome(items), set()
    for at, item in enumerate(items):
        for path, value in places_in(item):
            # These are the model's own JSON, or a provider-run tool's, in which any type is right.
            if path in tried or {"args", "arguments", "input", "json"} & {*path[:-1]} or len(path) > 7:
                continue
            tried.add(path)
            for wrong in 7, "seven", [7], {"seven": 7}:
                is_other_form = {"arguments", "input", "content", "thinking"} & {*path[-2:]} and type(wrong) is str
                is_other_form = is_other_form or (path[-1] in ("arguments", "input") and type(wrong) is dict)
                if value is not None and type(wrong) is not type(value) and not is_other_form:
                    got = outcome(with_value(items, (at, *path), wrong))
                    assert got == right or got[0] is ProviderError, (at, path, wrong)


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


def sdk_error(recording):
    """The SDK raises an error event itself, before we see it."""
    return openai.APIError if recording.raises else None


def check_against_raw(recording, turn):
    recording.check(turn)
    raw, _ = send(recording.sse | decode_sse() | recording.operator | blocks() | message(), raises=recording.raises)
    if not turn.error:
        assert [data.kind for data in turn.provider_data] == [data.kind for data in raw.provider_data]
        assert turn.input_tokens == raw.input_tokens
    if not turn.error and recording.format != "gemini":  # whose SDK writes base64 in another alphabet
        assert turn.provider_data == raw.provider_data


@each_recording
def test_through_the_sync_sdk(recording):
    pipeline = open_stream(recording, False) | recording.operator | blocks() | message()
    check_against_raw(recording, send(pipeline, raises=sdk_error(recording))[0])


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
