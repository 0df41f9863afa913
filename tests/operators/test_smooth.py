import asyncio
from itertools import accumulate
from random import Random

import pytest

from essessey_rx import *
from essessey_rx._marbles.clock import run_virtually
from essessey_rx.testing import assert_marbles, cold
from tests.helpers import GatedSink, SdkStream, cut, until

NOTES = {"cite": Citation("u"), "data": DataPart("n", 1), "progress": ToolProgress("a", 1)}


def check(source, output, **settings):
    assert_marbles(smooth(0.01), source, output, tick=0.01, exact=True, values=NOTES, **settings)


def test_a_burst_goes_out_a_word_at_a_time():
    check("'a b c' - - - |", "'a ' 'b ' - - (c |)")
    check("('He' 'llo wor' 'ld ' ~'x y' |)", "'Hello ' 'world ' ~'x ' (~y |)")


def test_a_slow_source_is_not_delayed():
    check("'a ' - 'b ' |", "'a ' - 'b ' |")


def test_a_script_without_spaces_goes_by_character():
    check("('日本。OK です' |)", "日 本 '。' 'OK ' で (す |)")
    check("('น้ำดี' |)", "'น้ำ' ('ดี' |)")


def test_what_belongs_to_text_keeps_its_place_and_other_notes_wait_for_nothing():
    check("('a b' cite data $:3 @a:f progress $tool_use |)", "('a ' data $:3) (b cite @a:f progress $tool_use |)")


def test_counts_wait_for_nothing_since_the_run_may_be_stopped_first():
    check("('a b' @a:f $tool_use:3 $:5 |)", "('a ' $:3 $:5) (b @a:f $tool_use |)")


def test_deltas_of_text_are_smoothed_too():
    check("(0<text 0:'a b' 0> 1<tool_use:a:f 1:'{ }' 1> |)", "(0<text 0:'a ') (0:b 0> 1<tool_use:a:f 1:'{ }' 1> |)")


def test_a_failure_lets_all_out_at_once():
    check("'a b c d' #", "'a ' ('b ' 'c ' d #)")


def test_unsubscribing_lets_the_source_go():
    check(cold("'a b c d'", "^ - !"), "'a ' 'b '", subscription="^ - !")


def test_half_a_word_waits_no_more_than_a_second():
    assert_marbles(smooth(), "Hel - - lo - - |", "- - Hel - - lo |", tick=0.5, exact=True)


def timed(arrivals, seconds):
    """Each piece with the time that it came out, and the time that each character came in."""

    async def main(clock):
        async def source():
            for pause, text in arrivals:
                await asyncio.sleep(pause)
                came.extend([clock.seconds] * len(text))
                yield text

        came = []
        return [(chunk.text, clock.seconds) async for chunk in source() | smooth(seconds)], came

    return run_virtually(main)


def test_a_large_burst_is_spread_evenly_over_one_second():
    pieces, _ = timed([(0, "word " * 401)], 0.01)
    assert [time for _, time in pieces] == pytest.approx([number / 400 for number in range(401)], abs=0.005)


CHARACTERS = [
    *"abc  \n日本語。",
    "\r\n",
    "e\u0301",
    "か\u3099",
    "👩🏽‍🚀",
    "🇯🇵",
    "1️⃣",
    "น้ำ",
    "क्ष",
    "\ud83d\ude80",
    "漢\U000e0100",
]


@pytest.mark.parametrize("seed", range(30))
def test_smooth_changes_no_text_splits_no_character_and_is_never_a_second_behind(seed):
    random = Random(seed)
    characters = random.choices(CHARACTERS, k=random.choice([5, 50, 1500]))
    text = "".join(characters)
    arrivals = [(random.choice([0, 0, 0.003, 0.1, 0.45]), piece) for piece in cut(text, random, 40) if piece]
    pieces, came = timed(arrivals, random.choice([0.0001, 0.01, 0.3]))
    assert "".join(piece for piece, _ in pieces) == text
    ends = list(accumulate(len(piece) for piece, _ in pieces))
    assert set(ends) <= set(accumulate(map(len, characters)))
    assert max(time - came[end - len(piece)] for (piece, time), end in zip(pieces, ends, strict=True)) < 1.002


@pytest.mark.parametrize("character", ["x", "\u0301"])
def test_a_word_has_a_longest_length(character):
    assert [len(piece) for piece, _ in timed([(0, character * 100)] * 25, 0.01)[0]] == [1024, 1024, 452]


async def test_a_stuck_sink_stops_the_pulling():
    run = (source := SdkStream(["a "] * 99_999)) | smooth() | blocks() | to_sink(Publisher(sink := GatedSink(free=3)))
    await until(lambda: len(sink.events) == 3)
    pulled = source.pulled
    await asyncio.sleep(0.02)
    run.dispose()
    await run
    assert source.pulled <= pulled + 1 < 1100
    assert source.closed == 1
