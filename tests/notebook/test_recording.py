import asyncio
import time
from pathlib import Path

import anthropic
import httpx2
import pytest
from reactivex import compose
from reactivex import operators as ops

from essessey_rx import *
from essessey_rx._marbles.clock import run_virtually
from essessey_rx.aio import merge_chunks, tool_rounds
from essessey_rx.notebook import diagram, recording
from essessey_rx.testing import assert_marbles, cold
from tests.formats.providers.test_recordings import open_stream, sdk_error
from tests.helpers import TURN, SdkStream, failing, send, stream
from tests.recordings import each_recording

FORMAT_1 = Path(__file__).with_name("recording-format-1.jsonl")
EVERY_KIND = [
    *TURN,
    b"\x00\xff",
    "half a pair \ud83d",
    {"nested": [1, 2.5, None, True, 10**30, float("inf")], "$": {1: (b"x",)}},
    Event("delta", b"{}", "7"),
    ToolCallDelta((0, "a"), "{", "c", "f"),
    ToolCall("d", "search", "{}", provider_executed=True),
    Citation("https://example.org", "Title", "quote"),
    Attachment("image/png", b"\x89PNG", name="a.png"),
    DataPart("step", {"n": 1}, "id"),
    MessageMetadata({"a": [1]}),
    ToolProgress("a", 0.5),
    CustomBlock("chart", "xy", "sales"),
    EndBlock(),
    ProviderData("signature", "s"),
    Finish("end_turn", 3, 4),
    ContentBlockStart(0, "text"),
    MessageStop(),
]


def replayed(source):
    """Each item with its virtual time, and then the end's."""

    async def read(clock):
        return [*[(clock.seconds, item) async for item in source], clock.seconds]

    return run_virtually(read)


async def slow_answer():
    await asyncio.sleep(1)
    yield "a"
    yield Thinking("b c")
    await asyncio.sleep(2)
    yield {"type": "ping"}
    await asyncio.sleep(1)


def test_it_replays_with_its_timing_and_so_does_its_file(tmp_path):
    answer, expected = recording(slow_answer()), [(1, "a"), (1, Thinking("b c")), (3, {"type": "ping"}), 4]
    assert replayed(answer) == replayed(answer) == expected
    answer.save(tmp_path / "a.jsonl")
    assert replayed(recording.load(tmp_path / "a.jsonl")) == expected
    assert repr(answer) == "<recording of 3 items in 4.0 s>"


def test_a_slow_first_reader_does_not_change_the_timing():
    answer = recording(slow_answer())

    async def dawdle(_):
        async for _ in answer:
            await asyncio.sleep(60)

    run_virtually(dawdle)
    assert replayed(answer)[-1] == 4


def test_a_sync_reader_gets_the_timing_too():
    def slow():
        time.sleep(0.05)
        yield "a"

    answer = recording(slow())
    assert answer.items == ["a"]
    began = time.monotonic()
    assert list(answer) == ["a"] and time.monotonic() - began >= 0.05


async def test_one_request_serves_readers_at_once_and_those_that_leave_early():
    requests = []

    async def ask():
        requests.append(1)
        return stream(["a", "b", "c"], pause=0.002)

    answer = recording(ask)
    assert requests == []

    async def read(pipeline):
        return [item async for item in pipeline]

    firsts = await asyncio.gather(*(read(from_chunks(answer) | ops.take(count)) for count in (1, 2)))
    assert firsts == [["a"], ["a", "b"]]
    assert (await answer).items == list(answer) == await read(answer) == ["a", "b", "c"]
    assert requests == [1]


def test_a_sync_reader_that_leaves_early_loses_nothing():
    answer = recording(iter("abc"))
    assert list(from_chunks(answer) | ops.take(1)) == ["a"]
    assert list(answer) == ["a", "b", "c"]


async def test_an_async_source_must_be_awaited_before_a_sync_use():
    answer = recording(stream(["a"]))
    with pytest.raises(PipelineError, match="Await it first"):
        answer.marbles()
    assert "Text: a" in diagram(await answer).svg


async def test_an_interrupted_recording_closes_its_source_and_never_passes_for_whole():
    answer = recording(source := SdkStream(["a"]))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(answer, 0.05)
    assert source.closed == 1
    with pytest.raises(EssesseyError, match="interrupted"):
        list(answer)


async def test_an_endless_source_meets_the_limit():
    answer = await recording(source := SdkStream(), max_items=5)
    assert (len(answer.items), type(answer.error), source.closed) == (5, LimitError, 1)


def saved_and_loaded(source, folder):
    recording(source).save(folder / "saved.jsonl")
    return recording.load(folder / "saved.jsonl")


def test_every_kind_of_item_is_saved(tmp_path):
    assert saved_and_loaded(EVERY_KIND, tmp_path).items == EVERY_KIND


def test_a_file_of_format_1_opens_whole_however_an_editor_saved_it(tmp_path):
    (edited := tmp_path / "a").write_bytes(b"\xef\xbb\xbf" + FORMAT_1.read_bytes().replace(b"\n", b"\r\n\r\n"))
    for loaded in recording.load(FORMAT_1), recording.load(edited):
        assert loaded.items == EVERY_KIND
        assert (type(loaded.error), str(loaded.error), loaded.error.status) == (ProviderError, "Overloaded", 529)


@each_recording
@pytest.mark.parametrize("as_chunks", [False, True])
def test_an_sdks_objects_and_their_chunks_give_the_same_turn_from_a_file(recording, as_chunks, tmp_path):
    def source():
        return open_stream(recording, False) | recording.operator if as_chunks else open_stream(recording, False)

    def turn_of(items, error):
        chunks = from_chunks(items) if as_chunks else items | recording.operator
        return send(chunks | blocks() | message("m"), raises=error)[0]

    direct = turn_of(source(), sdk_error(recording))
    again = turn_of(saved_and_loaded(source(), tmp_path), recording.raises and EssesseyError)
    assert [(block.type, block.name, block.text) for block in again.blocks] == [
        (block.type, block.name, block.text) for block in direct.blocks
    ]
    assert (again.stop_reason, again.usages, again.provider_data, str(again.exception)) == (
        (direct.stop_reason, direct.usages, direct.provider_data, str(direct.exception))
    )


@pytest.mark.parametrize("error", [KeyError("k"), ConnectionResetError(104, "reset"), LimitError("too long")], ids=repr)
def test_a_final_failure_is_replayed(error, tmp_path):
    loaded, items = saved_and_loaded(failing(["a"], error), tmp_path), []
    with pytest.raises(type(error)) as caught:
        items.extend(loaded)
    assert (items, str(caught.value)) == (["a"], str(error))


def test_an_sdks_error_comes_back_as_a_provider_error_of_its_name(tmp_path):
    response = httpx2.Response(429, request=httpx2.Request("POST", "http://127.0.0.1"))
    error = saved_and_loaded(
        failing([], anthropic.RateLimitError("slow", response=response, body=None)), tmp_path
    ).error
    assert isinstance(error, ProviderError)
    assert (type(error).__name__, str(error), error.status) == ("RateLimitError", "slow", 429)


def test_what_cannot_be_saved_is_named_and_leaves_an_earlier_file_alone(tmp_path):
    saved_and_loaded(["a"], tmp_path)
    with pytest.raises(PipelineError, match="cannot save set objects"):
        saved_and_loaded([{1}], tmp_path)
    assert recording.load(tmp_path / "saved.jsonl").items == ["a"]


HEADER, END = '{"essessey_rx": "recording", "format": 1}', '{"at": 1, "end": null}'


@pytest.mark.parametrize(
    ("lines", "says"),
    [
        ([], "not a recording"),
        (["data: {}"], "not a recording"),
        (['{"essessey_rx": "recording", "format": 2}', END], "Upgrade"),
        ([HEADER, '{"at": 0, "item": "a"}'], "cut short"),
        ([HEADER, '{"at": 0, "ite'], "Line 2"),
        ([HEADER, '{"at": 0, "item": {"$": "Path", "value": {}}}', END], "Line 2"),
        ([HEADER, '{"at": 0, "item": {"$": "Text", "value": {"words": "a"}}}', END], "Line 2"),
        ([HEADER, '{"at": 2, "item": "a"}', END], "Line 3"),
        ([HEADER, '{"at": NaN, "item": "a"}', END], "Line 2"),
        ([HEADER, END, END], "Line 3"),
    ],
)
def test_a_damaged_file_is_refused(lines, says, tmp_path):
    (tmp_path / "a").write_text("\n".join(lines))
    with pytest.raises(ProtocolError, match=says):
        recording.load(tmp_path / "a")


def test_its_marbles_keep_its_timing():
    replayed(answer := recording(slow_answer()))
    assert answer.marbles(tick=1) == ("- (a ~'b c') - <1> |", {"<1>": {"type": "ping"}})


def test_its_marbles_feed_a_test_every_item_and_the_failure():
    with_usage = Finish("end_turn", usage=TokenUsage(1, 2))
    answer, fed = recording(failing([*EVERY_KIND, with_usage], OSError())), []
    row, values = answer.marbles(tick=600)
    spy = compose(ops.do_action(fed.append), ops.ignore_elements())
    assert_marbles(spy, cold(row, error=answer.error), "#", values=values, raises=OSError)
    assert fed == [Text(item) if isinstance(item, str) else item for item in answer.items]
    assert fed[-1].usage == TokenUsage(1, 2)


async def test_a_sync_use_that_comes_too_early_spoils_nothing():
    answer = recording(lambda: stream(["a"], pause=0.01))
    with pytest.raises(PipelineError, match="await"):
        answer.items
    reading = asyncio.ensure_future(answer)
    await asyncio.sleep(0)
    assert "Await it first" in diagram(answer, virtual=True).svg
    assert (await reading).items == ["a"]


async def test_the_calls_of_merged_agent_loops_stay_apart_in_a_file(tmp_path):
    def agent(name):
        return tool_rounds(lambda rounds: ["ok" if rounds else ToolCall(name, name, {name: 1})], {name: dict})

    answer = await recording(merge_chunks(agent("f"), agent("g")))
    direct, again = (send(each.items | blocks())[0] for each in (answer, saved_and_loaded(answer, tmp_path)))
    assert again == direct and sorted(call.name for call in again.tool_calls) == ["f", "g"]
