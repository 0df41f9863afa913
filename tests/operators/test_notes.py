"""Notes, files and custom blocks: where each goes, and what is refused."""

import subprocess
import sys
from datetime import date

import pytest
from reactivex import Subject

from essessey_rx import *
from essessey_rx._formats.table import DIALECTS
from essessey_rx.resume import Streams
from tests.helpers import ROOT, contents, payloads, send, types
from tests.rich_streams import PICTURE, PICTURE_URL, anthropic_events, responses_events, said


class Holding:
    held = ""

    def write(self, text):
        self.held += text
        return ""

    def flush(self):
        return self.held


def signature(value):
    return ProviderData("signature", value)


def ties(turn):
    return [(part.data, part.block) for part in turn.provider_data]


@pytest.mark.parametrize(
    "operators",
    [blocks(), text_block() | thinking_block(), block_operator(Holding, takes=Thinking) | text_block()],
    ids=["blocks", "text-first", "held"],
)
def test_each_signature_has_its_own_block(operators):
    chunks = [Thinking("a"), signature("1"), Thinking("b"), signature("2"), signature("3"), "c"]
    turn, events = send(chunks | operators, "anthropic")
    assert (contents(turn), ties(turn)) == (
        [("thinking", "a"), ("thinking", "b"), ("text", "c")],
        [("1", 0), ("2", 1), ("3", None)],
    )
    assert [(p["index"], p["delta"]["signature"]) for p in payloads(events) if "signature" in p.get("delta", ())] == [
        (0, "1"),
        (1, "2"),
    ]


def test_a_citation_stays_with_text_that_a_rewriter_holds_and_does_not_cut_it():
    turn, _ = send([Thinking("hm"), "a", Citation("u"), "b"] | thinking_block() | block_operator(Holding))
    assert (contents(turn)[1:], turn.parts[-1].block) == ([("text", "ab")], 1)


def test_end_block_ends_each_kind_and_sends_nothing_itself():
    chunks = [EndBlock(), "a", EndBlock(), EndBlock(), "b", CustomBlock("x", "1"), EndBlock(), CustomBlock("x", "2")]
    turn, events = send([*chunks, Thinking("c"), EndBlock(), Thinking("d")] | blocks() | message())
    assert ([block.text for block in turn.blocks], len(events)) == (list("ab12cd"), 4 + 6 * 3)


@pytest.mark.parametrize("empty", [ToolCallDelta(0, ""), CustomBlock("x", "")])
def test_a_chunk_with_no_content_leaves_the_text_open(empty):
    assert contents(send(["a", empty, "b"] | blocks())[0]) == [("text", "ab")]


def test_a_provider_run_tool_parts_the_texts_around_it():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    texts = [{"type": "text", "text": text} for text in "abc"]
    turn, _ = send(anthropic_events(texts[0], texts[1], search, texts[2]) | anthropic_messages() | blocks())
    assert (contents(turn), turn.provider_data[0].block) == ([("text", "ab"), ("text", "c")], None)


@pytest.mark.parametrize("streamed", [True, False])
def test_commentary_and_the_final_message_are_blocks_of_their_own(streamed):
    events = responses_events(said("Looking.", phase="commentary"), said("Cold.", phase="final_answer"))
    for index, text in [(1, "Cold."), (0, "Looking.")] * streamed:
        events.insert(index, {"type": "response.output_text.delta", "output_index": index, "delta": text})
    turn, _ = send(events | openai_responses() | blocks())
    assert contents(turn) == [("text", "Looking."), ("text", "Cold.")]
    assert [(data.data["phase"], data.block) for data in turn.provider_data] == [("commentary", 0), ("final_answer", 1)]


def test_two_summary_parts_are_blocks_of_their_own():
    delta = {"type": "response.reasoning_summary_text.delta", "output_index": 0}
    events = [delta | {"summary_index": part, "delta": text} for part, text in [(0, "a"), (0, "b"), (1, "c")]]
    turn, _ = send([*events, *responses_events()] | openai_responses() | blocks())
    assert contents(turn) == [("thinking", "ab"), ("thinking", "c")]


def test_a_calls_extra_fields_stay_with_it_however_calls_interleave():
    def fragment(index, arguments, **more):
        call = {"index": index, "id": "ab"[index], "function": {"name": "f", "arguments": arguments}, **more}
        return {"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}

    items = [
        fragment(0, "{"),
        fragment(1, "{}", extra_content="B"),
        fragment(0, "}"),
        fragment(0, "", extra_content="A"),
    ]
    turn, _ = send(items | openai_chat() | blocks())
    assert [(data.data["extra_content"], data.block) for data in turn.provider_data] == [("B", 1), ("A", 0)]


def test_a_note_waits_only_for_what_it_belongs_to():
    source, sink = Subject(), MemorySink()
    source | blocks() | to_sink(Publisher(sink))
    held = ["text", Citation("u"), ToolCall("b", "f"), ToolProgress("b", 1)]
    for chunk in ToolCallDelta(0, "{", "a", "f"), *held, DataPart("d", 1), MessageMetadata({}):
        source.on_next(chunk)
    assert types(sink.events)[2:] == ["data", "metadata"]
    source.on_next(ToolCallDelta(0, "}"))
    assert [name.removeprefix("content_block_") for name in types(sink.events)[4:]] == [
        *["delta", "stop", "start", "delta", "citation", "stop", "start", "delta", "stop", "tool_progress"]
    ]
    source.on_completed()


def test_progress_follows_its_calls_id_and_never_its_result():
    chunks = [
        ToolCall("a", "f"),
        ToolResult("a", "1"),
        ToolProgress("a", "late"),
        ToolCall("a", "f"),
        ToolProgress("a", 2),
    ]
    events = payloads(send(chunks | blocks(), "vercel")[1])
    assert [(p["toolCallId"], p["output"]) for p in events if p.get("preliminary")] == [("a_2", 2)]


def test_what_the_turn_keeps_of_notes():
    value = {"when": date(2026, 1, 2)}
    chunks = [DataPart("d", 1, "x"), DataPart("d", value), DataPart("e", 2, "x"), DataPart("d", 3, "x")]
    chunks += [
        DataPart("t", 4, transient=True),
        ToolProgress("a", 5),
        MessageMetadata({"a": 1, "b": 1}),
        MessageMetadata({"b": 2}),
    ]
    turn, events = send(chunks | blocks() | message())
    value.clear()
    assert turn.parts == [
        chunks[3],
        DataPart("d", {"when": "2026-01-02"}),
        chunks[2],
        MessageMetadata({"a": 1, "b": 2}),
    ]
    assert (reassemble(events), len(events)) == (turn, 4 + len(chunks))


@pytest.mark.parametrize("operators", [blocks(), custom_block() | file_block() | text_block()], ids=["blocks", "own"])
def test_files_and_custom_blocks(operators):
    files = [Attachment("image/png", PICTURE, name="a.png"), Attachment("video/mp4", url="https://example.com/v")]
    pieces = [CustomBlock("chart", "\ud83d", "x"), DataPart("d", 1), CustomBlock("chart", "\ude80", "x")]
    turn, events = send(
        ["a", *files, *pieces, CustomBlock("chart", "2", "y"), CustomBlock("map", ""), "b"] | operators | message()
    )
    assert [(block.type, block.name, block.text) for block in turn.blocks] == [
        *[("text", "", "a"), ("file", "a.png", PICTURE_URL), ("file", "", "https://example.com/v")],
        *[("chart", "x", "🚀"), ("chart", "y", "2"), ("text", "", "b")],
    ]
    assert (turn.attachments, reassemble(events)) == (files, turn)


BAD = [
    (DataPart("d", object()), "as JSON"),
    (DataPart("d", float("nan")), "as JSON"),
    (DataPart("a b", 1), "name cannot be sent"),
    (DataPart("d\nevent: x", 1), "name cannot be sent"),
    (DataPart("essessey", 1), "name cannot be sent"),
    (DataPart("d", 1, 7), "must be a str"),
    (MessageMetadata([1]), "takes a mapping"),
    (MessageMetadata({"a": {1, 2}}), "as JSON"),
    (ToolProgress("a", b"x"), "as JSON"),
    (Citation(None), "must be a str"),
    (CustomBlock("", "x"), "type cannot be sent"),
    (CustomBlock("tool_use", "x"), "none of ours"),
    (CustomBlock("chart", 1), "must be a str"),
    (Attachment("png", b"x"), "media_type"),
    (Attachment("image/png,<script>", b"x"), "media_type"),
    (Attachment("image/png", "text"), "must be bytes"),
    (Attachment("image/png", b"x", "https://example.com"), "both"),
    (Attachment("image/png", bytes(20 * 2**20 + 1)), "max_file=20971520"),
]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("chunk", "says"), BAD, ids=range(len(BAD)))
def test_a_bad_chunk_is_a_clear_error_and_the_stream_ends_validly(chunk, says, dialect):
    error = LimitError if says.startswith("max_") else PipelineError
    turn, events = send(["Hi", chunk, "more"] | blocks() | message(), dialect, raises=error)
    assert (says in str(turn.exception), turn.text) == (True, "Hi")
    assert [name for name in types(events) if name != "[DONE]"][-1] in ("error", "RUN_ERROR", "response.failed")
    assert dialect not in ("essessey", "anthropic") or reassemble(events) == turn


@pytest.mark.parametrize(
    ("chunk", "operator"), [(Attachment("a/b"), "file_block"), (CustomBlock("a", "b"), "custom_block")]
)
def test_a_chunk_that_no_operator_took_names_its_operator(chunk, operator):
    assert f"Add {operator}()" in str(send([chunk] | text_block() | message(), raises=PipelineError)[0].exception)


def test_no_note_reaches_the_log(logs):
    notes = [Citation("SECRET"), DataPart("SECRET", "SECRET"), MessageMetadata({"SECRET": 1}), signature("SECRET")]
    send(["a", *notes, Attachment("a/b", url="SECRET", name="SECRET")] | blocks() | message(rich=True))
    assert ("SECRET" in repr(logs), "citation" in repr(logs)) == (False, True)


async def test_notes_and_files_are_resumed():
    chunks, turns = ["a", Citation("u"), DataPart("d", 1), Attachment("image/png", PICTURE), CustomBlock("c", "1")], []
    await (streams := Streams()).start("s", chunks | blocks() | message(), on_turn=turns.append)
    events = [event async for event in streams.follow("s")]
    rest = [event async for event in streams.follow("s", after=events[3].id)]
    await streams.aclose()
    assert reassemble(events[:4] + rest) == turns[0]


def test_show_prints_notes_and_no_files_bytes():
    chunks = ["a", Citation("u", "\x1b[2JA"), DataPart("d", [1]), Attachment("image/png", PICTURE, name="a.png")]
    body = b"".join([*chunks, CustomBlock("chart", "1", "x")] | blocks() | message() | encode_sse())
    shown = subprocess.check_output([sys.executable, "-m", "essessey_rx", "show"], input=body, cwd=ROOT).decode()
    assert shown.splitlines()[2:-1] == [
        *[r"citation: \x1b[2JA u", "data: d [1]", "[1] file image/png a.png", "    7 bytes", "[2] chart x", "    1"]
    ]


def test_endless_notes_and_calls_meet_a_limit():
    def endless(make):
        yield from map(make, range(sys.maxsize))

    turn, _ = send(endless(lambda n: ProviderData("k", n)) | blocks() | message(max_notes=10_000), raises=LimitError)
    assert ("max_notes=10000" in str(turn.exception), len(turn.parts) < 40) == (True, True)
    turn, _ = send(endless(lambda _: ProviderData("k", "x" * 2**20)) | blocks(), raises=LimitError)
    assert "max_notes=134217728" in str(turn.exception)
    turn, _ = send(endless(lambda n: ToolCall(str(n), "f")) | tool_call(max_calls=50) | message(), raises=LimitError)
    assert ("max_calls=50" in str(turn.exception), len(turn.blocks)) == (True, 50)


def test_a_data_part_that_is_replaced_no_longer_counts_towards_the_limit():
    updates = [DataPart("d", f"{n:100}", "same") for n in range(1000)]
    assert send(updates | message(max_notes=1000))[0].parts == updates[-1:]
    distinct = [DataPart("d", f"{n:100}", str(n)) for n in range(1000)]
    send(distinct | message(max_notes=1000), raises=LimitError)
