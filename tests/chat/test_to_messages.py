"""Whatever the history, each provider is sent a request that it allows."""

import json
from dataclasses import replace
from random import Random

import pytest

from essessey_rx import *
from essessey_rx.aio import Tool, tool_rounds
from essessey_rx.chat import User, read_chat, to_messages
from tests.helpers import PROVIDER_OPERATORS
from tests.recordings import each_in_any_format

from .answers import (
    FAILED,
    FALLBACK,
    MADE,
    NAMED,
    PNG,
    Answer,
    chat,
    claude,
    gpt,
    says,
    search,
    searched,
    thinking,
    use,
)
from .histories import Redactor, answered, history_of, turn_of, turns_of
from .models import MODELS, chunks_of
from .stand_ins import FORMATS

HI = User("Hi")
each_format = pytest.mark.parametrize("format", FORMATS)
WEB = "https://example.com/"
IMAGE, PDF, AUDIO, WORDS = "image", "pdf", "audio", "words"
# Each file, and how anthropic, openai-chat, openai-responses and gemini take it.
FILES = [
    (Attachment("image/png", PNG), [IMAGE] * 4),
    (Attachment("Image/JPG; q=1", PNG), [IMAGE] * 4),
    (Attachment("image/png", url="data:image/png;base64,AAAA"), [IMAGE] * 4),
    (Attachment("image/webp", url=WEB + "a"), [IMAGE] * 4),
    (Attachment("image/*", url=WEB + "a.png?b=c.pdf"), [IMAGE] * 4),
    (Attachment("image/*", url=WEB + "a"), [IMAGE, IMAGE, IMAGE, WORDS]),
    (Attachment("image/*", b"?"), [WORDS] * 4),
    (Attachment("image/*", PNG), [IMAGE] * 4),
    (Attachment("image/png", b"%PDF-1.7"), [PDF] * 4),
    (Attachment("image/png"), [WORDS] * 4),
    (Attachment("image/jpeg", b"\0\0\0\x18ftypheic"), [WORDS, WORDS, WORDS, IMAGE]),
    (Attachment("image/jpeg", b"\0\0\0\x1cftypavif"), [WORDS] * 4),
    (Attachment("image/gif", b"GIF89a"), [IMAGE, IMAGE, IMAGE, WORDS]),
    (Attachment("image/heic", b"?"), [WORDS, WORDS, WORDS, IMAGE]),
    (Attachment("image/tiff", b"II*"), [WORDS] * 4),
    (Attachment("image/png", url="gs://bucket/a.png"), [WORDS, WORDS, WORDS, IMAGE]),
    (Attachment("application/pdf", b"%PDF"), [PDF] * 4),
    (Attachment("application/octet-stream", b"%PDF", name="a.pdf"), [PDF] * 4),
    (Attachment("application/pdf", url=WEB + "a"), [PDF, WORDS, PDF, PDF]),
    (Attachment("audio/wav", b"RIFF"), [WORDS, AUDIO, WORDS, AUDIO]),
    (Attachment("audio/pcm;rate=24000", b"\0\0"), [WORDS, WORDS, WORDS, AUDIO]),
    (Attachment("video/mp4", url=WEB + "a"), [WORDS, WORDS, WORDS, "video"]),
    (Attachment("application/zip", b"PK"), [WORDS] * 4),
    (Attachment("text/csv", b"a,b"), [WORDS] * 4),
]


def taken_as(part):
    if file := part.get("inlineData") or part.get("fileData"):
        return PDF if "pdf" in file["mimeType"] else file["mimeType"].partition("/")[0]
    return WORDS if "text" in part else next((kind for kind in (IMAGE, AUDIO) if kind in part["type"]), PDF)


@each_format
def test_every_kind_of_file(ask, format):
    [message] = ask(format, to_messages([User(*(file for file, _ in FILES))], format))
    parts = message.get("content") or message["parts"]
    assert [taken_as(part) for part in parts] == [kinds[FORMATS.index(format)] for _, kinds in FILES]


def test_a_text_file_goes_as_its_text_and_any_other_as_a_line_about_it():
    files = [Attachment("text/csv", "\ufeffa,é".encode(), name="a.csv"), Attachment("application/zip", b"PK")]
    assert [block["text"] for block in to_messages([User(*files)], "anthropic")[0]["content"]] == [
        "[The file a.csv (text/csv)]\na,é",
        "[The file (application/zip) is left out, since this model cannot be given it.]",
    ]


@each_format
def test_a_file_that_the_model_made_reaches_every_provider(ask, format):
    history = history_of(turns_of(NAMED["gemini/generated-image"], rich=True))
    assert "iVBORw0KGgr7" in str(ask(format, to_messages(history, format)))


@each_format
@pytest.mark.parametrize("answer", MADE, ids=lambda answer: answer.name)
def test_an_answer_that_is_stopped_at_any_point(ask, answer, format):
    asked = []
    for rich in True, False:
        whole = turns_of(answer, rich)
        for number, items in enumerate(answer.responses):
            for kept in range(len(items)):
                stopped = turn_of(answer.source(number, rich, kept), may_raise=ProviderError)
                history = [HI, *map(answered, whole[:number]), stopped, HI]
                if (messages := to_messages(history, format)) not in asked:
                    asked.append(messages)
                    ask(format, messages)


def odd_turn(random):
    ids, names = ["a", "a", "a_2", "functions.f:0", "é" * 200], ["f", "a b", "n" * 300]
    calls = [ToolCall(random.choice(ids), random.choice(names), random.choice(["{}", '{"a":', "[]"])) for _ in "123"]
    contents = ["", " ", "x", {"a": None}]
    results = [ToolResult(id, random.choice(contents), random.random() < 0.5) for id in dict.fromkeys(ids)]
    others = ["A ", " ", Thinking("Hm"), Citation(WEB), DataPart("d", 1), CustomBlock("c", "x"), FILES[0][0]]
    chunks = random.sample([*calls, *results, *others], random.randrange(7))
    return turn_of(from_chunks(chunks), may_raise=ProtocolError)


def any_history(random):
    """Answers of every provider: whole or stopped, twice over, rewritten, and with their first response missing."""
    history = [HI]
    for _ in range(random.randint(1, 5)):
        answer, rich = random.choice([*NAMED.values()]), random.random() < 0.7
        for number, items in [*enumerate(answer.responses)][random.random() < 0.1 :] * random.choice([1, 1, 1, 2]):
            kept = random.choice([None, None, random.randrange(len(items))])
            source = answer.source(number, rich, kept)
            source = source | rewrite(Redactor) if random.random() < 0.3 else source
            turn = turn_of(source, may_raise=ProviderError if kept is not None or answer in FAILED else ())
            history.append(answered(turn) if random.random() < 0.7 else turn)
        history += random.choice([[], [odd_turn(random)], [User(" ")], [HI], [User(random.choice(FILES[:-9])[0])]])
    return [*history, random.choice([HI, User()])]


@pytest.mark.parametrize("seed", range(60))
def test_any_history_is_allowed_as_it_is_and_after_a_reload(ask, seed):
    history = any_history(Random(seed))
    reloaded = [read_chat({"messages": to_messages(history, name)}, name).history for name in ("vercel", "ag-ui")]
    for format in FORMATS:
        for each in history, *reloaded:
            ask(format, to_messages(each, format))


@each_in_any_format
def test_a_recording_of_any_format_is_allowed_even_if_it_failed(ask, recording):
    turn = turn_of(
        recording.sse | decode_sse() | PROVIDER_OPERATORS[recording.format](rich=True), raises=recording.raises
    )
    assert bool(turn.error) == ("error" in recording.expected)
    for format in FORMATS:
        ask(format, to_messages(history_of([turn]), format))


def test_a_blank_message_does_not_make_the_model_go_on_with_its_answer():
    assert to_messages([HI, turn_of(["A"]), User(" ")], "openai-chat")[1:] == [
        {"role": "assistant", "content": "A"},
        {"role": "user", "content": "[This message is empty.]"},
    ]


def test_calls_that_share_an_id_get_their_results_in_order():
    def turn(*blocks):
        return Turn(blocks=[Block(index, type, text, "a", "f") for index, (type, text) in enumerate(blocks)])

    call = "tool_use", "{}"
    history = [HI, turn(call), HI, turn(call, call, ("tool_result", "1"), ("tool_result", "2"))]
    results = [(m["tool_call_id"], m["content"]) for m in to_messages(history, "openai-chat") if m["role"] == "tool"]
    assert results == [("a", "This call has no result. It may not have run."), ("a_2", "1"), ("a_3", "2")]


def test_a_late_result_goes_to_its_call_and_does_not_cut_the_answer_that_it_is_in(ask):
    late = Turn(blocks=[Block(0, "text", "A"), Block(1, "tool_result", "1", "a"), Block(2, "tool_use", "{}", "b", "f")])
    contents = ask("gemini", to_messages([HI, turn_of([ToolCall("a", "f", "{}")]), HI, late, HI], "gemini"))
    assert contents[2]["parts"][0]["functionResponse"]["response"] == {"output": "1"}
    assert [list(part) for part in contents[4]["parts"]] == [["text"], ["functionCall", "thoughtSignature"]]


def test_a_call_that_ends_the_history_is_left_for_you_to_answer():
    assert to_messages([HI, turn_of([ToolCall("a", "f", "{}")])], "openai-chat")[-1]["role"] == "assistant"


def said(format, *responses, then=()):
    return to_messages([HI, *turns_of(Answer("", format, responses), rich=True), *then], format)


def test_a_paused_search_goes_back_until_the_user_speaks(ask):
    paused = claude("Looking. ", search("s"), reason="pause_turn")
    assert ask("anthropic", said("anthropic", paused))[1]["content"][1:] == [search("s")]
    assert ask("anthropic", said("anthropic", paused, then=[HI]))[1]["content"][1:] == []


def test_a_call_loses_its_caller_when_that_is_left_out(ask):
    first = NAMED["anthropic/caller-and-container"].responses[0]
    assert ask("anthropic", said("anthropic", first, then=[HI]))[1]["content"][1:] == [use("toolu_coded")]


def test_before_a_fallback_only_text_and_finished_tools_go_back(ask):
    before = [thinking("One.", "t1"), search("s"), searched("s"), "A", search("t"), use("u")]
    messages = ask("anthropic", said("anthropic", claude(*before, FALLBACK, thinking("Two.", "t2"), "B"), then=[HI]))
    kinds = ["server_tool_use", "web_search_tool_result", "text", "fallback", "thinking", "text"]
    assert [block["type"] for block in messages[1]["content"]] == kinds
    assert messages[2] == messages[0]


def test_a_compaction_that_failed_has_no_content(ask):
    failed = claude({"type": "compaction", "content": None}, "A")
    assert ask("anthropic", said("anthropic", failed, then=[HI]))[1]["content"][0] == {
        "type": "compaction",
        "content": None,
    }


def test_reasoning_whose_content_is_null_is_not_given_its_summary_as_content():
    thought = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm"}]}
    items = gpt(thought, says("1", "A"))
    items[4] = items[4] | {"item": thought | {"content": None}}
    assert items[4]["type"] == "response.output_item.done"
    assert said("openai-responses", items)[1] == thought


def test_thinking_blocks_go_back_joined_and_only_if_signed():
    def block(**fields):
        return {"reasoning_content": fields["thinking"], "thinking_blocks": [{"type": "thinking", **fields}]}

    deltas = [block(thinking="O"), block(thinking="ne"), block(thinking="", signature="s"), {"content": "A"}]
    [_, message] = said("openai-chat", chat(*deltas, block(thinking="Cut")))
    assert message["thinking_blocks"] == [{"type": "thinking", "thinking": "One", "signature": "s"}]


def test_a_half_written_call_does_not_pass_for_a_whole_one_after_a_reload():
    part = {"type": "tool-f", "toolCallId": "a", "state": "input-streaming", "input": {"amount": 1}}
    history = read_chat({"messages": [{"id": "m", "role": "assistant", "parts": [part]}]}, "vercel").history
    assert to_messages(history, "vercel")[0]["parts"][1]["state"] == "output-error"


def test_a_result_in_a_later_turn_is_in_the_message_of_its_call_after_a_reload():
    turns = [turn_of(chunks) for chunks in ([ToolCall("a", "f", "{}")], [ToolResult("a", "1"), "A"], ["B"])]
    first, second = to_messages(turns, "vercel")
    assert (first["parts"][1]["output"], first["parts"][-1]["text"], second["id"]) == ("1", "A", turns[2].id)


async def test_an_open_approval_is_on_its_call_after_a_reload_until_it_has_a_result():
    source = tool_rounds(lambda _: [ToolCall("a", "f")], {"f": Tool(str, approval=True)}, secret="s")
    turn = await (source | blocks() | message() | to_sink(Publisher(MemorySink())))
    stored = to_messages([turn], "ag-ui")
    interrupt = stored[0]["toolCalls"][0]["metadata"]["interrupt"]
    assert (interrupt["id"], interrupt["toolCallId"]) == (turn.parts[-1].id, "a")
    history = read_chat({"messages": stored}, "ag-ui").history
    assert to_messages(history, "ag-ui") == stored
    assert "interrupt" not in str(to_messages([*history, turn_of([ToolResult("a", "1")])], "ag-ui"))


def test_an_answer_that_is_asked_for_again_after_a_failure_keeps_its_items_apart(ask):
    answer = NAMED["openai-responses/commentary-then-final"]
    history = [HI, turn_of([Thinking("Cut"), "Cut"]), turn_of(answer.source(0, rich=True)), HI]
    items = ask("openai-responses", to_messages(history, "openai-responses"))
    assert items[1] == {"type": "message", "role": "assistant", "content": "Cut"}
    assert [item["id"] for item in items[2:-1]] == ["rs_c", "msg_c1", "msg_c2"]


def test_misuse_is_named():
    with pytest.raises(PipelineError, match="Choose one of"):
        to_messages([HI], "claude")
    with pytest.raises(PipelineError, match=r"Wrap text in User\(\)"):
        to_messages(["Hi"], "anthropic")


@pytest.mark.parametrize("format", MODELS)
def test_another_providers_text_goes_ahead_of_its_calls(format):
    request = str(to_messages([HI, turn_of([ToolCall("a", "look", "{}"), "Checking."]), HI], format))
    assert request.index("Checking.") < request.index("look")


def test_a_providers_own_reply_keeps_its_order():
    content = said("anthropic", claude(thinking("Hm.", "t"), use("a"), "Checking."))[1]["content"]
    assert [block["type"] for block in content] == ["thinking", "tool_use", "text"]


@pytest.mark.parametrize("content", [{"$ref": "#/a"}, [{"item": {"$ref": "#/a"}}]])
def test_gemini_gets_a_result_with_a_ref_key_as_text(content):
    turn = turn_of([ToolCall("a", "schema", "{}"), ToolResult("a", content)])
    response = to_messages([HI, turn], "gemini")[-1]["parts"][0]["functionResponse"]["response"]
    assert json.loads(response["output"]) == content


@pytest.mark.parametrize("format", [*MODELS, "vercel", "ag-ui"])
def test_a_number_that_is_too_large_for_a_float_goes_as_text(format):
    blocks = [Block(0, "tool_use", '{"x":1e999}', "a", "f"), Block(1, "tool_result", '{"y":-2e999}', "a", is_json=True)]
    request = json.dumps(to_messages([HI, Turn(blocks=blocks)], format), allow_nan=False)
    assert "1e999" in request and "-2e999" in request


@pytest.mark.parametrize("format", ["anthropic", "bedrock", "gemini-interactions"])
def test_a_blank_result_is_given_words(format):
    assert "(nothing)" in str(to_messages([HI, turn_of([ToolCall("a", "f"), ToolResult("a", " \n")])], format))


@pytest.mark.parametrize("format", [*FORMATS, "bedrock", "gemini-interactions"])
def test_a_files_type_is_that_of_its_bytes(format):
    file = Attachment("image/png", b"\xff\xd8\xff\xe0", name="a.png")
    for history in [User(file)], [HI, turn_of([file]), HI]:
        request = str(to_messages(history, format))
        assert "jpeg" in request and "png" not in request


@pytest.mark.parametrize("media_type, data, format", [("audio/wav", b"ID3\x04", "mp3"), ("audio/mpeg", b"RIFF", "wav")])
def test_the_format_of_audio_is_that_of_its_bytes(media_type, data, format):
    [message] = to_messages([User(Attachment(media_type, data))], "openai-chat")
    assert message["content"][0]["input_audio"]["format"] == format


@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
def test_made_up_ids_differ_from_the_clients_own(dialect):
    history = [User("A"), Turn(blocks=[Block(0, "text", "B")]), User("C", id="user-0"), User("D", id="assistant-1")]
    ids = [message["id"] for message in to_messages(history, dialect)]
    assert len(set(ids)) == 4 and ids[2:] == ["user-0", "assistant-1"]


def edited(**changes):
    signed = claude(thinking("Hm.", "t"), "Long.", use("a"), use("b"), reason="tool_use")
    [round] = map(answered, turns_of(Answer("", "anthropic", [signed]), rich=True))
    round = replace(round, **{name: change(getattr(round, name)) for name, change in changes.items()})
    blocks = [block for message in to_messages([round], "anthropic") for block in message["content"]]
    return [block.get("text") or block.get("name") or block.get("tool_use_id") or block["type"] for block in blocks]


def test_an_edited_round_is_sent_as_edited():
    assert edited() == ["thinking", "Long.", "weather", "weather", "a", "b"]
    assert edited(text=lambda _: "Short.")[:2] == ["thinking", "Short."]
    assert edited(text=lambda _: "")[:2] == ["thinking", "weather"]
    assert edited(thinking=lambda _: "")[0] == edited(provider_data=lambda _: [])[0] == "Long."
    assert edited(calls=lambda calls: [replace(calls[1], name="other")])[2:] == ["other", "b"]


def test_provider_data_made_by_hand_goes_back_to_the_format_that_it_names():
    def sent(**format):
        turn = turn_of([ProviderData("content_block", {"type": "redacted_thinking", "data": "x"}, **format), "A"])
        return [block["type"] for block in to_messages([turn], "anthropic")[0]["content"]]

    assert (sent(format="anthropic"), sent()) == (["redacted_thinking", "text"], ["text"])


@pytest.mark.parametrize("format", MODELS)
@pytest.mark.parametrize("id", ["functions.look:0", "call_7__thought__" + "c2lnbmVk" * 40 + "=="], ids=len)
def test_a_servers_own_id_goes_back_to_its_format_as_it_came(format, id):
    turn = turn_of(chunks_of(format, [("call", id, "look", "{}")]))
    reloaded = [read_chat({"messages": to_messages([turn], name)}, name).history[0] for name in ("vercel", "ag-ui")]
    for each in answered(turn), turn, Turn.from_dict(turn.to_dict()), *reloaded:
        assert str(to_messages([HI, each, HI], format)).count(repr(id)) == 2
    assert id not in str(to_messages([HI, turn, HI], "bedrock" if format == "anthropic" else "anthropic"))


def test_an_own_id_whose_call_is_named_late_and_opens_with_a_placeholder():
    def fragment(**function):
        return {"tool_calls": [{"index": 0, "id": None if function else "x" * 99, "function": function}]}

    [_, message] = said(
        "openai-chat", chat(fragment(), fragment(name="f", arguments="{}"), fragment(arguments='{"a":1}'))
    )
    assert message["tool_calls"] == [
        {"id": "x" * 99, "type": "function", "function": {"name": "f", "arguments": '{"a":1}'}}
    ]


@pytest.mark.parametrize("format", MODELS)
@pytest.mark.parametrize("kind, data", [("tool_error", "mine"), ("tool_error", {"a": 1}), ("signature", b"\xff")])
def test_provider_data_of_your_own_that_only_shares_a_kind_with_ours(format, kind, data):
    assert to_messages([HI, turn_of(["A", ProviderData(kind, data)])], format) == to_messages(
        [HI, turn_of(["A"])], format
    )


def test_the_id_of_an_ag_ui_block_differs_from_a_users():
    history = [User("A"), Turn(blocks=[Block(0, "text", "B")]), User("C", id="assistant-1-0")]
    assert [each["id"] for each in to_messages(history, "ag-ui")] == ["user-0", "assistant-1-0_2", "assistant-1-0"]
