"""fallback, race and merge_chunks, and what stock Rx does in their place."""

import asyncio
import json
from functools import partial
from random import Random

import pytest
import reactivex as rx
from reactivex import operators as ops

from essessey_rx import *
from essessey_rx._engine.readers import Reader
from essessey_rx._marbles.clock import run_virtually
from essessey_rx.aio import fallback, merge_chunks, race, tool_rounds
from essessey_rx.testing import assert_marbles, cold, hot
from tests.helpers import GatedSink, SdkStream, contents, cut, failing, send, stream, types, until

VALUES = {"end": EndBlock(), "data": DataPart("n", 1), "cite": Citation("u"), "bill": Finish()}
check = partial(assert_marbles, values=VALUES)
every_one = pytest.mark.parametrize("combine", [fallback, race, merge_chunks])


def run(source, sink=None):
    return source | blocks() | message() | to_sink(Publisher(sink or MemorySink()))


def test_fallback_shows_nothing_of_a_source_that_fails_before_content():
    sources = {"a": cold("data $::9 end '' #", "^ - - - !"), "b": cold("data x |", "---- ^ - !"), "c": cold("y", "-")}
    check(fallback, sources, "---- bill (data x) |")


def test_after_content_a_failure_is_a_failure():
    check(fallback, {"a": cold("~hm #", "^ !"), "b": cold("x |", "-")}, "~hm #")


def test_an_answer_with_no_content_is_no_failure():
    check(fallback, {"a": cold("$refusal |"), "b": cold("x |", "-")}, "- ($refusal |)")


def test_each_source_is_retried_before_the_next():
    check(partial(fallback, retries=1), {"a": cold("- #", "^ (! ^) !"), "b": cold("x |", "-- ^ !")}, "-- x |")


def test_when_may_refuse_and_may_wait():
    async def later(error):
        await asyncio.sleep(2)
        return True

    check(partial(fallback, when=lambda _: False), {"a": cold("#"), "b": cold("x |", "-")}, "#")
    check(partial(fallback, when=later), {"a": cold("#"), "b": cold("x |", "-- ^ !")}, "-- x |")


async def test_what_cannot_be_read_again_is_not_retried_and_failures_are_logged(logs):
    with pytest.raises(KeyError) as caught:
        await run(fallback(map(divmod, [1], [0]), stream([OSError("SECRET")]), stream([KeyError()]), retries=3))
    assert caught.value.__notes__ == ["Earlier tries failed with ZeroDivisionError, OSError."]
    advice, *failures = [line for line in logs if line["log_level"] == "warning"]
    assert "Pipe a function that makes the request" in advice["event"]
    assert [line["error_type"] for line in failures] == ["ZeroDivisionError", "OSError"]
    assert "SECRET" not in repr(logs)


def test_race_is_won_by_content_alone():
    sources = {
        "usage": cold("$::9 - - x", "^ - !"),
        "failure": cold("#"),
        "empty": cold("$end_turn |"),
        "content": hot("data - a b |", "^ - - - !"),
    }
    check(race, sources, "- - (bill data a) b |")


def test_a_race_that_nobody_wins_gives_an_empty_answer_or_else_fails():
    check(race, {"a": cold("- - #"), "b": cold("$refusal |")}, "- - ($refusal |)")
    check(race, {"a": cold("- - #"), "b": cold("#")}, "- - #")


def test_the_winners_failure_is_a_failure():
    check(race, {"a": cold("a #"), "b": cold("- - x |", "(^ !)")}, "a #")


def claude(text, model, pause=0):
    async def events():
        yield {"type": "message_start", "message": {"model": model, "usage": {"input_tokens": 9, "output_tokens": 1}}}
        await asyncio.sleep(pause)
        if isinstance(text, Exception):
            raise text
        yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
        yield {"type": "content_block_stop", "index": 0}
        yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}}
        yield {"type": "message_stop"}

    return events | anthropic_messages()


def turn_of(source):
    async def main(_):
        return await run(source)

    return run_virtually(main)


@pytest.mark.parametrize(("combine", "loser"), [(fallback, OSError()), (race, "late")])
def test_a_source_that_is_not_chosen_is_billed_all_the_same(combine, loser):
    turn = turn_of(combine(claude(loser, "lost", 9), claude("Hi", "won", 1)))
    assert [(usage.model, usage.output_tokens) for usage in turn.usages] == [("lost", 1), ("won", 5)]
    assert (turn.text, turn.model, turn.output_tokens, turn.usage.input_tokens) == ("Hi", "won", 5, 18)


def test_a_stop_before_fallback_has_chosen_keeps_the_usage_so_far():
    turn = turn_of(fallback(claude(OSError(), "a", 1), claude("late", "b", 9)) | stop_on(rx.timer(5.0)))
    assert [(usage.model, usage.input_tokens) for usage in turn.usages] == [("a", 9), ("b", 9)]


@pytest.mark.parametrize(
    "within", [from_chunks, smooth(), race, merge_chunks, lambda source: tool_rounds(partial(given, source), {})]
)
def test_a_stop_before_race_has_chosen_keeps_the_usage_so_far(within):
    turn = turn_of(within(race(claude("late", "a", 9), claude("late", "b", 9))) | stop_on(rx.timer(5.0)))
    assert (turn.model, [(usage.model, usage.input_tokens) for usage in turn.usages]) == ("b", [("a", 9), ("b", 9)])


async def given(source, rounds):
    return source


@pytest.mark.parametrize("combine", [fallback, race])
async def test_a_cancel_before_the_choice_keeps_counts_that_were_made_by_hand(combine):
    running = run(combine(source := SdkStream([Finish(None, 1, 9), Finish(None, 2)])))
    await until(lambda: source.pulled == 2)
    running.dispose()
    assert (await running).usages == [TokenUsage(9, 2)]


def test_the_winner_of_a_race_names_the_model_though_it_reported_first():
    turn = turn_of(race(claude("Hi", "won", 1), race(claude("late", "lost", 9))))
    assert (turn.model, [usage.model for usage in turn.usages]) == ("won", ["lost", "won"])


def test_a_source_that_is_chosen_after_a_wait_is_billed_once():
    assert turn_of(fallback(claude("Hi", "m", 1))).usages == [TokenUsage(9, 5, model="m")]


@pytest.mark.parametrize("combine", [fallback, race])
def test_output_is_rich_though_every_source_fails(combine):
    assert_marbles(combine, {"a": cold("rich #")}, "- (rich #)", values={"rich": RichOutput()})


def test_amb_is_won_by_usage_and_race_is_not():
    async def quick():
        await asyncio.sleep(1)
        yield "quick"

    sources = claude("stalled", "m", 600), from_chunks(quick)
    assert (turn_of(rx.amb(*sources)).text, turn_of(race(*sources)).text) == ("stalled", "quick")


def gpt_calling(name, path, id):
    pieces = [{"index": 0, "id": id, "function": {"name": name}}]
    pieces += [{"index": 0, "function": {"arguments": piece}} for piece in ('{"path":', f'"{path}"', "}")]
    items = [{"choices": [{"delta": {"tool_calls": [piece]}}]} for piece in pieces]
    usage = {"prompt_tokens": 3, "completion_tokens": 5}
    last = {"choices": [{"delta": {}, "finish_reason": "tool_calls"}], "usage": usage}
    return stream([*items, last], 1) | openai_chat()


@pytest.mark.parametrize("combine", [rx.merge, rx.concat, merge_chunks])
def test_calls_of_different_responses_never_mix_and_usage_is_the_sum(combine):
    turn = turn_of(combine(gpt_calling("read", "/notes", "a"), gpt_calling("delete", "/tmp", "b")))
    assert [(call.name, call.input["path"]) for call in turn.tool_calls] == [("read", "/notes"), ("delete", "/tmp")]
    assert (turn.usage.input_tokens, turn.usage.output_tokens, len(turn.usages)) == (6, 10, 2)


def test_a_function_is_the_way_to_retry_with_stock_rx():
    tries = iter([failing([], OSError()), ["b"]] * 2)
    assert send(from_chunks(lambda: next(tries)) | ops.retry(2) | blocks())[0].text == "b"
    assert send(from_chunks(rx.defer(lambda _: from_chunks(next(tries)))) | ops.retry(2) | blocks())[0].text == "b"


def test_the_first_to_speak_is_live_and_the_others_follow_in_turn():
    sources = {"a": cold("- - p q |"), "b": cold("a - - b |"), "c": cold("- x cite - - y |")}
    check(merge_chunks, sources, "a - - b (end x cite) y (end p q |)")


def test_a_note_of_the_application_does_not_wait_its_turn():
    check(merge_chunks, {"a": cold("a - |"), "b": cold("- (x data |)")}, "a data (end x |)")


def test_a_source_with_endless_notes_does_not_starve_the_live_one():
    async def main(_):
        heard = []
        async for chunk in merge_chunks(stream("abc"), [DataPart("n", 1)] * 50):
            heard.append(chunk)
            await asyncio.sleep(1)
        return heard

    assert run_virtually(main).index("c") < 10


def test_a_merge_that_fails_keeps_the_usage_of_a_source_that_waits():
    sources = {"a": cold("a - #"), "b": cold("- (x $:3)")}
    check(partial(merge_chunks, max_held=1), sources, "a - ($:3 #)")


def test_max_concurrency_opens_a_source_as_another_ends():
    sources = {"a": cold("a - - |", "^ - - !"), "b": cold("- (x |)", "^ !"), "c": cold("p |", "- ^ !")}
    check(partial(merge_chunks, max_concurrency=2), sources, "a - - (end x end p |)")


@pytest.mark.parametrize("stagger", [0, 1])
def test_a_merge_looks_at_each_source_a_few_times_however_many_there_are(stagger, monkeypatch):
    looks = []
    monkeypatch.setattr(Reader, "is_exhausted", property(lambda r: looks.append(1) or (r.is_closed and not r.ready)))
    turn = turn_of(merge_chunks(*(stream(["a", Finish(None, 1)], stagger * number) for number in range(200))))
    assert (len(turn.blocks), turn.output_tokens) == (200, 200)
    assert len(looks) < 10 * 200


def test_one_failure_fails_a_merge_at_once():
    check(merge_chunks, {"a": cold("a - - b", "^ - !"), "b": cold("- x #", "^ - !")}, "a - #")


async def test_a_merge_sums_counts_and_a_cut_off_source_cuts_the_message_off():
    first = [ToolCallDelta(0, '{"a":', "a", "f"), Finish(None, 1, 7), Finish("max_tokens", 2)]
    turn = await run(merge_chunks(first, ["b", Finish("end_turn", 3, 10)]))
    assert (turn.stop_reason, turn.output_tokens, turn.input_tokens) == ("max_tokens", 5, 17)
    assert turn.usages == [TokenUsage(7, 2), TokenUsage(10, 3)]


async def test_one_sources_result_does_not_answer_anothers_call():
    turn = await run(merge_chunks([ToolCall("a", "f")], [ToolCall("a", "g"), ToolResult("a", "of g")]))
    assert [(block.id, block.name) for block in turn.blocks] == [("a", "f"), ("a_2", "g"), ("a_2", "")]


async def test_a_source_that_waits_its_turn_is_read_only_up_to_the_limit():
    merging = run(merge_chunks(SdkStream(["a"]), second := SdkStream(), max_held=650))
    await until(lambda: second.pulled > 10)
    await asyncio.sleep(0.02)
    merging.dispose()
    assert ((await merging).text, second.pulled) == ("a", 11)


@pytest.mark.parametrize("combine", [fallback, race])
async def test_what_comes_before_content_has_a_limit(combine):
    with pytest.raises(LimitError, match="max_held=999"):
        source = SdkStream([Finish(None, 1, 9), *[ProviderData("k", 1)] * 99])
        await (running := run(combine(source, max_held=999)))
    assert (source.closed, running.turn.usages) == (1, [TokenUsage(9, 1)])


@every_one
async def test_a_stuck_sink_stops_the_pulling(combine):
    running = run(combine(source := SdkStream()), sink := GatedSink(free=5))
    await until(lambda: len(sink.events) == 5)
    await asyncio.sleep(0.02)
    running.dispose()
    await running
    assert source.pulled == 3


@every_one
@pytest.mark.parametrize("steps", range(10))
async def test_disposing_at_any_step_closes_every_source(combine, steps):
    sources = [SdkStream(["a"]) for _ in range(3)]
    running = run(combine(sources[0], race(sources[1] | think_tags(), sources[2]), asyncio.sleep(9)))
    for _ in range(steps):
        await asyncio.sleep(0)
    running.dispose()
    await running
    assert [source.closed for source in sources] == [1, 1, 1]
    assert asyncio.all_tasks() == {asyncio.current_task()}


@every_one
def test_with_no_loop_every_source_is_closed_and_bad_ones_are_refused_at_once(combine):
    with pytest.raises(PipelineError, match="running event loop"):
        run(combine(*(sources := [SdkStream(), SdkStream()])))
    assert [source.closed for source in sources] == [1, 1]
    for arguments, says in ([], "at least one"), ([["a"], 7], "not a source"):
        with pytest.raises(PipelineError, match=says):
            combine(*arguments)


class Scripted:
    """Says blocks that bear its name, in random pieces at random times, and may fail."""

    def __init__(self, name, random):
        self.random, self.closed, self.failed, self.blocks, self.chunks = random, 0, False, [], [Finish(None, 0, 1)]
        for kind in random.sample(["text", "thinking", "tool_use"], random.randint(1, 3)):
            text = json.dumps({name: kind})
            self.blocks.append((kind, text))
            if kind == "tool_use":
                self.chunks.append(ToolCallDelta(0, "", "call", name))
            make = {"text": Text, "thinking": Thinking, "tool_use": partial(ToolCallDelta, 0)}[kind]
            self.chunks += map(make, cut(text, random, 3))
        self.chunks.append(Finish("end_turn", 2))
        self.fails_at = random.choice([None, None, 0, 1, random.randrange(len(self.chunks))])

    async def __aiter__(self):
        for position, chunk in enumerate(self.chunks):
            await asyncio.sleep(self.random.choice([0, 0, 1, 2]))
            if position == self.fails_at:
                self.failed = True
                raise OSError
            yield chunk

    async def close(self):
        await asyncio.sleep(self.random.choice([0, 3]))
        self.closed += 1


@pytest.mark.parametrize(
    "combine", [fallback, race, merge_chunks, partial(merge_chunks, max_concurrency=2, max_held=99)]
)
@pytest.mark.parametrize("seed", range(5))
def test_blocks_stay_whole_and_sources_are_closed_whatever_fails_when(combine, seed):
    random = Random(seed)

    async def main(_):
        for _ in range(60):
            sources = [Scripted(name, random) for name in "abcd"[: random.randint(1, 4)]]
            running = run(combine(*sources), sink := GatedSink())
            await asyncio.gather(running, return_exceptions=True)
            turn, said = running.turn, contents(running.turn)
            assert [source.closed for source in sources] == [1] * len(sources)
            assert asyncio.all_tasks() == {asyncio.current_task()}
            assert contents(reassemble(sink.events)) == said
            assert types(sink.events)[-1] == ("error" if turn.exception else "message_stop")
            speakers = []
            while whole := next((each for each in sources if said[: len(each.blocks)] == each.blocks), None):
                said, speakers = said[len(whole.blocks) :], [*speakers, whole]
            if turn.exception:
                assert isinstance(turn.exception, OSError)
                assert not said or any(is_start_of(said, source.blocks) for source in sources)
            elif combine in (fallback, race):
                assert (said, [source.failed for source in speakers]) == ([], [False])
            else:
                assert (said, len(set(speakers)), turn.output_tokens) == ([], len(sources), 2 * len(sources))
            if combine in (fallback, race):
                assert len(speakers) + bool(said) <= 1

    run_virtually(main)


def is_start_of(said, blocks):
    *whole, (kind, text) = said
    if len(said) > len(blocks) or blocks[: len(whole)] != whole:
        return False
    return blocks[len(whole)][0] == kind and blocks[len(whole)][1].startswith(text)


async def test_a_loser_that_fails_to_close_is_logged_and_does_not_fail_the_race(logs):
    class Loser(SdkStream):
        async def close(self):
            raise KeyError("SECRET")

    turn = await run(race(Loser([]), stream(["A"], 0.01)))
    failures = [(line["event"], line["error_type"]) for line in logs if "error_type" in line]
    assert (turn.text, turn.error, failures) == ("A", None, [("source failed to close", "KeyError")])
