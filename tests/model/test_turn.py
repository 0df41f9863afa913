"""The record of an answer, and its stored form."""

import asyncio
import copy
import dataclasses
import json
import pickle
from itertools import groupby, product
from uuid import uuid4

import pytest
from reactivex import operators as ops
from reactivex.subject import Subject

import essessey_rx
from essessey_rx import *
from essessey_rx.aio import merge_chunks, race, tool_rounds
from essessey_rx.chat import to_messages
from essessey_rx.resume import Streams
from tests.helpers import ROOT, GatedSink, SdkStream, failing, send, until
from tests.recordings import each_recording
from tests.rich_streams import PICTURE, anthropic_events

EVERYTHING = [
    Thinking("Hm."),
    ProviderData("signature", "c2ln", format="anthropic"),
    "Hi",
    Citation("https://example.com", "A", "Cold."),
    DataPart("status", {"n": 2**70}, "s"),
    ToolCall(
        "s", "search", "{}", provider_executed=True, native=ProviderData("item", {"q": 1}, format="x", repeats=("q",))
    ),
    ToolResult("s", [1], provider_executed=True),
    ToolCall("a", "f", '{"x":1}'),
    ToolResult("a", "no", is_error=True),
    Attachment("image/png", PICTURE, name="a.png"),
    CustomBlock("chart", "1,2", "sales"),
    MessageMetadata({"a": None}),
    Finish(None, 7, 9, usage=TokenUsage(19, 7, 10, 0, 3, "claude")),
]
STORED = json.loads((ROOT / "tests" / "stored" / "turn-format-1.json").read_text())


def everything():
    return send(EVERYTHING | blocks() | message("m", model="asked", rich=True))


def all_of(turn):
    """With the fields that equality leaves out."""
    return dataclasses.asdict(dataclasses.replace(turn, exception=None))


def turn_of(recording, rich=False):
    names = {"openai-chat": "openai_chat", "openai-responses": "openai_responses", "anthropic": "anthropic_messages"}
    operator = getattr(essessey_rx, names.get(recording.format, recording.format))(rich=rich)
    return send(recording.sse | decode_sse() | operator | blocks() | message(), raises=recording.raises)


def test_a_turn_that_was_stored_in_format_1_opens_whole():
    """Never change that file: it stands for what users have in their databases."""
    turn = Turn.from_dict(STORED)
    approval = turn.parts[-1]
    assert (approval.id, approval.call_id, approval.approved) == ("abc", "a", False)
    assert turn.to_dict() == STORED
    turn.parts = turn.parts[:-1]
    assert all_of(turn) == all_of(everything()[0])
    assert (turn.id, turn.model, turn.text, turn.attachments) == ("m", "claude", "Hi", [EVERYTHING[9]])
    assert turn.tool_calls == [ToolCall("a", "f", '{"x":1}')]


def test_parts_are_in_order_and_tied_to_their_blocks():
    said = [getattr(part, "type", None) or (type(part), getattr(part, "block", None)) for part in everything()[0].parts]
    assert said == [
        *["thinking", (ProviderData, 0), "text", (Citation, 1), (DataPart, None)],
        *["server_tool_use", (ProviderData, 2), "server_tool_result", "tool_use", "tool_result", "file", "chart"],
        (MessageMetadata, None),
    ]


def places(value, path=()):
    yield path
    if path[-1:] not in [("data",), ("value",), ("values",)] and isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(inner, (*path, key))


def test_any_damage_is_an_error_that_names_its_place():
    for path in list(places(STORED))[1:]:
        for damage in "wrong type", "missing":
            parent = damaged = copy.deepcopy(STORED)
            for key in path[:-1]:
                parent = parent[key]
            if damage == "wrong type" and path[-1] not in ("data", "value"):
                parent[path[-1]] = 0.5
            elif isinstance(parent, dict):
                del parent[path[-1]]
            else:
                continue
            with pytest.raises(ProtocolError) as caught:
                Turn.from_dict(damaged)
            place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
            assert str(caught.value).startswith(f"turn{place} ")


@pytest.mark.parametrize(
    ("stored", "says"),
    [
        (STORED | {"format": 2}, "turn.format is 2, .* Upgrade"),
        (STORED | {"format": True}, "turn.format must be"),
        (STORED | {"parts": [{"part": "poem"}]}, r"turn.parts\[0\].part must be one of"),
        (STORED | {"parts": [STORED["parts"][10] | {"text": "data:;base64,?"}]}, r"turn.parts\[0\].text is a damaged"),
        (json.dumps(STORED), "turn must be an object"),
        (None, "turn must be an object"),
    ],
)
def test_what_is_no_stored_turn_is_refused(stored, says):
    with pytest.raises(ProtocolError, match=says):
        Turn.from_dict(stored)


def reopened(turn):
    return Turn.from_dict(json.loads(json.dumps(turn.to_dict(), allow_nan=False)))


ODD_VALUES = [None, 7, 2.5, float("nan"), True, b"\0", "\ud83d", ["a"], {"a": b"x"}, {1}, object(), uuid4()]
SAMPLES = [
    *(chunk for chunk in EVERYTHING if not isinstance(chunk, str)),
    *[Text("a"), ToolCallDelta(0, "{}", "b", "f"), ToolProgress("z", 1), Approval("i", "z"), TokenUsage()],
]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: type(sample).__name__)
@pytest.mark.parametrize("before", [Thinking("Hm."), ToolCall("z", "f")], ids=["thinking", "call"])
def test_any_value_in_any_field_is_refused_in_the_run_or_can_be_stored(sample, before):
    for field, value in product(dataclasses.fields(sample), ODD_VALUES):
        odd = dataclasses.replace(sample, **{field.name: value})
        source = [before, Finish(usage=odd) if isinstance(odd, TokenUsage) else odd]
        turn, _ = send(source | blocks() | message(), may_raise=EssesseyError)
        assert (reopened(turn), reopened(turn).usages) == (turn, turn.usages), odd


def test_a_count_is_made_whole_and_what_is_no_count_is_named():
    turn, events = send([Finish(output_tokens=13 / 4)] | message())
    assert turn.output_tokens == reassemble(events).output_tokens == 3
    with pytest.raises(PipelineError, match=r"TokenUsage\.input_tokens must be a whole number, not this list"):
        send([Finish(usage=TokenUsage([9]))] | message())


def test_events_made_by_hand_can_be_stored():
    block = [ContentBlockStart(0, "text", None), ContentBlockDelta(0, "text", "\ud83d"), ContentBlockStop(0)]
    turn, _ = send([MessageStart("m"), *block, MessageDelta("end_turn", 2.0), MessageStop()])
    assert reopened(turn) == turn


def test_a_subclass_of_a_note_is_kept_as_that_note():
    class Source(Citation): ...

    assert reopened(send([Source("u")] | message())[0]).parts == [Citation("u")]


@pytest.mark.parametrize("data", [b"\0\xff", {"sealed": [b"\0"], "n": 1}, {"$bytes": "AA=="}])
def test_bytes_in_provider_data_are_stored(data):
    assert reopened(send([ProviderData("k", data)] | blocks())[0]).provider_data[0].data == data


@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
def test_provider_data_that_is_not_json_does_not_keep_a_page_from_loading(dialect):
    turn, _ = send([Thinking("Hm."), ProviderData("signature", b"\0"), "Hi"] | blocks() | message())
    assert "Hi" in json.dumps(to_messages([turn], dialect))


def test_any_other_object_stays_on_the_turn_and_is_stored_as_null_with_a_warning(logs):
    turn, _ = send([ProviderData("k", mine := object())] | blocks())
    assert (turn.provider_data[0].data, reopened(turn).provider_data[0].data) == (mine, None)
    assert "warning" in [line["log_level"] for line in logs]


@pytest.mark.parametrize(
    "finishes",
    [
        [Finish(None, 5, 9, usage=TokenUsage(cache_read_tokens=2))],
        [Finish(None, 5, 9), Finish(usage=TokenUsage(cache_read_tokens=2))],
        [Finish(usage=TokenUsage(cache_read_tokens=2)), Finish(None, 5), Finish(None, None, 9)],
        [Finish(None, 5, 7, usage=TokenUsage(9, cache_read_tokens=2))],
    ],
)
@pytest.mark.parametrize(
    "through", [from_chunks, smooth(), merge_chunks, race, lambda source: tool_rounds(lambda _: source, {})]
)
async def test_counts_beside_a_usage_complete_it(finishes, through):
    turn = await (through(["Hi", *finishes, Finish("end_turn")]) | blocks() | message() | to_turn())
    assert turn.usages == [TokenUsage(9, 5, 2)]


async def test_a_round_with_no_counts_adds_no_usage():
    script = [[ToolCall("a", "f"), Finish("tool_use", 5, 9)], ["Hi", Finish("end_turn")]]
    turn = await (tool_rounds(lambda rounds: script[len(rounds)], {"f": str}) | blocks() | message() | to_turn())
    assert turn.usages == [TokenUsage(9, 5)]


def test_a_turn_is_still_a_dataclass_whose_lists_can_be_changed():
    turn = everything()[0]
    assert all_of(pickle.loads(pickle.dumps(turn))) == all_of(dataclasses.replace(turn)) == all_of(turn)
    turn.blocks.append(added := Block(9, "text", "!"))
    turn.provider_data.clear()
    assert (turn.text, turn.parts[-1], len(turn.parts)) == ("Hi!", added, 12)
    assert Turn(blocks=[added]).parts == [added]
    assert (
        repr(Turn())
        == "Turn(blocks=[], stop_reason=None, output_tokens=0, next_index=0, error=None, input_tokens=None)"
    )


@pytest.mark.parametrize("name", ["blocks", "provider_data"])
@pytest.mark.parametrize("copy_of", [lambda turn: turn, copy.deepcopy, reopened, dataclasses.replace])
def test_the_other_parts_keep_their_order_when_one_is_removed(name, copy_of):
    for position in range(len(getattr(everything()[0], name))):
        turn = copy_of(everything()[0])
        before, removed = turn.parts, getattr(turn, name).pop(position)
        assert turn.parts == reopened(turn).parts == [part for part in before if part is not removed]


def test_the_other_parts_keep_their_order_when_blocks_are_added_or_replaced():
    turn, new = everything()[0], Block(99, "text", "!")
    thinking, signature, text, *rest = turn.parts
    assert dataclasses.replace(turn, blocks=copy.deepcopy(turn.blocks[1:])).parts == [signature, text, *rest]
    turn.blocks.insert(1, new)
    assert turn.parts == [thinking, signature, new, text, *rest]
    del turn.blocks[2]
    assert turn.parts == [thinking, signature, new, *rest]


@pytest.mark.parametrize(
    "note",
    [Citation, lambda value: DataPart("status", value), lambda value: MessageMetadata({"key": value})],
    ids=["citation", "data", "metadata"],
)
def test_turns_that_differ_only_in_a_note_are_not_equal(note):
    def turn_with(*notes):
        return send(["Hi", *notes] | blocks() | message())[0]

    assert turn_with(note("a")) == turn_with(note("a"))
    assert turn_with(note("a")) != turn_with(note("b"))
    assert turn_with(note("a")) != turn_with()


def test_a_field_added_to_a_released_class_shows_only_when_it_is_set():
    assert repr(ToolResult("a", "r")) == "ToolResult(id='a', content='r', is_error=False)"
    assert repr(ToolResult("a", "r", provider_executed=True)).endswith("is_error=False, provider_executed=True)")


def test_a_rich_essessey_stream_is_read_back_whole():
    turn, events = everything()
    again = reassemble(events)
    assert (again, again.id, again.model, again.usages) == (turn, "m", "claude", turn.usages)
    assert [(data.format, data.data, data.block) for data in again.provider_data] == [
        ("anthropic", "c2ln", 0),
        ("x", {"q": None}, 2),
    ]


@pytest.mark.parametrize("rich", [False, True])
def test_the_anthropic_dialect_is_read_back_with_its_notes_files_and_own_blocks(rich):
    turn, events = send(EVERYTHING | blocks() | message(rich=rich), "anthropic")
    again = reassemble(events)
    assert (again.attachments, again.blocks[-1]) == (turn.attachments, turn.blocks[-1])
    assert [part for part in again.parts if not isinstance(part, Block | ProviderData)] == EVERYTHING[3:5] + EVERYTHING[
        11:12
    ]
    assert [block.text for block in again.blocks] == [block.text for block in turn.blocks]


@each_recording
@pytest.mark.parametrize("rich", [False, True])
def test_each_recording_survives_being_stored(recording, rich):
    turn, events = turn_of(recording, rich)
    assert all_of(Turn.from_dict(json.loads(json.dumps(turn.to_dict())))) == all_of(turn)
    assert reassemble(events) == dataclasses.replace(turn, output_tokens=0 if turn.error else turn.output_tokens)


def raw_items(recording):
    return [json.loads(event.data) for event in recording.sse | decode_sse() if event.data != b"[DONE]"]


def raw_order(recording):
    """The provider's own blocks, items or parts, by our names."""
    for item in raw_items(recording):
        if block := item.get("content_block") or ("output_item.added" in item.get("type", "") and item["item"]):
            yield {"message": "text", "reasoning": "thinking", "function_call": "tool_use"}.get(
                block["type"], block["type"]
            )
        for part in item.get("candidates", [{}])[0].get("content", {}).get("parts", ()):
            kind = next(key for key in part if key not in ("thought", "thoughtSignature"))
            if part[kind]:
                yield "thinking" if part.get("thought") else kind.replace("functionCall", "tool_use")
        for delta in (choice.get("delta", {}) for choice in item.get("choices", ()) if not choice.get("index")):
            content = delta.get("content")
            thought = isinstance(content, list) and content[0]["type"] == "thinking"
            if thought or any(delta.get(name) for name in ("reasoning", "reasoning_content", "reasoning_details")):
                yield "thinking"
            yield from ["text"] * bool((content and not thought) or delta.get("refusal"))
            yield from ["tool_use"] * bool(delta.get("tool_calls"))


@each_recording
def test_each_recordings_parts_are_in_the_providers_order(recording):
    ours = []
    for part in turn_of(recording)[0].parts:
        if isinstance(part, Block):
            ours.append(part.type)
        elif part.block is None and part.format:
            ours.append(part.data.get("type") or next(iter(part.data)))
    assert [kind for kind, _ in groupby(ours)] == [kind for kind, _ in groupby(raw_order(recording))]


@each_recording
def test_each_recordings_usage_is_the_providers_own(recording):
    given, models = {}, []
    for item in raw_items(recording):
        for holder in item, item.get("message") or {}, item.get("response") or {}, item.get("x_groq") or {}:
            holder = holder if isinstance(holder, dict) else {}
            given |= holder.get("usage") or holder.get("usageMetadata") or {}
            models += filter(None, [holder.get("model") or holder.get("modelVersion")])
    details = {
        name: count for inner in given.values() if isinstance(inner, dict) for name, count in inner.items()
    } | given
    turn = turn_of(recording)[0]
    usage = turn.usage
    assert (turn.model, len(turn.usages)) == (models[-1] if models else "", 1)
    billed = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    total = given.get("total_tokens") or given.get("totalTokenCount") or sum(given.get(name) or 0 for name in billed)
    assert (usage.input_tokens or 0) + (usage.output_tokens or 0) == total
    for count, names in [
        (usage.cache_read_tokens, ["cached_tokens", "cache_read_input_tokens", "cachedContentTokenCount"]),
        (usage.reasoning_tokens, ["reasoning_tokens", "thinking_tokens", "thoughtsTokenCount"]),
    ]:
        assert count == next((details[name] for name in names if name in details), None)
    if "output_tokens" in given or "candidatesTokenCount" in given:
        assert usage.output_tokens == recording.expected["output_tokens"]


def test_input_includes_cached_tokens_and_the_released_count_does_not():
    events = anthropic_events(cache_read_input_tokens=100, cache_creation_input_tokens=10)
    turn = send(events | anthropic_messages() | blocks() | message())[0]
    assert (turn.usages, turn.input_tokens) == ([TokenUsage(115, 9, 100, 10, None, "claude")], 5)


def test_a_response_that_is_replayed_is_counted_again():
    chunks = list(anthropic_events() | anthropic_messages())
    turn = send(chunks * 2 | blocks() | message())[0]
    assert (len(turn.usages), turn.usage.output_tokens, turn.output_tokens) == (2, 18, 9)


async def test_each_round_has_its_usage_and_its_record():
    call, seen = {"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}}, []
    script = [
        anthropic_events(call, reason="tool_use") | anthropic_messages(),
        ["Hi", Finish(None, 2), Finish(None, None, 3)],
    ]
    source = tool_rounds(lambda rounds: seen.extend(rounds) or script[len(rounds)], {"f": lambda x: x})
    turn = await (source | blocks() | message() | to_sink(Publisher(MemorySink())))
    assert turn.usages == [TokenUsage(5, 9, model="claude"), TokenUsage(3, 2)]
    assert (seen[0].turn.tool_calls, seen[0].turn.usages) == (seen[0].calls, turn.usages[:1])


@pytest.mark.parametrize("after", [lambda pipeline: pipeline, coalesce(0.001)], ids=["nothing", "coalesce"])
@pytest.mark.parametrize("how", ["dispose", "cancel"])
async def test_stop_keeps_the_counts(how, after):
    source, turns = SdkStream(anthropic_events({"type": "text", "text": "Hi"})[:2]), []
    pipeline = after(source | anthropic_messages() | blocks() | message())
    if how == "dispose":
        run = pipeline | to_sink(Publisher(GatedSink()), on_turn=turns.append)
    else:
        await (streams := Streams()).start("s", pipeline, on_turn=turns.append)
    await until(lambda: source.pulled == 2)
    run.dispose() if how == "dispose" else await streams.cancel("s")
    await until(lambda: turns)
    assert (turns[0].input_tokens, turns[0].output_tokens, turns[0].model) == (5, 1, "claude")
    assert turns[0].usages == [TokenUsage(5, 1, model="claude", partial=True)]
    assert turns[0].error == "The response was cancelled."


@pytest.mark.parametrize(
    "rename", [lambda start: dataclasses.replace(start, id="mine"), lambda _: MessageStart("mine")]
)
@pytest.mark.parametrize("ending", ["whole", "failed", "cancelled"])
async def test_an_operator_that_replaces_the_message_start_loses_no_usage(rename, ending):
    renaming = ops.map(lambda event: rename(event) if isinstance(event, MessageStart) else event)
    pipeline = (source := Subject()) | blocks() | message(rich=True) | renaming
    run, frames = pipeline | to_turn(), []
    (pipeline | encode_sse()).subscribe(frames.append, lambda error: None)
    source.on_next(Finish(usage=(usage := TokenUsage(9, 5, cache_read_tokens=2))))
    {"whole": source.on_completed, "failed": lambda: source.on_error(OSError()), "cancelled": run.dispose}[ending]()
    await asyncio.gather(run, return_exceptions=True)
    assert (run.turn.id, run.turn.usages) == ("mine", [usage])
    assert ending == "cancelled" or reassemble(frames | decode_sse()).usages == [usage]


def test_a_failure_keeps_the_model_and_the_counts():
    item = {"model": "gpt", "choices": [{"delta": {"content": "Hi"}}]}
    turn = send(failing([item], OSError()) | openai_chat() | blocks() | message(model="asked"), raises=OSError)[0]
    assert turn.model == "gpt"
    turn = send(failing([Finish(None, 2, 3)], OSError()) | blocks() | message(model="asked"), raises=OSError)[0]
    assert (turn.model, turn.usages) == ("asked", [TokenUsage(3, 2)])


def test_reassemble_takes_nothing_of_the_applications_for_ours():
    turn, events = send([CustomBlock("my_tool_use", "a"), CustomBlock("my_tool_result", "b")] | blocks() | message())
    assert reassemble([{"type": "data", "name": "no name of ours", "value": 1}, *events]) == turn


def test_reassemble_refuses_a_chunk_that_no_operator_took():
    with pytest.raises(ProtocolError, match="Event 4"):
        reassemble(["a", Thinking("b")] | text_block())


def test_metadata_that_comes_later_does_not_change_a_turn_already_taken():
    run = (source := Subject()) | blocks() | message() | to_sink(Publisher(MemorySink()))
    source.on_next(MessageMetadata({"a": 1, "b": 1}))
    early = run.turn
    source.on_next(MessageMetadata({"b": 2}))
    assert (early.parts, run.turn.parts) == ([MessageMetadata({"a": 1, "b": 1})], [MessageMetadata({"a": 1, "b": 2})])
    run.dispose()


def test_a_turn_and_chunks_pickled_by_the_first_release_open():
    turn, chunks = pickle.loads((ROOT / "tests" / "stored" / "turn-and-chunks.pickle").read_bytes())
    again, _ = send(chunks | blocks() | message())
    assert (turn, turn.provider_data, turn.input_tokens) == (again, [ProviderData("signature", "s")], 3)
    assert Turn.from_dict(turn.to_dict()) == pickle.loads(pickle.dumps(again)) == turn


def test_a_turn_can_be_stored_whatever_its_message_was_given():
    turn, _ = send(["a"] | blocks() | message(7, model=None))
    stored = Turn.from_dict(turn.to_dict())
    assert (stored.id, stored.model) == ("7", "")
