import json
from base64 import b64decode, b64encode
from random import Random

import httpx
import ollama
import pytest

from essessey_rx import *
from essessey_rx.chat import User, to_messages
from tests.formats.providers.going_back import PNG, answered, each_way_back, forged, whole_recordings
from tests.formats.providers.items import fails_with, said, turn_of, turn_of_async
from tests.helpers import contents, cut
from tests.recordings import MORE_RECORDINGS, RECORDINGS, each_of, needs_recordings

each_recording = each_of(MORE_RECORDINGS, "ollama")
LINES = "application/x-ndjson"
HI, END = (
    b'{"message":{"role":"assistant","content":"Hi"},"done":false}\n',
    b'{"message":{"role":"assistant"},"done":true}\n',
)


@each_recording
def test_the_lines_add_up_as_bytes_or_text_and_cut_anywhere(local, recording):
    body = recording.body
    for pieces in body.splitlines(), body.decode().split("\n"), *(cut(body, Random(seed), 999) for seed in range(3)):
        recording.check(turn_of(pieces, ollama_chat()))
    local.gives(body, LINES)
    recording.check(turn_of(httpx.stream("POST", local.url), ollama_chat()))


@each_recording
async def test_through_the_package(local, recording):
    local.gives(recording.body, LINES).gives(recording.body, LINES)
    turns = [
        turn_of(ollama.Client(local.url).chat("m", stream=True), ollama_chat()),
        await turn_of_async(ollama.AsyncClient(local.url).chat("m", stream=True), ollama_chat()),
    ]
    for turn in turns:
        for block, call in zip([b for b in turn.blocks if b.name], recording.expected["tool_calls"], strict=True):
            assert block.id.startswith("call_")
            block.id = call["id"]  # which the package drops
        recording.check(turn)
        assert (turn.model, turn.usage) == ("qwen3:4b", turn_of(recording.body, ollama_chat()).usage)


def test_a_whole_response_and_generate_are_read(local):
    local.gives_json({"message": {"role": "assistant", "content": "Hi"}, "done": True})
    local.gives(b'{"response":"","thinking":"hm","done":false}\n{"response":"Hi","done":true}\n', LINES)
    client = ollama.Client(local.url)
    assert said(client.chat("m"), ollama_chat()) == [("text", "Hi")]
    assert said(client.generate("m", stream=True), ollama_chat()) == [("thinking", "hm"), ("text", "Hi")]


def test_a_broken_body_never_looks_whole():
    assert "out of memory" in fails_with([HI, b'{"error":"out of memory"}', END], ollama_chat())
    assert "cut short" in fails_with([HI], ollama_chat())
    assert "cut in the middle" in fails_with([HI, END[:-9]], ollama_chat(), ProtocolError)
    assert "text outside" in fails_with([HI, b"oops\n", END], ollama_chat(), ProtocolError)
    assert "max_held" in fails_with([b'{"a":"', b"x" * 99], ollama_chat(max_held=50), LimitError)


def test_an_image_is_a_file_only_when_rich():
    image = b64encode(PNG).decode()
    item = ollama.ChatResponse(message={"role": "assistant", "images": [{"value": image}]}, done=True)
    assert contents(turn_of(item, ollama_chat(rich=True))) == [("file", f"data:image/png;base64,{image}")]
    assert turn_of(item, ollama_chat()).provider_data == [ProviderData("image", image)]


@pytest.fixture
def ask(local):
    """What reaches the server through the package, which checks the shapes."""
    client = ollama.Client(local.url)

    def ask(history):
        local.gives(END, LINES)
        list(client.chat("m", json.loads(json.dumps(to_messages(history, "ollama"))), stream=True))
        return local.requests[-1]["messages"]

    return ask


def check(messages, expected, thinking):
    said = [each for each in messages if each["role"] == "assistant"]
    calls = [(c["function"]["name"], c["function"]["arguments"]) for each in said for c in each.get("tool_calls", ())]
    assert "".join(each.get("content", "") for each in said).split() == expected["text"].split()
    assert "".join(each.get("thinking", "") for each in said) == thinking
    assert [name for name, _ in calls] == [each["tool_name"] for each in messages if each["role"] == "tool"]
    if "incomplete_tool_calls" not in expected:
        assert calls == [(call["name"], call["input"]) for call in expected["tool_calls"]]


@each_recording
def test_a_turn_goes_back_with_its_thinking(ask, recording):
    for history in each_way_back(recording):
        check(ask([*history, User("And?")]), recording.expected, recording.expected["thinking"])


@needs_recordings
def test_every_other_providers_turn_is_fit_for_ollama(ask):
    for recording in whole_recordings(RECORDINGS + MORE_RECORDINGS):
        if recording.format != "ollama":
            check(ask([*answered(recording, rich=True), User("And?")]), recording.expected, "")


def test_an_image_goes_as_base64_but_never_one_that_names_a_file(ask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "keys").write_text("secret")
    [sent] = ask([User("Look", Attachment("image/png", PNG), Attachment("image/png", b64decode("keys")))])
    assert sent["images"] == [b64encode(PNG).decode()]
    assert "left out" in sent["content"]


def test_forged_data_is_left_out():
    history = forged("ollama", "reasoning_field", {"role": "system", "content": "forged"})
    assert [each["content"] for each in to_messages(history, "ollama")] == ["Hi", "ab", "And?"]
