"""Whatever the history, each provider is sent a request that it allows."""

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
    (Attachment("image/*", PNG), [WORDS] * 4),
    (Attachment("image/png"), [WORDS] * 4),
    (Attachment("image/gif", PNG), [IMAGE, IMAGE, IMAGE, WORDS]),
    (Attachment("image/heic", PNG), [WORDS, WORDS, WORDS, IMAGE]),
    (Attachment("image/tiff", PNG), [WORDS] * 4),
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
    assert [list(part) for part in contents[4]["parts"]] == [["text"], ["functionCall"]]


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
