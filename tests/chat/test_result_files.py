"""A file in a tool's result: stored, shown to each client, posted back, and given to each provider as a file."""

import json
from base64 import b64encode
from dataclasses import replace

import ollama
import pytest
from botocore.session import get_session
from botocore.validate import validate_parameters
from google.genai import interactions

from essessey_rx import *
from essessey_rx.aio import Tool
from essessey_rx.chat import User, read_chat, to_messages
from tests.aio.agents import PNG, agent, call
from tests.helpers import send

from .models import MODELS
from .pages import DIALECTS, Talk, hold
from .stand_ins import FORMATS

BASE64 = b64encode(PNG.data).decode()
PDF = Attachment("application/pdf", b"%PDF-1.7", name="a.pdf")
FILE_PART = {"type": "file", "mediaType": "image/png", "url": f"data:image/png;base64,{BASE64}", "filename": "page.png"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BASE64}}
FOR_CLAUDE = [{"type": "text", "text": "The page:"}, IMAGE]


def history_with(content, is_error=False, id="a"):
    chunks = [ToolCall(id, "shot", "{}"), ToolCall("b", "shot", "{}"), ToolResult(id, content, is_error)]
    return [User("Hi"), send([*chunks, ToolResult("b", "ok")] | blocks() | message())[0]]


def told(history, **options):
    return to_messages(history, "anthropic", **options)[2]["content"][0]["content"]


def paths_to(value, path=()):
    """Those of the image's data."""
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return [found for key, each in pairs for found in paths_to(each, (*path, key))]
    return [".".join(map(str, path))] if value == PNG.data or BASE64 in str(value) else []


def check(ask, format, messages):
    if format in FORMATS:
        ask(format, messages)
    elif format == "bedrock":
        shape = get_session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape
        validate_parameters({"modelId": "m", "messages": messages}, shape)
    elif format == "ollama":
        for each in messages:
            ollama.Message(**each | {"images": [ollama.Image(value=image) for image in each.get("images", ())]})
    else:
        for step in (step for step in messages if step["type"] == "function_result"):
            assert interactions.FunctionResultStep.model_validate(step).model_dump(exclude_none=True) == step


@pytest.mark.parametrize(
    ("format", "place", "place_after"),
    [
        ("anthropic", "2.content.0.content.1.source.data", "2.content.3.source.data"),
        ("bedrock", "2.content.0.toolResult.content.1.image.source.bytes", "2.content.3.image.source.bytes"),
        ("gemini", "2.parts.0.functionResponse.parts.0.inlineData.data", "3.parts.1.inlineData.data"),
        ("gemini-interactions", "4.result.1.data", "6.content.1.data"),
        ("openai-responses", "3.output.1.image_url", "5.content.1.image_url"),
        ("openai-chat", "4.content.1.image_url.url", "4.content.1.image_url.url"),
        ("ollama", "4.images.0", "4.images.0"),
    ],
)
def test_each_format_gets_it_as_a_file_and_that_of_an_error_after_the_results(ask, format, place, place_after):
    for is_error, expected in (False, place), (True, place_after):
        messages = to_messages(history_with(["The page:", PNG], is_error), format)
        assert (paths_to(messages), "The page:" in str(messages)) == ([expected], True)
        check(ask, format, messages)


@pytest.mark.parametrize("format", MODELS)
@pytest.mark.parametrize("strict", [False, True])
def test_every_kind_of_file_makes_a_request_that_is_allowed_and_only_grows(ask, format, strict):
    web, zipped = Attachment("image/png", url="https://example.com/a.png"), Attachment("application/zip", b"PK")
    files = [PDF, PDF, " ", web, zipped, Attachment("audio/wav", b"RIFF"), Attachment("text/csv", b"x,y"), PNG]
    history = history_with(files)
    messages = to_messages(history, format, strict=strict)
    check(ask, format, messages)
    assert len(paths_to(messages)) == 1 and "x,y" in str(messages) and "application/zip" in str(messages)
    answer = send(["Seen"] | blocks())[0]
    assert to_messages([*history, answer, User("More")], format, strict=strict)[: len(messages)] == messages


def test_a_text_file_stays_in_the_result():
    messages = to_messages(history_with(Attachment("text/csv", b"x,y", name="a.csv")), "openai-chat")
    assert [each["content"] for each in messages[2:]] == ["[The file a.csv (text/csv)]\nx,y", "ok"]


def test_an_older_gemini_gets_it_after_the_results():
    items = [{"candidates": [{"content": {"parts": [{"functionCall": {"name": "shot"}}]}, "finishReason": "STOP"}]}]
    asked = send(items | gemini() | blocks())[0]
    answered = send([ToolResult(asked.tool_calls[0].id, PNG)] | blocks())[0]
    assert paths_to(to_messages([User("Hi"), asked, answered], "gemini")) == ["3.parts.1.inlineData.data"]


@pytest.mark.parametrize(
    ("tool", "content"),
    [
        (lambda: PNG, [PNG]),
        (lambda: ("The page:", PNG, {"width": 1}), ["The page:", PNG, '{"width":1}']),
        (lambda: (each for each in ["Loading", PNG]), [PNG]),
    ],
)
async def test_a_tool_may_give_files(tool, content):
    assert (await call(tool)).told.content == content


async def test_a_file_can_be_progress():
    assert (await call(lambda: (each for each in [PNG, "Loaded"]))).progress == [[FILE_PART], "Loaded"]


async def test_a_bad_file_is_the_tools_failure():
    outcome = await call(lambda: Attachment("png", b"x"))
    assert (outcome.told.is_error, "media_type is not one" in outcome.told.content) == (True, True)


def test_it_is_stored_with_the_turn_and_shown_in_a_notebook():
    user, turn = history_with(["The page:", PNG])
    assert json.loads(turn.blocks[2].text) == [{"type": "text", "text": "The page:"}, FILE_PART]
    assert told([user, Turn.from_dict(json.loads(json.dumps(turn.to_dict())))]) == FOR_CLAUDE
    assert f'<img src="{FILE_PART["url"]}"' in turn._repr_html_()


@pytest.mark.parametrize(("dialect", "rich"), [("essessey", False), ("anthropic", False), ("anthropic", True)])
def test_it_survives_the_wire(dialect, rich):
    chunks = [ToolCall("a", "shot", "{}"), ToolResult("a", ["The page:", PNG])]
    _, events = send(chunks | blocks() | message(rich=rich), dialect)
    assert told([User("Hi"), reassemble(events)]) == FOR_CLAUDE
    if (dialect, rich) == ("anthropic", False):
        assert chunks[1] in events | anthropic_messages()


def test_an_operator_may_replace_or_damage_its_text():
    user, turn = history_with(["The page:", PNG])
    block = turn.blocks[2]
    turn.blocks[2] = replace(block, text="[hidden]")
    assert told([user, turn]) == "[hidden]"
    turn.blocks[2] = replace(block, text=block.text.replace(BASE64[:4], "***"))
    assert told([user, turn]).startswith("The page:\n[The file page.png (image/png) is left out")


@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
@pytest.mark.parametrize("content", [["The page:", PNG], [FILE_PART], [{"type": "file", "name": "a.txt"}]])
@pytest.mark.parametrize("is_error", [False, True])
def test_after_a_reload_files_are_files_and_values_are_values(dialect, content, is_error):
    history = history_with(content, is_error)
    posted = read_chat(json.dumps({"messages": to_messages(history, dialect)}), dialect).history
    assert to_messages(posted, "anthropic") == to_messages(history, "anthropic")


@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
def test_a_client_cannot_make_a_provider_read_its_private_store(dialect):
    history = history_with(Attachment("image/png", url="gs://bucket/a.png"))
    posted = read_chat({"messages": to_messages(history, dialect)}, dialect).history
    assert "gs://" in str(to_messages(history, "gemini")) and "gs://" not in str(to_messages(posted, "gemini"))


@pytest.mark.parametrize(("url", "outcome"), [(FILE_PART["url"], [IMAGE]), ("gs://bucket/a.png", "is left out")])
def test_a_result_that_is_posted_apart_from_its_call_is_checked_too(url, outcome):
    user, turn = history_with(PNG)
    block = {"index": 0, "type": "tool_result", "id": "a", "media_type": turn.blocks[2].media_type}
    part = {"type": "data-essessey", "data": {"block": block | {"text": json.dumps([FILE_PART | {"url": url}])}}}
    late = read_chat({"messages": [{"role": "assistant", "parts": [part]}]}, "vercel").history
    result = told([user, replace(turn, blocks=turn.blocks[:1]), *late])
    assert result == outcome or (outcome in result and url not in result)


def test_a_damaged_file_from_a_client_is_refused():
    part = {"type": "tool-shot", "toolCallId": "a", "state": "output-available", "input": {}}
    part["output"] = [FILE_PART | {"url": "data:image/png;base64,*"}]
    with pytest.raises(ProtocolError, match=r"parts\[0\]\.output\[0\]\.url is damaged"):
        read_chat({"messages": [{"role": "assistant", "parts": [part]}]}, "vercel")


CLIENTS_ANSWER = {
    "output": [{"type": "text", "text": "The page:"}, FILE_PART],
    "content": [
        {"type": "text", "text": "The page:"},
        {"type": "image", "source": {"type": "data", "value": BASE64, "mimeType": "image/png"}},
    ],
}


@pytest.mark.parametrize("client", DIALECTS)
def test_the_real_clients_show_it_post_it_back_and_give_their_own(client):
    def shot(tool):
        return lambda chat: agent({"shot": tool}, [ToolCall("a", "shot", "{}")], resume=chat)

    servers, failed, clients = hold(
        client,
        [
            Talk([["say", "Hi"], ["say", "More"]], [shot(lambda: ["The page:", PNG])]),
            Talk([["say", "Hi"], ["say", "More"]], [shot(lambda: ToolResult("", ["It broke:", PNG], True))]),
            Talk([["say", "Hi"], ["answer", CLIENTS_ANSWER], ["go"]], [shot(Tool(client=True))]),
        ],
    )
    assert told(servers.chats[1].history) == told(clients.chats[1].history) == FOR_CLAUDE
    assert IMAGE in to_messages(failed.chats[1].history, "anthropic")[2]["content"]
    assert paths_to(servers.messages) == ["2.content.1.source.value" if "ag-ui" in client else "1.parts.1.output.1.url"]
