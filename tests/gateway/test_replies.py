"""What a client is answered: each recorded answer in each API, and the endings that the recordings lack."""

import json
from functools import cache

import anthropic
import httpx2
import openai
import pytest
from anthropic.types.beta import BetaMessage
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from essessey_rx import *
from essessey_rx.aio import Tool, tool_rounds
from essessey_rx.gateway import ModelRequest, read_request, write_reply, write_request
from tests.chat.answers import MADE, OPERATORS, PNG, chat, claude, gpt, item, reasoning, says, sealed, thinking, use
from tests.chat.models import chunks_of
from tests.helpers import PROVIDER_OPERATORS
from tests.recordings import each_in_any_format, each_reply

from .bodies import CLIENTS, history_in
from .rounds import answered, asking, events_of, following, second_body
from .upstream import ANSWERS

each_client = pytest.mark.parametrize("client", CLIENTS)
each_mode = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
REPLY_TYPES = {"anthropic": BetaMessage, "openai-chat": ChatCompletion, "openai-responses": Response}


@cache
def event_type():
    return TypeAdapter(ResponseStreamEvent)


def reply_of(response, client):
    """A stream is added up by the client's own SDK."""
    if response.headers["content-type"] == "application/json":
        return response.json()
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(200, content=response.content, headers=dict(response.headers))
    )
    settings = {"api_key": "none", "base_url": "http://127.0.0.1", "http_client": httpx2.Client(transport=transport)}
    if client == "anthropic":
        with anthropic.Anthropic(**settings).beta.messages.stream(model="m", max_tokens=9, messages=[]) as events:
            return events.get_final_message().model_dump(exclude_none=True, warnings=False)
    if client == "openai-chat":
        with openai.OpenAI(**settings).chat.completions.stream(model="m", messages=[]) as events:
            assert [*events]
            return events.current_completion_snapshot.model_dump(exclude_none=True, warnings=False)
    return [*openai.OpenAI(**settings).responses.create(model="m", input="", stream=True)][-1].response.to_dict(
        warnings=False
    )


def content_of(reply, client):
    """Its text, thinking and calls, and its ending."""
    if client == "openai-chat":
        [choice] = reply["choices"]
        calls = [
            (c["id"], c["function"]["name"], c["function"]["arguments"])
            for c in choice["message"].get("tool_calls", ())
        ]
        return (
            choice["message"].get("content") or "",
            choice["message"].get("reasoning_content", ""),
            calls,
            choice["finish_reason"],
        )
    if client == "anthropic":
        texts = ["".join(block.get(key, "") for block in reply["content"]) for key in ("text", "thinking")]
        calls = [(b["id"], b["name"], b["input"]) for b in reply["content"] if b["type"] == "tool_use"]
        return *texts, calls, reply["stop_reason"]
    texts = [
        "".join(part["text"] for item in reply["output"] for part in item.get(key, ()))
        for key in ("content", "summary")
    ]
    calls = [(i["call_id"], i["name"], i["arguments"]) for i in reply["output"] if i["type"] == "function_call"]
    return *texts, calls, reply["status"]


@each_in_any_format
@each_client
@each_mode
async def test_each_recorded_answer_reaches_each_client(recording, client, stream):
    source = recording.sse | decode_sse() | PROVIDER_OPERATORS[recording.format](rich=True)
    response = await answered(asking(client, stream=stream), client, source)
    if recording.raises:
        assert response.status_code >= 400 or "error" in json.dumps(events_of(response)[-1])
        return
    reply = reply_of(response, client)
    text, thought, calls, _ = content_of(reply, client)
    recording.check_content(text.partition("[The model made a file")[0], thought, calls)
    if not stream and recording.format != client:  # an API's own hosted tools may be newer than its SDK
        REPLY_TYPES[client].model_validate(reply, strict=True)
    elif client == "openai-chat" and stream:
        assert [ChatCompletionChunk.model_validate(event) for event in events_of(response)]
    elif client == "openai-responses" and recording.format != client:
        numbers = [event_type().validate_python(event).sequence_number for event in events_of(response)]
        assert numbers == [*range(len(numbers))]


@pytest.mark.parametrize("answer", [each for each in MADE if len(each.responses) == 1], ids=lambda each: each.name)
@each_client
async def test_write_reply_gives_what_respond_does_and_its_provider_takes_it_back(answer, client):
    body, source = asking(client), answer.source(0, rich=True)
    turn = (source | blocks() | message() | to_turn()).result()
    reply = (await answered(body, client, source)).json()
    written = write_reply(turn, read_request(body, client))
    assert [content_of(each, client)[:2] for each in (reply, written)] == [
        (content_of(reply, client)[0], turn.thinking)
    ] * 2
    second, _ = write_request(read_request(following(body, client, reply), client), answer.format)
    assert "essessey" not in json.dumps(second) and answer.format in OPERATORS


@each_reply(ok=False)
@each_client
async def test_each_recorded_error_has_its_status_and_only_the_requests_faults_their_words(
    format, status, reply, client
):
    refusal = httpx2.Response(status, json=reply, headers={"retry-after": "7"})
    response = await answered(
        asking(client, stream=True), client, from_chunks(refusal) | decode_sse() | PROVIDER_OPERATORS[format]()
    )
    message = response.json()["error"]["message"]
    assert response.status_code == (502 if status in (401, 403) else status)
    assert (json.dumps(message)[1:-1] in json.dumps(reply)) == (status in (400, 404))
    assert response.headers.get("retry-after") == (None if status in (401, 403) else "7")


@each_client
@each_mode
async def test_usage_is_whole(client, stream):
    source = ["Hi", Finish(usage=TokenUsage(100, 20, 60, 10, 5))]
    body = asking(client, stream=stream, stream_options={"include_usage": True})
    response = await answered(body, client, source)
    usage = json.dumps(reply_of(response, client)["usage"])
    expected = {
        "anthropic": {
            "input_tokens": 30,
            "cache_read_input_tokens": 60,
            "cache_creation_input_tokens": 10,
            "output_tokens": 20,
        },
        "openai-chat": {"prompt_tokens": 100, "cached_tokens": 60, "reasoning_tokens": 5, "total_tokens": 120},
        "openai-responses": {"input_tokens": 100, "cached_tokens": 60, "reasoning_tokens": 5, "total_tokens": 120},
    }
    assert [key for key, count in expected[client].items() if f'"{key}": {count}' not in usage] == []


@pytest.mark.parametrize(
    ("reason", "endings"),
    [
        ("max_tokens", ["max_tokens", "length", "incomplete"]),
        ("refusal", ["refusal", "content_filter", "incomplete"]),
        ("cancelled", ["max_tokens", "length", "incomplete"]),
        ("tool_use", ["end_turn", "stop", "completed"]),
        ("mine", ["end_turn", "stop", "completed"]),
    ],
)
@each_mode
async def test_an_ending_is_one_that_the_api_has(reason, endings, stream):
    responses = [await answered(asking(client, stream=stream), client, ["Hi", Finish(reason)]) for client in CLIENTS]
    assert [content_of(reply_of(*each), each[1])[-1] for each in zip(responses, CLIENTS, strict=True)] == endings


@each_client
async def test_malformed_arguments_are_passed_on(client):
    source = [ToolCall("a", "weather", '{"city": Oslo}')]
    *_, [(_, _, arguments)], ending = content_of((await answered(asking(client), client, source)).json(), client)
    assert arguments in ('{"city": Oslo}', {"INVALID_JSON": '{"city": Oslo}'})
    assert ending in ("tool_use", "tool_calls", "completed")
    streamed = (await answered(asking(client, stream=True), client, source)).text
    assert r"{\"city\": Oslo}" in streamed and '"error"' not in streamed.replace('"error":null', "")


@each_client
@each_mode
async def test_the_calls_of_tool_rounds_are_not_the_clients(client, stream):
    async def ask(rounds):
        return ["Done"] if rounds else [ToolCall("a", "mine", "{}")]

    source = tool_rounds(ask, {"mine": Tool(dict)})
    reply = reply_of(await answered(asking(client, stream=stream), client, source), client)
    assert content_of(reply, client)[:3] == ("Done", "", []) and "tool_" not in content_of(reply, client)[3]


@each_client
@each_mode
@pytest.mark.parametrize("undoing", [ToolCallDelta(0, incomplete=True), ToolResult("a", "Done")])
async def test_a_call_that_is_withdrawn_is_never_left_to_run(client, stream, undoing):
    response = await answered(
        asking(client, stream=stream), client, [ToolCallDelta(0, "{}", "a", "weather"), undoing, "Hi"]
    )
    if stream:
        assert "called off" in json.dumps(events_of(response)[-1]) and "output_item.done" not in response.text
    else:
        assert content_of(response.json(), client)[:3] == ("Hi", "", [])


class Upper:
    write, flush = staticmethod(str.upper), staticmethod(str)


@each_client
@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "openai-chat"])
async def test_thinking_that_an_operator_has_changed_loses_its_signature_and_does_not_leak(client, provider):
    asked = {"anthropic": {"thinking": {"type": "enabled", "budget_tokens": 2000}}}.get(client, {})
    source = chunks_of(provider, ANSWERS[0]) | rewrite(Upper, takes=Thinking)
    second = await second_body(asking(client, **asked), client, source)
    request = read_request(second, client)
    body, _ = write_request(request, provider)
    assert "Two cities" not in repr([request.history, request.history[1].provider_data]) and sealed("one") not in repr(
        body
    )
    assert "thinking" not in body


async def test_two_signed_thoughts_in_a_row_stay_two():
    blocks = [thinking("One", "1"), thinking("Two", "2"), thinking("", "3"), use("a")]
    for client in CLIENTS:
        second = await second_body(asking(client), client, claude(*blocks) | anthropic_messages(rich=True))
        assert write_request(read_request(second, client), "anthropic")[0]["messages"][1]["content"] == blocks


@each_client
async def test_a_repeated_id_is_made_unique_for_the_client(client):
    second = await second_body(asking(client), client, [ToolCall("a", "weather", "{}")])
    reply = (await answered(second, client, [ToolCall("a", "weather", "{}")])).json()
    assert content_of(reply, client)[2][0][0] == "a_2"


@each_client
async def test_files_and_citations_are_not_lost(client):
    source = [
        "Look",
        Citation("https://example.com/a", "A"),
        Attachment("image/png", PNG),
        Attachment("audio/wav", b"RIFF"),
    ]
    reply = (await answered(asking(client), client, source)).json()
    REPLY_TYPES[client].model_validate(reply)
    said = json.dumps(reply)
    assert "https://example.com/a" in said and "made a file (audio/wav)" in said
    assert ("made a file (image/png)" if client == "anthropic" else "iVBORw0KGgr7/w==") in said


async def test_chat_completions_own_kinds_of_call():
    functions = asking("openai-chat", tools=None, functions=[{"name": "weather"}])
    [choice] = (await answered(functions, "openai-chat", [ToolCall("a", "weather", "{}")])).json()["choices"]
    assert (choice["message"]["function_call"], choice["finish_reason"]) == (
        {"name": "weather", "arguments": "{}"},
        "function_call",
    )
    functions["messages"] = [
        *functions["messages"],
        choice["message"],
        {"role": "function", "name": "weather", "content": "Dry"},
    ]
    assert (
        write_request(read_request(functions, "openai-chat"), "anthropic")[0]["messages"][2]["content"][0]["content"]
        == "Dry"
    )
    custom = asking("openai-chat", tools=[{"type": "custom", "custom": {"name": "sql"}}])
    call = {"id": "a", "type": "custom", "custom": {"name": "sql", "input": "select"}}
    for source in (
        [ToolCall("a", "sql", {"input": "select"})],
        chat({"tool_calls": [call | {"index": 0}]}) | openai_chat(),
    ):
        [choice] = (await answered(custom, "openai-chat", source)).json()["choices"]
        assert (choice["message"]["tool_calls"], choice["finish_reason"]) == ([call], "tool_calls")


def test_a_turn_that_failed_is_no_reply():
    with pytest.raises(PipelineError, match="failed, so it is no reply"):
        write_reply(Turn(error="It broke."), ModelRequest(format="anthropic"))
    with pytest.raises(PipelineError, match="whose format is one of"):
        write_reply(Turn(), ModelRequest())


def test_the_responses_dialect_holds_its_calls_and_gives_only_the_clients():
    calls = [ToolCall("a", "f", "{}"), ToolCall("b", "f", '{"n":1}'), ToolResult("a", "Done")]
    frames = [Thinking("Hm."), *calls, "Hi"] | blocks() | message() | encode_sse(dialect="openai-responses")
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=b"".join(frames)))
    client = openai.OpenAI(api_key="none", base_url="http://127.0.0.1", http_client=httpx2.Client(transport=transport))
    with client.responses.stream(model="m", input="") as events:
        reply = events.get_final_response().model_dump(exclude_none=True, warnings=False)
    assert content_of(reply, "openai-responses") == ("Hi", "Hm.", [("b", "f", '{"n":1}')], "completed")


@each_client
@each_mode
async def test_reasoning_that_responses_cannot_be_given_back_is_named(client, stream):
    first = asking(client)
    source = gpt(reasoning("1", "Hm."), says("1", "Hi")) | openai_responses(rich=True)
    reply = reply_of(await answered(first | {"stream": stream}, client, source), client)
    body, dropped = write_request(read_request(following(first, client, reply), client), "openai-responses")
    expected = (False, ["messages[1].content[0].signature"]) if client == "anthropic" else (True, [])
    assert (reasoning("1", "Hm.") in body["input"], dropped) == expected


def test_reasoning_that_an_edit_has_left_with_no_item_after_it_is_named():
    body = following(asking("openai-responses"), "openai-responses", {"output": [reasoning("1"), says("1", "Hi")]})
    request = read_request(body, "openai-responses")
    request.history[1] = Turn(parts=request.history[1].parts[:1])
    written, dropped = write_request(request, "openai-responses")
    assert reasoning("1") not in written["input"] and dropped == ["input[1]"]


@pytest.mark.parametrize("id", [{}, {"id": None}, {"id": ""}])
def test_reasoning_with_no_id_is_named_once_its_turn_is_written_anew(id):
    thought = {"type": "reasoning", "summary": [], "encrypted_content": "c2ln", **id}
    body = following(asking("openai-responses"), "openai-responses", {"output": [thought, says("1", "Hi")]})
    request = read_request(body, "openai-responses")
    written, dropped = write_request(request, "openai-responses")
    assert thought in written["input"] and dropped == []

    request.history[1].blocks.append(Block(1, "text", "Bye"))
    written, dropped = write_request(request, "openai-responses")
    assert "c2ln" not in str(written) and dropped == ["input[1]"]


def test_reasoning_of_ours_that_comes_back_without_its_seal_is_named():
    first = asking("openai-responses")
    turn = ([Thinking("Hm."), "Hi"] | blocks() | message() | to_turn()).result()
    reply = write_reply(turn, read_request(first, "openai-responses"))
    del reply["output"][0]["encrypted_content"]
    request = read_request(following(first, "openai-responses", reply), "openai-responses")
    written, dropped = write_request(request, "openai-responses")
    assert "Hm." not in str(written) and dropped == ["input[1]"]


def test_a_seal_of_the_first_version_still_opens():
    seal = "essessey1.eyJkYXRhIjpbeyJmb3JtYXQiOiJhbnRocm9waWMiLCJraW5kIjoic2lnbmF0dXJlIiwiZGF0YSI6InMifV19"
    thought = {"type": "reasoning", "summary": [{"text": "Hm."}], "encrypted_content": seal}
    body = following(
        asking("openai-responses"),
        "openai-responses",
        {"output": [thought, {"role": "assistant", "type": "message", "content": "Hi"}]},
    )
    written, _ = write_request(read_request(body, "openai-responses"), "anthropic")
    assert history_in("anthropic", written)[1]["content"][0] == {
        "type": "thinking",
        "thinking": "Hm.",
        "signature": "s",
    }


async def test_a_call_that_only_responses_has_goes_round_with_its_reasoning():
    call = item("apply_patch_call", "ap_1", call_id="a", operation={"type": "delete_file", "path": "a"})
    output = {"type": "apply_patch_call_output", "call_id": "a", "status": "completed", "output": "Done"}
    body = asking("openai-responses")
    reply = (
        await answered(body, "openai-responses", gpt(reasoning("1", "Hm."), call) | openai_responses(rich=True))
    ).json()
    second = body | {"input": [*body["input"], *reply["output"], output]}
    written, dropped = write_request(read_request(second, "openai-responses"), "openai-responses")
    assert (written["input"][1:], dropped) == ([reasoning("1", "Hm."), call, output], [])
