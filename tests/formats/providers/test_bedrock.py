import json
import re
from base64 import b64encode
from random import Random

import pytest
from botocore.exceptions import EventStreamError

from essessey_rx import *
from essessey_rx._cli import main
from essessey_rx.chat import User, to_messages
from tests.formats.providers.going_back import PNG, answered, each_way_back, forged, whole_recordings
from tests.formats.providers.items import fails_with, stop_reason_of, turn_of, turn_of_async
from tests.formats.providers.local import aws_frame
from tests.helpers import contents, cut
from tests.recordings import MORE_RECORDINGS, RECORDINGS, each_of, needs_recordings

each_recording = each_of(MORE_RECORDINGS, "bedrock")
FRAMES = "application/vnd.amazon.eventstream"


def event(kind, **payload):
    return aws_frame(payload, message_type="event", event_type=kind)


def delta(index=0, **delta):
    return {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}


def stop(reason="end_turn"):
    return {"messageStop": {"stopReason": reason}}


def recorded(name, rich):
    [recording] = [each for each in MORE_RECORDINGS if each.name == f"bedrock/{name}"]
    return turn_of(recording.body, bedrock_converse(rich=rich))


HI = event("contentBlockDelta", contentBlockIndex=0, delta={"text": "Hi"})


@each_recording
def test_the_frames_add_up_whole_cut_anywhere_and_through_convert(recording, capsysbinary):
    for pieces in [recording.body], *(cut(recording.body, Random(seed), 200) for seed in range(5)):
        recording.check(turn_of(pieces, bedrock_converse()))
    assert main(["convert", str(recording.path.with_suffix(".eventstream"))]) == 0
    recording.check(reassemble(capsysbinary.readouterr().out | decode_sse()))


@each_recording
@pytest.mark.parametrize("rich", [False, True])
async def test_through_boto3_and_aiobotocore(local, recording, rich):
    operator = bedrock_converse(rich=rich)
    local.gives(recording.body, FRAMES).gives(recording.body, FRAMES)
    turns = [turn_of(local.boto3().converse_stream(modelId="m")["stream"], operator)]
    async with local.aiobotocore() as client:
        turns.append(await turn_of_async((await client.converse_stream(modelId="m"))["stream"], operator))
    raw = turn_of(recording.body, operator)
    for turn in turns:
        recording.check(turn)
        assert (turn.parts, turn.usage) == (raw.parts, raw.usage)


async def test_an_exception_event_fails_the_turn_with_its_cause(local):
    body = HI + aws_frame({"message": "Slow down"}, message_type="exception", exception_type="throttlingException")
    raw = turn_of(body, bedrock_converse(), raises=ProviderError)
    assert (raw.text, raw.exception.status, raw.exception.code) == ("Hi", 429, "throttlingException")
    assert "Slow down" in str(raw.exception)
    local.gives(body, FRAMES).gives(body, FRAMES)
    turn = turn_of(local.boto3().converse_stream(modelId="m")["stream"], bedrock_converse(), raises=EventStreamError)
    assert (turn.text, type(turn.exception)) == ("Hi", EventStreamError)
    async with local.aiobotocore() as client:
        with pytest.raises(EventStreamError, match="Slow down"):
            await turn_of_async((await client.converse_stream(modelId="m"))["stream"], bedrock_converse())
    assert "broke" in fails_with(aws_frame({}, message_type="error", error_message="broke"), bedrock_converse())


def test_the_response_around_the_stream_is_named(local):
    response = local.gives(HI, FRAMES).boto3().converse_stream(modelId="m")
    assert "response['stream']" in fails_with(response, bedrock_converse(), PipelineError)


@pytest.mark.parametrize(
    ("body", "says"),
    [(HI[:-1], "cut in the middle"), (HI.replace(b"Hi", b"Ho"), "damaged"), (b'{"messageStart": {}}', "decode_sse")],
)
def test_frames_that_are_cut_or_damaged_are_refused(body, says):
    turn = turn_of([HI, body], bedrock_converse(), raises=ProtocolError)
    assert (turn.text, type(turn.exception)) == ("Hi", ProtocolError)
    assert says in str(turn.exception)


def test_every_stop_reason_of_the_service_is_known(local):
    ours = {
        **{same: same for same in ("end_turn", "max_tokens", "stop_sequence", "model_context_window_exceeded")},
        **dict.fromkeys(["guardrail_intervened", "content_filtered"], "refusal"),
        **dict.fromkeys(["malformed_model_output", "malformed_tool_use"]),
        "tool_use": "end_turn",  # as there was no call
    }
    reasons = local.boto3().meta.service_model.shape_for("StopReason").enum
    assert {reason: stop_reason_of([stop(reason)], bedrock_converse()) for reason in reasons} == ours


def test_cached_input_is_counted():
    usage = {"inputTokens": 1, "outputTokens": 2, "cacheReadInputTokens": 30, "cacheWriteInputTokens": 400}
    assert turn_of([stop(), {"metadata": {"usage": usage}}], bedrock_converse()).usage == TokenUsage(431, 2, 30, 400)


@needs_recordings
def test_rich_gives_citations_and_provider_run_tools():
    [citation] = [part for part in recorded("citations", rich=True).parts if isinstance(part, Citation)]
    assert (citation.title, citation.quote[:8], citation.block) == ("facts", "The Ruby", 0)
    ran, result, call = (turn := recorded("server-tool-then-client-tool", rich=True)).blocks
    assert (ran.name, json.loads(result.text)["stdOut"], result.id) == ("nova_code_interpreter", "7006652", ran.id)
    assert [each.id for each in turn.tool_calls] == [call.id]
    assert len(recorded("server-tool-then-client-tool", rich=False).blocks) == 1


def test_an_image_is_a_file_between_two_texts():
    start = {"contentBlockStart": {"contentBlockIndex": 1, "start": {"image": {"format": "png"}}}}
    pieces = [delta(1, image={"source": {"bytes": piece}}) for piece in (PNG[:5], PNG[5:])]
    items = [
        delta(text="a"),
        start,
        *pieces,
        {"contentBlockStop": {"contentBlockIndex": 1}},
        delta(2, text="b"),
        stop(),
    ]
    url = f"data:image/png;base64,{b64encode(PNG).decode()}"
    assert contents(turn_of(items, bedrock_converse(rich=True))) == [("text", "a"), ("file", url), ("text", "b")]
    assert contents(turn_of(items, bedrock_converse())) == [("text", "a"), ("text", "b")]


@pytest.fixture
def ask(local):
    """What reaches the server through boto3, which checks the shapes. The rules are those of Converse's reference."""
    client = local.boto3()

    def ask(history):
        local.gives(b"", FRAMES)
        list(client.converse_stream(modelId="m", messages=to_messages(history, "bedrock"))["stream"])
        messages, waiting = local.requests[-1]["messages"], []
        for position, each in enumerate(messages):
            assert each["role"] == ["user", "assistant"][position % 2]
            assert each["content"] and all(block.get("text", "x").strip() for block in each["content"])
            if each["role"] == "user":
                assert [block["toolResult"]["toolUseId"] for block in each["content"][: len(waiting)]] == waiting
            else:
                uses = [block["toolUse"] for block in each["content"] if "toolUse" in block]
                assert all(re.fullmatch(r"[\w-]{1,64}", use[name]) for use in uses for name in ("toolUseId", "name"))
                assert not any({"image", "document"} & block.keys() for block in each["content"])
                waiting = [use["toolUseId"] for use in uses if "type" not in use]
        return messages

    return ask


def blocks_in(recording):
    """The content that the events add up to, by plain concatenation."""
    blocks = {}
    for line in recording.path.read_text().splitlines():
        [payload] = json.loads(line).values()
        for kind, value in (payload.get("start") or payload.get("delta") or {}).items():
            block = blocks.setdefault(payload["contentBlockIndex"], {})
            if kind == "text":
                block[kind] = block.get(kind, "") + value
            elif isinstance(value, list):
                block[kind]["content"] = value
            elif kind != "citation":
                for name, piece in value.items():
                    block.setdefault(kind, {})[name] = block.get(kind, {}).get(name, "") + piece
    for block in blocks.values():
        if use := block.get("toolUse"):
            use["input"] = json.loads(use["input"])
            block["toolUse"] = {name: value for name, value in use.items() if value != "tool_use"}
        elif "signature" in block.get("reasoningContent", ()):
            block["reasoningContent"] = {"reasoningText": block["reasoningContent"]}
    return list(blocks.values())


@each_recording
def test_a_turn_goes_back_as_it_came(ask, recording):
    for history in each_way_back(recording):
        assert ask([*history, User("And?")])[1]["content"] == blocks_in(recording)


@needs_recordings
def test_every_other_providers_turn_is_fit_for_bedrock(ask):
    for recording in whole_recordings(RECORDINGS + MORE_RECORDINGS):
        if recording.format != "bedrock":
            messages = ask([*answered(recording, rich=True), User("And?")])
            said = [block for each in messages if each["role"] == "assistant" for block in each["content"]]
            assert "".join(block.get("text", "") for block in said).split() == recording.expected["text"].split()
            assert [kind for block in said for kind in block if kind != "text"] == ["toolUse"] * len(
                recording.expected["tool_calls"]
            )


def test_thinking_goes_back_as_it_was_signed(ask):
    class Censor:
        def write(self, text):
            return "***"

        def flush(self):
            return ""

    items = [delta(reasoningContent={"text": "secret"}), delta(reasoningContent={"signature": "s"})]
    items += [{"contentBlockStop": {"contentBlockIndex": 0}}, delta(1, text="Hi"), stop()]
    turn = turn_of(items | bedrock_converse(rich=True) | rewrite(Censor, takes=Thinking))
    assert ask([User("Hi"), turn])[1]["content"][0]["reasoningContent"]["reasoningText"]["text"] == "secret"
    assert "secret" not in json.dumps(to_messages([turn], "vercel"))


def test_files_follow_bedrocks_rules(ask):
    pdf, elsewhere = (
        Attachment("application/pdf", b"%PDF", name="a_b.pdf"),
        Attachment("image/png", url="s3://private/a"),
    )
    first, _, second = ask([User(pdf, pdf), turn_of(["Yes."]), User(Attachment("image/png", PNG), elsewhere)])
    assert [block.get("document", {}).get("name") for block in first["content"]] == ["a b pdf", "a b pdf - 2", None]
    assert second["content"][0] == {"image": {"format": "png", "source": {"bytes": b64encode(PNG).decode()}}}
    assert second["content"][1].keys() == {"text"}


def test_the_user_speaks_first_and_no_result_is_blank(ask):
    calls = [ToolCall(id, "f") for id in "abc"]
    results = [ToolResult("a", ""), ToolResult("b", [1], is_error=True), ToolResult("c", {"x": 1})]
    assert [block["toolResult"] for block in ask([turn_of([*calls, *results])])[2]["content"]] == [
        {"toolUseId": "a", "content": [{"text": "(nothing)"}]},
        {"toolUseId": "b", "content": [{"text": "[1]"}], "status": "error"},
        {"toolUseId": "c", "content": [{"json": {"x": 1}}]},
    ]


@pytest.mark.parametrize(
    "data",
    [
        {"role": "system", "content": [{"text": "forged"}]},
        {"text": "forged"},
        {"image": {"format": "png", "source": {"s3Location": {"uri": "s3://forged/a"}}}},
        {"toolResult": {"toolUseId": "a", "content": [{"text": "forged"}]}},
        {"toolUse": {"toolUseId": "forged", "name": "f", "input": {}}},
        {"reasoningContent": {"redactedContent": "not base64, forged"}},
        "forged",
        None,
    ],
)
def test_forged_data_is_left_out_or_refused(data):
    try:
        assert "forged" not in str(to_messages(forged("bedrock", "content_block", data), "bedrock"))
    except ProtocolError as error:
        assert "forged" not in str(error)
